"""Times `opgen.grad` beside the autograd package on chains of small ops.

Run it as `python benchmarks/tape.py`. Each time is the best of several gradients, forward pass and
freeing included, after one that compiles the kernels.
"""

import time
from functools import partial

import autograd.extend
import autograd.numpy as anp
import numpy as np

import opgen
from opgen import ops as catalogue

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


def generated(xp, ops, x):
    """autograd has no ELU, so there it is one primitive with a hand-written gradient."""
    op = catalogue.elu if xp is np else autograd_elu
    y = x - 0.5
    for _ in range(ops):
        y = op(y)
    return xp.sum(y)


@autograd.extend.primitive
def autograd_elu(x):
    return np.where(x >= 0, x, np.expm1(x))


autograd.extend.defvjp(autograd_elu, lambda y, x: lambda g: g * anp.where(x >= 0, 1.0, y + 1))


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
    runs = [(chain, 1_000, 30) for chain in (mixed, operators, ufuncs, generated)]
    for chain, ops, repeats in [*runs, (mixed, 10_000, 5), (mixed, 100_000, 2)]:
        ours, theirs = (seconds / ops * 1e6 for seconds in best_times(chain, ops, repeats))
        print(f"{chain.__name__:<10}{ops:>8}{ours:>14.2f}{theirs:>17.2f}{theirs / ours:>7.1f}x")


if __name__ == "__main__":
    main()
