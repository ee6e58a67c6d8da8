"""Runs a job with PyTorch, eager or compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opgen.bench import built_ins, peer_arrays
from opgen.bench.job import Job, Loop, Prepared, Unsupported, compose
from opgen.runtime.nests import leaves, mapped

_BINARY = ("maximum", "minimum", "hypot", "atan2", "copysign", "logaddexp", "fmod")


def eager(job: Job) -> Prepared:
    forward, form = _forward(job)
    inputs, seeds = _tensors(job)
    step = _with_autograd(job, forward, inputs, seeds)
    return _prepared(job, step, form)


def compiled(job: Job) -> Prepared:
    if job.case.steps or "scan" in getattr(job.formula, "functions", ()):
        raise Unsupported("it leaves PyTorch's recurrent layers as they are, and unrolls a loop")
    torch.compiler.reset()
    forward, form = _forward(job)
    inputs, seeds = _tensors(job)
    if job.case.order < 2:
        step = _with_autograd(job, torch.compile(forward, dynamic=False), inputs, seeds)
    else:
        # Autograd cannot differentiate a compiled function twice.
        product = torch.compile(_hessian_product(job, forward), dynamic=False)
        step = functools.partial(product, inputs, seeds)
    return _prepared(job, step, form)


def _prepared(job: Job, step: Callable[[], Any], form: str) -> Prepared:
    def to_numpy(x: Any) -> Any:
        return peer_arrays.restored(job, (x if x.itemsize > 2 else x.float()).numpy(force=True))

    if job.case.device == "cuda":
        return Prepared(step, form, to_numpy, torch.cuda.synchronize)
    return Prepared(step, form, to_numpy)


def _tensors(job: Job) -> tuple[list[Any], list[Any]]:
    def tensor(array: Any) -> Any:
        if array.dtype.name == "bfloat16":
            return tensor(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array).to(job.case.device, copy=True)

    stored, seeds = mapped(tensor, peer_arrays.inputs_and_seeds(job))
    return job.viewed(stored), seeds


def _with_autograd(job: Job, forward: Any, inputs: list[Any], seeds: list[Any]) -> Any:
    if job.case.order == 0:
        return functools.partial(forward, *inputs)
    moving = [x for name, x in zip(job.inputs, inputs, strict=True) if name in job.differentiable]
    wrt = [x.requires_grad_() for x in leaves(moving)]
    cotangents, tangents = seeds[: len(job.cotangents)], seeds[len(job.cotangents) :]

    def grad(ys: Sequence[Any], seeds: Sequence[Any], **options: Any) -> Sequence[Any]:
        if not all(y.requires_grad for y in ys):
            seeds = [seed for y, seed in zip(ys, seeds, strict=True) if y.requires_grad]
            if not (ys := [y for y in ys if y.requires_grad]):
                return [torch.zeros_like(x) for x in wrt]
        return torch.autograd.grad(ys, wrt, seeds, materialize_grads=True, **options)

    def first_order() -> Any:
        outputs = forward(*inputs)
        return outputs, grad(outputs, cotangents)

    def second_order() -> Any:
        return (), grad(grad(forward(*inputs), cotangents, create_graph=True), tangents)

    def in_layers() -> Any:
        outputs, gradients = first_order()
        taken = iter(gradients)
        return outputs, mapped(lambda _: next(taken), moving)

    return second_order if job.case.order == 2 else in_layers if job.layered else first_order


def _hessian_product(job: Job, forward: Any) -> Any:
    moving = [index for index, name in enumerate(job.inputs) if name in job.differentiable]
    count = len(job.cotangents)

    def product(inputs: list[Any], seeds: list[Any]) -> Any:
        def function(*values: Any) -> Any:
            given = dict(zip(moving, values, strict=True))
            return forward(*[given.get(index, x) for index, x in enumerate(inputs)])

        def gradients(*values: Any) -> Any:
            return torch.func.vjp(function, *values)[1](seeds[:count])

        pullback = torch.func.vjp(gradients, *[inputs[index] for index in moving])[1]
        return (), pullback(tuple(seeds[count:]))

    return product


def _forward(job: Job) -> tuple[Callable[..., Any], str]:
    if job.layered:
        layers = built_ins.LAYERS[job.name]
        if layers.zoneout:
            return functools.partial(_layers_with_zoneout, layers), "formula"
        return functools.partial(_layers, getattr(torch, layers.cell)), "built-in"
    if job.shipped and job.name in built_ins.TORCH:
        built_in = functools.partial(built_ins.TORCH[job.name], torch.nn.functional, **job.params)
        return lambda *inputs: [built_in(*inputs)], "built-in"
    formula = compose(job.formula, torch, _special(getattr(torch, job.case.dtype), job.case.device))
    return functools.partial(_scan, job.loop, formula) if job.loop else formula, "formula"


def _special(dtype: Any, device: str) -> dict[str, Any]:
    def to_float(x: Any) -> Any:
        return torch.as_tensor(x, dtype=dtype, device=device)

    def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda a, b: function(to_float(a), to_float(b))

    return {name: on_tensors(getattr(torch, name)) for name in _BINARY} | {
        "to_float": to_float,
        "constant": functools.partial(torch.as_tensor, device=device),
        "to_index": lambda x, last: x.long().clamp(0, last),
        "scan": lambda states, over, step, *inputs: _scan(Loop(states, over), step, *inputs),
        "normal": lambda shape: torch.randn(shape, dtype=dtype, device=device),
        "uniform": lambda shape: torch.rand(shape, dtype=dtype, device=device),
        "stop_gradient": torch.detach,
        "with_rule": _WithRule.apply,
        "permute_dims": torch.permute,
        "take_along_axis": torch.take_along_dim,
        "prod": lambda x, axes, keepdims: functools.reduce(lambda x, a: x.prod(a, True), axes, x),
        "erfcx": torch.special.erfcx,
        "log_ndtr": torch.special.log_ndtr,
        "zeta": torch.special.zeta,
        "log1pexp": torch.nn.functional.softplus,
        "polygamma": lambda x, n: torch.polygamma(n, x),
    }


class _WithRule(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rule: Any, value: Any, *operands: Any) -> Any:
        context.rule = rule
        context.save_for_backward(*operands)
        return value.to(operands[0].dtype)

    @staticmethod
    def backward(context: Any, cotangent: Any) -> Any:
        return None, cotangent, *context.rule(cotangent, *context.saved_tensors)


def _scan(loop: Loop, step: Callable[..., Any], *inputs: Any) -> list[Any]:
    arguments, emitted = list(inputs), []
    for rows in zip(*(inputs[index].unbind() for index in loop.over), strict=True):
        for index, row in zip(loop.over, rows, strict=True):
            arguments[index] = row
        results = step(*arguments)
        for index, state in zip(loop.states, results, strict=False):
            arguments[index] = state
        emitted.append(results[len(loop.states) :])
    last = [arguments[index] for index in loop.states]
    return [*last, *map(torch.stack, zip(*emitted, strict=True))]


def _layers(function: Any, *inputs: Any) -> list[Any]:
    """`function` is the one call that `torch.nn.GRU` or `torch.nn.LSTM` makes."""
    *states, ws, bs, xs = inputs
    weights = [array for w, b in zip(ws, bs, strict=True) for array in (*w, *b)]
    first = states[0] if len(states) == 1 else states
    ys, *last = function(xs, first, weights, True, len(ws), 0.0, True, False, False)
    return [*last, ys]


def _layers_with_zoneout(layers: built_ins.Layers, hx: Any, ws: Any, bs: Any, xs: Any) -> list[Any]:
    cell, below, last = getattr(torch, f"{layers.cell}_cell"), xs.unbind(), []
    for h, w, b in zip(hx, ws, bs, strict=True):
        above = []
        for x in below:
            h = torch.where(torch.rand_like(h) < layers.zoneout, h, cell(x, h, *w, *b))
            above.append(h)
        below = above
        last.append(h)
    return [torch.stack(last), torch.stack(below)]
