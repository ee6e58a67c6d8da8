"""NumPy as an array library. Sums are taken in float64, and pairwise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.planner import Shape

_LONGEST_RUN, _LANES = 128, 4
_EXTREMES: dict[str, tuple[np.ufunc, float]] = {
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}


def _accumulator(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float64)


def wide_sum(terms: Any, axes: Shape) -> Any:
    """NumPy sums pairwise only along the axis that is innermost in memory."""
    if terms.dtype != _accumulator(terms.dtype):
        return terms.sum(axes, _accumulator(terms.dtype), keepdims=True)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(terms.shape)]
    rows = np.moveaxis(terms, axes, range(-len(axes), 0))
    length = math.prod(terms.shape[axis] for axis in axes)
    return np.ascontiguousarray(rows.reshape(math.prod(shape), length)).sum(1).reshape(shape)


class HostArrays(ArrayLibrary):
    xp = np

    def cast(self, array: Any, dtype: DType) -> Any:
        return np.asarray(array, dtype)

    def permuted(self, array: Any, order: Sequence[int]) -> Any:
        return array.transpose(order)

    def branch(self, condition: Any, quick: Callable[[], Any], general: Callable[[], Any]) -> Any:
        return quick() if condition.all() else general()

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        if how == "sum":
            found = wide_sum(array, axes)
        elif how == "prod":
            found = array.prod(axes, _accumulator(array.dtype), keepdims=True)
        else:
            ufunc, identity = _EXTREMES[how]
            found = ufunc.reduce(array, axes, keepdims=True, initial=identity)
        return np.asarray(found, array.dtype)

    def matmul(self, a: Any, b: Any) -> Any:
        """BLAS sums a product of matrices in blocks, but one with a vector from end to end."""
        # Along memory, each lane of a vector has a sum of its own.
        run = _LONGEST_RUN * (_LANES if a.strides[-1] == b.strides[-2] == a.itemsize else 1)
        blocks = a.shape[-1] // run
        if blocks < 2 or min(a.shape[-2], b.shape[-1]) != 1:
            return a @ b
        end = blocks * run
        left = a[..., :end].reshape(*a.shape[:-1], blocks, run).swapaxes(-2, -3)
        right = b[..., :end, :].reshape(*b.shape[:-2], blocks, run, b.shape[-1])
        parts = left @ right
        total = wide_sum(parts, (parts.ndim - 3,))[..., 0, :, :] + a[..., end:] @ b[..., end:, :]
        return total.astype(parts.dtype, copy=False)

    def running(self, how: str, terms: Any, level: Any = None) -> Any:
        if how == "cummax":
            return np.maximum.accumulate(terms, 1)
        if how == "cumsum" and level is None and terms.dtype == np.float32:
            return np.cumsum(terms, 1, np.float64).astype(np.float32)
        return super().running(how, terms, level)

    def add_rows(self, terms: Any, rows: Any, count: int) -> Any:
        order = np.argsort(rows, kind="stable")
        targets, starts = np.unique(rows[order], return_index=True)
        sums = np.zeros((count + 1, terms.shape[1]), terms.dtype)
        sums[targets] = np.add.reduceat(terms[order], starts, dtype=_accumulator(terms.dtype))
        return sums[:count]

    def max_rows(self, terms: Any, rows: Any, count: int) -> Any:
        width = terms.shape[1]
        peaks = np.full((count + 1, width), -np.inf, terms.dtype)
        # NumPy has a quick loop for one axis only.
        np.maximum.at(
            peaks.ravel(), (rows[:, None] * width + np.arange(width)).ravel(), terms.ravel()
        )
        return peaks[:count]


HOST = HostArrays()
