"""One point at which a form goes wrong. Its exact values steer the rewriting."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import mpmath
from mpmath import mpf

from opgen.graph.exact import constant_value, evaluate_primitive
from opgen.graph.node import Node
from opgen.stabilize import balls, work
from opgen.stabilize.algebra import Atom, Expr, Monomial, Rational, Term, exponent_of, total
from opgen.stabilize.library import to_float

HOPELESS = 1e30
_ROUNDING = 0.4
_LIBRARY_ROUNDING = 0.9
_MAX_EXTRA_BITS = 6000


class Witness:
    """Values are computed at mpmath's current precision, which must stay the same."""

    def __init__(self, given: Mapping[Node, Any], digits: int = 53, reach: int = 1020) -> None:
        self.given, self.digits = given, digits
        self.reach = reach
        """Numbers beyond 2**reach, or below 2**-reach, count as out of range."""
        self._values: dict[Atom | Expr | Monomial, Any] = {}
        self._errors: dict[Atom | Expr, float] = {}

    def value(self, expr: Expr) -> Any:
        if expr not in self._values:
            self._values[expr] = mpmath.fsum(self.term_value(term) for term in expr.terms)
        return self._values[expr]

    def term_value(self, term: Term) -> Any:
        monomial, c = term
        value = self._values.get(monomial)
        if value is None:
            value = mpf(1)
            for part, k in monomial:
                if part.op != "growth":
                    value *= _power(self.atom_value(part), k)
            if any(part.op == "growth" for part, _ in monomial):
                value *= _function("exp", self.value(exponent_of(monomial)))
            self._values[monomial] = value
        return value if c == 1 else value * c.numerator / c.denominator

    def atom_value(self, part: Atom) -> Any:
        if part not in self._values:
            self._values[part] = self._evaluate(part)
        return self._values[part]

    def _evaluate(self, part: Atom) -> Any:
        if part.op == "leaf":
            return self.given[part.attr] if part.attr in self.given else constant_value(part.attr)
        if part.op == "number":
            return mpf(part.attr)
        if part.op == "where":
            return self.value(part.args[self.branch(part)])
        if part.op == "log" and ((), 1) in part.args[0].terms:
            return _function("log1p", self.value(part.args[0] - 1))
        args = [self.value(arg) for arg in part.args]
        if part.op in ("group", "held"):
            return args[0]
        if part.op == "fit":
            extra = min((part.attr.order + 2) * abs(exponent(args[0])), _MAX_EXTRA_BITS)
            with mpmath.workprec(mpmath.mp.prec + int(extra)):
                return part.attr.at(args[0])
        if part.op == "gt":
            return args[0] > args[1]
        return _function("exp" if part.op == "growth" else part.op, *args)

    def branch(self, choice: Atom) -> int:
        """The index of the argument that a `where` takes."""
        return 1 if self.atom_value(choice.args[0].terms[0][0][0][0]) else 2

    def size(self, expr: Expr) -> float:
        return abs(to_float(self.value(expr)._mpf_))

    def in_range(self, value: Any) -> bool:
        return abs(exponent(value)) < self.reach

    def shares(self, expr: Expr) -> list[float]:
        """Each term's size beside that of the sum."""
        whole = self.value(expr)
        return [ratio(self.term_value(term), whole) for term in expr.terms]

    def cancellation(self, expr: Expr) -> float:
        return math.fsum(self.shares(expr)) if len(expr.terms) > 1 else 1

    def split(self, expr: Expr, fraction: float) -> tuple[Expr, Expr]:
        """(the large terms, those below `fraction` of the largest)."""
        values = [abs(self.term_value(term)) for term in expr.terms]
        floor = max(values, default=0) * fraction
        small = total(t for t, value in zip(expr.terms, values, strict=True) if value < floor)
        return expr - small, small

    def error(self, expr: Expr) -> float:
        """Roughly the ULP that cancellation costs, in arithmetic with no limit on the exponent."""
        if expr not in self._errors:
            self._errors[expr] = min(self._sum_error(expr), HOPELESS)
        return self._errors[expr]

    def _sum_error(self, expr: Expr) -> float:
        if len(expr.terms) < 2:
            return self._term_error(expr.terms[0]) if expr.terms else 0
        argument = expm1_argument(expr)
        if argument is not None:
            return _norm([_LIBRARY_ROUNDING, self.error(argument)])
        shares = self.shares(expr)
        carried = [s * self._term_error(t) for s, t in zip(shares, expr.terms, strict=True) if s]
        # The two largest terms are added first, and that is exact if they cancel.
        partial = sorted(shares)[-3] if len(shares) > 2 else 0
        return _norm([_ROUNDING, _ROUNDING * partial, *carried])

    def _term_error(self, term: Term) -> float:
        monomial, c = term
        whole = abs(c.numerator) * c.denominator
        dyadic = c.denominator & (c.denominator - 1) == 0
        roundings = max(len(monomial) - 1, 0) + bool(
            whole & (whole - 1) if monomial else not dyadic
        )
        errors = [_ROUNDING] * roundings
        for part, k in monomial:
            if part.op != "growth":
                errors += [float(abs(k)) * self.atom_error(part), _ROUNDING * (k != 1)]
        growth = exponent_of(monomial)
        if growth.terms:
            errors += [_LIBRARY_ROUNDING, self.error(growth) * min(self.size(growth), 1)]
        return _norm(errors)

    def atom_error(self, part: Atom) -> float:
        if part not in self._errors:
            self._errors[part] = min(self._atom_error(part), HOPELESS)
        return self._errors[part]

    def _atom_error(self, part: Atom) -> float:
        if not part.args or part.op in ("sign", "gt"):
            return 0
        if part.op == "where":
            return self.error(part.args[self.branch(part)])
        if part.op in ("group", "held", "abs"):
            return self.error(part.args[0])
        argument = part.args[0]
        if part.op == "log" and ((), 1) in argument.terms and self.value(argument) > 0.5:
            return _norm([_LIBRARY_ROUNDING, self.error(argument - 1)])
        gain = self.gain(part)
        return _norm([_LIBRARY_ROUNDING, *(gain * self.error(arg) for arg in part.args)])

    def gain(self, part: Atom) -> float:
        """How much a function magnifies its argument's error, where a rewrite could avoid that."""
        value, argument = self.atom_value(part), self.value(part.args[0])
        if part.op == "log":
            return ratio(mpf(1), value)
        if part.op in ("acos", "acosh"):
            return max(ratio(mpf(1), value**2), 1)
        if part.op in ("asin", "atanh") or (part.op == "log1p" and argument < 0):
            slack = abs(1 - abs(argument))
            return max(
                ratio(argument, value * (mpmath.sqrt(slack) if part.op == "asin" else slack)), 1
            )
        return 1


def expm1_argument(expr: Expr) -> Expr | None:
    """u, if `expr` is a multiple of exp(u) - 1."""
    if len(expr.terms) != 2:
        return None
    (first, a), (second, b) = expr.terms
    if first or a != -b or any(part.op != "growth" for part, _ in second):
        return None
    return exponent_of(second)


def exponent(value: Any) -> int:
    """The binary exponent; 0 for zero, and beyond any range for an infinity or NaN."""
    if isinstance(value, bool):
        return 0
    _, mantissa, power, length = value._mpf_
    return power + length if mantissa else 0 if value == 0 else 1 << 30


def ratio(a: Any, b: Any) -> float:
    """|a / b|, but at most `HOPELESS`."""
    if a == 0:
        return 0
    if b == 0 or not (mpmath.isfinite(a) and mpmath.isfinite(b)):
        return HOPELESS
    return min(abs(to_float(mpmath.libmp.mpf_div(a._mpf_, b._mpf_, 53))), HOPELESS)


def _norm(parts: list[float]) -> float:
    return math.sqrt(math.fsum(part * part for part in parts))


def _function(op: str, *args: Any) -> Any:
    work.steps += mpmath.mp.prec // 64 * (20 if op.startswith("erf") or op in balls.SLOW else 1)
    return mpmath.mp.make_mpf(balls.function(op, mpmath.mp.prec, *(arg._mpf_ for arg in args)))


def _power(base: Any, k: Rational) -> Any:
    if k == 1:
        return base
    if type(k) is int and base != 0:
        return base**k
    if k.denominator == 2 and base > 0:
        return mpmath.sqrt(base) ** k.numerator
    return evaluate_primitive("pow", base, mpf(k.numerator) / k.denominator)
