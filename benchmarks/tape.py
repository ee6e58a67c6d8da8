"""Times `opgen.grad` beside the autograd package on chains of small ops.

Run it as `python benchmarks/tape.py`. Each time is the best of several gradients, forward pass and
freeing included, after one that compiles the kernels.
"""

import time
from functools import partial

import autograd
import autograd.numpy as anp
import numpy as np

import opgen

X = np.linspace(0.1, 1.0, 10)


def mixed(xp, ops, x):
    y = x
    for _ in range(ops // 5):
        y = xp.tanh(y * 0.9 + x) * xp.cos(y)
    return xp.sum(y)


def operators(xp, ops, x):
    y = x
    for _ in range(ops // 2):
        y = y * 0.999 + 0.001
    return xp.sum(y)


def ufuncs(xp, ops, x):
    y = x
    for _ in range(ops // 2):
        y = xp.sin(xp.tanh(y))
    return xp.sum(y)


def best_times(chain, ops, repeats):
    """Seconds for opgen and for autograd, taking turns so that noise falls on both."""
    gradients = [opgen.grad(partial(chain, np, ops)), autograd.grad(partial(chain, anp, ops))]
    np.testing.assert_allclose(*(gradient(X) for gradient in gradients), rtol=1e-9)
    best = [float("inf")] * 2
    for _ in range(repeats):
        for index, gradient in enumerate(gradients):
            start = time.perf_counter()
            gradient(X)
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def main():
    print(f"{'chain':<10}{'ops':>8}{'opgen us/op':>14}{'autograd us/op':>17}{'ratio':>8}")
    runs = [(mixed, 1_000, 30), (operators, 1_000, 30), (ufuncs, 1_000, 30)]
    for chain, ops, repeats in [*runs, (mixed, 10_000, 5), (mixed, 100_000, 2)]:
        ours, theirs = (seconds / ops * 1e6 for seconds in best_times(chain, ops, repeats))
        print(f"{chain.__name__:<10}{ops:>8}{ours:>14.2f}{theirs:>17.2f}{theirs / ours:>7.1f}x")


if __name__ == "__main__":
    main()
