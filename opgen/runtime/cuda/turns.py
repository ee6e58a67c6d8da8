"""Compiles a large pass for the length of its rows, so that a thread's packs stay in registers.

Every array is then read once, however many sweeps there are, and a thread's loads overlap.
"""

from __future__ import annotations

import math

from opgen.runtime.cuda.loops import Access, Pass
from opgen.runtime.cuda.tiling import (
    MAX_BLOCK,
    MOST_CODE,
    WARP,
    code_per_entry,
    power_of_two_above,
)
from opgen.runtime.planner import divide_up

_LEAST_ENTRIES = 2**18  # Fewer are not worth a kernel of their own.
_MOST_ACCESSES = 64
_TURNS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # Up to OG_MOST_TURNS in rows.cuh.
_REGISTERS, _MOST_REGISTERS = 64, 160
"""What a thread holds by choice, and if a block has no room for the row otherwise."""
_ENTRIES, _MOST_ENTRIES = 32, 64
_ENTRIES_WITH_NO_ROWS = 16  # There is no work per row to spread, and longer code is slower.
_LEAST_LANES = 8  # Their packs fill a line of the cache.
_LEAST_CACHED_BYTES, _MOST_CACHED_BYTES = 32 << 10, 272 << 10
_LARGE_BLOCK, _MOST_CODE_IN_A_LARGE_BLOCK = 1024, 1000  # It leaves a thread 64 registers.
_THREADS_TO_FILL_A_DEVICE = 2**17
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 64
"""So many terms of a column are added with no care for their rounding errors."""


def in_turns(loop: Pass, *, may_split: bool = False) -> Pass | None:
    """For a pass that is tiled, and not split. It `may_split` if it has no reduction."""
    if not _suits(loop):
        return None
    # Rows that end inside a pack would leave most packs unaligned.
    loop = loop._replace(width=1) if loop.reduced[0] % loop.width else loop
    packs, per_turn = loop.reduced[0] // loop.width, max(_registers(loop), 1) * loop.width
    most = min(_MOST_REGISTERS // per_turn, MOST_CODE // max(code_per_entry(loop) * loop.width, 1))
    most = min(most, _MOST_ENTRIES // loop.width)
    entries = _ENTRIES if loop.kept else _ENTRIES_WITH_NO_ROWS
    usual = max(min(_REGISTERS // per_turn, entries // loop.width, most), 1)
    fewest = _LEAST_LANES * (1 if loop.width > 1 else 2)
    lanes = max(power_of_two_above(divide_up(packs, usual)), fewest)
    lanes = min(lanes, power_of_two_above(packs), MAX_BLOCK) if loop.kept else MAX_BLOCK
    needed = min(divide_up(packs, lanes), usual) if may_split else divide_up(packs, lanes)
    if (turns := next((n for n in _TURNS if needed <= n <= most), None)) is None:
        return None
    loop = loop._replace(turns=turns, lanes=lanes, splits=divide_up(packs, turns * lanes))
    if any(access.role == "columns" for access in loop.accesses):
        rounds = loop.kept[0] * lanes // _THREADS_TO_FILL_A_DEVICE
        return loop._replace(rounds=min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS))
    return loop


def in_cache(loop: Pass) -> Pass:
    """For several sweeps of rows that are too long for registers. With a large block for each, the
    rows under way are so few that they stay in the device's cache."""
    size = math.prod(loop.reduced) * sum(each.dtype.itemsize for each in _held(loop))
    is_long = len(loop.reduced) == 1 and _LEAST_CACHED_BYTES < size <= _MOST_CACHED_BYTES
    is_light = code_per_entry(loop) <= _MOST_CODE_IN_A_LARGE_BLOCK and loop.lanes == MAX_BLOCK
    if not (is_long and is_light and math.prod(loop.kept + loop.reduced) >= _LEAST_ENTRIES):
        return loop
    return loop._replace(lanes=_LARGE_BLOCK * 4 // max(loop.types[0].itemsize, 4))


def _held(loop: Pass) -> list[Access]:
    return list(filter(loop._replace(turns=1).is_held, loop.accesses))


def _suits(loop: Pass) -> bool:
    return (
        math.prod(loop.kept + loop.reduced) >= _LEAST_ENTRIES
        and len(loop.reduced) == loop.gap == 1
        and (loop.reduced[0] % loop.width == 0 or (bool(loop.kept) and loop.reduced[0] >= WARP))
        and loop.width > 1
        and not loop.is_window
        and len(loop.accesses) <= _MOST_ACCESSES
        and not (loop.sideways or loop.across)
        and not any(access.role == "drawn" and not access.per_row for access in loop.accesses)
    )


def _registers(loop: Pass) -> int:
    """For each entry. The compiler keeps a value once it is converted."""
    kept = _held(loop) + [each for each in loop.accesses if each.lookup or each.role == "columns"]
    return sum(divide_up(loop.types[1 + each.position].itemsize, 4) for each in kept)
