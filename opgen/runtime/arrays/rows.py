"""The operations that a program's `reduce` nodes stand for, in terms of any array library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.planner import Shape

_INDEX = np.dtype(np.int64)


class Rows:
    """Operands and results have the frame's rank. A row is all that lies along `axes` of `loop`."""

    def __init__(
        self, library: ArrayLibrary, op: str, loop: Shape, axes: Shape, dtype: DType
    ) -> None:
        self._library, self._op = library, op
        self._loop, self._axes, self._dtype = loop, axes, dtype

    def _array(self, operand: Any, dtype: DType) -> Any:
        """An operand may also be a number."""
        array = self._library.cast(operand, dtype)
        return array if array.ndim else array.reshape((1,) * len(self._loop))

    def _terms(self, operand: Any) -> Any:
        return self._library.broadcast_to(self._array(operand, self._dtype), self._loop)

    def _one_axis(self, what: str) -> int:
        if len(self._axes) != 1:
            raise ValueError(f"{self._op}: {what} needs exactly one axis, but got {self._axes}")
        return self._axes[0]

    def _reduce(self, how: str, term: Any) -> Any:
        terms = self._terms(term)
        return self._library.reduce(how, terms, self._axes) if self._axes else terms

    sum = partialmethod(_reduce, "sum")
    prod = partialmethod(_reduce, "prod")
    max = partialmethod(_reduce, "max")
    min = partialmethod(_reduce, "min")

    def _running(self, how: str, *operands: Any) -> Any:
        """The operands are the terms, then for a sum perhaps their levels m.

        `cumsum` adds the terms up to each entry, and `suffix_sum` those from it on. With levels, a
        term is weighed by exp(min(m[earlier] - m[later], 0)), so nothing overflows.
        """
        loop, axis = self._loop, self._one_axis("cumsum")
        shape = (math.prod(loop[:axis]), loop[axis], math.prod(loop[axis + 1 :]))
        arrays = (self._terms(operand).reshape(shape) for operand in operands)
        return self._library.running(how, *arrays).reshape(loop)

    cumsum = partialmethod(_running, "cumsum")
    suffix_sum = partialmethod(_running, "suffix_sum")
    cummax = partialmethod(_running, "cummax")

    def load(self, table: Any, index: Any) -> Any:
        """The entries at `index` along the one axis, or NaN where that is out of range.

        It reads no other entry, so the table is converted only once they are taken.
        """
        library, axis = self._library, self._one_axis("pick")
        length, index = self._loop[axis], self._array(index, _INDEX)
        table = library.broadcast_to(table, _replaced(table.shape, axis, length))
        if not length:
            nowhere = self._array(math.nan, self._dtype)
            return library.broadcast_to(nowhere, _replaced(self._loop, axis, 1))
        keyed = [a for a, extent in enumerate(index.shape) if extent != 1]
        order = [*keyed, axis, *(a for a in range(table.ndim) if a != axis and a not in keyed)]
        table, index = library.permuted(table, order), library.permuted(index, order)
        lookups = index.shape[: len(keyed)]
        grids = [self._grid(table.shape[n], n, len(keyed) + 1) for n in range(len(keyed))]

        def taken(at: Any) -> Any:
            return library.cast(table[(*grids, at.reshape((*lookups, 1)))], self._dtype)

        valid, where = (index >= 0) & (index < length), library.xp.where
        found = library.branch(
            valid,
            lambda: taken(index),
            lambda: where(valid, taken(where(valid, index, 0)), math.nan),
        )
        return library.permuted(found, _inverse(order))

    def scatter(self, term: Any, index: Any, position: Any) -> Any:
        """The sum of `where(position == index, term, 0)`, at the cost of its terms that count."""
        library, loop, index = self._library, self._loop, self._array(index, _INDEX)
        along = [a for a, extent in enumerate(position.shape) if extent != 1]
        if not along or along[0] in self._axes:
            return self.sum(library.xp.where(position == index, self._array(term, self._dtype), 0))
        (axis,), summed = along, list(self._axes)
        keyed = [a for a, extent in enumerate(index.shape) if extent != 1 and a not in summed]
        rest = [a for a in range(len(loop)) if a not in (*keyed, *summed, axis)]
        order, length = [*keyed, *summed, axis, *rest], loop[axis]
        tables, lookups, width = (self._count(axes) for axes in (keyed, summed, rest))
        terms = library.broadcast_to(self._array(term, self._dtype), _replaced(loop, axis, 1))
        index = library.broadcast_to(index, self._only([*keyed, *summed]))
        index = library.permuted(index, order).reshape(tables, lookups)
        rows = index + self._grid(tables, 0, 2) * length
        rows = library.xp.where((index >= 0) & (index < length), rows, tables * length)
        terms = library.permuted(terms, order).reshape(tables * lookups, width)
        sums = library.add_rows(terms, rows.reshape(tables * lookups), tables * length)
        return self._ungrouped(sums, order, self._only([*keyed, axis, *rest]))

    def _contract(self, guard: str, left: Any, right: Any) -> Any:
        library, loop, summed = self._library, self._loop, list(self._axes)
        a, b = self._array(left, self._dtype), self._array(right, self._dtype)
        free = [axis for axis in range(len(loop)) if axis not in summed]
        rows = [axis for axis in free if b.shape[axis] == 1]
        columns = [axis for axis in free if a.shape[axis] == 1 and axis not in rows]
        stack = [axis for axis in free if axis not in (*rows, *columns)]
        pairs = enumerate(zip(a.shape, b.shape, strict=True))
        shape = tuple(1 if axis in summed else m if n == 1 else n for axis, (m, n) in pairs)

        def matrices(array: Any, first: list[int], second: list[int], unit: list[int]) -> Any:
            own = tuple(loop[axis] if axis in summed else n for axis, n in enumerate(array.shape))
            moved = library.permuted(
                library.broadcast_to(array, own), stack + first + second + unit
            )
            sizes = (math.prod(own[axis] for axis in axes) for axes in (first, second))
            return moved.reshape((*(own[axis] for axis in stack), *sizes))

        a, b = matrices(a, rows, summed, columns), matrices(b, summed, columns, rows)
        if guard:
            found = library.guarded_matmul(a, b, self._dtype, steep=guard == "steep")
        else:
            found = library.matmul(a, b)
        return self._ungrouped(found, stack + rows + columns + summed, shape)

    dot = partialmethod(_contract, "")
    gated_dot = partialmethod(_contract, "gated")
    steep_dot = partialmethod(_contract, "steep")

    def _count(self, axes: Sequence[int]) -> int:
        return math.prod(self._loop[axis] for axis in axes)

    def _only(self, axes: Sequence[int]) -> Shape:
        return tuple(extent if axis in axes else 1 for axis, extent in enumerate(self._loop))

    def _grid(self, length: int, axis: int, rank: int) -> Any:
        return self._library.arange(length).reshape(_replaced((1,) * rank, axis, length))

    def _ungrouped(self, array: Any, order: Sequence[int], shape: Shape) -> Any:
        """`array`, whose entries run along the frame's axes in `order`, with that `shape`."""
        split = array.reshape(tuple(shape[axis] for axis in order))
        return self._library.permuted(split, _inverse(order))


def _replaced(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
