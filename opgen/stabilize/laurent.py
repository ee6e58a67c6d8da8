"""The Laurent series of a formula in one input, whose coefficients are formulas in the others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from opgen.graph.node import ONE, ZERO, Node, apply, is_whole, where
from opgen.graph.partials import add
from opgen.graph.symbolic import partials_of
from opgen.graph.walk import topological
from opgen.stabilize.truth import is_decision

_HIGHEST_POWER = 10
_MOST_COEFFICIENTS = 3000


class NoSeries(Exception):
    """The formula has a branch point or an essential singularity there, or is too large."""


class Laurent:
    """In powers of `variable - centre`. Conditions stay as they are.

    `vanishes` tells whether a coefficient is 0 whatever the other inputs are.
    """

    def __init__(self, variable: Node, centre: Node, vanishes: Callable[[Node], bool]) -> None:
        self._variable, self._vanishes = variable, vanishes
        self._known = {(variable, 0): centre, (variable, 1): ONE}
        self._moves = functools.cache(lambda node: variable in topological([node], is_decision))
        self._lowest = functools.cache(self._find_lowest)

    def terms(self, root: Node, count: int) -> list[Node]:
        """The first coefficients of a formula that has no pole."""
        self._require_finite([root])
        return [self._at(root, power) for power in range(count)]

    def _at(self, node: Node, power: int) -> Node:
        if (node, power) not in self._known:
            if len(self._known) > _MOST_COEFFICIENTS:
                raise NoSeries
            found = self._find(node, power)
            self._known[node, power] = ZERO if found is ZERO or self._vanishes(found) else found
        return self._known[node, power]

    def _find_lowest(self, node: Node) -> int:
        """The power of its first term."""
        powers = range(self._bound(node), _HIGHEST_POWER)
        return next((power for power in powers if self._at(node, power) is not ZERO), powers.stop)

    def _bound(self, node: Node) -> int:
        """No term has a lower power."""
        if not node.args or not self._moves(node):
            return 0
        if (plain := self._as_arithmetic(node)) is not node:
            return self._bound(plain)
        if node.op in ("add", "sub", "neg", "where"):
            return min(map(self._lowest, node.args[node.op == "where" :]))
        if node.op in ("mul", "div"):
            a, b = map(self._lowest, node.args)
            return a + b if node.op == "mul" else a - b
        return 0

    def _as_arithmetic(self, node: Node) -> Node:
        """Only arithmetic can take in a pole, or give one."""
        if node.op == "gate":
            return apply("mul", *node.args)
        if node.op != "pow":
            return node
        base, exponent = node.args
        if is_whole(exponent) and abs(exponent.attr) < _HIGHEST_POWER:
            product = functools.reduce(Node.__mul__, [base] * abs(int(exponent.attr)), ONE)
            return product if exponent.attr > 0 else 1 / product
        return apply("exp", exponent * apply("log", base)) if self._moves(exponent) else node

    def _find(self, node: Node, power: int) -> Node:
        if not node.args or not self._moves(node):
            return node if power == 0 else ZERO
        if (plain := self._as_arithmetic(node)) is not node:
            return self._at(plain, power)
        if power < self._bound(node):
            return ZERO
        at, (a, b) = self._at, (node.args[0], node.args[-1])
        match node.op:
            case "neg":
                return -at(a, power)
            case "add" | "sub":
                return add(at(a, power), at(b, power) if node.op == "add" else -at(b, power))
            case "where":
                return where(a, at(node.args[1], power), at(b, power))
            case "mul":
                powers = range(self._lowest(a), power - self._lowest(b) + 1)
                return _dot((at(a, k), at(b, power - k)) for k in powers)
            case "div":
                if (low := self._lowest(b)) == _HIGHEST_POWER:
                    raise NoSeries
                powers = range(self._bound(node), power)
                known = _dot((at(node, k), at(b, power + low - k)) for k in powers)
                return add(at(a, power + low), -known) / at(b, low)
        return self._of_function(node, power)

    def _of_function(self, node: Node, power: int) -> Node:
        """By the chain rule, each coefficient follows from earlier ones of the partials."""
        self._require_finite(node.args)
        if power == 0:
            return apply(node.op, *(self._at(arg, 0) for arg in node.args))
        pairs = zip(node.args, partials_of(node), strict=True)
        slopes = [(arg, slope) for arg, slope in pairs if self._moves(arg)]
        terms = (
            (k * self._at(arg, k), self._at(slope, power - k))
            for arg, slope in slopes
            for k in range(1, power + 1)
            if self._at(arg, k) is not ZERO
        )
        return _dot(terms) / power

    def _require_finite(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if any(self._at(node, power) is not ZERO for power in range(self._bound(node), 0)):
                raise NoSeries


def _dot(pairs: Iterable[tuple[Node, Node]]) -> Node:
    return functools.reduce(add, (a * b for a, b in pairs if ZERO not in (a, b)), ZERO)
