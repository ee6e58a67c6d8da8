"""Shares a pass among threads and blocks. It asks nothing of the device, so sums never vary."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from opgen.runtime.cuda.loops import PACK_BYTES, Pass
from opgen.runtime.planner import LARGEST_WINDOW, Shape, divide_up
from opgen.runtime.record import Stage

WARP = 32
MAX_BLOCK = 256  # OG_MAX_BLOCK in rows.cuh.
_BLOCK_FOR_TURNS = 128  # These need many registers, which small blocks leave fewer of unused.
_SECTOR_BYTES = 32
_MOST_BLOCKS = 2**31 - 1
_FEWEST_PACKS_IN_A_ROW = 4
_LONGEST_ROW_FOR_A_WARP = 1024
_LARGEST_PLAIN_WINDOW = 16
_FEWEST_WINDOWS = 2**16  # Fewer threads leave a device idle.
_LEAST_FIXED = 2**20
MOST_IN_32_BITS = 2**31
MOST_CODE = 60_000  # Characters of bodies, once for each of a thread's entries.
_MOST_SUMS_IN_A_THREAD = 16
_ROWS_AT_ONCE = 4
_BLOCKS_TO_FILL_A_DEVICE = 1024
# Splitting costs a launch for each sweep, so it pays only when each thread has much to do.
_PACKS_PER_THREAD_TO_SPLIT = 32
_PACKS_PER_THREAD_AFTER_SPLIT = 8


class Grid(NamedTuple):
    blocks: int
    threads: int
    plan: list[int]
    """The words of the kernel's first argument, an `og_plan` of rows.cuh, after its pointer."""


def tiled(loop: Pass) -> Pass:
    """With its packs, lanes and gap."""
    if not loop.reduced:
        return loop._replace(gap=_gap(loop))
    # A pack has 16 bytes of the narrowest float.
    sizes = [a.dtype.itemsize for a in loop.accesses if a.moves and a.dtype.kind not in "biu"]
    loop = loop._replace(width=PACK_BYTES // min(sizes, default=4))
    # If neighbours in memory are in different rows, neighbouring threads take those.
    is_crosswise = bool(loop.kept) and _traffic(loop, len(loop.kept) - 1) < _traffic(loop, -1)
    if is_crosswise and _can_go_sideways(sideways := loop._replace(sideways=True)):
        loop = sideways
    elif not _has_one_row_per_pack(loop):
        loop = loop._replace(width=1)
    gap = _gap(loop) if is_crosswise else 1
    is_short = not is_crosswise and math.prod(loop.reduced) <= _LONGEST_ROW_FOR_A_WARP
    lanes = min(power_of_two_above(_packs(loop)), WARP if is_short else MAX_BLOCK // gap)
    if _has_windows(loop):
        return loop._replace(lanes=1, gap=1, is_window=True)
    return loop._replace(lanes=lanes, gap=gap)


def _has_windows(loop: Pass) -> bool:
    """Many short rows, which are looked up or fill no pack. To find one takes longer than a few of
    its entries do."""
    size, is_looked_up = math.prod(loop.reduced), any(access.lookup for access in loop.accesses)
    is_along_memory = len(loop.kept) > 0 and _traffic(loop, -1) < _traffic(loop, len(loop.kept) - 1)
    most = LARGEST_WINDOW if is_looked_up and not is_along_memory else _LARGEST_PLAIN_WINDOW
    return (
        0 < size <= most
        and (is_looked_up or not (is_along_memory and loop.reduced[-1] % loop.width == 0))
        and size * code_per_entry(loop) <= MOST_CODE
        and math.prod(loop.kept) >= _FEWEST_WINDOWS
        and not (loop.across or loop.sideways)
        and any(access.role in ("reduced", "summed") for access in loop.accesses)
    )


def code_per_entry(loop: Pass) -> int:
    return sum(len(s.code) for s in loop.kernel.stages if isinstance(s, Stage) and not s.per_row)


def fits_32_bits(loop: Pass) -> bool:
    """Whether every count does with room to spare, and every offset from an array's start."""
    shape, reaches = loop.kept + loop.reduced, []
    for access in loop.accesses:
        steps = list(zip(shape, access.strides, strict=True))
        if table := access.lookup:
            steps += zip(table.lengths, table.strides, strict=True)
        reaches.append(sum(extent * abs(stride) for extent, stride in steps))
    return max(2 * math.prod(shape), *reaches) < MOST_IN_32_BITS


def is_worth_fixing(loop: Pass) -> bool:
    """Whether it is large, and would spend most of its instructions on finding entries."""
    is_plain = (loop.flat or loop.turns) and not any(access.lookup for access in loop.accesses)
    return not is_plain and math.prod(loop.kept + loop.reduced) >= _LEAST_FIXED


def moves_in_packs(loop: Pass) -> bool:
    """Whether, along a pack, each array is contiguous or is read at one place."""
    return all(loop.step(a) in (0, a.dtype.itemsize) for a in loop.accesses if a.moves)


def is_quicker_in_packs(loop: Pass) -> bool:
    """For elementwise work along one dimension. If there are others, packs must stay aligned."""
    packs, rest = divmod(loop.reduced[-1], loop.width)
    return moves_in_packs(loop) and (
        not loop.kept or (packs >= _FEWEST_PACKS_IN_A_ROW and not rest)
    )


def ranks(loop: Pass) -> tuple[int, int]:
    """Those that the kernel is compiled for, padded so that one kernel serves most shapes."""
    return max(len(loop.kept), 1 if loop.flat or loop.turns else 2), max(len(loop.reduced), 1)


def is_exact(loop: Pass) -> bool:
    """Whether no turn goes past the end of a row."""
    return bool(loop.turns) and _packs(loop) % (loop.turns * loop.lanes) == 0


def rows_at_once(loop: Pass) -> int:
    """0 unless it goes across. With one entry of each, too few loads would be in flight."""
    is_light = loop.width == 1 and _ROWS_AT_ONCE * code_per_entry(loop) <= MOST_CODE // 4
    has_many = _packs(loop) >= _ROWS_AT_ONCE * loop.lanes * loop.splits
    return loop.across * (_ROWS_AT_ONCE if is_light and has_many else 1)


def useful_splits(loop: Pass, sweeps: int = 1) -> int:
    if loop.is_window:
        return 1
    blocks = divide_up(math.prod(_kept(loop)) * loop.lanes, MAX_BLOCK)
    packs_per_thread = _packs(loop) // loop.lanes
    if packs_per_thread <= _PACKS_PER_THREAD_TO_SPLIT or blocks * 4 > _BLOCKS_TO_FILL_A_DEVICE:
        return 1
    splits = min(
        _BLOCKS_TO_FILL_A_DEVICE // max(blocks, 1),
        packs_per_thread // _PACKS_PER_THREAD_AFTER_SPLIT,
    )
    # In a later sweep each part joins all the parts, which must not outweigh its own packs.
    sweeps += any(access.role == "written" and access.moves for access in loop.accesses)
    is_joined_again = sweeps > 1 and any(access.role == "reduced" for access in loop.accesses)
    return min(splits, math.isqrt(_packs(loop) * loop.width)) if is_joined_again else splits


def grid(loop: Pass) -> Grid:
    (kept_rank, reduced_rank), kept, packs = ranks(loop), _kept(loop), _packs(loop)
    rows, chunk = math.prod(kept) * loop.splits, divide_up(packs, loop.splits * loop.lanes)
    words = [rows, packs, (loop.turns or chunk) * loop.lanes, loop.splits, loop.parts, loop.rounds]
    words += [loop.lanes.bit_length() - 1, loop.gap.bit_length() - 1]
    *outer_extents, length = _padded(loop.reduced, reduced_rank, 1)
    last = divide_up(length, 1 if loop.sideways else loop.width)
    bases = (*_padded(kept, kept_rank, 1), *outer_extents, last)
    words += [length, *(word for n in bases for word in (n, (2**64 - 1) // max(n, 1)))]
    for access in loop.accesses:
        outer, inner = access.strides[: len(kept)], access.strides[len(kept) :]
        if loop.sideways:
            outer = (*outer[:-1], outer[-1] * loop.width)
        words += (
            *_padded(outer, kept_rank, 0),
            *_padded(inner, reduced_rank, 0),
            loop.step(access),
        )
    groups = divide_up(divide_up(rows, loop.rounds), loop.gap) * loop.gap
    block = max(loop.lanes, _BLOCK_FOR_TURNS if loop.turns else MAX_BLOCK)
    is_pack_each = loop.flat and not loop.turns
    return Grid(*_blocks(packs if is_pack_each else groups * loop.lanes, block), words)


def _has_one_row_per_pack(loop: Pass) -> bool:
    """The kernel computes what belongs to a row once for a pack."""
    of_rows = [access for access in loop.accesses if access.per_row]
    return not any(access.role == "summed" or loop.step(access) for access in of_rows)


def _can_go_sideways(loop: Pass) -> bool:
    """Each thread then keeps a sum for each entry of its pack, which reductions do not."""
    sums = sum(access.role == "summed" for access in loop.accesses)
    return (
        0 < sums * loop.width <= _MOST_SUMS_IN_A_THREAD
        and (loop.across or not any(access.per_row for access in loop.accesses))
        and loop.kept[-1] % loop.width == 0
        and loop.kept[-1] >= WARP * loop.width
        and moves_in_packs(loop)
        and _has_one_row_per_pack(loop)
    )


def _kept(loop: Pass) -> Shape:
    return (*loop.kept[:-1], loop.kept[-1] // loop.width) if loop.sideways else loop.kept


def _gap(loop: Pass) -> int:
    """If the largest array lacks the last of `kept`, threads follow it along the one before."""
    kept, shape = _kept(loop), loop.kept + loop.reduced
    every = (access.strides for access in loop.accesses)
    largest = max(every, key=lambda own: math.prod(itertools.compress(shape, own)), default=())
    *_, before, last = 0, 0, *largest[: len(kept)]
    count = 2 if not last and 0 < abs(before) < abs(largest[-1]) else 1
    return min(power_of_two_above(math.prod(kept[-count:])), WARP)


def _traffic(loop: Pass, dimension: int) -> int:
    """Bytes fetched per entry if neighbouring threads step along `dimension`."""
    steps = [access.strides[dimension] for access in loop.accesses if access.moves]
    for place, table in enumerate(loop.accesses):
        if table.moves and table.lookup:
            pairs = zip(loop.accesses[place + 1 :], table.lookup.strides, strict=False)
            steps += [step for index, step in pairs if index.strides[dimension]]
    return sum(min(abs(step), _SECTOR_BYTES) for step in steps)


def _packs(loop: Pass) -> int:
    *outer, inner = loop.reduced or (1,)
    return math.prod(outer) * divide_up(inner, 1 if loop.sideways else loop.width)


def _blocks(threads: int, most: int) -> tuple[int, int]:
    block = max(min(power_of_two_above(threads), most), WARP)
    # CuPy would cut the count to 32 bits, and leave most of the work undone.
    if threads > _MOST_BLOCKS * block:
        raise ValueError(f"the arrays need {threads} threads, more than one CUDA grid holds")
    return divide_up(threads, block), block


def _padded(values: Shape, length: int, filler: int) -> Shape:
    return (filler,) * (length - len(values)) + values


def power_of_two_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
