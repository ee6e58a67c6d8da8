"""The blocks of a phase, less the pairs of positions that a mask rules out."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import reference
from opgen.runtime.blocks.phases import Phase
from opgen.runtime.blocks.work import Arrays
from opgen.runtime.frame import Frame, Part, Place
from opgen.runtime.planner import Shape, divide_up
from opgen.runtime.record import Axes, First, Position

_STEP = 64  # The widths of narrowed blocks are multiples of this, and so are few.
_WIDTH_BITS = 4


class Window(Part):
    """A box of a frame, in which every array has the frame's rank."""

    def __init__(self, whole: Frame, shape: Shape, start: Mapping[int, int] | None = None) -> None:
        super().__init__(whole, shape)
        self._start = start or {}
        self.places = {name: self.part(place) for name, place in whole.places.items()}

    def part(self, place: Place) -> Place:
        aligned = tuple(map(min, place.aligned, self.shape))
        return Place(aligned, tuple(range(len(aligned))), place.dtype)

    def one_axis(self, axes: Axes, loop: Shape | None = None) -> int:
        is_one = len(numbers := self.resolve(axes)) == 1
        return numbers[0] if is_one else self._whole.one_axis(axes)

    def constant(self, constant: Position | First, xp: Any) -> Any:
        start = self._start.get(self.one_axis(constant.axes), 0)
        return super().constant(constant, xp) + start


class Blocks(NamedTuple):
    axes: Shape
    starts: Any
    """A row for each block, with a column for each of `axes`."""
    extents: Any

    def shape(self, frame: Shape, extents: Shape) -> Shape:
        """No step of a phase spans an empty axis, so its arrays all have one entry there."""
        own = dict(zip(self.axes, extents, strict=True))
        return tuple(own.get(axis, max(extent, 1)) for axis, extent in enumerate(frame))


class Grid:
    def __init__(self, phase: Phase, arrays: Arrays) -> None:
        self._phase, self._frame, self._mask = phase, arrays.frame, arrays.program.mask
        self.masked = phase.masked_axes(arrays)
        self.axes = tuple(dict.fromkeys((*phase.sizes, *self.masked)))

    def key(self, params: Mapping[str, Any]) -> tuple[Any, ...]:
        """The params on which the blocks depend."""
        read = self._mask.program.arguments if self._mask and self.masked else ()
        return tuple(params.get(name) for name in read)

    def blocks(self, params: Mapping[str, Any]) -> Blocks:
        sizes = self._phase.sizes
        groups = [[{a: piece} for piece in self._pieces(a)] for a in sizes if a not in self.masked]
        groups += [self._live_pieces(params)] if self.masked else []
        boxes = [
            [piece for axis in self.axes for part in parts if (piece := part.get(axis))]
            for parts in itertools.product(*groups)
        ]
        table = np.array(boxes, np.int64).reshape(len(boxes), len(self.axes), 2)
        return Blocks(self.axes, table[..., 0], table[..., 1])

    def _pieces(self, axis: int) -> list[tuple[int, int]]:
        length = self._frame.shape[axis]
        size = self._phase.sizes.get(axis, length)
        return [(start, min(size, length - start)) for start in range(0, length, size)]

    def _live_pieces(self, params: Mapping[str, Any]) -> list[dict[int, tuple[int, int]]]:
        (rows, columns), frame, found = self.masked, self._frame, []
        assert self._mask is not None
        for top, height in self._pieces(rows):
            shape = tuple(height if a == rows else n for a, n in enumerate(frame.shape))
            window = Window(frame, shape, {rows: top})
            live = reference.evaluate(self._mask.program, window, params, {}, ("live",))["live"]
            live = np.flatnonzero(live.any(rows))
            for left, width in self._pieces(columns):
                first, end = np.searchsorted(live, [left, left + width])
                if first < end:
                    piece = _covering(int(live[first]), int(live[end - 1]), left, width)
                elif columns in self._phase.sizes:
                    continue
                else:  # Its rows still need their results.
                    piece = _covering(left, left, left, width)
                found.append({rows: (top, height), columns: piece})
        return found


def _covering(first: int, last: int, left: int, most: int) -> tuple[int, int]:
    """A start and a width, between `left` and `most` further on, that take in both positions."""
    steps = last // _STEP - first // _STEP + 1
    unit = 1 << max(steps.bit_length() - _WIDTH_BITS, 0)
    width = min(divide_up(steps, unit) * unit * _STEP, most)
    return max(left, min(first // _STEP * _STEP, left + most - width)), width
