"""Loops whose last axes are short, as over a batch of small matrices, run along a longer one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.runtime.native import engine

INPUTS = "inputs: {x: 'float[b, n, j, k]', a: 'float[b, n, k]', w: 'float[b, j]'}\n"
FORMULAS = [
    "tanh(x * a) * w",
    "sum(x * a, k) * w",
    "softmax(x * w, j) * a",
    "sum(w * (x - a)**2, (n, j, k))",
    "max(x + a + w, (n, k))",
]
SHAPES = [(2, 5003, 3, 3), (1, 70_001, 2, 2), (3, 700, 2, 9), (2, 64, 7, 5)]


def arrays_of(shape, dtype):
    b, n, j, k = shape
    rng = np.random.default_rng(0)
    return [rng.normal(size=own).astype(dtype) for own in (shape, (b, n, k), (b, j))]


def results(op, arrays, **settings):
    with opgen.config(**settings):
        y, pullback = op.vjp(*arrays)
        return y, *pullback(np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_entry_counts_once(make_op, formula, shape):
    op, arrays = make_op(f"{INPUTS}outputs:\n  y: {formula}"), arrays_of(shape, np.float64)
    found = results(op, arrays, backend="native", threads=3)
    for own, wanted in zip(found, results(op, arrays, backend="numpy"), strict=True):
        assert_allclose(own, wanted, rtol=1e-10, atol=1e-11)
    for own, alone in zip(found, results(op, arrays, backend="native", threads=1), strict=True):
        assert_array_equal(own, alone)


def test_short_sums_of_a_half_type_are_rounded_once(make_op):
    op = make_op("inputs: {x: 'float[n, k]', t: 'float[n]'}\noutputs: {y: x * t}")
    x = np.tile(np.float16([2048, 1, 1]), (2000, 1))
    y, pullback = op.vjp(x, np.ones(2000, np.float16))
    assert_array_equal(pullback(np.ones_like(y))[1], np.float16(2050))


@pytest.mark.parametrize("formula", FORMULAS[:4])
def test_tiles_are_large_and_no_large_output_is_copied_for_each_task(make_op, monkeypatch, formula):
    planned, tile = [], engine.tile
    monkeypatch.setattr(engine, "tile", lambda launch: planned.append(launch) or tile(launch))
    op = make_op(f"{INPUTS}outputs:\n  y: {formula}")
    results(op, arrays_of((1, 4001, 3, 3), np.float64), backend="native")
    large = [launch for launch in planned if launch.size > 4000]
    assert large
    assert all(each.tile_kept * each.tile_reduced >= 256 for each in map(tile, large))
    plain = (write for launch in large if not launch.row_values for write in launch.writes)
    assert not any(write.summed and 4001 in write.layout.shape for write in plain)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(3, 3, 3), (15, 300, 8), (2, 1, 13), (9, 4, 2)]
)
def test_narrow_products_in_which_a_zero_cotangent_wins(make_op, rows, depth, width, dtype):
    op = make_op("""
        inputs: {a: "float[n, i, j]", b: "float[n, j, k]"}
        outputs: {"y[n, i, k]": "sum(a * b, j)"}
    """)
    rng = np.random.default_rng(0)
    shapes = [(5, rows, depth), (5, width, depth), (5, rows, width)]
    a, b, seed = (rng.integers(-9, 9, shape).astype(dtype) for shape in shapes)
    seed[2, -1] = seed[3, :, 0] = 0
    expected = [a @ b.swapaxes(1, 2), seed @ b, a.swapaxes(1, 2) @ seed]
    with opgen.config(backend="native"):
        for right in (b.swapaxes(1, 2), b.swapaxes(1, 2).copy()):
            y, pullback = op.vjp(a, right)
            for found, wanted in zip((y, *pullback(seed)), expected, strict=True):
                assert_array_equal(found, wanted)
        a[2, -1], b[3, 0] = np.nan, np.inf
        for found, wanted in zip(op.vjp(a, b.swapaxes(1, 2))[1](seed), expected[1:], strict=True):
            assert_array_equal(found, wanted)


@pytest.mark.parametrize("shape", [(70, 300, 3), (33, 2, 7), (200, 5, 2)])
def test_a_recurrence_of_few_channels(make_op, shape):
    op = make_op("""
        inputs: {x: "float[b, t, c]", w: "float[c]", g: "float[b, t]"}
        outputs: {"y[b, t, c]": "tanh(w * y[b, t - 1, c] + x * g) - mean(y[b, t - 1, c], c) / 4"}
    """)
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-0.7, 0.7, own) for own in (shape, shape[2:], shape[:2])]
    pairs = (results(op, arrays, backend=name) for name in ("native", "numpy"))
    for own, wanted in zip(*pairs, strict=True):
        assert_allclose(own, wanted, rtol=1e-10, atol=1e-11)


def test_a_wide_window_under_a_cotangent_that_lies_the_other_way(make_op):
    op = make_op("""
        inputs: {x: {type: "float[t, c]", outside: 0}, w: "float[k, c]"}
        outputs: {"y[t, c]": "sum(w * x[t - k, c], k)"}
    """)
    rng = np.random.default_rng(0)
    x, w, seed = (
        rng.integers(-9, 9, own).astype(float) for own in [(900, 40), (19, 40), (40, 900)]
    )
    with opgen.config(backend="native"):
        gx, gw = op.vjp(x, w)[1](seed.T)
    assert_array_equal(gw, [(seed.T[k:] * x[: 900 - k]).sum(0) for k in range(19)])
    assert_array_equal(gx, sum(np.pad(seed.T[k:], ((0, k), (0, 0))) * w[k] for k in range(19)))
