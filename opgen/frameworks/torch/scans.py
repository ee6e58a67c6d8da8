"""Scans and ops with products on plain CPU tensors: the op's own time loop and pullback."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from opgen.frameworks.torch import functions, tensors
from opgen.frameworks.unrolled import Stepped
from opgen.runtime.recurrent.op import forward


def can_fuse(stepped: Stepped, draws: Sequence[Any], returned: Sequence[bool]) -> bool:
    given = stepped.arrays
    ordinary = all(draw is None for draw in draws) and not any(returned)
    return (
        ordinary and given[0].is_cpu and forward_ad._current_level < 0 and functions.is_plain(given)
    )


def fused(stepped: Stepped, keepdims: bool, rng: Any, draws: Sequence[Any]) -> Any:
    call = stepped.call
    arrays = call.bind([tensors.to_numpy(x) for x in stepped.arrays], keepdims, rng, draws)
    moving = [position for own in call.differentiable.values() for position in own]
    needed = [p for p in moving if torch.is_grad_enabled() and stepped.arrays[p].requires_grad]
    return stepped.packed(_Fused.apply((stepped, arrays, needed), *stepped.arrays))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Any, *given: Any) -> tuple[Any, ...]:
        ctx.stepped, arrays, ctx.needed = job
        found, ctx.pullback = forward(ctx.stepped.call, arrays, ctx.needed)
        # Each owns its memory, since the pullback may read what the caller is free to overwrite.
        results = tuple(tensors.from_numpy(x.copy() if ctx.needed else x) for x in found)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*given)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        # Unpacking them raises if one was written to.
        given, cast = ctx.saved_tensors, ctx.stepped.call.machine.cast
        seeds = [seed for seed in cotangents if seed is not None]
        if not seeds or not ctx.needed:
            return (None,) * (1 + len(given))
        if torch.is_grad_enabled() or not functions.is_plain(seeds):
            return None, *_traceable(ctx.stepped, given, ctx.needed, cotangents)
        found = ctx.pullback.flat(
            [c if c is None else cast(tensors.to_numpy(c)) for c in cotangents]
        )
        return None, *(x if x is None else tensors.from_numpy(x) for x in found)


def _traceable(stepped: Stepped, given: Any, needed: Sequence[int], cotangents: Any) -> list[Any]:
    """The same steps with the same draws, unrolled, so that the gradient has one itself."""
    differentiable = torch.is_grad_enabled()
    stepped.adopt_draws((None,) * len(stepped.call.record.signature.draws), lambda: None)
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # One tensor may be passed twice, and each place gets only its own gradient.
        apart = [x.view_as(x) for x in given]
        pairs = zip(stepped.results(apart), cotangents, strict=True)
        live = [(y, seed) for y, seed in pairs if seed is not None and y.requires_grad]
    if not live:
        return [None] * len(given)
    results, seeds = zip(*live, strict=True)
    moving = [apart[position] for position in needed]
    found = torch.autograd.grad(
        results, moving, seeds, create_graph=differentiable, allow_unused=True
    )
    return list(map(dict(zip(needed, found, strict=True)).get, range(len(given))))
