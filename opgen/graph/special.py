"""The primitive table's rows for the rarer special functions, and shorthands over them.

A function whose derivatives would cancel if written in simpler ones is a family, `f(x, order)`.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from math import factorial
from typing import Any

import sympy

from opgen.graph import special_reals
from opgen.graph.node import INF, NAN, PI, ZERO, Node, apply, equal, where

_SCALAR_COST = 400
STIRLING_FROM, _STIRLING_DEGREE = 12, 16
"""From there on, so many powers of Stirling's series give float64's precision."""
_PLAIN_BETA = 3
"""Up to there, the gammas of `betaln` are too small to cancel."""
_EXPANDED: dict[str, Any] = {"arity": 1, "numpy": None, "c": None, "cost": 120}
_ROOT_2, _ROOT_PI = apply("sqrt", 2), apply("sqrt", PI)

ROWS: dict[str, dict[str, Any]] = {}
"""Each row's columns, as `Primitive` takes them."""


def _scalar(name: str, arity: int, partials: Callable[..., list[Node]], **columns: Any) -> None:
    """A function that every back end computes in float64, and rounds once."""
    operands = ", ".join(f"{{{i}}}" for i in range(arity))
    ROWS[name] = {
        "arity": arity,
        "symbolic": sympy.Function(name),
        "exact": getattr(special_reals, name),
        "numpy": f"special.{name}({operands})",
        "c": f"OG_SPECIAL({name}, {operands})",
        "cost": _SCALAR_COST,
        "partials": partials,
        **columns,
    }


def _family(name: str, **columns: Any) -> None:
    _scalar(name, 2, lambda x, order: [apply(name, x, order + 1), ZERO], **columns)


def _inverse(name: str, symbolic: Any, sign: int, tail: Callable[[Node], Node]) -> None:
    """`tail(x)` is erfc(|y|), exactly, for the function's value y."""
    slope, exact = f"{name}_slope", getattr(special_reals, name)

    def expansion(x: Node) -> Node:
        # Far out, exp(y**2) would multiply the error of y by y**2, which reaches 740.
        y = apply(name, x)
        far = where(equal(tail(x), 0), INF, apply("erfcx", abs(y)) / tail(x))
        return sign * _ROOT_PI / 2 * where(abs(y) < Fraction(1, 2), apply("exp", y * y), far)

    _scalar(name, 1, lambda x: [apply(slope, x)], symbolic=symbolic, spellings=(name,))
    ROWS[slope] = _EXPANDED | {
        "cost": _SCALAR_COST,
        "symbolic": lambda x: sign * sympy.sqrt(sympy.pi) / 2 * sympy.exp(symbolic(x) ** 2),
        "exact": lambda x: sign * special_reals.erf_run(exact, x),
        "expansion": expansion,
        "partials": lambda x: [2 * apply(name, x) * apply(slope, x) * apply(slope, x)],
    }


def _zeta_derivative_partials(q: Node, s: Node, order: Node) -> list[Node]:
    lower = apply("zeta_derivative", q, s + 1, apply("maximum", order - 1, 0))
    by_q = s * apply("zeta_derivative", q, s + 1, order) + apply("trunc", order) * lower
    return [-by_q, apply("zeta_derivative", q, s, order + 1), ZERO]


def _ndtr(x: Node) -> Node:
    return apply("erfc", -(x / _ROOT_2)) / 2


def _log_ndtr(x: Node) -> Node:
    left = apply("log", apply("erfcx", -(x / _ROOT_2)) / 2) - x / 2 * x
    return where(x < 0, left, apply("log1p", -_ndtr(-x)))


def _log_ndtr_slope(x: Node) -> Node:
    density = apply("exp", -(x / 2 * x)) / (_ROOT_2 * _ROOT_PI)
    return where(x < 0, _ROOT_2 / _ROOT_PI / apply("erfcx", -(x / _ROOT_2)), density / _ndtr(x))


def _log_ndtr_curvature(x: Node) -> list[Node]:
    slope, t = apply("log_ndtr_slope", x), -(x / _ROOT_2)
    # On the left x + slope cancels, and far out the slope of erfcx underflows.
    left = slope * (apply("erfcx_derivative", t, 1) / apply("erfcx", t)) / _ROOT_2
    right = -apply("gate", slope, x + slope)
    return [where(x < -(2**30), (1 / x) ** 2 - 1, where(x < 0, left, right))]


def _i1e(x: Node) -> Node:
    side = where(x < 0, -1, 1)
    return side * apply("i1e_derivative", side * x, 0)


def _symbolic_log_ndtr(x: Any) -> Any:
    return sympy.log(sympy.erfc(-x / sympy.sqrt(2)) / 2)


_inverse("erfinv", sympy.erfinv, 1, lambda x: 1 - abs(x))
_inverse("erfcinv", sympy.erfcinv, -1, lambda x: apply("minimum", x, 2 - x))
_scalar(
    "zeta",
    2,
    lambda q, s: [-(s * apply("zeta", q, s + 1)), apply("zeta_derivative", q, s, 1)],
    symbolic=lambda q, s: sympy.Function("zeta")(s, q),
)
_scalar("zeta_derivative", 3, _zeta_derivative_partials)  # by s
_family("erfcx_derivative", holomorphic=True)
_family("i0_derivative")
# Of exp(-x) I(x), for x >= 0. The shorthands add the kink at 0, where every stage can see it.
_family("i0e_derivative")
_family("i1e_derivative")

ROWS["log_ndtr"] = _EXPANDED | {
    "symbolic": _symbolic_log_ndtr,
    "exact": special_reals.log_ndtr,
    "expansion": _log_ndtr,
    "partials": lambda x: [apply("log_ndtr_slope", x)],
    "spellings": ("log_ndtr",),
}
ROWS["log_ndtr_slope"] = _EXPANDED | {
    "symbolic": lambda x: sympy.exp(-(x**2) / 2 - _symbolic_log_ndtr(x)) / sympy.sqrt(2 * sympy.pi),
    "exact": special_reals.log_ndtr_slope,
    "expansion": _log_ndtr_slope,
    "partials": _log_ndtr_curvature,
}


def _power_gap(x: Node, b: Node, power: int) -> Node:
    """x**-power - (x + b)**-power, which does not cancel for a small b."""
    return -apply("expm1", -power * apply("log1p", b / x)) * (1 / x) ** power


def stirling_weights(order: int) -> dict[int, Fraction]:
    """The Bernoulli terms of polygamma's series, by power of 1/x, the highest first.

    The order -1 is `lgamma`. The terms of an even order are to be negated.
    """
    return {
        k + order: Fraction(str(sympy.bernoulli(k))) * factorial(k + order - 1) / factorial(k)
        for k in range(_STIRLING_DEGREE, 0, -2)
    }


def _stirling_gap(x: Node, b: Node, order: int) -> Node:
    """How much the Bernoulli terms of polygamma's series fall from x to x + b, in magnitude."""
    weights = stirling_weights(order).items()
    return sum((weight * _power_gap(x, b, power) for power, weight in weights), ZERO)


def _betaln(a: Node, b: Node) -> Node:
    """Two of the three terms would cancel, so they are taken together, from steps further out."""
    large, small = apply("maximum", a, b), apply("minimum", a, b)
    plain = apply("lgamma", large) - apply("lgamma", a + b)
    far = large + STIRLING_FROM
    together = small - (far - Fraction(1, 2)) * apply("log1p", small / far)
    together += _stirling_gap(far, small, -1) - small * apply("log", far + small)
    steps = (apply("log1p", small / (large + step)) for step in reversed(range(STIRLING_FROM)))
    is_large = apply("minimum", large, a + b) > _PLAIN_BETA
    return apply("lgamma", small) + where(is_large, together + sum(steps, ZERO), plain)


def _polygamma_drop(a: Node, b: Node, order: Node) -> Node:
    """Where both arguments are negative, digamma is reflected."""
    plain = apply("polygamma", a, order) - apply("polygamma", a + b, order)
    if order is not ZERO:
        return where((a > 0) & (a + b > 0), _positive_drop(a, b, int(order.attr)), plain)
    drop = _positive_drop(where(a < 0, 1 - a, a), where(a < 0, -b, b), 0)
    gap, start, end = (apply("sin", PI * x) for x in (b, a, a + b))
    reflected = where((a < 0) & (a + b < 0), drop - PI * (gap / start / end), plain)
    is_pole = equal(apply("floor", a), a) | equal(apply("floor", a + b), a + b)
    return where((a > 0) & (a + b > 0), drop, where(is_pole, plain, reflected))


def _positive_drop(a: Node, b: Node, n: int) -> Node:
    """The two series are subtracted term by term."""
    far = a + STIRLING_FROM
    total = factorial(n - 1) * _power_gap(far, b, n) if n else apply("log1p", b / far)
    total += _stirling_gap(far, b, n) + Fraction(factorial(n), 2) * _power_gap(far, b, n + 1)
    for step in reversed(range(STIRLING_FROM)):
        total += factorial(n) * _power_gap(a + step, b, n + 1)
    return total if n % 2 else -total


ROWS["betaln"] = _EXPANDED | {
    "arity": 2,
    "symbolic": sympy.Function("betaln"),
    "exact": special_reals.betaln,
    "expansion": _betaln,
    "partials": lambda a, b: [apply("polygamma_drop", a, b, 0), apply("polygamma_drop", b, a, 0)],
    "spellings": ("betaln",),
}
ROWS["polygamma_drop"] = _EXPANDED | {
    "arity": 3,
    "symbolic": lambda a, b, n: sympy.polygamma(n, a) - sympy.polygamma(n, a + b),
    "exact": special_reals.polygamma_drop,
    "expansion": _polygamma_drop,
    "partials": lambda a, b, n: [
        apply("polygamma_drop", a, b, n + 1),
        -apply("polygamma", a + b, n + 1),
        ZERO,
    ],
}


def _sinc(x: Node) -> Node:
    """Whole turns come off first, since pi * x rounds, and the sine is small near each."""
    whole = apply("round", x)
    sign = 1 - 2 * apply("mod", whole, 2)
    near = where(equal(x, 0), 1, apply("sin", PI * x) / (PI * x))
    return where(equal(whole, 0), near, sign * apply("sin", PI * (x - whole)) / (PI * x))


def _logit(p: Node) -> Node:
    """Near 1/2 the quotient is near 1, where its logarithm would magnify its rounding."""
    is_central = abs(2 * p - 1) < Fraction(1, 2)
    return where(is_central, 2 * apply("atanh", 2 * p - 1), apply("log", p / (1 - p)))


SHORTHANDS: dict[str, Callable[..., Node]] = {
    "sinc": _sinc,
    "logit": _logit,
    "lerp": lambda start, end, weight: (1 - weight) * start + weight * end,
    "ndtr": _ndtr,
    "ndtri": lambda p: -_ROOT_2 * apply("erfcinv", 2 * p),
    "zeta": lambda s, q: where(s >= 1, apply("zeta", q, s), NAN),
    "i0": lambda x: apply("i0_derivative", x, 0),
    "i1": lambda x: apply("i0_derivative", x, 1),
    "i0e": lambda x: apply("i0e_derivative", abs(x), 0),
    "i1e": _i1e,
}
