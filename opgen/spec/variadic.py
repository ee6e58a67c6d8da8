"""Formulas over an input that takes any number of arrays."""

from __future__ import annotations

from dataclasses import replace

from opgen.graph.indexing import length
from opgen.graph.node import ZERO, Node, as_float, number
from opgen.spec import yaml_text
from opgen.spec.constants import read_number
from opgen.spec.document import Mapping, Scalar, Sequence, Value
from opgen.spec.functions import Function, bind
from opgen.spec.problems import Problems
from opgen.spec.scope import Scope
from opgen.spec.syntax import Expr
from opgen.spec.values import AxisSet


def _members(scope: Scope, call: Expr, *, named: bool) -> int:
    variadic, operand = scope.op.variadic, bind(call, ("x",), 1)["x"]
    if variadic is None:
        advice = "Declare one, as in `xs: {variadic: 2}`. To reduce an array, write `sum(x, axis)`."
        raise call.problem(f"`{call.value}` needs a variadic input", advice)
    if named and (operand.form != "name" or scope.op.names.resolve(operand.value) != variadic.name):
        raise operand.problem(f"`{call.value}` takes the variadic input `{variadic.name}`")
    return len(variadic.members)


def for_each_member(scope: Scope, expr: Expr) -> list[Node]:
    """With the variadic input's name standing for each of its arrays."""
    assert scope.op.variadic is not None
    if scope.member is not None:
        raise expr.problem(
            "this `total` is inside another, or a rule for each", "Name it with `let`."
        )
    nodes = []
    try:
        for member in range(len(scope.op.variadic.members)):
            scope.member = member
            nodes.append(scope.node(expr))
    finally:
        scope.member = None
    return nodes


def _total(scope: Scope, call: Expr) -> Node:
    _members(scope, call, named=False)
    return sum(map(as_float, for_each_member(scope, bind(call, ("x",), 1)["x"])), ZERO)


def _index(scope: Scope, call: Expr) -> Node:
    _members(scope, call, named=True)
    if scope.member is None:
        raise call.problem("`index` can only be used inside `total`")
    return number(scope.member)


def _len(scope: Scope, call: Expr) -> Node:
    operand = bind(call, ("x",), 1)["x"]
    is_axis = operand.form == "name" and operand.value in scope.op.axes.named
    if scope.op.variadic and not is_axis and not isinstance(scope.meaning(operand), AxisSet):
        return number(_members(scope, call, named=True))
    if not is_axis and isinstance(meaning := scope.meaning(operand), Node) and meaning.varies:
        raise operand.problem("`len` takes an axis", "For an array, write `size(x, 0)`.")
    return length(scope.axes(operand))


FUNCTIONS: dict[str, Function] = {"total": _total, "index": _index, "len": _len}


def resized(source: str, count: int) -> str:
    """An op's `Declaration.source`, for `count` arrays in its variadic input."""
    (root,) = yaml_text.parse(source, "<spec>", Problems())
    assert isinstance(root, Mapping)
    (name, body), *callees = root.entries
    assert isinstance(body, Mapping)
    entries = [
        (key, _SECTIONS[key.text](value, count) if key.text in _SECTIONS else value)
        for key, value in body.entries
        if key.text != "examples"
    ]
    ops = [(name, replace(body, entries=entries)), *callees]
    return "\n".join(yaml_text.dump(*op) for op in ops)


def _with_count(value: Value, count: int) -> Value:
    if isinstance(value, Sequence):
        return replace(value, items=[_with_count(item, count) for item in value.items])
    if not isinstance(value, Mapping):
        return value
    entries: list[tuple[Scalar, Value]] = []
    for key, item in value.entries:
        is_number = isinstance(item, Scalar) and read_number(item) is not None
        is_count = key.text == "variadic" and is_number
        entries.append(
            (key, replace(key, text=str(count)) if is_count else _with_count(item, count))
        )
    return replace(value, entries=entries)


def _scan_with_count(scan: Value, count: int) -> Value:
    assert isinstance(scan, Mapping)
    entries = [entry for entry in scan.entries if entry[0].text != "variadic"]
    key, value = (replace(entries[0][0], text=text) for text in ("variadic", str(count)))
    return replace(scan, entries=[*entries, (key, value)])


_SECTIONS = {"inputs": _with_count, "scan": _scan_with_count}
