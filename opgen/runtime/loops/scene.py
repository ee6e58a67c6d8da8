"""A program's arrays in one call, as the time loops of every back end see them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.frame import Frame, Place
from opgen.runtime.planner import Shape, dense_strides
from opgen.runtime.record import ArrayStep, Axes, Position, Program, Rows

AxisSet = frozenset[int]
Live = tuple[Any, list[str]]
"""A step, and the stores needed of it."""


class Scene(NamedTuple):
    program: Program
    frame: Frame
    place: Callable[[str], Place]
    arrays: Collection[str]
    drawn: Collection[str]

    def rows(self, step: ArrayStep, program: Program | None = None) -> Rows:
        rows = (program or self.program).from_frame[step.rows]
        assert isinstance(rows, Rows)
        return rows

    def loop(self, over: Axes, time: int) -> AxisSet:
        gone, extents = self.frame.resolve(over), enumerate(self.frame.shape)
        return frozenset(a for a, n in extents if a not in gone and (n > 1 or a == time))

    def axes(self, name: str, time: int) -> AxisSet:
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

    def strides(self, name: str, own: Shape | None = None) -> Shape:
        """Along the frame's axes, from an array's `own`. By default it is in C order."""
        place = self.place(name)
        return place.aligned_strides(own or dense_strides(place.shape, place.dtype.itemsize))
