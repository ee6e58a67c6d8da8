"""Takes quotients of gammas and powers through their logarithms, where their parts leave the range.

A density as the paper prints it is an ordinary number long after `gamma(n + 1)` and `r**n` have
overflowed. Wherever they have not, they are multiplied as they are, which rounds less.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

from opgen.graph.node import INF, ONE, ZERO, Node, Varies, apply, equal, where
from opgen.graph.primitives import is_transcendental
from opgen.graph.walk import dependents, substitute, topological
from opgen.stabilize.gammas import with_gammas_apart
from opgen.stabilize.machine import is_tip
from opgen.stabilize.pieces import Solver
from opgen.stabilize.scaled import Scaled, applied, is_normal, is_steep, values_of
from opgen.stabilize.truth import is_decision

_PRODUCTS = ("mul", "gate", "div", "pow", "gamma", "exp")


def _is_gamma(node: Node) -> bool:
    return node.op == "gamma" and node.varies != Varies.NEVER


def has_gamma_quotient(unit: Node) -> bool:
    """Whether a `gamma` can be brought back into range by a divisor, a factor or a logarithm."""
    order = values_of(unit)
    gammas, steep = dependents(order, _is_gamma), dependents(order, is_steep)
    return any(
        node.op == "log" or (node.op in ("mul", "gate", "div") and steep.issuperset(node.args))
        for node in gammas
    )


def with_quotients_in_range(unit: Node, solve: Solver, bits: int) -> Node:
    """To be computed in float64, for a result of `bits`. `solve` stabilises the other parts."""
    order = values_of(unit)
    steep = dependents(order, is_steep)
    operands = {arg: None for node in order if node in steep for arg in node.args}
    stable = {arg: solve(arg) for arg in operands if arg not in steep and _may_fail(arg)}
    tracker = _Tracker(unit, steep, stable)
    (written,) = substitute([unit], stable)
    product = written if (found := tracker.product()) is None else found
    near = with_gammas_apart(product, _unchanged, bits)
    whole = tracker.scaled[unit]
    far = with_gammas_apart(whole.whole(), _unchanged, bits)
    parts = topological([product], is_decision)
    products = [node for node in dependents(parts, is_steep) if node.op in _PRODUCTS]
    in_range = (is_normal(node, 64) for node in parts if node in products)
    is_lost = apply("rarely", ~functools.reduce(operator.and_, in_range, abs(near) < INF))
    # The logarithms fail at a negative base or gamma, and the factor at a base of 0.
    arguments = (node.args[0] for node in values_of(written) if _is_gamma(node))
    signs = (~((x < 0) & (apply("floor", x / 2) * 2 + 1 < x)) for x in arguments)
    holds = functools.reduce(operator.and_, signs, equal(far, far) & (abs(whole.factor) < INF))
    return where(is_lost, where(holds, far, written), near)


def _unchanged(part: Node) -> Node:
    return part


def _may_fail(root: Node) -> bool:
    return any(map(is_transcendental, values_of(root)))


class _Tracker:
    def __init__(self, unit: Node, steep: Collection[Node], stable: Mapping[Node, Node]) -> None:
        self._unit = unit
        self._powers: dict[Node, Node] = {}
        """The exponential of each term of an exponent, as the formula has it."""
        self.scaled: dict[Node, Scaled] = {}
        for node in topological([unit], is_decision):
            if node in steep:
                self.scaled[node] = self._scale(node, [self.scaled[arg] for arg in node.args])
            else:
                self.scaled[node] = Scaled(stable.get(node, node), {})

    def _scale(self, node: Node, parts: Sequence[Scaled]) -> Scaled:
        if _is_gamma(node):
            x = parts[0].whole()
            return self._power(ONE, apply("lgamma", x), apply("gamma", x))
        if node.op == "pow" and is_steep(node):
            # Whole steps go into the factor, so that a power shares its exponent with its slope.
            base, (power, steps) = parts[0].whole(), _without_steps(parts[1].whole())
            factor = ONE if not steps else base**steps if steps > 0 else 1 / base**-steps
            return self._power(factor, apply("gate", power, _log(base)), base**power)
        if node.op == "where" and node.args[1] is ZERO and is_tip(node.args[0]):
            # No factor is 0 or infinite here only because it has left the range.
            return parts[2]
        found = applied(node, parts)
        self._powers |= {term: apply("exp", term) for term in found.exponent if node.op == "exp"}
        return found

    def _power(self, factor: Node, term: Node, value: Node) -> Scaled:
        self._powers[term] = value
        return Scaled(factor, {term: Fraction(1)})

    def product(self) -> Node | None:
        """The unit with no logarithm taken, if it is one factor times its gammas and powers."""
        factor, exponent = self.scaled[self._unit]
        has_logs = any(node.op in ("lgamma", "exp") for node in topological([factor]))
        if has_logs or not exponent.keys() <= self._powers.keys():
            return None
        above, below = (
            math.prod(
                (self._powers[t] ** (s * k) for t, k in exponent.items() if s * k > 0), start=ONE
            )
            for s in (1, -1)
        )
        return above / below * factor


def _without_steps(power: Node) -> tuple[Node, Fraction]:
    steps = Fraction(0)
    while power.op in ("add", "sub") and power.args[1].op == "number":
        steps += power.args[1].attr * (1 if power.op == "add" else -1)
        power = power.args[0]
    return power, steps


def _log(x: Node) -> Node:
    if x.op == "sub" and x.args[0] is ONE:
        return apply("log1p", -x.args[1])
    if x.op == "add" and ONE in x.args:
        return apply("log1p", x.args[x.args[0] is ONE])
    return apply("log", x)
