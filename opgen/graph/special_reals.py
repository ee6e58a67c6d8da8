"""Special functions in mpmath. The work of each is bounded by the precision, for any argument."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import mpmath
from mpmath import inf, isinf, isint, isnan, mp, mpf, nan

from opgen.graph import reals
from opgen.graph.reals import Real

_GUARD_BITS = 24
_NEAR_POLE = 2.0**-16


def _guarded(function: Callable[..., Real]) -> Callable[..., Real]:
    """Gives NaN for NaN, and otherwise works with some bits to spare and remembers the result."""

    @functools.lru_cache(maxsize=4096)
    def at_precision(precision: int, *args: Real) -> Real:
        with mpmath.workprec(precision + _GUARD_BITS):
            return function(*args)

    @functools.wraps(function)
    def rounded(*args: Real) -> Real:
        if any(map(isnan, args)):
            return nan
        return +at_precision(mp.prec, *map(mpmath.mpmathify, args))

    return rounded


def _is_negligible(term: Real, total: Real) -> bool:
    return not term or mpmath.mag(term) < mpmath.mag(total) - mp.prec


def _newton(start: Real, step: Callable[[Real], Real]) -> Real:
    """Converges at a low precision, which then doubles with each step."""
    precisions = [mp.prec]
    while precisions[-1] > 64:
        precisions.append(precisions[-1] // 2 + 8)
    y = start
    with mpmath.workprec(precisions.pop()):
        while abs(change := step(y)) > abs(y) * 2.0**-30:
            y -= change
        y -= change
    for precision in reversed(precisions):
        with mpmath.workprec(precision):
            y -= step(y)
    return y


@_guarded
def erfinv(x: Real) -> Real:
    if abs(x) > 0.5:
        return reals.sign(x) * erfcinv(1 - abs(x))
    return _newton(x, lambda y: (mpmath.erf(y) - x) * mpmath.exp(y * y) * mpmath.sqrt(mp.pi) / 2)


@_guarded
def erfcinv(x: Real) -> Real:
    if not 0 < x < 2:
        return inf if x == 0 else -inf if x == 2 else nan
    if x >= 0.5:
        return erfinv(1 - x)

    def step(y: Real) -> Real:
        scaled = reals.erfcx(y)
        return (y * y - mpmath.log(scaled / x)) * scaled * mpmath.sqrt(mp.pi) / 2

    return _newton(mpmath.sqrt(-mpmath.log(x)), step)


def erf_run(inverse: Callable[[Real], Real], x: Real) -> Real:
    """1 over the slope of erf, at `inverse(x)`."""
    with mpmath.extraprec(_GUARD_BITS):
        return mpmath.sqrt(mp.pi) / 2 * mpmath.exp(inverse(x) ** 2)


@_guarded
def log_ndtr(x: Real) -> Real:
    if x < 0:
        return mpmath.log(reals.erfcx(-x / mpmath.sqrt(2)) / 2) - x * x / 2
    if mpmath.mag(x) > 1100:
        return mpf(0)
    with mpmath.extraprec(2 * max(mpmath.mag(x), 0)):
        return mpmath.log1p(-reals.erfc(x / mpmath.sqrt(2)) / 2)


@_guarded
def log_ndtr_slope(x: Real) -> Real:
    if x == -inf or (x > 0 and mpmath.mag(x) > 1100):
        return inf if x < 0 else mpf(0)
    with mpmath.extraprec(2 * mpmath.mag(x) if x > 1 else 0):
        return mpmath.sqrt(2 / mp.pi) / reals.erfcx(-x / mpmath.sqrt(2))


@_guarded
def erfcx_derivative(x: Real, order: Real) -> Real:
    n = int(order)
    if isinf(x):
        return mpf(0) if x > 0 else (-1) ** n * inf
    if x > 0 and x * x > mp.prec + 4 * n:
        term = total = (-1) ** n * math.factorial(n) / mpmath.sqrt(mp.pi) / x ** (n + 1)
        for k in itertools.count(1):
            term *= -(n + 2 * k - 1) * (n + 2 * k) / (4 * k * x * x)
            if _is_negligible(term, total):
                return total
            total += term
    # Each step of the recurrence cancels by about x**2.
    with mpmath.extraprec(2 * n * (mpmath.mag(x) + 1) if x > 1 else 2 * n):
        value = reals.erfcx(x)
        source = -2 / mpmath.sqrt(mp.pi)
        for k in range(1, n + 1):
            value, source = 2 * x * value + source, 2 * k * value
        return value


def _kummer(a: float, b: int, x: Real, n: int) -> Real:
    """The n-th derivative of M(a, b, -2x), for x >= 0 or a step of a difference below."""
    if x < -1:
        return nan
    factor = (-2) ** n * mpmath.rf(a, n) / mpmath.rf(b, n)
    a, b = a + n, b + n
    if x < mp.prec + 4 * n:
        return factor * mpmath.exp(-2 * x) * mpmath.hyp1f1(b - a, b, 2 * x, maxterms=10**6)
    term = total = mpf(1)
    for k in itertools.count():
        term *= (a + k) * (a - b + 1 + k) / (2 * (k + 1) * x)
        if _is_negligible(term, total):
            break
        total += term
    return factor * mpmath.gamma(b) / mpmath.gamma(b - a) * (2 * x) ** -mpf(a) * total


@_guarded
def i0e_derivative(x: Real, order: Real) -> Real:
    return _kummer(0.5, 1, x, int(order))


@_guarded
def i1e_derivative(x: Real, order: Real) -> Real:
    n = int(order)
    if x == inf:
        return mpf(0)
    return (x * _kummer(1.5, 3, x, n) + (n * _kummer(1.5, 3, x, n - 1) if n else 0)) / 2


@_guarded
def i0_derivative(x: Real, order: Real) -> Real:
    n, a = int(order), abs(x)
    if mpmath.mag(a) > 2**14:
        value = inf
    elif a < mp.prec:
        terms = (math.comb(n, k) * mpmath.besseli(abs(n - 2 * k), a) for k in range(n + 1))
        value = mpmath.fsum(terms) / 2**n
    else:
        terms = (math.comb(n, k) * _kummer(0.5, 1, a, k) for k in range(n + 1))
        value = reals.exp(a) * mpmath.fsum(terms)
    return value * (reals.sign(x) if n % 2 else 1)


@functools.lru_cache(maxsize=20_000)
def _bernoulli_over_factorial(n: int, precision: int) -> Real:
    with mpmath.workprec(precision):
        return mpmath.bernoulli(n) / mpmath.factorial(n)


def _hurwitz_tail(far: Real, s: Real, n: int) -> Real:
    """Euler and Maclaurin's sum from `far` on, by its first n + 1 Taylor coefficients in s."""
    bucket = 1 << mp.prec.bit_length()

    def times(series: list[Real], shift: int) -> list[Real]:
        return [(c * (s + shift) + b) / far for c, b in zip(series, [0, *series], strict=False)]

    total = [far * (-1) ** k / (s - 1) ** (k + 1) + (k == 0) / 2 for k in range(n + 1)]
    rising = times([mpf(1)] + [mpf(0)] * n, 0)
    for k in range(2, 2 * mp.prec, 2):
        terms = [c * _bernoulli_over_factorial(k, bucket) for c in rising]
        if k > n and all(map(_is_negligible, terms, total)):
            break
        total = [a + b for a, b in zip(total, terms, strict=True)]
        rising = times(times(rising, k - 1), k)
    log = -mpmath.log(far) if n else 1
    parts = (math.perm(n, k) * log ** (n - k) * c for k, c in enumerate(total))
    return reals.power(far, -s) * mpmath.fsum(parts)


def _beside(large: Real, spare: int) -> Any:
    """The precision that serves for a term near 1, in a sum with `large`."""
    return mpmath.workprec(max(mp.prec - int(min(mpmath.mag(large), mp.prec)) + spare, 0) + 32)


def _hurwitz(q: Real, s: Real, n: int = 0) -> Real:
    def term(base: Real) -> Real:
        return reals.power(base, -s) * ((-mpmath.log(base)) ** n if n else 1)

    if q < _NEAR_POLE and s >= 2:
        first = term(q)
        with _beside(first, 8 * n):
            rest = _hurwitz(q + 1, s, n)
        return first + rest
    total = mpf(0)
    for k in itertools.count():
        if q + k >= s + 0.15 * mp.prec + 2 * n:
            break
        total += (last := term(q + k))
        if s > 8 and q + k > 1 and _is_negligible(last * mp.prec, total):
            return total
    return total + _hurwitz_tail(q + k, s, n)


@_guarded
def zeta_derivative(q: Real, s: Real, order: Real) -> Real:
    """The derivative of that order, by s, of Hurwitz's function, continued down to s = 0."""
    if s == 1 or s <= 0 or q == -inf:
        return inf if s == 1 else nan
    if q > 0:
        if isinf(q) or isinf(s):
            return mpf(0) if order and q >= 1 else reals.power(q, -s)
        return _hurwitz(q, s, int(order))
    if order or not isint(s) or isint(q):
        return inf if isint(q) and not order else nan
    # Reflection: the sum over all whole k has period 1.
    t = q - mpmath.nint(q)
    sign, a = 1 if isint(s / 2) else -1, abs(t)
    with mpmath.extraprec(0 if sign > 0 or a == 0.5 else -mpmath.mag(0.5 - a)):
        near = _hurwitz(a, s)
        with _beside(near if a < _NEAR_POLE else mpf(1), 0):
            other, mirrored = _hurwitz(1 - a, s), _hurwitz(1 - q, s)
        return (sign if t < 0 else 1) * (near + sign * other) - sign * mirrored


def zeta(q: Real, s: Real) -> Real:
    return zeta_derivative(q, s, 0)


def polygamma(x: Real, n: Real) -> Real:
    if not (n >= 0 and isint(n)):
        return nan
    if n == 0:
        return mpmath.psi(0, x)
    odd = not isint(n / 2)
    if x <= 0 and isint(x):
        return inf if odd else nan
    return (1 if odd else -1) * mpmath.factorial(n) * zeta(x, n + 1)


@_guarded
def polygamma_drop(a: Real, b: Real, n: Real) -> Real:
    """polygamma(n, a) - polygamma(n, a + b), where the order -1 is lgamma."""
    if a > 0 and abs(b) < mpmath.ldexp(a, -mp.prec // 2):
        return -b * polygamma(a + b / 2, n + 1)
    at = reals.lgamma if n < 0 else lambda x: polygamma(x, n)
    with mpmath.extraprec(mp.prec // 2):
        return at(a) - at(mpmath.fadd(a, b, exact=True))


@_guarded
def betaln(a: Real, b: Real) -> Real:
    return reals.lgamma(min(a, b)) + polygamma_drop(max(a, b), min(a, b), mpf(-1))
