"""Real functions in mpmath, with IEEE's answers where mpmath raises, stalls or goes complex."""

from __future__ import annotations

from typing import Any

import mpmath
import sympy
from mpmath import inf, isinf, isnan, mpf, nan

Real = Any

_HUGE_BITS = 2**12


def saturated(x: Real) -> Real:
    """Infinity in place of a number so huge that mpmath would need as many bits to reduce it."""
    return x * inf if mpmath.isfinite(x) and mpmath.mag(x) > _HUGE_BITS else x


def divide(a: Real, b: Real) -> Real:
    if b == 0:
        return nan if a == 0 or isnan(a) else sign(a) * inf
    return a / b


def exp(x: Real) -> Real:
    x = saturated(x)
    # At a high precision mpmath raises e to a whole x by squaring, which takes seconds for 1e300.
    if mpmath.mp.prec > 500 and mpmath.isfinite(x) and abs(x) > 2**16 and mpmath.isint(x):
        return mpmath.exp(mpmath.fadd(x, 0.5, exact=True)) * mpmath.exp(-0.5)
    return mpmath.exp(x)


def expm1(x: Real) -> Real:
    return exp(x) - 1 if abs(x) > 2 else mpmath.expm1(x)


def sinh(x: Real) -> Real:
    return copysign(cosh(x), x) if abs(x) > 2**16 else mpmath.sinh(x)


def cosh(x: Real) -> Real:
    return exp(abs(x)) / 2 if abs(x) > 2**16 else mpmath.cosh(x)


def power(x: Real, p: Real) -> Real:
    if p == 0 or x == 1:
        return mpf(1)
    if isnan(x) or isnan(p):
        return nan
    if x == 0:
        return mpf(0) if p > 0 else inf
    if isinf(p):
        return mpf(1) if x == -1 else inf if (abs(x) > 1) == (p > 0) else mpf(0)
    if x < 0:
        if not mpmath.isint(p):
            return power(-x, p) if isinf(x) else nan
        return power(-x, p) * (1 if mpmath.isint(p / 2) else -1)
    if isinf(x):
        return inf if p > 0 else mpf(0)
    return exp(p * mpmath.log(x)) if abs(p) > 2**32 else x**p


def log1p(x: Real) -> Real:
    return mpmath.log(1 + x) if x <= -1 or isinf(x) else mpmath.log1p(x)


def sigmoid(x: Real) -> Real:
    return 1 / (1 + exp(-x))


def logaddexp(a: Real, b: Real) -> Real:
    larger = maximum(a, b)
    return larger if isinf(larger) else larger + log1p(exp(-abs(a - b)))


def erfcx(x: Real) -> Real:
    if x > 2**16:
        # The asymptotic series, each of whose terms gains over 20 bits.
        terms = [1 / (x * mpmath.sqrt(mpmath.pi))]
        for k in range(mpmath.mp.prec // 20 + 1):
            terms.append(-terms[-1] * (2 * k + 1) / (2 * x * x))
        return mpmath.fsum(terms)
    return exp(mpmath.fmul(x, x, exact=True)) * erfc(x)


def _tail_beside_one(x: Real) -> Real:
    """Few bits of it count, and for few bits mpmath has a quick asymptotic series."""
    with mpmath.workprec(max(mpmath.mp.prec - int(1.44 * x * x), 0) + 20):
        return mpmath.erfc(mpmath.fneg(x, exact=True) if x < 0 else x)


def erf(x: Real) -> Real:
    return sign(x) * (1 - _tail_beside_one(x)) if 8 < abs(x) < 2**16 else mpmath.erf(x)


def erfc(x: Real) -> Real:
    if x > 2**16:
        return erfcx(x) * exp(-mpmath.fmul(x, x, exact=True))
    if x < -8:
        return 2 - _tail_beside_one(x) if x > -(2**16) else mpf(2)
    return mpmath.erfc(x)


def lgamma(x: Real) -> Real:
    return inf if isinf(x) or (x <= 0 and mpmath.isint(x)) else mpmath.loggamma(x).real


def cbrt(x: Real) -> Real:
    return sign(x) * mpmath.cbrt(abs(x))


def hypot(a: Real, b: Real) -> Real:
    return inf if isinf(a) or isinf(b) else mpmath.hypot(a, b)


def sign(x: Real) -> Real:
    return x if isnan(x) else mpmath.sign(x)


def copysign(a: Real, b: Real) -> Real:
    return -abs(a) if b < 0 else abs(a)


def maximum(a: Real, b: Real) -> Real:
    return a if a >= b or isnan(a) else b


def minimum(a: Real, b: Real) -> Real:
    return a if a <= b or isnan(a) else b


def trunc(x: Real) -> Real:
    return mpmath.ceil(x) if x < 0 else mpmath.floor(x)


def mod(a: Real, b: Real) -> Real:
    if b == 0 or isinf(a) or isinf(saturated(a / b)):
        return nan
    if isinf(b):
        return a if a == 0 or (a < 0) == (b < 0) else b
    return a % b


def fmod(a: Real, b: Real) -> Real:
    return copysign(mod(abs(a), abs(b)), a)


def symbolic_indicator(x: Any) -> Any:
    if isinstance(x, sympy.logic.boolalg.Boolean) and not x.is_Symbol:
        return sympy.Piecewise((1, x), (0, True))
    return x
