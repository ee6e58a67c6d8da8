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
