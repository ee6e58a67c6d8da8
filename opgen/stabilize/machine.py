"""A graph as a kernel computes it: the operations that it becomes, and what they cost."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from fractions import Fraction

from opgen.graph.node import INF, ZERO, Node, Varies, apply, number
from opgen.graph.primitives import PRIMITIVES, unrolled_power
from opgen.graph.walk import rebuild, topological

LEAVES = ("array", "param")
_WIDE_COST_FACTOR = 4
WORTH_SHARING = 5
"""The cost from which an operation is dearer than choosing between two operands."""


def leaves_of(*roots: Node) -> list[Node]:
    return [node for node in topological(roots) if node.op in LEAVES]


def is_tip(condition: Node) -> bool:
    """Whether this is the guard that a derivative puts round 0 * inf at the tip of a cone."""
    tests = [part.args for part in condition.args if condition.op == "and" and part.op == "eq"]
    return any(b is ZERO for _, b in tests) and any(a.op == "abs" and b is INF for a, b in tests)


class Expander:
    """Replaces each row that has an expansion, and small whole powers, as the back ends do."""

    def __init__(self) -> None:
        self._known: dict[Node, Node] = {}
        self._ranks: dict[Node, int] = {}

    def __call__(self, root: Node) -> Node:
        known = self._known
        if root not in known:
            for node in topological([root], known.__contains__):
                if node not in known:
                    known[node] = self._expand(rebuild(node, [known[arg] for arg in node.args]))
                    known.setdefault(known[node], known[node])
        return known[root]

    def _expand(self, node: Node) -> Node:
        if node.varies == Varies.NEVER or node.op in LEAVES:
            return node
        if node.op in ("add", "mul"):
            return apply(node.op, *sorted(node.args, key=self._rank))
        expansion = PRIMITIVES[node.op].expansion
        if expansion is not None:
            return self(expansion(*node.args))
        if node.op == "pow" and node.args[1].op == "number" and node.args[1] is not ZERO:
            product = unrolled_power(node.args[0], node.args[1].attr)
            return node if product is None else self(product)
        return node

    def _rank(self, root: Node) -> int:
        """An order that depends on content alone, so that a*b and b*a become one node."""
        ranks = self._ranks
        for node in topological([root], ranks.__contains__) if root not in ranks else ():
            if node not in ranks:
                name = node.attr[0] if node.op in LEAVES else node.attr
                text = f"{node.op}{name}{[ranks[arg] for arg in node.args]}"
                ranks[node] = node.varies << 32 | zlib.crc32(text.encode())
        return ranks[root]


def is_power_of_two(node: Node) -> bool:
    if node.op != "number" or node.attr == 0:
        return False
    product = abs(node.attr.numerator) * node.attr.denominator
    return product & (product - 1) == 0


def own_cost(node: Node) -> float:
    """Work that is done once per call is nearly free, but a shorter form still wins a tie."""
    if node.varies == Varies.NEVER or node.op in LEAVES:
        return 0
    if node.varies == Varies.PER_CALL:
        return 1 / 16
    cost = 1 if node.op == "div" and is_power_of_two(node.args[1]) else PRIMITIVES[node.op].cost
    return cost * _WIDE_COST_FACTOR if node.kind == "wide" else cost


def cost_of(expanded_roots: Iterable[Node]) -> float:
    return sum(map(own_cost, topological(expanded_roots)))


def squared_exponentials(nodes: Iterable[Node]) -> dict[Node, Node]:
    """For each exp(a / 2) among these, exp(a), which is then only a product away."""
    found: dict[Node, Node] = {}
    for half in (node for node in nodes if node.op == "exp"):
        found |= {apply("exp", whole): half for whole in _doubles(half.args[0])}
    return found


def _doubles(node: Node) -> list[Node]:
    """Ways to write twice a node that has a factor of a half."""
    if node.op == "neg":
        return [-whole for whole in _doubles(node.args[0])]
    half, args = number(Fraction(1, 2)), node.args if node.op in ("mul", "div") else ()
    found = [whole for whole in args if node in (whole / 2, whole * half, half * whole)]
    if node.op == "mul" and node.args[0].op == "mul" and node.args[0].args[0] is half:
        a, b = node.args[0].args[1], node.args[1]
        found += [a * b, b * a]
    return found
