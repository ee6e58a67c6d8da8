"""Short rows that one thread takes, and offsets of 64 bits. Here every pass counts as large."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from benchmarks.kernels import worker
from benchmarks.kernels.cases import arguments
from opgen.runtime.cuda import engine as engines
from opgen.runtime.cuda import tiling
from opgen.runtime.cuda.instances import instance_of
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.engines import load
from tests.cuda.test_rows import SOFTMAX, values

KERNELS = ["causal_conv1d", "depthwise_conv2d", "max_pool", "embedding_bag", "rotate"]
KERNELS += ["gaussian_sum"]


@pytest.fixture
def instances(cupy, monkeypatch):
    found = []

    def noting(loop):
        found.append((instance := instance_of(loop)).expression)
        return instance

    monkeypatch.setattr(engines, "instance_of", noting)
    return found


@pytest.mark.parametrize(
    ("limit", "value", "mark"),
    [("_FEWEST_WINDOWS", 1, r"int, og_window<>"), ("MOST_IN_32_BITS", 0, "og_int, og_window")],
)
@pytest.mark.parametrize("name", KERNELS)
def test_kernels(cupy, monkeypatch, instances, name, limit, value, mark):
    monkeypatch.setattr(tiling, limit, value)
    op, arrays = worker.op_named(name), [x for x, _ in arguments(name, longest=5)]
    with opgen.config(backend="numpy"):
        y, pullback = op.vjp(*arrays)
        expected = [y, *pullback(seed := np.cos(y))]
    y, pullback = op.vjp(*map(cupy.asarray, arrays))
    for found, own in zip([y, *pullback(cupy.asarray(seed))], expected, strict=True):
        if own is not None:
            assert_allclose(found.get(), own, rtol=0, atol=2e-6 * abs(own).max())
    assert any((mark in each) == (value == 0) for each in instances)


@pytest.mark.parametrize("name", [*KERNELS, "rope", "causal_attention", "long_conv1d"])
def test_a_kernel_for_one_shape_gives_the_same_bits(cupy, monkeypatch, instances, name):
    monkeypatch.setattr(tiling, "_FEWEST_WINDOWS", 1)
    arrays, found = [cupy.asarray(x) for x, _ in arguments(name, longest=6)], []
    for least in (2**20, 1):
        monkeypatch.setattr(tiling, "_LEAST_FIXED", least)
        y, pullback = worker.op_named(name).vjp(*arrays)
        found.append([x.get() for x in (y, *pullback(y)) if x is not None])
        assert all("og_fixed<>" in each for each in instances) == (least > 1)
    for general, fixed in zip(*found, strict=True):
        assert_array_equal(fixed, general)


def test_only_the_first_shapes_get_kernels_of_their_own(make_op, cupy, monkeypatch):
    monkeypatch.setattr(tiling, "_LEAST_FIXED", 1)
    op = make_op("inputs: {x: 'float[n, d]'}\noutputs: {y: 'sum(x * x * 7, d)'}")
    kernels, counts = load("cupy")._kernels, []
    for rows in range(2, 10):
        assert_array_equal(op(cupy.ones((rows, 8))).get(), [56] * rows)
        counts.append(len(kernels))
    assert np.diff(counts).tolist() == [1, 1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("length", [1027, 1500])
def test_sums_across_rows_that_end_between_a_threads_turns(make_op, cupy, instances, length):
    op = make_op("""
        inputs: {x: {type: 'float[t]', outside: 0}, w: 'float[k]', b: 'float[]'}
        outputs:
          y[t]: (b + sum(w * x[t - k], k))**2
    """)
    arrays = np.arange(length) % 7.0, np.array([1.0, -2, 3]), np.array(2.0)
    seed = np.arange(length) % 3.0 + 1
    with opgen.config(backend="numpy"):
        expected = op.vjp(*arrays)[1](seed)
    found = op.vjp(*map(cupy.asarray, arrays))[1](cupy.asarray(seed))
    for own, wanted in zip(found, expected, strict=True):
        assert_array_equal(own.get(), wanted)
    assert any("false, 4, false" in each for each in instances)


@pytest.mark.parametrize("length", [1, 3, 5, 15])
def test_a_window_has_several_sweeps_and_spare_threads(engine, case, monkeypatch, length):
    monkeypatch.setattr(tiling, "_FEWEST_WINDOWS", 1)
    x = values(33, length + 1)[:, 1:]
    made = case(SOFTMAX, {"x": x}, {"y": x.shape}, (1,))
    assert [loop.is_window for loop in schedule(made.launch).passes] == [length > 1]
    exact = np.exp(x.astype("f8"))
    assert_allclose(made.run(engine)[0], exact / exact.sum(1, keepdims=True), rtol=2e-6)


def test_an_index_beyond_32_bits_is_outside(make_op, cupy):
    op = make_op("""
        inputs: {x: {type: 'float[i]', outside: 0}, at: 'int[n]'}
        outputs:
          y[n]: x[at + 1]
    """)
    at = cupy.asarray([0, 2**32, -(2**32), 2**31, -(2**31) - 1, 2**62])
    assert_array_equal(op(cupy.asarray([5.0, 7]), at).get(), [7, 0, 0, 0, 0, 0])
