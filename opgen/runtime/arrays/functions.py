"""The functions along axes that a module's NumPy code calls, for any array library.

The runtime binds `np` and `rt` to these. Those that have NumPy's names mean what NumPy's do, but
sum in float64 and in blocks, and take every library's arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from opgen.runtime import record
from opgen.runtime.arguments import DType
from opgen.runtime.arrays.library import ArrayLibrary, replaced
from opgen.runtime.arrays.rows import Rows, Step
from opgen.runtime.frame import Frame
from opgen.runtime.planner import Shape

_PRODUCTS = {"": "dot", "left": "gated_dot", "both": "steep_dot"}


class Along(tuple[int, ...]):
    """The numbers of some axes of a frame, with the methods of `Rows` along them.

    Code whose axes depend on the call gets these, and arrays that have the frame's rank.
    """

    frame: Frame
    rows: Rows
    adapted: Callable[[Any], Any]

    def __getattr__(self, how: str) -> Any:
        return self.adapted(getattr(self.rows, how))


def along(
    library: ArrayLibrary,
    frame: Frame,
    rows: record.Rows,
    step: Step | None,
    adapted: Callable[[Any], Any] = lambda method: method,
) -> Along:
    found = Along(frame.resolve(rows.axes))
    found.frame, found.rows, found.adapted = frame, Rows(library, frame, rows, step), adapted
    return found


class _Numbered(Frame):
    """A frame that is only a shape."""

    def __init__(self, shape: Sequence[int], compute: DType) -> None:
        self.shape, self.compute = tuple(shape), compute

    def resolve(self, axes: Any) -> Shape:
        return tuple(sorted(axes))


class Functions:
    """With no `dtype`, each computes in that of its first operand."""

    def __init__(self, library: ArrayLibrary, dtype: DType | None = None) -> None:
        self._library, self._dtype = library, dtype

    def _rows(self, like: Any, shape: Sequence[int], axes: Any, **rest: Any) -> Rows:
        dtype = np.result_type(like, np.float32) if self._dtype is None else self._dtype
        return Rows(self._library, _Numbered(shape, dtype), record.Rows(tuple(axes), **rest))

    def _array(self, operand: Any) -> Any:
        """A Python float takes the compute type. Indices and conditions keep theirs."""
        is_number = isinstance(operand, int | float | complex | np.generic | np.ndarray)
        if not is_number or np.ndim(operand):
            return operand
        is_weak = type(operand) in (float, complex) and self._dtype is not None
        dtype: Any = self._dtype if is_weak else np.result_type(operand)
        return self._library.as_array(operand, dtype)

    def _along(self, how: str, *operands: Any, axis: Any = None, keepdims: bool = False) -> Any:
        if isinstance(axis, Along):
            return getattr(axis.rows, how)(*operands)
        first = operands[0] if how.endswith("_bits") else self._array(operands[0])
        rank = first.ndim
        given = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        axes = [number % rank for number in given]
        found = getattr(self._rows(first, first.shape, axes), how)(first, *operands[1:])
        if how not in ("sum", "prod", "max", "min", "last", "earliest") or keepdims:
            return found
        shape = tuple(1 if n in axes else extent for n, extent in enumerate(first.shape))
        kept = tuple(extent for n, extent in enumerate(shape) if n not in axes)
        return self._library.broadcast_to(found, shape).reshape(kept)

    sum = partialmethod(_along, "sum")
    prod = partialmethod(_along, "prod")
    max = partialmethod(_along, "max")
    min = partialmethod(_along, "min")
    # `Rows` describes these.
    cumsum = partialmethod(_along, "cumsum")
    suffix_sum = partialmethod(_along, "suffix_sum")
    cummax = partialmethod(_along, "cummax")
    delay = partialmethod(_along, "delay")
    advance = partialmethod(_along, "advance")
    last = partialmethod(_along, "last")
    earliest = partialmethod(_along, "earliest")
    low_bits = partialmethod(_along, "low_bits")
    middle_bits = partialmethod(_along, "middle_bits")
    high_bits = partialmethod(_along, "high_bits")

    def broadcast_to(self, array: Any, shape: Shape) -> Any:
        return self._library.broadcast_to(self._array(array), shape)

    def repeat(self, array: Any, count: int, axis: int) -> Any:
        """Along an axis of length 1."""
        shape = replaced(tuple(array.shape), axis % array.ndim, count)
        is_number = type(array) is np.ndarray and array.size == 1
        return self.broadcast_to(array.reshape(()) if is_number else array, shape)

    def roll(self, array: Any, shift: int, axis: int) -> Any:
        before, length = (slice(None),) * (axis % array.ndim), array.shape[axis]
        cut = -shift % length if length else 0
        pieces = [array[(*before, slice(cut, None))], array[(*before, slice(cut))]]
        return self._library.function("concatenate")(pieces, axis)

    def einsum(self, spec: str, *operands: Any, optimize: bool = True, zero_wins: str = "") -> Any:
        """Of one operand or two. A 0 on the side that `zero_wins` wins against inf and NaN."""
        *terms, result = spec.replace("...", ".").replace("->", ",").split(",")
        pairs = list(zip(terms, operands, strict=True))
        width = next((x.ndim - len(term) + 1 for term, x in pairs if "." in term), 0)
        dots = "".join(chr(0x100 + n) for n in range(width))
        *terms, result = (term.replace(".", dots) for term in (*terms, result))
        letters, aligned = list(dict.fromkeys(result + "".join(terms))), []
        lengths: dict[str, int] = {}
        for term, array in zip(terms, operands, strict=True):
            own = dict(zip(term, array.shape, strict=True))
            in_order = self._library.permuted(array, [term.index(a) for a in letters if a in own])
            aligned.append(in_order.reshape(tuple(own.get(a, 1) for a in letters)))
            lengths |= own
        shape, summed = [lengths[a] for a in letters], range(len(result), len(letters))
        if len(operands) == 1 and not summed:
            return aligned[0]
        how = "sum" if len(operands) == 1 else _PRODUCTS[zero_wins]
        found = getattr(self._rows(operands[0], shape, summed), how)(*aligned)
        return found.reshape(tuple(shape[: len(result)]))

    def take(self, table: Any, key: Any, outside: float = math.nan) -> Any:
        """`table[key]`, with `outside` beyond the ends. No index counts from the end."""
        items = _spelt_out(key, table.ndim)
        if not all(isinstance(item, slice) for item in items.values()):
            return self._gathered(table, items, outside)
        for axis, part in items.items():
            step = part.step or 1
            if 0 <= part.start <= part.stop < table.shape[axis] + step:
                table = table[(*(slice(None),) * axis, part)]
            else:
                places = self._library.arange((part.stop - part.start) // step) * step
                # A start that is further out would only overflow.
                start = min(max(part.start, part.start - part.stop), table.shape[axis])
                table = self._gathered(table, {axis: places + start}, outside)
        return table

    def _gathered(self, table: Any, items: dict[int, Any], outside: float) -> Any:
        first, own = min(items), tuple(table.shape)
        lookups, indices = _aligned(items, first, len(own) - first)
        shape = (*own[:first], *lookups, *own[first:])
        axes = [axis + len(lookups) for axis in items]
        spaced = table.reshape((*own[:first], *(1,) * len(lookups), *own[first:]))
        rows = self._rows(table, shape, axes, over=tuple(axes))
        found = rows.looked_up(outside, spaced, *indices)
        return found.reshape((*own[:first], *lookups, *own[first + len(items) :]))

    def _scattered(self, how: str, terms: Any, key: Any, *lengths: int) -> Any:
        """`np.add.at(table, key, terms)` on a table of zeros, which has `lengths` along the axes
        of the indices, or `np.maximum.at` on one of -inf. An index out of range changes nothing."""
        depth = max(getattr(item, "ndim", 0) for item in (key if type(key) is tuple else [key]))
        items, own = _spelt_out(key, terms.ndim - depth + len(lengths)), tuple(terms.shape)
        first = min(items)
        before, after = own[: first + depth], own[first + depth :]
        _, indices = _aligned(items, first, len(lengths) + len(after))
        axes = tuple(range(len(before), len(before) + len(lengths)))
        rows = self._rows(
            terms, (*before, *lengths, *after), axes, over=axes, onto=range(first, first + depth)
        )
        spaced = terms.reshape((*before, *(1,) * len(lengths), *after))
        return getattr(rows, how)(spaced, *indices).reshape((*own[:first], *lengths, *after))

    add_at = partialmethod(_scattered, "scatter")
    max_at = partialmethod(_scattered, "scatter_max")

    def scan(self, step: Along, *operands: Any) -> list[Any]:
        """The states at every step of a recurrence, from the initial ones and what `step` reads."""
        kept = step.rows.step_axes
        pairs = zip(operands, kept, strict=False)
        given = (x if np.isscalar(x) else self.in_frame(step.frame, x, own) for x, own in pairs)
        return list(map(self.own_part, step.rows.scan(*given), kept[len(operands) :]))

    def in_frame(self, frame: Frame, array: Any, axes: Shape) -> Any:
        """A number, or an array that has the last of these axes of the frame, with all of them."""
        array = self._array(array)
        extents = dict(zip(axes[len(axes) - array.ndim :], array.shape, strict=True))
        order = sorted(range(array.ndim), key=list(extents).__getitem__)
        in_order = self._library.permuted(array, order)
        return in_order.reshape(tuple(extents.get(axis, 1) for axis in range(len(frame.shape))))

    def own_part(self, array: Any, axes: Shape) -> Any:
        """The inverse of `in_frame`."""
        in_order = array.reshape(tuple(array.shape[axis] for axis in sorted(axes)))
        return self._library.permuted(in_order, list(map(sorted(axes).index, axes)))


def _spelt_out(key: Any, rank: int) -> dict[int, Any]:
    """The items of a key that are not `:`, by the numbers of their axes."""
    found, key = {}, key if type(key) is tuple else (key,)
    skipped = 0
    for place, item in enumerate(key):
        if item is ...:
            skipped = rank - len(key)
        elif not isinstance(item, slice) or item.stop is not None:
            found[place + skipped] = item
    return found


def _aligned(items: dict[int, Any], before: int, after: int) -> tuple[Shape, list[Any]]:
    """The shape that indices broadcast to, and each with so many more axes on either side."""
    shapes = [tuple(getattr(index, "shape", ())) for index in items.values()]
    shapes = [(1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes]
    whole = tuple(next((n for n in each if n != 1), 1) for each in zip(*shapes, strict=True))
    return whole, [
        index.reshape((*(1,) * before, *shape, *(1,) * after))
        if shape and hasattr(index, "shape")
        else index
        for index, shape in zip(items.values(), shapes, strict=True)
    ]


NAMES = frozenset(name for name in vars(Functions) if not name.startswith("_"))
