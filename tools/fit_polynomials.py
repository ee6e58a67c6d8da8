"""Fit the native math library's polynomials and write templates/native/math/coefficients.h.

Run with no arguments. Each fit minimises the largest weighted error on a grid, with coefficients
that are exact in the target type.
"""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

HEADER = Path(__file__).resolve().parents[1] / "templates/native/math/coefficients.h"
TYPES = {"f32": ("float", np.float32, "f"), "f64": ("double", np.float64, "")}
GRID_POINTS = 240

Real = Any  # an mpmath number
mp.mp.dps = 100
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


@dataclass(frozen=True)
class Fit:
    """A polynomial P(t) close to `target`; `weight` turns its error into the result's."""

    name: str
    meaning: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    # Type: (number of coefficients, lowest t, highest t).
    shapes: dict[str, tuple[int, float, float]]


def series_tail(
    name: str, meaning: str, function: Callable[[Real], Real], **shapes: tuple[int, float, float]
) -> Fit:
    """Fit function(t) = t + t^2 P(t), for relative error."""
    return Fit(
        name, meaning, lambda t: (function(t) - t) / t**2, lambda t: t**2 / function(t), shapes
    )


def odd_tail(name: str, function: Callable[[Real], Real], **shapes: tuple[int, float]) -> Fit:
    """Fit function(x) = x + x^3 P(x^2) up to a highest x, for relative error."""
    return Fit(
        name,
        f"{name}(x) = x + x^3 P(x^2)",
        lambda t: (function(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
        lambda t: t * mp.sqrt(t) / function(mp.sqrt(t)),
        {suffix: (terms, 0, highest**2) for suffix, (terms, highest) in shapes.items()},
    )


def erfc_exponent(t: Real) -> Real:
    u = t + mp.mpf(13) / 16
    x = 2.5 / u - 2
    return mp.log(2 * mp.erfc(x) / u) + x * x - t


def erfcx_slope(t: Real) -> Real:
    u = t + 0.25
    x = 4 / u - 4
    return (2 * x * mp.exp(x * x) * mp.erfc(x) - 2 / mp.sqrt(mp.pi)) / u**2


def erfinv_at(w: Real) -> tuple[Real, Real]:
    """The x with -log(1 - x^2) = w, and erfinv(x)."""
    x = mp.sqrt(-mp.expm1(-w))
    if w < 5:
        return x, mp.erfinv(x)
    log_rest = -w - mp.log1p(x)
    return x, mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_rest, mp.sqrt(w))


def erfinv_near(t: Real) -> Real:
    x, y = erfinv_at(t + 2)
    return (y / x - mp.sqrt(mp.pi) / 2) / (t + 2)


def erfinv_root(t: Real) -> Real:
    return 1 / (t + mp.mpf(3) / 16) - 1


def below_eight(
    name: str, meaning: str, target: Callable[[Real], Real], terms: int, offset: int, lowest: float
) -> Fit:
    """Fit a function of x up to 8, for relative error, in t = (x - 2) / (x + offset)."""

    @functools.cache
    def at(t: Real) -> Real:
        return target((2 + offset * t) / (1 - t))

    shape = (terms, (lowest - 2) / (lowest + offset), 6 / (8 + offset))
    meaning = f"{meaning}, with t = (x - 2) / (x + {offset})"
    return Fit(name, meaning, at, lambda t: 1 / at(t), {"f64": shape})


def above_eight(
    name: str, meaning: str, target: Callable[[Real], Real], terms: int, power: int
) -> Fit:
    """Fit the tail of an asymptotic series in t = 1/x^2, which counts as x^-power in the result."""
    return Fit(
        f"{name}_far",
        meaning,
        lambda t: target(1 / mp.sqrt(t)),
        lambda t: mp.sqrt(t) ** power,
        {"f64": (terms, 0, 1 / 64)},
    )


FITS = [
    series_tail(
        "exp",
        "exp(t) = 1 + t + t^2 P(t)",
        mp.expm1,
        f32=(5, -0.347, 0.347),
        f64=(10, -0.347, 0.347),
    ),
    series_tail(
        "log",
        "log1p(t) = t + t^2 P(t)",
        mp.log1p,
        f32=(8, -0.293, 0.4143),
        f64=(20, -0.293, 0.4143),
    ),
    Fit(
        "atanh",
        "2 atanh(x) = 2x + 2/3 x^3 + x^5 P(x^2)",
        lambda t: (2 * mp.atanh(mp.sqrt(t)) / mp.sqrt(t) - 2 - 2 * t / 3) / t**2,
        lambda t: t**2 / 2,
        {"f32": (3, 0, 0.0295), "f64": (7, 0, 0.0295)},
    ),
    Fit(
        "coth",
        "x coth(x) = 1 + x^2 P(x^2)",
        lambda t: (mp.sqrt(t) * mp.coth(mp.sqrt(t)) - 1) / t,
        lambda t: t,
        {"f32": (2, 0, 0.0301), "f64": (5, 0, 0.0301)},
    ),
    odd_tail("sinh", mp.sinh, f32=(2, 0.347), f64=(5, 0.347)),
    Fit(
        "cosh",
        "cosh(x) = 1 + x^2 P(x^2)",
        lambda t: (mp.cosh(mp.sqrt(t)) - 1) / t,
        lambda t: t,
        {"f32": (3, 0, 0.1205), "f64": (5, 0, 0.1205)},
    ),
    Fit(
        "erf",
        "erf(x) = x + x P(x^2)",
        lambda t: mp.erf(mp.sqrt(t)) / mp.sqrt(t) - 1,
        lambda t: mp.sqrt(t) / mp.erf(mp.sqrt(t)),
        {"f32": (6, 0, 1), "f64": (12, 0, 1)},
    ),
    Fit(
        "erf_far",
        "erf(1 + t) = 1 - P(t)^4",
        lambda t: mp.erfc(1 + t) ** 0.25,
        # The constant holds the far end down, where the result must be exactly 1.
        lambda t: 4 * mp.erfc(1 + t) ** 0.75 + 1e-11,
        {"f32": (9, 0, 3), "f64": (21, 0, 5)},
    ),
    Fit(
        "erfc",
        "erfcx(x) = u/2 exp(t + P(t)), with u = 2.5 / (x + 2) and t = u - 13/16",
        erfc_exponent,
        lambda t: 1,
        {"f32": (11, -0.606, 0.4375), "f64": (26, -0.728, 0.4375)},
    ),
    Fit(
        "erfcx",
        "The same, out to infinite x",
        erfc_exponent,
        lambda t: 1,
        {"f32": (12, -0.8125, 0.4375), "f64": (28, -0.8125, 0.4375)},
    ),
    Fit(
        "erfcx_slope",
        "The derivative of erfcx(x) is u^2 P(u - 1/4), with u = 4 / (x + 4)",
        erfcx_slope,
        lambda t: 1 / erfcx_slope(t),
        {"f64": (25, -0.25, 0.75)},
    ),
    Fit(
        "exp_wide",
        "exp(t) = 1 + t + t^2 P(t), on the wider range that erfc needs",
        lambda t: (mp.expm1(t) - t) / t**2,
        lambda t: t**2 / mp.exp(t),
        {"f32": (5, -0.36, 0.41), "f64": (10, -0.36, 0.41)},
    ),
    Fit(
        "erfinv",
        "erfinv(x) = x (sqrt(pi)/2 + w P(w - 2)), with w = -log(1 - x^2)",
        erfinv_near,
        lambda t: (t + 2) / (0.886 + (t + 2) / 4),
        {"f32": (9, -2, 3), "f64": (21, -2, 3)},
    ),
    Fit(
        "erfinv_far",
        "erfinv(x) = sqrt(w) + P(1 / (sqrt(w) + 1) - 3/16)",
        lambda t: erfinv_at(erfinv_root(t) ** 2)[1] - erfinv_root(t),
        lambda t: 1 / erfinv_root(t),
        {"f32": (10, -0.0985, 0.1216), "f64": (36, -0.1522, 0.1216)},
    ),
    below_eight(
        "lgamma",
        "lgamma(x) = (x - 1) (x - 2) P(t)",
        lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)),
        terms=32,
        offset=2,
        lowest=0.5,
    ),
    above_eight(
        "lgamma",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi)/2 + P(1/x^2) / x",
        lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2),
        terms=5,
        power=2,
    ),
    below_eight(
        "digamma",
        "digamma(x) = (x - root) P(t) / x",
        lambda x: x * mp.digamma(x) / (x - DIGAMMA_ROOT),
        terms=28,
        offset=4,
        lowest=0,
    ),
    above_eight(
        "digamma",
        "digamma(x) = log(x) - 1/(2x) + P(1/x^2) / x^2",
        lambda x: x**2 * (mp.digamma(x) - mp.log(x) + 1 / (2 * x)),
        terms=6,
        power=2,
    ),
    below_eight(
        "trigamma",
        "trigamma(x) = P(t) / x^2",
        lambda x: x**2 * mp.psi(1, x),
        terms=31,
        offset=4,
        lowest=0,
    ),
    above_eight(
        "trigamma",
        "trigamma(x) = 1/x + 1/(2x^2) + P(1/x^2) / x^3",
        lambda x: x**3 * (mp.psi(1, x) - 1 / x - 1 / (2 * x**2)),
        terms=6,
        power=2,
    ),
    odd_tail("sin", mp.sin, f32=(3, 0.786), f64=(6, 0.786)),
    Fit(
        "cos",
        "cos(x) = 1 - x^2/2 + x^4 P(x^2)",
        lambda t: (mp.cos(mp.sqrt(t)) - 1 + t / 2) / t**2,
        lambda t: t**2,
        {"f32": (3, 0, 0.618), "f64": (6, 0, 0.618)},
    ),
    odd_tail("atan", mp.atan, f32=(8, 1), f64=(20, 1)),
    odd_tail("asin", mp.asin, f32=(5, 0.5), f64=(12, 0.5)),
    Fit(
        "cbrt",
        "cbrt(1 + t) = P(t), to start Newton's method",
        lambda t: mp.cbrt(1 + t),
        lambda t: 1 / mp.cbrt(1 + t),
        {"f32": (5, -0.293, 0.4143), "f64": (5, -0.293, 0.4143)},
    ),
]


def minimax(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lawson's algorithm: least squares, reweighted towards the points of largest error."""
    emphasis = np.ones(len(values))
    for _ in range(60):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], values * root, rcond=None)[0]
        emphasis *= np.abs(values - basis @ solution) + 1e-300
        emphasis = emphasis / emphasis.max() + 1e-12
    return solution


def chebyshev_rows(terms: int, low: float, high: float) -> np.ndarray:
    """Row k holds the monomial coefficients of the k-th Chebyshev polynomial of the interval."""
    slope = 2 / (mp.mpf(high) - low)
    offset = -1 - slope * low
    rows = np.full((terms, terms), mp.mpf(0))
    rows[0, 0] = mp.mpf(1)
    for k in range(1, terms):
        times_x = rows[k - 1] * offset + np.roll(rows[k - 1], 1) * slope
        rows[k] = times_x if k == 1 else 2 * times_x - rows[k - 2]
    return rows


def solve(fit: Fit, suffix: str) -> tuple[list[float], float]:
    """Return the coefficients, lowest first, and their largest weighted error."""
    terms, low, high = fit.shapes[suffix]
    nodes = np.cos(np.pi * (np.arange(GRID_POINTS) + 0.5) / GRID_POINTS)
    grid = np.array([low + (mp.mpf(node) + 1) * (mp.mpf(high) - low) / 2 for node in nodes])
    weights = np.array([abs(fit.weight(t)) for t in grid])
    targets = np.array([fit.target(t) for t in grid])
    coefficients = np.full(terms, mp.mpf(0))
    rows = chebyshev_rows(terms, low, high)

    def residual() -> np.ndarray:
        return ((targets - np.polyval(coefficients[::-1], grid)) * weights).astype(float)

    # Round one coefficient at a time, and let the rest make up for it. The first fit is repeated
    # because the solver works in float64, so one pass cannot reach float64's own precision.
    for fixed in [0, *range(terms)]:
        coefficients[:fixed] = [mp.mpf(float(TYPES[suffix][1](c))) for c in coefficients[:fixed]]
        free = terms - fixed
        scale = (weights * grid**fixed).astype(float)
        basis = np.polynomial.chebyshev.chebvander(nodes, free - 1) * scale[:, None]
        coefficients[fixed:] += minimax(basis, residual()) @ rows[:free, :free]
    coefficients[-1] = mp.mpf(float(TYPES[suffix][1](coefficients[-1])))
    return [float(c) for c in coefficients], float(np.abs(residual()).max())


def literal(value: Real, suffix: str = "f64") -> str:
    _, dtype, mark = TYPES[suffix]
    return f"{dtype(value)!s}{mark}"


def wrapped(items: list[str]) -> str:
    return textwrap.fill(", ".join(items), 98, initial_indent="    ", subsequent_indent="    ")


def polynomial_source(fit: Fit, suffix: str) -> str:
    coefficients, error = solve(fit, suffix)
    _, low, high = fit.shapes[suffix]
    print(f"{fit.name}_{suffix}: {len(coefficients)} coefficients, error {error:.2g}")
    return (
        f"/* t in [{low:.4g}, {high:.4g}], error {error:.1e} */\n"
        f"static const {TYPES[suffix][0]} og_{fit.name}_terms_{suffix}[] = {{\n"
        f"{wrapped([literal(c, suffix) for c in coefficients])}}};\n"
    )


def reduction_source() -> str:
    """The digits of 1/pi that far_angle.h reduces its arguments with."""
    with mp.workprec(1500):
        chunks = [int(mp.ldexp(1 / (2 * mp.pi), 50 * (i + 1))) % 2**50 for i in range(24)]
        windows = []
        for lowest_ulp in (0, 28, 54, 80):
            period = mp.ldexp(2, -lowest_ulp)
            rest = 1 / mp.pi - period * mp.nint(1 / mp.pi / period)
            windows += [float(rest), float(rest - float(rest))]
    return (
        "/* 1/(2 pi), 50 bits to an entry: entry i counts in units of 2^(-50 (i + 1)). */\n"
        "static const double og_turn_digits[] = {\n"
        f"{wrapped([str(chunk) for chunk in chunks])}}};\n\n"
        "/* High and low parts of 1/pi modulo 2^(1 - e), for e = 0, 28, 54, 80. */\n"
        "static const double og_half_turn_windows[] = {\n"
        f"{wrapped([literal(part) for part in windows])}}};\n"
    )


def main() -> None:
    parts = [
        "/* Written by tools/fit_polynomials.py; do not edit. Coefficients go from lowest up. */\n"
        "#ifndef OG_MATH_COEFFICIENTS_H\n#define OG_MATH_COEFFICIENTS_H\n"
    ]
    for fit in FITS:
        tables = [polynomial_source(fit, suffix) for suffix in fit.shapes]
        parts.append(f"/* {fit.meaning} */\n" + "".join(tables))
    parts += [reduction_source(), "#endif\n"]
    HEADER.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
