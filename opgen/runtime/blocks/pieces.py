"""Indices that follow from positions and params, as a few straight pieces along one loop."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_PIECES = 20


class Irregular(Exception):
    """An index has too many pieces along `axis`, or if that is None, follows several loops."""

    def __init__(self, axis: int | None) -> None:
        self.axis = axis


class Index(NamedTuple):
    axis: int | None
    """The loop along which it changes."""
    starts: tuple[int, ...]
    """Of each piece, and last the loop's extent."""
    firsts: tuple[int, ...]
    steps: tuple[int, ...]

    def at(self, place: int) -> tuple[int, int]:
        """Its value there, and its step from there on."""
        piece = 0 if self.axis is None else bisect.bisect(self.starts, place) - 1
        step = self.steps[piece]
        return self.firsts[piece] + step * (place - self.starts[piece]), step

    def times(self, factor: int) -> Index:
        firsts, steps = (tuple(n * factor for n in each) for each in (self.firsts, self.steps))
        return self._replace(firsts=firsts, steps=steps)

    def values(self) -> Any:
        pieces = zip(itertools.pairwise(self.starts), self.firsts, self.steps, strict=True)
        return np.concatenate([first + step * np.arange(b - a) for (a, b), first, step in pieces])


def fixed(value: int) -> Index:
    return Index(None, (0, 1), (value,), (0,))


NO, YES = fixed(0), fixed(1)


def straight(axis: int, extent: int, first: int = 0, step: int = 1) -> Index:
    return Index(axis, (0, extent), (first,), (step,))


def entries_at(table: Any, indices: Sequence[Index]) -> tuple[Index, Any]:
    """The loop along which an entry of `table` changes, cut as the indices are, and its values."""
    moving = [index for index in indices if index.axis is not None]
    if len({index.axis for index in moving}) > 1:
        raise Irregular(None)
    starts = tuple(sorted({start for index in moving for start in index.starts}))
    loop = moving[0]._replace(starts=starts) if moving else fixed(0)
    if len(moving) == 1 and len(loop.steps) == 1 and loop.steps[0] > 0:
        along = slice(loop.firsts[0], None, loop.steps[0])
        line = table[tuple(each.firsts[0] if each.axis is None else along for each in indices)]
        return loop, line[: starts[-1]]
    return loop, table[tuple(each.values() for each in indices)]


def flag_of(loop: Index, truths: Any) -> Index:
    """Each of its pieces is all 0 or all 1."""
    return _cut(loop.axis, truths.view(np.int8), np.flatnonzero(np.diff(truths)) + 1)


def index_of(loop: Index, values: Any, flag: Index) -> Index:
    """It is 0 where `flag` is. Cuts that are made anyway are kept, so that no others are needed."""
    with np.errstate(invalid="ignore"):
        values, cuts = values.astype(np.intp), list[Any]()
    for first, end, truth in zip(
        flag.starts, (*flag.starts[1:-1], None), flag.firsts, strict=False
    ):
        if not truth:
            values[first:end] = 0
    bounds = sorted({*loop.starts, *flag.starts[:-1]})
    for first, end in itertools.pairwise(bounds):
        steps = np.diff(values[first:end])
        corners = np.flatnonzero(steps[1:] != steps[:-1]) + 1
        # A corner lies on two straight stretches, and goes to the longer.
        lengths = np.diff(corners, prepend=0, append=end - first - 1)
        cuts += [first + corners + (lengths[:-1] >= lengths[1:]), [end]]
    return _cut(loop.axis, values, np.unique(np.concatenate(cuts))[:-1])


def _cut(axis: int | None, values: Any, cuts: Any) -> Index:
    if values[-1] == values[0] and (values == values[0]).all():
        return fixed(int(values[0]))
    if len(cuts) >= _MOST_PIECES:
        raise Irregular(axis)
    starts = (0, *cuts.tolist(), len(values))
    steps = tuple(
        int(values[a + 1] - values[a]) if b - a > 1 else 0 for a, b in itertools.pairwise(starts)
    )
    return Index(axis, starts, tuple(values[list(starts[:-1])].tolist()), steps)


def sources_of(index: Any, length: int, most: int) -> Any | None:
    """For each position along an axis, the flat places at which `index` has it, padded with -1.

    Those are its columns. None if one has more than `most`.
    """
    flat = index.ravel()
    places = np.flatnonzero((flat >= 0) & (flat < length))
    targets = flat[places].astype(np.intp)
    order, counts = np.argsort(targets, kind="stable"), np.bincount(targets, minlength=length)
    if counts.max() > most:
        return None
    targets, sources = targets[order], np.full((counts.max(), length), -1)
    sources[np.arange(len(order)) - (np.cumsum(counts) - counts)[targets], targets] = places[order]
    return sources
