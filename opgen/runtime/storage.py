"""Where the arrays of a plan lie: their places in the frame, and their layouts in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import FLOAT64, is_array
from opgen.runtime.arrays import steps as array_steps
from opgen.runtime.arrays.rows import OUTSIDE, PRODUCTS
from opgen.runtime.chain import Chain
from opgen.runtime.copier import COPY, copying
from opgen.runtime.engines import Target
from opgen.runtime.frame import Frame, Place
from opgen.runtime.planner import (
    LARGEST_WINDOW,
    Indexing,
    Layout,
    Operand,
    Shape,
    dense_strides,
    given_to,
    launch_of,
    product_axes,
)
from opgen.runtime.record import ArrayStep, Axes, First, Kernel, Position, Program, Rows
from opgen.runtime.scene import long_axes

_EXACT = ("int", "wide")
_LONGEST_AXIS = 2**31 - 1


class Storage:
    """It adds to the `chain` what makes an array only once that is needed."""

    def __init__(
        self,
        program: Program,
        frame: Frame,
        target: Target,
        chain: Chain,
        arrays: Mapping[str, Any],
        places: Mapping[str, Place],
        outs: Sequence[Any],
    ) -> None:
        self._program, self._frame, self._target, self._chain = program, frame, target, chain
        self.places = dict(places)
        self.constants = {
            name: each
            for name, each in program.from_frame.items()
            if isinstance(each, Position | First)
        }
        self.drawn = {name for name, a in arrays.items() if a is not None and not is_array(a)}
        self.layouts = {
            name: Layout(array.dtype, array.shape, array.strides)
            for name, array in [*arrays.items(), *zip(places, outs, strict=True)]
            if is_array(array)
        }
        taken = {id(array) for array in arrays.values() if array is not None}
        self.usual_order: Sequence[int] = range(len(frame.shape))
        """Of the axes of a kernel that reads no array which has them all."""
        self.unstored: dict[str, ArrayStep] = {}
        """On a device, the loads whose tables each kernel reads for itself."""
        self._in_place = {name for name, out in zip(places, outs, strict=True) if id(out) in taken}

    def place(self, name: str) -> Place:
        if name not in self.places:
            if constant := self.constants.get(name):
                array = self._frame.constant(constant, np)
                self._add_constant(name, array)
                self.layouts[name] = Layout(array.dtype, array.shape, array.strides)
                self.places[name] = Place(array.shape, tuple(range(array.ndim)), array.dtype)
            else:
                place = self._frame.place(self._program.like.get(name, name))
                # An index that a kernel hands on must stay exact.
                is_index = name not in self.layouts and self._program.kinds.get(name) in _EXACT
                self.places[name] = place.retyped(self._index_type(name)) if is_index else place
        return self.places[name]

    def _index_type(self, name: str) -> Any:
        """A device reads one in 32 bits far sooner. To store it there clamps a large one."""
        if not self._target.engine.on_device or self._program.kinds[name] != "wide":
            return FLOAT64
        if max(self._frame.shape, default=0) >= _LONGEST_AXIS or name in self._program.outputs:
            return FLOAT64
        for step in self._program.steps:
            if isinstance(step, Kernel):
                values = given_to(step.stages)
            else:
                values = [*step.reads[: 1 if step.how in OUTSIDE else None], *step.stores]
            if name in values:
                return FLOAT64
        return np.dtype(np.int32)

    def _add_constant(self, name: str, array: Any) -> None:
        """On a device each call makes its own, as the next may be on another stream or device."""
        if self._target.engine.on_device:
            library, form = array_steps.library_for(self._target), (array.shape, array.dtype)
            self._chain.append_maker(name, lambda: library.counting(*form))
        else:
            self._chain.reserve(name, array)

    def new_layout(self, name: str, order: Sequence[int]) -> Layout:
        place = self.place(name)
        itemsize = 1 if name in self.drawn else place.dtype.itemsize
        # Without axes that were permuted in memory, a result is in C order in its own axes.
        permuted = list(order) != sorted(order) and not place.joins
        own = [place.axes.index(a) for a in order if a in place.axes] if permuted else None
        return Layout(place.dtype, place.shape, dense_strides(place.shape, itemsize, own))

    def is_own(self, name: str) -> bool:
        """Whether it has no shape that the caller knows, and so may lie in any order."""
        return not isinstance(self._program.like.get(name, name), str) and name not in self.drawn

    def free_layout(self, name: str, order: Sequence[int]) -> Layout:
        """A new one, in that order if it may lie in any."""
        return self.new_layout(name, order if self.is_own(name) else ())

    def usual_layout(self, name: str) -> Layout:
        """That which it has, or else a new one."""
        if name not in self.layouts:
            self.layouts[name] = self.free_layout(name, self.usual_order)
        return self.layouts[name]

    def aligned_strides(self, name: str, layout: Layout | None = None) -> Shape:
        return self.place(name).aligned_strides((layout or self.layouts[name]).strides)

    def memory_order(self, reads: Sequence[str], loop: Shape) -> list[int]:
        """The frame's axes, outermost first, as they lie in the first array that spans the loop,
        if there is one."""
        order = list(range(len(loop)))
        long = [axis for axis in order if loop[axis] > 1]
        for name in () if self.drawn.intersection(reads) else reads:
            strides = self.aligned_strides(name)
            if all(strides[axis] for axis in long):
                for slot, axis in zip(
                    long, sorted(long, key=lambda a: -abs(strides[a])), strict=True
                ):
                    order[slot] = axis
                return order
        return []

    def aligned_layout(self, name: str) -> Layout:
        aligned = self.place(name).aligned
        return Layout(self.layouts[name].dtype, aligned, self.aligned_strides(name))

    def order_of_product(self, step: ArrayStep, summed: Shape) -> list[int]:
        """One that cuBLAS can write, and that is otherwise like the usual one."""
        left, right = map(self.aligned_layout, step.reads)
        larger = max(left, right, key=lambda each: math.prod(each.shape))
        groups = product_axes(left.shape, right.shape, summed)
        stack, *sides = (
            sorted((a for a in axes if own.shape[a] > 1), key=lambda a: -abs(own.strides[a]))
            for axes, own in zip(groups, (larger, left, right), strict=True)
        )
        usual = list(self.usual_order)
        sides.sort(key=lambda axes: max(map(usual.index, axes), default=-1))
        order = [*stack, *sides[0], *sides[1]]
        return [axis for axis in usual if axis not in order] + order

    def order_of_index(self, name: str) -> list[int]:
        """Empty unless a device looks up short windows at it, and folds them. A thread takes a
        whole window, so its taps go first."""
        on_device = self._program.steps if self._target.engine.on_device else ()
        steps = [step for step in on_device if isinstance(step, ArrayStep)]
        if not any(step.how in OUTSIDE and name in step.reads[1:] for step in steps):
            return []
        shape = self.place(name).aligned
        has_taps = math.prod(shape) <= LARGEST_WINDOW * max(shape, default=1)
        whole = (long_axes(place.aligned) for place in self._frame.places.values())
        is_folded = not any(own >= long_axes(shape) for own in whole)
        is_folded &= not any(step.how in PRODUCTS for step in steps)
        return sorted(self.usual_order, key=shape.__getitem__) if has_taps and is_folded else []

    def over(self, name: str) -> Axes:
        """The axes that an array step's result lacks, before it is summed to its place."""
        program = self._program
        return tuple(program.over.get(name, ()) if name in program.outputs else program.like[name])

    def take_load(self, step: ArrayStep) -> None:
        """On a device. Its result is stored only if it is summed, or is one of the plan's."""
        (name,) = step.stores
        for read in step.reads:
            self.place(read)
        self.unstored[name] = step
        is_summed = self.place(name).aligned != self._frame.without(self.over(name))
        if is_summed or name in self._chain.index:
            self.store_loads([name])

    def store_loads(self, names: Iterable[str]) -> None:
        """For what takes only arrays. A copy reads the table."""
        for name in [name for name in dict.fromkeys(names) if name in self.unstored]:
            reads, taken = self.operands(name, "table")
            del self.unstored[name]
            layout = self.usual_layout(name)
            made = [Operand(COPY, layout, self.aligned_strides(name))]
            loop, compute = self._frame.without(self.over(name)), self._frame.compute
            compute = np.promote_types(compute, FLOAT64) if layout.dtype == FLOAT64 else compute
            launch = launch_of(
                copying("table"), taken, made, loop, (), self.usual_order, {}, compute
            )
            self._chain.append(launch, reads, [name])

    def operand(self, name: str, label: str) -> Operand:
        """For an array that is stored."""
        own = Operand(label, self.layouts[name], self.aligned_strides(name))
        return own._replace(drawn=name in self.drawn, in_place=name in self._in_place)

    def operands(self, name: str, label: str) -> tuple[Sequence[str], list[Operand]]:
        """The arrays that a kernel takes for a value that it calls `label`, and their operands."""
        if (step := self.unstored.get(name)) is None:
            return [name], [self.operand(name, label)]
        rows = self._program.from_frame[step.rows]
        assert isinstance(rows, Rows)
        axes = [self._frame.one_axis((axis,)) for axis in rows.axes]
        labels = [label, *(f"{label} at {number}" for number in range(len(axes)))]
        table, *indices = (self.operand(*pair) for pair in zip(step.reads, labels, strict=True))
        lengths, along = ([each[a] for a in axes] for each in (self._frame.shape, table.strides))
        lookup = Indexing(tuple(labels[1:]), tuple(lengths), tuple(along), OUTSIDE[step.how])
        others = tuple(0 if axis in axes else n for axis, n in enumerate(table.strides))
        return step.reads, [table._replace(strides=others, lookup=lookup), *indices]
