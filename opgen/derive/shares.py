"""Forms of a softmax and of its logarithm that keep their digits where one share is nearly 1."""

from __future__ import annotations

import math
from fractions import Fraction

from opgen.graph.custom import grad
from opgen.graph.indexing import spread
from opgen.graph.node import INF, Node, apply, as_float, equal, make, number, reduction, where
from opgen.graph.walk import result

DOMINANT = Fraction(3, 4)
# So near 0, so many terms of the series of expm1 give float64's precision.
_NEAR_ZERO, _SERIES_TERMS = Fraction(1, 2**7), 6


def _cotangent(node: Node) -> Node:
    """A bare one would vary along the whole frame, and be counted once for each further entry."""
    return spread(grad(0), node.collapsed)


def _beside_largest(total: Node) -> Node:
    """A sum of shifted exponentials less 1, to which those that are exactly 1 add no rounding."""
    (term,) = total.args
    is_top = equal(term.args[0], 0)
    # The value leaves them out, but the derivatives must not.
    other = apply("stop_gradient", where(is_top, 0, term))
    other = result(other, make("custom", (term.args[0], _cotangent(term) * term)), 0)
    tops = reduction("sum", as_float(is_top), total.attr)
    return reduction("sum", other, total.attr) + (tops - 1)


def pivoted(node: Node, orders: int) -> Node:
    """The slope of a share near 1 cancels, unless its own cotangent is first taken from all.

    That changes nothing else, as the shares of a row add up to 1.
    """
    axes, exponent, seed = node.args[1].attr, node.args[0].args[0], _cotangent(node)
    pivot = reduction("sum", where(node > DOMINANT, seed, 0), axes)
    # In a second derivative, a NaN share would get past cotangents of 0.
    other = where(node <= DOMINANT, node, 0) if orders > 1 else where(node > DOMINANT, 0, node)
    mean = reduction("sum", seed * other, axes) - pivot * reduction("sum", other, axes)
    rule = ((seed - pivot) - mean) * node
    return result(apply("stop_gradient", node), make("custom", (exponent, rule)), 0)


def pivoted_log(node: Node, is_factor: bool) -> Node:
    """Near 0, one less the share comes from the logarithm's own digits.

    In a product, that logarithm's cotangent dwarfs the others, which are then summed apart.
    """
    gap, seed, sharp = node.args[0], _cotangent(node), sharpened(node)
    total = reduction("sum", seed, axes := node.args[1].args[0].attr)
    # Beside an infinite entry, no share moves.
    total = where(equal(sharp.args[1], INF), 0, total)
    series = number(Fraction(1, math.factorial(_SERIES_TERMS)))
    for k in range(_SERIES_TERMS - 1, 0, -1):
        series = series * sharp + Fraction(1, math.factorial(k))
    is_near = sharp > -_NEAR_ZERO
    share = where(is_near, series * sharp, apply("exp", sharp))
    less_total = -reduction("sum", where(is_near, 0, seed), axes) if is_factor else seed - total
    rule = where(is_near, less_total, seed) - apply("gate", total, share)
    return result(apply("stop_gradient", sharp), make("custom", (gap, rule)), 0)


def sharpened(node: Node) -> Node:
    """The logarithm of a share near 1 is minus the sum of the others."""
    return node.args[0] - apply("log1p", _beside_largest(node.args[1].args[0]))
