"""Takes the logarithms out of a sum of `lgamma`s or their derivatives, so that they cancel exactly.

Stirling's series turns such a sum into logarithms, a fraction, and small remainders. Logarithms
with one weight become that of one ratio, whose distance from 1 is worked out symbolically.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import sympy
from sympy.polys.matrices import DomainMatrix

from opgen.graph.node import ONE, PI, ZERO, Node, apply, where
from opgen.graph.special import STIRLING_FROM, stirling_weights
from opgen.stabilize.gamma_terms import Term, is_gamma, order_of
from opgen.stabilize.rationals import (
    MAX_POWER,
    Field,
    Form,
    Ratio,
    TooLarge,
    as_fraction,
    bounded,
    numerators_of,
    without_constant,
)

_HALF = Fraction(1, 2)
# Within this distance of 1, so many terms of the series of atanh give float64's precision.
_NEAR, _ATANH_TERMS = Fraction(1, 4), 10


class Split:
    """A sum as weighted logarithms, fractions, and remainders of Stirling's series."""

    def __init__(self, terms: Sequence[Term]) -> None:
        arguments = {t.function: _argument(t.function) for t in terms if t.function is not ONE}
        self._field = field = Field([*(term.weight for term in terms), *arguments.values()])
        self._logs: dict[Ratio, Ratio] = {}
        """From each argument to its weight."""
        self._sizes: list[Ratio] = []
        """The large part of the weight that each `lgamma` gives its logarithm, with no sign."""
        self._fractions: list[Ratio] = []
        self._remainders: list[Form] = []
        self.holds = functools.reduce(operator.and_, dict.fromkeys(t.holds for t in terms))
        for function, argument in arguments.items():
            # As written, 1 - sigmoid(x) would round to 0.
            value = argument if is_gamma(function) else field.form(field.ratio(argument)).value
            self.holds &= value > 0
        for term in terms:
            weight = field.ratio(term.weight)
            if term.function is ONE:
                self._fractions.append(weight)
            elif not (x := field.ratio(arguments[term.function])):
                raise TooLarge
            elif (order := order_of(term.function)) is None:
                self._logs[x] = self._logs.get(x, 0) + weight
            else:
                self._add_gamma(weight, x, order)
                rest = _remainder(term.function, order)
                self._remainders.append(Form(term.weight * rest[0], abs(term.weight) * rest[1]))

    def _add_gamma(self, weight: Ratio, x: Ratio, order: int) -> None:
        log, fraction = _leading_terms(x, order)
        self._logs[x] = self._logs.get(x, 0) + weight * log
        self._fractions.append(weight * fraction)
        if order < 0 and weight:
            self._sizes.append(without_constant(x) * weight / self._field.field(weight.numer.LC))

    def forms(self, *, is_whole_sum: bool) -> Iterator[list[Node | Form]]:
        """An input that is in two weights cancels between them, if it alone is large."""
        for weights in self._weights():
            with contextlib.suppress(TooLarge):
                groups = self._groups(weights)
                yield from self._forms(groups)[: 1 + is_whole_sum]
                if not _have_common_term([weight for weight, _ in groups]):
                    return

    def _forms(self, groups: Sequence[tuple[Ratio, Ratio]]) -> list[list[Node | Form]]:
        """With each logarithm whole, and then with its first term moved into the fraction."""
        field = self._field
        whole: list[Node | Form] = []
        beyond: list[Node | Form] = []
        firsts = []
        for weight, ratio in groups:
            scale, log = field.form(weight).value, apply("log", field.form(ratio).value)
            # Beside logarithms with large weights, this one has no digits to keep.
            if weight.numer.is_ground and weight.denom.is_ground and len(groups) > 1:
                whole.append(scale * log)
                beyond.append(scale * log)
                continue
            step = field.form(ratio - 1).value
            is_near, tail = abs(step) < _NEAR, _log1p_tail(step)
            log = where(abs(step) < _HALF, apply("log1p", step), log)
            whole.append(scale * log)
            beyond.append(scale * where(is_near, tail, log - step))
            firsts.append(weight * (ratio - 1))
        forms = [(whole, self._fractions)] + [(beyond, self._fractions + firsts)] * bool(firsts)
        return [[*logs, *self._joined(fractions), *self._remainders] for logs, fractions in forms]

    def _joined(self, fractions: Sequence[Ratio]) -> list[Form]:
        try:
            total = functools.reduce(lambda a, b: bounded(a + b), fractions)
        except TooLarge:
            return list(map(self._field.form, fractions))
        return [self._field.form(total)]

    def _weights(self) -> tuple[list[Ratio], list[Ratio]]:
        """Of n, k and n - k: first the two that add up to n, and then the shortest."""
        pairs = itertools.permutations(self._sizes, 2)
        gaps = [a - b for a, b in pairs if len((a - b).numer) < max(len(a.numer), len(b.numer))]
        sizes = [*self._sizes, *(gap for gap in gaps if min(gap.numer.coeffs(), default=0) > 0)]
        sums = {a + b for a, b in itertools.combinations(sizes, 2) if a and b}
        shortest = sorted([*sizes, *gaps], key=lambda size: len(size.numer))
        return [x for x in dict.fromkeys(sizes) if x not in sums], shortest

    def _groups(self, weights: Sequence[Ratio]) -> list[tuple[Ratio, Ratio]]:
        """Weights, which are the first of those given that will do, and ratios."""
        field, logs = self._field, {x: weight for x, weight in self._logs.items() if weight}
        parts = list(dict.fromkeys(map(without_constant, logs.values())))
        columns = [field.constant(1), *weights, *parts, *logs.values()]
        polynomials = numerators_of(columns)
        monomials = dict.fromkeys(m for polynomial in polynomials for m in polynomial.monoms())
        table = [[p.get(m, sympy.QQ.zero) for p in polynomials] for m in monomials]
        reduced, basis = DomainMatrix(table, (len(table), len(columns)), sympy.QQ).rref()
        groups = []
        for column, row in zip(basis, reduced.to_list(), strict=False):
            shares = list(map(as_fraction, row[len(columns) - len(logs) :]))
            if top := math.gcd(*(share.numerator for share in shares)):
                unit = Fraction(top, math.lcm(*(share.denominator for share in shares)))
                if max(map(abs, shares)) > MAX_POWER * unit:
                    raise TooLarge
                ratio = math.prod(x ** int(k / unit) for x, k in zip(logs, shares, strict=True))
                groups.append((columns[column] * field.constant(unit), ratio))
        return groups


def _have_common_term(weights: Sequence[Ratio]) -> bool:
    """Whether two of them add the same product of inputs."""
    numerators = numerators_of(weights) if weights else []
    added = [powers for each in numerators for powers, k in each.terms() if k > 0 and any(powers)]
    return len(set(added)) < len(added)


def _argument(function: Node) -> Node:
    return 1 + function.args[0] if function.op == "log1p" else function.args[0]


def _leading_terms(x: Any, order: int) -> tuple[Any, Any]:
    """Of Stirling's series, for a node or a `Ratio`: the weight of log(x), and the fraction."""
    if order < 1:
        return (1, -1 / (2 * x)) if order == 0 else ((2 * x - 1) / 2, -x)
    first, second = math.factorial(order - 1) / x**order, math.factorial(order) / x ** (order + 1)
    return 0, (-1) ** (order + 1) * (first + second / 2)


def _remainder(function: Node, order: int) -> Form:
    x, series = function.args[0], ZERO
    for weight in stirling_weights(order).values():
        series = series * (1 / x) ** 2 + (-1) ** ((order + 1) % 2) * weight
    series *= (1 / x) ** (order + 2)
    series += apply("log", 2 * PI) / 2 if order < 0 else 0
    log, fraction = _leading_terms(x, order)
    near = function - fraction - (log * apply("log", x) if order < 1 else 0)
    is_far = x > STIRLING_FROM
    size = where(is_far, abs(series), abs(function) + abs(fraction))
    return Form(where(is_far, series, near), size)


def _log1p_tail(step: Node) -> Node:
    """log1p(step) - step, near 0."""
    ratio, series = step / (2 + step), ZERO
    for k in range(_ATANH_TERMS, 0, -1):
        series = (series + Fraction(2, 2 * k + 1)) * (ratio * ratio)
    return ratio * (series - step)
