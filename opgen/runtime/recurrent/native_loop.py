"""The time loop in C, for cells that treat each sequence on its own."""

from __future__ import annotations

import array
import functools
import math
from collections.abc import Sequence
from typing import Any

from opgen.runtime.arguments import DType
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent import native
from opgen.runtime.recurrent.interpreter import Call, Split, Totals, Values, sum_to
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.matrices import Matrices
from opgen.runtime.recurrent.passes import PACKED, SUMS, Key, Pass, Span
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.rows import stored, works_by_rows
from opgen.runtime.recurrent.shapes import variant_of
from opgen.runtime.recurrent.step_calls import StepCalls
from opgen.runtime.recurrent.timeline import Looped, Timeline

# Enough rows for a product to run at full speed, and few enough to stay in the cache.
_STRETCH_ROWS = 1024
# A kernel's rows lie on the stack. Wider ones have nothing to gain from a loop in C.
_WIDEST_ROW = 8192
# Each thread reads all the weights. Beyond this size, that pays only with several rows each.
_CACHED_BYTES, _ROWS_PER_THREAD = 2 << 20, 4


def can_run(plan: Plan, machine: Machine) -> bool:
    shapes, first = plan.shapes, plan.shapes[next(iter(plan.carry))]
    products = [step for step in plan.loop if isinstance(step, Product)]
    # A plain scan with no product at all must recompute instead of keeping every step.
    if not machine.is_native or not first or not (products or plan.ahead or plan.scan.layers):
        return False
    lead, matrices = first[:-1], {step.inputs[1] for step in products}
    varying = {*plan.timed, *plan.carry, *(name for step in plan.loop for name in step.outputs)}
    if matrices & varying or (plan.scan.layers and not plan.in_rows.issuperset(plan.draws)):
        return False
    rows = {*plan.carry, *plan.carry.values(), *plan.emit}
    for step in plan.loop:
        if not isinstance(step, Call | Product | Split):
            return False
        rows.update(step.outputs, step.inputs[:1] if isinstance(step, Product) else step.inputs)
        if isinstance(step, Product) and len(shapes[step.inputs[1]]) != 2:
            return False
        if isinstance(step, Call) and not _is_row_wise(step, plan):
            return False
    for name in rows:
        shape = shapes[name]
        shared = name not in (*varying, *plan.emit) and math.prod(shape[:-1]) == 1
        if not all(shape) or not (shared or (shape and shape[:-1] == lead)):
            return False
    assert machine.target is not None
    weights = sum(math.prod(shapes[name]) for name in matrices) * machine.dtype.itemsize
    threads = machine.target.threads
    return weights <= _CACHED_BYTES or threads == 1 or math.prod(lead) >= _ROWS_PER_THREAD * threads


def _is_row_wise(step: Call, plan: Plan) -> bool:
    frame, region = plan.shapes.frames[step.outputs[0]], step.op.record
    rank = len(frame.shape)
    aligned = all(p.axes == tuple(range(rank - len(p.axes), rank)) for p in frame.places.values())
    by_rows = works_by_rows(variant_of(region, plan.problem.compute), frame)
    return aligned and by_rows and frame.shape[-1] <= _WIDEST_ROW


def matrices_of(plan: Plan) -> Matrices:
    if Matrices not in plan.prepared:
        plan.prepared[Matrices] = Matrices(plan)
    return plan.prepared[Matrices]


def run_loop(
    plan: Plan, values: Values, timeline: Timeline, active: frozenset[str], machine: Machine
) -> Looped:
    """`values` need hold only what the steps in `matrices_of(plan).before` give."""
    return prepared(plan, active, machine).run(values, timeline, machine)


def prepared(plan: Plan, active: frozenset[str], machine: Machine) -> _Loop:
    if (loop := plan.prepared.get((_Loop, active))) is None:
        loop = plan.prepared[_Loop, active] = _Loop(plan, active)
    return loop


class _Loop:
    """Here every array is a matrix, with a row for each sequence, or for each at each step."""

    def __init__(self, plan: Plan, active: frozenset[str]) -> None:
        self._plan, self._active, self._matrices = plan, active, matrices_of(plan)
        self._calls = calls = StepCalls(plan, self._matrices, active)
        self._batch = math.prod(plan.shapes[next(iter(plan.carry))][:-1])
        later = calls.backward.order if calls.backward else []
        given = [k for k in {*calls.forward.order, *later} if k not in calls.forward.buffers]
        self._rows = [key for key in given if key[0] == "value"]
        self._sources = [key for key in given if key[0] == "matrix"]
        self._kept = [key for key in later if key[0] in ("value", "matrix")]
        self._shapes = {name: plan.shapes[name] for name in (*plan.carry, *plan.emit)}
        self._sums = [(n, calls.gradients[n], plan.shapes[n]) for n in calls.external]
        self._sums = [entry for entry in self._sums if entry[0] not in plan.timed]

    def run(self, values: Values, timeline: Timeline, machine: Machine) -> Looped:
        plan, calls, dtype, shapes = self._plan, self._calls, machine.dtype, self._shapes
        arrays: dict[Key, Any] = {key: _as_rows(values[key[1]], dtype) for key in self._rows}
        for key in self._sources:
            arrays[key] = values[key[1]]
        for name in plan.carry:
            arrays["state", name] = _as_rows(values[name], dtype).copy()
        self._make_pass(calls.forward, arrays, timeline, machine, timeline.reverse)
        states = [arrays["state", name].reshape(shapes[name]) for name in plan.carry]
        pairs = zip(calls.emitted, plan.emit, strict=True)
        emitted = [_with_time(arrays[key], shapes[name], timeline) for key, name in pairs]
        if calls.backward is None:
            return Looped(states, emitted, None)
        kept = {key: arrays[key] for key in self._kept}
        return Looped(states, emitted, functools.partial(self._backward, kept, timeline, machine))

    def _backward(
        self,
        kept: dict[Key, Any],
        timeline: Timeline,
        machine: Machine,
        of_states: Sequence[Any],
        of_emitted: Sequence[Any],
        totals: Totals,
    ) -> None:
        plan, calls, arrays, shapes = self._plan, self._calls, dict(kept), self._shapes
        assert calls.backward is not None
        for name, seed in zip(plan.carry, of_states, strict=True):
            whole = machine.zeros(shapes[name]) if seed is None else seed.copy()
            arrays["state", name] = _as_rows(whole, machine.dtype)
        for name, seed in zip(plan.emit, of_emitted, strict=True):
            whole = machine.zeros(shapes[name][-1:]) if seed is None else seed
            arrays["seed", name] = _as_rows(whole, machine.dtype)
        self._make_pass(calls.backward, arrays, timeline, machine, not timeline.reverse)
        for name in plan.carry:
            totals.add(name, arrays["state", name].reshape(shapes[name]))
        timed = [(("gradient", name), name) for name in calls.external]
        timed += [(("left", step.outputs[0]), step.inputs[0]) for step in self._matrices.lifted]
        for key, name in timed:
            if key in arrays:
                totals.add(name, _with_time(arrays[key], plan.shapes[name], timeline))
        if self._sums:
            self._add_sums(arrays[SUMS], totals)
        for step in calls.weighted:
            self._add_parts(step, arrays["right", step.outputs[0]], totals)

    def _add_sums(self, sums: Any, totals: Totals) -> None:
        """The gradients of values that are the same at every step."""
        total = sums[0] if self._batch == 1 else sum_to(sums, sums.shape[1:])
        for name, (_, width, _, start, _), shape in self._sums:
            own = total if math.prod(shape) == width else sums
            totals.add(name, own[..., start : start + width].reshape(shape))

    def _add_parts(self, step: Product, gradient: Any, totals: Totals) -> None:
        columns = gradient if self._calls.is_by_columns(step) else gradient.T
        for name, is_transposed, start, end in self._matrices.parts[step.inputs[1]]:
            if name in self._active:
                totals.add(name, columns[start:end] if is_transposed else columns[start:end].T)

    def _make_pass(
        self, each: Pass, arrays: dict[Key, Any], timeline: Timeline, machine: Machine, back: bool
    ) -> None:
        """Adds the buffers that the pass fills to `arrays`."""
        batch, empty = self._batch, machine.empty
        offsets = timeline.offsets or array.array("q", range(timeline.length + 1))
        scale = batch // offsets[1]
        stretch = max(batch, min(offsets[-1] * scale, _STRETCH_ROWS))
        heights = {Span.SEQUENCES: batch, Span.STEPS: offsets[-1] * scale, Span.STRETCH: stretch}
        for key, (_, width, span, _, _) in each.buffers.items():
            allocate = machine.zeros if key == SUMS else empty
            arrays[key] = allocate((width,) if key == PACKED else (heights[span], width))
        for key, shape in each.matrix_gradients.items():
            arrays[key] = empty(shape)
        words = [each.address, offsets.buffer_info()[0], timeline.length, scale, back, stretch]
        words += [native.ARRAY_HEAD, len(each.order), *[id(arrays[key]) for key in each.order]]
        assert machine.target is not None
        native.run(native.driver(machine.dtype).og_pass, machine.target, words)


def _as_rows(values: Any, dtype: DType) -> Any:
    if values.ndim > 2 or not values.ndim:
        values = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    return values if values.dtype is dtype and values.flags.carray else stored(values, dtype)


def _with_time(rows: Any, shape: Shape, timeline: Timeline) -> Any:
    """From a matrix, to the rows of all steps of a value whose shape at one step is `shape`."""
    return rows.reshape(-1, *shape[timeline.batches is not None :])
