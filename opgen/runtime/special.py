"""Special functions for the NumPy back end: SciPy's, or slower ones where it is not installed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np


@functools.cache
def _implementation(name: str) -> Callable[..., Any]:
    try:
        import scipy.special
    except ImportError:
        from opgen.runtime import special_fallbacks

        return np.vectorize(getattr(special_fallbacks, name), otypes=[np.float64])
    return getattr(scipy.special, name)


def _evaluate(name: str, *args: Any) -> Any:
    # In float64, because SciPy's float32 loops are several units in the last place off.
    *orders, x = args
    wide = np.asarray(x, np.result_type(x, np.float64))
    return np.asarray(_implementation(name)(*orders, wide), np.result_type(x))


def erf(x: Any) -> Any:
    return _evaluate("erf", x)


def erfc(x: Any) -> Any:
    return _evaluate("erfc", x)


def erfcx(x: Any) -> Any:
    return _evaluate("erfcx", x)


def gamma(x: Any) -> Any:
    return _evaluate("gamma", x)


def lgamma(x: Any) -> Any:
    return _evaluate("gammaln", x)


def polygamma(x: Any, n: float) -> Any:
    return _evaluate("polygamma", int(n), x)
