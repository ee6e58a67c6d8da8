"""Outputs that are ints or bools, and ops that only update their inputs."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import opgen

SPEC = """
quantize:
  inputs: [x]
  outputs:
    scale: max(abs(x), axis=-1) / 4
    q: {formula: x / scale, dtype: int}
    clipped: {formula: x > 3, dtype: bool}
    best: argmax(x, -1)
  examples:
    - {x: [1, -2, 8], q: [0, -1, 4], clipped: [false, false, true], best: 2}

descend:
  inputs: {w: {const: true}, g: float}
  updates: {w: w - g / 2}

successor:
  inputs: {n: int, x: float}
  outputs:
    y: {formula: "where(x > 0, n + 1, n)", dtype: int}
"""
X = np.array([[1, -5, 8], [4, 1, -3]], np.float32)
EXPECTED = [np.float32([2, 1]), np.array([[0, -2, 4], [4, 1, -3]]), X > 3, np.array([2, 0])]
GRADIENT = [[0, 0, 0.25], [0.25, 0, 0]]


@pytest.fixture(scope="module")
def ops():
    return opgen.compile(SPEC)


def assert_results(results):
    for found, expected in zip(results, EXPECTED, strict=True):
        assert np.asarray(found).dtype.kind == expected.dtype.kind
        assert_array_equal(found, expected)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_on_numpy_arrays(ops, backend):
    with opgen.config(backend=backend):
        results, pullback = ops.quantize.vjp(X)
        assert_results(results)
        assert_allclose(pullback(tuple(map(np.ones_like, results)))[0], GRADIENT)
        assert ops.quantize.jvp([X], [X])[1][1:] == (None, None, None)
        assert_results(ops.quantize(X, out=(out := tuple(map(np.zeros_like, EXPECTED)))))
        assert_results(out)
        assert ops.successor(2**40, np.float32(1)) == 2**40 + 1


def test_on_a_device(ops, cupy):
    assert_results([result.get() for result in ops.quantize(cupy.asarray(X))])


def test_in_frameworks(ops):
    da = pytest.importorskip("dask.array")
    assert_results(ops.quantize(da.from_array(X, 1)))
    assert_results(jax.jit(ops.quantize)(X))
    assert_allclose(jax.grad(lambda x: ops.quantize(x)[0].sum())(X), GRADIENT)
    assert_results(torch.vmap(ops.quantize)(torch.tensor(X)))
    assert_results(
        torch.compile(ops.quantize, backend="aot_eager", fullgraph=True)(torch.tensor(X))
    )


def test_on_the_tape(ops):
    def loss(x):
        scale, _, clipped, best = ops.quantize(x)
        return scale.sum() + x[[0, 1], best].sum() + x[clipped].sum()

    assert_allclose(opgen.grad(loss)(X), 9 * np.array(GRADIENT))


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_an_op_may_only_update(ops, make):
    w = make([1.0, 2.0])
    assert ops.descend(w, make([2.0, 6.0])) is None
    assert_allclose(w, [0, -1])
