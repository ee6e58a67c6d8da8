"""Runs a plan once: a plain op, or a cell along its sequences in one direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgen.runtime.config import chosen_backend, current
from opgen.runtime.dispatch import warn_of_numpy
from opgen.runtime.engines import BackendUnavailable, CompileError
from opgen.runtime.recurrent import fused, native_loop
from opgen.runtime.recurrent.interpreter import Totals, pull_back, run
from opgen.runtime.recurrent.loop import run_loop
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.timeline import Pull, Timeline


def sweep(
    plan: Plan,
    inputs: Sequence[Any],
    timeline: Timeline | None,
    needed: frozenset[str],
    machine: Machine,
) -> tuple[list[Any], Pull]:
    """From `plan.inputs` to the op's outputs, or a scan's last states and then what it emitted."""
    active = plan.active(needed)
    has_steps = timeline is not None and timeline.length
    loop = (machine.loop or loop_for(plan, active, machine)) if has_steps else run_loop
    if loop is native_loop.run_loop and timeline is not None:
        native = native_loop.prepared(plan, active, machine)
        if native.is_whole_sweep:
            return native.sweep(inputs, timeline, machine)
        before, machine = native.before, machine._replace(around_loop=True)
    else:
        before = [*plan.once, *plan.ahead]
    values = plan.constants | dict(zip(plan.inputs, inputs, strict=True))
    trace = run(before, values, active, machine)
    if timeline is None:
        results, backward = [values[name] for name in plan.outputs], None
    else:
        states, emitted, backward = loop(plan, values, timeline, active, machine)
        results, by_name = list(states), dict(zip(plan.emit, emitted, strict=True))
        for name, shape in plan.emitted:
            array = by_name[name]
            results.append(
                array if shape == plan.shapes[name] else array.reshape(len(array), *shape)
            )
        shapes = {name: array.shape for name, array in by_name.items()}

    def pull(cotangents: Sequence[Any]) -> Sequence[Any]:
        totals, count = Totals(machine), len(plan.carry)
        if backward is not None:
            for (name, _), seed in zip(plan.emitted, cotangents[count:], strict=True):
                totals.add(name, None if seed is None else seed.reshape(shapes[name]))
            backward(cotangents[:count], list(map(totals.take, plan.emit)), totals)
        elif timeline is None:
            for name, cotangent in zip(plan.outputs, cotangents, strict=True):
                totals.add(name, cotangent)
        pull_back(trace, totals, active)
        return [totals.take(name) if name in needed else None for name in plan.inputs]

    return results, pull


def loop_for(plan: Plan, active: frozenset[str], machine: Machine) -> Any:
    """The fastest time loop that can run this plan here."""
    key = ("loop", active, machine.target)
    if key not in plan.prepared:
        loop = run_loop
        if kind := next((k for k in (fused, native_loop) if k.can_run(plan, machine)), None):
            try:
                kind.prepared(plan, active, machine)
                loop = kind.run_loop
            except BackendUnavailable:
                pass  # With no compiler, only the loops that a wheel holds can be had.
            except CompileError as error:
                if chosen_backend(current.get()):
                    raise
                warn_of_numpy(error, plan.problem.op.name)
        plan.prepared[key] = loop
    return plan.prepared[key]
