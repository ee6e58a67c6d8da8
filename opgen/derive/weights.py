"""Lets a fixed weight of 0 win against the logarithm of 0, as a count of 0 does in a likelihood.

A limit holds params, int inputs and `const` inputs fixed, and along n = 0, `n * log(p)` is 0.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.graph.node import Node, Varies, equal, where
from opgen.graph.primitives import PRIMITIVES, TRANSCENDENTAL
from opgen.graph.walk import rewrite, topological

_ZERO_AT = {"log": 0, "log2": 0, "log10": 0, "log1p": -1}


def with_zero_weights(roots: Sequence[Node], moving: Collection[Node]) -> list[Node]:
    """`moving` are the inputs that have gradients."""

    def is_weight(node: Node) -> bool:
        return node.varies != Varies.NEVER and not any(n in moving for n in topological([node]))

    def guarded(node: Node) -> Node:
        if node.op != "mul":
            return node
        for other, log in (node.args, node.args[::-1]):
            log = log.args[0] if log.op == "neg" else log
            if log.op in _ZERO_AT and _can_vanish(log.args[0]):
                factors = topological([other], lambda part: part.op != "mul" or is_weight(part))
                if weight := next(([part] for part in factors if is_weight(part)), None):
                    is_void = equal(weight[0], 0) & equal(log.args[0], _ZERO_AT[log.op])
                    return where(is_void, 0, node)
        return node

    return rewrite(roots, guarded)


def _can_vanish(argument: Node) -> bool:
    """A sigmoid or an exponential only underflows, which the stabiliser repairs."""
    rows = (PRIMITIVES.get(node.op) for node in topological([argument]) if node.op != "pow")
    return argument.varies != Varies.NEVER and not any(
        row and row.cost >= TRANSCENDENTAL for row in rows
    )
