"""A tile with an unusual argument runs twice, and nothing in the results may show it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import opgen

# Each formula, its reference, and an argument that its short method cannot take.
CASES = {
    "sin(x) + cos(x) * tan(x)": (lambda x: np.sin(x) + np.cos(x) * np.tan(x), 2.0**70),
    "lgamma(x) + digamma(x)": (lambda x: special.gammaln(x) + special.digamma(x), -2.25),
    "mod(x, 0.75)": (lambda x: np.mod(x, 0.75), -(2.0**70)),
}


@pytest.fixture(autouse=True)
def native():
    with opgen.config(backend="native"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("text", CASES)
def test_an_unusual_element_is_right_and_changes_no_other(formula, text, dtype):
    op, (reference, unusual) = formula(text, stabilize=False), CASES[text]
    x = np.random.default_rng(0).uniform(0.1, 12, 1000).astype(dtype)
    alone = op(x)
    x[700] = unusual
    beside = op(x)
    assert_array_equal(np.delete(beside, 700), np.delete(alone, 700))
    assert_allclose(beside[700], reference(unusual), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("weight_shape", [(200,), (9, 1)])
def test_sums_count_a_repeated_tile_once(formula, weight_shape):
    op = formula("w * sin(x)", "x, w", stabilize=False)
    x, w = np.random.default_rng(0).uniform(0, 3, (9, 200)), np.ones(weight_shape)
    x[4, 150] = 2.0**70
    _, pullback = op.vjp(x, w)
    expected = np.sin(x).sum(axis=len(weight_shape) - 1).reshape(weight_shape)
    assert_allclose(pullback(np.ones_like(x))[1], expected, rtol=1e-14)
