"""Arithmetic on values that carry an exponent apart, so that their parts may leave the range."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.node import INF, ONE, ZERO, Node, Varies, apply, equal, number, where
from opgen.graph.walk import rebuild, rewritten, topological
from opgen.stabilize.model import FORMATS
from opgen.stabilize.truth import is_decision

Exponent = Mapping[Node, Fraction]
_HALF = Fraction(1, 2)


class Scaled(NamedTuple):
    """`factor * exp(exponent)`. The exponent is kept by terms, so that they cancel exactly."""

    factor: Node
    exponent: Exponent

    def whole(self) -> Node:
        if not self.exponent:
            return self.factor
        # In halves, as the factor may bring the result back into range.
        half = apply("exp", total_of(self.exponent) / 2)
        return apply("gate", half, self.factor) * half

    def log(self) -> Node:
        return apply("log", self.factor) + total_of(self.exponent)


def is_steep(node: Node) -> bool:
    """Whether it leaves the range at ordinary arguments."""
    return node.op in ("exp", "gamma", "pow") and node.args[-1].varies != Varies.NEVER


def is_normal(node: Node, bits: int) -> Node:
    """The condition that it has neither overflowed nor underflowed."""
    return (abs(node) >= number(Fraction(FORMATS[bits].tiny))) & (abs(node) < INF)


def values_of(unit: Node) -> list[Node]:
    """Its nodes, but for those that only decide a branch."""
    return [node for node in topological([unit], is_decision) if not is_decision(node)]


def with_sigmoids(unit: Node) -> Node:
    """The slope of a softplus stays in range, though the exponentials in it do not."""

    def folded(node: Node) -> Node:
        is_share = node.op == "div" and node.args[1] is 1 + node.args[0]
        is_sigmoid = is_share and node.args[0].op == "exp"
        return apply("sigmoid", node.args[0].args[0]) if is_sigmoid else node

    return rewritten([unit], folded, stop=is_decision)[unit]


def total_of(exponent: Exponent) -> Node:
    total = ZERO
    for term, k in exponent.items():
        total = total + number(k) * term if k > 0 else total - number(-k) * term
    return total


def applied(node: Node, parts: Sequence[Scaled]) -> Scaled:
    """The operation of `node` on these operands."""
    a, b = parts[0], parts[-1]
    match node.op:
        case "exp":
            term = a.whole()
            return Scaled(ONE, {-term: Fraction(-1)} if term.op == "neg" else {term: Fraction(1)})
        case "neg":
            return a._replace(factor=-a.factor)
        case "mul" | "gate" | "div":
            exponent = _joined(a.exponent, b.exponent, -1 if node.op == "div" else 1)
            return Scaled(apply(node.op, a.factor, b.factor), exponent)
        case "pow" | "sqrt" if node.op == "sqrt" or node.args[1].op == "number":
            power = _HALF if node.op == "sqrt" else node.args[1].attr
            return Scaled(a.factor**power, _joined({}, a.exponent, power))
        case "add" | "sub" if a.exponent and b.exponent:
            return _sum(a, b if node.op == "add" else b._replace(factor=-b.factor))
        case "where" if ZERO in node.args[1:]:
            factor = where(a.factor, parts[1].factor, b.factor)
            return Scaled(factor, parts[1].exponent or b.exponent)
        case "log":
            return Scaled(a.log(), {})
    return Scaled(rebuild(node, [part.whole() for part in parts]), {})


def _joined(a: Exponent, b: Exponent, times: Fraction | int) -> Exponent:
    sums = {term: a.get(term, 0) + times * b.get(term, Fraction(0)) for term in {**a, **b}}
    return {term: k for term, k in sums.items() if k}


def _sum(a: Scaled, b: Scaled) -> Scaled:
    shared = {term: k for term, k in a.exponent.items() if b.exponent.get(term) == k}
    if a.exponent == b.exponent:
        return Scaled(a.factor + b.factor, shared)
    x, z = (total_of(_joined(part.exponent, shared, -1)) for part in (a, b))
    large, small = where(x > z, a.factor, b.factor), where(x > z, b.factor, a.factor)
    gap = where(equal(x, z), 0, -abs(x - z))
    close = (large + small) + small * apply("expm1", gap)
    factor = where(gap > -_HALF, close, large + apply("gate", apply("exp", gap), small))
    return Scaled(factor, _joined(shared, {apply("maximum", x, z): Fraction(1)}, 1))
