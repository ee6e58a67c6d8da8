"""A recurrence that no compiled time loop takes. Its step is a plan, which Python calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opgen.runtime import layouts
from opgen.runtime.arrays.rows import Step
from opgen.runtime.engines import Target
from opgen.runtime.frame import OneStep
from opgen.runtime.record import Program


def prepared(
    program: Program, frame: OneStep, target: Target, plan: Callable[..., Any]
) -> Callable[[Mapping[str, Any]], Step]:
    """From a call's params to its step. `plan` makes a `Plan`."""
    places = {name: frame.place(program.like[name]) for name in program.outputs}
    outs, plans = (None,) * len(places), dict[Any, Any]()

    def for_params(params: Mapping[str, Any]) -> Step:
        runners: dict[Any, Any] = {}

        def step(arrays: Sequence[Any]) -> Sequence[Any]:
            if (key := layouts.key(arrays := tuple(arrays))) not in runners:
                if key not in plans:
                    named = dict(zip(program.seeds, arrays, strict=True))
                    plans[key] = plan(program, frame, target, named, places, outs)
                runners[key] = plans[key].runner(params)
            return runners[key](arrays + outs)

        return step

    return for_params
