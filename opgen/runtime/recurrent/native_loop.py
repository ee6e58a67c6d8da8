"""The time loop in C, for cells that treat each sequence on its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime.recurrent import native
from opgen.runtime.recurrent.interpreter import Call, Outer, Split, Totals, Values, sum_to
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.rows import stored, works_by_rows
from opgen.runtime.recurrent.shapes import variant_of
from opgen.runtime.recurrent.step_calls import Calls, Key, StepCalls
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
    if (calls := plan.prepared.get((StepCalls, active))) is None:
        calls = plan.prepared[StepCalls, active] = StepCalls(plan, active)
    loop = _Loop(plan, timeline, machine)
    external = {name: values[name] for name in plan.external}
    arrays: dict[Key, Any] = {("state", n): loop.as_rows(values[n]).copy() for n in plan.carry}
    arrays |= {("matrix", name): loop.packed(external[name]) for name in calls.matrices}
    arrays |= {("value", name): loop.as_rows(external[name]) for name in calls.rows}
    loop.run(calls.forward, arrays, timeline.reverse)
    states = [arrays["state", name].reshape(plan.shapes[name]) for name in plan.carry]
    emitted = [
        loop.with_time(arrays[key], n) for key, n in zip(calls.emitted, plan.emit, strict=True)
    ]
    if calls.backward is None:
        return Looped(states, emitted, None)
    kept = {key: array for key, array in arrays.items() if key[0] == "value"}

    def backward(of_states: Sequence[Any], of_emitted: Sequence[Any], totals: Totals) -> None:
        assert calls.backward is not None
        arrays = dict(kept)
        for name, seed in zip(plan.carry, of_states, strict=True):
            whole = machine.zeros(plan.shapes[name]) if seed is None else seed.copy()
            arrays["state", name] = loop.as_rows(whole)
        for index, (name, seed) in enumerate(zip(plan.emit, of_emitted, strict=True)):
            whole = machine.zeros(plan.shapes[name][-1:]) if seed is None else seed
            arrays["emitted", str(index)] = loop.as_rows(whole)
        for role, name in calls.backward.order:
            if role == "transposed":
                arrays[role, name] = loop.packed(external[name].T)
        for name in calls.external:
            if name not in plan.timed:
                arrays["gradient", name] = machine.zeros((loop.batch, calls.gradients[name].width))
        loop.run(calls.backward, arrays, not timeline.reverse)
        for name in plan.carry:
            totals.add(name, arrays["state", name].reshape(plan.shapes[name]))
        for name in calls.external:
            gradient, shape = arrays["gradient", name], external[name].shape
            if gradient.size != math.prod(shape):
                gradient = sum_to(gradient, gradient.shape[1:])
            totals.add(name, gradient.reshape(shape))
        for (output,), (left, right) in calls.weighted:
            tile = calls.values[left]
            operand = arrays[tile.buffer][:, tile.column : tile.column + tile.width]
            by_columns = not external[right].flags.c_contiguous
            totals.add(right, Outer(operand, arrays["gradient", output], by_columns))

    return Looped(states, emitted, backward)


class _Loop:
    """Here every array is a matrix, with a row for each sequence, or for each at each step."""

    def __init__(self, plan: Plan, timeline: Timeline, machine: Machine) -> None:
        self._plan, self._timeline, self._machine = plan, timeline, machine
        self._driver = native.driver(machine.dtype)
        self.batch = math.prod(plan.shapes[next(iter(plan.carry))][:-1])
        if timeline.batches is None:
            self._offsets = np.arange(timeline.length + 1) * self.batch
        else:
            self._offsets = np.array(timeline.offsets) * (self.batch // timeline.batches[0])

    def as_rows(self, array: Any) -> Any:
        rows = array if array.ndim == 2 else array.reshape(-1, array.shape[-1] if array.ndim else 1)
        dtype = self._machine.dtype
        return rows if rows.dtype is dtype and rows.flags.carray else stored(rows, dtype)

    def with_time(self, rows: Any, name: str) -> Any:
        shape = self._plan.shapes[name]
        return rows.reshape(-1, *shape[self._timeline.batches is not None :])

    def packed(self, matrix: Any) -> Any:
        panels = self._machine.empty((self._driver.og_packed_size(*matrix.shape),))
        source, destination = native.address(matrix), native.address(panels)
        self._driver.og_pack(source, *matrix.shape, *matrix.strides, destination)
        return panels[None]

    def run(self, calls: Calls, arrays: dict[Key, Any], reverse: bool) -> None:
        """Allocates the buffers that `arrays` lacks."""
        machine, rows = self._machine, int(self._offsets[-1])
        for key, tile in calls.buffers.items():
            if key not in arrays:
                arrays[key] = machine.empty((rows if tile.timed else self.batch, tile.width))
        words = [self._timeline.length, reverse, native.address(self._offsets), *calls.addresses]
        for array in map(arrays.__getitem__, calls.order):
            words += [native.address(array), array.strides[0] if len(array) > 1 else 0]
        assert machine.target is not None
        threads = native.useful_threads(machine.target.threads, self.batch, rows * calls.work)
        steps = native.function_address(self._driver, "og_steps")
        native.share(machine.dtype, steps, words, self._edges(threads))

    def _edges(self, threads: int) -> list[int]:
        """Ranges of sequences that have about the same number of steps in all."""
        if threads == 1:
            return [0, self.batch]
        ending = np.bincount(np.diff(self._offsets), minlength=self.batch + 1)
        steps = np.cumsum(self._timeline.length - np.cumsum(ending)[:-1])
        shares = steps[-1] * np.arange(1, threads) / threads
        return [0, *(np.searchsorted(steps, shares) + 1).tolist(), self.batch]
