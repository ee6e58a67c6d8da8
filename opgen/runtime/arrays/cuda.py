"""CuPy as an array library, with the kernels of `arrays.cuh`. Nothing waits for the device.

The usual steps go through `launching` alone, so that they can be replayed. Products do not come
here, but go to `cuda/products.py`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.library import ArrayLibrary, replaced, time_steps
from opgen.runtime.cuda import entrywise, handwritten, launching
from opgen.runtime.cuda.instances import c_type, real_type
from opgen.runtime.cuda.tiling import WARP, power_of_two_above
from opgen.runtime.planner import Shape, divide_up, merge_dimensions

_RUN = 8  # As in arrays.cuh.
_LONG_RUN = 32
_launch = functools.partial(handwritten.launch, ("arrays",))
_INDEX = np.dtype(np.int64)


def _real(array: Any) -> str:
    return c_type(real_type(array.dtype))


def _sort(stream: int, addresses: Sequence[int], dtype: DType, count: int) -> None:
    """The keys are sorted in place, too."""
    cupy.cuda.thrust.argsort(dtype, *addresses, 0, [count])


def _fold(kind: str, arrays: Sequence[Any], width: int, count: int, by_columns: bool) -> None:
    """However often a row is the target, no thread takes more than a run of its terms."""
    terms, order, targets, table = arrays
    # Threads that read far apart make better use of the cache with short runs.
    run = _RUN if order is not None and (by_columns or width < WARP) else _LONG_RUN
    runs, rest, later = divide_up(targets.size, run), None, None
    if runs > 1:
        rest = launching.empty((runs * width,), terms.dtype)
        later = launching.empty((runs,), targets.dtype)
    instance = f"og_fold_rows<{_real(terms)}, {c_type(targets.dtype)}, OG_{kind}, {run}>"
    _launch(instance, runs * width, (*arrays, rest, later), targets.size, width, count, by_columns)
    if runs > 1:
        _fold(kind, (rest, None, later, table), width, count, by_columns)


class CudaArrays(ArrayLibrary):
    xp = cupy
    laid_out = staticmethod(launching.laid_out)

    def permuted(self, array: Any, order: Sequence[int]) -> Any:
        return array.transpose(order)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array if array.dtype == dtype else entrywise.copied(array, dtype)

    def copied(self, array: Any, dtype: DType, out: Any = None) -> Any:
        return entrywise.copied(array, dtype, out)

    def added(self, own: Any, other: Any) -> Any:
        return entrywise.apply("own + other", own.dtype, own, own=own, other=other)

    def _dense(self, array: Any) -> Any:
        return array if array.flags.c_contiguous else self.copied(array, array.dtype)

    def as_they_lie(self, array: Any, axes: list[int]) -> list[int]:
        return sorted(axes, key=lambda axis: -array.strides[axis])

    def reshaped(self, array: Any, shape: Shape) -> Any:
        runs, _ = merge_dimensions(array.shape, range(array.ndim), [array.strides])
        old, new = ({1, *itertools.accumulate(each, operator.mul)} for each in (runs, shape))
        return (array if old <= new else self._dense(array)).reshape(shape)

    def _full(self, shape: Shape, number: float, dtype: DType) -> Any:
        return entrywise.filled(launching.empty(shape, dtype), number)

    def as_array(self, operand: Any, dtype: DType) -> Any:
        is_number = isinstance(operand, float)
        return self._full((), operand, dtype) if is_number else self.cast(operand, dtype)

    def arange(self, count: int) -> Any:
        return self.counting((count,), _INDEX)

    def counting(self, shape: Shape, dtype: DType) -> Any:
        made = launching.empty(shape, dtype)
        _launch(f"og_count<{c_type(dtype)}>", made.size, [made], made.size)
        return made

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        wide = np.promote_types(array.dtype, np.float64)
        if how != "sum":
            return getattr(array, how)(axes, wide, keepdims=True).astype(array.dtype)
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(array.shape))
        return entrywise.apply("x", wide, launching.empty(shape, array.dtype), x=array)

    def _reals(self, array: Any) -> Any:
        """Dense, with the parts of complex numbers side by side along the last axis."""
        array = self._dense(array)
        return array.view(array.real.dtype) if array.dtype.kind == "c" else array

    def running(self, how: str, terms: Any, level: Any = None) -> Any:
        kind = "MAXIMA" if how == "cummax" else "SUMS" if level is None else "WEIGHED_SUMS"
        results, terms = launching.empty(terms.shape, terms.dtype), self._reals(terms)
        outer, length, inner = terms.shape
        gap = min(power_of_two_above(inner), WARP)
        lanes = min(power_of_two_above(divide_up(length, _RUN)), WARP // gap)
        tiles = divide_up(length, lanes * _RUN * _RUN)
        read = (terms, None if level is None else self._reals(level))

        def sweep(*written: Any) -> None:
            threads = divide_up(outer * tiles * inner, gap) * gap * lanes
            numbers = (*terms.shape, tiles, gap, how == "suffix_sum")
            instance = f"og_running<{_real(terms)}, OG_{kind}, {lanes}>"
            _launch(instance, threads, (*read, *written), *numbers)

        carried: Any = (None, None)
        if tiles > 1:
            totals, levels = (launching.empty((outer, tiles, inner), terms.dtype) for _ in "ab")
            sweep(None, totals, levels)
            forwards = how if how == "cummax" else "cumsum"
            carried = self.running(forwards, totals, None if level is None else levels), levels
        sweep(results, *carried)
        return results

    def row_numbers(self, rows: Any, count: int, index: Any, length: int) -> Any:
        # A sort takes half as long on 32 bits.
        dtype = np.dtype(np.int32) if count * length < 2**31 else _INDEX
        numbers, arrays = {"count": count, "length": length}, {"index": index}
        (numbers if isinstance(rows, int) else arrays)["rows"] = rows
        out = launching.empty(np.broadcast_shapes(np.shape(rows), index.shape), dtype)
        formula = "index >= 0 && index < length && rows < count ? rows * length + index"
        return entrywise.apply(f"{formula} : count * length", _INDEX, out, numbers, **arrays)

    def _fold_rows(self, kind: str, terms: Any, rows: Any, count: int) -> Any:
        by_columns = (
            terms.dtype.kind != "c" and not terms.flags.c_contiguous and terms.flags.f_contiguous
        )
        shape = (count, terms.shape[1])[:: -1 if by_columns else 1]
        table = (
            launching.zeros(shape, terms.dtype)
            if kind == "SUMS"
            else self._full(shape, -math.inf, terms.dtype)
        )
        if terms.size:
            targets, order = self._dense(rows), launching.empty(rows.shape, _INDEX)
            launching.submit(_sort, [order.data, targets.data], rows.dtype, rows.size)
            terms = terms if by_columns else self._reals(terms)
            _fold(kind, (terms, order, targets, table), terms.shape[1], count, by_columns)
        return table.T if by_columns else table

    add_rows = functools.partialmethod(_fold_rows, "SUMS")
    max_rows = functools.partialmethod(_fold_rows, "MAXIMA")

    def loop(
        self,
        step: Callable[..., Sequence[Any]],
        states: Sequence[Any],
        operands: Sequence[Any],
        axis: int,
        length: int,
        reverse: bool,
    ) -> Sequence[Any]:
        """Each step after the first writes straight to its place in the results."""
        histories: list[Any] = []
        for now, current in time_steps(operands, axis, length, reverse):
            given = [*states, *current]
            if histories:
                states = step(given, tuple([history[now] for history in histories]))
                continue
            first = step(given)
            histories = [launching.empty(replaced(x.shape, axis, length), x.dtype) for x in first]
            states = [
                self.copied(x, x.dtype, own[now]) for x, own in zip(first, histories, strict=True)
            ]
        return histories

    def joined(self, pieces: Sequence[Any], axis: int) -> Any:
        ends = [0, *itertools.accumulate(piece.shape[axis] for piece in pieces)]
        whole = launching.empty(replaced(pieces[0].shape, axis, ends[-1]), pieces[0].dtype)
        for piece, bounds in zip(pieces, itertools.pairwise(ends), strict=True):
            self.copied(piece, piece.dtype, whole[(*(slice(None),) * axis, slice(*bounds))])
        return whole

    def fresh(self, array: Any) -> Any:
        return self.copied(array, array.dtype)


CUDA = CudaArrays()
