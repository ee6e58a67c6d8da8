"""Turns a kernel and the layout of its arrays into a loop nest, for both C and CUDA."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.record import ArrayStep, Kernel, Program, Reduce, Stage

Shape = tuple[int, ...]


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape


class Operand(NamedTuple):
    name: str
    layout: Layout
    """The array as it is passed, or as it is to be allocated."""
    strides: Shape
    """Bytes per step along each of the launch's kept, then reduced, dimensions."""
    per_row: bool = False
    drawn: bool = False
    """Not an array but a `Stream`. Its strides count elements; draws are rounded to its dtype."""
    summed: bool = False
    """An output that several iterations add to. It is dense."""


class Launch(NamedTuple):
    """All that a back end needs to prepare a kernel.

    What it prepares is called as `run(scalars, *reads, *writes)`, with a tuple of floats in the
    order of `scalars`, and returns the tuple of arrays written. A write of None is allocated.
    """

    stages: tuple[Stage | Reduce, ...]
    """Only the live ones. A stage takes every name in `reads` and has a pointer for every name
    in `writes`, but only the names in `live` are available or wanted: pass 0 for other reads."""
    live: frozenset[str]
    kinds: Mapping[str, str]
    compute: np.dtype[Any]
    kept: Shape
    """Merged dimensions, outermost first. Both lists may be empty, and an extent may be 0."""
    reduced: Shape
    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    scalars: tuple[str, ...]
    threads: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.kept + self.reduced)

    @property
    def row_values(self) -> frozenset[str]:
        """Every name that has one value per row."""
        names = {operand.name for operand in self.reads if operand.per_row}
        return frozenset(names | row_results(self.stages))


def row_results(stages: Sequence[Stage | Reduce]) -> set[str]:
    names: set[str] = set()
    for stage in stages:
        if isinstance(stage, Reduce):
            names.add(stage.result)
        elif stage.per_row:
            names.update(stage.writes)
    return names


def live_kernels(
    program: Program, wanted: Collection[str]
) -> list[tuple[Kernel | ArrayStep, list[str]]]:
    """The kernels that the `wanted` outputs need, in order, each with the stores needed of it."""
    needed, live = set(wanted), []
    for kernel in reversed(program.steps):
        if stores := [name for name in kernel.stores if name in needed]:
            live.append((kernel, stores))
            needed.update(prune(kernel, needed)[1] if isinstance(kernel, Kernel) else kernel.reads)
    return live[::-1]


def prune(kernel: Kernel, wanted: Collection[str]) -> tuple[list[Stage | Reduce], list[str]]:
    """The stages that the `wanted` stores need, and every name that those read or write."""
    live = dict.fromkeys(name for name in kernel.stores if name in wanted)
    stages: list[Stage | Reduce] = []
    for stage in reversed(kernel.stages):
        writes = written_by(stage)
        if any(name in live for name in writes):
            stages.append(stage)
            live |= {read: None for name in writes if name in live for read in writes[name]}
    return stages[::-1], list(live)


def written_by(stage: Stage | Reduce) -> Mapping[str, tuple[str, ...]]:
    return {stage.result: (stage.term,)} if isinstance(stage, Reduce) else stage.writes


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    """Strides of a gapless array whose axes lie in memory in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def merge_dimensions(
    shape: Shape, axes: Sequence[int], strides: Sequence[Shape]
) -> tuple[Shape, list[Shape]]:
    """Drop the `axes` of extent 1, and join neighbours that every operand steps through evenly."""
    extents: list[int] = []
    steps: list[Shape] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        step = tuple(operand[axis] for operand in strides)
        if steps and steps[-1] == tuple(stride * shape[axis] for stride in step):
            extents[-1] *= shape[axis]
            steps[-1] = step
        else:
            extents.append(shape[axis])
            steps.append(step)
    return tuple(extents), [tuple(step[i] for step in steps) for i in range(len(strides))]
