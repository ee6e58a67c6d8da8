"""Writes a unit of several inputs as plain factors times functions of one input, product or ratio.

`tanh(m*l)/(m*l)` has the derivative `l * g(m*l)`. The search does far better on `g` than on the
whole: its points are dense, and it can fit polynomials.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.node import Varies
from opgen.stabilize import algebra
from opgen.stabilize.algebra import (
    ONE,
    Atom,
    Expr,
    Rational,
    TooLarge,
    atoms_of,
    single,
    term,
    total,
)
from opgen.stabilize.remainders import T
from opgen.stabilize.series import variables_of

_MAX_PARTS = 3
_MAX_TERMS = 24
_MAX_ARGUMENTS = 4


class Separation(NamedTuple):
    """The sum of `factor * function` over the parts, with `argument` in place of `T`."""

    argument: Expr
    parts: dict[Expr, Expr]
    """Each factor's function of `T`."""


class _Entangled(Exception):
    """A function depends on the argument and on something else."""


def separations(forms: Iterable[Expr]) -> list[Separation]:
    """The best first: few parts, whose factors have no poles and are of low degree."""
    found = []
    for form in forms:
        for argument in list(dict.fromkeys(_arguments(form)))[:_MAX_ARGUMENTS]:
            for pivot, k in argument.terms[0][0]:
                if abs(k) == 1 and pivot.varies != Varies.NEVER and pivot.op != "group":
                    with contextlib.suppress(_Entangled, TooLarge):
                        solution = (T * term(1, {pivot: k}) / argument) ** k
                        parts = _parts(algebra.substituted(form, {pivot: solution}.get))
                        found.append(Separation(argument, parts))
    return sorted((each for each in found if 0 < len(each.parts) <= _MAX_PARTS), key=_demerits)


def _demerits(separation: Separation) -> tuple[int, int, int]:
    powers = [k for factor in separation.parts for _, k in factor.terms[0][0]]
    return len(separation.parts), sum(k < 0 for k in powers), sum(map(abs, powers))


def _arguments(form: Expr) -> Iterator[Expr]:
    """Products that are a function's argument, then ratios of the terms under a root or a log."""
    parts = [part for part in atoms_of(form, lambda p: p.op != "held") if len(part.args) == 1]
    sums = [part.args[0] for part in parts if part.op != "held"]
    products = [s for s in sums if len(s.terms) == 1]
    ratios = [total(s.terms[1:]) / total(s.terms[:1]) for s in sums if len(s.terms) == 2]
    for candidate in products + ratios:
        powers = {p: k for p, k in algebra.as_term(candidate)[0] if p.varies != Varies.NEVER}
        is_input = candidate in products and [p.op for p in powers] == ["leaf"]
        if is_input or (len(powers) > 1 and all(p.op != "growth" for p in powers)):
            least = Fraction(min(map(abs, powers.values())))
            yield term(1, {part: k / least for part, k in powers.items()})


def _parts(expr: Expr) -> dict[Expr, Expr]:
    parts: dict[Expr, Expr] = {}
    for monomial, c in expr.terms:
        pairs = [(ONE, algebra.constant(c))]
        for part, k in monomial:
            pairs = [(a * p, b * q) for a, b in pairs for p, q in _factored(part, k)]
            if len(pairs) > _MAX_TERMS:
                raise TooLarge
        for product, function in pairs:
            powers, scale = algebra.as_term(product)
            factor = term(1, powers)
            factor = algebra.held(factor) if len(factor.terms) > 1 else factor
            parts[factor] = parts.get(factor, algebra.ZERO) + function.scaled(scale)
    return {factor: function for factor, function in parts.items() if function.terms}


def _factored(part: Atom, k: Rational) -> list[tuple[Expr, Expr]]:
    """The power as a sum of products: what is free of T, times what depends on T alone."""
    variables = [single(variable) for variable in variables_of(single(part))]
    if all(variable is T for variable in variables):
        return [(ONE, term(1, {part: k}))]
    if T not in variables:
        return [(term(1, {part: k}), ONE)]
    if part.op == "group" and (len(parts := _parts(part.args[0])) == 1 or k == 1):
        return [(factor**k, function**k) for factor, function in parts.items()]
    raise _Entangled
