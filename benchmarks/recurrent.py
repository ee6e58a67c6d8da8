"""Times scans, float32 forward plus backward, beside PyTorch and JAX.

    python benchmarks/recurrent.py [gru] [zoneout] [plain] [growth] [--sizes 1x64,32x128]

The libraries take turns for three rounds, and each figure is the best round's median. Every library
may use all cores.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch

import opgen

LAYERS, STEPS = 2, 100
PLAIN_SHAPE = (8, 1000, 256)
RANDOM = np.random.default_rng(0)
Run = Callable[[], Any]


def median_ms(run: Run, seconds: float = 0.2) -> float:
    # Let the threads of the library before this one stop spinning.
    time.sleep(0.1)
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compared_ms(*runs: Run) -> list[float]:
    for run in runs:
        run()
    rounds = [list(map(median_ms, runs)) for _ in range(3)]
    return [min(times) for times in zip(*rounds, strict=True)]


def normal(*shape: int, scale: float = 1) -> Any:
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def gru_arguments(batch: int, hidden: int, steps: int = STEPS) -> tuple[Any, ...]:
    ws = [[normal(hidden, hidden, scale=hidden**-0.5) for _ in range(6)] for _ in range(LAYERS)]
    bs = [[normal(hidden, scale=0.1) for _ in range(6)] for _ in range(LAYERS)]
    return normal(LAYERS, batch, hidden), ws, bs, normal(steps, batch, hidden)


def with_opgen(op: Any, hx: Any, ws: Any, bs: Any, xs: Any) -> Run:
    listed, seeds = list(xs), (np.ones_like(hx), list(np.ones_like(xs)))
    return lambda: op.vjp(LAYERS, 0.0, hx, ws, bs, listed)[1](*seeds)


def tensor(array: Any) -> torch.Tensor:
    return torch.tensor(array, requires_grad=True)


def with_torch_gru(hx: Any, ws: Any, bs: Any, xs: Any) -> Run:
    module, h, x = torch.nn.GRU(xs.shape[2], xs.shape[2], LAYERS), tensor(hx), tensor(xs)
    seeds = torch.ones_like(x), torch.ones_like(h)
    return lambda: torch.autograd.grad(module(x, h), [h, x, *module.parameters()], seeds)


def merged(ws: Any, bs: Any) -> list[list[Any]]:
    """For each layer: the matrices on x and on h, then their biases."""
    pairs = zip(ws, bs, strict=True)
    return [[np.concatenate(part) for part in (w[:3], w[3:], b[:3], b[3:])] for w, b in pairs]


def with_jax_gru(hx: Any, ws: Any, bs: Any, xs: Any) -> Run:
    """As an expert would write it, with the products merged and those on x lifted."""

    def layers(hx: Any, weights: Any, xs: Any) -> Any:
        last = []
        for h, (on_x, on_h, bias_x, bias_h) in zip(hx, weights, strict=True):

            def step(h: Any, gates: Any, on_h: Any = on_h, bias_h: Any = bias_h) -> Any:
                (a, b, c), (d, e, f) = jnp.split(gates, 3, 1), jnp.split(h @ on_h.T + bias_h, 3, 1)
                z = jax.nn.sigmoid(b + e)
                h = (1 - z) * jnp.tanh(c + jax.nn.sigmoid(a + d) * f) + z * h
                return h, h

            h, xs = jax.lax.scan(step, h, xs @ on_x.T + bias_x)
            last.append(h)
        return jnp.stack(last), xs

    return with_jax(layers, hx, merged(ws, bs), xs)


def with_jax(function: Callable[..., Any], *arguments: Any) -> Run:
    given = jax.tree.map(jnp.asarray, arguments)
    seeds = jax.tree.map(lambda s: jnp.ones(s.shape), jax.eval_shape(function, *given))

    @jax.jit
    def both(given: Any, seeds: Any) -> Any:
        results, pullback = jax.vjp(function, *given)
        return results, pullback(seeds)

    return lambda: jax.block_until_ready(both(given, seeds))


def with_torch_zoneout(hx: Any, ws: Any, bs: Any, xs: Any) -> Run:
    size = xs.shape[2]
    cells, first, x = [torch.nn.GRUCell(size, size) for _ in ws], tensor(hx), tensor(xs)
    wrt = [first, x, *(parameter for cell in cells for parameter in cell.parameters())]

    def run() -> Any:
        below, last = x.unbind(), []
        for cell, h in zip(cells, first, strict=True):
            above = []
            for row in below:
                h = torch.where(torch.rand_like(h) < 0.9, cell(row, h), h)
                above.append(h)
            below, last = above, [*last, h]
        return torch.autograd.grad(torch.stack([*last, *below]).sum(), wrt)

    return run


def blas_share(run: Run) -> float:
    spent, matmul = [], np.matmul

    def timed(a: Any, b: Any, out: Any) -> Any:
        start = time.perf_counter()
        result = matmul(a, b, out=out)
        spent.append(time.perf_counter() - start)
        return result

    run()
    with mock.patch.object(np, "matmul", timed):
        start = time.perf_counter()
        for _ in range(3):
            run()
        return sum(spent) / (time.perf_counter() - start)


def gru(_: Any, sizes: list[tuple[int, ...]]) -> None:
    from opgen.ops import n_step_gru

    print("n_step_gru      opgen ms   torch ms     jax ms   speed-up   in BLAS")
    ratios = []
    for size in sizes:
        arguments = gru_arguments(*size)
        run = with_opgen(n_step_gru, *arguments)
        own, *peers = compared_ms(run, with_torch_gru(*arguments), with_jax_gru(*arguments))
        share = blas_share(run)
        ratios.append(min(peers) / own)
        print(f"{size!s:13} {own:10.2f} {peers[0]:10.2f} {peers[1]:10.2f}", end="")
        print(f" {ratios[-1]:10.2f} {share:9.0%}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


def zoneout(cells: Any, sizes: list[tuple[int, ...]]) -> None:
    print("zoneout GRU     opgen ms   torch ms   speed-up")
    for size in sizes[:2]:
        arguments = gru_arguments(*size)
        run = with_opgen(cells.n_step_zoneout_gru, *arguments)
        own, peer = compared_ms(run, with_torch_zoneout(*arguments))
        print(f"{size!s:13} {own:10.2f} {peer:10.2f} {peer / own:10.1f}")


def min_gru_step(xp: Any, h: Any, k: Any, v: Any) -> Any:
    z = torch.sigmoid(k) if xp is torch else jax.nn.sigmoid(k)
    h = (1 - z) * h + z * v
    return h, h


def selective_step(xp: Any, h: Any, x: Any, delta: Any, b: Any, c: Any, a: Any) -> Any:
    h = xp.exp(delta * a) * h + delta * b * x
    return h, c * h


class TorchSpike(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, v: Any) -> Any:
        context.save_for_backward(v)
        return (v >= 0).to(v.dtype)

    @staticmethod
    def backward(context: Any, g: Any) -> Any:
        return g / (1 + (math.pi * context.saved_tensors[0]) ** 2)


jax_spike = jax.custom_vjp(lambda v: (v >= 0).astype(v.dtype))
jax_spike.defvjp(lambda v: (jax_spike(v), v), lambda v, g: (g / (1 + (math.pi * v) ** 2),))


def lif_step(xp: Any, v: Any, current: Any) -> Any:
    charged = 0.9 * v + current
    fired = (TorchSpike.apply if xp is torch else jax_spike)(charged - 1)
    return charged - fired, fired


def plain_runs(op: Any, step: Any, h: Any, over: list[Any], fixed: list[Any]) -> list[Run]:
    """The peers get time as their first axis, which suits them best."""
    seeds, major = (np.ones_like(h), np.ones_like(over[0])), [x.swapaxes(0, 1).copy() for x in over]
    first, *rest = tensors = [tensor(array) for array in (h, *major, *fixed)]

    def with_torch() -> Any:
        state, emitted = first, []
        for rows in zip(*(x.unbind() for x in rest[: len(over)]), strict=True):
            state, y = step(torch, state, *rows, *rest[len(over) :])
            emitted.append(y)
        return torch.autograd.grad(state.sum() + torch.stack(emitted).sum(), tensors)

    def scan(h: Any, over: Any, fixed: Any) -> Any:
        return jax.lax.scan(lambda h, rows: step(jnp, h, *rows, *fixed), h, over)

    return [
        lambda: op.vjp(h, *over, *fixed)[1](*seeds),
        with_torch,
        with_jax(scan, h, major, fixed),
    ]


def plain(cells: Any, _: Any) -> None:
    h, (x, b, c) = normal(*PLAIN_SHAPE[::2]), [normal(*PLAIN_SHAPE) for _ in range(3)]
    delta, a = np.abs(normal(*PLAIN_SHAPE, scale=0.1)), -np.abs(normal(PLAIN_SHAPE[2]))
    print("plain scans     opgen ms   torch ms     jax ms   vs torch     vs jax")
    for name, step, over, fixed in [
        ("min_gru", min_gru_step, [x, b], []),
        ("selective_scan", selective_step, [x, delta, b, c], [a]),
        ("lif", lif_step, [x], []),
    ]:
        own, loop, scan = compared_ms(*plain_runs(getattr(cells, name), step, h, over, fixed))
        print(
            f"{name:14}{own:10.2f} {loop:10.2f} {scan:10.2f} {loop / own:10.1f} {scan / own:10.1f}"
        )


def growth(cells: Any, _: Any) -> None:
    from opgen.ops import n_step_gru

    print("per step          steps         us    peak KB")
    for steps in (100, 1000, 10_000):
        h, k, seed = normal(8, 256), normal(8, steps, 256), normal(8, steps, 256)
        for name, run in [
            ("n_step_gru", with_opgen(n_step_gru, *gru_arguments(8, 64, steps))),
            ("min_gru", lambda h=h, k=k, seed=seed: cells.min_gru.vjp(h, k, k)[1](h, seed)),
        ]:
            each = 1e3 * compared_ms(run)[0] / steps
            tracemalloc.start()
            run()
            peak = tracemalloc.get_traced_memory()[1] / 1024 / steps
            tracemalloc.stop()
            print(f"{name:14}{steps:9} {each:10.2f} {peak:10.1f}")


def main() -> None:
    parts = {part.__name__: part for part in (gru, zoneout, plain, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--sizes", default="1x64,32x128,64x512", help="batch x hidden, ...")
    options = parser.parse_args()
    sizes = [tuple(map(int, size.split("x"))) for size in options.sizes.split(",")]
    examples = Path(__file__).parents[1] / "examples" / "cells.yaml"
    cells = None if options.parts == ["gru"] else opgen.compile(examples.read_text("utf-8"))
    for name in options.parts:
        parts[name](cells, sizes)
        print()


if __name__ == "__main__":
    main()
