"""Formulas whose value is whole, as subscripts and lengths need."""

from __future__ import annotations

from collections.abc import Callable

from opgen.graph.node import Node, Varies, apply, is_whole, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewritten, topological

_ROUNDING = frozenset(["floor", "ceil", "round", "trunc", "sign", "position"])
_CLOSED = frozenset(
    ["add", "sub", "mul", "neg", "abs", "mod", "fmod", "maximum", "minimum", "where", "widen"]
    + ["to_float", "stop_gradient", "spread", "load", "pick", "sum", "max", "min", "cumsum"]
)


def is_whole_valued(root: Node) -> bool:
    def is_certain(node: Node) -> bool:
        return node.kind in ("int", "bool") or node.op in _ROUNDING or is_whole(node)

    def keeps_whole(node: Node) -> bool:
        return node.op in _CLOSED or (node.op == "pow" and _is_natural(node.args[1]))

    return all(is_certain(n) or keeps_whole(n) for n in topological([root], is_certain))


def _is_natural(node: Node) -> bool:
    return is_whole(node) and node.attr >= 0


def exact(index: Node) -> Node:
    """With its arithmetic on whole numbers in float64.

    What rounds a real number stays as written, as its fraction may be used beside it.
    """

    def is_kept(node: Node) -> bool:
        if node.op not in PRIMITIVES or node.varies != Varies.PER_ELEMENT or node.kind != "float":
            return True
        leaves = (part for part in topological([node]) if not part.args)
        return node.op in _ROUNDING and not all(map(is_whole_valued, leaves))

    if is_kept(index):
        return index
    parts = topological([index], is_kept)
    wide = {node: apply("widen", node) for node in parts if node.op == "position"}
    wide |= {n: apply("widen", n.args[0]) for n in parts if n.op == "to_float" and _of_int(n)}
    return rewritten([index], replacements=wide, stop=is_kept)[index]


def _of_int(conversion: Node) -> bool:
    return conversion.args[0].kind == "int"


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


def bound_of_slice(bound: Node, length: Node, lowest: int) -> Node:
    """As in NumPy, it counts from the end if negative, and stops at the axis's ends."""
    if bound.op == "number" and bound.attr >= 0:
        return apply("minimum", bound, length + lowest)
    counted = length + bound if bound.op == "number" else where(bound < 0, bound + length, bound)
    inside = apply("maximum", counted, lowest)
    return inside if bound.op == "number" else apply("minimum", inside, length + lowest)
