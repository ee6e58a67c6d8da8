"""The time loop of a recurrence that `opgen.runtime.loops` does not take.

On a GPU, a step that is one elementwise body runs inside one kernel. Any other is a plan, which
Python calls at each step.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arrays.compiled import c_type
from opgen.runtime.arrays.library import WholeLoop, replaced
from opgen.runtime.arrays.rows import Step
from opgen.runtime.cuda.headers import OPTIONS, headers_for, template
from opgen.runtime.engines import Target
from opgen.runtime.frame import OneStep, scalar_values
from opgen.runtime.record import Kernel, Program, Stage

_BLOCK = 128


def prepared(
    program: Program, frame: OneStep, target: Target, plan: Callable[..., Any]
) -> Callable[[Mapping[str, Any]], Step]:
    """From a call's params to its step. `plan` makes a `Plan`."""
    if target.xp is not np and (body := _only_body(program, frame)) is not None:
        return _Fused(program, body, frame, target).for_params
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


def _only_body(program: Program, frame: OneStep) -> Stage | None:
    shapes = {frame.place(program.like[name]).aligned for name in program.outputs}
    kinds = {program.kinds.get(name) for name in program.seeds}
    match program.steps:
        case (Kernel(stages=(Stage() as body,)),) if len(shapes) == 1 and kinds == {None}:
            return None if body.outlined or frame.compute.kind == "c" else body
    return None


class _Fused:
    """Its arrays are (outer, time, inner), with no gaps along the last. See `recurrence.cuh`."""

    def __init__(self, program: Program, body: Stage, frame: OneStep, target: Target) -> None:
        self._program, self._frame, self._target = program, frame, target
        self._scalars = [name for name in body.reads if name not in program.seeds]
        count, seeds = len(program.outputs), program.seeds
        places = {name: f"scalars[{n}]" for n, name in enumerate(self._scalars)}
        places |= {name: f"OG_STATE({n})" for n, name in enumerate(seeds[:count])}
        places |= {name: f"OG_OPERAND({n})" for n, name in enumerate(seeds[count:])}
        places |= {name: f"&OG_NEXT({n})" for n, name in enumerate(program.outputs)}
        arguments = ", ".join(places[name] for name in (*body.reads, *body.writes))
        source = (
            f"#define STATES {count}\n#define OPERANDS {len(seeds) - count}\n"
            f"#define SCALARS {len(self._scalars)}\n{body.function('OG_INLINE void body(')}\n"
            f"#define OG_STEP body({arguments})\n"
        )
        name = f"og_recurrence_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
        head = f"typedef {c_type(frame.compute)} T;\n#define OG_NAME {name}\n"
        code = headers_for(body.calls) + head + source + template("arrays/recurrence.cuh")
        self._kernel = target.xp.RawKernel(code, name, options=OPTIONS)

    def for_params(self, params: Mapping[str, Any]) -> Step:
        values = scalar_values(self._program, self._frame, params)
        scalars = np.array([*(float(values[name]) for name in self._scalars), 0.0])
        return WholeLoop(lambda *loop: self._run(scalars.view(np.int64).tolist(), *loop))

    def _run(
        self, scalars: list[int], states: Any, operands: Any, axis: int, length: int, reverse: bool
    ) -> list[Any]:
        target, dtype, shape = self._target, self._frame.compute, states[0].shape
        xp, outer, inner = target.xp, math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        results = [xp.empty(replaced(shape, axis, length), dtype) for _ in states]
        views, words = [], [outer, length, inner, reverse]
        for array in (*states, *operands, *results):
            steps = array.shape[axis]
            view = xp.broadcast_to(array, replaced(shape, axis, steps)).reshape(outer, steps, inner)
            has_gaps = inner > 1 and view.strides[2] != dtype.itemsize
            view = view.copy() if has_gaps else view
            views.append(view)
            words += [view.data.ptr, view.strides[0], view.strides[1] if steps > 1 else 0]
        words += scalars
        if outer * inner:
            # CuPy passes a NumPy array of one entry by value.
            argument = np.array([(words,)], [("words", np.int64, (len(words),))])
            self._kernel((-(-outer * inner // _BLOCK),), (_BLOCK,), (argument,))
        return results
