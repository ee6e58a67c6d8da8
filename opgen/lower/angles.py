"""Keeps the sine of a product from being NaN where the product overflows."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.graph.node import INF, ZERO, Node, Varies, apply, equal, is_whole, where
from opgen.graph.walk import arrays_in, rewritten, topological

_POLYNOMIAL = ("add", "sub", "mul", "neg", "array")


def with_finite_angles(roots: Sequence[Node]) -> list[Node]:
    """One last place of such an input spans many periods, so any angle is as right as another.

    An input that is itself infinite still gives NaN.
    """

    def bounded(node: Node) -> Node:
        if node.op not in ("sin", "cos", "tan") or not _can_overflow(angle := node.args[0]):
            return node
        zero = sum((ZERO * leaf for leaf in arrays_in(angle)), ZERO)
        return apply(node.op, where(equal(abs(angle), INF), zero, angle))

    new = rewritten(roots, bounded, stop=lambda node: node.kind == "bool")
    return [new[root] for root in roots]


def _can_overflow(angle: Node) -> bool:
    """Whether it is a polynomial, which has no pole, and multiplies arrays by each other."""
    nodes = topological([angle], lambda node: node.varies != Varies.PER_ELEMENT)
    nodes = [node for node in nodes if node.varies == Varies.PER_ELEMENT]
    powers = [node for node in nodes if node.op == "pow" and is_whole(node.args[1])]
    powers = [node for node in powers if node.args[1].attr > 1]
    if not all(node in powers or node.op in _POLYNOMIAL for node in nodes):
        return False
    return bool(powers) or any(n.op == "mul" and set(n.args) <= set(nodes) for n in nodes)
