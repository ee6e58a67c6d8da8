"""The special functions that array libraries lack, in terms of those that they have.

`xp` stands for both `numpy` and `opgen.runtime.special`. Nothing here branches on an array.
"""

from __future__ import annotations

import math
import types
from collections.abc import Callable
from typing import Any

from opgen.runtime import special_series

_ZETA_TERMS = 24
_RATIOS = 48


def erfcx_derivative(xp: Any, x: Any, order: int) -> Any:
    """By the recurrence; beyond 2, where that cancels, by the continued fraction of its ratios."""
    value = product = xp.erfcx(x)
    source = -2 / math.sqrt(math.pi)
    for k in range(1, order + 1):
        value, source = 2 * x * value + source, 2 * k * value
    depth = _RATIOS + 4 * order
    ratio = 2 * depth / (x + xp.sqrt(x * x + 2 * depth + 1))
    for k in range(depth - 1, 0, -1):
        ratio = k / (x + 0.5 * ratio)
        product = -product * ratio if k <= order else product
    return xp.where(x > 2, product, value)


def erfcinv(xp: Any, x: Any) -> Any:
    return xp.where(abs(x - 1) < 0.5, xp.erfinv(1 - x), -math.sqrt(0.5) * xp.ndtri(0.5 * x))


def cbrt(xp: Any, x: Any) -> Any:
    rough = xp.copysign(abs(x) ** (1 / 3), x)
    # One Newton step, because a third is rounded.
    polished = rough + (x / (rough * rough) - rough) / 3
    return xp.where(abs(polished) < math.inf, polished, rough)


def gamma(xp: Any, x: Any) -> Any:
    sign = xp.where((x > 0) | (xp.mod(xp.floor(x), 2) == 0), 1.0, -1.0)
    pole = xp.where(x == 0, 1 / x, math.nan)
    return xp.where((x <= 0) & (x == xp.floor(x)), pole, sign * xp.exp(xp.lgamma(x)))


def polygamma_of_orders(xp: Any, x: Any, n: Any) -> Any:
    factorial = xp.rint(xp.exp(xp.lgamma(n + 1)))
    higher = (2 * xp.mod(n, 2) - 1) * factorial * xp.zeta(x, n + 1)
    return xp.where(n > 0, higher, xp.where(n == 0, xp.digamma(x), math.nan))


def zeta_derivative(xp: Any, q: Any, s: Any, order: int) -> Any:
    """For q > 0: a fixed number of terms, then Euler and Maclaurin's correction."""
    if not order:
        return xp.zeta(q, s)
    far = q + _ZETA_TERMS
    series: list[Any] = [0.0] * (order + 1)
    for k in range(14, -1, -1):
        series[0] = series[0] + (0 if k % 2 else special_series._BERNOULLI[k // 2])
        series = [c * ((s + k) / far) + b / far for c, b in zip(series, [0, *series], strict=False)]
    total = 1 / (s - 1) + (series[0] + 0.5) / far
    for i in range(1, order + 1):
        own = series[i] / far - (1 - s) ** (-1 - i)
        total = math.perm(order, i) * own - total * xp.log(far)
    total = total * far ** (1 - s)
    for k in reversed(range(_ZETA_TERMS)):
        total = total + (q + k) ** -s * (-xp.log(q + k)) ** order
    return xp.where((q > 0) & (s > 0), total, math.nan)


def _borrowed(name: str) -> Callable[..., Any]:
    """One of the NumPy back end's own, which needs only another `np`."""

    def function(xp: Any, *operands: Any) -> Any:
        names = vars(special_series) | {"np": xp}
        for key, value in vars(special_series).items():
            if isinstance(value, types.FunctionType):
                names[key] = types.FunctionType(value.__code__, names)
        return names[name](*operands)

    return function


FALLBACKS: dict[str, Callable[..., Any]] = {"cbrt": cbrt, "gamma": gamma}
"""For the libraries that lack these too."""
COMPOSED: dict[str, Callable[..., Any]] = {
    "erfcx_derivative": erfcx_derivative,
    "erfcinv": erfcinv,
    "polygamma_of_orders": polygamma_of_orders,
    "zeta_derivative": zeta_derivative,
    **{name: _borrowed(name) for name in ("i0_derivative", "i0e_derivative", "i1e_derivative")},
}
