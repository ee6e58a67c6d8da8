"""Packed sequences, whose rows follow one another step by step, as arrays with a time axis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import DType, array_module, library_of

# A run may hold as much padding as rows, and this much more, which costs less than a new run.
_SPARE_PADDING = 64
# Each new shape must be planned, so runs come in few lengths.
_STRIDE = 16


@dataclass(frozen=True, eq=False)
class Run:
    """Steps that one call of the core takes, each padded to the batch of the first."""

    start: int
    row: int
    batches: tuple[int, ...]

    @property
    def steps(self) -> slice:
        return slice(self.start, self.start + len(self.batches))


def runs_of(batches: tuple[int, ...], may_pad: bool) -> list[Run]:
    if batches[0] == batches[-1]:
        return [Run(0, 0, batches)]
    edges, excess = [0], 0
    for time, batch in enumerate(batches):
        padding = batches[edges[-1]] - batch
        excess += padding - batch
        if (excess > _SPARE_PADDING and not time % _STRIDE) if may_pad else padding:
            edges, excess = [*edges, time], -batch
    rows = [0, *itertools.accumulate(batches)]
    return [Run(a, rows[a], batches[a:b]) for a, b in itertools.pairwise([*edges, len(batches)])]


@functools.lru_cache(maxsize=64)
def _running(batches: tuple[int, ...]) -> Any:
    return np.arange(batches[0]) < np.array(batches)[:, None]


@functools.lru_cache(maxsize=64)
def _places(batches: tuple[int, ...], *, idle: bool = False) -> Any:
    """The numbers of the padded rows that run, or else of the others."""
    return np.flatnonzero(_running(batches) != idle)


@functools.lru_cache(maxsize=64)
def _sources(batches: tuple[int, ...]) -> Any:
    """The packed row behind each padded one."""
    running = _running(batches)
    return running.cumsum() - 1


class Packer:
    """Moves arrays of any library with its own functions, which it can then differentiate."""

    def __init__(self, op: str, like: Any, adapter: Any) -> None:
        self._op, self._like, self._adapter, self._xp = op, like, adapter, library_of(like)

    def constant(self, array: Any) -> Any:
        if self._adapter:
            return self._adapter.constant(array, self._like)
        if type(self._like) is np.ndarray:
            return array
        return array_module([getattr(self._like, "_value", self._like)], self._op).asarray(array)

    def dtype(self, array: Any) -> DType:
        return self._adapter.form(array).dtype if self._adapter else array.dtype

    def cast(self, array: Any, dtype: DType) -> Any:
        if array is None or self.dtype(array) == dtype:
            return array
        if self._adapter:
            return self._adapter.operators(self._like).cast(array, dtype)
        with np.errstate(over="ignore"):
            return array.astype(dtype)

    def joined(self, parts: Sequence[Any], axis: int = 0) -> Any:
        return parts[0] if len(parts) == 1 else self._xp.concatenate(list(parts), axis)

    def stacked(self, parts: Sequence[Any]) -> Any:
        is_plain = set(map(type, parts)) == {np.ndarray}
        return np.array(parts) if is_plain else self._xp.stack(list(parts))

    def flipped(self, array: Any, reverse: bool) -> Any:
        if not reverse:
            return array
        return array.flip(0) if hasattr(array, "unbind") else array[::-1]

    def steps(self, rows: Any, batches: tuple[int, ...]) -> tuple[Any, ...]:
        """One array for each step."""
        if hasattr(rows, "unbind"):
            return tuple(rows.split(batches))
        if type(rows) is np.ndarray and batches[0] == batches[-1]:
            return tuple(rows.reshape(len(batches), batches[0], *rows.shape[1:]))
        edges = [0, *itertools.accumulate(batches)]
        if type(rows) is np.ndarray:
            return tuple([rows[start:end] for start, end in itertools.pairwise(edges)])
        return tuple(self._xp.split(rows, edges[1:-1]))

    def mask(self, run: Run, rank: int) -> Any:
        """Which sequences run at each step, for states of this rank."""
        batches = run.batches
        if batches[0] == batches[-1]:
            return self.constant(_running((1,) * len(batches)))
        return self.constant(_running(batches).reshape(len(batches), -1, *[1] * (rank - 1)))

    def padded(self, rows: Any, run: Run, *, with_zeros: bool = False) -> Any:
        """By default the padding repeats rows, which are in the cell's domain."""
        batches, count = run.batches, sum(run.batches)
        if batches[0] == batches[-1]:
            own = rows if count == rows.shape[0] else rows[run.row : run.row + count]
            return own.reshape((len(batches), batches[0], *rows.shape[1:]))
        found = self._taken(rows, run.row + _sources(batches))
        if with_zeros:
            # To index by a mask, a device would be waited for.
            found[self.constant(_places(batches, idle=True))] = 0
        return found.reshape((len(batches), batches[0], *rows.shape[1:]))

    def packed(self, padded: Any, run: Run) -> Any:
        batches = run.batches
        rows = padded.reshape((len(batches) * batches[0], *padded.shape[2:]))
        if batches[0] == batches[-1]:
            return rows
        return self._taken(rows, _places(batches))

    def _taken(self, rows: Any, numbers: Any) -> Any:
        if type(rows) is not np.ndarray:
            return rows[self.constant(numbers)]
        out = layouts.empty((len(numbers), *rows.shape[1:]), rows.dtype)
        return rows.take(numbers, 0, out, "clip")  # Any other mode would fill a buffer first.

    def with_idle(self, running: Any, before: Any) -> Any:
        """The rows of the sequences that a run leaves out stay as they were."""
        count = running.shape[0]
        return running if count == before.shape[0] else self.joined([running, before[count:]])
