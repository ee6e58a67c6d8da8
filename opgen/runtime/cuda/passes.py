"""Breaks a launch into passes, so that no two threads ever add to the same entry.

A summed write is a row reduction of its own, along the dimensions that it is broadcast over. A
long row is reduced in parts, and the parts by a second pass. Only row values go through scratch.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.cuda.loops import Access, Pass, Stages, in_phases, needed_for, reductions
from opgen.runtime.cuda.tiling import is_quicker_by_rows, useful_splits
from opgen.runtime.planner import Launch, Shape, dense_strides, merge_dimensions, row_results
from opgen.runtime.record import Reduce, Stage

_KIND_TYPES = {"wide": np.float64, "int": np.int64, "bool": np.bool_}


class Schedule(NamedTuple):
    passes: tuple[Pass, ...]
    scratch: tuple[int, ...]
    """The size of each scratch array, in bytes."""


def value_type(launch: Launch, name: str) -> np.dtype[Any]:
    """The type that `name` is computed in. `name:part` and `name:sum` have the type of `name`."""
    kind = launch.kinds.get(name.partition(":")[0], "")
    return np.dtype(_KIND_TYPES.get(kind, launch.compute))


def schedule(launch: Launch) -> Schedule:
    return _Scheduler(launch).run()


class _Scheduler:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.shape = launch.kept + launch.reduced
        self.passes: list[Pass] = []
        self.scratch: list[int] = []
        accesses = [
            Access(each.name, buffer, each.layout.dtype, each.strides, each.per_row, each.drawn)
            for buffer, each in enumerate(launch.reads + launch.writes)
        ]
        self.reads = accesses[: len(launch.reads)]
        self.direct: list[Access] = []
        # Summed writes share a pass if they add up along the same dimensions.
        self.sums: dict[tuple[bool, Shape], list[Access]] = {}
        for operand, write in zip(launch.writes, accesses[len(launch.reads) :], strict=True):
            rank = len(launch.kept if write.per_row else self.shape)
            along = tuple(axis for axis in range(rank) if write.strides[axis] == 0)
            if operand.summed and along:
                self.sums.setdefault((write.per_row, along), []).append(write)
            else:
                self.direct.append(write)

    def run(self) -> Schedule:
        launch = self.launch
        if reductions(launch.stages) or any(write.per_row for write in launch.writes):
            self._with_rows()
        else:
            self._without_rows()
        passes = (loop for loop in self.passes if loop.writes and 0 not in loop.kept)
        return Schedule(tuple(passes), tuple(self.scratch))

    def _without_rows(self) -> None:
        stages, reads = _per_element(self.launch.stages), _varying(self.reads)
        if not self.sums:
            loop = _rearranged(_pruned(stages, self.shape, (), reads, self.direct), ())
            if is_quicker_by_rows(loop):
                self._add_rows(loop._replace(kept=loop.kept[:-1], reduced=loop.kept[-1:]))
            else:
                self.passes.append(loop._replace(by_rows=False))
        for number, ((_, along), writes) in enumerate(self.sums.items(), start=1):
            # Every pass visits every entry, so the last can do the plain writes too.
            plain = self.direct if number == len(self.sums) else []
            self._add_sums(stages, self.shape, reads, writes, along, plain)

    def _with_rows(self) -> None:
        launch = self.launch
        stages, writes = launch.stages, list(self.direct)
        along_rows = tuple(range(len(launch.kept), len(self.shape)))
        for write in self.sums.pop((False, along_rows), []):
            stages += (_sum_of(write),)
            writes.append(_total(write))

        row_values = row_results(launch.stages)
        summed = [write.name for group in self.sums.values() for write in group]
        _, live = needed_for(launch.stages, summed, row_values)
        saved = [
            self._row_scratch(name, launch.kept, launch.reduced)
            for name in sorted(live & row_values)
        ]
        self._add_rows(_pruned(stages, launch.kept, launch.reduced, self.reads, writes + saved))

        stages, reads = _per_element(launch.stages), _varying(self.reads + saved)
        for (per_row, along), group in self.sums.items():
            self._add_sums(stages, launch.kept if per_row else self.shape, reads, group, along, [])

    def _add_sums(
        self,
        stages: Stages,
        shape: Shape,
        reads: list[Access],
        sums: list[Access],
        along: Shape,
        plain: list[Access],
    ) -> None:
        stages += tuple(map(_sum_of, sums))
        loop = _pruned(stages, shape, (), reads, [*map(_total, sums), *plain])
        self._add_rows(_rearranged(loop, along))

    def _add_rows(self, loop: Pass) -> None:
        splits = useful_splits(loop)
        if splits == 1:
            self.passes.append(loop)
            return
        kept, reduced, reads = loop.kept, loop.reduced, list(loop.reads)
        row_writes = [write for write in loop.writes if write.per_row]
        element_writes = [write for write in loop.writes if not write.per_row]
        sweeps = [found for phase in in_phases(loop.stages) if (found := reductions(phase))]

        def add_split(writes: list[Access]) -> None:
            self.passes.append(
                _pruned(loop.stages, kept, reduced, reads, writes)._replace(splits=splits)
            )

        for sweep in sweeps:
            last = sweep is sweeps[-1]
            parts = [self._row_scratch(each.result, (splits, *kept), reduced) for each in sweep]
            results = {each.result for each in sweep}
            names = [write.name for write in element_writes]
            # Writes that need no result of the last sweep are made during it.
            early = last and not results & needed_for(loop.stages, names)[1]
            add_split(parts + element_writes if early else parts)
            if early:
                element_writes = []
            saved = [
                self._row_scratch(each.result, kept, reduced)
                for each in sweep
                if element_writes or not last
            ]
            writes = saved + row_writes if last else saved
            self.passes.append(_joining(loop, splits, sweep, parts, reads, writes))
            reads += saved
        if not sweeps:
            self.passes.append(_joining(loop, splits, [], [], reads, row_writes))
        add_split(element_writes)

    def _row_scratch(self, name: str, kept: Shape, reduced: Shape) -> Access:
        dtype = value_type(self.launch, name)
        buffer = len(self.launch.reads) + len(self.launch.writes) + len(self.scratch)
        self.scratch.append(math.prod(kept) * dtype.itemsize)
        strides = dense_strides(kept, dtype.itemsize) + (0,) * len(reduced)
        return Access(name, buffer, dtype, strides, per_row=True)


def _pruned(
    stages: Stages, kept: Shape, reduced: Shape, reads: Sequence[Access], writes: Sequence[Access]
) -> Pass:
    known = {read.name for read in reads}
    stages, live = needed_for(stages, (write.name for write in writes), known)
    return Pass(stages, kept, reduced, tuple(r for r in reads if r.name in live), tuple(writes))


def _joining(
    loop: Pass,
    splits: int,
    sweep: list[Reduce],
    parts: list[Access],
    reads: list[Access],
    writes: list[Access],
) -> Pass:
    """The pass that reduces the `parts` of each row of `loop`, and makes per-row `writes`."""
    rank = len(loop.kept)

    def per_row(accesses: list[Access]) -> list[Access]:
        return [a._replace(strides=(*a.strides[:rank], 0)) for a in accesses if a.per_row]

    terms = [
        Access(f"{part.name}:part", part.buffer, part.dtype, (*part.strides[1:][:rank], step))
        for part in parts
        for step in part.strides[:1]
    ]
    stages = tuple(
        stage._replace(term=f"{stage.result}:part")
        if isinstance(stage, Reduce) and stage in sweep
        else stage
        for stage in loop.stages
    )
    return _pruned(stages, loop.kept, (splits,), per_row(reads) + terms, per_row(writes))


def _rearranged(loop: Pass, along: Shape) -> Pass:
    """Make rows of the dimensions `along`, in a pass that has none, and follow memory's order."""
    shape, strides = loop.kept, [access.strides for access in loop.accesses]
    arrays = [access.strides for access in loop.accesses if not access.drawn]
    order = sorted(range(len(shape)), key=lambda axis: -max(abs(each[axis]) for each in arrays))
    kept, outer = merge_dimensions(shape, [axis for axis in order if axis not in along], strides)
    reduced, inner = merge_dimensions(shape, [axis for axis in order if axis in along], strides)
    moved = tuple(
        access._replace(strides=a + b)
        for access, a, b in zip(loop.accesses, outer, inner, strict=True)
    )
    return Pass(loop.stages, kept, reduced, moved[: len(loop.reads)], moved[len(loop.reads) :])


def _sum_of(write: Access) -> Reduce:
    return Reduce("sum", write.name, f"{write.name}:sum")


def _total(write: Access) -> Access:
    return write._replace(name=f"{write.name}:sum", per_row=True)


def _per_element(stages: Stages) -> Stages:
    return tuple(stage._replace(per_row=False) for stage in stages if isinstance(stage, Stage))


def _varying(reads: Iterable[Access]) -> list[Access]:
    return [read._replace(per_row=False) for read in reads]
