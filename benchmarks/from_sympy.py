"""Times `opgen.from_sympy` beside `sympy.lambdify`, with NumPy and with `jax.jit`, in float64.

Run it as `python benchmarks/from_sympy.py`. Each time is the best of several rounds, in which the
contenders take turns. With gradients, NumPy runs SymPy's derivatives and JAX its own.
"""

import time

import jax
import numpy as np
import sympy as sp

import opgen

x, y, z = sp.symbols("x y z", positive=True)
r = sp.sqrt(x**2 + y**2 + z**2)
EXPRESSIONS = {
    "Planck's law": x**3 / (sp.exp(x / y) - 1),
    "Lennard-Jones": 4 * (r**-12 - r**-6),
    "damped wave": sp.exp(-x * y) * sp.cos(x * z + y),
}
SIZES, ROUNDS, SECONDS = (10**2, 10**6), 5, 0.02


def contenders(expression, arrays, with_gradients):
    inputs = sorted(expression.free_symbols, key=str)
    op, ones = opgen.from_sympy(expression), np.ones_like(arrays[0])
    wanted = [expression, *map(expression.diff, inputs if with_gradients else ())]
    in_numpy = sp.lambdify(inputs, wanted, "numpy", cse=True)
    in_jax = sp.lambdify(inputs, expression, "jax", cse=True)
    *given, seed = map(jax.numpy.asarray, (*arrays, ones))

    def both(vjp, seed, *arrays):
        value, pullback = vjp(*arrays)
        return value, *pullback(seed)

    def for_jit(seed, *arrays):
        if not with_gradients:
            return (in_jax(*arrays),)
        return both(lambda *arrays: jax.vjp(in_jax, *arrays), seed, *arrays)

    jitted = jax.jit(for_jit)
    return (
        lambda: both(op.vjp, ones, *arrays) if with_gradients else (op(*arrays),),
        lambda: in_numpy(*arrays),
        lambda: jax.block_until_ready(jitted(seed, *given)),
    )


def seconds(function):
    start, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < SECONDS:
        function()
        calls += 1
    return spent / calls


def ratios(expression, size, with_gradients):
    """NumPy's time over opgen's, and JAX's."""
    arrays = np.random.default_rng(0).uniform(0.5, 2, (len(expression.free_symbols), size))
    ours, *peers = contenders(expression, list(arrays), with_gradients)
    for peer in peers:
        np.testing.assert_allclose(ours(), peer(), rtol=1e-9, atol=1e-12)
    own, *theirs = np.min([list(map(seconds, (ours, *peers))) for _ in range(ROUNDS)], 0)
    return [each / own for each in theirs]


def main():
    jax.config.update("jax_enable_x64", True)
    print(f"{'':<26}{'value':^16}{'with gradients':^16}\n{'':<26}{'   NumPy     JAX' * 2}")
    for name, expression in EXPRESSIONS.items():
        for size in SIZES:
            found = [ratio for order in (False, True) for ratio in ratios(expression, size, order)]
            print(f"{name:<16}{size:>10,}" + "".join(f"{ratio:>8.1f}" for ratio in found))


if __name__ == "__main__":
    main()
