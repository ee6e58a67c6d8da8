"""Scalar special functions under SciPy's names, for machines without SciPy."""

from __future__ import annotations

import math
from math import erf, erfc

import mpmath

__all__ = ["erf", "erfc", "erfcx", "gamma", "gammaln", "polygamma"]


def erfcx(x: float) -> float:
    if x > 1e8:
        return 1 / math.sqrt(math.pi) / x
    if x < -30:
        return math.inf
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


def polygamma(n: int, x: float) -> float:
    try:
        with mpmath.workprec(100):
            return float(mpmath.psi(int(n), x))
    except (ValueError, ZeroDivisionError):
        return math.nan
