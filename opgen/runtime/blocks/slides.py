"""Indices that slide, as `t + k` does: they depend on positions only through one sum of multiples.

That sum is called the *place*. A block copies what it needs of a table into an array by places,
whose margins hold what lies beyond the table's ends, so its loops meet no edge. A scatter adds to
such an array, which is then folded into the table.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.blocks import pieces
from opgen.runtime.blocks.pieces import Index, Irregular
from opgen.runtime.planner import Shape

_MOST_PIECES = 7
_PLACES_PER_ENTRY = 4


class Slide(NamedTuple):
    first: int
    """The place at the start of the frame. The lowest is 0."""
    steps: Shape
    """What each axis of the frame adds to it."""
    entry: Index
    """The index by places, as if those were a loop along the table's axis."""
    inside: Index
    places: int

    @property
    def axes(self) -> list[int]:
        return [axis for axis, step in enumerate(self.steps) if step]

    @property
    def is_plain(self) -> bool:
        """Whether the table itself can be read by places."""
        return self.inside == pieces.YES and (self.places == 1 or self.entry.steps == (1,))

    def reach(self, block: Shape) -> tuple[int, int]:
        """The lowest place of a block at the start of the frame, and the number of its places."""
        lowest, places = _reach(self.steps, block)
        return self.first + lowest, places


def _reach(steps: Shape, shape: Shape) -> tuple[int, int]:
    ends = [step * (extent - 1) for step, extent in zip(steps, shape, strict=True)]
    return sum(min(end, 0) for end in ends), 1 + sum(map(abs, ends))


def unmoved(axis: int, frame: Shape) -> Slide:
    """The position along an axis."""
    steps = tuple(int(other == axis) for other in range(len(frame)))
    return Slide(0, steps, pieces.straight(axis, frame[axis]), pieces.YES, frame[axis])


def as_slide(index: Any, axis: int, length: int, line: int) -> Slide | None:
    """`index` has the frame's rank, and is into an `axis` of that `length`. Places rise along
    `line`, since loops that go backwards may not be vectorised."""
    if not -(2**31) < index.min() <= index.max() < 2**31:
        return None
    steps = _paces(index)
    unit = (math.gcd(*steps) or 1) * (-1 if steps[line] < 0 else 1)
    steps = tuple(step // unit for step in steps)
    lowest, places = _reach(steps, index.shape)
    if places > _PLACES_PER_ENTRY * index.size:
        return None
    values = np.full(places, np.nan)
    strides = [step * values.itemsize for step in steps]
    by_positions = np.lib.stride_tricks.as_strided(values[-lowest:], index.shape, strides)
    by_positions[...] = index
    if not (by_positions == index).all():
        return None
    # Places that no entry has go on from their neighbours.
    taken = np.flatnonzero(~np.isnan(values))
    values = np.interp(np.arange(places), taken, values[taken]).round()
    loop = pieces.straight(axis, places)
    try:
        inside = pieces.flag_of(loop, (values >= 0) & (values < length))
        found = pieces.index_of(loop, values, inside)
    except Irregular:
        return None
    is_simple = len({*found.starts, *inside.starts}) <= _MOST_PIECES + 1
    return Slide(-lowest, steps, found, inside, places) if is_simple else None


def _paces(index: Any) -> Shape:
    """Its steps at a spot in the middle of those where it changes. One axis alone has 1."""
    if index.size in index.shape:
        return tuple(int(extent > 1) for extent in index.shape)
    spot, longest = [(extent - 1) // 2 for extent in index.shape], np.argmax(index.shape)
    line = index[(*spot[:longest], slice(None), *spot[longest + 1 :])]
    if len(changes := np.flatnonzero(np.diff(line))):
        spot[longest] = changes[len(changes) // 2]
    corner = index[tuple(slice(n, n + 2) for n in spot)]
    return tuple(int(np.diff(corner, axis=a).ravel()[:1].sum()) for a in range(index.ndim))
