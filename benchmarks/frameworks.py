"""Generated ops on PyTorch tensors beside eager and compiled PyTorch, and Dask past its memory.

python benchmarks/frameworks.py torch [LOG2_SIZE...]
python benchmarks/frameworks.py dask
"""

import resource
import statistics
import sys
import tempfile
import time

import numpy as np

import opgen

SPEC = """
snake:
  inputs: [x]
  params: {alpha: 1.5}
  outputs:
    y: x + sin(alpha * x)**2 / alpha
serf:
  inputs: [x]
  outputs:
    y: x * erf(log(1 + exp(x)))
tanh_exp:
  inputs: [x]
  outputs:
    y: x * tanh(exp(x))
swiglu:
  inputs: [gate, up]
  outputs:
    y: gate * sigmoid(gate) * up
"""
ROUNDS = 5
ROUND_SECONDS = 0.03
WORKERS = 2
WORKER_BYTES = 400 * 2**20


def median_times(functions):
    """They take turns, so that a change in the machine's load reaches them all."""
    times = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, own in zip(functions, times, strict=True):
            function()
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                function()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def on_tensors(powers):
    import torch

    ops = opgen.compile(SPEC)
    composed = {
        "snake": lambda x: x + torch.sin(1.5 * x) ** 2 / 1.5,
        "serf": lambda x: x * torch.erf(torch.nn.functional.softplus(x)),
        "tanh_exp": lambda x: x * torch.tanh(torch.exp(x)),
        "swiglu": lambda gate, up: torch.nn.functional.silu(gate) * up,
    }
    print("| op | elements | pass | opgen, µs | eager / opgen | torch.compile / opgen |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, eager in composed.items():
        for power in powers:
            torch.compiler.reset()
            contenders = [getattr(ops, name), eager, torch.compile(eager, dynamic=False)]
            g, *xs = (torch.randn(2**power) for _ in range(1 + eager.__code__.co_argcount))
            leaves = [x.clone().requires_grad_() for x in xs]
            passes = {
                "forward": lambda f, xs=xs: f(*xs),
                "both": lambda f, xs=leaves, g=g: torch.autograd.grad(f(*xs), xs, g),
            }
            for label, run in passes.items():
                for contender in contenders[1:]:
                    torch.testing.assert_close(run(contenders[0]), run(contender))
                own, *others = median_times([lambda f=f, run=run: run(f) for f in contenders])
                ratios = " | ".join(f"{other / own:.2f}" for other in others)
                print(f"| {name} | 2^{power} | {label} | {own * 1e6:.0f} | {ratios} |", flush=True)


def past_memory():
    import dask.array as da
    from distributed import Client, LocalCluster

    from opgen.ops import rms_norm

    columns = 1024
    rows = 4 * WORKERS * WORKER_BYTES // (4 * columns)
    x = da.random.default_rng(0).random((rows, columns), np.float32, chunks=(2048, columns))
    y, pullback = rms_norm.vjp(x, np.ones(columns, np.float32), eps=0.0)
    of_x, of_weight = pullback(y)
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=local,
            local_directory=folder,
        ) as cluster,
        Client(cluster) as client,
    ):
        start = time.perf_counter()
        results = da.compute((y * y).mean(dtype=float), abs(of_x).max(), of_weight)
        seconds = time.perf_counter() - start
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    # Each row of y has a mean square of 1 whatever x is, so the sum of squares has no slope in x.
    np.testing.assert_allclose([results[0], results[2].mean() / rows], 1, rtol=1e-5)
    assert results[1] < 1e-5
    print(
        f"{x.nbytes >> 20} MiB through {WORKERS} workers of {WORKER_BYTES >> 20} MiB "
        f"in {seconds:.1f} s; their peak memory was {sorted(peaks.values())} MiB"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["torch"]:
        on_tensors([int(power) for power in sys.argv[2:]] or [18, 22])
    elif sys.argv[1:] == ["dask"]:
        past_memory()
    else:
        sys.exit(__doc__)
