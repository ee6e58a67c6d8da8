"""The operations that a program's `reduce` nodes stand for, in terms of any array library."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from opgen.runtime import record
from opgen.runtime.arguments import DType
from opgen.runtime.arrays import lookups
from opgen.runtime.arrays.library import ArrayLibrary, replaced
from opgen.runtime.frame import Frame
from opgen.runtime.planner import Shape, factor_shape, product_axes, product_shape

Step = Callable[[Sequence[Any]], Sequence[Any]]
"""From the states and operands of one step of a recurrence to the next states."""
OUTSIDE = {"load": math.nan, "padded": 0.0}
"""What each kind of load finds beyond its table's ends."""
RUNNING = ("cumsum", "suffix_sum", "cummax")
PRODUCTS = ("dot", "gated_dot", "steep_dot")
"""In the order in which products.h numbers their guards."""
_INDEX, _DIGIT = np.dtype(np.int64), 22


class Rows:
    """Operands and results have the frame's rank. A row is all that lies along some axes."""

    def __init__(
        self, library: ArrayLibrary, frame: Frame, rows: record.Rows, step: Step | None = None
    ) -> None:
        self._library, self._frame, self._rows, self._step = library, frame, rows, step
        self._loop, self._axes = frame.without(rows.over), frame.resolve(rows.axes)
        self._dtype = frame.compute

    def _array(self, operand: Any, dtype: DType) -> Any:
        """An operand may also be a number."""
        array = self._library.as_array(operand, dtype)
        return array if array.ndim else array.reshape((1,) * len(self._loop))

    def _terms(self, operand: Any) -> Any:
        return self._library.broadcast_to(self._array(operand, self._dtype), self._loop)

    @property
    def _axis(self) -> int:
        return self._frame.one_axis(self._rows.axes, self._loop)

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
        library, loop, terms = self._library, self._loop, list(map(self._terms, operands))
        order = library.as_they_lie(terms[0], list(range(len(loop))))
        extents, middle = [loop[axis] for axis in order], order.index(self._axis)
        shape = (math.prod(extents[:middle]), extents[middle], math.prod(extents[middle + 1 :]))
        arrays = (library.reshaped(library.permuted(each, order), shape) for each in terms)
        return library.ungrouped(library.running(how, *arrays), order, loop)

    cumsum = partialmethod(_running, "cumsum")
    suffix_sum = partialmethod(_running, "suffix_sum")
    cummax = partialmethod(_running, "cummax")

    def _moved(self, reverse: bool, term: Any, edge: Any) -> Any:
        """The entry before each, or after it. The first, or the last, gets `edge`."""
        terms, before = self._terms(term), (slice(None),) * self._axis
        edges = self._terms(edge)[(*before, slice(1))]
        rest = terms[(*before, slice(1, None) if reverse else slice(-1))]
        pieces = [rest, edges] if reverse else [edges, rest]
        return self._library.joined(pieces, self._axis)

    delay = partialmethod(_moved, False)
    advance = partialmethod(_moved, True)

    def _end(self, index: int, term: Any, edge: Any) -> Any:
        """Like `view`, it gives no array that shares its operand's memory."""
        before = (slice(None),) * self._axis
        if not self._loop[self._axis]:
            return self._library.fresh(self._array(edge, self._dtype))
        return self._library.fresh(self._terms(term)[(*before, slice(index, index + 1 or None))])

    last = partialmethod(_end, -1)
    earliest = partialmethod(_end, 0)

    def view(self, term: Any) -> Any:
        """The entries that lie along some axes, in that order along others."""
        frame, loop = self._frame, self._loop
        source, target = (
            [n for a in own for n in frame.resolve((a,))] for own in self._rows.renamed
        )
        rest = [axis for axis in range(len(loop)) if axis not in (*source, *target)]
        gained, lost = (
            [a for a in target if a not in source],
            [a for a in source if a not in target],
        )
        shape = tuple(
            frame.shape[a] if a in target else 1 if a in lost else n for a, n in enumerate(loop)
        )
        entries = self._library.permuted(
            self._library.fresh(self._terms(term)), rest + source + gained
        )
        return self._library.ungrouped(entries, rest + target + lost, shape)

    def _bits(self, lowest: int, integers: Any) -> Any:
        """As many of their bits, from the `lowest` up, as float32 holds. The last have the sign."""
        is_unsigned = getattr(integers.dtype, "kind", "") == "u" and integers.dtype.itemsize == 8
        digit = (integers if is_unsigned else self._library.cast(integers, _INDEX)) >> lowest
        digit = digit if lowest + _DIGIT > 64 else digit & (2**_DIGIT - 1)
        return self._library.cast(digit, self._dtype) * 2.0**lowest

    low_bits = partialmethod(_bits, 0)
    middle_bits = partialmethod(_bits, _DIGIT)
    high_bits = partialmethod(_bits, 2 * _DIGIT)

    def _indexed(self, indices: Sequence[Any]) -> dict[int, Any]:
        axes = (self._frame.one_axis((axis,)) for axis in self._rows.axes)
        reals = (getattr(index, "real", index) for index in indices)  # In a complex call, too.
        return {axis: self._array(i, _INDEX) for axis, i in zip(axes, reals, strict=True)}

    def looked_up(self, outside: float, table: Any, *indices: Any) -> Any:
        """The entries at an index for each axis, or `outside` where one is out of range."""
        at = self._indexed(indices)
        shape = tuple(self._frame.shape[a] if a in at else n for a, n in enumerate(table.shape))
        if not all(shape[axis] for axis in at):
            return self._terms(outside)
        table = self._library.broadcast_to(table, shape)
        return lookups.load(self._library, table, at, self._dtype, outside)

    load = partialmethod(looked_up, OUTSIDE["load"])
    padded = partialmethod(looked_up, OUTSIDE["padded"])

    def scatter(self, term: Any, *operands: Any) -> Any:
        """Adds each term to its place in a table of zeros, unless that is out of range. More terms
        and their indices may follow the first's."""
        shape, count = self._frame.without(self._rows.onto), len(self._rows.axes)
        indices, others = self._indexed(operands[:count]), operands[count:]
        table = lookups.scatter(
            self._library, self._terms(term), indices, shape, self._library.add_rows
        )
        return self._library.added(table, self.scatter(*others)) if others else table

    def scatter_max(self, term: Any, *indices: Any) -> Any:
        """The largest term at each place of a table, or -inf."""
        library, shape = self._library, self._frame.without(self._rows.onto)
        return lookups.scatter(
            library, self._terms(term), self._indexed(indices), shape, library.max_rows
        )

    @property
    def step_axes(self) -> list[Shape]:
        """The axes of each operand of `scan`, and then of each of its results."""
        step, frame = self._rows.step, self._frame
        assert step is not None
        gone = [frame.resolve(tuple(step.like[name])) for name in step.seeds]
        states = gone[: len(step.outputs)]
        gone = [*((*own, self._axis) for own in states), *gone[len(states) :], *states]
        return [tuple(a for a in range(len(frame.shape)) if a not in own) for own in gone]

    def scan(self, *operands: Any) -> Sequence[Any]:
        """From the initial states, and then what the steps read, to the states at every step."""
        step, frame, axis = self._rows.step, self._frame, self._axis
        assert step is not None and self._step is not None
        count, arrays = len(step.outputs), []
        for number, (name, operand) in enumerate(zip(step.seeds, operands, strict=True)):
            shape, is_wide = frame.place(step.like[name]).aligned, step.kinds.get(name) == "wide"
            array = self._array(operand, np.dtype(np.float64) if is_wide else self._dtype)
            shape = replaced(shape, axis, 1) if number < count else shape
            arrays.append(self._library.broadcast_to(array, shape))
        # At some ranks a number means an axis that the states have lost, which is one step long.
        length = frame.place(step.like[step.seeds[0]]).aligned[axis]
        states, given = arrays[:count], arrays[count:]
        if not length:
            return [self._library.broadcast_to(s, replaced(s.shape, axis, 0)) for s in states]
        return self._library.loop(self._step, states, given, axis, length, self._rows.reverse)

    def _contract(self, guard: str, left: Any, right: Any) -> Any:
        library, loop, summed = self._library, self._loop, list(self._axes)
        a, b = self._array(left, self._dtype), self._array(right, self._dtype)
        stack, rows, columns = product_axes(a.shape, b.shape, summed)
        shape = product_shape(a.shape, b.shape, summed)

        def matrices(array: Any, first: list[int], second: list[int], unit: list[int]) -> Any:
            own = factor_shape(array.shape, loop, summed)
            moved = library.permuted(
                library.broadcast_to(array, own), stack + first + second + unit
            )
            sizes = (math.prod(own[axis] for axis in axes) for axes in (first, second))
            return library.reshaped(moved, (*(own[axis] for axis in stack), *sizes))

        a, b = matrices(a, rows, summed, columns), matrices(b, summed, columns, rows)
        if guard:
            found = library.guarded_matmul(a, b, self._dtype, steep=guard == "steep")
        else:
            found = library.matmul(a, b)
        return library.ungrouped(found, stack + rows + columns + summed, shape)

    dot = partialmethod(_contract, "")
    gated_dot = partialmethod(_contract, "gated")
    steep_dot = partialmethod(_contract, "steep")
