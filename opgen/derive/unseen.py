"""Random points for a formula. They say nothing of a branch that none took, as where `t == 7`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import mpmath

from opgen.graph.exact import value_at
from opgen.graph.node import COMPARISONS, FALSE, TRUE, ZERO, Node, apply, equal
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import dependents, rebuild, rewritten, topological
from opgen.graph.zeros import KINKS

_STAIRS = ("floor", "ceil", "round", "trunc")
_REMAINDERS = {"mod": "floor", "fmod": "trunc"}
_LEAST_SPREAD = 2.0**-30


def is_operand(node: Node) -> bool:
    """Whether an elementwise region ends here, so that a point must give its value."""
    return node.op not in (*PRIMITIVES, "number")


def operands_of(*roots: Node) -> list[Node]:
    return list(filter(is_operand, topological(roots, is_operand)))


def drawn(node: Node, number: float) -> Any:
    """A value of its kind, from a random number."""
    if node.kind == "bool":
        return number * 64 % 1 < 0.5
    return mpmath.mpf(round(number) if node.kind == "int" else number)


def where_it_holds(
    holds: Callable[[Node], bool],
    root: Node,
    points: Sequence[Mapping[Node, Any]],
    settled: Collection[Node] = (),
) -> Node:
    """The condition on which to rely on what `holds` of `root` at `points`, which have values for
    the same nodes.

    Each choice that went one way at them all is tried the other way, unless it reads `settled`.
    """
    root = rewritten([root], _with_plain_choices, stop=points[0].__contains__)[root]
    order = topological([root], points[0].__contains__)
    kept = dependents(order, settled.__contains__).union(points[0])
    choices = (node for node in order if node.op in (*COMPARISONS, *KINKS) and node not in kept)
    sides = {node: side for node in choices if (side := _only_side(node, points)) is not None}

    def turning(turned: Collection[Node]) -> Node:
        new: dict[Node, Node] = {}
        for node in order:
            own = node if node in points[0] else rebuild(node, [new[arg] for arg in node.args])
            new[node] = _other(node, own, new, sides[node]) if node in turned else own
        return new[root]

    failing = [node for node in sides if not holds(turning([node]))]
    others = [node for node in sides if node not in failing]
    failing += others if len(others) > 1 and not holds(turning(others)) else []
    return functools.reduce(operator.and_, (_is_on(node, sides[node]) for node in failing), TRUE)


def _with_plain_choices(node: Node) -> Node:
    if node.op == "copysign":
        return abs(node.args[0]) * apply("sign", node.args[1])
    if node.op in _REMAINDERS:
        dividend, divisor = node.args
        return dividend - divisor * apply(_REMAINDERS[node.op], dividend / divisor)
    return node


def _only_side(node: Node, points: Sequence[Mapping[Node, Any]]) -> Any:
    """None if it has several, or if what decides it is the same everywhere."""
    first, second, *_ = *node.args, ZERO
    gaps = [value_at(first, point) - value_at(second, point) for point in points]
    has_values = node.op in (*COMPARISONS, *_STAIRS)
    sides = {value_at(node, point) for point in points} if has_values else {g > 0 for g in gaps}
    if not all(map(mpmath.isfinite, sides if node.op in _STAIRS else ())):
        return None
    # Whole numbers near 0 may all be the same by chance.
    varies = max(gaps) - min(gaps) > _LEAST_SPREAD or first.kind == "int"
    return sides.pop() if len(sides) == 1 and varies else None


def _other(node: Node, own: Node, new: Mapping[Node, Node], side: Any) -> Node:
    if node.op in COMPARISONS:
        return FALSE if side else TRUE
    if node.op in ("maximum", "minimum"):
        return new[node.args[bool(side) == (node.op == "maximum")]]
    return own + 1 if node.op in _STAIRS else -own


def _is_on(node: Node, side: Any) -> Node:
    if node.op in _STAIRS:
        return equal(node, int(side))
    first, second, *_ = *node.args, ZERO
    if node.op in COMPARISONS:
        return node if side else ~node
    return first > second if side else first < second
