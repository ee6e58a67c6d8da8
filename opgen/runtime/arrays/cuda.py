"""CuPy as an array library, with the kernels of `arrays.cuh`. Nothing waits for the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.cuda.headers import OPTIONS
from opgen.runtime.cuda.tiling import WARP, power_of_two_above
from opgen.runtime.folders import template
from opgen.runtime.planner import Shape

_BLOCK, _RUN = 256, 8  # As in arrays.cuh.


@functools.cache
def _module(cupy: Any, instance: str) -> Any:
    code = template("cuda/arrays.cuh")
    return cupy.RawModule(code=code, options=OPTIONS, name_expressions=[instance])


class CudaArrays(ArrayLibrary):
    def __init__(self, cupy: Any) -> None:
        self.xp = cupy

    def permuted(self, array: Any, order: Sequence[int]) -> Any:
        return array.transpose(order)

    def as_array(self, operand: Any, dtype: DType) -> Any:
        if isinstance(operand, float):
            return self.xp.full((), operand, dtype)
        return self.cast(operand, dtype)

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        wide = np.promote_types(array.dtype, np.float64)
        return getattr(array, how)(axes, wide, keepdims=True).astype(array.dtype)

    def _launch(self, kernel: str, options: str, threads: int, *arguments: Any) -> None:
        """The kernel computes in the type of its first argument."""
        real = "double" if arguments[0].itemsize == 8 else "float"
        instance = f"{kernel}<{real}{options}>"
        typed = tuple(np.int64(each) if type(each) is int else each for each in arguments)
        if threads:
            function = _module(self.xp, instance).get_function(instance)
            function((-(-threads // _BLOCK),), (_BLOCK,), typed)

    def _reals(self, array: Any) -> Any:
        """Dense, with the parts of complex numbers side by side along the last axis."""
        array = self.xp.ascontiguousarray(array)
        return array.view(array.real.dtype) if array.dtype.kind == "c" else array

    def running(self, how: str, terms: Any, level: Any = None) -> Any:
        kind = "MAXIMA" if how == "cummax" else "SUMS" if level is None else "WEIGHED_SUMS"
        results, terms = self.xp.empty(terms.shape, terms.dtype), self._reals(terms)
        outer, length, inner = terms.shape
        gap = min(power_of_two_above(inner), WARP)
        lanes = min(power_of_two_above(-(-length // _RUN)), _BLOCK // gap)
        tiles = -(-length // (lanes * _RUN))
        arrays = (terms, 0 if level is None else self._reals(level))

        def sweep(*written: Any) -> None:
            threads = -(-outer * tiles * inner // gap) * gap * lanes
            layout = (tiles, np.int32(lanes), np.int32(gap), np.bool_(how == "suffix_sum"))
            self._launch(
                "og_running", f", OG_{kind}", threads, *arrays, *written, *terms.shape, *layout
            )

        carried: Any = (0, 0)
        if tiles > 1:
            totals, levels = self.xp.empty((2, outer, tiles, inner), terms.dtype)
            sweep(0, totals, levels)
            forwards = how if how == "cummax" else "cumsum"
            carried = self.running(forwards, totals, None if level is None else levels), levels
        sweep(results, *carried)
        return results

    def add_rows(self, terms: Any, rows: Any, count: int) -> Any:
        return self._fold_rows(
            "SUMS", terms, rows, self.xp.zeros((count, terms.shape[1]), terms.dtype)
        )

    def max_rows(self, terms: Any, rows: Any, count: int) -> Any:
        lowest = self.xp.full((count, terms.shape[1]), -math.inf, terms.dtype)
        return self._fold_rows("MAXIMA", terms, rows, lowest)

    def _fold_rows(self, kind: str, terms: Any, rows: Any, table: Any) -> Any:
        terms, order = self._reals(terms), self.xp.argsort(rows)
        arrays = (terms, order, rows[order], table)
        self._launch("og_fold_rows", f", OG_{kind}", terms.size, *arrays, *terms.shape, len(table))
        return table

    def guarded_matmul(self, a: Any, b: Any, dtype: DType, *, steep: bool) -> Any:
        if dtype.kind == "c":
            return super().guarded_matmul(a, b, dtype, steep=steep)
        (a, a_steps), (b, b_steps) = self._matrices(a), self._matrices(b)
        products = self.xp.ascontiguousarray(a @ b)
        sizes = (math.prod(a.shape[:-2]), *a.shape[-2:], b.shape[-1], *a_steps, *b_steps)
        self._launch("og_mend_products", "", products.size, a, b, products, *sizes, np.bool_(steep))
        return products

    def _matrices(self, stack: Any) -> tuple[Any, Shape]:
        """Dense, by rows or by columns, and the entries from row to row and column to column."""
        if stack.swapaxes(-1, -2).flags.c_contiguous:
            return stack, (1, stack.shape[-2])
        return self.xp.ascontiguousarray(stack), (stack.shape[-1], 1)
