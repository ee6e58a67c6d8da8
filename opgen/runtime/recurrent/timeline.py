"""How the time steps of a scan lie in its arrays, and what a time loop takes and gives."""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.recurrent.interpreter import Totals


class Timeline(NamedTuple):
    length: int
    batches: Sequence[int] | None = None
    """The rows of each step, which follow one another. None if time is an array's first axis."""
    offsets: array.array[int] = array.array("q")
    reverse: bool = False

    @classmethod
    def packed(cls, batches: Sequence[int]) -> Timeline:
        return cls(len(batches), batches, array.array("q", [0, *itertools.accumulate(batches)]))

    @property
    def order(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]


def moved(values: Any, source: int, destination: int) -> Any:
    """`np.moveaxis`, whose checks take as long as several steps. None stays None."""
    if values is None or source == destination:
        return values
    if type(values) is np.ndarray:
        return values.transpose(_order(values.ndim, source, destination))
    return np.moveaxis(values, source, destination)


@functools.cache
def _order(rank: int, source: int, destination: int) -> tuple[int, ...]:
    axes = list(range(rank))
    axes.insert(destination % rank, axes.pop(source))
    return tuple(axes)


Pull = Callable[[Sequence[Any]], Sequence[Any]]
"""From a cotangent per result to a gradient per input. None stands for zeros."""
Backward = Callable[[Sequence[Any], Sequence[Any], Totals], None]
"""Takes the cotangents of the last states and of what was emitted, None for zeros. Adds to the
totals the gradients of the initial states and of the loop's external values."""


class Looped(NamedTuple):
    states: Sequence[Any]
    emitted: Sequence[Any]
    backward: Backward | None
    """None if no value is active."""
