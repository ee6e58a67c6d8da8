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
    return "\n".join(yaml_text.dump(*op) for op in [(name, with_count(body, count)), *callees])


def with_count(body: Value, count: int) -> Value:
    """An op as it would be written for that many arrays. Its examples no longer fit."""
    assert isinstance(body, Mapping)

    def counted(value: Value, is_forced: bool = False) -> Value:
        if isinstance(value, Sequence):
            return replace(value, items=[counted(item, is_forced) for item in value.items])
        if not isinstance(value, Mapping):
            return value
        entries = [(key, counted(item)) for key, item in value.entries if not _is_count(key, item)]
        if is_forced or len(entries) < len(value.entries):
            key, text = (replace(value.entries[0][0], text=x) for x in ("variadic", str(count)))
            entries.append((key, text))
        return replace(value, entries=entries)

    entries = [
        (key, counted(value, key.text == "scan") if key.text in ("inputs", "scan") else value)
        for key, value in body.entries
        if key.text != "examples"
    ]
    return replace(body, entries=entries)


def _is_count(key: Scalar, value: Value) -> bool:
    return key.text == "variadic" and isinstance(value, Scalar) and read_number(value) is not None
