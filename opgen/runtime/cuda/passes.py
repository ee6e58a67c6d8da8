"""Breaks a launch into passes of its kernel, so that no two threads ever add to the same entry.

A summed write needs a pass along the dimensions that it is broadcast over. A long row is reduced
in parts, which the next pass joins. Only row values go through scratch.

A pack is the 16 bytes of each array that a thread takes at once.

| work | launch |
| --- | --- |
| Elementwise and contiguous | A pack for each thread. Tails move entry by entry. |
| Elementwise and broadcast, in rows of whole packs | As rows, with one sweep. |
| Other elementwise work | An entry for each thread. |
| Rows along memory | Up to a warp for 1,024 entries or fewer, else 256 threads. |
| Many rows that fit a block's registers | In `turns`, summing weights' gradients too. |
| Many short rows that are looked up, or fill no pack | A thread for each, unrolled. |
| Rows across memory | Neighbouring threads take neighbouring rows. |
| Few long rows | A launch for each sweep, on parts of each row. |
| A gradient summed across memory, as a bias's | A thread sums a pack of columns. |
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.copier import copying
from opgen.runtime.cuda import tiling
from opgen.runtime.cuda.loops import Access, Pass, has_rows, parameters_of, value_type
from opgen.runtime.cuda.turns import in_cache, in_turns
from opgen.runtime.planner import (
    Launch,
    Operand,
    Shape,
    dense_strides,
    divide_up,
    merge_dimensions,
    needed_for,
    sweeps_of,
)

_UNLIKE_ARRAYS = ("drawn", "given", "index")


class Schedule(NamedTuple):
    passes: tuple[Pass, ...]
    scratch: tuple[int, ...]
    """The size of each scratch array, in bytes."""


def schedule(launch: Launch) -> Schedule:
    return _Scheduler(launch).run()


class _Scheduler:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.by_rows = launch, has_rows(launch.kernel)
        self.shape = launch.kept + launch.reduced
        self.passes: list[Pass] = []
        self.scratch: list[int] = []
        names, first_write = parameters_of(launch.kernel).names, len(launch.reads)
        types = [value_type(launch.kinds.get(name), launch.compute) for name in names]
        self.blank = Pass(launch.kernel, (launch.compute, *types), self.shape, (), ())

        def access(operand: Operand, position: int, role: str, buffer: int) -> Access:
            stored = (operand.layout.dtype, operand.strides, operand.per_row and self.by_rows)
            return Access(operand.name, position, role, buffer, *stored, operand.lookup)

        self.reads: list[Access] = []
        indices = {name for read in launch.reads if read.lookup for name in read.lookup.indices}
        for buffer, read in enumerate(launch.reads):
            if read.name in indices:
                index = self.reads[-1]._replace(role="index", lookup=None, buffer=buffer)
                self.reads.append(index._replace(dtype=read.layout.dtype, strides=read.strides))
            else:
                role = "drawn" if read.drawn else "read"
                self.reads.append(access(read, names.index(read.name), role, buffer))
        nowhere = (0,) * len(self.shape)
        self.reductions = {
            name: Access(name, position, "reduced", None, types[position], nowhere, True)
            for name in (each.result for each in parameters_of(launch.kernel).reductions)
            for position in [names.index(name)]
        }
        self.direct: list[Access] = []
        # Summed writes share a pass if they add up along the same dimensions.
        self.sums: dict[tuple[bool, Shape], list[Access]] = {}
        stores = launch.kernel.stores
        for buffer, operand in enumerate(launch.writes, start=first_write):
            position = len(names) - len(stores) + stores.index(operand.name)
            write = access(operand, position, "written", buffer)
            rank = len(launch.kept if write.per_row else self.shape)
            along = tuple(axis for axis in range(rank) if write.strides[axis] == 0)
            if operand.summed and along:
                group = self.sums.setdefault((write.per_row, along), [])
                group.append(write._replace(role="summed"))
            else:
                self.direct.append(write)

    def run(self) -> Schedule:
        if self.by_rows:
            self._with_rows()
        elif self.sums:
            for number, ((_, along), writes) in enumerate(self.sums.items(), start=1):
                # Every pass visits every entry, so the last can do the plain writes too.
                plain = self.direct if number == len(self.sums) else []
                self._add_sums(_rearranged(self._computing(writes + plain, {}), along))
        else:
            self._add_plain(_rearranged(self._computing(self.direct, {}), ()))
        passes = (loop for loop in self.passes if loop.accesses and 0 not in loop.kept)
        return Schedule(tuple(passes), tuple(self.scratch))

    def _computing(self, results: Sequence[Access], known: Mapping[str, Access]) -> Pass:
        """A pass for `results`, with what they need. `known` are reductions of earlier passes."""
        _, live = needed_for(self.launch.stages, [each.name for each in results], known)
        needed = [*self.reads, *{**self.reductions, **known}.values()]
        accesses = {
            (each.position, each.buffer if each.role == "index" else -1): each
            for each in (*needed, *results)
            if each.name in live
        }
        return self.blank._replace(accesses=tuple(map(accesses.__getitem__, sorted(accesses))))

    def _add_plain(self, loop: Pass) -> None:
        by_rows = tiling.tiled(loop._replace(kept=loop.kept[:-1], reduced=loop.kept[-1:] or (1,)))
        if not loop.kept:
            padded = (each._replace(strides=(each.dtype.itemsize,)) for each in loop.accesses)
            self.passes.append(by_rows._replace(accesses=tuple(padded), flat=True))
        elif 0 in loop.kept or not tiling.is_quicker_in_packs(by_rows):
            is_ragged = tiling.moves_in_packs(by_rows) and by_rows.reduced[0] % by_rows.width
            self.passes.append(
                (is_ragged and in_turns(by_rows, may_split=True)) or tiling.tiled(loop)
            )
        elif by_rows.kept:
            split = by_rows._replace(splits=tiling.useful_splits(by_rows))
            self.passes.append(in_turns(by_rows, may_split=True) or split)
        else:
            self.passes.append((in_turns(by_rows, may_split=True) or by_rows)._replace(flat=True))

    def _add_sums(self, loop: Pass) -> None:
        loop = tiling.tiled(loop)
        self._add_split(loop._replace(splits=tiling.useful_splits(loop)))

    def _add_split(self, loop: Pass) -> None:
        """Where a row is split, its sums go to scratch, and a copy adds them up."""
        accesses, copies = [], []
        for access in loop.accesses:
            if access.role == "summed" and loop.splits > 1:
                dtype = loop.types[1 + access.position]
                buffer, strides = self._allocate(loop.kept, loop.splits, dtype)
                parts = Access("parts", 0, "read", buffer, dtype, (*strides, dtype.itemsize))
                outer = access.strides[: len(loop.kept)]
                total = access._replace(position=1, strides=(*outer, 0), per_row=False)
                nest = (loop.kept, (loop.splits,), (parts, total))
                copies.append(tiling.tiled(Pass(copying("parts"), (dtype,) * 3, *nest)))
                strides += (0,) * len(loop.reduced)
                access = access._replace(buffer=buffer, dtype=dtype, strides=strides)
            accesses.append(access)
        self.passes += [loop._replace(accesses=tuple(accesses)), *copies]

    def _with_rows(self) -> None:
        launch = self.launch
        along_rows = tuple(range(len(launch.kept), len(self.shape)))
        writes = self.direct + self.sums.pop((False, along_rows), [])
        writes += self._columns_beside(writes)
        summed = [write.name for group in self.sums.values() for write in group]
        _, later = needed_for(launch.stages, summed, self.reductions)
        saved = [each for name, each in self.reductions.items() if name in later]
        whole = self._along_rows(writes + saved)
        sweeps = [
            names
            for sweep in sweeps_of(launch.stages)
            if (names := [each.result for each in sweep.reductions])
        ]
        has_columns = any(write.role == "columns" for write in writes)
        splits = 1 if has_columns else tiling.useful_splits(whole, len(sweeps))
        products = {r.result for r in parameters_of(launch.kernel).reductions if r.how == "prod"}
        for access in whole.accesses:
            if access.role == "reduced" and (splits > 1 or access in saved):
                # The result, then its parts. Those of a product have an exponent each.
                parts = (splits > 1) * splits * (1 + (access.name in products))
                buffer, strides = self._allocate(launch.kept, 1 + parts, access.dtype)
                strides += (0,) * len(launch.reduced)
                self.reductions[access.name] = access._replace(buffer=buffer, strides=strides)
        if splits > 1:
            self._in_parts(whole._replace(splits=splits, parts=splits), sweeps, writes, later)
        else:
            saved = [self.reductions[each.name] for each in saved]
            whole = whole._replace(accesses=self._computing(writes + saved, {}).accesses)
            is_swept_again = len(sweeps) + any(write.moves for write in writes) > 1
            self._add_with_columns(
                in_turns(whole) or (in_cache(whole) if is_swept_again else whole)
            )

        given = {name: each._replace(role="given") for name, each in self.reductions.items()}
        for (per_row, along), group in self.sums.items():
            loop = self._computing(group, given)
            loop = loop._replace(kept=launch.kept if per_row else self.shape, across=True)
            self._add_sums(_rearranged(loop, along))

    def _along_rows(self, results: Sequence[Access]) -> Pass:
        loop = self._computing(results, {})
        return tiling.tiled(loop._replace(kept=self.launch.kept, reduced=self.launch.reduced))

    def _columns_beside(self, writes: list[Access]) -> list[Access]:
        """Takes the sums across all rows from `sums`, if the pass along them has room for those."""
        across = (False, (0,))
        if len(self.launch.kept) != 1 or across not in self.sums:
            return []
        columns = [write._replace(role="columns") for write in self.sums[across]]
        # The reductions that later passes need must not be the ones that leave no room.
        loop = self._along_rows([*writes, *columns, *self.reductions.values()])
        if any(write.role == "summed" for write in writes) or not in_turns(loop):
            return []
        del self.sums[across]
        return columns

    def _add_with_columns(self, loop: Pass) -> None:
        """Each group of lanes leaves a row of scratch for each, and copies add those up."""
        accesses, copies = [], []
        for access in loop.accesses:
            if access.role == "columns":
                groups = (divide_up(loop.kept[0], loop.rounds),)
                dtype = loop.types[1 + access.position]
                buffer, strides = self._allocate(groups, loop.reduced[0], dtype)
                parts = Access("parts", 0, "read", buffer, dtype, (dtype.itemsize, *strides))
                total = access._replace(position=1, role="summed", strides=access.strides[::-1])
                nest = (loop.reduced, groups, (parts, total))
                copies.append(Pass(copying("parts"), (dtype,) * 3, *nest))
                access = access._replace(buffer=buffer, dtype=dtype)
            accesses.append(access)
        self.passes.append(loop._replace(accesses=tuple(accesses)))
        for copy in copies:
            self._add_sums(copy)

    def _in_parts(
        self, whole: Pass, sweeps: list[list[str]], writes: list[Access], saved: Sequence[str]
    ) -> None:
        """A pass for each sweep that reduces, then one for what needs the last one's results."""
        joined: dict[str, Access] = {}

        def computing(results: list[Access]) -> Pass:
            return whole._replace(accesses=self._computing(results, joined).accesses)

        def is_ready(write: Access) -> bool:
            _, needed = needed_for(self.launch.stages, [write.name], joined)
            return all(name in joined or name not in self.reductions for name in needed)

        used = {access.name for access in whole.accesses}
        for sweep in sweeps:
            reduced = [self.reductions[name] for name in sweep if name in used]
            early = [write for write in writes if not write.per_row and is_ready(write)]
            self._add_split(computing(reduced + early))
            writes = [write for write in writes if write not in early]
            joined |= {each.name: each._replace(role="joined") for each in reduced}
        last = computing(writes + [each for name, each in joined.items() if name in saved])
        self._add_split(last._replace(splits=1) if all(w.per_row for w in writes) else last)

    def _allocate(self, kept: Shape, each: int, dtype: np.dtype[Any]) -> tuple[int, Shape]:
        """A scratch array with `each` neighbouring values for a row, and its strides along rows."""
        self.scratch.append(math.prod(kept) * each * dtype.itemsize)
        buffer = len(self.launch.reads) + len(self.launch.writes) + len(self.scratch) - 1
        return buffer, dense_strides(kept, each * dtype.itemsize)


def _rearranged(loop: Pass, along: Shape) -> Pass:
    """Make rows of the dimensions `along`, in a pass that has none, and follow memory's order."""
    shape, strides = loop.kept, [access.strides for access in loop.accesses]
    arrays = [access.strides for access in loop.accesses if access.role not in _UNLIKE_ARRAYS]
    order = sorted(range(len(shape)), key=lambda axis: -max(abs(each[axis]) for each in arrays))
    kept, outer = merge_dimensions(shape, [axis for axis in order if axis not in along], strides)
    reduced, inner = merge_dimensions(shape, [axis for axis in order if axis in along], strides)
    moved = tuple(
        access._replace(strides=a + b)
        for access, a, b in zip(loop.accesses, outer, inner, strict=True)
    )
    return loop._replace(kept=kept, reduced=reduced, accesses=moved)
