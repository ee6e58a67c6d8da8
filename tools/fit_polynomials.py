"""Fit the native math library's polynomials and write templates/native/math/coefficients.h.

Run with no arguments. Each fit minimises the largest weighted error on a grid, with coefficients
that are exact in the target type.
"""

from __future__ import annotations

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
        "exp_wide",
        "exp(t) = 1 + t + t^2 P(t), on the wider range that erfc needs",
        lambda t: (mp.expm1(t) - t) / t**2,
        lambda t: t**2 / mp.exp(t),
        {"f32": (5, -0.36, 0.41), "f64": (10, -0.36, 0.41)},
    ),
    odd_tail("sin", mp.sin, f32=(3, 0.786), f64=(6, 0.786)),
    Fit(
        "cos",
        "cos(x) = 1 - x^2/2 + x^4 P(x^2)",
        lambda t: (mp.cos(mp.sqrt(t)) - 1 + t / 2) / t**2,
        lambda t: t**2,
        {"f32": (3, 0, 0.618), "f64": (6, 0, 0.618)},
    ),
    Fit(
        "sinpi",
        "sin(pi x) = x P(x^2), good enough for a float result",
        lambda t: mp.sinpi(mp.sqrt(t)) / mp.sqrt(t),
        lambda t: mp.sqrt(t) / mp.sinpi(mp.sqrt(t)),
        {"f64": (5, 0, 0.57**2)},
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
    """The digits of 1/pi that trig.h reduces its arguments with."""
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
