"""Prepares a program's steps for one layout of its arrays, on a back end that runs kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opgen.runtime.arguments import FLOAT64, is_array
from opgen.runtime.arrays import steps as array_steps
from opgen.runtime.arrays.rows import product_axes
from opgen.runtime.chain import Chain, Runner, Unbound
from opgen.runtime.copier import COPY, copying
from opgen.runtime.engines import Run, Target, is_native
from opgen.runtime.frame import Frame, OneStep, Place, scalar_values
from opgen.runtime.planner import (
    PAIRS_PER_ENTRY,
    Indexing,
    Layout,
    Operand,
    Shape,
    dense_strides,
    launch_of,
    live_kernels,
    prune,
    reads_of,
    written_by,
)
from opgen.runtime.record import ArrayStep, Axes, First, Kernel, Position, Program, Rows

# The methods import `blocks` and `loops`, which would double the first call of a plain kernel.
if TYPE_CHECKING:
    from opgen.runtime.blocks.phases import Phase
    from opgen.runtime.blocks.work import Arrays, Work
    from opgen.runtime.loops.native import NativeLoop

_OUTSIDE = {"load": math.nan, "padded": 0.0}
_EXACT = ("int", "wide")
_MOST_KEPT = 2**16


def _is_loop(step: Kernel | ArrayStep | NativeLoop) -> bool:
    return not isinstance(step, Kernel | ArrayStep)


class Plan:
    """Compiled steps. They hold no array of the caller's, and no value of a float param."""

    def __init__(
        self,
        program: Program,
        frame: Frame,
        target: Target,
        arrays: Mapping[str, Any],
        places: Mapping[str, Place],
        outs: Sequence[Any],
        *,
        block: Sequence[tuple[Kernel | ArrayStep, list[str]]] = (),
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """The plan of one `block` runs just those steps, each for those of its stores.

        With `params` it may build in the indices that they give, and then `suits` no others.
        """
        self._params, self._assumed = params, dict[str, Any]()
        self._program, self._frame, self._target = program, frame, target
        self._places = dict(places)
        self._constants = {
            name: each
            for name, each in program.from_frame.items()
            if isinstance(each, Position | First)
        }
        self._chain = Chain(arrays, places)
        self._drawn = {name for name, a in arrays.items() if a is not None and not is_array(a)}
        self._layouts = {
            name: Layout(array.dtype, array.shape, array.strides)
            for name, array in [*arrays.items(), *zip(places, outs, strict=True)]
            if is_array(array)
        }
        taken = {id(array) for array in arrays.values() if array is not None}
        self._usual_order: Sequence[int] = range(len(frame.shape))
        """Of the axes of a kernel that reads no array which has them all."""
        self._unstored: dict[str, ArrayStep] = {}
        """On a device, the loads whose tables each kernel reads for itself."""
        self._in_place = {name for name, out in zip(places, outs, strict=True) if id(out) in taken}
        steps = block or self._with_loops(live_kernels(program, places))
        for is_loop, parts in itertools.groupby(steps, lambda part: _is_loop(part[0])):
            live = list(parts)
            self._store_loads(name for part in live for name in reads_of(part))
            if not is_loop and not block and self._may_use_blocks(live):
                later = steps[steps.index(live[-1]) + 1 :]
                read = {name for part in later for name in reads_of(part)}
                handed_on = [name for _, stores in live for name in stores if name in read]
                read = {name for part in live for name in reads_of(part)}
                given = [name for name in self._layouts if name in read]
                self._prepare_in_blocks(live, [*given, *places, *handed_on])
            else:
                for kernel, stores in live:
                    self._prepare(kernel, stores)
        self._chain.compile(target.engine)

    def suits(self, params: Mapping[str, Any]) -> bool:
        values = scalar_values(self._program, self._frame, params) if self._assumed else {}
        return all(values[name] == value for name, value in self._assumed.items())

    def runner(self, params: Mapping[str, Any]) -> Runner:
        values = scalar_values(self._program, self._frame, params)
        layouts = {} if self._target.engine.on_device else self._layouts
        small = [name for name, each in layouts.items() if math.prod(each.shape) <= _MOST_KEPT]
        return self._chain.runner(params, values, small)

    def _add_constant(self, name: str, array: Any) -> None:
        """On a device each call makes its own, as the next may be on another stream or device."""
        if self._target.engine.on_device:
            library, form = array_steps.library_for(self._target), (array.shape, array.dtype)
            self._chain.append_maker(name, lambda: library.counting(*form))
        else:
            self._chain.reserve(name, array)

    def _place(self, name: str) -> Place:
        if name not in self._places:
            if constant := self._constants.get(name):
                array = self._frame.constant(constant, np)
                self._add_constant(name, array)
                self._layouts[name] = Layout(array.dtype, array.shape, array.strides)
                self._places[name] = Place(array.shape, tuple(range(array.ndim)), array.dtype)
            else:
                place = self._frame.place(self._program.like.get(name, name))
                # An index that a kernel hands on must stay exact.
                is_index = name not in self._layouts and self._program.kinds.get(name) in _EXACT
                self._places[name] = place.retyped(FLOAT64) if is_index else place
        return self._places[name]

    def _with_loops(self, live: list[Any]) -> list[Any]:
        frame, target = self._frame, self._target
        has_scan = any(type(step) is ArrayStep and step.how == "scan" for step, _ in live)
        if not has_scan or not all(frame.shape):
            return live
        if target.xp is not np:
            from opgen.runtime.loops.device import with_loops
        elif is_native(target.engine) and frame.compute.kind != "c" and type(frame) is not OneStep:
            from opgen.runtime.loops.groups import with_loops
        else:
            return live
        from opgen.runtime.scene import Scene

        names = set(self._constants).union(self._layouts, *(stores for _, stores in live))
        scene = Scene(self._program, frame, self._place, names, self._drawn)
        return with_loops(live, list(self._places), scene, target)

    def _prepare_loop(self, loop: NativeLoop) -> None:
        for name in loop.reads:
            self._place(name)
        for name in loop.stores:
            self._layouts.setdefault(name, self._new_layout(name, ()))
        self._chain.append(Unbound(loop.for_params), loop.reads, loop.stores)

    def _may_use_blocks(self, live: Sequence[tuple[Kernel | ArrayStep, list[str]]]) -> bool:
        engine, xp, _ = self._target
        is_able = xp is not np if engine.on_device else is_native(engine)
        if not is_able or len(live) != 1:
            return is_able and bool(live)
        sizes = (math.prod(place.aligned) for place in self._frame.places.values())
        is_over_pairs = math.prod(self._frame.shape) > PAIRS_PER_ENTRY * max(sizes, default=1)
        return is_over_pairs or type(live[0][0]) is ArrayStep

    def _prepare_in_blocks(
        self, live: Sequence[tuple[Kernel | ArrayStep, list[str]]], given: Sequence[str]
    ) -> None:
        from opgen.runtime.blocks.phases import Phase, Planner
        from opgen.runtime.blocks.work import Arrays

        program, target = self._program, self._target
        stores = (name for step, _ in live for name in step.stores)
        names = {*self._chain.index, *self._constants, *stores}
        strides = {
            name: self._aligned_strides(name, self._layouts.get(name) or self._new_layout(name, ()))
            for name in given
        }
        arrays = Arrays(program, self._frame, self._place, names, self._drawn, strides=strides)
        works = [arrays.work(step, stores) for step, stores in live]
        free = [name for name in given if name not in self._layouts]
        followed = () if target.engine.on_device else arrays.order_to_follow(works, free)
        for name in free if followed else ():
            strides[name] = self._aligned_strides(name, self._new_layout(name, followed))
        order = arrays.memory_order(works)
        self._usual_order = order if target.engine.on_device else self._usual_order
        if any(work.indexed or arrays.is_over_pairs(work) for work in works):
            works = self._with_nests(works, given, arrays, order)
        planner = Planner(arrays, order, on_device=target.engine.on_device)
        self._places |= {name: arrays.place(name) for work in works for name in work.stores}
        for part in planner.arranged(works, given):
            if isinstance(part, Phase):
                self._prepare_phase(part, arrays, followed)
            else:
                self._prepare(part.step, list(part.stores))

    def _with_nests(
        self, works: list[Work], wanted: Sequence[str], arrays: Arrays, order: Shape
    ) -> list[Work]:
        from opgen.runtime.blocks import inlining

        program, frame, params = self._program, self._frame, self._params
        if params is None or not inlining.may_inline(works, arrays, self._target.engine):
            return works
        known = {name: frame.constant(constant, np) for name, constant in self._constants.items()}
        if makers := inlining.index_makers(works, arrays, known):
            places = {name: self._place(name) for work in makers for name in work.stores}
            block, outs = [(work.step, list(work.stores)) for work in makers], (None,) * len(places)
            plan = Plan(program, frame, self._target, {}, places, outs, block=block)
            known |= zip(places, plan.runner(params)(outs), strict=True)
            values = scalar_values(program, frame, params)
            self._assumed |= {name: values[name] for name in plan._chain.scalars}
        return inlining.with_nests(works, wanted, arrays, known, order)

    def _prepare_phase(self, phase: Phase, arrays: Arrays, followed: Shape) -> None:
        target, names = self._target, (*phase.reads, *phase.results)
        self._store_loads(phase.reads)
        for name in names:
            self._place(name)
            if name not in self._layouts:
                is_free = name not in arrays.strides and not target.engine.on_device
                is_free &= name not in self._drawn
                self._layouts[name] = self._new_layout(name, phase.order if is_free else followed)
        if target.engine.on_device:
            from opgen.runtime.blocks.looped import LoopedPhase

            run = Unbound(LoopedPhase(phase, arrays, target, Plan).for_params)
        else:
            from opgen.runtime.blocks.native import NativePhase

            native = NativePhase(phase, arrays, target, self._layouts)
            run = Unbound(native.for_params, takes_fixed=True)
        self._chain.append(run, phase.reads, list(phase.results))

    def _prepare_array_step(self, step: ArrayStep) -> None:
        program, frame, target = self._program, self._frame, self._target
        rows, reads, stores = program.from_frame[step.rows], list(map(self._place, step.reads)), []
        assert isinstance(rows, Rows)
        order = self._order_of_product(step, rows)
        for name in step.stores:
            self._layouts.setdefault(name, self._new_layout(name, order))
            stores.append((self._place(name), self._over(name)))
        library = array_steps.library_for(target)
        looper = rows.step and array_steps.stepper(rows.step, OneStep(frame, rows), target, Plan)

        def for_params(params: Mapping[str, Any]) -> Run:
            loop = looper(params) if looper else None
            return array_steps.prepared(
                step.how, rows, frame, library, loop, reads, stores, bool(order)
            )

        self._chain.append(Unbound(for_params), step.reads, step.stores)

    def _order_of_product(self, step: ArrayStep, rows: Rows) -> list[int]:
        """That in which cuBLAS leaves it, if it may stay so. Otherwise nothing."""
        (name, *_), frame = step.stores, self._frame
        if not step.how.endswith("dot") or self._target.xp is np or name in self._chain.index:
            return []
        left, right, own = (self._place(each) for each in (*step.reads, name))
        summed, pairs = frame.resolve(rows.axes), zip(left.aligned, right.aligned, strict=True)
        shape = tuple(1 if a in summed else n if m == 1 else m for a, (m, n) in enumerate(pairs))
        if own != Place(shape, tuple(range(len(shape))), frame.compute) or shape != frame.without(
            self._over(name)
        ):
            return []
        return [*itertools.chain(*product_axes(left.aligned, right.aligned, summed)), *summed]

    def _over(self, name: str) -> Axes:
        """The axes that an array step's result lacks, before it is summed to its place."""
        program = self._program
        return tuple(program.over.get(name, ()) if name in program.outputs else program.like[name])

    def _prepare_load(self, step: ArrayStep) -> None:
        (name,) = step.stores
        for read in step.reads:
            self._place(read)
        self._unstored[name] = step
        is_summed = self._place(name).aligned != self._frame.without(self._over(name))
        if is_summed or name in self._chain.index:
            self._store_loads([name])

    def _store_loads(self, names: Iterable[str]) -> None:
        """For what takes only arrays. A copy reads the table."""
        for name in [name for name in dict.fromkeys(names) if name in self._unstored]:
            reads, taken = self._operands(name, "table")
            del self._unstored[name]
            layout = self._layouts.setdefault(name, self._new_layout(name, ()))
            made = [Operand(COPY, layout, self._aligned_strides(name))]
            loop, compute = self._frame.without(self._over(name)), self._frame.compute
            compute = np.promote_types(compute, FLOAT64) if layout.dtype == FLOAT64 else compute
            launch = launch_of(
                copying("table"), taken, made, loop, (), range(len(loop)), {}, compute
            )
            self._chain.append(launch, reads, [name])

    def _operands(self, name: str, label: str) -> tuple[Sequence[str], list[Operand]]:
        """The arrays that a kernel takes for a value that it calls `label`, and their operands."""
        if (step := self._unstored.get(name)) is None:
            own = Operand(label, self._layouts[name], self._aligned_strides(name))
            return [name], [
                own._replace(drawn=name in self._drawn, in_place=name in self._in_place)
            ]
        rows = self._program.from_frame[step.rows]
        assert isinstance(rows, Rows)
        axes = [self._frame.one_axis((axis,)) for axis in rows.axes]
        labels = [label, *(f"{label} at {number}" for number in range(len(axes)))]
        table, *indices = (
            self._operands(*pair)[1][0] for pair in zip(step.reads, labels, strict=True)
        )
        lengths, along = ([each[a] for a in axes] for each in (self._frame.shape, table.strides))
        lookup = Indexing(tuple(labels[1:]), tuple(lengths), tuple(along), _OUTSIDE[step.how])
        others = tuple(0 if axis in axes else n for axis, n in enumerate(table.strides))
        return step.reads, [table._replace(strides=others, lookup=lookup), *indices]

    def _prepare(self, step: Kernel | ArrayStep | NativeLoop, stores: list[str]) -> None:
        if isinstance(step, Kernel):
            self._prepare_kernel(step, stores)
            return
        self._store_loads(step.reads)
        if not isinstance(step, ArrayStep):
            self._prepare_loop(step)
        elif step.how in _OUTSIDE and self._target.engine.on_device:
            self._prepare_load(step)
        else:
            self._prepare_array_step(step)

    def _prepare_kernel(self, kernel: Kernel, stores: list[str]) -> None:
        frame, program = self._frame, self._program
        stages, live = prune(kernel, stores)
        written = {name for stage in stages for name in written_by(stage)}
        given = [name for name in live if name not in written]
        for name in given:
            if name in self._constants:
                self._place(name)
        for name in stores:
            self._chain.reserve(name)
        index = self._chain.index
        reads = sorted((name for name in given if name in index), key=index.__getitem__)
        looked_up = [name for name in given if name in self._unstored]
        stores.sort(key=index.__getitem__)

        loop, rows = frame.without(kernel.over), frame.resolve(kernel.axes)
        followed = self._memory_order(reads, loop)
        order = followed or self._usual_order
        for name in (name for name in (*reads, *stores) if name not in self._layouts):
            is_own = name not in self._program.outputs and name not in self._drawn
            self._layouts[name] = self._new_layout(name, order if is_own else followed)
        found = [self._operands(name, name) for name in (*reads, *looked_up)]
        reads = [name for names, _ in found for name in names]
        taken = [operand for _, operands in found for operand in operands]
        made = [self._operands(name, name)[1][0] for name in stores]
        launch = launch_of(kernel, taken, made, loop, rows, order, program.kinds, frame.compute)
        self._chain.append(launch._replace(threads=self._target.threads), reads, stores)

    def _memory_order(self, reads: Sequence[str], loop: Shape) -> list[int]:
        """The frame's axes, outermost first, as they lie in the first array that spans the loop,
        if there is one."""
        order = list(range(len(loop)))
        long = [axis for axis in order if loop[axis] > 1]
        for name in () if self._drawn.intersection(reads) else reads:
            strides = self._aligned_strides(name)
            if all(strides[axis] for axis in long):
                for slot, axis in zip(
                    long, sorted(long, key=lambda a: -abs(strides[a])), strict=True
                ):
                    order[slot] = axis
                return order
        return []

    def _new_layout(self, name: str, order: Sequence[int]) -> Layout:
        place = self._place(name)
        itemsize = 1 if name in self._drawn else place.dtype.itemsize
        # Without axes that were permuted in memory, a result is in C order in its own axes.
        permuted = list(order) != sorted(order) and not place.joins
        own = [place.axes.index(a) for a in order if a in place.axes] if permuted else None
        return Layout(place.dtype, place.shape, dense_strides(place.shape, itemsize, own))

    def _aligned_strides(self, name: str, layout: Layout | None = None) -> Shape:
        return self._place(name).aligned_strides((layout or self._layouts[name]).strides)
