"""What an op must be like to have a variadic input or extra rows, which change how it is called."""

from __future__ import annotations

from dataclasses import replace

from opgen.spec.declaration import Variadic
from opgen.spec.document import Scalar, Value, entries_of, scalar_of
from opgen.spec.written import WrittenOp


def checked_variadic(op: WrittenOp, variadic: Variadic, key: Scalar) -> Variadic:
    """Python gives `*inputs` all that is passed by position."""
    if any(declared.optional for declared in op.inputs) or op.options["keyword_only"]:
        raise key.problem("beside a variadic input, inputs are required and params go by name")
    if any(output.extra_rows for output in op.outputs):
        raise key.problem("a variadic input cannot be used beside `extra_rows`")
    if not any((part.form, part.value) == ("call", "total") for part in op.parts()):
        if len(op.inputs) > 1 or len(op.outputs) > 1 or op.random:
            advice = "It then has one input, with `variadic: 1`, one output and no draws."
            raise key.problem("without `total`, an op acts on each array separately", advice)
        return replace(variadic, separate=True)
    return variadic


def read_extra_rows(op: WrittenOp, value: Value) -> str:
    name = op.names.resolve(scalar_of(value, "`extra_rows`").text)
    rows = op.frame[0] if op.frame and op.frame[0].isidentifier() else None
    with_rows = [
        declared.name
        for declared in op.inputs
        if not declared.optional
        and all(f.axes and f.axes[0] == rows and not f.first_axis_optional for f in declared.forms)
        and all(rows not in run for f in declared.forms for run in f.joined)
    ]
    if name is None or name not in with_rows or len(with_rows) < 2:
        advice = "Name their axes, as in `float[batch, ...]`."
        message = "`extra_rows` names one of two or more inputs that share their first axis"
        raise value.problem(message, advice)
    if op.random or any(key.text == "updates" for key, _ in entries_of(op.body, "an op")):
        raise value.problem("`extra_rows` cannot be used beside `random` or `updates`")
    if any(output.extra_rows for output in op.outputs):
        raise value.problem("only one output can have `extra_rows`")
    return name
