"""Writes the instructions that the launcher runs on each tile. See `launcher/plan.h`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opgen.runtime.native import general, routines
from opgen.runtime.native.bodies import is_tried
from opgen.runtime.native.loops import (
    Loop,
    Writes,
    goes_by_blocks,
    instantiate,
    is_double,
    lanes_of,
)
from opgen.runtime.native.tiling import Tiling
from opgen.runtime.planner import Launch, Operand, Shape, Sweep, dense_strides, sweeps_of
from opgen.runtime.record import Reduce, Stage

_LOAD, _SCRATCH, _AIM, _CALL, _STORE, _REDUCE, _AHEAD, _POINT, _HOLD = range(9)
_PLAIN, _STACKED, _HELD = range(3)

_NEAR = 4096  # Bytes ahead that a single pass asks for.
_MOST_AHEAD = 6
_FEW_LINES = 8  # So many are summed in the compute type, by the loop that makes them.
_STREAMED_BYTES = 2**25  # Of all the arrays of a launch.
_STREAMED_LINE = 512  # A line's ragged end is written twice, which is slow past the caches.

Instruction = list[int | Loop]


class Schedule:
    def __init__(self, launch: Launch, tiling: Tiling) -> None:
        self._launch = general.with_spares(launch) if tiling.general else launch
        self._tiling = tiling
        self._rows = launch.row_values
        self._reads = {operand.name: index for index, operand in enumerate(launch.reads)}
        self._writes = {o.name: len(launch.reads) + i for i, o in enumerate(launch.writes)}
        self._writer = {name: stage for stage in launch.bodies for name in stage.writes}
        self._terms = {reduction.term for reduction in launch.reductions}
        self._slots: dict[str, int] = {}
        self._carried: set[str] = set()
        # If a loop may go over an entry twice, these are written only once their tile is done.
        bodies = launch.bodies
        repeats = not tiling.whole_blocks or len(bodies) > 1 or any(map(is_tried, bodies))
        self._in_place = {operand.name for operand in launch.writes if operand.in_place and repeats}
        self._blocks: list[list[Instruction]] = []
        passes = sweeps_of(launch.stages)
        if tiling.resident:
            for work in passes:
                self._carried.update(self._from_earlier(work))
        self._halves = self._converted_by_loops()
        self._singles = self._one_for_each_line()
        self._held: set[str] = set()
        self._ahead = self._prefetches(passes)
        loaded = [name for name in self._reads if name in self._rows]
        finished: list[Reduce] = []
        for work in passes:
            block = [self._load(name) for name in loaded]
            block += [self._store(r.result) for r in finished if r.result in self._writes]
            for stage in work.row_stages:
                block += self._call(stage, Writes(self._live_writes(stage)), stores=True)
            self._blocks += [block, self._element_block(work)]
            loaded, finished = [], work.reductions
        self._operands = list(map(self._describe, launch.operands, tiling.strides))

    @property
    def functions(self) -> list[Loop]:
        """All the C that it calls: its loops, and routines."""
        lists = [*self._operands, *(instruction for block in self._blocks for instruction in block)]
        return [word for words in lists for word in words if isinstance(word, Loop)]

    @property
    def loops(self) -> list[Loop]:
        return [function for function in self.functions if function.slots]

    def encode(self, address: Callable[[Loop], int]) -> list[int]:
        launch, tiling = self._launch, self._tiling
        words: Instruction = [
            *(launch.threads, tiling.rows_across, tiling.flat, tiling.tile_kept),
            *(tiling.tile_reduced, tiling.segments, tiling.tasks, len(tiling.kept)),
            *(len(tiling.reduced), len(launch.scalars), len(launch.reads), len(self._operands)),
            *(len(self._slots), len(self._blocks), *tiling.inner, *tiling.kept, *tiling.reduced),
        ]
        for operand in self._operands:
            words += operand
        for name in self._slots:
            words += [8 if is_double(launch, name) else 4, name in self._rows]
            words.append(name in self._carried or name in self._held)
        for block in self._blocks:
            words.append(len(block))
            for instruction in block:
                words += [len(instruction), *instruction]
        return [address(word) if isinstance(word, Loop) else word for word in words]

    def _tile_type(self, name: str) -> str:
        return "float64" if is_double(self._launch, name) else "float32"

    def _describe(self, operand: Operand, strides: Shape) -> Instruction:
        dtype, shape, own_strides = operand.layout
        stored, tile = dtype.name, self._tile_type(operand.name)
        routine: int | Loop = 0
        adders: Instruction = [0, 0]
        if operand.drawn:
            routine = routines.drawer(stored, tile)
        elif operand.summed:
            routine = routines.mover("float64", stored)
            adders = [routines.reducer("sum", tile), routines.reducer("sum", "float64")]
        elif operand.name in self._halves or operand.name in self._singles:
            pass
        elif stored != tile or not self._has_whole_lines(operand, strides):
            ends = (stored, tile) if operand.name in self._reads else (tile, stored)
            routine = routines.mover(*ends)
        return [
            *(dtype.itemsize, stored == tile, operand.drawn, operand.summed, routine, *adders),
            *(len(shape), *shape, *own_strides, *strides),
        ]

    def _has_whole_lines(self, operand: Operand, strides: Shape) -> bool:
        """Whether loops can use the operand where it lies."""
        tiling, size = self._tiling, operand.layout.dtype.itemsize
        across = strides[len(tiling.kept) - 1]
        if operand.name in self._rows or tiling.rows_across:
            return across == size or tiling.tile_kept == 1
        packed = not tiling.flat or tiling.tile_kept == 1 or across == tiling.tile_reduced * size
        return packed and (strides[-1] == size or tiling.tile_reduced == 1)

    def _converted_by_loops(self) -> dict[str, str]:
        """The arrays of a half type that need no tile of floats, with their types."""
        launch, tiling, found = self._launch, self._tiling, {}
        if not tiling.converts or tiling.flat or tiling.rows_across:
            return {}
        for operand, strides in zip(launch.operands, tiling.strides, strict=True):
            name, dtype = operand.name, operand.layout.dtype
            if dtype.itemsize != 2 or dtype.kind in "iu" or is_double(launch, name):
                continue
            users = [stage for stage in launch.bodies if name in (*stage.reads, *stage.writes)]
            is_repeated = tiling.tile_kept > 1 and strides[len(tiling.kept) - 1] == 0
            if (
                not (operand.drawn or operand.summed or is_repeated)
                and name not in self._terms | self._rows
                and strides[-1] == 2
                and not operand.in_place
                and (name in self._reads or len(users) == 1)
                and all(goes_by_blocks(tiling, stage) for stage in users)
            ):
                found[name] = dtype.name
        return found

    def _one_for_each_line(self) -> dict[str, str]:
        """The arrays that are broadcast along the lines, and so need no tile, with their types."""
        launch, tiling = self._launch, self._tiling
        if not tiling.converts or tiling.flat or not tiling.long_lines:
            return {}
        return {
            operand.name: operand.layout.dtype.name
            for operand, strides in zip(launch.reads, tiling.strides, strict=False)
            if not (operand.drawn or operand.per_row or operand.name in self._terms)
            and not strides[len(tiling.kept) - 1 if tiling.rows_across else -1]
        }

    def _prefetches(self, passes: Sequence[Sweep]) -> dict[int, list[tuple[int, int]]]:
        """For each stage, by id, the (operand, distance) of the memory that it should ask for.

        A pass over rows that are already in cache would leave the memory system idle. So the stages
        share the fetching of this tile's later outputs and of the next tile's inputs.
        """
        launch, tiling = self._launch, self._tiling
        stages = [stage for work in passes for stage in work.stages]
        found: dict[int, list[tuple[int, int]]] = {id(stage): [] for stage in stages}
        if not tiling.beyond_cache or not stages or tiling.rows_across or tiling.flat:
            return found
        rereads = len(passes) > 1 and tiling.resident
        size = self._item_size
        for index, operand in enumerate(launch.operands):
            row_stride = tiling.strides[index][len(tiling.kept) - 1]
            row = (row_stride, *tiling.strides[index][len(tiling.kept) :])
            packed = row == dense_strides((1, *tiling.reduced), size) or tiling.kept[-1] == 1
            if operand.drawn or tiling.strides[index][-1] != size or not packed:
                continue
            # A routine moves a narrower array's whole tile before the loops start, or after.
            is_moved = size < launch.compute.itemsize and operand.name not in self._halves
            busiest = found[id(max(reversed(stages), key=lambda stage: bool(stage.calls)))]
            if operand.name in self._reads:
                near = tiling.tile_kept * tiling.tile_reduced * size if is_moved else _NEAR
                busiest.append((index, tiling.tile_kept * row_stride if rereads else near))
            elif is_moved:
                busiest.append((index, 0))
            elif (
                rereads
                and self._writer[operand.name] is not stages[0]
                and not self._is_streamed(operand.name)
            ):
                found[id(stages[0])].append((index, 0))
        return {key: ahead[:_MOST_AHEAD] for key, ahead in found.items()}

    @property
    def _item_size(self) -> int:
        """That of the arrays that are prefetched: a half type's if the launch writes one."""
        launch = self._launch
        return min(launch.compute.itemsize, *(o.layout.dtype.itemsize for o in launch.writes))

    @property
    def _bytes(self) -> int:
        layouts = (o.layout for o in self._launch.operands if not o.drawn)
        return sum(math.prod(shape) * dtype.itemsize for dtype, shape, _ in layouts)

    def _is_streamed(self, name: str) -> bool:
        """Whether an output would not stay in any cache, and is written in place and not read."""
        launch, tiling = self._launch, self._tiling
        if name not in self._writes or not tiling.beyond_cache or tiling.flat:
            return False
        operand = launch.writes[self._writes[name] - len(self._reads)]
        read = name in self._terms or any(name in stage.reads for stage in launch.bodies)
        return (
            not (read or operand.summed or operand.in_place or tiling.rows_across)
            and (tiling.whole_blocks or tiling.tile_reduced >= _STREAMED_LINE)
            and self._bytes >= _STREAMED_BYTES
            and operand.layout.dtype.name == self._tile_type(name)
            and self._has_whole_lines(operand, tiling.strides[self._writes[name]])
        )

    def _live_writes(self, stage: Stage) -> set[str]:
        return set(stage.writes) & self._launch.live

    def _inputs(self, stage: Stage, wanted: set[str]) -> list[str]:
        """The per-element values that `wanted` need."""
        needed = {read for name in wanted for read in stage.writes[name]}
        skipped = self._rows.union(self._launch.scalars)
        return [name for name in stage.reads if name in needed and name not in skipped]

    def _from_earlier(self, work: Sweep) -> list[str]:
        names = [name for s in work.stages for name in self._inputs(s, self._live_writes(s))]
        names += [reduction.term for reduction in work.reductions]
        return [n for n in names if n in self._writer and self._writer[n] not in work.stages]

    def _element_block(self, work: Sweep) -> list[Instruction]:
        calls = [(stage, self._writes_of(stage, work), True) for stage in work.stages]
        if not self._tiling.resident:
            calls = self._recomputed(self._from_earlier(work)) + calls
        made = [(stage, writes.every) for stage, writes, _ in calls]
        names = [name for stage, wanted in made for name in self._inputs(stage, wanted)]
        names += [reduction.term for reduction in work.reductions]
        block: list[Instruction] = [
            self._load(name) if name in self._reads else [_SCRATCH, self._slot(name)]
            for name in dict.fromkeys(names)
            if not any(name in wanted for _, wanted in made)
        ]
        for stage, writes, stores in calls:
            block += self._call(stage, writes, stores=stores)
        for how, term, result in work.reductions:
            if any(result in writes.totals.values() for _, writes, _ in calls):
                continue
            folded = how == "sum" and any(term in writes.folded for _, writes, _ in calls)
            slot = self._slot(lanes_of(term) if folded else term)
            of_tile = routines.reducer(how, self._tile_type(term))
            of_segments = routines.reducer(how, "float64") if self._tiling.segments > 1 else 0
            code = routines.REDUCTIONS.index(how)
            block.append([_REDUCE, self._slot(result), slot, code, folded, of_tile, of_segments])
        return block

    def _writes_of(self, stage: Stage, work: Sweep) -> Writes:
        """Along long lines, a loop starts the sums itself instead of writing out their terms."""
        live, tiling = self._live_writes(stage), self._tiling
        count = len(self._ahead[id(stage)])
        prefetches = (count, self._item_size if count else 0)
        is_short = tiling.rows_across and tiling.chunks == 1 and tiling.tile_reduced <= _FEW_LINES
        if tiling.rows_across != is_short or tiling.flat or not goes_by_blocks(tiling, stage):
            return Writes(live, prefetches=prefetches)
        folded = live & {term for how, term, _ in work.reductions if how == "sum"}
        still_read = {reduction.term for reduction in work.reductions if reduction.how != "sum"}
        still_read |= self._carried.union(self._writes, *(s.reads for s in work.stages))
        if is_short:
            totals = {
                r.term: r.result for r in work.reductions if r.how == "sum" and r.term in live
            }
            return Writes(live - (folded - still_read), prefetches=prefetches, totals=totals)
        kept_strides = {
            name: tiling.strides[self._writes[name]][: len(tiling.kept)]
            for name in live.intersection(self._writes)
            if self._launch.writes[self._writes[name] - len(self._reads)].summed
        }
        stacked = {
            name for name, own in kept_strides.items() if tiling.tile_kept > 1 and not own[-1]
        }
        if tiling.resident and not is_tried(stage):
            held = {name for name, own in kept_strides.items() if not any(own)}
            self._held |= held
            stacked |= held
        kept = live - stacked - (folded - still_read)
        return Writes(kept, stacked, folded, prefetches, set(filter(self._is_streamed, kept)))

    def _recomputed(self, names: Sequence[str]) -> list[tuple[Stage, Writes, bool]]:
        """Earlier stages, to run again where a row is too long to carry their values."""
        needed, calls = set(names), []
        for stage in reversed(self._launch.bodies):
            if wanted := needed.intersection(stage.writes):
                calls.append((stage, Writes(wanted), False))
                needed.update(self._inputs(stage, wanted))
        return calls[::-1]

    def _call(self, stage: Stage, writes: Writes, *, stores: bool) -> list[Instruction]:
        if self._tiling.general:
            *fills, loop = general.loops(self._launch, self._tiling, stage, writes)
        else:
            kinds = self._halves, self._singles
            fills, loop = [], instantiate(self._launch, self._tiling, stage, writes, *kinds)
        written = [name for name in loop.slots if name not in stage.reads]
        stored = [
            name for name in written if stores and name in self._writes and name in stage.writes
        ]
        direct = set() if stage.per_row else set(stored) - self._carried - self._in_place
        block: list[Instruction] = [
            [_HOLD, self._slot(name)]
            if name in self._held
            else [_POINT if name in self._halves else _AIM, self._slot(name), self._writes[name]]
            if name in direct
            else [_SCRATCH, self._slot(name)]
            for name in written
        ]
        block += [[_AHEAD, k, *self._ahead[id(stage)][k]] for k in range(writes.prefetches[0])]
        block += [[_CALL, each, *map(self._slot, each.slots)] for each in (*fills, loop)]
        moved = (name for name in stored if name not in self._halves)
        return block + [self._store(name, name in writes.stacked) for name in moved]

    def _slot(self, name: str) -> int:
        return self._slots.setdefault(name, len(self._slots))

    def _load(self, name: str) -> Instruction:
        is_in_place = name in self._halves or name in self._singles
        return [_POINT if is_in_place else _LOAD, self._slot(name), self._reads[name]]

    def _store(self, name: str, stacked: bool = False) -> Instruction:
        form = _HELD if name in self._held else _STACKED if stacked else _PLAIN
        return [_STORE, self._slot(name), self._writes[name], form]
