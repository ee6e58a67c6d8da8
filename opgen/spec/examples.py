"""The `examples` of an op: arguments, and the outputs that they must give."""

from __future__ import annotations

from typing import Any

from opgen.spec.arguments import read_float, read_int, read_param_value
from opgen.spec.constants import read_flag
from opgen.spec.declaration import Draw, Example
from opgen.spec.document import Scalar, Sequence, Value, entries_of
from opgen.spec.problems import did_you_mean, listed
from opgen.spec.written import WrittenOp


def read_example(
    value: Value, op: WrittenOp, draws: tuple[Draw, ...], layered: bool = False
) -> Example:
    """The arrays of a `layered` scan come in lists."""
    params = {param.name: param for param in op.params}
    kinds: dict[str, list[str]] = {i.name: [form.kind for form in i.forms] for i in op.inputs}
    kinds |= {draw.name: [draw.kind] for draw in draws}
    optional = {declared.name for declared in op.inputs if declared.optional}
    depths = {declared.name: layered + bool(declared.count) for declared in op.inputs}
    flags = {output.name for output in op.outputs if output.kind == "bool"}
    arguments, expected = {}, {}
    for key, item in entries_of(value, "an example"):
        name = op.names.resolve(key.text) or key.text
        if name in params:
            arguments[name] = read_param_value(params[name], item)
        elif op.variadic and name == op.variadic.name:
            members = op.variadic.members
            if not isinstance(item, Sequence) or len(item.items) != len(members):
                raise item.problem(f"`{name}` must list {len(members)} arrays, as `variadic` says")
            for member, each in zip(members, item.items, strict=True):
                arguments[member] = _array(each, name, kinds[member])
        elif name in op.results:
            expected[name] = _arrays(
                item, name, ["float"] + ["bool"] * (name in flags), int(layered)
            )
        elif name not in kinds:
            advice = did_you_mean(name, [*kinds, *params, *op.results])
            raise key.problem(f"`{name}` is not an input, param, draw or output", advice)
        elif not (item.is_null and name in optional):
            arguments[name] = _arrays(item, name, kinds[name], depths.get(name, int(layered)))
    required = [name for name in kinds if name not in optional]
    required += [param.name for param in op.params if param.required]
    if missing := [name for name in required if name not in arguments]:
        raise value.problem(f"the example does not give {listed(missing)}")
    if not expected:
        raise value.problem("the example gives no output", f"The outputs are {listed(op.results)}.")
    return Example(arguments, expected)


def _arrays(value: Value, name: str, kinds: list[str], depth: int) -> Any:
    """Lists, `depth` deep, of arrays that may differ in shape."""
    if depth and isinstance(value, Sequence):
        return [_arrays(item, name, kinds, depth - 1) for item in value.items]
    return _array(value, name, kinds)


def _array(value: Value, name: str, kinds: list[str]) -> Any:
    level = [value]
    while any(isinstance(item, Sequence) for item in level):
        lengths = {len(item.items) if isinstance(item, Sequence) else None for item in level}
        if len(lengths) > 1:
            raise value.problem(f"the rows of `{name}` differ in length")
        level = [inner for item in level if isinstance(item, Sequence) for inner in item.items]
    texts = [item.text.lower() for item in level if isinstance(item, Scalar)]
    spelt = "float"
    if all(text.lstrip("+-").isdigit() for text in texts):
        spelt = "int"
    elif all(text in ("true", "false") for text in texts):
        spelt = "bool"
    kind = next(kind for kind in (spelt, "float", *kinds) if kind in kinds)
    return _convert(value, f"`{name}`", kind)


def _convert(value: Value, what: str, kind: str) -> Any:
    if isinstance(value, Sequence):
        return [_convert(item, what, kind) for item in value.items]
    if kind == "bool":
        digit = isinstance(value, Scalar) and value.text in ("0", "1")
        return bool(read_int(value, what)) if digit else read_flag(value, what)
    return read_int(value, what) if kind == "int" else read_float(value, what)
