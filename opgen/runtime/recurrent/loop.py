"""The time loop in Python. It runs any cell on any back end, and `opgen.grad` can trace it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opgen.runtime.recurrent.interpreter import Totals, Trace, Values, pull_back, run
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.timeline import Looped, Timeline

INTERVAL = 32
"""A cell with no product keeps its states at every this many steps, and recomputes the rest."""


def run_loop(
    plan: Plan, values: Values, timeline: Timeline, active: Collection[str], machine: Machine
) -> Looped:
    loop = _Loop(plan, values, timeline, active, machine)
    recomputes = not any(isinstance(step, Product) for step in plan.loop)
    order = timeline.order
    stretches = [order[start : start + INTERVAL] for start in range(0, len(order), INTERVAL)]
    states = [values[state] for state in plan.carry]
    emitted: list[list[Any]] = [[None] * len(order) for _ in plan.emit]
    kept: list[Any] = []
    for times in stretches:
        following, traces = loop.forward(times, states, () if recomputes else active, emitted)
        if active:
            kept.append(states if recomputes else traces)
        states = following

    def backward(of_states: Sequence[Any], of_emitted: Sequence[Any], totals: Totals) -> None:
        timed = [name for name in plan.external if name in plan.timed and name in active]
        gradients = {name: machine.zeros(loop.external[name].shape) for name in timed}
        for times, saved in zip(stretches[::-1], kept[::-1], strict=True):
            traces = loop.forward(times, saved, active, [])[1] if recomputes else saved
            for time, trace in zip(times[::-1], traces[::-1], strict=True):
                of_states = loop.backward(time, trace, of_states, of_emitted, totals)
                for name, gradient in gradients.items():
                    if (part := totals.take(name)) is not None:
                        gradient[loop.index(name, time)] = part
        for name, gradient in [*gradients.items(), *zip(plan.carry, of_states, strict=True)]:
            totals.add(name, gradient)

    join = np.stack if timeline.batches is None else np.concatenate
    whole = [
        join(parts) if parts else machine.zeros((0, *plan.shapes[name]))
        for name, parts in zip(plan.emit, emitted, strict=True)
    ]
    return Looped(states, whole, backward if active else None)


class _Loop:
    def __init__(
        self,
        plan: Plan,
        values: Values,
        timeline: Timeline,
        active: Collection[str],
        machine: Machine,
    ) -> None:
        self._plan, self._timeline, self._active, self._machine = plan, timeline, active, machine
        self.external = {name: values[name] for name in plan.external}

    def index(self, name: str, time: int) -> Any:
        """Where one time step lies in an array that holds them all."""
        plan, timeline = self._plan, self._timeline
        if timeline.batches is None or (name in plan.draws and name not in plan.in_rows):
            return time, ...
        return slice(*timeline.offsets[time : time + 2])

    def _running(self, state: Any, time: int) -> Any:
        batches = self._timeline.batches
        if state is None or batches is None or batches[time] == len(state):
            return state
        return state[: batches[time]]

    def _with_idle(self, running: Any, before: Any) -> Any:
        """The rows of sequences that do not run at this step stay as they were."""
        if running.shape == before.shape:
            return running
        return np.concatenate([running, before[len(running) :]])

    def forward(
        self, times: range, states: Sequence[Any], active: Collection[str], emitted: list[list[Any]]
    ) -> tuple[list[Any], list[Trace]]:
        plan, traces, states = self._plan, [], list(states)
        for time in times:
            values = plan.constants | {
                name: array[self.index(name, time)] if name in plan.timed else array
                for name, array in self.external.items()
            }
            for name, state in zip(plan.carry, states, strict=True):
                values[name] = self._running(state, time)
            traces.append(run(plan.loop, values, active, self._machine))
            following = [values[name] for name in plan.carry.values()]
            states = list(map(self._with_idle, following, states))
            for name, parts in zip(plan.emit, emitted, strict=False):
                parts[time] = values[name]
        return states, traces

    def backward(
        self,
        time: int,
        trace: Trace,
        of_states: Sequence[Any],
        of_emitted: Sequence[Any],
        totals: Totals,
    ) -> list[Any]:
        """The cotangents of the states before this step."""
        plan, zeros = self._plan, self._machine.zeros
        for name, cotangent in zip(plan.carry.values(), of_states, strict=True):
            if name in self._active:
                totals.add(name, self._running(cotangent, time))
        for name, cotangent in zip(plan.emit, of_emitted, strict=True):
            if cotangent is not None and name in self._active:
                totals.add(name, cotangent[self.index("", time)])
        pull_back(trace, totals, self._active)
        earlier = []
        for state, later in zip(plan.carry, of_states, strict=True):
            later = zeros(plan.shapes[state]) if later is None else later
            running = totals.take(state)
            if running is None:
                running = zeros(self._running(later, time).shape)
            earlier.append(self._with_idle(running, later))
        return earlier
