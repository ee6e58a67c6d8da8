"""Runs an `ArrayStep`, between the kernels of a plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts, record
from opgen.runtime.arrays.host import HOST
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.arrays.rows import Rows, Step
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import Frame, OneStep, Place
from opgen.runtime.planner import Layout, Shape


def library_for(target: Target) -> ArrayLibrary:
    if target.xp is np:
        return HOST  # An engine that takes NumPy's arrays to a device does so for kernels alone.
    from opgen.runtime.arrays.cuda import CUDA  # It imports CuPy.

    return CUDA


def prepared(
    how: str,
    rows: record.Rows,
    frame: Frame,
    library: ArrayLibrary,
    step: Step | None,
    reads: Sequence[Place],
    stores: Sequence[tuple[Place, record.Axes, Layout]],
) -> Run:
    """It takes the arrays read, then for each result an array or None.

    Each result varies over the frame less some axes, and is summed from there to its place.
    Unless an array is given for it, it gets its layout.
    """
    operation = getattr(Rows(library, frame, rows, step), how)
    finishers = [
        _finisher(library, own, frame.without(over), layout) for own, over, layout in stores
    ]

    def run(scalars: Any, *arrays: Any) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            found = operation(*map(Place.align, reads, arrays))
            results = zip(finishers, found if step else [found], arrays[len(reads) :], strict=True)
            return tuple([finish(result, out) for finish, result, out in results])

    return run


def stepper(
    program: record.Program, frame: OneStep, target: Target, plan: Callable[..., Any]
) -> Callable[[Mapping[str, Any]], Step]:
    """From a call's params to a step of a recurrence that no compiled time loop takes.

    `plan` makes a `Plan`.
    """
    places = {name: frame.place(program.like[name]) for name in program.outputs}
    no_outs, plans = (None,) * len(places), dict[Any, Any]()

    def for_params(params: Mapping[str, Any]) -> Step:
        runners: dict[Any, Any] = {}

        def step(arrays: Sequence[Any], outs: tuple[Any, ...] = no_outs) -> Sequence[Any]:
            if (key := layouts.key(given := (*arrays, *outs))) not in runners:
                if key not in plans:
                    named = dict(zip(program.seeds, arrays, strict=True))
                    plans[key] = plan(program, frame, target, named, places, outs)
                runners[key] = plans[key].runner(params)
            return runners[key](given)

        return step

    return for_params


def _finisher(
    library: ArrayLibrary, place: Place, loop: Shape, layout: Layout
) -> Callable[[Any, Any], Any]:
    summed = tuple(axis for axis, extent in enumerate(loop) if place.aligned[axis] != extent)
    long = [axis for axis, extent in enumerate(layout.shape) if extent > 1]

    def finish(result: Any, out: Any) -> Any:
        result = library.broadcast_to(result, loop)
        result = library.reduce("sum", result, summed) if summed else result
        result = place.unaligned(result if place.dtype.kind == "c" else result.real)
        if out is None:
            is_own = getattr(result.flags, "writeable", True) and result.dtype == place.dtype
            if is_own and all(result.strides[axis] == layout.strides[axis] for axis in long):
                return result
            out = library.laid_out(layout)
        return library.copied(result, place.dtype, out)

    return finish
