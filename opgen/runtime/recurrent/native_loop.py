"""The time loop in C, for cells that treat each sequence on its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opgen.runtime.recurrent.interpreter import Call, Split, Totals, Values
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.native_sweep import NativeSweep
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.rows import works_by_rows
from opgen.runtime.recurrent.shapes import variant_of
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


def run_loop(
    plan: Plan, values: Values, timeline: Timeline, active: frozenset[str], machine: Machine
) -> Looped:
    """`values` need hold only what the prepared loop's steps `before` give."""
    loop, count = prepared(plan, active, machine), len(plan.carry)
    results, pull = loop.sweep([values[name] for name in loop.inputs], timeline, machine)

    def backward(of_states: Sequence[Any], of_emitted: Sequence[Any], totals: Totals) -> None:
        for name, gradient in zip(loop.inputs, pull([*of_states, *of_emitted]), strict=True):
            totals.add(name, gradient)

    return Looped(results[:count], results[count:], backward if active else None)


def prepared(plan: Plan, active: frozenset[str], machine: Machine) -> NativeSweep:
    if (loop := plan.prepared.get((NativeSweep, active))) is None:
        loop = plan.prepared[NativeSweep, active] = NativeSweep(plan, active)
    return loop
