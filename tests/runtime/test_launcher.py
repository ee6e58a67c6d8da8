"""The native launcher against the NumPy back end, over layouts, dtypes and thread counts."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.runtime.arguments import named_dtype
from opgen.runtime.native import tiling

EXTENTS = [0, 1, 2, 3, 15, 16, 17, 33, 64, 65, 130, 700, 2049, 4097, 70001]
FORMULAS = [
    "x * w + sin(w)",
    "w * exp(x) / sum(exp(x), axis)",
    "w * (x - mean(x, axis)) / sqrt(mean((x - mean(x, axis))**2, axis) + 1)",
    "max(x + w, axis) - min(x, axis)",
]


def laid_out(rng, shape, layout):
    values = rng.uniform(0.5, 1.5, shape)
    if layout == "fortran":
        return values.copy("F")
    if layout == "strided" and shape:
        return np.repeat(values, 2, -1)[..., ::-2]
    if layout == "unaligned":
        array = np.ndarray(shape, np.float64, bytearray(values.nbytes + 1), offset=1)
        array[...] = values
        return array
    return values


@st.composite
def cases(draw):
    shape = draw(st.lists(st.sampled_from(EXTENTS), min_size=1, max_size=4))
    while np.prod(shape, dtype=float) > 300_000:
        shape.remove(min(extent for extent in shape if extent > 1))
    small = [draw(st.sampled_from([1, extent])) for extent in shape]
    axis = draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))
    layouts = [draw(st.sampled_from(["c", "c", "fortran", "strided", "unaligned"])) for _ in "xwg"]
    return tuple(shape), tuple(small[draw(st.integers(0, len(shape))) :]), tuple(axis), layouts


@pytest.mark.parametrize("text", FORMULAS)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(case=cases())
def test_any_layout_matches_numpy_and_has_the_same_bits_on_any_threads(formula, text, case):
    shape, small, axis, layouts = case
    if "max" in text and 0 in shape:
        return
    op, params = formula(text, "x, w"), {"axis": axis} if "axis" in text else {}

    def results(**config):
        rng = np.random.default_rng(0)
        with opgen.config(**config):
            y, pullback = op.vjp(*map(laid_out, [rng] * 2, [shape, small], layouts), **params)
            return [y, *pullback(laid_out(rng, y.shape, layouts[2]))]

    one, many = results(backend="native", threads=1), results(backend="native", threads=5)
    for single, threaded, expected in zip(one, many, results(backend="numpy"), strict=True):
        assert_array_equal(single, threaded, strict=True)
        assert_allclose(single, expected, rtol=1e-10, atol=1e-9, strict=True)


@pytest.mark.parametrize("axis", [None, 0])
def test_a_long_float32_sum_keeps_its_digits(formula, backend, axis):
    x = np.broadcast_to(np.float32([0.1, 0.3] * 50), (10**6, 100))
    exact = x[0].astype(float) * 10**6
    total = formula("sum(x, axis)")(x, axis)
    assert_allclose(total, exact.sum() if axis is None else exact, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_value_is_read_and_rounded_as_numpy_does(formula, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with opgen.config(backend="native"), np.errstate(all="ignore"):
        for factor in (1, 1.5, 0.3, 700):
            w = np.asarray(factor, dtype)
            expected = (x.astype(np.float32) * np.float32(w)).astype(dtype)
            actual = formula("x * w", "x, w")(x, w)
            assert actual.dtype == dtype
            assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


def test_float64_is_rounded_to_half_once(make_op, backend):
    op = make_op("inputs: [x]\noutputs:\n  y: {formula: x, dtype: float16}")
    just_over_a_tie = 1 + 2.0**-11 + 2.0**-40
    assert op(np.array([just_over_a_tie])) == np.float16(1 + 2.0**-10)


@pytest.mark.parametrize("dtype", "bBhHiIqQ")
def test_every_int_dtype_is_read(make_op, backend, dtype):
    op = make_op("inputs: {x: float, n: int}\noutputs:\n  y: x * (n - 101)")
    assert_array_equal(op(np.float32(2), np.array([0, 100], dtype)), np.float32([-202, -2]))


def test_draws_do_not_depend_on_layout_threads_or_back_end(make_op):
    op = make_op("inputs: [x]\nrandom: {u: uniform}\noutputs:\n  y: u + x + sum(x, 0)")
    x = np.zeros((300, 211), np.float32)
    with opgen.config(backend="numpy"):
        expected = op(x, rng=3)
    for array, threads in [(x, 1), (x, 3), (x.copy("F"), 2)]:
        with opgen.config(backend="native", threads=threads):
            y, u = op(array, rng=3, return_u=True)
        assert_array_equal(y, expected)
        assert_array_equal(u, expected)


@pytest.mark.parametrize("shape", [(8200, 1024), (8400, 1003), (1, 2**23 + 70)])
@pytest.mark.parametrize("text", FORMULAS[:2])
def test_outputs_that_go_past_the_caches_have_the_same_bits(formula, monkeypatch, text, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    room = np.zeros(x.size + 3, np.float32)

    def results(op):
        with opgen.config(backend="native"):
            y, pullback = op.vjp(x, x[0], wrt="x")
            unaligned = op(x, x[0], out=room[1:-2].reshape(shape)).copy()
            return y, pullback(x)[0], unaligned

    op = formula(text, "x, w")
    streamed = results(op)
    monkeypatch.setattr(tiling, "_BEYOND_CACHE", np.inf)
    for ours, plain in zip(streamed, results(type(op)(op.record)), strict=True):
        assert np.array_equal(ours, plain)
    assert room[0] == room[-2] == 0


@pytest.mark.parametrize("shape", [(40_000, 3, 17), (200_000, 16, 1)])
def test_a_float64_sum_of_many_short_lines_keeps_its_digits(formula, shape):
    x = np.full(shape, 0.1)[:, :, :16]
    axis = None if shape[-1] > 1 else 0
    with opgen.config(backend="native"):
        total = formula("sum(x, axis)")(x, axis=axis)
    assert_allclose(total, x.size // total.size / 10, rtol=8 * np.finfo(float).eps)


def test_a_long_float64_sum_keeps_infinities(formula):
    x = np.ones((5000, 3, 17))
    x[0, 0, 0] = np.inf
    with opgen.config(backend="native"):
        assert formula("sum(x, axis)")(x[:, :, :16], axis=None) == np.inf


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 300), (4, 4), (5, 7), (1001, 10), (10, 1001), (131, 259)])
def test_arrays_that_lie_across_each_other(formula, dtype, shape):
    x, w = np.random.default_rng(0).integers(-9, 9, (2, *shape)).astype(dtype)
    with opgen.config(backend="native"):
        for a, b, out in itertools.product("CF", repeat=3):
            y = formula("x - w", "x, w")(x.copy(a), w.copy(b), out=np.empty_like(x, order=out))
            assert_array_equal(y, x - w)
            y = formula("x - max(w, axis)", "x, w")(x.copy(a), w.copy(b), out=y)
            assert_array_equal(y, x - w.max(1, keepdims=True))


@pytest.mark.parametrize("text", ["x + w", "x - max(x, (0, 2)) + w"])
@pytest.mark.parametrize("shape", [(32_769, 1, 2), (32_769, 3, 7)])
def test_the_float64_gradient_of_a_short_row_keeps_its_digits(formula, text, shape):
    x = np.full(shape, 0.1)
    with opgen.config(backend="native"):
        _, gradient = formula(text, "x, w").vjp(x, x[0, 0])[1](x)
    assert_allclose(gradient, 3276.9 * shape[1], rtol=16 * np.finfo(float).eps)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(3, 64), (40, 100), (2, 5000), (1, 70_001)])
@pytest.mark.parametrize("text", ["x * exp(w)", "exp(x) / sum(exp(x), axis) * w"])
def test_loops_that_convert_half_types_round_once(formula, text, shape, dtype):
    dtype, rng = named_dtype(dtype), np.random.default_rng(0)
    op = formula(text, "x, w")
    x, w, g = (rng.standard_normal(shape).astype(dtype) for _ in range(3))
    misaligned = np.ndarray(shape, dtype, np.zeros(x.nbytes + 1, np.uint8), offset=1)
    misaligned[...] = x
    y, pullback = op.vjp(misaligned, w)
    wide, wide_pullback = op.vjp(np.float32(x), np.float32(w))
    for found, expected in zip(
        (y, *pullback(g)), (wide, *wide_pullback(np.float32(g))), strict=True
    ):
        assert found.tobytes() == expected.astype(dtype).tobytes()


@pytest.mark.parametrize("shape", [(70, 1000), (33, 9000), (5, 20_000), (3, 45, 300)])
@pytest.mark.parametrize("text", ["x * w", "(x - mean(x, axis)) * w", "sin(x) * w"])
def test_a_gradient_summed_over_several_tiles_counts_each_row_once(formula, text, shape):
    rng = np.random.default_rng(0)
    x, g = np.float32(rng.standard_normal((2, *shape)))
    x[-1, ..., 0] = 2**20 if "sin" in text else 1  # It makes the loop run twice.
    op, w = formula(text, "x, w"), np.ones(shape[-1], np.float32)
    y, pullback = op.vjp(x, w)
    expected = (np.float64(y) * g).reshape(-1, shape[-1]).sum(0)
    assert_allclose(pullback(g)[1], expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("how", ["sum", "max", "min"])
@pytest.mark.parametrize("length", [16, 64])
def test_short_rows_reduce_together_as_they_do_alone(formula, how, length):
    x = np.random.default_rng(0).standard_normal((50, length)).astype(np.float32)
    x[1], x[2, 3], x[3, 5], x[4, 7], x[5, 0] = -abs(x[1]), np.nan, -np.nan, np.inf, -np.inf
    op = formula(f"{how}(x, axis)")
    assert_array_equal(op(x), [op(row) for row in x])
    assert_allclose(op(x), getattr(np, how)(x, -1), atol=1e-5)
