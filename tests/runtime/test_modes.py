"""Evaluation mode arrives, however it is asked for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen import ops

X = np.arange(1.0, 41).reshape(20, 2)


@pytest.mark.parametrize("word", ["train", "training"])
def test_the_argument_reaches_every_method(word):
    off, ones = {word: False}, np.ones_like(X)
    assert_array_equal(ops.dropout(X, **off), X)
    assert_array_equal(ops.dropout.vjp(X, **off)[1](ones)[0], ones)
    assert_array_equal(ops.dropout.jvp((X,), (ones,), **off)[1], ones)
    assert_array_equal(opgen.grad(lambda x: ops.dropout(x, **off).sum())(X), ones)
    with opgen.config(train=False):
        assert (ops.dropout(X, **{word: True}) == 0).any()


def test_bad_modes_are_refused():
    with pytest.raises(TypeError, match="not both"):
        ops.dropout(X, train=True, training=True)
    with pytest.raises(TypeError, match="True or False"):
        ops.dropout(X, train="no")


def test_a_caller_of_an_op_with_inference_has_the_argument_and_its_own_names_win(make_op):
    op = make_op("inputs: [x]\nparams: {training: 2.0}\noutputs:\n  y: training * dropout(x)")
    assert_array_equal(op(X, training=3, train=False), 3 * X)


def test_a_variadic_op_has_the_argument(make_op):
    op = make_op(
        "inputs: {xs: {variadic: 2}}\noutputs:\n  y: total(xs)\ninference:\n  y: 2 * total(xs)"
    )
    assert_array_equal(op(X, X, X, train=False), 6 * X)


def test_layers_drop_nothing():
    rng = np.random.default_rng(0)
    ws, bs = rng.normal(size=(2, 2, 2, 2)), rng.normal(size=(2, 2, 2))
    rest = (np.zeros((2, 20, 2)), [list(w) for w in ws], [list(b) for b in bs], [X / 40])
    assert_array_equal(
        ops.n_step_rnn(2, 0.5, *rest, train=False)[0], ops.n_step_rnn(2, 0, *rest)[0]
    )


@pytest.mark.parametrize(
    "call",
    [
        ops.batch_normalization,
        lambda *a, **k: ops.batch_renormalization(*a, 3, 5, update_statistics=True, **k),
    ],
)
def test_batch_statistics_are_read_and_left(call, backend):
    mean, var, gamma, beta = np.array([[1.0, 2], [4, 9], [2, 3], [0, 1]])
    with opgen.config(train=False):
        y = call(X, gamma, beta, eps=0, running_mean=mean, running_var=var)
    assert_allclose(y, gamma * (X - [1, 2]) / [2, 3] + beta)
    call(X[:0], gamma, beta, running_mean=mean, running_var=var)
    assert_array_equal([mean, var], [[1, 2], [4, 9]])
