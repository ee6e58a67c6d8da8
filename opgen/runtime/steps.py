"""Prepares a program's steps for one layout of its arrays, on a back end that runs kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opgen.runtime.arrays import steps as array_steps
from opgen.runtime.arrays.rows import OUTSIDE, PRODUCTS, RUNNING
from opgen.runtime.chain import Chain, Runner, Unbound
from opgen.runtime.engines import Run, Target, is_native
from opgen.runtime.frame import Frame, OneStep, Place, scalar_values
from opgen.runtime.planner import (
    PAIRS_PER_ENTRY,
    Shape,
    launch_of,
    live_kernels,
    prune,
    reads_of,
    written_by,
)
from opgen.runtime.record import ArrayStep, Kernel, Program, Rows
from opgen.runtime.storage import Storage

# The methods import `blocks` and `loops`, which would double the first call of a plain kernel.
if TYPE_CHECKING:
    from opgen.runtime.blocks.phases import Phase
    from opgen.runtime.blocks.work import Arrays, Work
    from opgen.runtime.loops.native import NativeLoop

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
        order: Shape = (),
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """The plan of one `block` runs just those steps, each for those of its stores, and
        keeps to its phase's `order` of axes.

        With `params` it may build in the indices that they give, and then `suits` no others.
        """
        self._params, self._assumed = params, dict[str, Any]()
        self._program, self._frame, self._target = program, frame, target
        self._chain = Chain(arrays, places)
        self._storage = Storage(program, frame, target, self._chain, arrays, places, outs)
        self._storage.usual_order = order or self._storage.usual_order
        steps = block or self._with_loops(live_kernels(program, places))
        for is_loop, parts in itertools.groupby(steps, lambda part: _is_loop(part[0])):
            live = list(parts)
            self._storage.store_loads(name for part in live for name in reads_of(part))
            if not is_loop and not block and self._may_use_blocks(live):
                later = steps[steps.index(live[-1]) + 1 :]
                read = {name for part in later for name in reads_of(part)}
                handed_on = [name for _, stores in live for name in stores if name in read]
                read = {name for part in live for name in reads_of(part)}
                given = [name for name in self._storage.layouts if name in read]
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
        layouts = {} if self._target.engine.on_device else self._storage.layouts
        small = [name for name, each in layouts.items() if math.prod(each.shape) <= _MOST_KEPT]
        return self._chain.runner(params, values, small)

    def _with_loops(self, live: list[Any]) -> list[Any]:
        storage = self._storage
        frame, target = self._frame, self._target
        kinds = {step.how for step, _ in live if type(step) is ArrayStep}
        has_sums = target.xp is np and not kinds.isdisjoint(RUNNING) and self._is_over_pairs()
        if not ("scan" in kinds or has_sums) or not all(frame.shape):
            return live
        if target.xp is not np:
            from opgen.runtime.loops.device import with_loops
        elif is_native(target.engine) and frame.compute.kind != "c" and type(frame) is not OneStep:
            from opgen.runtime.loops.groups import with_loops
        else:
            return live
        from opgen.runtime.scene import Scene

        names = set(storage.constants).union(storage.layouts, *(stores for _, stores in live))
        scene = Scene(self._program, frame, storage.place, names, storage.drawn)
        return with_loops(live, list(storage.places), scene, target)

    def _prepare_loop(self, loop: NativeLoop) -> None:
        storage = self._storage
        for name in loop.reads:
            storage.place(name)
        for name in loop.stores:
            storage.layouts.setdefault(name, storage.new_layout(name, ()))
        self._chain.append(Unbound(loop.for_params), loop.reads, loop.stores)

    def _may_use_blocks(self, live: Sequence[tuple[Kernel | ArrayStep, list[str]]]) -> bool:
        engine, xp, _ = self._target
        is_able = xp is not np if engine.on_device else is_native(engine)
        if not is_able or len(live) != 1:
            return is_able and bool(live)
        return self._is_over_pairs() or type(live[0][0]) is ArrayStep

    def _is_over_pairs(self) -> bool:
        sizes = (math.prod(place.aligned) for place in self._frame.places.values())
        return math.prod(self._frame.shape) > PAIRS_PER_ENTRY * max(sizes, default=1)

    def _prepare_in_blocks(
        self, live: Sequence[tuple[Kernel | ArrayStep, list[str]]], given: Sequence[str]
    ) -> None:
        from opgen.runtime.blocks.phases import Phase, Planner
        from opgen.runtime.blocks.work import Arrays

        storage = self._storage
        program, target = self._program, self._target
        stores = (name for step, _ in live for name in step.stores)
        names = {*self._chain.index, *storage.constants, *stores}
        strides = {
            name: storage.aligned_strides(
                name, storage.layouts.get(name) or storage.new_layout(name, ())
            )
            for name in given
        }
        arrays = Arrays(program, self._frame, storage.place, names, storage.drawn, strides=strides)
        works = [arrays.work(step, stores) for step, stores in live]
        free = [name for name in given if name not in storage.layouts]
        followed = () if target.engine.on_device else arrays.order_to_follow(works, free)
        for name in free if followed else ():
            strides[name] = storage.aligned_strides(name, storage.new_layout(name, followed))
        if target.engine.on_device:
            placed = [name for name in given if name not in free or not storage.is_own(name)]
            order = storage.usual_order = arrays.with_rows_last(works, placed)
        else:
            order = arrays.memory_order(works)
        if any(work.indexed or arrays.is_over_pairs(work) for work in works):
            works = self._with_nests(works, given, arrays, order)
        planner = Planner(arrays, order, on_device=target.engine.on_device)
        storage.places |= {name: arrays.place(name) for work in works for name in work.stores}
        for part in planner.arranged(works, given):
            if isinstance(part, Phase) and (part.sizes or not target.engine.on_device):
                self._prepare_phase(part, arrays, followed)
                continue
            for work in part.works if isinstance(part, Phase) else [part]:
                self._prepare(work.step, list(work.stores))

    def _with_nests(
        self, works: list[Work], wanted: Sequence[str], arrays: Arrays, order: Shape
    ) -> list[Work]:
        from opgen.runtime.blocks import inlining

        program, frame, params = self._program, self._frame, self._params
        if params is None or not inlining.may_inline(works, arrays, self._target.engine):
            return works
        known = {
            name: frame.constant(constant, np) for name, constant in self._storage.constants.items()
        }
        if makers := inlining.index_makers(works, arrays, known):
            places = {name: self._storage.place(name) for work in makers for name in work.stores}
            block, outs = [(work.step, list(work.stores)) for work in makers], (None,) * len(places)
            plan = Plan(program, frame, self._target, {}, places, outs, block=block)
            known |= zip(places, plan.runner(params)(outs), strict=True)
            values = scalar_values(program, frame, params)
            self._assumed |= {name: values[name] for name in plan._chain.scalars}
        return inlining.with_nests(works, wanted, arrays, known, order)

    def _prepare_phase(self, phase: Phase, arrays: Arrays, followed: Shape) -> None:
        storage = self._storage
        target, names = self._target, (*phase.reads, *phase.results)
        storage.store_loads(phase.reads)
        for name in names:
            storage.place(name)
            if target.engine.on_device:
                storage.usual_layout(name)
            elif name not in storage.layouts:
                is_free = name not in arrays.strides and name not in storage.drawn
                storage.layouts[name] = storage.new_layout(
                    name, phase.order if is_free else followed
                )
        if target.engine.on_device:
            from opgen.runtime.blocks.looped import LoopedPhase

            run = Unbound(LoopedPhase(phase, arrays, target, storage.layouts, Plan).for_params)
        else:
            from opgen.runtime.blocks.native import NativePhase

            native = NativePhase(phase, arrays, target, storage.layouts)
            run = Unbound(native.for_params, takes_fixed=True)
        self._chain.append(run, phase.reads, list(phase.results))

    def _prepare_array_step(self, step: ArrayStep) -> None:
        storage = self._storage
        program, frame, target = self._program, self._frame, self._target
        rows, reads = program.from_frame[step.rows], list(map(storage.place, step.reads))
        assert isinstance(rows, Rows)
        follows, stores = step.how in RUNNING and target.xp is not np, []
        order = storage.memory_order(step.reads[:1], frame.without(rows.over)) if follows else ()
        for name in step.stores:
            layout = storage.free_layout(name, order)
            storage.layouts.setdefault(name, layout)
            stores.append((storage.place(name), storage.over(name), layout))
        library = array_steps.library_for(target)
        looper = rows.step and array_steps.stepper(rows.step, OneStep(frame, rows), target, Plan)

        def for_params(params: Mapping[str, Any]) -> Run:
            loop = looper(params) if looper else None
            return array_steps.prepared(step.how, rows, frame, library, loop, reads, stores)

        self._chain.append(Unbound(for_params), step.reads, step.stores)

    def _prepare_product(self, step: ArrayStep) -> None:
        from opgen.runtime.cuda.products import Contraction  # It imports CuPy.

        storage, frame, (name,) = self._storage, self._frame, step.stores
        rows = self._program.from_frame[step.rows]
        assert isinstance(rows, Rows)
        loop, summed = frame.without(rows.over), frame.resolve(rows.axes)
        if name not in storage.layouts:
            storage.layouts[name] = storage.free_layout(
                name, storage.order_of_product(step, summed)
            )
        arrays = [storage.aligned_layout(each) for each in (*step.reads, name)]
        shapes = (loop, summed, frame.without(storage.over(name)))
        run = Contraction(step.how, arrays, storage.layouts[name], *shapes, frame.compute)
        self._chain.append(run, step.reads, step.stores)

    def _prepare(self, step: Kernel | ArrayStep | NativeLoop, stores: list[str]) -> None:
        if isinstance(step, Kernel):
            self._prepare_kernel(step, stores)
            return
        self._storage.store_loads(step.reads)
        if not isinstance(step, ArrayStep):
            self._prepare_loop(step)
        elif step.how in OUTSIDE and self._target.engine.on_device:
            self._storage.take_load(step)
        elif step.how in PRODUCTS and self._target.xp is not np:
            self._prepare_product(step)
        else:
            self._prepare_array_step(step)

    def _prepare_kernel(self, kernel: Kernel, stores: list[str]) -> None:
        storage = self._storage
        frame, program = self._frame, self._program
        stages, live = prune(kernel, stores)
        written = {name for stage in stages for name in written_by(stage)}
        given = [name for name in live if name not in written]
        for name in given:
            if name in storage.constants:
                storage.place(name)
        for name in stores:
            self._chain.reserve(name)
        index = self._chain.index
        reads = sorted((name for name in given if name in index), key=index.__getitem__)
        looked_up = [name for name in given if name in storage.unstored]
        stores.sort(key=index.__getitem__)

        loop, rows = frame.without(kernel.over), frame.resolve(kernel.axes)
        followed = storage.memory_order(reads, loop)
        order = followed or storage.usual_order
        for name in (name for name in (*reads, *stores) if name not in storage.layouts):
            is_own = name not in self._program.outputs and name not in storage.drawn
            own = storage.order_of_index(name) or order
            storage.layouts[name] = storage.new_layout(name, own if is_own else followed)
        found = [storage.operands(name, name) for name in (*reads, *looked_up)]
        reads = [name for names, _ in found for name in names]
        taken = [operand for _, operands in found for operand in operands]
        made = [storage.operand(name, name) for name in stores]
        # Indices and conditions need what complex numbers lack, such as an order.
        is_real = all(program.kinds.get(name, "float") != "float" for name in stores)
        is_real &= all(operand.layout.dtype.kind != "c" for operand in taken)
        compute = np.finfo(frame.compute).dtype if is_real else frame.compute
        launch = launch_of(kernel, taken, made, loop, rows, order, program.kinds, compute)
        self._chain.append(launch._replace(threads=self._target.threads), reads, stores)
