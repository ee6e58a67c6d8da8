"""Runs a job with opgen, on the back end that the worker's environment names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from opgen.bench.job import Job, Prepared, Unsupported
from opgen.runtime.extra import run_module
from opgen.runtime.nests import mapped


def prepare(job: Job, op: Any = None) -> Prepared:
    op, xp = op or run_module(job.name, job.source), np
    stored, seeds = job.stored_inputs(), job.seeds()
    if job.case.device == "cuda":
        import cupy

        xp, stored, seeds = cupy, mapped(cupy.asarray, stored), mapped(cupy.asarray, seeds)
    inputs = dict(zip(job.inputs, job.viewed(stored), strict=True))
    if job.layered:
        # As lists of arrays, which cost more to check than stacked ones.
        inputs |= {name: [list(layer) for layer in inputs[name]] for name in ("ws", "bs")}
        inputs["xs"], seeds[-1:] = list(inputs["xs"]), map(list, seeds[-1:])
    step = _step(job, op, inputs, seeds, xp)
    if xp is np:
        return Prepared(step, "opgen")
    return Prepared(step, "opgen", cupy.asnumpy, cupy.cuda.runtime.deviceSynchronize)


def _step(job: Job, op: Any, inputs: dict[str, Any], seeds: list[Any], xp: Any) -> Any:
    names = [given.name for given in op.record.signature.inputs]
    count = len(job.cotangents)
    if not job.layered and (lists := op.record.signature.lists):
        if job.case.out or job.case.order == 2:
            raise Unsupported("an op with lists is timed to first order, with fresh outputs")
        inputs |= {
            name: list(map(inputs.pop, own)) for name, own in lists.items() if own[0] in inputs
        }
    if job.case.order == 2:
        if job.case.out or job.layered:
            raise Unsupported("`hvp` is timed with fresh outputs, and not for scans in layers")
        tangents = dict(zip(job.differentiable, seeds[count:], strict=True))
        entries = [*map(inputs.get, names)], tuple(seeds[:count]), [*map(tangents.get, names)]
        hvp = functools.partial(op.hvp, *entries, **_not_default(op.hvp, job.params))
        return lambda: ((), hvp())

    method = op.vjp if job.case.order else op
    call = inspect.signature(method)
    arguments = _not_default(method, job.params) | inputs
    if op.record.signature.variadic:
        # The first parameter takes every input, also those beside the variadic one.
        starred = next(iter(call.parameters))
        arguments[starred] = tuple(map(arguments.pop, names))
    gradients = None
    if job.case.out:
        if job.layered:
            raise Unsupported("scans in layers are timed with fresh outputs")
        outputs = [xp.empty(block.shape, block.entries.dtype) for block in job.cotangents]
        arguments["out"] = outputs[0] if count == 1 else tuple(outputs)
        gradients = tuple(
            xp.empty(inputs[name].shape, inputs[name].dtype) if name in job.differentiable else None
            for name in names
        )
    bound = call.bind_partial()
    bound.arguments.update(arguments)
    forward = functools.partial(method, *bound.args, **bound.kwargs)

    def both_passes() -> Any:
        outputs, pullback = forward()
        return outputs, pullback(*seeds, out=gradients) if gradients else pullback(*seeds)

    def in_place() -> Any:
        forward()
        return [inputs[name] for name in job.updated]

    if job.updated:
        return in_place
    return both_passes if job.case.order else forward


def _not_default(method: Callable[..., Any], params: dict[str, Any]) -> dict[str, Any]:
    """Users leave defaults out."""
    parameters = inspect.signature(method).parameters
    defaults = {name: parameters[name].default for name in params}
    return {n: v for n, v in params.items() if type(v) is not type(defaults[n]) or v != defaults[n]}
