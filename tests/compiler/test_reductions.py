"""Reductions mean what they mean in NumPy, and their derivatives follow."""

import functools
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opgen.ops import lstm

inf, nan = np.inf, np.nan

NUMPY = {
    name: functools.partial(getattr(np, name), keepdims=True)
    for name in ("sum", "mean", "max", "min", "prod")
} | {name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt", "where", "sin")}

FORMULAS = [
    "sum(x * w, axis) / sum(w, axis)",
    "sum(x * w, axis) - sum(x, axis) * mean(w, axis)",
    "x * prod(w, axis) + min(x, axis)",
    "w * log(sum(exp(x / w), axis))",
    "sum(w * exp(x), axis) / sum(exp(x), axis)",
    "exp(x) / sum(exp(x), axis) * w",
    "exp(x) / (1 + sum(exp(x), axis)) * w",
    "log1p(sum(w * exp(x), axis))",
    "log(exp(x) / sum(exp(x), axis)) * w",
    "w * (x - mean(x, axis)) / sqrt(mean((x - mean(x, axis))**2, axis) + 1)",
    "sum(sin(max(x * w, axis=-1)), 0) * x",
    "sum(x, 0) * mean(x * w, axis)",
    "mean(sum(x * w, axis)**2) + prod(x * w)",
]


def directional(function, point, direction, step=1e-6):
    up, down = (
        function(*(p + sign * step * d for p, d in zip(point, direction, strict=True)))
        for sign in (1, -1)
    )
    return (np.asarray(up) - down) / (2 * step)


def inner(a, b):
    return sum(np.sum(p * q) for p, q in zip(a, b, strict=True))


@pytest.mark.parametrize("text", FORMULAS)
def test_values_and_derivatives_match_numpy(formula, backend, text):
    op, rng = formula(text, "x, w"), np.random.default_rng(0)
    shapes = [((2, 3, 4), (2, 3, 4)), ((2, 3, 4), (1, 1, 4)), ((2, 1, 4), (2, 3, 1))]
    for pair, axis in itertools.product(shapes, [-1, 1, (0, 2)] if "axis" in text else [None]):
        params = {"axis": axis} if "axis" in text else {}
        point, v, u = ([rng.uniform(0.5, 1.5, shape) for shape in pair] for _ in range(3))

        def written(x, w, axis=axis):
            return eval(text, NUMPY, {"x": x, "w": w, "axis": axis})

        y, pullback = op.vjp(*point, **params)
        expected = written(*point)
        assert_allclose(y.reshape(expected.shape), expected, rtol=1e-12, atol=1e-15)
        gy = rng.normal(size=y.shape)
        dy = directional(written, point, v).reshape(y.shape)
        assert_allclose(op.jvp(point, v, **params)[1], dy, rtol=1e-6, atol=1e-7)
        assert_allclose(inner(pullback(gy), v), np.sum(gy * dy), rtol=1e-6, atol=1e-7)

        def slope(x, w, params=params, gy=gy, v=v):
            return inner(op.vjp(x, w, **params)[1](gy), v)

        curvature = inner(op.hvp(point, gy, v, **params), u)
        assert_allclose(curvature, directional(slope, point, u), rtol=1e-5, atol=1e-6)


def test_an_output_loses_the_axes_that_it_no_longer_varies_along(formula, backend):
    x = np.ones((2, 3))
    assert formula("2 * sum(x, axis)")(x).shape == (2,)
    assert formula("2 * sum(x, axis)")(x, keepdims=True).shape == (2, 1)
    assert formula("2 * sum(x, axis)")(x, axis=None).shape == ()
    assert formula("x / sum(x, axis)")(x).shape == (2, 3)


@pytest.mark.parametrize("row", [[2, 3, 5], [0, 3, 5], [0, 0, 5], [0, 0, 0]])
def test_products_with_zeros(formula, backend, row):
    op, x = formula("prod(x, axis)"), np.array(row, float)
    assert_array_equal(op.vjp(x)[1](1.0)[0], [math.prod(np.delete(x, i)) for i in range(3)])
    assert_allclose(op.hvp((x,), 1.0, (np.array([1.0, 0, 0]),))[0], [0, x[2], x[1]], atol=1e-14)


def test_a_tie_splits_the_gradient(formula, backend):
    _, pullback = formula("max(x, axis)").vjp(np.array([[1.0, 3, 3], [-inf, -inf, -inf]]))
    assert_allclose(pullback(np.ones(2))[0], [[0, 0.5, 0.5], [1 / 3] * 3])


@pytest.mark.parametrize("how", ["max", "min"])
@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_propagate_nan(formula, backend, how, axis):
    x = np.random.default_rng(0).normal(size=(40, 50)).astype(np.float32)
    x[3, 7], x[20, 49], x[5, 5], x[6, 6] = nan, -nan, inf, -inf
    assert_array_equal(formula(f"{how}(x, axis)")(x, axis), getattr(np, how)(x, axis))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("exp(x) / sum(exp(x), axis)", [0.5, 0.5, 0]),
        ("exp(x) * (1 / sum(exp(x), axis))", [0.5, 0.5, 0]),
        ("exp(x - log(sum(exp(x), axis)))", [0.5, 0.5, 0]),
        ("log(exp(x) / sum(exp(x), axis))", [-math.log(2), -math.log(2), -inf]),
        ("x - log(mean(2 * exp(x), axis))", [-math.log(4 / 3), -math.log(4 / 3), -inf]),
        ("sum(exp(x), axis) / sum(3 * exp(x), axis)", 1 / 3),
    ],
)
@pytest.mark.parametrize("level", [1e6, -1e6])
def test_sums_of_exponentials_are_shifted(formula, backend, text, expected, level):
    y, pullback = formula(text).vjp(np.float32([level, level, -inf]))
    assert_allclose(y, expected, rtol=1e-6)
    assert np.isfinite(pullback(np.ones_like(y))[0]).all()


def test_a_zero_weight_masks_a_huge_exponent(formula, backend):
    op = formula("log(sum(w * exp(x), axis))", "x, w")
    assert_allclose(op(np.float32([500, -300]), np.float32([0, 1])), -300)


def test_log_sum_exp_of_special_rows(formula, backend):
    op = formula("log(sum(exp(x), axis))")
    assert_array_equal(op(np.array([[-inf, -inf], [inf, 0], [nan, 0]])), [-inf, inf, nan])
    assert_array_equal(op(np.empty((2, 0))), [-inf, -inf])


PICK = """
inputs:
  x: float[b, k]
  t: int[b]
outputs:
  y: where(t == -100, 0, pick(x, t, k))
"""


def test_pick_checks_only_the_indices_that_are_used(make_op, backend):
    op, x = make_op(PICK), np.array([[1, nan], [inf, 4.0]])
    y, pullback = op.vjp(x, np.array([0, -100]))
    assert_array_equal(y, [1, 0])
    gx, gt = pullback(np.ones(2))
    assert_array_equal(gx, [[1, 0], [0, 0]])
    assert gt is None
    for bad in (2, -1, 2**40):
        with pytest.raises(IndexError, match=f"f: t has the value {bad}, .* length 2"):
            op(x, np.array([0, bad]))


def test_inputs_align_by_name(make_op, backend):
    op = make_op(
        """
        inputs:
          x: float[batch, channel, ...]
          w: float[channel]
          m: float[channel, batch]
        outputs:
          y: {formula: "x * w + m * size(x, channel)", dtype: x}
        """
    )
    x, w, m = np.ones((2, 3, 4), np.float16), np.float32([1, 2, 3]), np.ones((3, 2)).cumsum(1)
    y, pullback = op.vjp(x, w, m)
    assert y.dtype == np.float16
    assert_array_equal(y, x * w[:, None] + 3 * m.T[:, :, None])
    gx, gw, gm = pullback(x)
    assert (gx.dtype, gw.dtype, gm.dtype) == (x.dtype, w.dtype, m.dtype)
    assert_array_equal(gw, [8, 8, 8])
    assert_array_equal(gm, np.full((3, 2), 12))
    with pytest.raises(ValueError, match=r"f: x of shape \(2, 3, 4\) and w .* length of channel"):
        op(x, w[:1], m)
    with pytest.raises(ValueError, match=r"f: w must have the axes \[channel\]"):
        op(x, m, m)


@pytest.mark.parametrize(
    ("shape", "axis", "message"),
    [
        ((2, 3), 2, "f: axis 2 is out of range for 2 dimensions"),
        ((2, 3), (1, -1), r"f: axis \(1, -1\) repeats"),
        ((2, 0), 1, r"f: the max of an empty row .*\(2, 0\)"),
    ],
)
def test_bad_axes_are_named(formula, shape, axis, message):
    with pytest.raises(ValueError, match=message):
        formula("max(x, axis)")(np.ones(shape), axis)


def test_pick_tells_apart_positions_that_float32_cannot(make_op, backend):
    x = np.zeros((1, 2**24 + 2), np.float32)
    x[0, -2:] = 3, 5
    assert_array_equal(make_op(PICK)(x, np.array([2**24 + 1])), np.float32([5]), strict=True)


def test_an_index_must_not_vary_along_its_axis(make_op, backend):
    op, x = make_op("inputs: {x: float, t: int}\noutputs:\n  y: pick(x, t, -1)"), np.eye(2)
    assert_array_equal(op(x, np.array([[1], [1]])), [0, 1])
    with pytest.raises(ValueError, match=r"f: t of shape \(2,\) varies along the axis"):
        op(x, np.array([1, 1]))


@pytest.mark.parametrize(
    ("text", "values", "slopes"),
    [
        ("log(1 + exp(sum(x, axis)))", [200, math.exp(-40), 0], [1, math.exp(-40), 0]),
        ("1 / (1 + exp(-(max(x, axis=axis) + sum(x, axis)) / 1.5))", [1, math.exp(-40), 0], None),
        ("1 - exp(-exp(sum(x, axis)))", [1, math.exp(-40), 0], [0, math.exp(-40), 0]),
    ],
)
def test_a_function_of_a_reduction_is_stabilised(formula, backend, text, values, slopes):
    y, pullback = formula(text).vjp(np.float32([[100, 100], [-20, -20], [-100, -100]]))
    assert_allclose(y, values, rtol=1e-5)
    expected = slopes or [0, math.exp(-40), 0]
    assert_allclose(pullback(np.ones_like(y))[0], np.c_[expected, expected], rtol=1e-5)


def test_a_tie_is_found_among_rewritten_terms(formula, backend):
    op = formula("max(log(1 + exp(x - mean(x, axis))), axis=axis)")
    y, pullback = op.vjp(np.float32([300, 300, 0, -200]))
    assert y == 200
    assert_allclose(pullback(np.float32(1))[0], [0.25, 0.25, -0.25, -0.25])


def test_the_gradient_of_a_closed_gate_is_not_nan(backend):
    (_, h), pullback = lstm.vjp(np.float32([[1]]), np.float32([[0, 0, 0, -200]]))
    assert_array_equal(pullback((np.ones_like(h), np.ones_like(h)))[1], [[0.5, 0, 0.25, 0]])


def test_a_root_of_a_sum_does_not_cancel(formula, backend):
    op = formula("sqrt(1 + sum(x**2, axis)) - 1")
    assert_allclose(op(np.float32([3e-5, 4e-5])), 1.25e-9, rtol=1e-6)


def test_an_output_is_not_reused_for_a_term_with_fewer_axes(make_op, backend):
    op = make_op(
        """
        inputs: {x: "float[b, k]", w: "float[b]"}
        stabilize: false
        outputs: {y: cbrt(w), z: "sum(w * exp(cbrt(w)), b)**2"}
        """
    )
    (y, z), pullback = op.vjp(np.ones((2, 3)), np.float64([1, 8]))
    e, total = np.e, np.e + 8 * np.e**2
    expected = 3 * 2 * total * np.array([e * 4 / 3, e**2 * 5 / 3])
    assert_allclose(pullback((0 * y, np.ones_like(z)))[1], expected)


def test_the_second_derivative_of_a_product_does_not_cancel_at_a_small_entry(formula, backend):
    x, t = np.float32([1e-7, 3, 5]), np.float32([1, 2, 4])
    (found,) = formula("prod(x, axis)").hvp((x,), np.float32(1), (t,))
    assert_allclose(found, [2 * 5 + 4 * 3, 5 + 4e-7, 3 + 2e-7], rtol=1e-6)


def test_a_zero_cotangent_wins_against_a_weight_taken_out_of_a_sum(formula, backend):
    op = formula("min(x, axis=axis) * exp(x) / (1 + sum(exp(x), axis))")
    assert_array_equal(op.vjp(np.float64([-inf, 1]))[1](np.zeros(2))[0], [0, 0])


@pytest.mark.parametrize("how", ["sum", "mean", "max", "prod"])
def test_an_input_broadcast_along_an_empty_axis_keeps_its_entry(formula, backend, how):
    op = formula(f"{how}(w, axis)**2 + sum(x * w, axis)", "x, w")
    x, w = np.ones((2, 0)), np.float64([[2], [3]])
    y, pullback = op.vjp(x, w)
    assert_array_equal(y, [4, 9])
    gx, gw = pullback(np.ones(2))
    assert gx.shape == (2, 0)
    assert_array_equal(gw, [[4], [6]])
    assert_array_equal(op.hvp((x, w), np.ones(2), (x, np.ones_like(w)))[1], [[2], [2]])


def test_a_broadcast_input_beside_an_empty_slice(formula, backend):
    op = formula("sum((x - w)[..., :-1, :]) + sum(w)", "x, w")
    assert op(np.ones((1, 4)), np.arange(4.0)) == 6


def test_a_declared_gradient_of_an_output_that_reduces_a_constant(make_op, backend):
    op = make_op("{inputs: [x], outputs: {y: 'mean(0.5, 0)'}, backward: {x: grad(y) * x}}")
    y, pullback = op.vjp(np.float64([[1, 2], [3, 4]]))
    assert_array_equal(y, [0.5, 0.5])
    assert_array_equal(pullback(np.float64([1, 10]))[0], [[1, 20], [3, 40]])


def test_a_declared_gradient_varies_along_a_reduced_axis_that_its_output_lacks(make_op, backend):
    op = make_op("{inputs: [x, v], outputs: {y: 'x / sum(x, -1)'}, backward: {x: grad(y) * v}}")
    y, pullback = op.vjp(np.float64([[2], [5]]), np.float64([1, 2, 4]))
    assert_array_equal(y, [[1], [1]])
    assert_array_equal(pullback(np.float64([[1], [10]]))[0], [[7], [70]])


def test_a_product_stays_in_range_where_its_running_value_does(formula, backend):
    op = formula("prod(x, axis)")
    assert op(np.tile([2.0**40, 2.0**-40], 1000)) == 1
    assert op(np.r_[-inf, np.full(3000, 2.0**-40)]) == -inf
    assert op(np.r_[-inf, np.full(300_000, 0.5)]) == -inf


def test_a_scalar_gradient_summed_over_many_short_rows(make_op, backend):
    op = make_op(
        """
        inputs: {x: "float[..., k]", w: "float[]", v: "float[...]"}
        outputs: {y: x * w + v}
        """
    )
    x = np.full((40000, 2), 0.1)
    gw = op.vjp(x, np.float64(1), np.ones(40000))[1](np.ones_like(x))[1]
    assert_allclose(gw, math.fsum(x.flat), rtol=2e-15)


def test_an_empty_batch_compiles_nothing_again(formula, backend, monkeypatch):
    op = formula("sum((x - w)**2, 0)", "x, w")
    monkeypatch.setattr(op.core.library, "_derive", None)
    y, pullback = op.vjp(np.ones((0, 3)), np.ones(3))
    assert y.tolist() == pullback(np.ones(3))[1].tolist() == [0, 0, 0]
