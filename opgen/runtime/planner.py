"""Turns a kernel and the layout of its arrays into a loop nest, for both C and CUDA."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opgen.runtime.record import ArrayStep, Assignment, Kernel, Program, Reduce, Stage

Shape = tuple[int, ...]
_Part = TypeVar("_Part", bound=Stage | Reduce | Assignment)
PAIRS_PER_ENTRY = 15
"""A loop of more than so many times the entries of any of its arrays runs over pairs."""
LARGEST_WINDOW = 256
"""Of the entries that one thread of a device looks up and folds."""


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape


class Indexing(NamedTuple):
    """How an operand's entries are found in a table. Only a device's kernels take one."""

    indices: tuple[str, ...]
    """The operands that follow it among the reads."""
    lengths: Shape
    strides: Shape
    """The table's, along the axes of those. The operand has 0 there."""
    outside: float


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
    in_place: bool = False
    """An output that is also one of the arrays read."""
    lookup: Indexing | None = None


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
    kernel: Kernel
    """The whole of it, dead stages too."""
    threads: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.kept + self.reduced)

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.reads + self.writes

    @property
    def bodies(self) -> list[Stage]:
        return [stage for stage in self.stages if isinstance(stage, Stage)]

    @property
    def reductions(self) -> list[Reduce]:
        return [stage for stage in self.stages if isinstance(stage, Reduce)]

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


def reads_of(live: tuple[Any, list[str]]) -> set[str]:
    step, stores = live
    return set(prune(step, stores)[1] if isinstance(step, Kernel) else step.reads) - set(stores)


def prune(kernel: Kernel, wanted: Collection[str]) -> tuple[list[Stage | Reduce], list[str]]:
    """The stages that the `wanted` stores need, and every name that those read or write."""
    return needed_for(kernel.stages, [name for name in kernel.stores if name in wanted])


def needed_for(
    stages: Sequence[_Part], wanted: Iterable[str], known: Collection[str] = ()
) -> tuple[list[_Part], list[str]]:
    """The stages that compute `wanted` given the `known` values, and every name that is live."""
    live, needed = dict.fromkeys(wanted), []
    for stage in reversed(stages):
        writes = written_by(stage)
        if computed := [name for name in writes if name in live and name not in known]:
            needed.append(stage)
            live |= {read: None for name in computed for read in writes[name]}
    return needed[::-1], list(live)


def given_to(stages: Sequence[Stage | Reduce]) -> list[str]:
    """The arrays and scalars that `stages` read, in the order in which they first do."""
    written = {name for stage in stages for name in written_by(stage)}
    read = (n for s in stages for n in (s.reads if isinstance(s, Stage) else [s.term]))
    return [name for name in dict.fromkeys(read) if name not in written]


class Sweep(NamedTuple):
    """Work done once per row, then along the row."""

    row_stages: list[Stage]
    stages: list[Stage]
    reductions: list[Reduce]


def sweeps_of(stages: Sequence[Stage | Reduce]) -> list[Sweep]:
    """A stage joins the current sweep unless it needs one of its results. The last has none."""
    sweeps = [Sweep([], [], [])]
    for stage in stages:
        if isinstance(stage, Reduce):
            sweeps[-1].reductions.append(stage)
            continue
        if any(reduction.result in stage.reads for reduction in sweeps[-1].reductions):
            sweeps.append(Sweep([], [], []))
        (sweeps[-1].row_stages if stage.per_row else sweeps[-1].stages).append(stage)
    return [*sweeps, Sweep([], [], [])] if sweeps[-1].reductions else sweeps


def written_by(stage: Stage | Reduce | Assignment) -> Mapping[str, tuple[str, ...]]:
    if isinstance(stage, Assignment):
        return {stage.name: stage.reads}
    return {stage.result: (stage.term,)} if isinstance(stage, Reduce) else stage.writes


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    """Strides of a gapless array whose axes lie in memory in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def factor_shape(shape: Shape, loop: Shape, summed: Sequence[int]) -> Shape:
    """That of a factor once it is spread over all the axes that are summed."""
    return tuple(loop[axis] if axis in summed else n for axis, n in enumerate(shape))


def product_shape(left: Shape, right: Shape, summed: Sequence[int]) -> Shape:
    pairs = enumerate(zip(left, right, strict=True))
    return tuple(1 if axis in summed else m if n == 1 else n for axis, (m, n) in pairs)


def product_axes(left: Shape, right: Shape, summed: Sequence[int]) -> tuple[list[int], ...]:
    """The axes of a sum of products: of its stack of matrices, their rows, and their columns."""
    free = [axis for axis in range(len(left)) if axis not in summed]
    rows = [axis for axis in free if right[axis] == 1]
    columns = [axis for axis in free if left[axis] == 1 and axis not in rows]
    return [axis for axis in free if axis not in (*rows, *columns)], rows, columns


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


def launch_of(
    kernel: Kernel,
    reads: Sequence[Operand],
    writes: Sequence[Operand],
    loop: Shape,
    rows: Shape,
    order: Sequence[int],
    kinds: Mapping[str, str],
    compute: np.dtype[Any],
) -> Launch:
    """The operands have a stride for each axis of `loop`, whose loops nest in `order`."""
    stages, live = prune(kernel, [write.name for write in writes])
    per_row, every = {*kernel.row_inputs, *row_results(stages)}, (*reads, *writes)
    strides = [operand.strides for operand in every]
    kept, kept_strides = merge_dimensions(loop, [a for a in order if a not in rows], strides)
    reduced, row_strides = merge_dimensions(loop, [a for a in order if a in rows], strides)
    operands = [
        operand._replace(strides=outer + inner, per_row=operand.name in per_row)
        for operand, outer, inner in zip(every, kept_strides, row_strides, strict=True)
    ]

    def is_summed(write: Operand) -> bool:
        return math.prod(write.layout.shape) != math.prod(kept if write.per_row else kept + reduced)

    others = {*(name for stage in stages for name in written_by(stage)), *(o.name for o in reads)}
    return Launch(
        tuple(stages),
        frozenset(live),
        kinds,
        compute,
        kept,
        reduced,
        tuple(operands[: len(reads)]),
        tuple(write._replace(summed=is_summed(write)) for write in operands[len(reads) :]),
        tuple(name for name in live if name not in others),
        kernel,
    )
