"""Closes patterns of the normal form into the library functions that compute them well."""

from __future__ import annotations

import functools
from fractions import Fraction

from opgen.graph.node import Varies
from opgen.stabilize import algebra
from opgen.stabilize.algebra import Atom, Expr, Monomial, Rational, call, exp, exponent_of, term
from opgen.stabilize.normal import HALF
from opgen.stabilize.polynomials import unit_of
from opgen.stabilize.witness import Witness


def as_hypot(expr: Expr) -> Expr | None:
    """The root of a sum of squares."""
    if len(expr.terms) < 2 or not all(c > 0 and _is_square(m) for m, c in expr.terms):
        return None
    sides = [
        term(1, {p: Fraction(k) / 2 for p, k in m}) * algebra.constant(c) ** HALF
        for m, c in expr.terms
    ]
    if all(part.op == "growth" for monomial, _ in expr.terms for part, _ in monomial):
        return None
    return functools.reduce(lambda a, b: call("hypot", a, b), sides)


def _is_square(monomial: Monomial) -> bool:
    return all(
        k % 2 == 0 or (p.varies != Varies.PER_ELEMENT and algebra.is_nonnegative(p))
        for p, k in monomial
    )


def _two_exponentials(expr: Expr) -> tuple[Rational, Expr, Expr] | None:
    """(c, u, v), if `expr` is c * (exp(u) + exp(v))."""
    if len(expr.terms) != 2:
        return None
    (first, a), (second, b) = expr.terms
    if a != b or any(part.op != "growth" for part, _ in first + second):
        return None
    return a, exponent_of(first), exponent_of(second)


def with_logistics(expr: Expr) -> Expr:
    """With sigmoid, its slope, log1pexp and logaddexp, none of which overflows."""

    @functools.cache
    def change(part: Atom) -> Expr | None:
        if not part.args:
            return None
        pair = _two_exponentials(part.args[0]) if part.op == "log" else None
        if pair is None or pair[0] < 0:
            return algebra.with_args(part, tuple(map(with_logistics, part.args)))
        c, u, v = pair[0], with_logistics(pair[1]), with_logistics(pair[2])
        head = call("logaddexp", u, v) if u.terms else call("log1pexp", v)
        return head + call("log", algebra.constant(c))

    return algebra.mapped(algebra.sum_of(_sigmoids(*piece) for piece in expr.terms), change)


def _sigmoids(monomial: Monomial, c: Rational) -> Expr:
    growth = exponent_of(monomial)
    factors = [algebra.constant(c)]
    for part, k in monomial:
        pair = _two_exponentials(part.args[0]) if part.op == "group" and k < 0 else None
        if pair is None or type(k) is not int or k < -8:
            factors += [] if part.op == "growth" else [term(1, {part: k})]
            continue
        # Each 1/(e^u + e^v) is sigmoid(u - v)/e^u, or sigmoid(v - u)/e^v: leave the least over.
        scale, u, v = pair
        rests = [growth - u.scaled(-k - j) - v.scaled(j) for j in range(1 - k)]
        j = min(range(1 - k), key=lambda j: (rests[j].size, sum(abs(d) for _, d in rests[j].terms)))
        both, growth = min(j, -k - j), rests[j]
        factors += [
            algebra.constant(scale) ** k,
            call("sigmoid_slope", _positive_lead(v - u)) ** both,
            call("sigmoid", v - u) ** (j - both),
            call("sigmoid", u - v) ** (-k - j - both),
        ]
    return algebra.product([*factors, exp(growth)])


def _positive_lead(expr: Expr) -> Expr:
    return expr if algebra.lead(expr) > 0 else -expr


def with_hypots(expr: Expr) -> Expr:
    roots = {
        part
        for form in [expr, *(arg for part in algebra.atoms_of(expr) for arg in part.args)]
        for monomial, _ in form.terms
        for part, k in monomial
        if part.op == "group" and k.denominator == 2
    }

    def change(part: Atom) -> Expr | None:
        length = as_hypot(with_hypots(part.args[0])) if part in roots else None
        return length and length**2

    return algebra.substituted(expr, change)


def with_shared_exponentials(expr: Expr, witness: Witness) -> Expr:
    """With exp(2x) and exp(-x) as powers of one call, the one that is below 1 at the witness."""
    powers: dict[Atom, list[Rational]] = {}
    for form in [expr, *(arg for part in algebra.atoms_of(expr) for arg in part.args)]:
        for monomial, _ in form.terms:
            for part, k in monomial:
                if part.op == "growth":
                    powers.setdefault(part, []).append(k)

    def change(part: Atom) -> Expr | None:
        exponents = powers.get(part, [])
        if len(set(exponents)) < 2:
            return None
        unit = unit_of(exponents, part)
        if max(exponents) < 0 or (min(exponents) < 0 and witness.value(part.args[0]) > 0):
            unit = -unit
        if max(abs(k / unit) for k in exponents) > 6:
            return None
        return call("exp", part.args[0].scaled(unit)) ** (1 / unit)

    return algebra.substituted(expr, change)
