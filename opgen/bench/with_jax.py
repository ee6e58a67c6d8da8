"""Runs a job with JAX: one compiled call for both passes, which lets XLA fuse them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special as functions
import numpy as np

from opgen.bench import built_ins, peer_arrays
from opgen.bench.job import Job, Loop, Prepared, compose


def prepare(job: Job) -> Prepared:
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", job.case.dtype == "float64")
    stored, seeds = jax.device_put(peer_arrays.inputs_and_seeds(job))
    moving = [index for index, name in enumerate(job.inputs) if name in job.differentiable]
    dtypes = [block.entries.dtype for block in job.cotangents]

    def passes(key: Any, *arrays: Any) -> Any:
        inputs, seeds = job.viewed(arrays[: len(stored)]), list(arrays[len(stored) :])
        primals = [inputs[index] for index in moving]

        def function(values: list[Any]) -> list[Any]:
            given = dict(zip(moving, values, strict=True))
            outputs = _forward(job, key, [given.get(index, x) for index, x in enumerate(inputs)])
            return [y.astype(dtype) for y, dtype in zip(outputs, dtypes, strict=True)]

        def first_order(values: list[Any]) -> Any:
            outputs, pullback = jax.vjp(function, values)
            return outputs, pullback(seeds[: len(dtypes)])[0]

        if job.case.order == 2:
            return (), jax.jvp(first_order, [primals], [seeds[len(dtypes) :]])[1][1]
        return first_order(primals) if job.case.order else function(primals)

    key = jax.random.PRNGKey(0) if job.random else None
    call = functools.partial(jax.jit(passes), key, *stored, *seeds)

    def step() -> Any:
        results = call()
        # The results of one call are ready together, and waiting for each would cost microseconds.
        (results[1][-1] if job.case.order and moving else results[0]).block_until_ready()
        return results

    built_in = (job.shipped and job.name in built_ins.JAX) and not job.layered
    form = "built-in" if built_in else "formula"
    return Prepared(step, form, lambda x: peer_arrays.restored(job, np.asarray(x)))


def _forward(job: Job, key: Any, inputs: list[Any]) -> list[Any]:
    if job.layered:
        return _layers(built_ins.LAYERS[job.name], key, *inputs)
    if job.shipped and job.name in built_ins.JAX:
        return [built_ins.JAX[job.name](jax.nn, *inputs, **job.params)]

    def formula(key: Any, *inputs: Any) -> list[Any]:
        return compose(job.formula, jnp, _special(jnp.dtype(job.case.dtype), key))(*inputs)

    return _scan(job.loop, formula, key, inputs) if job.loop else formula(key, *inputs)


def _special(dtype: Any, key: Any) -> dict[str, Any]:
    def draw(distribution: Callable[..., Any], shape: tuple[int, ...]) -> Any:
        nonlocal key
        key, own = jax.random.split(key)
        return distribution(own, shape, dtype)

    named = ("erf", "erfc", "erfinv", "gamma", "log_ndtr", "zeta")
    return {name: getattr(functions, name) for name in named} | {
        "to_float": lambda x: jnp.asarray(x, dtype),
        "constant": jnp.asarray,
        "to_index": lambda x, last: jnp.clip(x.astype(int), 0, last),
        "scan": lambda states, over, step, *inputs: _scan(
            Loop(states, over), lambda key, *arrays: step(*arrays), None, list(inputs)
        ),
        "normal": functools.partial(draw, jax.random.normal),
        "uniform": functools.partial(draw, jax.random.uniform),
        "stop_gradient": jax.lax.stop_gradient,
        "with_rule": lambda rule, value, *xs: _with_rule(rule, jnp.asarray(value, dtype), xs),
        "lgamma": functions.gammaln,
        "polygamma": lambda x, n: functions.polygamma(n, x),
        "sigmoid": jax.nn.sigmoid,
        "log1pexp": jax.nn.softplus,
    }


_with_rule = jax.custom_vjp(lambda rule, value, operands: value, nondiff_argnums=(0,))
_with_rule.defvjp(
    lambda rule, value, operands: (value, operands),
    lambda rule, operands, cotangent: (cotangent, tuple(rule(cotangent, *operands))),
)


def _scan(loop: Loop, formula: Callable[..., Any], key: Any, inputs: list[Any]) -> list[Any]:
    def step(states: list[Any], given: Any) -> Any:
        own_key, rows = given
        arguments = dict(enumerate(inputs))
        arguments |= zip((*loop.states, *loop.over), (*states, *rows), strict=True)
        results = formula(own_key, *arguments.values())
        return results[: len(states)], results[len(states) :]

    over = [inputs[index] for index in loop.over]
    keys = None if key is None else jax.random.split(key, len(over[0]))
    last, emitted = jax.lax.scan(step, [inputs[index] for index in loop.states], (keys, over))
    return [*last, *emitted]


def _layers(layers: built_ins.Layers, key: Any, *inputs: Any) -> list[Any]:
    """As an expert would write it: products merged, and those on the input out of the loop."""
    *states, ws, bs, xs = inputs
    cell, last = _CELLS[layers.cell], []

    def step(matrix: Any, bias: Any, old: list[Any], given: Any) -> Any:
        on_input, resting = given
        new = cell(on_input, old[0] @ matrix.T + bias, *old)
        if layers.zoneout:
            new = [jnp.where(resting, *pair) for pair in zip(old, new, strict=True)]
        return new, new[0]

    shape = (len(ws), *xs.shape)
    resting = jax.random.bernoulli(key, layers.zoneout, shape) if layers.zoneout else None
    for layer, (w, b) in enumerate(zip(ws, bs, strict=True)):
        given = xs @ w[0].T + b[0], None if resting is None else resting[layer]
        first = [state[layer] for state in states]
        final, xs = jax.lax.scan(functools.partial(step, w[1], b[1]), first, given)
        last.append(final)
    return [*map(jnp.stack, zip(*last, strict=True)), xs]


def _gru(on_input: Any, on_state: Any, h: Any) -> list[Any]:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = jnp.split(on_input, 3, 1), jnp.split(on_state, 3, 1)
    z = jax.nn.sigmoid(x_z + h_z)
    return [(1 - z) * jnp.tanh(x_n + jax.nn.sigmoid(x_r + h_r) * h_n) + z * h]


def _lstm(on_input: Any, on_state: Any, h: Any, c: Any) -> list[Any]:
    i, f, a, o = jnp.split(on_input + on_state, 4, 1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(a)
    return [jax.nn.sigmoid(o) * jnp.tanh(c), c]


_CELLS: dict[str, Callable[..., list[Any]]] = {"gru": _gru, "lstm": _lstm}
