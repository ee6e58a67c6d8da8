"""Polynomials for a unit of one input: round a delicate point, far out, or on a bad stretch."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np
from mpmath import mpf

from opgen.graph.node import ONE, Node
from opgen.stabilize import chebyshev
from opgen.stabilize.balls import Program
from opgen.stabilize.emit import within
from opgen.stabilize.library import Floats
from opgen.stabilize.regimes import Candidate

_RADII = sorted(Fraction(m, 4) * Fraction(2) ** e for e in range(-12, 9) for m in (4, 6))
_ATTEMPTS = 10


class Curve:
    """The unit as a function of its one input, with its decisions as they are at one point."""

    def __init__(
        self, program: Program, given: Mapping[Node, Any], leaf: Node, digits: int
    ) -> None:
        self._program, self._given, self._leaf, self._digits = program, given, leaf, digits
        self._at = functools.cache(self._evaluate)

    def _evaluate(self, x: Any) -> Any:
        outcome = self._program.settle({**self._given, self._leaf: x._mpf_})
        return mpmath.nan if outcome is None else mpmath.mp.make_mpf(outcome.value)

    def around(self, centre: float, near: float, failing: Floats) -> Iterator[Candidate]:
        """A fit about `centre`, which may be infinite, that reaches `near` and what else fails."""
        far_out = math.isinf(centre)
        with np.errstate(all="ignore"):
            offsets = 1 / failing if far_out else failing - centre
            start = float(1 / np.float64(near)) if far_out else near - centre
        side = int(math.copysign(1, centre if far_out else start))
        variable = ONE / self._leaf if far_out else self._leaf - Fraction(centre)

        def function(t: Any) -> Any:
            return self._at(1 / t if far_out else centre + t)

        with mpmath.workprec(160):
            order = chebyshev.leading_order(function, side)
            if order is None:
                return
            mirrored = function(mpf((-side, -40))) / function(mpf((side, -40))) * (-1) ** order
            sides = (-1, 1) if abs(mirrored - 1) < 1e-6 else (min(side, 0), max(side, 0))
            offsets = abs(offsets[offsets * side >= 0] if 0 in sides else offsets)
            radii = [radius for radius in _RADII if radius <= _reach(abs(start), offsets)]
            for radius in radii[::-1][:_ATTEMPTS]:
                if radius < abs(start):
                    return
                low, high = sides[0] * radius, sides[1] * radius
                fit = chebyshev.fitted(lambda t: function(t) / t**order, low, high, self._digits)
                if fit is not None:
                    break
            else:
                return
        node = fit.at(variable)
        for _ in range(abs(order)):
            up = order > 0
            node = (
                (node / self._leaf if up else node * self._leaf)
                if far_out
                else (node * variable if up else node / variable)
            )
        guard = within(variable, low, high)
        if far_out:
            edge = abs(self._leaf) >= 1 / radius
            guard = (
                edge
                if low == -high
                else self._leaf >= 1 / radius
                if side > 0
                else self._leaf <= -1 / radius,
            )
        yield Candidate(node, guard)

    def across(self, near: float, failing: Floats) -> Iterator[Candidate]:
        """A fit over the stretch of failing points that `near` is in."""
        low, high = sorted([near / 4, near * 4])
        stretch = failing[(failing > low) & (failing < high)]
        for _ in range(3):
            low, high = float(stretch.min(initial=near)), float(stretch.max(initial=near))
            wanted = max((high - low) * 0.65, abs(near) / 8)
            radius = next((radius for radius in _RADII if radius >= wanted), None)
            if radius is None:
                return
            grid = Fraction(2) ** (math.frexp(radius)[1] - 4)
            centre = round(Fraction((low + high) / 2) / grid) * grid
            with mpmath.workprec(160):
                function = functools.partial(lambda c, t: self._at(c + t), float(centre))
                fit = chebyshev.fitted(function, -radius, radius, self._digits)
            if fit is not None:
                variable = self._leaf - centre
                yield Candidate(fit.at(variable), within(variable, -radius, radius))
                return
            stretch = stretch[abs(stretch - near) <= (high - low) / 4]


def _reach(start: float, offsets: Floats) -> Fraction:
    """A radius just past the failing points that follow `start` with no wide gap."""
    reach = max(start, 1 / 64)
    for offset in sorted(offsets.tolist()):
        if offset <= (8 if reach < 1 / 4 else 2) * reach:
            reach = max(reach, offset)
    return next(
        (radius for radius in _RADII if radius >= min(reach, 8 * max(start, 1 / 2)) * 1.1),
        _RADII[-1],
    )
