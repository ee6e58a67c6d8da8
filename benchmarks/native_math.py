"""Times each native math function beside PyTorch's and JAX's, on one core.

Run it as `python benchmarks/native_math.py [FUNCTION]...`. It prints the best time per element of
interleaved rounds of calls on 2^18 elements. opgen and PyTorch write to a given array.
"""

import os
import sys
import timeit
from functools import partial

import numpy as np

import opgen

COUNT, ROUNDS, CALLS = 2**18, 4, 5
LINE, POSITIVE, UNIT = (-4, 4), (0, 8), (-1, 1)
# The range of each argument.
FUNCTIONS = {
    **{name: [LINE] for name in ("exp", "expm1", "tanh", "sinh", "erf", "erfc")},
    **{name: [LINE] for name in ("sin", "cos", "tan", "atan", "asinh")},
    **{name: [POSITIVE] for name in ("log", "log1p", "lgamma", "digamma")},
    **{name: [UNIT] for name in ("asin", "erfinv")},
    "pow": [POSITIVE, LINE],
    "remainder": [LINE, POSITIVE],
}


def contenders(name, arrays):
    import jax
    import jax.scipy.special
    import torch

    torch.set_num_threads(1)
    jax.config.update("jax_enable_x64", True)
    inputs = ", ".join("xz"[: len(arrays)])
    spec = f"f:\n  inputs: [{inputs}]\n  stabilize: false\n  outputs:\n    y: {name}({inputs})"
    out = np.empty_like(arrays[0])
    homes = (jax.numpy, jax.scipy.special, jax.lax)
    jitted = jax.jit(next(getattr(home, name) for home in homes if hasattr(home, name)))
    on_device = [jax.numpy.asarray(array) for array in arrays]
    return [
        partial(opgen.compile(spec).f, *arrays, out=out),
        partial(getattr(torch, name), *map(torch.from_numpy, arrays), out=torch.from_numpy(out)),
        lambda: jitted(*on_device).block_until_ready(),
    ]


def nanoseconds(call):
    return min(timeit.repeat(call, number=1, repeat=CALLS)) / COUNT * 1e9


def cells(name, dtype):
    rng = np.random.default_rng(0)
    calls = contenders(name, [rng.uniform(*span, COUNT).astype(dtype) for span in FUNCTIONS[name]])
    expected = calls[1]().numpy().copy()
    np.testing.assert_allclose(calls[0](), expected, rtol=1e-4, atol=1e-5)
    ours, *peers = np.min([list(map(nanoseconds, calls)) for _ in range(ROUNDS)], axis=0)
    return f"{ours:.2f} | {min(peers) / ours:.1f}"


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(
        "| function | float32, ns | times the faster peer | float64, ns | times the faster peer |"
    )
    print("| --- | --- | --- | --- | --- |")
    with opgen.config(backend="native", threads=1):
        for name in sys.argv[1:] or FUNCTIONS:
            print(
                f"| `{name}` | {cells(name, np.float32)} | {cells(name, np.float64)} |", flush=True
            )


if __name__ == "__main__":
    main()
