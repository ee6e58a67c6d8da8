"""A program's arrays in one call, by the numbers of their axes, for blocks and time loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from opgen.runtime.frame import Frame, Place
from opgen.runtime.planner import Shape, dense_strides
from opgen.runtime.record import ArrayStep, Axes, Position, Program, Rows

AxisSet = frozenset[int]
Live = tuple[Any, list[str]]
"""A step, and the stores needed of it."""


@functools.lru_cache(maxsize=1024)
def long_axes(shape: Shape) -> AxisSet:
    return frozenset(axis for axis, extent in enumerate(shape) if extent != 1)


class Scene:
    def __init__(
        self,
        program: Program,
        frame: Frame,
        place: Callable[[str], Place],
        names: Collection[str],
        drawn: Collection[str],
    ) -> None:
        """`names` are those of the arrays, of which some are `drawn`."""
        self.program, self.frame, self.drawn, self._place = program, frame, drawn, place
        self.names = dict[str, Place | None].fromkeys(names)

    def place(self, name: str) -> Place:
        if (place := self.names.get(name)) is None:
            place = self.names[name] = self._place(name)
        return place

    def rows_of(self, step: ArrayStep, program: Program | None = None) -> Rows:
        rows = (program or self.program).from_frame[step.rows]
        assert isinstance(rows, Rows)
        return rows

    def loop(self, over: Axes, time: int) -> AxisSet:
        gone, extents = self.frame.resolve(over), enumerate(self.frame.shape)
        return frozenset(a for a, n in extents if a not in gone and (n > 1 or a == time))

    def axes(self, name: str) -> AxisSet:
        return long_axes(self.place(name).aligned)

    def axes_in_loop(self, name: str, time: int) -> AxisSet:
        """They may include `time` though its length is 1."""
        place, like = self.place(name), self.program.like.get(name, name)
        if not isinstance(like, str):
            return self.loop(like, time)
        own = (a for a in place.axes if place.aligned[a] == self.frame.shape[a])
        return self.loop((), time).intersection(own)

    def renamings(self) -> frozenset[tuple[str, int]]:
        """Each array of positions, with each axis that is as long as it."""
        frame, constants = self.frame, self.program.from_frame.items()
        return frozenset(
            (name, axis)
            for name, each in constants
            if isinstance(each, Position)
            for axis, length in enumerate(frame.shape)
            if [length] == [frame.shape[own] for own in frame.resolve(each.axes)]
        )

    def type(self, name: str) -> str:
        dtype = self.place(name).dtype
        is_wide = dtype.kind in "iu" or dtype == np.float64 != self.frame.compute
        return "unsigned char" if dtype.kind == "b" else "double" if is_wide else "T"

    def strides_of(self, name: str, own: Shape | None = None) -> Shape:
        """Along the frame's axes, from an array's `own`. By default it is in C order."""
        place = self.place(name)
        return place.aligned_strides(own or dense_strides(place.shape, place.dtype.itemsize))
