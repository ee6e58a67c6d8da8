"""Scans and products on the tape of `opgen.grad`, and their derivatives beyond the first.

A first derivative is the op's own pullback. For any other, the tape traces the same steps, with
the same draws, through the time loop in Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgen.autodiff.tape import Primitive, Step, Tracer, concrete, current, is_traced
from opgen.autodiff.transforms import vjp
from opgen.runtime.recurrent.calls import Call
from opgen.runtime.recurrent.op import forward
from opgen.runtime.recurrent.record import Region


def traced_call(call: Call, out: Any, keepdims: bool, rng: Any, draws: Sequence[Any]) -> list[Any]:
    if out is not None:
        raise TypeError(f"{call.op}: `out=` is an in-place write, which cannot be differentiated")
    given = call.leaves.arrays
    arrays = call.bind(list(map(concrete, given)), keepdims, rng, draws)
    for position in sorted(call.moving):
        if isinstance(given[position], Tracer):
            arrays[position] = given[position]
    return list(_stepped(*arrays, call=call))


@Primitive
def _stepped(*arrays: Any, call: Call) -> tuple[Any, ...]:
    return tuple(forward(call, arrays, ())[0])


@_stepped.define_vjp
def _(step: Step, *arrays: Any, call: Call) -> Any:
    kept = list(map(step.keep, range(len(arrays))))
    needed = [position for position, wanted in enumerate(step.needed) if wanted]
    if is_traced(*arrays):
        return _stepped(*arrays, call=call), lambda *seeds: _gradients(call, kept, needed, seeds)
    results, pullback = forward(call, list(map(concrete, kept)), needed)

    def pull(*seeds: Any) -> Sequence[Any]:
        if is_traced(*seeds):
            return _gradients(call, kept, needed, seeds)
        return pullback.flat([s if s is None else call.machine.cast(current(s)) for s in seeds])

    return tuple(results), pull


def _function(call: Call, arrays: Sequence[Any], moving: Sequence[int]) -> Callable[..., Any]:
    """The results, traceably, as a function of the arrays at the `moving` positions."""
    machine = call.machine._replace(target=None)

    def results(*moved: Any) -> list[Any]:
        replaced = dict(enumerate(arrays)) | dict(zip(moving, moved, strict=True))
        with np.errstate(all="ignore"):
            found, _ = call.evaluate(list(replaced.values()), frozenset(), machine)
        return [r if r.dtype == t else r.astype(t) for r, t in zip(found, call.dtypes, strict=True)]

    return results


def _gradients(
    call: Call, arrays: Sequence[Any], needed: Sequence[int], seeds: Sequence[Any]
) -> list[Any]:
    results, pullback = vjp(_function(call, arrays, needed), *(arrays[p] for p in needed))
    found = dict(zip(needed, pullback(_filled(call, seeds, results)), strict=True))
    return [found.get(position) for position in range(len(arrays))]


def _filled(call: Call, seeds: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    return [
        call.machine.xp.zeros(like.shape, like.dtype) if seed is None else seed.astype(like.dtype)
        for seed, like in zip(seeds, likes, strict=True)
    ]


@np.errstate(all="ignore")
def jvp(call: Call, arrays: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """A pullback is linear in its cotangents, so its own pullback is the forward derivative."""
    steps = call.steps
    for step in (*steps.once, *steps.ahead, *steps.loop):
        if isinstance(step, Region) and call.record.regions[step.number].variants[0].jvp is None:
            raise TypeError(
                f"{call.op}: a `backward` in it is not linear in `grad`, "
                "so it has no forward-mode derivative"
            )
    moving = sorted(call.moving)
    moved = [arrays[position] for position in moving]
    results, pullback = vjp(_function(call, arrays, moving), *moved)
    _, transposed = vjp(pullback, _filled(call, [None] * len(results), results))
    return transposed(tuple(_filled(call, [tangents[position] for position in moving], moved)))[0]


@np.errstate(all="ignore")
def hvp(
    call: Call, arrays: Sequence[Any], seeds: Sequence[Any], tangents: Sequence[Any]
) -> list[Any]:
    moving = sorted(call.moving)
    moved = [arrays[position] for position in moving]

    def gradients(*at: Any) -> tuple[Any, ...]:
        results, pullback = vjp(_function(call, arrays, moving), *at)
        return pullback(_filled(call, seeds, results))

    found = vjp(gradients, *moved)[1](tuple(_filled(call, [tangents[p] for p in moving], moved)))
    return list(map(dict(zip(moving, found, strict=True)).get, range(len(arrays))))
