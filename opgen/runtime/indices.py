"""Checks the indices that `pick` is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import reference
from opgen.runtime.frame import Frame
from opgen.runtime.record import Count, Pick

_FEW = 32  # Up to here, Python finds the largest index sooner than NumPy starts a reduction.


class BadIndex(IndexError, ValueError):
    """An index of `pick` is not on its axis."""


def require_one_per_row(frame: Frame, pick: Pick) -> None:
    axes = frame.resolve(pick.axes)
    for name in pick.program.outputs["index"]:
        place = frame.places[name]
        if place.dtype.kind in "iu" and any(place.aligned[axis] != 1 for axis in axes):
            raise ValueError(
                f"{frame.op}: {name} of shape {place.shape} varies along the axis that it picks "
                "from; give it length 1 there, or name the inputs' axes in the spec"
            )


def range_check(
    frame: Frame, pick: Pick, params: Mapping[str, Any], names: Sequence[str]
) -> Callable[[Sequence[Any]], None]:
    """A function of arrays, first those called `names`, that raises on an index out of range."""
    length = frame.count(Count(pick.axes, pick.over))
    source = names.index(pick.source) if pick.source else None

    def check(arrays: Sequence[Any]) -> None:
        if source is not None and _all_below(arrays[source], length):
            return
        named = dict(zip(names, arrays, strict=False))
        found = reference.evaluate(pick.program, frame, params, named, ("index", "bad"))
        index, bad = np.broadcast_arrays(found["index"], found["bad"])
        if bad.any():
            raise BadIndex(
                f"{frame.op}: {pick.source or 'an index'} has the value {int(index[bad][0])}, "
                f"which is out of range for an axis of length {length}"
            )

    return check


def _all_below(indices: Any, length: int) -> bool:
    if indices.ndim == 1 and 0 < len(indices) <= _FEW:
        values = indices.tolist()
        return bool(min(values) >= 0 and max(values) < length)
    # Seen as unsigned, a negative index is huge, so one pass finds both faults.
    unsigned = indices.astype(np.int64, copy=False).view(np.uint64)
    return bool(np.maximum.reduce(unsigned, None, initial=0) < length)
