"""The nodes that an exported program has beside primitives. They name every index.

| op | args | attr |
| --- | --- | --- |
| `variable` | | a `Variable`: a param, a length, the index along an axis, or a whole number |
| `entry` | its offset | a `Buffer` |
| `guarded` | a condition, an offset, the value where the condition fails | a `Buffer` |
| `fold` | the term | a `Fold` |
| `to_int`, `remainder` | their operands | |

An axis is a number in the frame of the call that the file is written for.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from opgen.graph.exact import constant_value
from opgen.graph.node import Kind, Node, Varies, make
from opgen.graph.walk import topological

Axes = tuple[int, ...]
_EXACT = ("add", "sub", "mul", "neg")
_LARGEST_INDEX = 2**53


class Variable(NamedTuple):
    code: str
    kind: Kind
    axis: int | None = None
    """The axis that it is the index along."""


class Buffer(NamedTuple):
    """A dense array in C order."""

    name: str
    c_type: str
    kind: Kind
    axes: Axes


class Fold(NamedTuple):
    how: str
    axes: Axes
    is_product: bool = False
    """Whether it is an entry of a matrix product, which one thread computes alone."""


def variable(code: str, kind: Kind = "int", axis: int | None = None) -> Node:
    varies = Varies.PER_CALL if axis is None else Varies.PER_ELEMENT
    return make("variable", (), Variable(code, kind, axis), kind, varies=varies)


ZERO, ONE = variable("0"), variable("1")


def exactly(op: str, *operands: Node) -> Node:
    """Arithmetic on ints."""
    return make(op, operands, kind="int")


def test(op: str, *operands: Node) -> Node:
    return make(op, operands, kind="bool")


def all_of(conditions: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(test, "and"), conditions)


def product(factors: Iterable[Node]) -> Node:
    first, *rest = [factor for factor in factors if factor is not ONE] or [ONE]
    return functools.reduce(functools.partial(exactly, "mul"), rest, first)


def converted(node: Node, kind: Kind) -> Node:
    if node.kind == kind or node.varies == Varies.NEVER:
        return node
    if node.op == "widen":
        return converted(node.args[0], kind)
    op = {"int": "to_int", "wide": "widen"}.get(kind, "to_float")
    return make(op, (node,), kind=kind)


def digits(integer: Node) -> dict[str, Node]:
    """Three floats that add up to it exactly."""
    low = exactly("low_bits", integer)
    rest = exactly("sub", integer, low)
    middle = exactly("remainder", rest, variable(str(2**44)))
    parts = {"high_bits": exactly("sub", rest, middle), "middle_bits": middle, "low_bits": low}
    return {how: converted(part, "float") for how, part in parts.items()}


def whole(node: Node) -> Node | None:
    """The same value in ints, if it is a sum of products of them."""
    if node.varies == Varies.NEVER:
        value = float(constant_value(node))
        is_whole = value.is_integer() and abs(value) < _LARGEST_INDEX
        return (
            variable(f"({value:.0f})" if value < 0 else f"{abs(value):.0f}") if is_whole else None
        )
    if node.kind == "int":
        return node
    if node.op in ("to_float", "widen", "narrow"):
        return whole(node.args[0])
    if node.op not in _EXACT:
        return None
    operands = [found for arg in node.args if (found := whole(arg)) is not None]
    return exactly(node.op, *operands) if len(operands) == len(node.args) else None


def free_axes(root: Node, known: dict[Node, frozenset[int]]) -> frozenset[int]:
    """Those that it varies along. `known` remembers them."""
    for node in topological([root], known.__contains__):
        if node not in known:
            own = {node.attr.axis} - {None} if node.op == "variable" else set()
            found = frozenset(own).union(*map(known.__getitem__, node.args))
            known[node] = found.difference(node.attr.axes) if node.op == "fold" else found
    return known[root]
