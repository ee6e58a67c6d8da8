"""Checks the indices of subscripts and of `pick`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import reference
from opgen.runtime.frame import Frame
from opgen.runtime.record import Count, Pick, Rows

_MOST_POINTS = 2**62
_FEW = 32  # Up to here, Python finds the largest index sooner than NumPy starts a reduction.


class BadIndex(IndexError, ValueError):
    """An index is not on its axis."""


def require_countable(frame: Frame, constants: Iterable[Any]) -> None:
    """Small arrays can make a loop over more points than an index can count."""
    for loop in (frame.without(each.over) for each in constants if type(each) is Rows):
        if all(type(extent) is int for extent in loop) and math.prod(loop) > _MOST_POINTS:
            lengths = " by ".join(str(extent) for extent in loop if extent != 1)
            raise ValueError(f"{frame.op}: a loop over {lengths} points is too large")


def require_one_per_row(frame: Frame, pick: Pick) -> None:
    axes = frame.resolve(pick.axes)
    for name in () if pick.array else pick.program.outputs["index"]:
        place = frame.places[name]
        if place.dtype.kind in "iu" and any(place.aligned[axis] != 1 for axis in axes):
            raise ValueError(
                f"{frame.op}: {name} of shape {place.shape} varies along the axis that it picks "
                "from; give it length 1 there, or name the inputs' axes in the spec"
            )


def needs_entries(frame: Frame, pick: Pick, params: Mapping[str, Any]) -> bool:
    """Whether each call must check its arrays. What follows from shapes alone is checked here."""
    reads = pick.program.outputs
    # A tracer's extents are not numbers.
    if reads["index"] or not all(type(extent) is int for extent in frame.shape):
        return True
    if not reads["bad"]:
        range_check(frame, pick, params, ())(())
        return False
    index = reference.evaluate(pick.program, frame, params, {}, ("index",))["index"]
    return not np.all((index >= 0) & (index < frame.count(Count(pick.axes, pick.over))))


def range_check(
    frame: Frame,
    pick: Pick,
    params: Mapping[str, Any],
    names: Sequence[str],
    screen: Callable[[Any], Any] | None = None,
) -> Callable[[Sequence[Any]], None]:
    """A function of arrays, first those called `names`, that raises on an index out of range."""
    length = frame.count(Count(pick.axes, pick.over))
    source = names.index(pick.source) if pick.source else None

    def check(arrays: Sequence[Any]) -> None:
        if source is not None and _all_below(arrays[source], length):
            return
        if screen is not None and not screen(arrays):
            return
        named = dict(zip(names, arrays, strict=False))
        found = reference.evaluate(pick.program, frame, params, named, ("index", "bad"))
        index, bad = np.broadcast_arrays(found["index"], found["bad"])
        if bad.any():
            name = str(pick.axes[0]).removeprefix("axis ").partition("'")[0]
            axis = f"the axis {name} of {pick.array}," if pick.array else "an axis"
            # After the first bad index of a recurrence, the others are NaN.
            value = min(index[bad].real.tolist(), key=math.isnan)
            shown = value if isinstance(value, int) else f"{value:.0f}"
            raise BadIndex(
                f"{frame.op}: {pick.source or 'an index'} has the value {shown}, "
                f"which is out of range for {axis} of length {length}"
            )

    return check


def _all_below(indices: Any, length: int) -> bool:
    if indices.ndim == 1 and 0 < len(indices) <= _FEW:
        values = indices.tolist()
        return bool(min(values) >= 0 and max(values) < length)
    # Seen as unsigned, a negative index is huge, so one pass finds both faults.
    unsigned = indices.astype(np.int64, copy=False).view(np.uint64)
    return bool(np.maximum.reduce(unsigned, None, initial=0) < length)
