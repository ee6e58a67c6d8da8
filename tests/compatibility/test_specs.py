"""Specs that use every feature of the first release still mean what they meant."""

from pathlib import Path

import numpy as np
import pytest

import opgen

X = np.array([[-1.5, 0.25, 2.0, 0.5], [0.75, -0.5, 1.0, 3.0]])
W = np.cos(np.arange(32.0)).reshape(2, 4, 4) / 2
LABELS = np.array([1, 0])


@pytest.fixture(scope="module")
def ops():
    return opgen.compile((Path(__file__).parent / "specs.yaml").read_text())


def dense(x, h):
    return np.tanh(x @ W[0].T + h @ W[1].T)


# For each op: a call as a function of one array, and the same function in plain NumPy.
CALLS = {
    "leak": (lambda op, x: op(x, alpha=2.0), lambda x: np.where(x >= 0, x, 2 * np.expm1(x))),
    "weigh": (lambda op, x: op(x * x, X) + op(x, reduce="none"), lambda x: np.mean(x * x * X) + x),
    "share": (lambda op, x: op(x + 1000, axis=0), lambda x: np.exp(x) / np.exp(x).sum(0)),
    "margin": (lambda op, x: op(x, LABELS), lambda x: x.max(1) - x[[0, 1], LABELS]),
    "gate": (
        lambda op, x: op(x[:, :2], x[:1]),
        lambda x: np.stack([x[0, :2] + x[0, :2] * x[0, 2:], x[1, :2]]),
    ),
    "ramp": (lambda op, x: op(x), lambda x: x.cumsum(1) + np.arange(4)),
    "add_up": (lambda op, x: op(x, op(x, X), x * x), lambda x: 3 * x + 4 * X + 3 * x * x),
    "dense_cell": (lambda op, x: op(x, X, list(W)), lambda x: dense(x, X)),
    "dense_layers": (
        lambda op, x: op(1, 0.0, X[None], [list(W)], [x, 2 * x])[0][0],
        lambda x: dense(2 * x, dense(x, X)),
    ),
    "decay": (lambda op, x: op(X[0], x)[0], lambda x: X[0] / 4 + x[0] / 2 + x[1]),
}


def numerical_gradient(function, x, step=1e-5):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + h) - function(x - h) for h in steps], x.shape) / (2 * step)


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(ops, backend, name):
    call, reference = CALLS[name]
    op = getattr(ops, name)
    np.testing.assert_allclose(call(op, X), reference(X), rtol=1e-12)
    np.testing.assert_allclose(
        opgen.grad(lambda x: np.sum(call(op, x) ** 2))(X),
        numerical_gradient(lambda x: np.sum(reference(x) ** 2), X),
        rtol=1e-6,
        atol=1e-7,
    )


def test_the_four_programs_in_float32(ops, backend):
    x, one = np.float32([-1, 2]), np.ones(2, np.float32)
    y, pullback = ops.leak.vjp(x)
    found = [y, *pullback(one), ops.leak.jvp((x,), (one,))[1], *ops.leak.hvp((x,), one, (one,))]
    slope = 0.5 / np.e
    expected = np.float32([[slope - 0.5, 2], [slope, 1], [slope, 1], [slope, 0]])
    np.testing.assert_allclose(np.array(found), expected, rtol=1e-6, strict=True)


def test_a_third_derivative_comes_from_the_spec_that_the_module_carries(ops):
    with opgen.config(backend="numpy"):
        third = opgen.grad(opgen.grad(opgen.grad(ops.leak)))(np.array(-1.0))
    assert third == pytest.approx(0.5 / np.e, rel=1e-14)


def test_the_math_libraries(ops, backend):
    y, pullback = ops.functions.vjp(np.array(0.25))
    # From mpmath.
    assert y == pytest.approx(89.25055626889412, rel=1e-13)
    assert pullback(np.array(1.0))[0] == pytest.approx(-727.1226031488493, rel=1e-13)


def test_a_seed_gives_the_draws_that_it_gave(ops, backend):
    y, keep, noise = ops.jitter(X, rng=7, return_keep=True, return_noise=True)
    assert keep.astype(int).tolist() == [[0, 0, 1, 0], [1, 1, 1, 1]]
    np.testing.assert_allclose(noise[0, :2], [0.7850873258251235, 0.554055808889641], rtol=1e-12)
    np.testing.assert_array_equal(y, np.where(keep, X + noise, 0))
    np.testing.assert_array_equal(ops.jitter.vjp(X, rng=7)[1](X)[0], np.where(keep, X, 0))


def test_inference(ops, backend):
    with opgen.config(train=False):
        np.testing.assert_array_equal(ops.jitter(X), 0.75 * X)


def test_a_declared_gradient_and_dtype(ops, backend):
    y, pullback = ops.step.vjp(X, typ="float32")
    np.testing.assert_array_equal(y, np.float32(X >= 0), strict=True)
    np.testing.assert_allclose(pullback(np.ones_like(y))[0], 1 / (1 + X**2), rtol=1e-14)


def test_updates(ops, backend):
    average = np.ones(4)
    np.testing.assert_array_equal(ops.center(X, average), X - 1)
    np.testing.assert_array_equal(average, (1 + X.mean(0)) / 2)


def test_a_range_is_checked(ops):
    with pytest.raises(ValueError, match=r"leak.*alpha"):
        ops.leak(X, alpha=-1.0)
