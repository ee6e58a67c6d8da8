"""A pass: one loop over arrays, simple enough to be one CUDA kernel."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.planner import Shape, written_by
from opgen.runtime.record import Reduce, Stage

Stages = tuple[Stage | Reduce, ...]


class Access(NamedTuple):
    """How a pass reads or writes the value `name`."""

    name: str
    buffer: int
    """An index into the launch's reads, then its writes, then the scratch arrays."""
    dtype: np.dtype[Any]
    strides: Shape
    per_row: bool = False
    drawn: bool = False

    @property
    def step(self) -> int:
        """The stride along the last dimension, of which a thread takes several entries."""
        return self.strides[-1] if self.strides else self.dtype.itemsize

    @property
    def is_packed(self) -> bool:
        return not self.drawn and self.step == self.dtype.itemsize


class Pass(NamedTuple):
    """Like a `Launch`, but no write is summed: every entry written is written once."""

    stages: Stages
    kept: Shape
    reduced: Shape
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    by_rows: bool = True
    splits: int = 1
    """Each row is cut into this many parts, which are reduced apart. A per-row write then has one
    more stride, in front: that from part to part."""

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.reads + self.writes


def needed_for(
    stages: Sequence[Stage | Reduce], wanted: Iterable[str], known: Collection[str] = ()
) -> tuple[Stages, set[str]]:
    """The stages that compute `wanted` given the `known` values, and every name that is live."""
    live = set(wanted)
    needed = []
    for stage in reversed(stages):
        writes = written_by(stage)
        computed = [name for name in writes if name in live and name not in known]
        if computed:
            needed.append(stage)
            live.update(read for name in computed for read in writes[name])
    return tuple(reversed(needed)), live


def in_phases(stages: Sequence[Stage | Reduce]) -> list[list[Stage | Reduce]]:
    """Group stages by the number of sweeps along the row that must come before them."""
    ready: dict[str, int] = {}
    phases: list[list[Stage | Reduce]] = [[]]
    for stage in stages:
        writes = written_by(stage)
        phase = max((ready.get(read, 0) for reads in writes.values() for read in reads), default=0)
        after = phase + isinstance(stage, Reduce)
        ready.update(dict.fromkeys(writes, after))
        phases.extend([] for _ in range(after + 1 - len(phases)))
        phases[phase].append(stage)
    return phases


def reductions(stages: Iterable[Stage | Reduce]) -> list[Reduce]:
    return [stage for stage in stages if isinstance(stage, Reduce)]
