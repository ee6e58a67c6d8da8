"""Expanding, putting over one denominator, and factoring, each within a bound on its size."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import sympy

from opgen.stabilize import work
from opgen.stabilize.algebra import (
    Atom,
    Expr,
    Rational,
    Term,
    TooLarge,
    as_term,
    mapped,
    product,
    single,
    sum_of,
    term,
    total,
)

_MAX_PRODUCTS = 600
_MAX_TERMS = 160
_MAX_POWER = 8
# SymPy's factoring can stall, so it only sees polynomials within these bounds.
_MAX_FACTORED_TERMS = 14
_MAX_VARIABLES = 6
_MAX_DEGREE = 12
_MAX_COEFFICIENT_BITS = 80


def _is_open(part: Atom, k: Rational) -> bool:
    return part.op == "group" and k >= 1 and len(part.args[0].terms) > 1


@work.cached_per_search
def expanded(expr: Expr) -> Expr:
    """With every sum that stands in a numerator multiplied out."""
    if not any(_is_open(*item) for monomial, _ in expr.terms for item in monomial):
        return expr
    parts = []
    for monomial, c in expr.terms:
        sums = {part: math.floor(k) for part, k in monomial if _is_open(part, k)}
        result = term(c, {part: k - sums.get(part, 0) for part, k in monomial})
        for part, count in sums.items():
            if count > _MAX_POWER:
                raise TooLarge
            for _ in range(count):
                result = multiplied_out(result, expanded(part.args[0]))
        parts.append(result)
    result = sum_of(parts)
    if len(result.terms) > _MAX_TERMS:
        raise TooLarge
    return expanded(result)


def multiplied_out(a: Expr, b: Expr) -> Expr:
    if len(a.terms) * len(b.terms) > _MAX_PRODUCTS or work.steps > work.limit:
        raise TooLarge
    parts = []
    for left, c in a.terms:
        for right, d in b.terms:
            powers = dict(left)
            for part, k in right:
                powers[part] = powers.get(part, 0) + k
            parts.append(term(c * d, powers))
    return sum_of(parts)


def lowest_powers(terms: Sequence[Term]) -> dict[Atom, Rational]:
    """Each atom's least exponent over the terms, counting 0 where it is absent."""
    tables = [dict(monomial) for monomial, _ in terms]
    parts = dict.fromkeys(part for table in tables for part in table)
    least = {part: min(table.get(part, 0) for table in tables) for part in parts}
    return {part: k for part, k in least.items() if k and part.op != "number"}


def shared_powers(terms: Sequence[Term]) -> dict[Atom, Rational]:
    """The powers that divide every term, without bringing in any new denominator."""
    tables = [dict(monomial) for monomial, _ in terms]
    return {
        part: min((table[part] for table in tables), key=abs)
        for part, k in terms[0][0]
        if all(table.get(part, 0) * k > 0 for table in tables)
    }


def divided(terms: Iterable[Term], powers: dict[Atom, Rational]) -> Expr:
    parts = []
    for monomial, c in terms:
        table = dict(monomial)
        parts.append(term(c, table | {part: table.get(part, 0) - k for part, k in powers.items()}))
    return sum_of(parts)


@work.cached_per_search
def over_one_denominator(expr: Expr) -> tuple[Expr, Expr]:
    """(a product, a polynomial in atoms with no common factor), whose product is `expr`."""
    whole = {part for monomial, _ in expr.terms for part, k in monomial if type(k) is int}
    roots = {part for monomial, _ in expr.terms for part, k in monomial if type(k) is not int}
    inner = {part for part in whole - roots if part.op == "group"}
    rest = mapped(expr, lambda part: combined(part.args[0]) if part in inner else None)
    outside = []
    for _ in range(4):
        if not rest.terms:
            break
        common = lowest_powers(rest.terms)
        outside.append(term(1, common))
        reduced = expanded(divided(rest.terms, common))
        if reduced is rest:
            break
        rest = reduced
    return product(outside), rest


@work.cached_per_search
def combined(expr: Expr) -> Expr:
    """As one fraction in lowest terms, factored as far as the bounds allow."""
    outside, polynomial = over_one_denominator(expr)
    divisors = [p.args[0] for p, k in as_term(outside)[0] if p.op == "group" and k < 0]
    return product([outside, *_factors(polynomial, divisors)])


@functools.cache
def _ring(count: int) -> Any:
    return sympy.ring([f"x{index}" for index in range(count)], sympy.QQ)[0]


def _factors(polynomial: Expr, divisors: list[Expr]) -> list[Expr]:
    if len(polynomial.terms) < 2:
        return [polynomial]
    own = dict.fromkeys(part for monomial, _ in polynomial.terms for part, _ in monomial)
    divisors = [d for d in divisors if all(p in own and k > 0 for m, _ in d.terms for p, k in m)]
    powers = [item for e in (polynomial, *divisors) for monomial, _ in e.terms for item in monomial]
    units = {part: unit_of([k for other, k in powers if other is part], part) for part in own}
    if any(not 0 < k / units[part] <= _MAX_DEGREE for part, k in powers):
        return [polynomial]
    ring = _ring(len(units))

    def to_ring(expr: Expr) -> Any:
        return ring.from_dict({
            tuple(int(dict(monomial).get(part, 0) / unit) for part, unit in units.items()):
                sympy.QQ(c.numerator, c.denominator)
            for monomial, c in expr.terms
        })  # fmt: skip

    def from_ring(element: Any) -> Expr:
        return sum_of(
            term(
                Fraction(int(c.numerator), int(c.denominator)),
                {part: k * unit for (part, unit), k in zip(units.items(), degrees, strict=True)},
            )
            for degrees, c in element.terms()
        )

    rest, found = to_ring(polynomial), []
    for divisor in divisors:
        element = to_ring(divisor)
        while len(element) > 1 and len(rest) > 1:
            quotient, remainder = rest.div(element)
            if remainder:
                break
            rest = quotient
            found.append(divisor)
    if not _is_worth_factoring(rest):
        return [*found, from_ring(rest)]
    work.steps += 60 * len(rest)
    scale, factors = rest.factor_list()
    return [*found, from_ring(ring(scale)), *(from_ring(f) ** k for f, k in factors)]


def unit_of(exponents: Sequence[Rational], part: Atom) -> Fraction:
    """The power of an atom that is to count as a variable."""
    top = math.gcd(*(k.numerator for k in exponents)) if part.op == "growth" else 1
    return Fraction(top, math.lcm(*(k.denominator for k in exponents)))


def _is_worth_factoring(element: Any) -> bool:
    columns = [column for column in zip(*element.monoms(), strict=True) if any(column)]
    if not 1 < len(element) <= _MAX_FACTORED_TERMS or len(columns) > _MAX_VARIABLES:
        return False
    sizes = (int(c.numerator * c.denominator).bit_length() for c in element.coeffs())
    if max(sizes) > _MAX_COEFFICIENT_BITS or max(map(sum, element.monoms())) > _MAX_DEGREE:
        return False
    # Linear in a variable, with a single term on one side of it: irreducible.
    return not any(max(col) == 1 and sum(col) in (1, len(col) - 1) for col in columns)


def split_by(expr: Expr, part: Atom) -> tuple[Expr, Expr]:
    """(the terms that have `part` as a factor, the others)."""
    has = [any(other is part for other, _ in monomial) for monomial, _ in expr.terms]
    inside = total(t for t, yes in zip(expr.terms, has, strict=True) if yes)
    return inside, expr - inside


def solved_for(expr: Expr, part: Atom, value: Expr) -> Expr | None:
    """What `part` must be for `expr` to equal `value`, if `expr` is linear in it by one term."""
    inside, rest = split_by(expr, part)
    if len(inside.terms) != 1 or dict(inside.terms[0][0])[part] != 1:
        return None
    scale = single(part) / inside
    return sum_of(total([piece]) * scale for piece in (value - rest).terms)
