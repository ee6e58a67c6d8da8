"""Products, reshapes, lags and called ops, each beside subscripts."""

import functools
import types

import numpy as np
import pytest

import opgen
from opgen.errors import SpecError


def op_of(inputs, formula, key="y", rest=""):
    return opgen.compile(f"f:\n  inputs: {inputs}\n  outputs:\n    {key}: {formula}\n  {rest}\n").f


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("inputs", "formula", "shapes"),
    [
        ("[x, w, b]", "(x @ w.T + b)[..., :2] * 2", [(2, 4, 3), (5, 3), (5,)]),
        ("[x, w]", "x[..., 1:] + x @ w", [(4, 3), (3, 2)]),
        ("[q, k, v]", "softmax(q @ k.mT) @ v", [(2, 4, 3), (2, 5, 3), (2, 5, 6)]),
        ("[x]", "(x @ x.mT)[..., 1:, :]", [(2, 4, 3)]),
        ("[x, z]", "x[:, None] * z[None, :] - x[:, None]", [(3,), (4,)]),
        ("[x, w]", "w[..., None] * x / (x**2).sum(-1)[..., None]", [(2, 3, 4), (3,)]),
        ("{x: 'float[b, k]'}", "x - x.mean(1)[:, None]", [(3, 3)]),
        ("[x]", "(x[:, None, :] - x[None, :, :])**2", [(3, 2)]),
        ("{x: 'float[b, t]'}", "x[:, 1:].reshape(x.shape[0], 2, -1)", [(2, 7)]),
        ("{x: 'float[b, s, t]'}", "x[:, ::2].reshape(-1, 2)[1:]", [(2, 4, 3)]),
    ],
)
def test_numpy_code_means_the_same(agrees, inputs, formula, shapes):
    op = op_of(inputs, f'"{formula}"')
    names = [given.name for given in op.record.signature.inputs]
    agrees(
        op, lambda *x: eval(formula, {"softmax": softmax}, dict(zip(names, x, strict=True))), shapes
    )


def test_a_key_names_the_axes_of_a_reshape(agrees):
    op = op_of(
        "{x: 'float[b, c]', scale: 'float[h]'}",
        "heads * scale",
        "y[b, h, d]",
        "let: {'heads[b, h, d]': 'reshape(x, (len(b), len(h), -1))'}",
    )
    agrees(op, lambda x, scale: x.reshape(2, 3, 4) * scale[:, None], [(2, 12), (3,)])
    with pytest.raises(ValueError, match="reshape that must keep its number of entries"):
        op(np.ones((2, 7)), np.ones(3))


def test_a_recurrence_calls_a_cell_with_products(agrees):
    op = opgen.compile("""
cell:
  inputs: [x, h, w, u, bias]
  outputs: {y: tanh(x @ w.T + h @ u.T + bias)}
f:
  inputs: {x: "float[t, i]", w: "float[o, i]", u: "float[o, o]", bias: "float[o]"}
  outputs:
    h[t, o]: cell(x, h[t - 1, o], w, u, bias)
""").f

    def reference(x, w, u, bias):
        states = [np.zeros(3)]
        for now in x:
            states.append(np.tanh(now @ w.T + states[-1] @ u.T + bias))
        return np.array(states[1:])

    agrees(op, reference, [(4, 2), (3, 2), (3, 3), (3,)])


@pytest.mark.parametrize("axis", [0, -1])
def test_roll_and_flip_take_an_axis_param(agrees, axis):
    op = op_of("[x, w]", "w * flip(roll(x, 2, axis), axis)", rest="params: {axis: axis}")
    bound = types.SimpleNamespace(vjp=functools.partial(op.vjp, axis=axis))
    agrees(bound, lambda x, w: w * np.flip(np.roll(x, 2, axis), axis), [(3, 5), (5,)])


def filtered(x, weights):
    y = np.zeros((len(x), len(weights) + x.shape[1]))
    for t in range(x.shape[1]):
        y[:, len(weights) + t] = x[:, t] + y[:, t : t + len(weights)] @ weights[::-1]
    return y[:, len(weights) :]


def test_a_lag_along_another_axis_is_a_filter(agrees):
    op = op_of("{x: 'float[b, t]', a: 'float[k]'}", "x + sum(a * y[b, t - 1 - k], k)", "y[b, t]")
    agrees(op, filtered, [(2, 7), (3,)])
    x, a = np.arange(8.0).reshape(2, 4), np.array([0.5, 0.25])
    np.testing.assert_allclose(op(x, a), filtered(x, a))


def test_a_param_is_a_lag():
    rest = "params: {n: int}"
    op = op_of("{x: 'float[b, t]'}", "x + y[b, t + 1] / 2 - y[b, t + n]", "y[b, t]", rest)
    x = np.arange(14.0).reshape(2, 7)
    for n, weights in [(1, [-0.5]), (3, [0.5, 0, -1])]:
        np.testing.assert_allclose(op(x, n), filtered(x[:, ::-1], np.array(weights))[:, ::-1])
    with pytest.raises(IndexError, match="the steps before y"):
        op(x, 0)


@pytest.mark.parametrize(
    "formula",
    ["w[..., None] * x + w", "x.sum(-2)[..., None] * x", "x.sum(-1, keepdims=True)[..., None] * x"],
)
def test_a_none_that_would_line_up_otherwise_is_refused(formula):
    with pytest.raises(SpecError, match="Name the inputs' axes"):
        op_of("[x, w]", f'"{formula}"')


def test_an_input_under_a_transpose_is_a_matrix():
    op = op_of("[x, w]", '"(x @ w.T)[..., 1:]"')
    with pytest.raises(ValueError, match=r"w must have the axes \[axis -2, axis -1\]"):
        op(np.ones((2, 3)), np.ones((2, 4, 3)))
