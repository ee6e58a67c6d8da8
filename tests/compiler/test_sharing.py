"""The settings of an op share their NumPy code, and each still gives its own results."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen

LOSS = """
loss:
  inputs: [x, t]
  params: {reduction: {default: mean, choices: [mean, sum, none]}}
  stabilize: false
  let: {gap: x - t, square: gap * gap, bent: sin(square), each: bent * bent + gap}
  outputs:
    y: mean(each) if reduction == "mean" else sum(each) if reduction == "sum" else each
"""
X, T = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.fixture(scope="module")
def loss():
    return opgen.compile(LOSS).loss


def test_a_mean_calls_the_sum_and_that_the_plain_loss(loss):
    mean, total, _ = loss.record.variants
    for program, callee in ((mean.value, "value_sum"), (total.value, "value_none")):
        assert f"{callee}(" in inspect.getsource(program.function)
    assert "return vjp_sum(" in inspect.getsource(mean.vjp.function)
    assert "np.sin" not in inspect.getsource(mean.vjp.function)


@pytest.mark.parametrize(("reduction", "share"), [("mean", 1 / X.size), ("sum", 1)])
@pytest.mark.parametrize("wrt", ["x", "t", None])
def test_a_function_that_calls_another_gives_its_own_results(loss, reduction, share, wrt):
    gap = X - T
    slope = share * (2 * gap * np.sin(2 * gap**2) + 1)
    with opgen.config(backend="numpy"):
        y, pullback = loss.vjp(X, T, reduction, wrt=wrt)
        gradients = [each for each in pullback(1.0) if each is not None]
    assert_allclose(y, share * np.sum(np.sin(gap**2) ** 2 + gap))
    assert_allclose(gradients, {"x": [slope], "t": [-slope], None: [slope, -slope]}[wrt])


def test_a_function_that_is_called_sums_as_carefully_as_its_caller(loss):
    x = np.float32([2**26, *[1] * 6, -(2**26)])
    with opgen.config(backend="numpy"):
        each = loss(x, 0 * x, "none")
        assert each.sum() != each.sum(dtype=float)
        assert_allclose(loss(x, 0 * x), each.mean(dtype=float), rtol=1e-6)
