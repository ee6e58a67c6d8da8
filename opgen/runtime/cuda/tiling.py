"""Shares a pass among threads and blocks. It asks nothing of the device, so sums never vary."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.cuda.loops import Pass
from opgen.runtime.planner import Shape

WARP = 32
MAX_BLOCK = 256
_PACK_BYTES = 16
_SECTOR_BYTES = 32
_MOST_BLOCKS = 2**31 - 1
_FEWEST_PACKS_IN_A_ROW = 4
_LONGEST_ROW_FOR_A_WARP = 1024
_BLOCKS_TO_FILL_A_DEVICE = 1024
# Splitting costs two launches a phase, so it pays only when each thread has much to do.
_PACKS_PER_THREAD_TO_SPLIT = 32
_PACKS_PER_THREAD_AFTER_SPLIT = 8


class Grid(NamedTuple):
    blocks: int
    threads: int
    argument: Any
    """The kernel's first argument, which describes the loop."""


def pack_width(loop: Pass) -> int:
    """The entries that a thread takes at once: enough for 16 bytes of the narrowest float."""
    sizes = [
        access.dtype.itemsize
        for access in loop.accesses
        if access.dtype.kind not in "biu" and not access.per_row and not access.drawn
    ]
    return _PACK_BYTES // min(sizes, default=4)


def moves_in_packs(loop: Pass) -> bool:
    """Whether, along the last dimension, each array is contiguous or is read at one place."""
    return all(read.drawn or read.is_packed or not read.step for read in loop.reads) and all(
        write.is_packed for write in loop.writes
    )


def is_quicker_by_rows(loop: Pass) -> bool:
    """For an elementwise pass: whether its last dimension makes rows of whole, aligned packs."""
    packs, rest = divmod(loop.kept[-1] if len(loop.kept) > 1 else 0, pack_width(loop))
    return packs >= _FEWEST_PACKS_IN_A_ROW and not rest and moves_in_packs(loop)


def ranks(loop: Pass) -> tuple[int, int]:
    """The ranks that a row kernel is compiled for, padded so that one kernel serves most shapes.

    The first kept dimension counts the parts of a split row.
    """
    return 1 + max(len(loop.kept), 2), max(len(loop.reduced), 1)


def useful_splits(loop: Pass) -> int:
    lanes, _ = _lanes_and_gap(loop)
    blocks = _divide_up(math.prod(loop.kept) * lanes, MAX_BLOCK)
    packs_per_thread = _packs(loop) // lanes
    if packs_per_thread <= _PACKS_PER_THREAD_TO_SPLIT or blocks * 4 > _BLOCKS_TO_FILL_A_DEVICE:
        return 1
    return min(
        _BLOCKS_TO_FILL_A_DEVICE // max(blocks, 1),
        packs_per_thread // _PACKS_PER_THREAD_AFTER_SPLIT,
    )


def flat_grid(loop: Pass) -> Grid:
    size = math.prod(loop.kept)
    return Grid(*_blocks(_divide_up(size, pack_width(loop))), np.int64(size))


def row_grid(loop: Pass) -> Grid:
    """Its argument is an `og_plan` of rows.cuh."""
    kept_rank, reduced_rank = ranks(loop)
    lanes, gap = _lanes_and_gap(loop)
    rows, packs = math.prod(loop.kept) * loop.splits, _packs(loop)
    chunk = _divide_up(packs, loop.splits * lanes) * lanes
    words = [rows, packs, chunk, lanes.bit_length() - 1, gap.bit_length() - 1, loop.splits]
    words += _padded(loop.kept, kept_rank - 1, 1) + _padded(loop.reduced, reduced_rank, 1)
    for access in loop.accesses:
        strides = _padded(access.strides, 1 + len(loop.kept) + len(loop.reduced), 0)
        words += strides[:1] + _padded(strides[1 : 1 + len(loop.kept)], kept_rank - 1, 0)
        words += _padded(strides[1 + len(loop.kept) :], reduced_rank, 0)
    # CuPy passes a NumPy array of one entry by value.
    plan = np.array([(words,)], [("words", np.int64, (len(words),))])
    return Grid(*_blocks(_divide_up(rows, gap) * gap * lanes), plan)


def _lanes_and_gap(loop: Pass) -> tuple[int, int]:
    """How many threads share a row, and how far apart they lie in their block."""
    most_useful = _power_of_two_above(_packs(loop))
    if loop.kept and (not loop.reduced or _traffic(loop, len(loop.kept) - 1) < _traffic(loop, -1)):
        # Neighbours in memory are in different rows, so neighbouring threads take those.
        gap = min(_power_of_two_above(loop.kept[-1]), WARP)
        return min(most_useful, MAX_BLOCK // gap), gap
    long = math.prod(loop.reduced) > _LONGEST_ROW_FOR_A_WARP
    return min(most_useful, MAX_BLOCK if long else WARP), 1


def _traffic(loop: Pass, dimension: int) -> int:
    """Bytes fetched per entry if neighbouring threads step along `dimension`."""
    return sum(
        min(abs(access.strides[dimension]), _SECTOR_BYTES)
        for access in loop.accesses
        if not access.per_row and not access.drawn
    )


def _packs(loop: Pass) -> int:
    *outer, inner = loop.reduced or (1,)
    return math.prod(outer) * _divide_up(inner, pack_width(loop))


def _blocks(threads: int) -> tuple[int, int]:
    block = min(max(_power_of_two_above(threads), WARP), MAX_BLOCK)
    # CuPy would cut the count to 32 bits, and leave most of the work undone.
    if threads > _MOST_BLOCKS * block:
        raise ValueError(f"the arrays need {threads} threads, more than one CUDA grid holds")
    return _divide_up(threads, block), block


def _padded(values: Shape, length: int, filler: int) -> Shape:
    return (filler,) * (length - len(values)) + values


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)


def _power_of_two_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
