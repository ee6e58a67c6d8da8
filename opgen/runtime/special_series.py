"""Zeta, polygamma and Bessel functions on flat float64 arrays, by the methods of the C headers.

SciPy's own do not serve: its zeta walks up from a negative q one step at a time, and it has no
derivative of the scaled Bessel functions.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

# B(2k) / (2k)!
_BERNOULLI = [
    *(1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000),
    *(1 / 74724249600, -3617 / 10670622842880000),
]


def _hurwitz_sum(q: Any, s: Any, n: int, unit: Any) -> Any:
    """The sum of ((q + k) / unit)**-s * (-log(q + k))**n over k >= 0, for q > 0."""
    reach = 11 + 2 * s + 2 * n - q
    enough = np.where(s > 8 + 2 * n, q * np.expm1(45 / s) + 3, np.inf)
    steps = np.floor(np.fmax(np.minimum(reach, enough), 0))
    far = q + steps
    # Euler and Maclaurin's correction, as Taylor coefficients in s.
    series: list[Any] = [0.0] * (n + 1)
    for k in range(14, -1, -1):
        series[0] = series[0] + (0 if k % 2 else _BERNOULLI[k // 2])
        series = [c * ((s + k) / far) + b / far for c, b in zip(series, [0, *series], strict=False)]
    total = 1 / (s - 1) + (series[0] + 0.5) / far
    for i in range(1, n + 1):
        total = math.perm(n, i) * (series[i] / far - (1 - s) ** (-1 - i)) - total * np.log(far)
    total = np.where(reach < enough, total * (unit * (far / unit) ** (1 - s)), 0)
    for k in range(int(steps.max(initial=0)) - 1, -1, -1):
        term = ((q + k) / unit) ** -s * ((-np.log(q + k)) ** n if n else 1)
        total += np.where(k < steps, term, 0)
    return total


def _hurwitz(q: Any, s: Any, n: int, unit: Any) -> Any:
    """NaN at the poles, and wherever the sum is not real."""
    q, s, unit = np.broadcast_arrays(q, s, unit)
    result = np.full(q.shape, np.nan)
    direct = (q > 0) & (s > 0)
    result[direct] = _hurwitz_sum(q[direct], s[direct], n, unit[direct])
    result[direct & (q == np.inf) & (s > 1)] = 0
    reflected = (q < 0) & (q % 1 > 0) & (s > 0) & (s % 1 == 0) & (n == 0)
    reflected &= q != np.rint(q)
    if reflected.any():
        q, s, unit = q[reflected], s[reflected], unit[reflected]
        t, parity = q - np.rint(q), 1 - 2 * (s % 2)
        near, other, mirrored = (_hurwitz_sum(x, s, 0, unit) for x in (abs(t), 1 - abs(t), 1 - q))
        whole = np.where(np.isinf(near), near, near + parity * other) * np.where(t < 0, parity, 1)
        whole[(parity < 0) & (abs(t) == 0.5)] = 0
        result[reflected] = np.where(np.isinf(whole), whole, whole - parity * mirrored)
    return result


def zeta(q: Any, s: Any, n: int) -> Any:
    pole = (q <= 0) & (q == np.rint(q)) & np.isfinite(q) & (s > 0) & (n == 0)
    return np.where(pole, np.inf, _hurwitz(q, s, n, 1.0))


def polygamma(x: Any, n: int) -> Any:
    """For n >= 1."""
    # Where n! overflows or the sum underflows, the terms take n! in as unit**(n + 1).
    extreme = (n > 170) | ((n > 1) & (n * np.log(abs(x)) > 690))
    unit = np.where(extreme, math.exp(math.lgamma(n + 1) / (n + 1)), 1)
    factor = np.where(extreme, 1, float(math.factorial(min(n, 170))))
    value = factor * _hurwitz(x, n + 1.0, 0, unit)
    if n % 2:
        return np.where((x <= 0) & (x == np.rint(x)) & np.isfinite(x), np.inf, value)
    return np.where(x == 0, -1 / x, -value)


def _asymptotic_bessel(nu: int, x: Any, n: int) -> Any:
    total = np.zeros_like(x)
    for k in range(8 + n + (700 + 100 * n) // (20 + 3 * n), 0, -1):
        total = (1 + total) * (((k - 0.5) ** 2 - nu) * (k - 0.5 + n) / (k * (2 * k - 1)) / x)
    total = (0.3989422804014327 + 0.3989422804014327 * total) / np.sqrt(x)
    for k in range(n):
        total *= -(k + 0.5) / x
    return total


def _scaled_bessel(nu: int, x: Any, n: int) -> Any:
    """The n-th derivative of exp(-x) I(x), for x >= 0 and I of order `nu`, 0 or 1."""
    nodes = 5 + n + int(4.4 * math.sqrt(20 + 3 * n))
    total, lost = np.zeros_like(x), np.zeros_like(x)
    for k in reversed(range(nodes)):
        u = 2 * math.sin(math.pi * (k + 0.5) / (2 * nodes)) ** 2
        term = np.exp(-x * u) * ((2 - u) * (x * u - n) if nu else 1) * (-u) ** n
        lost += term - ((total + term) - total)
        total += term
    near = np.where((x < 1e-17) & (nu == 1) & (n == 0), x / 2, (total + lost) / nodes)
    return np.where(x < 20 + 3 * n, near, _asymptotic_bessel(nu, x, n))


def i0e_derivative(x: Any, n: int) -> Any:
    return _scaled_bessel(0, x, n)


def i1e_derivative(x: Any, n: int) -> Any:
    return _scaled_bessel(1, x, n)


def i0_derivative(x: Any, n: int) -> Any:
    # Beyond this, it overflows even in `longdouble`.
    a, odd = np.minimum(abs(x), 12_000), n % 2
    series = np.zeros_like(x)
    for k in range(11 + int(1.25 * (20 + 3 * n)), 0, -1):
        power = 2 * k + odd
        series = (1 + series) * (a * a * ((power + n - 1) / ((power + n) * power * (power - 1))))
    factor = math.prod(k / (k + 1) for k in range(1, n + odd, 2))
    near = (factor + factor * series) * (a if odd else 1)
    scaled = sum(math.comb(n, k) * _asymptotic_bessel(0, a, k) for k in range(n + 1))
    far = np.exp(a / 2) * scaled * np.exp(a / 2)
    return np.where(a < 20 + 3 * n, near, far) * (np.sign(x) if odd else 1)
