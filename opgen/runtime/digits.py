"""Computes one row with as many digits as it needs, and finds its limit if no number will do."""

from __future__ import annotations

import decimal
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.decimals import decimals, rounded, with_digits

Arrays = Mapping[str, Any]

_FEW, _MANY = 100, 400
_COST = (_MANY // _FEW) ** 2
_NEAR, _NEARER = Decimal("1e-40"), Decimal("1e-60")
_APPROACHES = ((0, _NEARER), (0, _NEAR), (1, _NEAR), (0, -_NEAR))
"""The seed of a direction, and a distance along it."""
_SAME, _FADED = 2.0**-46, 2.0**-10
_SINGULAR = (decimal.DivisionByZero, decimal.InvalidOperation)


class Formulas(NamedTuple):
    """Functions of a row's operands."""

    wanted: Callable[[Arrays], Arrays]
    values: Callable[[Arrays], Arrays]
    """The op's own outputs."""
    is_doubted: Callable[[Arrays], bool]


class Digits:
    def __init__(self, formulas: Formulas, moving: Collection[str], rows: int) -> None:
        """A limit holds all but the `moving` inputs fixed. Beyond each row's first evaluation, it
        spends as much as so many `rows` cost."""
        self._formulas, self._moving, self._spare = formulas, moving, rows // _COST

    def of(self, row: Arrays) -> Arrays:
        given = {name: decimals(x) if x.dtype.kind == "f" else x for name, x in row.items()}
        for digits in (_FEW, _MANY):
            with with_digits(digits) as context:
                found = _rounded(self._formulas.wanted(given))
                is_singular = any(map(context.flags.get, _SINGULAR))
                if self._spare <= 0 or not self._formulas.is_doubted(given):
                    return found
            self._spare -= 1
        if not is_singular:
            return found
        self._spare -= len(_APPROACHES)
        with with_digits(_MANY):
            return self._with_limits(found, given)

    def _with_limits(self, found: Arrays, given: Arrays) -> Arrays:
        points = [self._beside(given, *approach) for approach in _APPROACHES]
        limits = _limits(self._formulas.values, points)
        for name, value in _rounded(self._formulas.values(given)).items():
            # The formula may have a guard, and then says itself what holds here.
            is_met = np.isnan(value) | np.isclose(value, limits[name], _SAME, 0)
            if not is_met.all() or np.isnan(limits[name]).any():
                return found
        limits = _limits(self._formulas.wanted, points)
        return {
            name: np.where(np.isnan(limits[name]), x, limits[name]) for name, x in found.items()
        }

    def _beside(self, given: Arrays, seed: int, distance: Decimal) -> Arrays:
        moving = {name: array for name, array in given.items() if name in self._moving}
        least = min((abs(x) for array in moving.values() for x in array.flat if x), default=1)
        rng, moved = np.random.default_rng(seed), dict(given)
        for name, array in moving.items():
            sizes = np.maximum(abs(array), decimals(min(least, 1)))
            moved[name] = array + sizes * decimals(rng.uniform(1, 2, array.shape)) * distance
        return moved


def _rounded(arrays: Arrays) -> dict[str, Any]:
    return {name: rounded(array) for name, array in arrays.items()}


def _limits(function: Callable[[Arrays], Arrays], points: Sequence[Arrays]) -> dict[str, Any]:
    """NaN where there is none. The last point may lie outside the domain."""
    found, limits = [_rounded(function(point)) for point in points], {}
    for name in found[0]:
        nearer, near, other, opposite = (each[name] for each in found)
        around = np.stack([near, other, np.where(np.isnan(opposite), near, opposite)])
        is_steady = np.isclose(around, nearer, _SAME, 0).all(0) & np.isfinite(nearer)
        fades = (abs(nearer) < abs(near) * _FADED) & (abs(around) * _FADED**2 < abs(near)).all(0)
        limits[name] = np.where(is_steady, nearer, np.where(fades, 0, np.nan))
    return limits
