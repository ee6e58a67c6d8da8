"""Scalar special functions under SciPy's names, for machines without SciPy.

A standalone package may have no mpmath either, so only those that need it import it.
"""

from __future__ import annotations

import math
from math import erf, erfc

__all__ = ["digamma", "erf", "erfc", "erfcinv", "erfcx", "erfinv", "gamma", "gammaln"]


def erfcx(x: float) -> float:
    if x > 1e8:
        return 1 / math.sqrt(math.pi) / x
    if x < -30:
        return math.inf
    import mpmath

    with mpmath.workprec(200):
        return float(mpmath.exp(mpmath.mpf(x) ** 2) * mpmath.erfc(x))


def gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.copysign(math.inf, x) if x == 0 else math.nan


def gammaln(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def digamma(x: float) -> float:
    if x <= 0 and not x % 1 > 0:
        return -math.copysign(math.inf, x) if x == 0 else math.nan
    import mpmath

    with mpmath.workprec(100):
        return float(mpmath.psi(0, x))


def erfinv(x: float) -> float:
    if not abs(x) < 0.5:
        return math.copysign(erfcinv(1 - abs(x)), x)
    import mpmath

    with mpmath.workprec(100):
        return float(mpmath.erfinv(x)) if abs(x) > 1e-9 else x * 0.886226925452758


def erfcinv(x: float) -> float:
    if not 0 < x < 2:
        return math.inf if x == 0 else -math.inf if x == 2 else math.nan
    if x > 0.5:
        return erfinv(1 - x)
    import mpmath

    with mpmath.workprec(100):
        start = math.sqrt(-math.log(x))
        return float(mpmath.findroot(lambda y: mpmath.log(mpmath.erfc(y) / x), start))
