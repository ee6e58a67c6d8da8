"""Plain, variadic and stepped ops, and those with extra rows, treat their arguments alike."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opgen.runtime.nests import leaves
from opgen.runtime.op import Op, Pullback

ROWS = 'inputs: {a: "float[b, k]", x: "float[b, k]"}\n'
KINDS = {
    "plain": ("inputs: [a, x]\noutputs: {y: a * x}", 2),
    "total": ("inputs: {xs: {variadic: 2}}\noutputs: {y: total(xs * xs)}", 2),
    "another count": ("inputs: {xs: {variadic: 3}}\noutputs: {y: total(xs * xs)}", 2),
    "separately": ("inputs: {xs: {variadic: 1}}\noutputs: {y: xs * xs}", 2),
    "extra rows": (ROWS + "outputs: {y: {formula: a * x, extra_rows: a}}", 3),
    "stepped": ("inputs: {a: float, x: list(1)}\noutputs:\n  y: a * x[0]", 2),
}


@pytest.fixture(params=KINDS)
def call(request, make_op):
    text, rows = KINDS[request.param]
    a, x = np.full((rows, 2), 2.0), np.full((2, 2), 3.0)
    return make_op(text), (a, [x] if request.param == "stepped" else x)


def like(results, make):
    if isinstance(results, list | tuple):
        return type(results)(like(result, make) for result in results)
    return make(results)


def test_one_base_class_and_one_pullback(call):
    op, inputs = call
    y, pullback = op.vjp(*inputs)
    assert type(op).__bases__ == (Op,) and type(pullback) is Pullback and pullback.saved
    assert_array_equal(pickle.loads(pickle.dumps(op))(*inputs), y)


def test_a_write_is_noticed(call):
    op, inputs = call
    y, pullback = op.vjp(*inputs)
    leaves(inputs)[1][0, 0] = 7
    with pytest.raises(RuntimeError, match="f: .* was written in place"):
        pullback(like(y, np.ones_like))


def test_gradients_go_into_out(call):
    op, inputs = call
    y, pullback = op.vjp(*inputs)
    expected = pullback(y)
    out = like(expected, np.empty_like)
    for found, target, value in zip(
        *map(leaves, (pullback(y, out=out), out, expected)), strict=True
    ):
        assert found is target
        assert_array_equal(found, value)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda y: y[:1].copy(), ValueError, "must have shape"),
        (lambda y: y.astype(np.float32), TypeError, "must be float64, but is float32"),
        (lambda y: np.broadcast_to(0.0, y.shape), ValueError, "is read-only"),
    ],
)
def test_a_bad_out(call, make, error, message):
    op, inputs = call
    with pytest.raises(error, match=f"f: out, for y, {message}"):
        op(*inputs, out=like(op(*inputs), make))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda y: y[:1], ValueError, "must have shape"),
        (lambda y: y.astype(int), TypeError, "must be a float array"),
        (lambda y: y * 1j, TypeError, "is complex"),
    ],
)
def test_a_bad_cotangent(call, make, error, message):
    op, inputs = call
    y, pullback = op.vjp(*inputs)
    with pytest.raises(error, match=f"f: the cotangent of y {message}"):
        pullback(like(y, make))
