"""Says where a loop finds each value: in the program's arrays, or in one array of its own."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.engines import Target
from opgen.runtime.loops.copies import copied
from opgen.runtime.loops.schedule import Life, Schedule
from opgen.runtime.loops.work import Value
from opgen.runtime.planner import Shape, dense_strides, divide_up, merge_dimensions
from opgen.runtime.scene import Scene

# Enough rows for a product to run at full speed, and few enough to stay in the cache.
STRETCH_ROWS = 1024
_TILE_ENTRIES, _FEWEST_COLUMNS, _MOST_LINES = 1024, 64, 16
_TURNED_ENTRIES, _FEWEST_STEPS = 8192, 16
CACHE_LINE, _PAGE = 64, 4096


class Buffer(NamedTuple):
    """As in driver.h. All but the first and `in_slot` count bytes."""

    array: int
    offset: int = 0
    step: int = 0
    line: int = 0
    by_outer: int = 0
    by_line: int = 0
    by_column: int = 0
    in_slot: int = 0
    by_start: int = 0


class Buffers:
    def __init__(self, schedule: Schedule, scene: Scene, target: Target) -> None:
        self._target = target
        self._schedule, self._scene, self._roles = schedule, scene, schedule.roles
        time, outer, lines, lanes, has_products, turns = schedule.roles
        self.steps, self.outers, self.lines = map(self.extent, ([time], outer, lines))
        self.width = 1 if has_products else self.extent(lanes)
        made = [schedule.pattern(operation.result) for operation in schedule.operations]
        divides_lines = all(has_lines for has_lines, _ in made)
        self.tile_width, self.tile_lines = self.width, self.lines
        if not schedule.needs_whole_lanes:
            share = _TILE_ENTRIES // (1 if divides_lines else self.lines)
            self.tile_width = min(self.width, max(share - share % 16, _FEWEST_COLUMNS))
            self.tile_width = min(self.tile_width, _FEWEST_COLUMNS) if turns else self.tile_width
        if divides_lines and not has_products:
            self.tile_lines = min(max(256 // self.tile_width, 1), _MOST_LINES, self.lines)
            self.tile_lines = 1 if turns else self.tile_lines
        self.divides_lanes = all(lane is not None for _, lane in made)
        """Whether different tasks may take the pieces of a line."""
        stretch = max(STRETCH_ROWS // self.lines, 1) if has_products else self.steps
        if turns:
            stretch = max(_TURNED_ENTRIES // (self.tile_lines * self.tile_width), _FEWEST_STEPS)
        self.stretch = min(self.steps, stretch)
        pieces = divide_up(self.width, self.tile_width) if self.divides_lanes else 1
        self.tasks = self.outers * divide_up(self.lines, self.tile_lines) * pieces
        self.slots = 1 if has_products else min(target.threads, self.tasks)
        self._shared_bytes = self._slot_bytes = 0
        products = [o for o in schedule.operations if o.kind in ("product", "outer")]
        self._dense = {v for o in products for v in (o.result, *o.reads) if time in v.axes}

    def extent(self, axes: Iterable[int]) -> int:
        return math.prod(self._scene.frame.shape[axis] for axis in axes)

    def dtype(self, value: Value) -> DType:
        known = {"double": np.float64, "unsigned char": np.bool_}
        return np.dtype(known.get(value.type, self._scene.frame.compute))

    def reserved(self, size: int, *, in_slot: bool = False) -> int:
        """An offset. The odd line between buffers keeps them from evicting each other."""
        size += -size % CACHE_LINE + CACHE_LINE
        if in_slot:
            self._slot_bytes += size
            return self._slot_bytes - size
        self._shared_bytes += size
        return self._shared_bytes - size

    def arenas(self) -> tuple[int, int]:
        """Where the first slot starts in the loop's own array, and the bytes to the next.

        A page lies between them, or each core's prefetcher would take lines that another writes.
        """
        gap = _PAGE * (self.slots > 1)
        return self._shared_bytes + gap, self._slot_bytes + gap

    def own(self, value: Value, array: int, *, is_total: bool) -> Buffer:
        life, itemsize = self._schedule.lives[value], self.dtype(value).itemsize
        has_lines, lane = self._schedule.pattern(value)
        steps = {Life.STRETCH: self.stretch, Life.HISTORY: self.steps}.get(life, 0)
        is_shared = is_total or self._roles.has_products
        lines, width = (self.lines, self.extent(value.axes & self._roles.lanes))
        if not is_shared:
            lines, width = self.tile_lines, min(width, self.tile_width)
        line = width * itemsize
        tile = line * (lines if has_lines else 1)
        size, line, step = tile * max(steps, 1), line * has_lines, tile * bool(steps)
        if not is_shared:
            return Buffer(array, self.reserved(size, in_slot=True), step, line, in_slot=True)
        offset, column = self.reserved(size * self.outers), itemsize * (lane is not None)
        rolling = step * (life == Life.STRETCH)
        return Buffer(array, offset, step, line, size, line, column, by_start=rolling)

    def is_turned(self, value: Value) -> bool:
        return self._roles.turns and value.axes >= self._roles.lanes | {self._roles.time}

    def staged(self, value: Value, array: int) -> Buffer:
        """For a stretch of an array that is turned, and one more step at each end."""
        has_lines, step = (
            self._schedule.pattern(value)[0],
            self.tile_width * self.dtype(value).itemsize,
        )
        line = step * (self.stretch + 2)
        size = line * (self.tile_lines if has_lines else 1)
        offset = self.reserved(size, in_slot=True) + step
        return Buffer(array, offset, step, line * has_lines, in_slot=True, by_start=step)

    def in_array(self, value: Value, array: int, strides: Shape) -> Buffer | None:
        """None unless the loop can step through it. `strides` are along the frame's axes."""
        time, outer, lines, lanes, *_ = self._roles
        own, found = lanes & self._scene.axes(value.array), []
        for group in (outer, frozenset([time]), lines, own):
            _, (merged,) = merge_dimensions(self._scene.frame.shape, sorted(group), [strides])
            if len(merged) > 1:
                return None
            found.append(sum(merged))
        by_outer, step, line, lane = found
        if own and lane != self.dtype(value).itemsize and not self.is_turned(value):
            return None
        if value in self._dense and self.steps > 1:
            line = line if lines else step
            if step != line * self.lines:
                return None
        return Buffer(array, 0, step, line, by_outer, line, lane)

    def usual(self, value: Value) -> tuple[Shape, list[int]]:
        """A shape in the frame that `in_array` takes, if its axes lie in memory in this order."""
        time, outer, lines, lanes, *_ = self._roles
        whole, axes = self._scene.frame.shape, self._scene.axes(value.array)
        for group in (outer, lines):
            axes |= group if (axes | value.axes) & group else frozenset()
        first = [*sorted(outer), time, *sorted(lines)]
        order = first + [axis for axis in range(len(whole)) if axis not in first]
        return tuple(n if axis in axes else 1 for axis, n in enumerate(whole)), order

    def usual_strides(self, value: Value) -> Shape:
        shape, order = self.usual(value)
        strides = dense_strides(shape, self.dtype(value).itemsize, order)
        return tuple(stride * (n > 1) for stride, n in zip(strides, shape, strict=True))

    def made_usual(self, value: Value, array: Any) -> Any:
        shape, order = self.usual(value)
        aligned = np.broadcast_to(self._scene.place(value.array).align(array), shape)
        return copied(aligned.transpose(order), self.dtype(value), self._target)

    def unsummed(self, value: Value) -> Shape:
        """The axes that a result has in the loop, and its array lacks."""
        groups = self._roles.outer | self._roles.lines
        return tuple(sorted(value.axes & groups - self._scene.axes(value.array)))

    def from_usual(self, value: Value, array: Any) -> Any:
        place, (_, order) = self._scene.place(value.array), self.usual(value)
        aligned = array.transpose(np.argsort(order))
        if axes := self.unsummed(value):
            aligned = aligned.sum(axes, np.float64, keepdims=True)
        return copied(place.unaligned(aligned), place.dtype, self._target)
