"""What a call does besides computing its outputs: updating inputs, and passing extra rows on."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from opgen.runtime.record import Output
from opgen.spec.declaration import Declaration, Variant
from opgen.testing.calls import invoke, packed, unpacked
from opgen.testing.judge import Judge, Result
from opgen.testing.labels import labelled
from opgen.testing.plan import Plan
from opgen.testing.step_plan import SteppedPlan
from opgen.testing.trial import Trial


@functools.lru_cache(maxsize=4)
def _plans(plan: Plan, op: Any) -> list[Plan]:
    """For each variant with updates, the plan of an op that has them as its outputs."""
    if isinstance(plan, SteppedPlan):
        whole = plan.declaration
        own = (replace(whole, variants=(v,)) for v in whole.variants if v.updates)
        return [SteppedPlan(each, op, full=False, of_updates=True) for each in own]
    variants = (variant for variant in plan.declaration.variants if variant.updates)
    return [Plan(_giving_updates(plan.declaration, variant), full=False) for variant in variants]


def _giving_updates(op: Declaration, variant: Variant) -> Declaration:
    """Outputs with subscripts follow, since a call refuses indices that are out of their range."""
    count = len(op.outputs) if variant.subscripts else 0
    nodes = (*variant.updates.values(), *variant.outputs[:count])
    outputs = (*map(Output, variant.updates), *op.outputs[:count])
    return replace(op, outputs=outputs, variants=(replace(variant, outputs=nodes, axes={}),))


def updates(trial: Trial) -> None:
    """What a call leaves in the inputs that it changes in place."""
    caller, judge = trial.caller, Judge(trial.dtype, True, trial.where)
    plans = _plans(trial.plan, caller.op)
    for case in (case for plan in plans for case in plan.cases("plain", trial.dtype)):
        setting, (problem,) = case.setting, case.problems
        frame, arguments, start = problem.frame, caller.arguments(case), 0
        with caller.configured(case):
            invoke(caller.op, caller.op, arguments)
        seeds = problem.trace(trial.bits).cotangents
        passed = labelled(arguments, arguments.values())
        for name, seed in zip(setting.updated, seeds, strict=False):
            axes = setting.axes_of(name, frame)
            places = np.arange(start, start + seed.size).reshape(seed.shape)
            if not isinstance(trial.plan, SteppedPlan):
                own = places[tuple(slice(None if a in axes else 1) for a in range(frame.rank))]
                places = frame.public(own, axes, setting.joined_in(name))
            result = Result(f"the next {name}", caller.receive(passed[name]), places)
            trial.judged += 0 if trial.is_dry else judge.check(case, "value", result)
            start += seed.size


def extra_rows(trial: Trial) -> None:
    """With its rows doubled, the input's second half reaches the output, and gets its cotangent."""
    caller, declaration = trial.caller, trial.plan.declaration
    for index, output in enumerate(declaration.outputs):
        for case in trial.cases("plain") if (name := output.extra_rows or "") else ():
            source = [x.name for x in declaration.inputs].index(name)
            arguments, seeds, found = caller.arguments(case), caller.cotangents(case), []
            rows, seed = caller.receive(arguments[name]), caller.receive(seeds[index])
            # Other outputs that get these rows would add their own cotangents.
            for other, each in enumerate(declaration.outputs):
                seeds[other] = None if each.extra_rows == name else seeds[other]
            for copies in (1, 2):
                arguments[name] = caller.send(np.concatenate([rows, 2 * rows][:copies]))
                seeds[index] = caller.send(np.concatenate([seed, 2 * seed][:copies]))
                with caller.configured(case):
                    outputs, pullback = invoke(caller.op, caller.op.vjp, arguments)
                    pair = unpacked(outputs)[index], pullback(packed(seeds))[source]
                found.append([None if a is None else caller.receive(a) for a in pair])
            for plain, longer, extra in zip(*found, (2 * rows, 2 * seed), strict=True):
                same = plain is None or np.array_equal(longer, np.concatenate([plain, extra]))
                trial.require(same, f"the extra rows of {name} do not pass through unchanged")
