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

    def values(self) -> Any:
        pieces = zip(itertools.pairwise(self.starts), self.firsts, self.steps, strict=True)
        return np.concatenate([first + step * np.arange(b - a) for (a, b), first, step in pieces])


def fixed(value: int) -> Index:
    return Index(None, (0, 1), (value,), (0,))


def straight(axis: int, extent: int, first: int = 0, step: int = 1) -> Index:
    return Index(axis, (0, extent), (first,), (step,))


def looked_up(table: Any, indices: Sequence[Index]) -> tuple[int | None, Any]:
    """The loop along which an entry of `table` changes, and its values along that."""
    axes = {index.axis for index in indices} - {None}
    if len(axes) > 1:
        raise Irregular(None)
    return next(iter(axes), None), np.atleast_1d(table[tuple(each.values() for each in indices)])


def flag_of(axis: int | None, truths: Any) -> Index:
    """Each of its pieces is all 0 or all 1."""
    return _cut(axis, truths.astype(np.intp), np.flatnonzero(np.diff(truths)) + 1)


def index_of(axis: int | None, values: Any) -> Index:
    corners = np.flatnonzero(np.diff(values, 2)) + 1
    # A corner lies on two straight stretches, and goes to the longer.
    lengths = np.diff(corners, prepend=0, append=len(values) - 1)
    return _cut(axis, values, np.unique(corners + (lengths[:-1] >= lengths[1:])))


def _cut(axis: int | None, values: Any, cuts: Any) -> Index:
    if len(cuts) >= _MOST_PIECES:
        raise Irregular(axis)
    starts = (0, *cuts.tolist(), len(values))
    steps = tuple(
        int(values[a + 1] - values[a]) if b - a > 1 else 0 for a, b in itertools.pairwise(starts)
    )
    firsts = tuple(values[list(starts[:-1])].tolist())
    return fixed(firsts[0]) if steps == (0,) else Index(axis, starts, firsts, steps)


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
