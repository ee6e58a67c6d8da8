"""What `Rows` needs of an array library, with defaults that never branch on an array's entries."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opgen.runtime.arguments import DType
from opgen.runtime.planner import Layout, Shape


def replaced(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def time_steps(
    operands: Sequence[Any], axis: int, length: int, reverse: bool
) -> Iterator[tuple[tuple[slice, ...], list[Any]]]:
    """The index of each step along `axis`, and the operands there."""
    for time in range(length)[:: -1 if reverse else 1]:
        now = (*(slice(None),) * axis, slice(time, time + 1))
        yield now, [x if x.shape[axis] == 1 else x[now] for x in operands]


class ArrayLibrary:
    xp: Any

    def function(self, name: str) -> Callable[..., Any]:
        """By its name in NumPy."""
        return getattr(self.xp, name)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.astype(dtype, copy=False)

    def as_array(self, operand: Any, dtype: DType) -> Any:
        """An array, or a number."""
        return self.cast(operand, dtype)

    def broadcast_to(self, array: Any, shape: Shape) -> Any:
        return array if array.shape == shape else self.xp.broadcast_to(array, shape)

    def as_they_lie(self, array: Any, axes: list[int]) -> list[int]:
        """Some of its axes, in the order that needs no copy."""
        return axes

    def reshaped(self, array: Any, shape: Shape) -> Any:
        return array.reshape(shape)

    def laid_out(self, layout: Layout) -> Any:
        """A new array. For NumPy and CuPy only."""
        return self.xp.ndarray(layout.shape, layout.dtype, strides=layout.strides)

    def copied(self, array: Any, dtype: DType, out: Any = None) -> Any:
        """In C order, or into `out`. For NumPy's and CuPy's arrays only."""
        out = self.xp.empty(array.shape, dtype) if out is None else out
        out[...] = array
        return out

    def fresh(self, array: Any) -> Any:
        """With memory of its own."""
        return array * 1

    def joined(self, pieces: Sequence[Any], axis: int) -> Any:
        return self.function("concatenate")(pieces, axis)

    def added(self, own: Any, other: Any) -> Any:
        """It may write to the first."""
        return own + other

    def counting(self, shape: Shape, dtype: DType) -> Any:
        """0, 1, 2, ... in C order. As bools, whether each entry is the first."""
        numbers = self.arange(math.prod(shape)).reshape(shape)
        return numbers == 0 if dtype.kind == "b" else self.cast(numbers, dtype)

    def row_numbers(self, rows: Any, count: int, index: Any, length: int) -> Any:
        """Those of a table with one more indexed axis. A number of `count`, now times `length`,
        is out of range."""
        is_inside = (index >= 0) & (index < length) & (rows < count)
        own = rows * length + self.xp.where(is_inside, index, 0)
        return self.xp.where(is_inside, own, count * length)

    def permuted(self, array: Any, order: Sequence[int]) -> Any:
        if list(order) == sorted(order):
            return array
        return self.function("moveaxis")(array, tuple(order), tuple(range(len(order))))

    def ungrouped(self, array: Any, order: Sequence[int], shape: Shape) -> Any:
        """`array`, whose entries run along the axes in `order`, with that `shape`."""
        split = self.reshaped(array, tuple(shape[axis] for axis in order))
        return self.permuted(split, sorted(range(len(order)), key=order.__getitem__))

    def arange(self, count: int) -> Any:
        return self.xp.arange(count)

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        """The sum, prod, max or min along some axes, which it keeps."""
        raise NotImplementedError

    def add_rows(self, terms: Any, rows: Any, count: int) -> Any:
        """`count` rows, in which `terms[n]` is added to `rows[n]`. A row of `count` is dropped."""
        raise NotImplementedError

    def max_rows(self, terms: Any, rows: Any, count: int) -> Any:
        """Like `add_rows`, with maxima that start at -inf. NaN wins."""
        raise NotImplementedError

    def matmul(self, a: Any, b: Any) -> Any:
        return a @ b

    def branch(self, condition: Any, quick: Callable[[], Any], general: Callable[[], Any]) -> Any:
        """`general()`, which equals `quick()` if the array `condition` holds everywhere."""
        return general()

    def loop(
        self,
        step: Callable[[Sequence[Any]], Sequence[Any]],
        states: Sequence[Any],
        operands: Sequence[Any],
        axis: int,
        length: int,
        reverse: bool,
    ) -> Sequence[Any]:
        """The states after every step. An operand with one entry along `axis` serves them all."""
        history = []
        for _, given in time_steps(operands, axis, length, reverse):
            states = step([*states, *given])
            history.append(states)
        return [
            self.joined(each, axis) for each in zip(*history[:: -1 if reverse else 1], strict=True)
        ]

    def running(self, how: str, terms: Any, level: Any = None) -> Any:
        """Along the middle of three axes. Each round doubles the reach of every entry, so errors
        grow as in a pairwise sum."""
        xp = self.xp
        if how == "suffix_sum":
            mirrored = None if level is None else -xp.flip(level, (1,))
            return xp.flip(self.running("cumsum", xp.flip(terms, (1,)), mirrored), (1,))
        for step in (2**power for power in range(max(terms.shape[1] - 1, 0).bit_length())):
            earlier, later = terms[:, :-step], terms[:, step:]
            if level is not None:
                earlier = earlier * xp.exp((level[:, :-step] - level[:, step:]).clip(max=0))
            joined = xp.maximum(later, earlier) if how == "cummax" else later + earlier
            terms = self.joined([terms[:, :step], joined], 1)
        return terms

    def guarded_matmul(self, a: Any, b: Any, dtype: DType, *, steep: bool) -> Any:
        """`a @ b`, in which a 0 of `a` wins against inf and NaN. If `steep`, one of `b` wins too,
        against inf."""
        xp = self.xp

        def product(left: Any, right: Any) -> Any:
            return self.matmul(self.cast(left, dtype), self.cast(right, dtype))

        def general() -> Any:
            finite_a, finite_b = xp.isfinite(a), xp.isfinite(b)
            finite = product(xp.where(finite_a, a, 0), xp.where(finite_b, b, 0))
            # Count the terms that are not finite, and see whether all are one infinity.
            lost = xp.isnan(a) if steep else ~finite_a
            count = product(a != 0, ~finite_b) + self.cast(lost, dtype).sum(-1)[..., None]
            if steep:
                count = count + product(xp.isinf(a), b != 0)
            if dtype.kind == "c":
                return xp.where(count == 0, finite, math.nan)
            sign_a, sign_b = (self.cast(x > 0, dtype) - self.cast(x < 0, dtype) for x in (a, b))
            signed = product(sign_a, sign_b * xp.isinf(b)) + product(sign_a * xp.isinf(a), sign_b)
            return xp.where(
                count == 0, finite, xp.where(abs(signed) == count, signed, 0) * math.inf
            )

        is_plain = xp.isfinite(b).all() & xp.isfinite(a).all() if steep else xp.isfinite(b).all()
        return self.branch(is_plain, lambda: self.matmul(a, b), general)
