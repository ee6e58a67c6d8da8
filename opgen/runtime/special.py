"""Special functions for the NumPy back end: SciPy's, or slower ones where it is not installed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opgen.runtime import special_series

_HALF_ROOT_PI = 0.886226925452758
_IN_MPMATH = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "gammaln": "loggamma"}
"""Those that `opgen.runtime.decimals` computes to all its digits, as it does `polygamma`."""


@functools.cache
def _implementation(name: str) -> Callable[..., Any]:
    try:
        import scipy.special
    except ImportError:
        from opgen.runtime import special_fallbacks

        return np.vectorize(getattr(special_fallbacks, name), otypes=[np.float64])
    return getattr(scipy.special, name)


def _evaluate(name: str, x: Any) -> Any:
    if hasattr(x, "special"):
        return x.special(_IN_MPMATH.get(name), _implementation(name))
    # In float64, because SciPy's float32 loops are several units in the last place off.
    wide = np.asarray(x, np.complex128 if np.iscomplexobj(x) else np.float64)
    return np.asarray(_implementation(name)(wide), np.result_type(x))


def _by_order(function: Callable[..., Any], x: Any, *rest: Any) -> Any:
    """Calls `function` on flat float64 arrays, once for each order, which is the last operand."""
    if any(hasattr(operand, "special") for operand in (x, *rest)):
        return _by_order(function, *(np.asarray(operand, np.float64) for operand in (x, *rest)))
    *operands, orders = np.broadcast_arrays(x, *rest)
    dtype = np.result_type(x, *rest[:-1])
    result = np.full(orders.shape, np.nan, np.result_type(dtype, np.float64))
    with np.errstate(all="ignore"):
        for order in np.unique(rest[-1]):
            if order >= 0 and order % 1 == 0:
                chosen = orders == order
                flat = (operand[chosen].astype(result.dtype) for operand in operands)
                result[chosen] = function(*flat, int(order))
        return result.astype(dtype)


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


def polygamma(x: Any, n: Any) -> Any:
    def of_order(x: Any, n: int) -> Any:
        return special_series.polygamma(x, n) if n else _evaluate("digamma", x)

    if hasattr(x, "special"):
        return x.special("psi", lambda n, x: _by_order(of_order, x, n), n)
    return _by_order(of_order, x, n)


def zeta(q: Any, s: Any) -> Any:
    return zeta_derivative(q, s, 0)


def zeta_derivative(q: Any, s: Any, order: Any) -> Any:
    return _by_order(special_series.zeta, q, s, order)


def i0_derivative(x: Any, order: Any) -> Any:
    return _by_order(special_series.i0_derivative, x, order)


def i0e_derivative(x: Any, order: Any) -> Any:
    return _by_order(special_series.i0e_derivative, x, order)


def i1e_derivative(x: Any, order: Any) -> Any:
    return _by_order(special_series.i1e_derivative, x, order)


def erfinv(x: Any) -> Any:
    return _evaluate("erfinv", x)


def erfcinv(x: Any) -> Any:
    wide = np.asarray(x, np.float64)
    y = _evaluate("erfcinv", np.where(wide == 5e-324, 1e-323, wide))
    # SciPy halves x, which rounds a subnormal. Newton's steps on the logarithm mend that.
    if (subnormal := (wide > 0) & (wide < 1e-307)).any():
        tail, log = y[subnormal], np.log(wide[subnormal])
        for _ in range(3):
            tail -= (tail * tail + log - np.log(erfcx(tail))) * _HALF_ROOT_PI * erfcx(tail)
        y[subnormal] = tail
    return y if hasattr(x, "special") else y.astype(np.result_type(x))


def erfcx_derivative(x: Any, order: Any) -> Any:
    return _by_order(_erfcx_derivative, x, order)


def _erfcx_derivative(x: Any, n: int) -> Any:
    """By f[k + 1] = 2x f[k] + 2k f[k - 1]; where that cancels, backwards, on the ratios."""
    result = erfcx(x)
    backwards = x.real > 0.625
    value, source = result, -1 / _HALF_ROOT_PI
    for k in range(1, n + 1):
        value, source = 2 * x * value + source, 2 * k * value
    far = x[backwards]
    least = far.real.min(initial=math.inf)
    depth = n + 6 + int((22 + 6 * n + 110 / least) / least)
    product, ratio = result[backwards], 2 * depth / (far + np.sqrt(far * far + 2 * depth + 1))
    for k in range(depth - 1, 0, -1):
        ratio = k / (far + ratio / 2)
        product = -product * ratio if k <= n else product
    value[backwards] = product
    return value
