"""Measures one kernel, forward plus backward, and prints the figures as JSON."""

from __future__ import annotations

import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.kernels import in_torch
from benchmarks.kernels.cases import arguments
from opgen.compiler import load_op
from opgen.spec import load_files

SPECS = Path(__file__).parents[2] / "examples/kernels.yaml"
_ROUND_SECONDS, _REST_SECONDS = 0.08, 0.02
Step = Callable[[], Sequence[Any]]


def _on_tensors(function: Callable[..., Any], given: Sequence[Any], device: str) -> Step:
    tensors = [torch.tensor(x, device=device, requires_grad=wanted) for x, wanted in given]
    leaves, seeds = [x for x in tensors if x.requires_grad], []

    def step() -> Sequence[Any]:
        y = function(*tensors)
        if not seeds:
            seeds.append(torch.tensor(_seed(y.shape), device=device))
        found = y.detach(), *torch.autograd.grad(y, leaves, seeds)
        if device != "cpu":
            torch.cuda.synchronize()
        return found

    return step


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


def contenders(name: str, given: Sequence[Any], device: str) -> Iterator[tuple[str, Step]]:
    """opgen and eager PyTorch come first."""
    op = load_op(next(each for each in load_files([SPECS]) if each.name == name))
    yield "opgen", _on_tensors(op, given, device)
    yield "eager", _on_tensors(getattr(in_torch, name), given, device)
    if name in in_torch.BUILT_IN:
        yield "built-in", _on_tensors(in_torch.BUILT_IN[name], given, device)
    if name not in in_torch.LOOPS:
        yield "torch.compile", _on_tensors(torch.compile(getattr(in_torch, name)), given, device)
    from benchmarks.kernels import in_jax

    yield "jax.jit", _in_jax(getattr(in_jax, name), given)
    if name in in_jax.ASSOCIATIVE:
        yield "associative_scan", _in_jax(in_jax.ASSOCIATIVE[name], given)


def seconds(steps: dict[str, Step], rounds: int) -> dict[str, float]:
    """The median over rounds, in which the contenders take turns."""
    expected = [x.cpu().numpy() for x in steps["eager"]()]
    for contender, step in steps.items():
        for found, wanted in zip(step(), expected, strict=True):
            error = np.abs(np.asarray(found.cpu() if torch.is_tensor(found) else found) - wanted)
            if not error.max() <= 2e-3 * np.abs(wanted).max():
                sys.exit(f"{contender} differs from eager PyTorch by {error.max():.3g}")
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


def main(measure: str, name: str, device: str, rounds: str, longest: str) -> None:
    steps = contenders(name, arguments(name, int(longest) or None), device)
    if measure == "bytes":
        print(json.dumps({who: peak_bytes(step) for who, step in (next(steps), next(steps))}))
    else:
        print(json.dumps(seconds(dict(steps), int(rounds))))


if __name__ == "__main__":
    main(*sys.argv[1:])
