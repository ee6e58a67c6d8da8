"""exp(p*log(x)) magnifies the rounding of the logarithm, which a power does not."""

from __future__ import annotations

import itertools
from fractions import Fraction

from opgen.graph.node import ONE, Node, equal
from opgen.graph.walk import rewritten, topological
from opgen.stabilize.truth import is_decision


def with_powers(form: Node) -> Node:
    """With x**p for exp(p*log(x))."""

    def power(node: Node) -> Node:
        factors = node.args[0].args if node.op == "exp" and node.args[0].op == "mul" else ()
        pairs = itertools.permutations(factors) if factors else ()
        return next((log.args[0] ** p for log, p in pairs if log.op == "log"), node)

    return rewritten([form], power, stop=is_decision)[form]


def exact_bases(unit: Node) -> tuple[Node, ...]:
    """For each (1 + x)**p, that the sum loses nothing and the power is not near 1. No rewrite is
    then as good as the power."""
    conditions = []
    for power in (node for node in topological([unit]) if node.op == "pow"):
        base = power.args[0]
        if base.op in ("add", "sub") and ONE in base.args:
            left, right = base.args
            if left is ONE:
                conditions.append(equal(base - 1 if base.op == "add" else 1 - base, right))
            else:
                conditions.append(equal(base - 1 if base.op == "add" else base + 1, left))
            conditions.append(abs(power - 1) > Fraction(1, 2))
    return tuple(conditions)
