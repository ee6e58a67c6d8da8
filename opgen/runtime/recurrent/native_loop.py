"""The time loop in C, for cells that treat each sequence on its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from opgen.runtime.arguments import DType
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent.interpreter import Call, Split, Totals, Values, sum_to
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.matrices import Matrices
from opgen.runtime.recurrent.passes import SUMS, Key
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.rows import stored, works_by_rows
from opgen.runtime.recurrent.shapes import variant_of
from opgen.runtime.recurrent.step_calls import StepCalls
from opgen.runtime.recurrent.timeline import Looped, Timeline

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
        later = calls.backward.given if calls.backward else []
        given = [key for key in {*calls.forward.given, *later} if key not in calls.forward.buffers]
        self._rows = [key for key in given if key[0] == "value"]
        self._sources = [key for key in given if key[0] == "matrix"]
        self._kept = [key for key in later if key[0] in ("value", "matrix")]
        lifted = self._matrices.lifted
        self._shapes = {
            name: plan.shapes[name]
            for name in (*plan.carry, *plan.emit, *calls.external, *(s.inputs[0] for s in lifted))
        }
        timed: list[tuple[Key, str]] = [(("gradient", name), name) for name in calls.external]
        timed += [(("left", step.outputs[0]), step.inputs[0]) for step in lifted]
        self._timed = [(key, name) for key, name in timed if name in active & plan.timed]
        """The buffers that hold a gradient at every step, and whose it is."""
        self._sums = [
            (name, slice(tile.column, tile.column + tile.width), self._shapes[name])
            for name, tile in calls.gradients.items()
            if tile.buffer == SUMS
        ]
        self._parts = [
            (("right", step.outputs[0]), calls.is_by_columns(step), part)
            for step in calls.weighted
            for part in self._matrices.parts[step.inputs[1]]
            if part.name in active
        ]

    def run(self, values: Values, timeline: Timeline, machine: Machine) -> Looped:
        plan, calls, dtype, shapes = self._plan, self._calls, machine.dtype, self._shapes
        arrays: dict[Key, Any] = {key: _as_rows(values[key[1]], dtype) for key in self._rows}
        for key in self._sources:
            arrays[key] = values[key[1]]
        for name in plan.carry:
            arrays["state", name] = _as_rows(values[name], dtype).copy()
        assert machine.target is not None
        calls.forward.run(arrays, timeline, machine.target)
        states = [arrays["state", name].reshape(shapes[name]) for name in plan.carry]
        pairs = zip(calls.emitted, plan.emit, strict=True)
        emitted = [_with_time(arrays[key], shapes[name], timeline) for key, name in pairs]
        if calls.backward is None:
            return Looped(states, emitted, None)
        # Views, since the caller is free to give its own arrays another shape.
        kept = {key: arrays[key].view() for key in self._kept}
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
        assert calls.backward is not None and machine.target is not None
        for name, seed in zip(plan.carry, of_states, strict=True):
            whole = machine.zeros(shapes[name]) if seed is None else seed.copy()
            arrays["state", name] = _as_rows(whole, machine.dtype)
        for name, seed in zip(plan.emit, of_emitted, strict=True):
            whole = machine.zeros(shapes[name][-1:]) if seed is None else seed
            arrays["seed", name] = _as_rows(whole, machine.dtype)
        calls.backward.run(arrays, timeline, machine.target)
        found = [(name, arrays["state", name].reshape(shapes[name])) for name in plan.carry]
        found += [(n, _with_time(arrays[key], shapes[n], timeline)) for key, n in self._timed]
        for key, by_columns, (name, is_transposed, start, end) in self._parts:
            part = (arrays[key] if by_columns else arrays[key].T)[start:end]
            found.append((name, part if is_transposed else part.T))
        if self._sums:
            found += self._summed(arrays[SUMS])
        totals.add_all(found)

    def _summed(self, sums: Any) -> Iterator[tuple[str, Any]]:
        """The gradients of values that are the same at every step. Each sequence has its row."""
        total = sums[0] if len(sums) == 1 else sum_to(sums, sums.shape[1:])
        for name, columns, shape in self._sums:
            part = total[columns]
            if part.shape != shape:
                part = (part if part.size == math.prod(shape) else sums[:, columns]).reshape(shape)
            yield name, part


def _as_rows(values: Any, dtype: DType) -> Any:
    if values.ndim > 2 or not values.ndim:
        values = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    return values if values.dtype is dtype and values.flags.carray else stored(values, dtype)


def _with_time(rows: Any, shape: Shape, timeline: Timeline) -> Any:
    """From a matrix, to the rows of all steps of a value whose shape at one step is `shape`."""
    return rows.reshape(-1, *shape[timeline.batches is not None :])
