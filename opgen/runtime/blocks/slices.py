"""Finds the loads that only take a slice, which a block reads where it lies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.blocks.phases import Phase
from opgen.runtime.blocks.work import LOADS, Arrays
from opgen.runtime.planner import Shape


class Slice(NamedTuple):
    """An index that stays on its axis, and grows evenly along each axis of the frame."""

    first: int
    steps: Shape


def slices_of(
    phase: Phase, arrays: Arrays, known: Mapping[str, Any]
) -> dict[str, tuple[Slice, ...]]:
    """By the names of the loads' results. `known` has the arrays that follow from the params."""
    found = {}
    for work in phase.works:
        if work.how not in LOADS or work.stores[0] in phase.results:
            continue
        slices = [
            as_slice(arrays.place(name).align(known[name]), arrays.frame.shape[axis])
            for name, axis in zip(work.reads[1:], work.indexed, strict=True)
            if name in known
        ]
        if len(whole := tuple(filter(None, slices))) == len(work.indexed):
            found[work.stores[0]] = whole
    return found


def as_slice(index: Any, length: int) -> Slice | None:
    if not 0 <= index.min() <= index.max() < length:
        return None
    differences = [np.diff(index, axis=axis) for axis in range(index.ndim)]
    steps = tuple(int(each.flat[0]) if each.size else 0 for each in differences)
    is_even = all((each == step).all() for each, step in zip(differences, steps, strict=True))
    return Slice(int(index.flat[0]), steps) if is_even else None
