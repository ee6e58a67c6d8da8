"""Formulas whose value is whole, as subscripts and lengths need."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from opgen.graph import indexing
from opgen.graph.node import ONE, ZERO, Node, Varies, apply, is_whole, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rebuild, topological

_ROUNDING = frozenset(["floor", "ceil", "round", "trunc", "sign", "position"])
_ARITHMETIC = frozenset(["add", "sub", "mul", "neg"])
_CLOSED = frozenset(
    ["add", "sub", "mul", "neg", "abs", "mod", "fmod", "maximum", "minimum", "where", "widen"]
    + ["to_float", "stop_gradient", "spread", "load", "pick", "sum", "max", "min", "cumsum"]
)


def is_whole_valued(root: Node) -> bool:
    def is_certain(node: Node) -> bool:
        is_lookup = node.op == "reduce" and node.attr.how in ("load", "padded")
        if is_lookup or (node.op == "spread" and node.args[1:]):
            return is_whole_valued(node.args[0])
        return node.kind in ("int", "bool") or node.op in _ROUNDING or is_whole(node)

    def keeps_whole(node: Node) -> bool:
        return node.op in _CLOSED or (node.op == "pow" and _is_natural(node.args[1]))

    return all(is_certain(n) or keeps_whole(n) for n in topological([root], is_certain))


def _is_natural(node: Node) -> bool:
    return is_whole(node) and node.attr >= 0


def exact(index: Node) -> Node:
    """With its arithmetic on whole numbers in float64, which neither rounds them nor overflows.

    What rounds a real number stays as written, as its fraction may be used beside it.
    """

    def is_kept(node: Node) -> bool:
        if node.op not in PRIMITIVES or node.kind in ("bool", "wide"):
            return True
        parts = topological([node])
        if node.kind == "int":
            is_open = any(part.op in ("array", "param") for part in parts)
            return not is_open or not any(part.op in _ARITHMETIC for part in parts)
        leaves = (part for part in parts if not part.args)
        is_fraction = node.op in _ROUNDING and not all(map(is_whole_valued, leaves))
        return node.varies != Varies.PER_ELEMENT and node.op != "to_float" or is_fraction

    if is_kept(index):
        return index
    new: dict[Node, Node] = {}
    for node in topological([index], is_kept):
        if is_kept(node):
            is_widened = node.op == "position" or node.kind == "int" or _is_lookup_of_ints(node)
            new[node] = wide(node) if is_widened else node
        elif node.op == "to_float" and new[node.args[0]].kind == "wide":
            new[node] = new[node.args[0]]
        else:
            new[node] = rebuild(node, [new[arg] for arg in node.args])
    return new[index]


def _is_lookup_of_ints(node: Node) -> bool:
    return node.op in ("load", "pick") and node.args[0].op in ("to_float", "widen")


def wide(node: Node) -> Node:
    return apply("widen", node)


def _reflected(index: Node, length: Node) -> Node:
    period = apply("maximum", 2 * length - 2, 1)
    turn = apply("mod", index, period)
    return apply("minimum", turn, period - turn)


FOLDED: dict[str, Callable[[Node, Node], Node]] = {
    "clamp": lambda index, length: apply("minimum", apply("maximum", index, 0), length - 1),
    "wrap": lambda index, length: apply("mod", index, length),
    "reflect": _reflected,
}
"""From an index and a length, both `wide`, to an index that is in range. As in `np.pad`."""


def is_folded(index: Node, length: Node) -> bool:
    """Whether it is one of `FOLDED`, of some index."""
    parts = [arg for node in (index, *index.args) for arg in node.args]
    return any(fold(part, wide(length)) is index for fold in FOLDED.values() for part in parts)


def bound_of_slice(bound: Node, length: Node, lowest: int) -> Node:
    """As in NumPy, it counts from the end if negative, and stops at the axis's ends."""
    if bound.op == "number" and bound.attr >= 0:
        return apply("minimum", bound, length + lowest)
    counted = length + bound if bound.op == "number" else where(bound < 0, bound + length, bound)
    inside = apply("maximum", counted, lowest)
    return inside if bound.op == "number" else apply("minimum", inside, length + lowest)


def length_of(axis: str) -> Node:
    return indexing.length(frozenset([axis]))


def size_of(axes: Iterable[str]) -> Node:
    return math.prod(map(length_of, axes), start=ONE)


def ravelled(axes: Sequence[str], places: Iterable[Node]) -> Node:
    """An entry's number in row-major order."""
    flat = ZERO
    for axis, place in zip(axes, places, strict=True):
        flat = place if flat is ZERO else flat * length_of(axis) + place
    return exact(flat)


def unravelled(flat: Node, axes: Sequence[str]) -> dict[str, Node]:
    indices = {}
    for axis in axes[:0:-1]:
        length = wide(length_of(axis))
        indices[axis] = apply("mod", wide(flat), length)
        flat = apply("floor", wide(flat) / length)
    return {**indices, axes[0]: flat}
