"""Exact algebra on quotients of polynomials, and their forms with a measure of their rounding."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import sympy

from opgen.graph.node import ONE, ZERO, Node, apply, is_whole, number
from opgen.graph.walk import rewritten, topological
from opgen.stabilize.truth import is_decision

Ratio = Any
"""A quotient of polynomials in atoms, as an element of a SymPy field."""

LINEAR = ("add", "sub", "neg", "mul", "gate", "div")
MAX_POWER = 4
_MAX_ATOMS, _MAX_MONOMIALS = 10, 48


class TooLarge(Exception):
    pass


class Form(NamedTuple):
    value: Node
    size: Node
    """Its rounding error is a few last places of this."""


def added_up(terms: Iterable[Node | Form]) -> Form:
    forms = [term if isinstance(term, Form) else Form(term, abs(term)) for term in terms]
    return Form(sum((f.value for f in forms), ZERO), sum((f.size for f in forms), ZERO))


def as_fraction(value: Any) -> Fraction:
    return Fraction(int(value.numerator), int(value.denominator))


def is_algebra(node: Node) -> bool:
    if node.op == "pow":
        return is_whole(node.args[1]) and abs(node.args[1].attr) <= MAX_POWER
    return node.op in (*LINEAR, "number") and not (node.op == "div" and node.args[1] is ZERO)


def _opened(node: Node) -> Node:
    """1 - sigmoid(x) then has a fraction of its own, in which nothing cancels."""
    if node.op in ("sigmoid", "sigmoid_slope"):
        decay = apply("exp", -node.args[0])
        return 1 / (1 + decay) if node.op == "sigmoid" else decay / (1 + decay) ** 2
    return node


class Field:
    """Converts between graphs and quotients of polynomials."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self._open = rewritten(roots, _opened, stop=is_decision)
        order = topological((self._open[root] for root in roots), lambda n: not is_algebra(n))
        self._atoms = [node for node in order if not is_algebra(node)]
        if len(self._atoms) > _MAX_ATOMS:
            raise TooLarge
        self.field, *symbols = sympy.field([f"x{i}" for i in range(len(self._atoms))], sympy.QQ)
        self._ratios = dict(zip(self._atoms, symbols, strict=True))
        for node in filter(is_algebra, order):
            self._ratios[node] = bounded(self._converted(node))

    def _converted(self, node: Node) -> Ratio:
        args = [self._ratios[arg] for arg in node.args]
        if node.op == "number":
            return self.constant(node.attr)
        if node.op in ("div", "pow") and not args[node.op == "div"]:
            raise TooLarge
        if node.op == "pow":
            return args[0] ** int(node.args[1].attr)
        return getattr(operator, {"gate": "mul", "div": "truediv"}.get(node.op, node.op))(*args)

    def constant(self, value: Fraction | int) -> Ratio:
        return self.field(value.numerator) / value.denominator

    def ratio(self, root: Node) -> Ratio:
        return self._ratios[self._open[root]]

    def form(self, ratio: Ratio) -> Form:
        """Factors above and below take turns, which keeps the running product in range."""
        (top, above), (bottom, below) = (
            bounded(ratio).numer.factor_list(),
            ratio.denom.factor_list(),
        )
        value = number(as_fraction(top) / as_fraction(bottom))
        size = abs(value)
        lists = ([f for f, power in side for _ in range(power)] for side in (above, below))
        for up, down in itertools.zip_longest(*lists):
            factor = Form(ONE, ONE) if up is None else self._horner(up)
            divisor = ONE if down is None else self._horner(down).value
            value, size = value * (factor.value / divisor), size * (factor.size / abs(divisor))
        return Form(value, size)

    def _horner(self, polynomial: Any) -> Form:
        """The commonest atom comes out first, which brings back differences such as n - k."""
        uses = Counter(i for powers in polynomial.monoms() for i, k in enumerate(powers) if k)
        if not uses:
            return added_up([number(as_fraction(polynomial.LC))])
        index = uses.most_common(1)[0][0]
        quotient, rest = map(self._horner, polynomial.div(polynomial.ring.gens[index]))
        atom = self._atoms[index]
        value = rest.value - atom if quotient.value is -ONE else quotient.value * atom + rest.value
        is_exact = max(map(sum, polynomial.monoms())) == 1 and len(polynomial) == 2
        return Form(value, abs(value) if is_exact else quotient.size * abs(atom) + rest.size)


def bounded(ratio: Ratio) -> Ratio:
    if max(len(ratio.numer), len(ratio.denom) // 4) > _MAX_MONOMIALS:
        raise TooLarge
    return ratio


def numerators_of(ratios: Sequence[Ratio]) -> list[Any]:
    """Over a common denominator."""
    common = functools.reduce(lambda a, b: a.lcm(b), (each.denom for each in ratios))
    return [each.numer * common.quo(each.denom) for each in ratios]


def without_constant(ratio: Ratio) -> Ratio:
    return ratio - ratio.numer.coeff(1) / ratio.denom.LC if ratio.denom.is_ground else ratio
