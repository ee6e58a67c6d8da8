"""Lets a fixed weight of 0 win against the logarithm of 0, as a count of 0 does in a likelihood.

A limit holds params, int inputs and `const` inputs fixed, and along n = 0, `n * log(p)` is 0.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence

from opgen.graph.node import Node, Varies, equal, where
from opgen.graph.primitives import is_transcendental
from opgen.graph.walk import rewrite, topological

_ZERO_AT = {"log": 0, "log2": 0, "log10": 0, "log1p": -1}


def with_zero_weights(roots: Sequence[Node], moving: Collection[Node]) -> list[Node]:
    """`moving` are the inputs that have gradients."""

    def is_weight(node: Node) -> bool:
        return node.varies != Varies.NEVER and not any(n in moving for n in topological([node]))

    def guarded(node: Node) -> Node:
        if node.op != "mul":
            return node
        for other, logs in (node.args, node.args[::-1]):
            terms = topological([logs], lambda part: part.op not in ("add", "sub", "neg"))
            poles = [
                pole
                for log in terms
                if log.op in _ZERO_AT and _can_vanish(log.args[0])
                for pole in _poles(log)
            ]
            factors = topological([other], lambda part: part.op != "mul" or is_weight(part))
            if poles and (weights := list(filter(is_weight, factors))):
                return where(equal(weights[0], 0) & functools.reduce(operator.or_, poles), 0, node)
        return node

    return rewrite(roots, guarded)


def _poles(log: Node) -> list[Node]:
    """Where its argument vanishes, or has a divisor that does."""
    factors = topological(log.args, lambda part: part.op not in ("mul", "div"))
    divisors = (part.args[1] for part in factors if part.op == "div")
    varying = (divisor for divisor in divisors if divisor.varies != Varies.NEVER)
    return [equal(log.args[0], _ZERO_AT[log.op]), *(equal(divisor, 0) for divisor in varying)]


def _can_vanish(argument: Node) -> bool:
    """A sigmoid or an exponential only underflows, which the stabiliser repairs."""
    is_algebraic = not any(map(is_transcendental, topological([argument])))
    return argument.varies != Varies.NEVER and is_algebraic
