"""A program's steps and arrays, by the numbers of their axes in one call."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from opgen.runtime.arguments import DType
from opgen.runtime.arrays.rows import RUNNING
from opgen.runtime.planner import PAIRS_PER_ENTRY, Shape, given_to, prune, row_results, written_by
from opgen.runtime.record import ArrayStep, Kernel, Reduce
from opgen.runtime.scene import Scene, long_axes

LOADS = ("load", "padded")
LOOKUPS = (*LOADS, "scatter")
SHORT = 16
"""Fewer entries do not fill a vector."""
LEAST_BLOCK = 4
"""The fewest entries that a nest takes at a time."""
_NEGLIGIBLE = 64  # An array that is so many times smaller than another has no say in their order.


class View(NamedTuple):
    """The part of an array that a block sees, with a stride for each axis of the frame."""

    array: int
    """Its place among those of the call, or -1 for the thread's scratch memory."""
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0
    moves: tuple[tuple[int, int], ...] = ()
    """The axes along which it moves with the block, each with its stride."""

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Work(NamedTuple):
    step: Kernel | ArrayStep
    how: str
    """An array step's, `kernel` or `nest`."""
    reads: tuple[str, ...]
    """Arrays alone."""
    stores: tuple[str, ...]
    loop: Shape
    rigid: frozenset[int]
    """The axes that it must have whole."""
    indexed: Shape = ()
    """Those of its table, one for each index."""
    nest: Any = None
    shifted: Mapping[str, frozenset[int]] = MappingProxyType({})
    """For some of its reads, the axes along which it needs entries beyond its block's."""

    @property
    def long_rigid(self) -> frozenset[int]:
        return self.rigid & long_axes(self.loop)

    @property
    def sums_in_passing(self) -> bool:
        """Whether it has rows only to store their sums beside its entries. Blocks can add those."""
        if not isinstance(self.step, Kernel) or self.nest:
            return False
        stages = prune(self.step, self.stores)[0]
        folds = [stage for stage in stages if isinstance(stage, Reduce)]
        sums, read = {fold.result for fold in folds}, (written_by(stage) for stage in stages)
        is_last = sums.isdisjoint(name for own in read for names in own.values() for name in names)
        is_beside = row_results(stages).intersection(self.stores) == sums != set(self.stores)
        return is_last and is_beside and all(fold.how == "sum" for fold in folds)

    @property
    def lookups(self) -> list[tuple[str, tuple[str, ...]]]:
        """A load's table or each of a scatter's terms, with its indices."""
        reads, count = self.step.reads if self.indexed else (), 1 + len(self.indexed)  # type: ignore[union-attr]
        return [(reads[n], reads[n + 1 : n + count]) for n in range(0, len(reads), count)]

    @property
    def table(self) -> str:
        """The array that is read or written at the indices, if there is one."""
        return self.reads[0] if self.how in LOADS else self.stores[0] if self.indexed else ""


class Arrays(Scene):
    def __init__(self, *scene: Any, strides: dict[str, Shape]) -> None:
        """`strides` has those of the arrays that the caller passes or gets, in the frame."""
        super().__init__(*scene)
        self.strides, self.most_given = strides, max(map(self.size, strides))

    def work(self, step: Kernel | ArrayStep, stores: Sequence[str]) -> Work:
        frame = self.frame
        if isinstance(step, Kernel):
            stages, live = prune(step, stores)
            reads = tuple(n for n in given_to(stages) if n in live and n in self.names)
            reduces = any(isinstance(stage, Reduce) for stage in stages)
            needs_rows = reduces or not row_results(stages).isdisjoint(stores)
            rigid = frozenset(frame.resolve(step.axes) if needs_rows else ())
            return Work(step, "kernel", reads, tuple(stores), frame.without(step.over), rigid)
        rows, is_lookup = self.rows_of(step), step.how in (*LOOKUPS, "scatter_max")
        indexed = tuple(frame.one_axis((axis,)) for axis in rows.axes) if is_lookup else ()
        loop = frame.without(step.over)
        shifted = {step.reads[0]: frozenset(indexed)} if step.how in LOADS else {}
        rigid = frozenset([frame.one_axis(rows.axes, loop)] if step.how in RUNNING else ())
        return Work(step, step.how, step.reads, step.stores, loop, rigid, indexed, None, shifted)

    def leading_to(
        self, works: Sequence[Work], wanted: Collection[str], may: Collection[str] | None = None
    ) -> list[Work]:
        """Those that the `wanted` arrays need, each making only what it must and `may`."""
        needed, found = set(wanted), []
        for work in reversed(works):
            stores = tuple(n for n in work.stores if n in needed and (may is None or n in may))
            if stores:
                is_same = stores == work.stores or work.nest
                found.append(
                    work._replace(stores=stores) if is_same else self.work(work.step, stores)
                )
                needed.update(found[-1].reads)
        return found[::-1]

    def rows(self, kernel: Work) -> frozenset[int]:
        return long_axes(kernel.loop).intersection(self.frame.resolve(kernel.step.axes))

    def size(self, name: str) -> int:
        return math.prod(self.place(name).aligned)

    def bytes(self, name: str) -> int:
        return self.size(name) * self.place(name).dtype.itemsize

    def is_over_pairs(self, work: Work) -> bool:
        return math.prod(work.loop) > PAIRS_PER_ENTRY * self.most_given

    def lies_across(self, name: str, line: int) -> bool:
        """Whether a large array of the caller's has long runs in memory, but not along `line`."""
        if name not in self.strides or self.size(name) * _NEGLIGIBLE < self.most_given:
            return False
        (shape, _, dtype, _), strides = self.place(name), self.strides[name]
        runs = (n for n, stride in zip(shape, strides, strict=True) if stride == dtype.itemsize)
        is_far = abs(strides[line]) >= SHORT * dtype.itemsize
        return is_far and min(shape[line], max(runs, default=0)) >= SHORT

    def summed(self, work: Work, name: str) -> frozenset[int]:
        """The axes of its loop along which several blocks would add to an entry of a result."""
        scattered = work.indexed if name == work.table else ()
        return long_axes(work.loop) - self.axes(name).difference(scattered)

    def sides(self, product: Work) -> list[frozenset[int]]:
        """The axes of a product's rows, of its columns, and of its sums."""
        left, right, result = map(self.axes, (*product.reads, *product.stores))
        return [(left - right) & result, (right - left) & result, (left | right) - result]

    def free_axes(self, product: Work) -> frozenset[int]:
        rows, columns, _ = self.sides(product)
        return rows | columns

    def order_to_follow(self, works: Sequence[Work], free: Collection[str]) -> Shape:
        """For the `free` results of slices and shifts, that of inputs whose lines are not in C
        order. Otherwise nothing: products and gathers write long rows whatever they read."""
        inputs = [name for name in self.strides if name not in free]
        is_plain = all(work.how in ("kernel", *LOOKUPS) for work in works) and not self.drawn
        if not (inputs and is_plain) or any(self.place(n).dtype.kind in "iu" for n in inputs):
            return ()
        large = [name for name in inputs if 2 * self.size(name) >= max(map(self.size, inputs))]
        if all(any(self.lies_across(n, last) for last in self.place(n).axes[-1:]) for n in large):
            return self.memory_order(works, large)
        return ()

    def memory_order(self, works: Sequence[Work], names: Collection[str] = ()) -> Shape:
        """The frame's axes from the outermost to the innermost, as `names` have them, or
        by default all the given arrays."""
        pace: dict[int, tuple[float, int]] = {}
        given = {name: self.strides[name] for name in names or self.strides}
        by_size = sorted(given, key=self.size)
        largest = {axis: self.size(name) for name in by_size for axis in self.axes(name)}
        for name, strides in given.items():
            for axis in (axis for axis in self.axes(name) if strides[axis]):
                if self.size(name) * _NEGLIGIBLE < largest[axis]:
                    continue
                own = abs(strides[axis]) / self.place(name).dtype.itemsize, -self.size(name)
                pace[axis] = min(pace.get(axis, own), own)
        # A slice that no given array has lies as the axis that it is taken from.
        for work in works:
            for axis, index in zip(work.indexed, work.reads[1:], strict=False):
                pace = {own: pace[axis] for own in self.axes(index) if axis in pace} | pace
        axes = reversed(range(len(self.frame.shape)))
        return tuple(sorted(axes, key=lambda axis: pace.get(axis, (math.inf, 0)))[::-1])

    def with_rows_last(self, works: Sequence[Work], names: Collection[str]) -> Shape:
        """The `memory_order`, but that the rows of arrays over pairs lie along memory."""
        order = self.memory_order(works, names)
        read = [(name, work) for work in works for name in work.reads]
        pairs = max((name for name, _ in read), key=self.size, default=None)
        if pairs is None or self.size(pairs) <= self.most_given:
            return order
        rows = {a for name, work in read if self.axes(name) == self.axes(pairs) for a in work.rigid}
        own = [axis for axis in order if axis in self.axes(pairs)]
        moved = dict(zip(own, sorted(own, key=rows.__contains__), strict=True))
        return tuple(moved.get(axis, axis) for axis in order)
