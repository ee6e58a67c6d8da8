"""Cuts a launch into tiles and tasks.

Every choice here depends on shapes and strides alone, never on the number of threads, so that sums
have the same bits at every thread count.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from opgen.runtime.planner import Launch, Shape, divide_up

BLOCK = 64  # OG_BLOCK in tile.h.

_ELEMENTWISE_TILE = 4096
_ROW_TILE = 16384
_RESIDENT = 65536  # A tile's whole rows stay in the second-level cache up to this many elements.
_SHORT = 16  # A shorter line does not fill a vector.
_RUN = 32  # The most terms added one after another in the compute type, before float64 takes over.
_TASK = 16384
_BEYOND_CACHE = 2**21  # Elements. Below this, prefetching costs more than it saves.
_SMALLEST_TILE = 96
_MOST_INNER = 64
_MAX_SEGMENTS = 32
_MAX_GROUPS = 64


class Tiling(NamedTuple):
    kept: Shape
    reduced: Shape
    """Never empty. The last dimension of each list is cut into tiles."""
    strides: list[Shape]
    rows_across: bool
    """Whether a tile's lines run along the kept dimension, across the rows."""
    flat: bool
    """Whether a tile's lines are so short that they are packed into one."""
    long_lines: bool
    """Whether every line has at least one block."""
    whole_blocks: bool
    """Whether every line is a whole number of blocks."""
    tile_kept: int
    tile_reduced: int
    segments: int
    """The parts of a row that different tasks may take."""
    tasks: int
    chunks: int
    """The tiles along one row."""
    resident: bool
    """Whether values can be carried from one pass over a row to the next."""
    beyond_cache: bool
    """Whether the arrays are so large that loops should prefetch, and write past the caches."""
    inner: tuple[int, int] = (1, 1)
    """For each list, the steps of the short dimensions that lie inside its last one in memory."""
    converts: bool = True
    """Whether loops may read and write half types, and read broadcast arrays, themselves."""
    general: bool = False
    """Whether to use the loops of `general.py`. They take no `Writes` but those that are kept."""

    def and_plainer(self) -> list[Tiling]:
        """Itself, then ways to run the same tiles with loops that are ever less specialised."""
        any_width = self._replace(whole_blocks=False, converts=False)
        in_cache = any_width._replace(beyond_cache=False)
        plain = in_cache._replace(long_lines=False)
        return [self, any_width, in_cache, plain, plain._replace(general=True)]


def tile(launch: Launch) -> Tiling:
    operands = launch.operands
    kept, reduced = launch.kept, launch.reduced
    has_rows = bool(launch.row_values)
    strides = [operand.strides for operand in operands]
    if not has_rows:
        kept, reduced = (kept + reduced)[:-1], (kept + reduced)[-1:]
    if not reduced:
        reduced, strides = (1,), [(*own, 0) for own in strides]
    if not kept:
        kept, strides = (1,), [(0, *own) for own in strides]
    kept, reduced, strides, inner = _with_a_long_line(kept, reduced, strides)
    steps = [
        (abs(own[len(kept) - 1]), abs(own[-1]))
        for own, operand in zip(strides, operands, strict=True)
        if not operand.per_row and not operand.drawn
    ]
    crossing = [0 < across < along for across, along in steps if across and along]

    in_place = any(operand.in_place for operand in launch.writes)
    size = (_ROW_TILE if has_rows or in_place else _ELEMENTWISE_TILE) * 4 // launch.compute.itemsize
    size //= math.prod(inner)
    length, reduces = math.prod(reduced), bool(launch.reductions)
    rows_across = has_rows and _runs_across(
        kept[-1], reduced[-1], 2 * sum(crossing) > len(crossing)
    )
    rows_across |= inner[0] > 1 and (has_rows or reduced[-1] < _SHORT // 2)
    flat = not has_rows and not rows_across and reduced[-1] < 2 * _SHORT
    if rows_across:
        widest = max(size // max(length, 1), min(512, max(64, _RESIDENT // max(length, 1))))
        if any(write.summed for write in launch.writes):
            widest = min(widest, _RUN * BLOCK * 4 // launch.compute.itemsize)
        tile_kept = _cut(kept[-1], widest // _SHORT * _SHORT)
        tile_reduced = max(1, min(reduced[-1], size // tile_kept))
    else:
        # A square tile uses whole cache lines of an operand that lies the other way round.
        longest = 2 * BLOCK if any(crossing) else _RUN * BLOCK if reduces else size
        tile_reduced = _cut(reduced[-1], longest)
        stacks = any(write.summed and not write.per_row for write in launch.writes)
        most_lines = _RUN if stacks and not flat else size
        together = size // tile_reduced if any(crossing) else size // max(reduced[-1], 1)
        if reduces and tile_reduced >= 4 * BLOCK and not any(crossing):
            together = min(together, 2 * size // max(length, 1))  # To stay in the cache.
        tile_kept = max(1, min(kept[-1], together, most_lines))
        if flat:
            tile_kept = _cut(kept[-1], tile_kept, tile_reduced)

    tiles = math.prod(kept[:-1]) * divide_up(kept[-1], tile_kept)
    chunks = math.prod(reduced[:-1]) * divide_up(reduced[-1], tile_reduced)
    per_tile = tile_kept * length
    if not reduces:
        segments = per_tile // _TASK
    elif any(reduction.how == "prod" for reduction in launch.reductions):
        segments = 1  # One part could underflow and another overflow.
    elif per_tile > _RESIDENT or (tiles == 1 and per_tile >= _RESIDENT):
        segments = min(per_tile // _TASK, _MAX_SEGMENTS // max(tiles, 1))
    else:
        segments = 1
    segments = max(1, min(segments, chunks))
    tasks = min(tiles * segments, launch.size // _TASK, _most_groups(launch))
    extent, width = (kept[-1], tile_kept) if flat or rows_across else (reduced[-1], tile_reduced)
    narrowest = (extent % width or width) * (tile_reduced if flat else 1)
    return Tiling(
        kept,
        reduced,
        strides,
        rows_across,
        flat,
        narrowest >= BLOCK,
        not flat and width % BLOCK == extent % BLOCK == 0,
        tile_kept,
        tile_reduced,
        segments,
        max(1, tasks),
        chunks,
        segments == 1 and chunks * tile_kept * tile_reduced <= 4 * _RESIDENT,
        # What is updated in place, as an optimiser's state is, was last used a whole step ago.
        launch.size >= (_TASK if in_place else _BEYOND_CACHE),
        inner,
    )


def _with_a_long_line(
    kept: Shape, reduced: Shape, strides: list[Shape]
) -> tuple[Shape, Shape, list[Shape], tuple[int, int]]:
    """A tile of two short dimensions, as in a batch of 3 by 3 matrices, costs more to find than to
    compute. So the nearest long dimension goes to the end of its list."""
    extents, inner = kept + reduced, [1, 1]
    order = list(range(len(extents)))
    long = [axis for axis in order if extents[axis] >= BLOCK]
    if long and 0 not in extents and kept[-1] * reduced[-1] < _SMALLEST_TILE:
        is_reduced = long[-1] >= len(kept)
        end = len(extents) if is_reduced else len(kept)
        if (steps := math.prod(extents[long[-1] + 1 : end])) <= _MOST_INNER:
            inner[is_reduced] = steps
            order.insert(end - 1, order.pop(long[-1]))
    extents, *strides = (tuple(own[axis] for axis in order) for own in (extents, *strides))
    return extents[: len(kept)], extents[len(kept) :], strides, (inner[0], inner[1])


def _cut(extent: int, longest: int, unit: int = 1) -> int:
    """A tile's length, such that the last tile along `extent` has a block too where that can be."""
    longest = max(1, min(extent, longest))
    lengths = range(longest, longest // 2, -_SHORT)
    return next((n for n in lengths if (extent % n or n) * unit >= BLOCK), longest)


def _runs_across(kept: int, reduced: int, kept_is_innermost: bool) -> bool:
    inner, outer = (kept, reduced) if kept_is_innermost else (reduced, kept)
    return kept_is_innermost != (inner < _SHORT and inner < outer)


def _most_groups(launch: Launch) -> int:
    """Each task has its own copy, in float64, of every output that is summed into."""
    summed = sum(math.prod(write.layout.shape) for write in launch.writes if write.summed)
    if not summed:
        return launch.size
    return min(_MAX_GROUPS, max(2 if summed <= 2**18 else 1, launch.size // (32 * summed)))
