"""What an op must be like to have a variadic input or extra rows, which change how it is called."""

from __future__ import annotations

from opgen.runtime.record import Variadic
from opgen.spec.document import Scalar, Value, scalar_of
from opgen.spec.written import WrittenOp


def checked_variadic(op: WrittenOp, variadic: Variadic, key: Scalar) -> Variadic:
    """Python gives `*inputs` all that is passed by position, and the rest goes by name."""
    if op.options["keyword_only"] or any(
        i.optional for i in op.inputs if i.name in variadic.members
    ):
        raise key.problem("a variadic input is required, and leaves no place for a `*`")
    if not any((part.form, part.value) == ("call", "total") for part in op.parts()):
        if len(op.inputs) > 1 or len(op.outputs) > 1 or op.random:
            advice = "It then has one input, with `variadic: 1`, one output and no draws."
            raise key.problem("without `total`, an op acts on each array separately", advice)
        return variadic._replace(separate=True)
    return variadic


def read_extra_rows(op: WrittenOp, value: Value) -> str:
    name = op.names.resolve(scalar_of(value, "`extra_rows`").text)
    axes = next((declared.forms[0].axes for declared in op.inputs if declared.name == name), None)
    rows = axes[0] if axes and axes[0].isidentifier() and axes[0] in op.frame else None
    with_rows = [
        declared.name
        for declared in op.inputs
        if not (declared.optional or declared.count)
        and all(f.axes and f.axes[0] == rows and not f.first_axis_optional for f in declared.forms)
        and all(rows not in run for f in declared.forms for run in f.joined)
    ]
    longer = {name, *(output.extra_rows for output in op.outputs)}
    if name is None or not longer - {None} < set(with_rows):
        advice = "Name their axes, as in `float[batch, ...]`."
        message = "`extra_rows` names an input that shares its first axis with one that has none"
        raise value.problem(message, advice)
    return name
