"""The calls of C that make one block of a phase. See `launcher/blockwise.h`."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgen.runtime.arguments import FLOAT64, DType, kind_of
from opgen.runtime.arrays.rows import PRODUCTS, RUNNING
from opgen.runtime.blocks.cells import Cells, passes_of, request
from opgen.runtime.blocks.nest_source import EXCESS
from opgen.runtime.blocks.nests import Margined, Nest
from opgen.runtime.blocks.phases import Phase
from opgen.runtime.blocks.slices import Slice
from opgen.runtime.blocks.slides import Slide, unmoved
from opgen.runtime.blocks.work import LOADS, SHORT, Arrays, View, Work
from opgen.runtime.copier import COPY, copying
from opgen.runtime.native import packs, routines
from opgen.runtime.native.pieces import Piece
from opgen.runtime.planner import (
    Launch,
    Layout,
    Operand,
    Shape,
    dense_strides,
    divide_up,
    launch_of,
    merge_dimensions,
    row_results,
)
from opgen.runtime.record import Kernel
from opgen.runtime.scene import long_axes

SCRATCH = -1
_LINE = 64


class Call(NamedTuple):
    target: Launch | Piece | None
    """None stands for filling a view with zeros."""
    views: Sequence[View]
    words: Sequence[int | Piece] = ()
    scalars: Sequence[str] = ()
    """Their values follow the words."""


class Block:
    """`whole` has the arrays that outlive it, and `excess` the rounding errors of their sums.

    `axes` are those of its coordinates.
    """

    def __init__(
        self,
        phase: Phase,
        arrays: Arrays,
        shape: Shape,
        axes: Shape,
        whole: Mapping[str, View],
        excess: Mapping[str, View],
        slices: Mapping[str, Sequence[Slice]],
    ) -> None:
        self._phase, self._arrays, self._shape = phase, arrays, shape
        self._compute, self._excess, self._axes = arrays.frame.compute, excess, axes
        self._views = {n: view._replace(shape=self._cut(view.shape)) for n, view in whole.items()}
        self._taken: list[View] = []
        self.calls: list[Call] = []
        self.scratch_bytes = 0
        owners: dict[str, str] = {}
        for number, work in enumerate(phase.works):
            name, work = work.stores[0], work._replace(loop=self._cut(work.loop))
            if name in slices and (view := self._sliced(work, slices[name])):
                self._views[name], owners[name] = view, owners.get(work.table, work.table)
            elif work.how == "kernel":
                self._kernel(work)
            elif work.how == "nest":
                self._nest(phase.works[number])
            elif work.how in PRODUCTS:
                self._product(work)
            elif work.how in RUNNING:
                self._running(work)
            else:
                self._lookup(work)
            read = (name for each in phase.works[number + 1 :] for name in each.reads)
            later = {self._views.get(owners.get(name, name)) for name in read}
            self._taken = [view for view in self._taken if view in later]

    def _cut(self, shape: Shape) -> Shape:
        return tuple(map(min, shape, self._shape))

    def _scratch(self, shape: Shape, dtype: DType, outermost: Collection[int] = ()) -> View:
        return self._in_order(
            shape, dtype, sorted(self._phase.order, key=lambda a: a not in outermost)
        )

    def _in_order(self, shape: Shape, dtype: DType, order: Sequence[int]) -> View:
        strides = dense_strides(shape, dtype.itemsize, order)
        strides = tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))
        view = View(SCRATCH, dtype, shape, strides)
        for other in sorted(self._taken, key=lambda other: other.offset):
            if view.offset + view.bytes > other.offset:
                # Arrays a multiple of 4 KiB apart would stall each other's loads.
                end = other.offset + divide_up(other.bytes, _LINE) * _LINE + 5 * _LINE
                view = view._replace(offset=max(view.offset, end))
        self._taken.append(view)
        self.scratch_bytes = max(self.scratch_bytes, view.offset + view.bytes)
        return view

    def _sliced(self, load: Work, slices: Sequence[Slice]) -> View | None:
        """None if kernels would find gaps in its lines, and are better off with a copy."""
        table, indexed = self._views[load.table], dict(zip(load.indexed, slices, strict=True))

        def through(axis: int, own: int) -> int:
            by_indices = sum(each.steps[axis] * table.strides[a] for a, each in indexed.items())
            return by_indices + (0 if axis in indexed else own)

        strides = tuple(
            0 if n == 1 else through(a, table.strides[a]) for a, n in enumerate(load.loop)
        )
        line = [axis for axis in self._phase.order if load.loop[axis] > 1][-1:]
        if any(strides[axis] != table.dtype.itemsize for axis in line):
            return None
        offset = table.offset + sum(each.first * table.strides[a] for a, each in indexed.items())
        moves = tuple((a, through(a, dict(table.moves).get(a, 0))) for a in range(len(strides)))
        return View(table.array, table.dtype, load.loop, strides, offset, moves)

    def _as_type(self, name: str, dtype: DType) -> View:
        if (view := self._views[name]).dtype == dtype:
            return view
        converted = self._scratch(view.shape, dtype)
        self._move("load", view.shape, converted, view)
        return converted

    def _result(self, name: str, is_direct: bool, outermost: Collection[int] = ()) -> View:
        """Where a step writes `name`. `_deliver` takes it from there."""
        place = self._arrays.place(name)
        if name not in self._views:
            self._views[name] = self._scratch(self._cut(place.aligned), place.dtype, outermost)
        if is_direct or name not in self._phase.results:
            return self._views[name]
        return self._scratch(self._views[name].shape, self._compute, outermost)

    def _deliver(self, name: str, written: View) -> None:
        if written == (view := self._views[name]):
            return
        if self._phase.results.get(name):
            self._move("scatter", view.shape, written, view, self._excess[name])
        else:
            self._move("load", view.shape, view, written)

    def _operand(self, name: str, view: View) -> Operand:
        layout = Layout(view.dtype, view.shape, view.strides)
        return Operand(name, layout, view.strides, drawn=name in self._arrays.drawn)

    def _kernel(self, work: Work) -> None:
        assert isinstance(work.step, Kernel)
        views, per_row = {n: self._views[n] for n in work.reads}, row_results(work.step.stages)
        for name in work.stores:
            # A kernel writes its sums densely.
            is_direct = self._arrays.summed(work, name) <= (
                work.rigid if name in per_row else set()
            )
            views[name] = self._result(name, is_direct and not self._phase.results.get(name))
        operands = list(map(self._operand, views, views.values()))
        reads, writes = operands[: len(work.reads)], operands[len(work.reads) :]
        frame, kinds = self._arrays.frame, self._arrays.program.kinds
        rows, order = frame.resolve(work.step.axes), self._phase.order
        launch = launch_of(work.step, reads, writes, work.loop, rows, order, kinds, frame.compute)
        self.calls.append(Call(launch, list(views.values()), (), launch.scalars))
        for name in work.stores:
            self._deliver(name, views[name])

    def _nest(self, work: Work) -> None:
        arrays, frame, margined = self._arrays, self._arrays.frame.shape, work.nest.margined
        read = dict.fromkeys(e.array for e in work.nest.reads if e.array not in margined)
        views = {name: self._views[name] for name in read}
        line, every = list(work.nest.extents)[-1], set(range(len(self._shape)))
        for name in (name for name in read if self._needs_turning(work, name, line)):
            views[name] = self._copied(views[name], every - {line})
        if work.table:
            views[work.table], views[EXCESS] = self._table(work)
        else:
            views |= {name: self._result(name, is_direct=True) for name in work.stores}
        origins = {name: self._origin(view) for name, view in views.items()}
        moves = {n: self._with_margins(n, each, origins, line) for n, each in margined.items()}
        self.calls += [moves[name] for name in margined if margined[name].fill]
        nest = _along_memory(work.nest, origins.values(), self._shape)
        outer = every - {list(nest.extents)[-1]}
        summed = (name for name in work.stores if arrays.summed(work, name) and not work.table)
        sums = {name: self._scratch(views[name].shape, FLOAT64, outer) for name in summed}
        origins |= {name: self._origin(view) for name, view in sums.items()}
        folded = {name: moves[name].views[-1] for name in margined if not margined[name].fill}
        slides = {axis: unmoved(axis, frame) for axis in nest.extents}
        self.calls.append(self._nest_call(nest, slides, origins, sums | folded))
        self.calls += [moves[name] for name in folded]
        for name in work.stores:
            self._deliver(name, sums.get(name, views[name]))

    def _nest_call(
        self,
        nest: Nest,
        slides: Mapping[int, Slide],
        origins: Mapping[str, View],
        sums: Mapping[str, View],
    ) -> Call:
        """Its loops run over the places of `slides`."""
        window = {axis: slide.reach(self._shape)[1] for axis, slide in slides.items()}
        known = (origins, sums, self._arrays.frame.shape, window, self._compute.itemsize)
        passes = passes_of(nest, origins, sums, window)
        cells = [cell for own in passes for cell in Cells(nest, own, *known).words()]
        loops = [
            (*slide.reach(self._shape), *(slide.steps[axis] for axis in self._axes))
            for slide in map(slides.__getitem__, nest.extents)
        ]
        words = request(loops, [view.bytes for view in sums.values()], len(origins), cells)
        return Call(routines.NEST, [*origins.values(), *sums.values()], words, nest.scalars)

    def _with_margins(
        self, name: str, margined: Margined, origins: dict[str, View], line: int
    ) -> Call:
        """Makes room for it, and adds its origin. The call, whose last view is that room, copies
        the table there, or adds it to the table."""
        table, frame = self._views[margined.table], self._arrays.frame.shape
        order = sorted(self._phase.order, key=lambda a: -abs(table.strides[a]) or -math.inf)
        order.sort(key=lambda axis: axis == line)
        axes = self._arrays.axes(margined.table).union(margined.slides)
        slides = {a: margined.slides.get(a) or unmoved(a, frame) for a in order if a in axes}
        reach = [slides[a].reach(self._shape) if a in axes else (0, 1) for a in range(len(frame))]
        lowest, shape = zip(*reach, strict=True)
        own = self._in_order(shape, self._compute if margined.fill else FLOAT64, order)
        offset = own.offset - sum(map(operator.mul, lowest, own.strides))
        moves = (
            -sum(s.steps[cut] * own.strides[a] for a, s in slides.items()) for cut in self._axes
        )
        origins[name] = own._replace(
            offset=offset, moves=tuple(zip(self._axes, moves, strict=True))
        )
        ends = {margined.table: self._origin(table)} if margined.fill else dict(origins)
        call = self._nest_call(
            margined.nest(name, slides), slides, ends | {name: origins[name]}, {}
        )
        return call._replace(views=[*call.views, own])

    def _needs_turning(self, nest: Work, name: str, line: int) -> bool:
        """A line would take each entry from another cache line, which a copy spares. The block must
        need no more of the array than its own part, and not just a few entries of that."""
        arrays, cuts, shifted = self._arrays, self._phase.sizes.keys(), nest.nest.shifts(name)
        is_own = shifted.isdisjoint(self._axes) and (arrays.axes(name) >= cuts or not shifted)
        is_float = kind_of(self._views[name].dtype) == "float"
        view = self._views[name]
        uses = math.prod(self._shape[axis] for axis in nest.nest.extents if view.shape[axis] == 1)
        has_gaps = view.shape[line] >= SHORT and abs(view.strides[line]) > view.dtype.itemsize
        # Whatever its gaps, a copy pays if each entry is read many times.
        is_reused = has_gaps and uses >= SHORT and shifted.isdisjoint(self._axes)
        return is_float and (is_reused or (is_own and arrays.lies_across(name, line)))

    def _copied(self, view: View, outermost: Collection[int]) -> View:
        copy = self._scratch(view.shape, view.dtype, outermost)
        read, write = [self._operand("_source", view)], [self._operand(COPY, copy)]
        order = sorted(self._phase.order, key=lambda axis: axis not in outermost)
        compute = self._compute
        launch = launch_of(copying("_source"), read, write, view.shape, (), order, {}, compute)
        self.calls.append(Call(launch, [view, copy]))
        return copy

    def _origin(self, view: View) -> View:
        """Where the entry at the start of the frame would be."""
        moves = dict(view.moves)
        moves |= {axis: moves.get(axis, 0) - view.strides[axis] for axis in self._axes}
        return view._replace(moves=tuple(moves.items()))

    def _table(self, scatter: Work) -> tuple[View, ...]:
        """What a scatter adds to, and where it keeps the rounding errors. Maxima have none."""
        name = scatter.table
        if self._phase.results.get(name):
            return self._views[name], self._excess[name]
        table = self._result(name, is_direct=False)
        if scatter.how == "scatter_max":
            lowest = Call(routines.lowerer(self._compute.name), [table], [math.prod(table.shape)])
            self.calls.append(lowest)
            return (table,)
        if table.dtype != self._compute:
            table = self._scratch(table.shape, self._compute)
        views = table, self._scratch(table.shape, self._compute)
        self.calls += [Call(None, [view], [view.bytes]) for view in views]
        return views

    def _running(self, work: Work) -> None:
        """See `routines/running.h`."""
        (name,), (axis,), compute = work.stores, work.rigid, self._compute
        reads = [self._as_type(operand, compute) for operand in work.reads]
        result = self._result(name, is_direct=self._arrays.place(name).dtype == compute)
        views, others = [reads[0], reads[-1], result], [a for a in self._phase.order if a != axis]
        others.sort(key=lambda other: -abs(result.strides[other]))
        extents, merged = merge_dimensions(work.loop, others, [view.strides for view in views])
        dims = list(zip(extents, *merged, strict=True))
        adjacent = [dim for dim in dims if set(dim[1:]) == {compute.itemsize}]
        across = _taken(dims, adjacent, (1, 0, 0, 0))
        words = [work.how == "suffix_sum", len(dims), work.loop[axis]]
        words += [*(view.strides[axis] for view in views), *across, *(n for d in dims for n in d)]
        kind = "MAXIMA" if work.how == "cummax" else "WEIGHED_SUMS" if reads[1:] else "SUMS"
        self.calls.append(Call(routines.runner_along(kind, compute.name), views, words))
        self._deliver(name, result)

    def _lookup(self, work: Work) -> None:
        (name,) = work.stores
        is_load = work.how in LOADS
        tables = [self._views[work.table]] if is_load else self._table(work)
        # A table does not move along an axis that is indexed.
        fixed = [
            view._replace(moves=tuple((a, n) for a, n in view.moves if a not in work.indexed))
            for view in tables
        ]
        for first, indices in work.lookups:
            at = {a: self._as_type(n, FLOAT64) for a, n in zip(work.indexed, indices, strict=True)}
            dense = self._result(name, is_direct=True) if is_load else self._views[first]
            dense = self._as_type(first, self._compute) if work.how == "scatter_max" else dense
            self._move(work.how, work.loop, dense, *fixed, at=at)
        if not is_load:
            self._deliver(name, tables[0])

    def _move(
        self,
        how: str,
        loop: Shape,
        dense: View,
        table: View,
        *excess: View,
        at: Mapping[int, View] | None = None,
    ) -> None:
        """See `routines/lookup.h`."""
        at, shape = at or {}, self._arrays.frame.shape
        along = tuple(0 if axis in at else stride for axis, stride in enumerate(table.strides))
        strides = [dense.strides, along, *(index.strides for index in at.values())]
        order = sorted(self._phase.order, key=lambda axis: -abs(dense.strides[axis]) or -math.inf)
        extents, merged = merge_dimensions(loop, order, strides)
        dims = list(zip(extents, *merged, strict=True))
        unit = (1,) + (0,) * len(strides)
        line = _taken(dims, [dim for dim in dims if dim[0] >= SHORT // 2][-1:] or dims[-1:], unit)
        lines = _taken(dims, sorted(dim for dim in dims if not any(dim[3:]))[-1:], unit)
        words = [len(at), len(dims), how == "padded", *lines[:3], *line]
        words += [n for axis in at for n in (shape[axis], table.strides[axis])]
        words += [n for dim in dims for n in dim]
        routine = routines.adder if how == "scatter" else routines.fetcher
        ends = (dense, table) if how == "scatter" else (table, dense)
        if how == "scatter_max":
            piece = routines.raiser(table.dtype.name)
        else:
            piece = Piece(routine(*(view.dtype.name for view in ends)).source)
        self.calls.append(Call(piece, [dense, table, *at.values(), *excess], words))

    def _product(self, work: Work) -> None:
        """See `routines/product.h`."""
        (name,), free = work.stores, self._arrays.free_axes(work) & long_axes(work.loop)
        left, right = (self._as_type(operand, self._compute) for operand in work.reads)
        whole, longest = self._views.get(name), max((work.loop[axis] for axis in free), default=1)
        may_be_narrow = not packs.imported()  # A wheel holds only the routine for any width.
        # With more terms, it pays to make the result in long rows, and then to turn it.
        is_shallow = math.prod(work.loop[axis] for axis in self._arrays.sides(work)[2]) <= SHORT
        fewest = 1 if may_be_narrow and is_shallow else min(SHORT // 2, longest)

        def columns(view: View) -> list[int]:
            return [axis for axis in free if view.strides[axis] == self._compute.itemsize]

        is_direct = whole is not None and whole.dtype == self._compute
        if whole is not None and free:
            is_direct &= any(work.loop[a] >= fewest for a in columns(whole))
        result = self._result(name, is_direct, outermost=set(range(len(work.loop))) - free)
        is_swapped = any(left.shape[axis] > 1 for axis in columns(result))
        left, right = (right, left) if is_swapped else (left, right)
        dims: list[Shape] = []
        for leader in (result, left):
            axes = [
                a for a in long_axes(work.loop) if bool(result.strides[a]) == (leader is result)
            ]
            axes.sort(key=lambda axis: -abs(leader.strides[axis]))
            strides = [left.strides, right.strides, result.strides]
            extents, merged = merge_dimensions(work.loop, axes, strides)
            dims += zip(extents, *merged, strict=True)
        unit, item = (1, 0, 0, 0), self._compute.itemsize
        across = _taken(dims, [dim for dim in dims if not dim[1] and dim[3] == item], unit)
        down = _taken(dims, sorted(dim for dim in dims if not dim[2] and dim[3])[-1:], unit)
        deep = _taken(dims, sorted(dim for dim in dims if not dim[3])[-1:], unit)
        adds = result == whole and bool(self._phase.results[name])
        words = [PRODUCTS.index(work.how), is_swapped, adds, len(dims)]
        words += [n for dim in (down, across, deep, *dims) for n in dim]
        is_narrow = may_be_narrow and across[0] * item <= _LINE
        routine = routines.multiplier(self._compute.name, across[0] if is_narrow else 0)
        self.calls.append(Call(routine, [left, right, result], words))
        self._deliver(name, result)


def _along_memory(nest: Nest, views: Collection[View], window: Shape) -> Nest:
    """With its lines along the axis in which most of the block's entries lie."""

    def entries_along(axis: int) -> int:
        dense = (view for view in views if view.strides[axis] == view.dtype.itemsize)
        return sum(math.prod(view.shape) for view in dense) if window[axis] >= SHORT else 0

    line = max(reversed(nest.extents), key=entries_along)
    if entries_along(line) * 2 < math.prod(min(window[a], n) for a, n in nest.extents.items()):
        return nest
    loops = sorted(nest.extents, key=lambda axis: axis == line)
    return nest._replace(
        extents={a: nest.extents[a] for a in loops}, cuts={a: nest.cuts[a] for a in loops}
    )


def _taken(dims: list[Shape], chosen: Sequence[Shape], otherwise: Shape) -> Shape:
    """The first of `chosen`, which leaves `dims`."""
    return dims.pop(dims.index(chosen[0])) if chosen else otherwise
