"""Smooth functions of one variable that cancel near 0, where a polynomial computes them."""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
import sympy
from mpmath import mpf

from opgen.graph.node import array
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.symbolic import from_sympy
from opgen.stabilize import chebyshev, work
from opgen.stabilize.algebra import Expr, Rational, TooLarge, atom, call, exp, leaf, single
from opgen.stabilize.normal import normal_form
from opgen.stabilize.witness import Witness

VARIABLE = array("t")
T = leaf(VARIABLE)
ANALYTIC_AT_ZERO = frozenset(
    ["expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]
    + ["asinh", "atanh", "erf", "erfc", "erfcx"]
)
_PRECISION = 700
_RADII = tuple(
    map(Fraction, ["4", "3", "2", "3/2", "1", "3/4", "1/2", "3/8", "1/4", "1/8", "1/16"])
)
_MAX_ORDER = 12
_TOLERABLE_ERROR = 3


class Remainder(NamedTuple):
    """The function body(t) / t**order, which is finite and not 0 at t = 0."""

    body: Expr
    order: int
    source: str | Rational | None = None
    """The function whose Taylor polynomial leaves this body: a name, or k for (1 + t)**k."""

    def at(self, t: Any) -> Any:
        return Witness({VARIABLE: t}).value(self.body) / t**self.order if t else mpmath.nan

    def of(self, argument: Expr) -> Expr:
        return single(atom("fit", (argument,), self))


def as_remainder(body: Expr) -> Remainder | None:
    with mpmath.workprec(_PRECISION):
        orders = (chebyshev.leading_order(Remainder(body, 0).at, side) for side in (1, -1))
        order = next((order for order in orders if order is not None), None)
    return (
        None
        if order is None or polynomial(Remainder(body, order), 24) is None
        else Remainder(body, order)
    )


@work.cached_at_flat_rate(2000)
def polynomial(
    function: Remainder, digits: int
) -> tuple[chebyshev.Polynomial, Fraction, Fraction] | None:
    """A polynomial and its interval, which reaches to where the body is accurate if it can."""
    with mpmath.workprec(140 + 12 * abs(function.order)):
        for sides in ((-1, 1), (0, 1), (-1, 0)):
            edge = [function.at(mpf(side) / 64) for side in sides if side]
            if not (all(map(mpmath.isfinite, edge)) and 0.5 < edge[0] / (edge[-1] or 1e-300) < 2):
                continue
            for radius in _useful_radii(function.body, sides):
                low, high = sides[0] * radius, sides[1] * radius
                found = chebyshev.fitted(function.at, low, high, digits)
                if found is not None:
                    return found, low, high
    return None


def _useful_radii(body: Expr, sides: tuple[int, int]) -> list[Fraction]:
    def cancels(radius: Fraction) -> bool:
        points = (Witness({VARIABLE: side * mpf(float(radius))}) for side in sides if side)
        return any(point.error(body) > _TOLERABLE_ERROR for point in points)

    radii = [radius for radius in _RADII if radius <= Fraction(1, 2)]
    for radius in reversed(_RADII[: -len(radii)]):
        if not cancels(radii[0]):
            break
        radii.insert(0, radius)
    return radii


@functools.cache
def _derivative(source: str | Rational, order: int) -> Any:
    t = sympy.Symbol("t")
    if order:
        return sympy.diff(_derivative(source, order - 1), t)
    if isinstance(source, str):
        return PRIMITIVES[source].symbolic(t)
    return (1 + t) ** sympy.Rational(source.numerator, source.denominator)


@work.cached_at_flat_rate(50)
def taylor_coefficient(source: str | Rational, order: int) -> Expr:
    value = _derivative(source, order).subs(sympy.Symbol("t"), 0) / sympy.factorial(order)
    return normal_form(from_sympy(value, {}))


def peeled(source: str | Rational, order: int, argument: Expr) -> Expr:
    """A remainder of that order (0: the function itself), as its first term plus the next one."""
    following = next(
        (n for n in range(order + 1, _MAX_ORDER) if taylor_coefficient(source, n).terms), None
    )
    if following is None:
        raise TooLarge
    if isinstance(source, str):
        body = exp(T) if source == "exp" else call(source, T)
    else:
        body = (T + 1) ** source
    for n in range(following):
        body -= taylor_coefficient(source, n) * T**n
    rest = Remainder(body, following, source).of(argument)
    return taylor_coefficient(source, order) + argument ** (following - order) * rest
