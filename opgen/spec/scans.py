"""The `scan` key: an op that runs another, its cell, along sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opgen.graph.node import param as param_node
from opgen.runtime.record import Output
from opgen.spec.arguments import read_int
from opgen.spec.constants import read_flag
from opgen.spec.declaration import Declaration, Input, InputForm, Param, Scan
from opgen.spec.document import Scalar, Value, entries_of, fields_of, items_of, scalar_of
from opgen.spec.examples import read_example
from opgen.spec.problems import Problems, did_you_mean, listed
from opgen.spec.written import Formula, WrittenOp

SCAN_KEYS = ("cell", "over", "carry", "emit", "axis", "layers", "bidirectional", "variadic")

_LAYERS, _RATIO = param_node("n_layers", "int"), param_node("dropout_ratio")
_LAYER_PARAMS = (
    Param("n_layers", "int", True, range=_LAYERS >= 1, range_text="n_layers >= 1"),
    Param(
        "dropout_ratio",
        "float",
        True,
        range=(_RATIO >= 0) & (_RATIO < 1),
        range_text="0 <= dropout_ratio < 1",
    ),
)


def declare_scan(
    op: WrittenOp, written: WrittenOp, cell: Declaration, source: str, problems: Problems
) -> Declaration | None:
    """None if the scan has errors. `written` is the cell as it was written."""
    before = problems.count
    with problems.collect():
        scan = _Reader(op, written, cell, problems).scan()
        _declare_arguments(op, scan)
        examples = tuple(read_example(value, op, cell.draws, scan.layers) for value in op.examples)
    if problems.count > before:
        return None
    return Declaration(
        op.name,
        op.key.position,
        tuple(op.inputs),
        tuple(op.params),
        op.order,
        tuple(op.outputs),
        cell.variants,
        source,
        draws=cell.draws,
        examples=examples,
        formulas=cell.formulas,
        leaves_frame=True,
        variadic=cell.variadic,
        scan=scan,
        **op.options,
    )


class _Reader:
    def __init__(
        self, op: WrittenOp, written: WrittenOp, cell: Declaration, problems: Problems
    ) -> None:
        assert op.scan is not None
        self._section, self._written, self._cell = op.scan, written, cell
        self._fields = fields_of(op.scan, "`scan`", SCAN_KEYS, problems)
        self._inputs = {declared.name: declared for declared in cell.inputs}
        self._used: set[str] = set()

    def scan(self) -> Scan:
        fields = self._fields
        if self._cell.scan is not None:
            message = f"`{self._cell.name}` is a scan, so it cannot be a cell"
            raise fields["cell"].problem(message, "Let the cell be an op that calls it.")
        if "variadic" in fields and not self._cell.variadic:
            raise fields["variadic"].problem(f"`{self._cell.name}` has no variadic input")
        for key in ("over", "carry"):
            if key not in fields or not items_of(fields[key]):
                raise self._section.problem(f"`scan` needs `{key}`")
        names = [name for item in items_of(fields["over"]) for name in self._sequences(item)]
        over = tuple(sorted(names, key=lambda name: self._inputs[name].optional))
        if self._inputs[over[0]].optional:
            raise fields["over"].problem("`over` needs a required input, to count the steps")
        carry = tuple(
            (self._state(key), self._output(value))
            for key, value in entries_of(fields["carry"], "`carry`")
        )
        emit = tuple(map(self._output, items_of(fields["emit"]))) if "emit" in fields else ()
        if len(set(emit)) < len(emit):
            raise fields["emit"].problem("an output is emitted twice")
        layers, bidirectional = (
            key in fields and read_flag(fields[key], f"`{key}`")
            for key in ("layers", "bidirectional")
        )
        if bidirectional and not layers:
            advice = "Each direction has its own weights and initial state."
            raise fields["bidirectional"].problem("`bidirectional` needs `layers: true`", advice)
        if layers:
            if self._cell.variadic:
                message = "a cell with a variadic input cannot run in layers"
                raise fields["layers"].problem(message, "Declare that input as `list(n)`.")
            if "axis" in fields:
                raise fields["axis"].problem("with `layers`, time is the first axis of `xs`")
            if len(over) != 1 or len(emit) != 1:
                advice = "Each layer's one emitted output is the next layer's one input."
                raise self._section.problem("`layers` needs one `over` and one `emit`", advice)
            is_updated = any(over[0] in variant.updates for variant in self._cell.variants)
            if is_updated or [form.kind for form in self._inputs[over[0]].forms] != ["float"]:
                message = f"with `layers`, `{over[0]}` must be a float input that is not updated"
                raise fields["over"].problem(message, "It stands for the layer below's output.")
        axis = read_int(fields["axis"], "`axis`") if "axis" in fields else 0
        return Scan(self._cell, over, carry, emit, axis, layers, bidirectional)

    def _name(self, value: Value, known: list[str], role: str) -> str:
        text = scalar_of(value, f"{role}'s name").text
        name = self._written.names.resolve(text)
        if name is None or name not in known:
            advice = did_you_mean(text, known, f"It has {listed(known)}.")
            raise value.problem(f"`{text}` is not {role} of `{self._cell.name}`", advice)
        return name

    def _sequences(self, value: Value) -> Sequence[str]:
        """All the arrays of a variadic input, or else one input."""
        variadic, written = self._cell.variadic, scalar_of(value, "an input's name")
        if variadic is None or self._written.names.resolve(written.text) != variadic.name:
            return [self._input(value)]
        return [self._input(replace(written, text=member)) for member in variadic.members]

    def _input(self, value: Value) -> str:
        name = self._name(value, list(self._inputs), "an input")
        if name in self._used:
            raise value.problem(f"`{name}` is given twice in `over` and `carry`")
        if self._inputs[name].count:
            advice = "Declare its arrays one by one, or as a variadic input."
            raise value.problem(f"`{name}` changes at each step, so it must be one array", advice)
        self._used.add(name)
        return name

    def _state(self, key: Scalar) -> str:
        name = self._input(key)
        declared = self._inputs[name]
        if declared.optional:
            advice = "A state broadcasts, so a caller can pass 0."
            raise key.problem(f"the state `{name}` must be a required input", advice)
        if declared.const or [form.kind for form in declared.forms] != ["float"]:
            raise key.problem(f"the state `{name}` must be a float input that gets a gradient")
        return name

    def _output(self, value: Value) -> str:
        return self._name(value, [output.name for output in self._cell.outputs], "an output")


def _declare_arguments(op: WrittenOp, scan: Scan) -> None:
    """Fill in the inputs, params and outputs that follow from the cell's."""
    cell, states = scan.cell, [state for state, _ in scan.carry]

    def declare(name: str, role: str) -> str:
        return op.names.declare(replace(op.key, text=name), role)

    if scan.layers:
        by_name = {declared.name: declared for declared in cell.inputs}
        weights = [name for name in by_name if name not in (*states, *scan.over)]
        names = {name: f"{name}x" for name in states}
        names |= {name: f"{name}s" for name in (*weights, *scan.over)}
        op.inputs = [_per_layer(by_name[name], outer) for name, outer in names.items()]
        op.params = [*_LAYER_PARAMS, *cell.params]
        params = {param.name for param in cell.params}
        order = [name for name in cell.order if name in params]
        op.order = (*(param.name for param in _LAYER_PARAMS), *names.values(), *order)
        outputs = [*(f"{state}y" for state in states), "ys"]
    else:
        op.inputs, op.params, op.order = list(cell.inputs), list(cell.params), cell.order
        outputs = [*(f"{state}_last" for state in states), *scan.emit]
    if cell.variadic:
        op.variadic = cell.variadic._replace(name=declare(cell.variadic.name, "input"))
    for role, items in (("input", op.inputs), ("param", op.params), ("draw", cell.draws)):
        for item in items:
            declare(item.name, role)
    own = {output.name: output for output in cell.outputs if not scan.layers}
    sources = [*(following for _, following in scan.carry), *scan.emit]
    for name, source in zip(outputs, sources, strict=True):
        output = own.get(source, Output(""))
        op.outputs.append(output._replace(name=declare(name, "output"), extra_rows=None))
        op.results[name] = Formula("", None)


def _per_layer(declared: Input, name: str) -> Input:
    items = (_per_layer(item, f"{name}[{n}]") for n, item in enumerate(declared.items))
    forms = tuple(InputForm(form.kind) for form in declared.forms)
    return replace(declared, name=name, forms=forms, items=tuple(items))
