"""Smooth functions of a norm have their true derivatives at the zero vector."""

import numpy as np
import pytest

import opgen

norm = np.linalg.norm


def hessian(function, x):
    slope = opgen.grad(function)
    return np.array([opgen.grad(lambda x, i=i: slope(x)[i])(x) for i in range(len(x))])


def weighted(x):
    size, weights = abs(x), np.array([0.0, 3.0])
    part = abs(weights + 0 * x) * size * weights
    weights[:] = 7
    return np.sum(part * size)


SMOOTH = {
    "sqrt": (lambda x: np.sqrt(np.sum(x**2)) ** 2, [2, 2]),
    "norm": (lambda x: norm(x) ** 2, [2, 2]),
    "half power": (lambda x: np.square((x @ x) ** 0.5), [2, 2]),
    "product": (lambda x: (lambda r: -0.5 * r * r)(norm(x)), [-1, -1]),
    "gaussian": (lambda x: np.exp(-((norm(x) / 2) ** 2.0)), [-0.5, -0.5]),
    "hypot": (lambda x: np.power(np.hypot(x[0], 3 * x[1]), np.int64(2)), [2, 18]),
    "abs": (lambda x: np.sum(abs(x) ** 2), [2, 2]),
    "complex": (lambda x: abs(x[0] + 2j * x[1]) ** 2, [2, 8]),
    "nested": (lambda x: np.sqrt(np.sum(abs(x) ** 2)) ** 2, [2, 2]),
    "some rows": (lambda x: np.sum(norm(x - np.outer([0, 1], [1, 2]), axis=1) ** 2), [4, 4]),
    "std": (lambda x: np.std(x * [1, 0]) ** 2, [0.5, 0]),
    "two roots": (weighted, [0, 18]),
    "cosine": (lambda x: np.cos(norm(x)), [-1, -1]),
    "cosine of each": (lambda x: np.sum(np.cos(abs(x) * [2, 3])), [-4, -9]),
    "matern": (lambda x: (lambda r: (1 + r) * np.exp(-r))(np.sqrt(x @ x)), [-1, -1]),
    "matern and a square": (
        lambda x: (lambda r: (1 + r + r**2 / 3) * np.exp(-r))(norm(x)),
        [-1 / 3] * 2,
    ),
    "cosh of rows": (lambda x: np.prod(np.cosh(norm(x * [[1, 2], [3, 0]], axis=1))), [10, 4]),
    "a kink keeps its convention": (lambda x: np.sum(abs(x)) ** 2, [0, 0]),
    "cube": (lambda x: np.sqrt(np.sum(x**2)) ** 3, [0, 0]),
    "power 2.5": (lambda x: norm(x) ** 2.5, [0, 0]),
    "fourth": (lambda x: norm(x) ** 4, [0, 0]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SMOOTH)
def test_hessian_at_zero(name, dtype):
    (function, diagonal), x = SMOOTH[name], np.zeros(2, dtype)
    np.testing.assert_allclose(hessian(function, x), np.diag(diagonal), rtol=1e-6)


def test_values_stay_those_of_numpy():
    def inner(x):
        return opgen.vjp(lambda x: np.sqrt(x) ** 2, x)[0]

    x = np.array([0.0, 2.0, -1.0])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(opgen.vjp(inner, x)[0], np.sqrt(x) ** 2)
