"""Generated ops as nodes of the tape."""

import subprocess
import sys
import weakref

import numpy as np
import pytest

import opgen
from opgen import grad, ops, vjp

SPEC = """
polar:
  inputs: [r, angle]
  outputs: {x: r * cos(angle), y: r * sin(angle)}
clipped:
  inputs: [x]
  outputs: {y: x}
  backward: {x: tanh(grad(y)) * x}
scaled:
  inputs: {x: float, by: {type: float, const: true}}
  outputs: {y: x * by}
"""
X = np.array([[0.5, -1.0, 2.0], [-0.25, 1.5, 0.75]])
LABELS = np.array([2, 0])


@pytest.fixture(scope="module")
def own():
    return opgen.compile(SPEC)


def three_orders(function, x):
    found, scalar = [], lambda x: np.sum(np.sin(function(x)))
    for _ in range(3):
        gradient = grad(scalar)
        found.append(gradient(x))
        scalar = lambda x, gradient=gradient: np.sum(gradient(x) * X)  # noqa: E731
    return found


def assert_same(op, written):
    np.testing.assert_allclose(three_orders(op, X), three_orders(written, X), 1e-10, 1e-12)


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


@pytest.mark.parametrize(
    ("op", "written"),
    [
        (lambda x: ops.elu(x, alpha=0.5), lambda x: np.where(x >= 0, x, 0.5 * np.expm1(x))),
        (lambda x: ops.softmax(x), lambda x: np.exp(log_softmax(x))),
        (lambda x: ops.logsumexp(x, 0), lambda x: np.log(np.exp(x).sum(0))),
        (lambda x: ops.multiply(x, x[0]), lambda x: x * x[0]),
        (lambda x: ops.gaussian(x, -x, eps=X), lambda x: x + np.exp(-x / 2) * X),
        (
            lambda x: ops.softmax_cross_entropy(x, LABELS).mean(),
            lambda x: -log_softmax(x)[[0, 1], LABELS].mean(),
        ),
    ],
)
def test_an_op_agrees_with_its_formula_to_third_order(op, written):
    assert_same(op, written)


def test_several_outputs_used_or_not(own):
    assert_same(lambda x: own.polar(x, x[0])[1], lambda x: x * np.sin(x[0]))
    assert_same(lambda x: np.subtract(*own.polar(2.0, x)), lambda x: 2 * (np.cos(x) - np.sin(x)))


def test_a_const_input_gets_no_gradient(own):
    assert grad(lambda x: own.scaled(x, x))(3.0) == 3
    assert grad(lambda x: own.scaled(1.0, x))(3.0) == 0


def test_a_backward_that_is_not_linear_is_differentiated_as_written(own):
    slope = grad(lambda x, w: w * own.clipped(x))
    assert slope(2.0, 0.5) == pytest.approx(2 * np.tanh(0.5))
    assert grad(slope, (0, 1))(2.0, 0.5) == pytest.approx((np.tanh(0.5), 2 / np.cosh(0.5) ** 2))


def test_every_order_sees_the_same_draw():
    def function(x):
        y, mask = ops.dropout(x, 0.5, return_mask=True)
        masks.append(mask)
        return np.sum(y**3)

    masks, x = [], np.linspace(1, 2, 64)
    second = grad(lambda x: grad(function)(x).sum())(x)
    (mask,) = masks
    assert type(mask) is np.ndarray and 0 < np.count_nonzero(mask) < 64
    np.testing.assert_allclose(second, 6 * mask**3 * x)


def test_backward_keeps_the_settings_of_forward():
    with opgen.config(train=False):
        _, pullback = vjp(ops.dropout, X)
    np.testing.assert_array_equal(pullback(X)[0], X)


LINEARIZED = [
    lambda x: np.exp(x),
    lambda x: np.tanh(x) * X / 3 + 1,
    lambda x: 2.0**x,
    lambda x: ops.softmax(x),
    lambda x: ops.gaussian(x, X, rng=1),
    lambda x: ops.zoneout(x, X, rng=1),
    lambda x: ops.layer_normalization(X, X[0], x[0]),
    lambda x: ops.softmax_cross_entropy(x, LABELS),
    lambda x: x.max(0) @ X.T,
]


@pytest.mark.parametrize("function", LINEARIZED)
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_pullback_is_differentiable_in_its_cotangent(function, backend):
    with opgen.config(backend=backend):
        y, pullback = vjp(function, X)
        (tangent,) = vjp(pullback, np.zeros_like(y))[1]((X,))
    expected = (function(X + 1e-6 * X) - function(X - 1e-6 * X)) / 2e-6
    np.testing.assert_allclose(tangent, expected, rtol=1e-6, atol=1e-9)


def test_a_node_keeps_only_what_its_pullback_reads():
    def function(x):
        mean, ln_var, unused = x + 1, x - 1, np.exp(x) * x
        alive = [weakref.ref(traced._value) for traced in (mean, ln_var, unused)]
        y = ops.gaussian(mean, ln_var)
        del mean, ln_var, unused
        assert [reference() is not None for reference in alive] == [False, True, False]
        return y.sum()

    grad(function)(X)
    vjp(function, X)


def test_imports_are_lazy_and_second_order_needs_no_compiler():
    script = """
import sys, numpy as np, opgen
from opgen.ops import elu, softmax
import opgen.autodiff.functions
assert not {"opgen.autodiff.tape", "opgen.frameworks.adapter"} & set(sys.modules)
first = opgen.grad(lambda x: np.sum(softmax(elu(x)) ** 3 / x) + np.max(x @ x.T))
with opgen.config(backend="numpy"):
    assert opgen.grad(lambda x: np.sum(first(x) ** 2))(np.array([[-1.0, 2.0]])).all()
assert not {"sympy", "opgen.compiler"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
