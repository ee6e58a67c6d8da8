"""Sums of products through cuBLAS, and scatters, on arrays that lie in every way."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.testing.cuda_host import sent

STACKED = (
    "inputs: {x: 'float[b, i, k]', w: 'float[b, k, j]'}\noutputs:\n  y[b, i, j]: sum(x * w, k)"
)
LOOKUP = "inputs: {w: 'float[v, d]', t: 'int[n]'}\noutputs:\n  y[n, d]: w[t, d]"


def whole_numbers(shape, dtype=np.float32):
    """Their products and sums are exact in every type."""
    found = np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)
    return found * (1 - 2j) if np.dtype(dtype).kind == "c" else found


def views(x):
    """Each has the entries of `x`."""
    for order in itertools.permutations(range(x.ndim)):
        yield x.transpose(order).copy().transpose(np.argsort(order))
    for axis in range(x.ndim):
        yield np.flip(np.flip(x, axis).copy(), axis)
        yield np.repeat(x, 3, axis)[(slice(None),) * axis + (slice(1, None, 3),)]


def assert_as_on_numpy(op, arrays, seed):
    with opgen.config(backend="numpy"):
        y, pullback = op.vjp(*arrays)
        expected = [y, *pullback(seed)]
    y, pullback = op.vjp(*map(sent, arrays))
    for found, own in zip([y, *pullback(sent(seed))], expected, strict=True):
        if own is not None:
            assert found.dtype == own.dtype
            assert_array_equal(found.get().astype(complex), own.astype(complex))


@pytest.mark.parametrize("lengths", [(2, 3, 4, 5), (1, 3, 4, 1), (2, 1, 4, 5), (3, 2, 1, 1)])
def test_every_layout_with_a_zero_that_meets_nan(make_op, cupy, lengths):
    b, i, k, j = lengths
    x, w, seed = map(whole_numbers, [(b, i, k), (b, k, j), (b, i, j)])
    w[-1, -1, 0], seed[-1, -1, 0] = np.nan, 0
    op, choices = make_op(STACKED), [list(views(each)) for each in (x, w, seed)]
    for n, turn in itertools.product(range(len(choices[0])), (0, 5)):
        x, w, seed = (each[(n + turn * m) % len(each)] for m, each in enumerate(choices))
        assert_as_on_numpy(op, [x, w], seed)
        out = sent(list(views(seed))[n - turn])
        assert_array_equal(op(sent(x), sent(w), out=out).get(), x @ w)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.complex64])
def test_types(make_op, cupy, dtype):
    x, w, seed = (whole_numbers(shape, dtype) for shape in [(2, 3, 6), (2, 5, 4), (2, 3, 4)])
    assert_as_on_numpy(make_op(STACKED), [x[..., 1:], w], seed)
    w[1, 2, 3], seed[1, :, 3] = np.nan, 0
    gradient = make_op(STACKED).vjp(sent(x[..., 1:]), sent(w))[1](sent(seed))[0].get()
    assert not np.isnan(gradient.astype(complex)).any()


def test_a_gradient_is_summed_over_the_stack_that_its_input_lacks(make_op, cupy):
    op = make_op("inputs: [x, w]\noutputs: {y: x @ w}")
    x, w, seed = map(whole_numbers, [(2, 1, 3, 4), (5, 4, 2), (2, 5, 3, 2)])
    assert_as_on_numpy(op, [x, w], seed)


@pytest.mark.parametrize(("dtype", "copies"), [(np.float32, 0), (np.float16, 1)])
def test_no_factor_is_copied_that_cublas_can_take(make_op, driver, dtype, copies):
    x, w = sent(whole_numbers((2, 4, 3), dtype)).swapaxes(1, 2), sent(np.ones((2, 4, 9), dtype))
    with driver.recording() as events:
        make_op(STACKED)(x, w[..., :5])
    assert len(events) == copies


@pytest.mark.parametrize(("width", "order"), [(1, "C"), (3, "C"), (3, "F"), (32, "C")])
def test_scatters_with_runs_of_every_length(make_op, cupy, width, order):
    rng = np.random.default_rng(0)
    counts = [1, 0, 7, 8, 9, 31, 32, 33, 1100, 2, 0, 64, 1]
    t = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    w, seed = whole_numbers((len(counts), width)), whole_numbers((len(t), width))
    assert_as_on_numpy(make_op(LOOKUP), [w, t], np.asarray(seed, order=order))
    largest = make_op(
        "inputs: {x: 'float[n, d]', t: 'int[n]'}\nlengths: {v: 13}\n"
        "outputs:\n  y[v, d]: max(where(t == v, x, -inf), n)"
    )
    x = np.asarray(rng.normal(size=seed.shape), order=order)
    assert_allclose(largest(sent(x), sent(t)).get(), largest(x, t), rtol=0)
