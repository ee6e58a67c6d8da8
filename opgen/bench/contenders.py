"""How each contender runs a job. These functions run in the worker processes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.bench import built_ins
from opgen.bench.job import Job, Unsupported
from opgen.bench.operators import Operators

_SAMPLED_ENTRIES = 16384


class Prepared(NamedTuple):
    step: Callable[[], Sequence[Sequence[Any]]]
    """One timed call. It gives the outputs and the gradients, all computed."""
    form: str
    to_numpy: Callable[[Any], Any] = np.asarray

    def samples(self) -> list[Any]:
        """Entries of each output and each gradient, from the same places in every contender."""
        outputs, gradients = self.step()
        outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
        return [_sample(self.to_numpy(r)) for r in (*outputs, *gradients) if r is not None]


def _sample(array: Any) -> Any:
    flat = array.reshape(-1)
    if flat.size > _SAMPLED_ENTRIES:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLED_ENTRIES)]
    return flat.astype(np.float64)


def _arrays(job: Job) -> tuple[dict[str, Any], list[Any]]:
    inputs = {name: block.filled(job.strided) for name, block in job.inputs.items()}
    return inputs, [block.filled() for block in job.cotangents]


def _viewed(job: Job, inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: x[..., ::2] if job.strided and x.ndim else x for name, x in inputs.items()}


def _opgen(job: Job) -> Prepared:
    """The back end is the one that the worker's environment names."""
    module: dict[str, Any] = {"__name__": job.name}
    exec(job.source, module)
    op = module[module["__all__"][0]]
    stored, cotangents = _arrays(job)
    inputs, params = _viewed(job, stored), job.params
    names = [item.name for item in op.record.signature.inputs]
    arguments = {**inputs, **params}

    def first_order() -> Sequence[Any]:
        outputs, pullback = op.vjp(**arguments)
        return outputs, pullback(*cotangents)

    primals = [inputs.get(name) for name in names]
    tangents = [inputs[name] if name in job.differentiable else None for name in names]

    def second_order() -> Sequence[Any]:
        return (), op.hvp(primals, tuple(cotangents), tangents, **params)

    return Prepared(first_order if job.order == 1 else second_order, "opgen")


def _forward(
    job: Job, table: built_ins.BuiltIns, module: Any, operators: Operators
) -> tuple[Callable[..., list[Any]], str]:
    if job.shipped and job.name in table:
        built_in = functools.partial(table[job.name], module, **job.params)
        return lambda inputs, draw: [built_in(**inputs)], "built-in"
    if isinstance(job.formula, str):
        raise Unsupported(job.formula)
    return operators.compose(job.formula), "formula"


def _torch(job: Job, compiled: bool = False) -> Prepared:
    import torch

    def tensor(array: Any) -> Any:
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).clone()
        return torch.from_numpy(array).clone()

    def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function(*(torch.as_tensor(arg, dtype=dtype) for arg in args))

    def draw(distribution: str, shape: Sequence[int]) -> Any:
        return (torch.randn if distribution == "normal" else torch.rand)(shape, dtype=dtype)

    stored, given = _arrays(job)
    inputs = _viewed(job, {name: tensor(array) for name, array in stored.items()})
    cotangents = [tensor(array) for array in given]
    dtype = cotangents[0].dtype
    tangents = [inputs[name].detach() for name in job.differentiable]
    leaves = [inputs[name].requires_grad_() for name in job.differentiable]
    binary = ("maximum", "minimum", "hypot", "atan2", "copysign", "logaddexp", "fmod")
    special: dict[str, Any] = {name: on_tensors(getattr(torch, name)) for name in binary} | {
        "cast": lambda x, to: torch.as_tensor(x).to(to),
        "stop_gradient": torch.detach,
        "permute_dims": torch.permute,
        "take_along_axis": torch.take_along_dim,
        "prod": lambda x, axes, keepdims: functools.reduce(lambda x, a: x.prod(a, True), axes, x),
        "erfcx": torch.special.erfcx,
        "log1pexp": torch.nn.functional.softplus,
        "polygamma": lambda x, n: torch.polygamma(n, x),
    }
    operators = Operators(torch, dtype, special)
    forward, form = _forward(job, built_ins.TORCH, torch.nn.functional, operators)
    if compiled:
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False)

    def gradients(outputs: Sequence[Any], seeds: Sequence[Any], **options: Any) -> Sequence[Any]:
        pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
        if not pairs:
            return [torch.zeros_like(leaf) for leaf in leaves]
        ys, seeds = zip(*pairs, strict=True)
        return torch.autograd.grad(ys, leaves, seeds, materialize_grads=True, **options)

    def step() -> Sequence[Any]:
        outputs = forward(inputs, draw)
        if job.order == 2:
            return (), gradients(gradients(outputs, cotangents, create_graph=True), tangents)
        return outputs, gradients(outputs, cotangents)

    return Prepared(step, form, lambda x: (x if x.itemsize > 2 else x.float()).detach().numpy())


def _jax(job: Job) -> Prepared:
    """One compiled call for both passes, which lets XLA fuse them: JAX at its fastest."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    dtype = job.cotangents[0].entries.dtype
    jax.config.update("jax_enable_x64", dtype == np.float64)
    functions = importlib.import_module("jax.scipy.special")
    special: dict[str, Any] = {
        name: getattr(functions, name) for name in ("erf", "erfc", "gamma")
    } | {
        "cast": jnp.asarray,
        "stop_gradient": jax.lax.stop_gradient,
        "lgamma": functions.gammaln,
        "polygamma": lambda x, n: functions.polygamma(n, x),
        "sigmoid": jax.nn.sigmoid,
        "log1pexp": jax.nn.softplus,
    }
    forward, form = _forward(job, built_ins.JAX, jax.nn, Operators(jnp, dtype, special))

    def both_passes(stored: dict[str, Any], cotangents: list[Any], key: Any) -> Sequence[Any]:
        inputs = _viewed(job, stored)
        leaves = [inputs[name] for name in job.differentiable]

        def function(leaves: list[Any]) -> list[Any]:
            keys = [key]

            def draw(distribution: str, shape: Sequence[int]) -> Any:
                keys[0], own = jax.random.split(keys[0])
                return getattr(jax.random, distribution)(own, shape, dtype)

            outputs = forward(inputs | dict(zip(job.differentiable, leaves, strict=True)), draw)
            return [y.astype(g.dtype) for y, g in zip(outputs, cotangents, strict=True)]

        def first_order(leaves: list[Any]) -> Sequence[Any]:
            outputs, pullback = jax.vjp(function, leaves)
            return outputs, pullback(cotangents)[0]

        if job.order == 2:
            return (), jax.jvp(first_order, [leaves], [leaves])[1][1]
        return first_order(leaves)

    compiled = jax.jit(both_passes)
    arguments = (*jax.device_put(_arrays(job)), jax.random.PRNGKey(0) if job.random else None)

    def step() -> Sequence[Any]:
        results = compiled(*arguments)
        # The results of one call are ready together, and waiting for each would cost microseconds.
        (results[1] or results[0])[-1].block_until_ready()
        return results

    return Prepared(step, form)


class Contender(NamedTuple):
    prepare: Callable[[Job], Prepared]
    package: str = "opgen"


CONTENDERS = {
    "native": Contender(_opgen),
    "numpy": Contender(_opgen),
    "torch": Contender(_torch, "torch"),
    "torch.compile": Contender(functools.partial(_torch, compiled=True), "torch"),
    "jax": Contender(_jax, "jax"),
}
