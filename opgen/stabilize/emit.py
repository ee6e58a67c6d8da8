"""From a normal form back to a graph, in an order of operations that suits the witness."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import mpmath

from opgen.graph import node as graph
from opgen.graph.node import Node, Varies, apply, number, where
from opgen.graph.primitives import MAX_UNROLLED_POWER
from opgen.graph.walk import substitute
from opgen.stabilize import algebra
from opgen.stabilize.algebra import Atom, Expr, Monomial, Rational, Term, TooLarge, total
from opgen.stabilize.polynomials import divided, shared_powers
from opgen.stabilize.remainders import VARIABLE, polynomial
from opgen.stabilize.witness import Witness, expm1_argument, exponent, ratio


class Style(NamedTuple):
    nested: bool = False
    """Take common factors out of sums, as Horner's rule does."""
    stepwise: bool = False
    """Multiply and divide one factor at a time, even where the witness does not need it."""
    bare: bool = False
    """Use each fitted polynomial alone, and leave it to a guard to keep it on its interval."""


class Form(NamedTuple):
    node: Node
    guard: tuple[Node, ...] = ()
    """Conditions without which the node is not equal to the unit."""


class _Factor(NamedTuple):
    node: Node
    power: int
    size: int
    """The node's binary exponent at the witness."""


def emitted(expr: Expr, witness: Witness, style: Style) -> Form:
    emitter = _Emitter(witness, style)
    return Form(emitter.sum(expr), tuple(emitter.guard))


class _Emitter:
    def __init__(self, witness: Witness, style: Style) -> None:
        self.witness, self.style = witness, style
        self.guard: dict[Node, None] = {}
        self._known: dict[Atom | Expr, Node] = {}

    def sum(self, expr: Expr) -> Node:
        if expr not in self._known:
            self._known[expr] = self._sum(expr)
        return self._known[expr]

    def _sum(self, expr: Expr) -> Node:
        if len(expr.terms) < 2:
            return self.term(expr.terms[0]) if expr.terms else graph.ZERO
        argument = expm1_argument(expr)
        if argument is not None and not self._is_plain_power(expr.terms[1][0]):
            return _times(expr.terms[1][1], apply("expm1", self.sum(argument)))
        scales = {abs(c) for monomial, c in expr.terms if monomial}
        if len(scales) == 1 and (scale := scales.pop()) != 1:
            return _times(scale, self.sum(expr.scaled(1 / Fraction(scale))))
        if self.style.nested and (nested := self._nested(expr)) is not None:
            return nested
        return _signed_sum([self.term(piece) for piece in self._ordered(expr)])

    def _is_plain_power(self, monomial: Monomial) -> bool:
        """Whether pow is better here than expm1, which would magnify the rounding of a log."""
        exponent = algebra.exponent_of(monomial)
        # Work that is done once per call costs nothing, so it may as well suit a base near 1 too.
        decays = exponent.varies == Varies.PER_CALL and self.witness.value(exponent) < 0
        size = 0 if decays else self.witness.size(exponent)
        return size > 1 and any(_base_of_power(part) for part, _ in monomial)

    def _nested(self, expr: Expr) -> Node | None:
        uses = Counter(
            (part, k > 0)
            for monomial, _ in expr.terms
            for part, k in monomial
            if part.varies == Varies.PER_ELEMENT
        )
        if not uses:
            return None
        (part, above), count = max(uses.items(), key=lambda item: (item[1], item[0][0].key))
        if count < 2:
            return None
        inside = [t for t in expr.terms if any(p is part and (k > 0) == above for p, k in t[0])]
        common = shared_powers(inside)
        head = algebra.term(1, common) * algebra.held(divided(inside, common))
        return self.sum(expr - total(inside) + head)

    def _ordered(self, expr: Expr) -> list[Term]:
        """Terms that cancel come first, since their difference is exact; then those that fold."""
        terms = sorted(expr.terms, key=lambda piece: total([piece]).varies)
        if len(terms) > 2 and self.witness.cancellation(expr) > 2:
            value = self.witness.term_value
            large = sorted(terms, key=lambda piece: -abs(value(piece)))[:4]
            pairs = itertools.combinations(large, 2)
            first = min(pairs, key=lambda p: ratio(value(p[0]) + value(p[1]), value(p[0])))
            return [*first, *(piece for piece in terms if piece not in first)]
        return terms

    def term(self, term: Term) -> Node:
        monomial, c = term
        if c == 1 and len(monomial) == 1 and monomial[0][1] == 1 and monomial[0][0].op != "growth":
            return self.atom(monomial[0][0])
        factors = self._factors(monomial)
        steady = [f for f in factors if f.node.varies != Varies.PER_ELEMENT]
        varying = [f for f in factors if f.node.varies == Varies.PER_ELEMENT]
        scale = number(abs(c))
        for factor in sorted(steady, key=lambda f: (f.node.varies, f.power < 0)):
            piece = factor.node ** abs(factor.power)
            scale = scale * piece if factor.power > 0 else scale / piece
        if self._is_delicate(varying) or (self.style.stepwise and len(varying) > 1):
            size = sum(f.size * f.power for f in steady) + exponent(
                mpmath.mpf(c.numerator) / c.denominator
            )
            result = _stepwise([_Factor(scale, 1, size), *varying])
        else:
            above = _product([scale, *(f.node**f.power for f in varying if f.power > 0)])
            result = above / _product([f.node**-f.power for f in varying if f.power < 0])
        return -result if c < 0 else result

    def _is_delicate(self, factors: list[_Factor]) -> bool:
        """Whether a numerator over a denominator would leave the range on the way."""
        if sum(abs(factor.power) for factor in factors) < 3 and all(
            abs(f.power) == 1 for f in factors
        ):
            return False
        for sign in (1, -1):
            sizes = [f.size * abs(f.power) for f in factors if f.power * sign > 0]
            if any(
                abs(size) > self.witness.reach for size in [*sizes, *itertools.accumulate(sizes)]
            ):
                return True
        return False

    def _factors(self, monomial: Monomial) -> list[_Factor]:
        witness, powers = self.witness, dict(monomial)
        factors: list[_Factor] = []
        bases: dict[Atom, Expr] = {}
        for part, k in monomial:
            base = _base_of_power(part) if part.op == "growth" else None
            if base is not None and self._suits_pow(base, algebra.term(1, {part: k})):
                bases[base] = bases.get(base, algebra.ZERO) + (
                    part.args[0] / algebra.single(base)
                ).scaled(k)
                del powers[part]
        for base, power in bases.items():
            inner, scale = algebra.as_term(base.args[0])
            if (
                scale == 1
                and not self.style.stepwise
                and len(inner) == 1
                and inner[0][1] == 1
                and powers.get(inner[0][0], 0) < 0
            ):
                power += powers.pop(inner[0][0])
            node = self.sum(base.args[0]) ** self.sum(power)
            size = exponent(
                witness.value(algebra.exp(algebra.distributed(algebra.single(base), power)))
            )
            factors.append(
                _Factor(apply("exp2", node.args[1]) if node.args[0] is number(2) else node, 1, size)
            )
        growth = algebra.exponent_of(tuple(powers.items()))
        offset = total(piece for piece in growth.terms if not piece[0])
        if self.style.stepwise and offset.terms and witness.cancellation(growth) < 2:
            # Adding a large constant to a small argument would round the argument.
            size = exponent(witness.value(algebra.exp(offset)))
            if abs(size) < witness.reach:
                factors.append(_Factor(apply("exp", self.sum(offset)), 1, size))
                growth -= offset
        for part, k in powers.items():
            if part.op != "growth":
                factors.append(self._power(part, k))
        if growth.terms:
            size = exponent(witness.value(algebra.exp(growth)))
            whole = size + sum(factor.size * factor.power for factor in factors)
            halves = (
                2
                if abs(whole) < witness.reach + 8 and witness.reach < abs(size) < 2 * witness.reach
                else 1
            )
            factors.append(
                _Factor(
                    apply("exp", self.sum(growth.scaled(Fraction(1, halves)))),
                    halves,
                    size // halves,
                )
            )
        return factors

    def _suits_pow(self, log: Atom, power: Expr) -> bool:
        """pow magnifies the rounding of a base near 1, and cannot merge with an exponential."""
        near_one = ((), 1) in log.args[0].terms and self.witness.size(log.args[0] - 1) < 1 / 2
        return not near_one and self.witness.in_range(self.witness.value(power))

    def _power(self, part: Atom, k: Rational) -> _Factor:
        node, size = self.atom(part), exponent(self.witness.atom_value(part))
        if k.denominator == 2 and abs(k) < MAX_UNROLLED_POWER:
            return _Factor(apply("sqrt", node), k.numerator, size // 2)
        if k.denominator == 4 and abs(k) < 1 and self.style.nested:
            return _Factor(apply("sqrt", apply("sqrt", node)), k.numerator, size // 4)
        if k.denominator == 3 and abs(k) < 3 and self.style.nested:
            # Unlike pow, cbrt has no rounded exponent to magnify; but it is real below 0.
            return _Factor(where(node < 0, graph.NAN, apply("cbrt", node)), k.numerator, size // 3)
        if k.denominator == 1 and abs(k) <= MAX_UNROLLED_POWER:
            return _Factor(node, k.numerator, size)
        return _Factor(node ** Fraction(k), 1, int(size * k))

    def atom(self, part: Atom) -> Node:
        if part not in self._known:
            self._known[part] = self._atom(part)
        return self._known[part]

    def _atom(self, part: Atom) -> Node:
        if part.op == "leaf":
            return part.attr
        if part.op == "number":
            return number(part.attr)
        argument = part.args[0]
        if part.op in ("group", "held"):
            return self.sum(argument)
        if part.op == "fit":
            return self._fit(part)
        if (
            part.op == "log"
            and ((), 1) in argument.terms
            and not self.witness.value(argument) < 0.5
        ):
            return apply("log1p", self.sum(argument - 1))
        return apply(part.op, *map(self.sum, part.args))

    def _fit(self, part: Atom) -> Node:
        function, t = part.attr, self.sum(part.args[0])
        found = polynomial(function, self.witness.digits)
        if found is None:
            raise TooLarge
        fit, low, high = found
        inside = within(t, low, high)
        if self.style.bare:
            self.guard.update(dict.fromkeys(inside))
            return fit.at(t)
        elsewhere = Witness({VARIABLE: mpmath.mpf(float(high or low))})
        body = _Emitter(elsewhere, Style(nested=True)).sum(function.body)
        direct = substitute([body], {VARIABLE: t})[0] / t**function.order
        if (
            function.order == 1
            and len(function.body.terms) <= 2
            and elsewhere.error(function.body) < 1.5
        ):
            tiny = Witness({VARIABLE: mpmath.mpf(2) ** -30})
            if tiny.error(function.body) < 1.5:
                return where(abs(t) < Fraction(1, 2**60), fit.coefficients[0], direct)
        return where(functools.reduce(Node.__and__, inside), fit.at(t), direct)


def within(t: Node, low: Fraction, high: Fraction) -> tuple[Node, ...]:
    return (abs(t) <= high,) if low == -high else (t >= low, t <= high)


def _base_of_power(growth: Atom) -> Atom | None:
    """log(b), if this is exp(p * log(b))."""
    logs = [part for part, k in growth.args[0].terms[0][0] if part.op == "log" and k == 1]
    return logs[-1] if logs else None


def _times(scale: Rational, node: Node) -> Node:
    return -_times(-scale, node) if scale < 0 else number(scale) * node


def _product(factors: list[Node]) -> Node:
    return functools.reduce(Node.__mul__, factors, graph.ONE)


def _is_negated(node: Node) -> bool:
    return node.op == "neg" or (node.op == "number" and node.attr < 0)


def _signed_sum(terms: list[Node]) -> Node:
    result = terms[0]
    for term in terms[1:]:
        if _is_negated(term):
            result = -(-result + -term) if result.op == "neg" else result - -term
        else:
            result = term - -result if _is_negated(result) else result + term
    return result


def _stepwise(factors: list[_Factor]) -> Node:
    """Each step takes the factor that keeps the running product nearest to 1."""
    pending = [
        _Factor(f.node, 1 if f.power > 0 else -1, f.size)
        for f in factors
        if f.node is not graph.ONE
        for _ in range(abs(f.power))
    ]
    above = [factor for factor in pending if factor.power > 0]
    result, size = graph.ONE, 0
    if above:
        first = max(above, key=lambda factor: abs(factor.size))
        pending.remove(first)
        result, size = first.node, first.size
    while pending:
        step = min(pending, key=lambda factor: abs(size + factor.size * factor.power))
        pending.remove(step)
        result = result * step.node if step.power > 0 else result / step.node
        size += step.size * step.power
    return result
