"""Compiled ops that a decorated function calls."""

import functools

import jax
import numpy as np
import pytest
import torch

import opgen
from opgen import ops
from opgen.spec import load_text

pytestmark = pytest.mark.filterwarnings("ignore::opgen.compiler.AccuracyWarning")

SPECS = """
exp:
  inputs: [x]
  outputs: {y: exp(x)}
  backward: {x: -grad(y)}
pool:
  inputs: {x: "float[b, t]"}
  lengths: {i: len(t) // 2, k: 2}
  outputs:
    y[b, i]: sum(exp(x[b, 2 * i + k]), k)
    top[b]: argmax(x, t)
cell: {inputs: {x: float, h: float, w: list(2)}, outputs: {y: "x * w[0] + h @ w[1]"}}
run:
  scan: {cell: cell, over: x, carry: {h: y}, emit: y}
"""
RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(3, 4)), RNG.normal(size=(4, 4))
ARRAYS = {"numpy": np.asarray, "torch": torch.tensor, "jax": jax.numpy.asarray}


@functools.cache
def own():
    return opgen.compile(SPECS.replace("  inputs:", "  stabilize: false\n  inputs:"))


def assert_same(function, *arrays):
    found, expected = opgen.op(function)(*arrays), function(*arrays)
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("library", ARRAYS)
def test_shipped_ops_give_what_they_give_outside(library):
    def sum(x, w):
        return ops.sum(x.T, 0, keepdims=True) * ops.max(w[:1]), ops.add(x, w[0], x[:, :1])

    assert_same(sum, *map(ARRAYS[library], (X, W)))


@pytest.mark.parametrize("library", ARRAYS)
def test_a_users_ops_keep_their_axes_callees_and_names(library):
    mine = own()

    def pool(x, w):
        pooled, top = mine.pool(x)
        last, every = mine.run(x[:, None], x[:1], [w[0], w])
        return pooled + x[:, ::2], top, last, every

    assert_same(pool, *map(ARRAYS[library], (X, W)))


def test_a_declared_gradient_comes_with_its_op_and_hides_no_function():
    mine = own()
    _, pullback = opgen.op(lambda x: mine.exp(x) + np.exp(x)).vjp(X)
    np.testing.assert_allclose(pullback(np.ones_like(X))[0], np.exp(X) - 1)


def test_a_captured_parameter_gets_its_gradient():
    weight = torch.ones(4, dtype=torch.float64, requires_grad=True)
    opgen.op(lambda x: ops.squared_error(weight, x[0]))(torch.tensor(X)).sum().backward()
    np.testing.assert_allclose(weight.grad, 2 * (1 - X[0]))


def test_each_call_draws_afresh_in_its_own_mode():
    @opgen.op
    def thrice(x):
        return ops.dropout(x, 0.5), ops.dropout(x, 0.5), ops.dropout(x, 0.5, train=False)

    first, second, third = thrice(x := np.ones(200))
    assert {*first} == {0, 2} and (first != second).any() and (third == 1).all()
    with opgen.config(train=False):
        assert (np.array(thrice(x)) == 1).all()


def test_the_spec_serves_all_shapes_and_params():
    @opgen.op
    def scaled(x: "float[..., d]", *, alpha=0.5):  # noqa: F821
        return ops.softmax(ops.elu(x, alpha), -1)

    assert "opgen.ops.elu(x=x, alpha=alpha)" in scaled.spec
    assert [op.name for op in load_text(scaled.spec)] == ["scaled"]


def test_a_helper_under_jit_works_inside_and_outside():
    helper, x = jax.jit(lambda x: ops.square(x)), jax.numpy.arange(3.0)
    helper(x)
    assert_same(lambda x: helper(x) + 1, x)


def test_a_rotary_embedding_can_be_called():
    q, angle = RNG.normal(size=(2, 1, 3, 4)), RNG.normal(size=(3, 4))
    assert_same(lambda q, a: ops.rope(q, q, a, a + 1), q, angle)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.dropout(x, 0.5, rng=1), "leave out their names"),
        (lambda x: ops.exp(x, out=x + 1), "`out=` cannot be traced"),
        (lambda x: ops.exp.vjp(x)[0], "derivatives"),
        (lambda x: ops.cosine_similarity(x, x[:, :1]), "reduces an array that is broadcast"),
        (lambda x: ops.adamw_(x, x, x, x, 1.0), "would change the caller's array"),
    ],
)
def test_what_no_spec_can_say_is_refused(function, message):
    with pytest.raises(opgen.SpecError, match=message):
        opgen.op(function)(X)
