"""Polynomials that match a smooth function on an interval to the last digit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
from mpmath import mpf

from opgen.graph.node import Node, number
from opgen.stabilize.witness import exponent

Function = Callable[[Any], Any]

_NODES = {24: 18, 53: 32}
MAX_DEGREE = {24: 11, 53: 23}
_FIXED_BITS = 110
# Horner's rule may cancel this much before a shorter interval is better.
_MAX_CANCELLATION = 6


class Polynomial(NamedTuple):
    coefficients: tuple[Fraction, ...]
    even: bool
    """Whether it is a polynomial in the square of the variable."""

    def at(self, variable: Node) -> Node:
        step = variable * variable if self.even else variable
        result = number(self.coefficients[-1])
        for coefficient in reversed(self.coefficients[:-1]):
            result = result * step
            result = result - -coefficient if coefficient < 0 else result + coefficient
        return result


def leading_order(function: Function, side: int) -> int | None:
    """n, if the function behaves like a multiple of t**n as t goes to 0 on that side."""
    far, near = (function(mpf((side, -bits))) for bits in (40, 41))
    if not (mpmath.isfinite(far) and mpmath.isfinite(near) and far * near > 0):
        return None
    order = exponent(far / near * 1.5) - 1
    return order if abs(order) < 24 and abs(mpmath.ldexp(far / near, -order) - 1) < 1e-6 else None


def fitted(function: Function, low: Fraction, high: Fraction, digits: int) -> Polynomial | None:
    """None if the function is not smooth enough on the interval, which must hold 0."""
    probe = _real(high) * 0.37
    even = low == -high and mpmath.almosteq(function(probe), function(-probe), 2.0**-66, 0)
    if even:
        low, high = Fraction(0), high * high
    middle, half = (low + high) / 2, (high - low) / 2
    cosines = _cosines(_NODES[digits])
    values = []
    for cosine in cosines[1]:
        at = _real(middle) + _real(half) * mpf((cosine, -_FIXED_BITS))
        values.append(function(mpmath.sqrt(at) if even else at))
        if not mpmath.isfinite(values[-1]):
            return None
    scale = _FIXED_BITS - exponent(max(map(abs, values)))
    if abs(scale) > 1200:
        return None
    samples = [int(mpmath.ldexp(value, scale)) for value in values]
    series = [2 * sum(map(int.__mul__, samples, row)) // len(row) >> _FIXED_BITS for row in cosines]
    series[0] //= 2
    floor = min(map(abs, samples))
    if min(samples) < 0 < max(samples):
        # Near a root the condition number excuses the error.
        floor = max(map(abs, samples)) // 8
    dropped = 0
    while len(series) > 1 and dropped + abs(series[-1]) < floor >> (digits + 1):
        dropped += abs(series.pop())
    if len(series) - 1 > MAX_DEGREE[digits]:
        return None
    powers = _in_powers(series, middle, half)
    reach = max(-low, high)
    if sum(abs(c) * reach**k for k, c in enumerate(powers)) > 64 * _MAX_CANCELLATION * floor:
        return None
    unit = Fraction(2) ** -scale
    return Polynomial(tuple(_rounded(c * unit, digits) for c in powers), even)


def _real(value: Fraction) -> Any:
    return mpf(value.numerator) / value.denominator


@functools.cache
def _cosines(count: int) -> list[list[int]]:
    with mpmath.workprec(_FIXED_BITS + 20):
        table = [mpmath.cospi(mpf(j) / (2 * count)) for j in range(4 * count)]
        fixed = [int(mpmath.ldexp(value, _FIXED_BITS)) for value in table]
    return [[fixed[k * (2 * j + 1) % (4 * count)] for j in range(count)] for k in range(count)]


def _in_powers(series: Sequence[int], middle: Fraction, half: Fraction) -> list[Fraction]:
    """The coefficients of a Chebyshev series in (t - middle) / half, by powers of t."""
    shift = int(middle / half)
    result = [0] * len(series)
    previous, current = [1], [-shift, 1]
    for weight in series:
        for k, c in enumerate(previous):
            result[k] += weight * c
        padded = zip([0, *current], [*current, 0], [*previous, 0, 0], strict=True)
        previous, current = current, [2 * (up - shift * same) - old for up, same, old in padded]
    return [c / half**k for k, c in enumerate(result)]


def _rounded(value: Fraction, digits: int) -> Fraction:
    with mpmath.workprec(digits):
        negative, mantissa, power, _ = mpmath.fdiv(value.numerator, value.denominator)._mpf_
    return Fraction(-int(mantissa) if negative else int(mantissa)) * Fraction(2) ** power
