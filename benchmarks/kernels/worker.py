"""Measures one kernel, forward plus backward, and prints the figures as JSON."""

from __future__ import annotations

import itertools
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.kernels import in_torch, peak
from benchmarks.kernels.cases import CASES, arguments
from opgen import ops
from opgen.compiler import load_op
from opgen.spec import load_files

SPECS = [
    Path(__file__).parents[2] / "examples/kernels.yaml",
    Path(__file__).with_name("further.yaml"),
]
_ROUND_SECONDS, _REST_SECONDS = 0.08, 0.02
_BATCHES_ON_A_GPU = 8  # With one, every contender waits for the host.
Step = Callable[[], Sequence[Any]]
_SHIPPED: dict[str, Callable[..., Any]] = {
    "group_normalization": lambda x, *weights: ops.group_normalization(x, 32, *weights),
    "cumsum": lambda x: ops.cumsum(x, -1),
}


def op_named(name: str) -> Callable[..., Any]:
    return _SHIPPED.get(name) or load_op(next(op for op in load_files(SPECS) if op.name == name))


def _on_tensors(function: Callable[..., Any], given: Sequence[Any], device: str) -> Step:
    tensors = [torch.tensor(x, device=device, requires_grad=wanted) for x, wanted in given]
    leaves, seeds = [x for x in tensors if x.requires_grad], []

    def step() -> Sequence[Any]:
        y = function(*tensors)
        if not seeds:
            seeds.append(torch.tensor(_seed(y.shape), device=device))
        return _finished([y.detach(), *torch.autograd.grad(y, leaves, seeds)], device)

    return step


def _finished(results: Sequence[Any], device: str) -> Sequence[Any]:
    if device != "cpu":
        torch.cuda.synchronize()
    return results


def _seed(shape: Sequence[int]) -> Any:
    return np.random.default_rng(1).standard_normal(tuple(shape), np.float32)


def _in_jax(function: Callable[..., Any], given: Sequence[Any]) -> Step:
    import jax

    arrays = [jax.numpy.asarray(x) for x, _ in given]
    seed = jax.numpy.asarray(_seed(jax.eval_shape(function, *arrays).shape))

    @jax.jit
    def both(arrays: Sequence[Any], seed: Any) -> Sequence[Any]:
        y, pullback = jax.vjp(function, *arrays)
        return y, *(g for g, (_, wanted) in zip(pullback(seed), given, strict=True) if wanted)

    return lambda: jax.block_until_ready(both(arrays, seed))


def _optimizers(given: Sequence[Any], device: str) -> Iterator[tuple[str, Step]]:
    """Each step gives the first weight."""

    def weights() -> list[Any]:
        found = [torch.tensor(x, device=device, requires_grad=True) for x, _ in given]
        for weight in found:
            weight.grad = weight.detach() / 2
        return found

    own, steps = weights(), itertools.count(1)
    moments = [list(map(torch.zeros_like, own)) for _ in range(2)]

    def with_opgen() -> Sequence[Any]:
        ops.adamw_(own, [weight.grad for weight in own], *moments, next(steps))
        return _finished([own[0].detach()], device)

    def with_torch(**options: bool) -> Step:
        optimizer = torch.optim.AdamW(theirs := weights(), **options)
        return lambda: optimizer.step() or _finished([theirs[0].detach()], device)

    yield "opgen", with_opgen
    yield "eager", with_torch()
    yield "built-in", with_torch(fused=True)


def _copy(given: Sequence[Any], results: Sequence[Any], device: str) -> Step:
    """It moves as many bytes as the inputs, the results and one cotangent hold."""
    total = sum(x.nbytes for x, _ in given) + sum(x.nbytes for x in (*results, results[0]))
    source, target = torch.ones(2, total // 8, device=device)
    return lambda: _finished([target.copy_(source)], device)


def contenders(name: str, given: Sequence[Any], device: str) -> Iterator[tuple[str, Step]]:
    """opgen and eager PyTorch come first."""
    if name == "adamw_":
        yield from _optimizers(given, device)
        return
    yield "opgen", _on_tensors(op_named(name), given, device)
    yield "eager", _on_tensors(getattr(in_torch, name), given, device)
    if name in in_torch.BUILT_IN:
        yield "built-in", _on_tensors(in_torch.BUILT_IN[name], given, device)
    if name not in in_torch.LOOPS:
        yield "torch.compile", _on_tensors(torch.compile(getattr(in_torch, name)), given, device)
    from benchmarks.kernels import in_jax

    yield "jax.jit", _in_jax(getattr(in_jax, name), given)
    if name in in_jax.ASSOCIATIVE:
        yield "associative_scan", _in_jax(in_jax.ASSOCIATIVE[name], given)


def require_agreement(steps: dict[str, Step]) -> Sequence[Any]:
    results = {contender: step() for contender, step in steps.items()}
    for contender, own in results.items():
        for found, wanted in zip(own, (x.cpu().numpy() for x in results["eager"]), strict=True):
            error = np.abs(np.asarray(found.cpu() if torch.is_tensor(found) else found) - wanted)
            if not error.max() <= 2e-3 * np.abs(wanted).max():
                sys.exit(f"{contender} differs from eager PyTorch by {error.max():.3g}")
    return results["eager"]


def seconds(steps: dict[str, Step], rounds: int) -> dict[str, float]:
    """The median over rounds, in which the contenders take turns."""
    times: dict[str, list[float]] = {contender: [] for contender in steps}
    for _ in range(rounds):
        for contender, step in steps.items():
            time.sleep(_REST_SECONDS)  # The last one's threads stop spinning.
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < _ROUND_SECONDS:
                step()
                marks.append(time.perf_counter())
            times[contender].append(float(np.median(np.diff(marks))))
    return {contender: statistics.median(each) for contender, each in times.items()}


def peak_bytes(step: Step) -> int:
    """The growth of the resident set, which takes in every allocator."""

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    step()
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    step()
    return (kilobytes("VmHWM") - before) << 10


def _wait_for_turn() -> None:
    print("ready", flush=True)
    sys.stdin.read()


def main(measure: str, name: str, device: str, rounds: str, longest: str) -> None:
    batches = _BATCHES_ON_A_GPU if device == "cuda" else 1
    case, given = CASES[name], arguments(name, int(longest) or None, batches=batches)
    steps, found = contenders(name, given, device), dict[str, Any]()
    if device == "cuda":
        # Like opgen, the peers multiply float32 with all its digits.
        torch.backends.cudnn.allow_tf32 = False
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    if measure == "bytes":
        _wait_for_turn()
        found["bytes"] = {who: peak_bytes(step) for who, step in (next(steps), next(steps))}
        if case.sequence:
            _, step = next(contenders(name, arguments(name, longer=10), device))
            found["bytes"]["longer"] = peak_bytes(step)
    else:
        results = require_agreement(timed := dict(steps))
        if case.group == "lookups":
            timed["copy"] = _copy(given, results, device)
        _wait_for_turn()
        found["seconds"] = seconds(timed, int(rounds))
        if case.multiplications and device == "cpu":
            found["peak"] = peak.flops(torch.get_num_threads())
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
