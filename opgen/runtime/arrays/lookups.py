"""Gathers and scatters. Indices and tables have one rank, and share the axes not indexed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.library import ArrayLibrary, replaced
from opgen.runtime.planner import Shape


def load(
    library: ArrayLibrary, table: Any, indices: Mapping[int, Any], dtype: DType, outside: float
) -> Any:
    """It reads no other entry, so the table is converted only once they are taken."""
    xp, rank, lengths = library.xp, table.ndim, table.shape
    keyed = _varying(indices, rank)
    shared = [axis for axis in keyed if axis not in indices]
    rest = [axis for axis in range(rank) if axis not in (*keyed, *indices)]
    order = [*keyed, *rest, *(axis for axis in indices if axis not in keyed)]
    table = library.permuted(table, [*shared, *indices, *rest])

    def key(index: Any) -> Any:
        return index.reshape((1, *(index.shape[axis] for axis in keyed)))

    def taken(at: Sequence[Any]) -> Any:
        grids = (_grid(library, lengths[axis], axis, rank) for axis in shared)
        found = library.cast(table[tuple(map(key, (*grids, *at)))], dtype)
        extents = dict(zip((*keyed, *rest), found.shape[1:], strict=True))
        return library.ungrouped(found, order, tuple(extents.get(a, 1) for a in range(rank)))

    def masked() -> Any:
        safe = [xp.where(inside[axis], index, 0) for axis, index in indices.items()]
        return xp.where(valid, taken(safe), outside)

    inside = {axis: (index >= 0) & (index < lengths[axis]) for axis, index in indices.items()}
    valid = functools.reduce(operator.and_, inside.values())
    return library.branch(valid, lambda: taken(list(indices.values())), masked)


def scatter(
    library: ArrayLibrary,
    terms: Any,
    indices: Mapping[int, Any],
    shape: Shape,
    fold_rows: Callable[[Any, Any, int], Any],
) -> Any:
    """The terms of axes that the table lacks, or that are indexed, all meet in it."""
    loop, rank = terms.shape, len(shape)
    summed = [axis for axis in range(rank) if axis in indices or shape[axis] != loop[axis]]
    keyed = [axis for axis in _varying(indices, rank) if axis not in summed]
    rest = [axis for axis in range(rank) if axis not in (*keyed, *summed)]
    places = {axis: _grid(library, shape[axis], axis, rank) for axis in keyed} | dict(indices)
    rows, count = 0, 1
    for axis, index in places.items():
        rows, count = library.row_numbers(rows, count, index, shape[axis]), count * shape[axis]
    lookups = tuple(1 if axis in rest else extent for axis, extent in enumerate(loop))
    order, height = [*library.as_they_lie(terms, keyed + summed), *rest], math.prod(lookups)
    rows = library.reshaped(library.permuted(library.broadcast_to(rows, lookups), order), (height,))
    terms = library.reshaped(
        library.permuted(terms, order), (height, math.prod(loop[a] for a in rest))
    )
    sums = fold_rows(terms, rows, count)
    lacking = [axis for axis in summed if axis not in indices]
    return library.ungrouped(sums, [*places, *rest, *lacking], shape)


def _varying(indices: Mapping[int, Any], rank: int) -> list[int]:
    return [a for a in range(rank) if any(index.shape[a] != 1 for index in indices.values())]


def _grid(library: ArrayLibrary, length: int, axis: int, rank: int) -> Any:
    return library.arange(length).reshape(replaced((1,) * rank, axis, length))
