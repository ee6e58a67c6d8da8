"""Identities, as data. Each speaks of one function, and the tests check each on its domain."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import mpmath

from opgen.graph.node import PI, TRUE, ZERO, Node, apply, array

A, D = array("a"), array("d")

Use = Literal["step", "tail", "open", "edge"]


@dataclass(frozen=True)
class Identity:
    """`left == right` wherever `domain` holds and `left` is real, exactly or to 16 digits.

    | use | left | purpose |
    | --- | --- | --- |
    | `step` | f(a + d) | f(a) plus a change that does not cancel |
    | `tail` | f(a) | its limit plus a small rest, or its growth times a tame factor |
    | `open` | f(a) or f(a)**2 | in terms of other functions, with which it may cancel |
    | `edge` | f(1 - d) | in terms of the distance to the edge of its domain |
    """

    use: Use
    function: str
    left: Node
    right: Node
    domain: Node = TRUE


def _function(name: str) -> Callable[..., Node]:
    return functools.partial(apply, name)


exp, expm1, log, log1p, sqrt, cbrt = map(
    _function, ["exp", "expm1", "log", "log1p", "sqrt", "cbrt"]
)
sin, cos, tan, asin, acos, atan = map(_function, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, asinh, acosh = map(_function, ["sinh", "cosh", "tanh", "asinh", "acosh"])
erf, erfc, erfcx, atan2, atanh = map(_function, ["erf", "erfc", "erfcx", "atan2", "atanh"])
gamma, lgamma = map(_function, ["gamma", "lgamma"])

B = A + D
HALF = Fraction(1, 2)


def _step(name: str, change: Node, domain: Node = TRUE) -> Identity:
    return Identity("step", name, apply(name, B), apply(name, A) + change, domain)


def _same(use: Use, name: str, right: Node, domain: Node = TRUE) -> Identity:
    return Identity(use, name, apply(name, A), right, domain)


def _square(name: str, right: Node) -> Identity:
    return Identity("open", f"{name}**2", apply(name, A) ** 2, right)


def _arcsine_change(sign: int) -> Node:
    return D * (A + B) / (B * sqrt(1 + sign * A**2) + A * sqrt(1 + sign * B**2))


def _gaussian_slice() -> Node:
    """The integral of erf' over a short step, by four-point Gauss quadrature, to 16 digits."""
    middle, result = A + D / 2, ZERO
    for sign in (1, -1):
        offset = sqrt(Fraction(3, 7) + sign * Fraction(2, 7) * sqrt(Fraction(6, 5))) * D / 2
        weight = (18 - sign * sqrt(30)) / 36
        result = result + weight * exp(-(offset**2)) * cosh(2 * middle * offset)
    return 2 / sqrt(PI) * exp(-(middle**2)) * D * result


def _stirling(order: int) -> Node:
    """What is left of lgamma (order 1) or digamma (order 0); right to 19 digits from 12 on."""
    result = ZERO
    for n in range(18, 0, -2):
        result = result + Fraction(*mpmath.bernfrac(n)) / (n * (n - 1) ** order) * A ** (order - n)
    return result


IDENTITIES = (
    _step("log", log1p(D / A), A > 0),
    _step("sqrt", D / (sqrt(B) + sqrt(A)), A > 0),
    _step("cbrt", D / (cbrt(B) ** 2 + cbrt(B) * cbrt(A) + cbrt(A) ** 2)),
    _step("sin", 2 * sin(D / 2) * (cos(A) * cos(D / 2) - sin(A) * sin(D / 2))),
    _step("cos", -2 * sin(D / 2) * (sin(A) * cos(D / 2) + cos(A) * sin(D / 2))),
    _step("tan", tan(D) * (1 + tan(A) ** 2) / (1 - tan(A) * tan(D))),
    _step("atan", atan2(D, 1 + A * B)),
    _step("asin", asin(_arcsine_change(-1)), (A * B > 0) & (abs(A) < 1)),
    _step("acos", -asin(_arcsine_change(-1)), (A * B > 0) & (abs(A) < 1)),
    _step("sinh", 2 * sinh(D / 2) * cosh(A + D / 2)),
    _step("cosh", 2 * sinh(D / 2) * sinh(A + D / 2)),
    _step("tanh", sinh(D) / (cosh(A) * cosh(B))),
    _step("asinh", asinh(_arcsine_change(1)), A * B > 0),
    _step("atanh", atanh(D / (1 - A * B)), abs(A) < 1),
    _step("erf", _gaussian_slice(), abs(D) * (2 + abs(A)) < Fraction(1, 16)),
    _step("erfc", -_gaussian_slice(), abs(D) * (2 + abs(A)) < Fraction(1, 16)),
    _same("tail", "erf", 1 - erfc(A), A > HALF),
    _same("tail", "erf", erfc(-A) - 1, A < -HALF),
    _same("tail", "erfc", 2 - erfc(-A), A < -HALF),
    _same("tail", "erfc", erfcx(A) * exp(-(A**2)), A > 2),
    _same("tail", "erfcx", 2 * exp(A**2) - erfcx(-A), A < -2),
    _same("tail", "tanh", 1 - 2 / (1 + exp(2 * A)), A > HALF),
    _same("tail", "tanh", 2 / (1 + exp(-2 * A)) - 1, A < -HALF),
    _same("tail", "sinh", (exp(A) - exp(-A)) / 2, abs(A) > 1),
    _same("tail", "cosh", (exp(A) + exp(-A)) / 2, abs(A) > 1),
    _same("tail", "atan", PI / 2 - atan(1 / A), A > 2),
    _same("tail", "atan", -PI / 2 - atan(1 / A), A < -2),
    _same("tail", "asinh", log(A) + log1p(sqrt(1 + A**-2)), A > 4),
    _same("tail", "asinh", -log(-A) - log1p(sqrt(1 + A**-2)), A < -4),
    _same("tail", "acosh", log(A) + log1p(sqrt(1 - A**-2)), A > 4),
    _same("tail", "gamma", exp(lgamma(A)), A > 16),
    _same("tail", "lgamma", (A - HALF) * log(A) - A + log(2 * PI) / 2 + _stirling(1), A > 12),
    Identity(
        "tail", "polygamma", apply("polygamma", A, 0), log(A) - HALF / A - _stirling(0), A > 12
    ),
    _same("open", "tanh", (exp(2 * A) - 1) / (exp(2 * A) + 1)),
    _same("open", "sinh", (exp(A) - exp(-A)) / 2),
    _same("open", "cosh", (exp(A) + exp(-A)) / 2),
    _same("open", "tan", sin(A) / cos(A)),
    _same("open", "atanh", (log(1 + A) - log(1 - A)) / 2),
    _same("open", "erfc", 1 - erf(A), abs(A) < HALF),
    _same("open", "acos", PI / 2 - asin(A), abs(A) < HALF),
    _same("open", "cos", 1 - 2 * sin(A / 2) ** 2, cos(A) > HALF),
    _same("open", "cos", 2 * cos(A / 2) ** 2 - 1, cos(A) < -HALF),
    _same("open", "sin", 1 - 2 * sin(A / 2 - PI / 4) ** 2, sin(A) > HALF),
    _same("open", "sin", 2 * sin(A / 2 + PI / 4) ** 2 - 1, sin(A) < -HALF),
    _same("open", "cosh", 1 + 2 * sinh(A / 2) ** 2, abs(A) < 1),
    _square("cos", 1 - sin(A) ** 2),
    _square("sin", 1 - cos(A) ** 2),
    _square("cosh", 1 + sinh(A) ** 2),
    _square("tanh", 1 - cosh(A) ** -2),
    Identity("edge", "acos", acos(1 - D), 2 * asin(sqrt(D / 2)), D >= 0),
    Identity("edge", "asin", asin(1 - D), PI / 2 - 2 * asin(sqrt(D / 2)), D >= 0),
    Identity("edge", "acosh", acosh(1 - D), 2 * asinh(sqrt(-D / 2)), D <= 0),
    Identity("edge", "atanh", atanh(1 - D), log1p(2 * (1 - D) / D) / 2, D > 0),
    Identity("edge", "log", log(1 - D), log1p(-D), D < 1),
)


@functools.cache
def identities(use: Use, function: str) -> tuple[Identity, ...]:
    return tuple(row for row in IDENTITIES if (row.use, row.function) == (use, function))
