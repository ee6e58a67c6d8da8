"""Large passes keep their rows in registers. Here every pass counts as large."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opgen import ops
from opgen.runtime.cuda import turns
from opgen.runtime.cuda.passes import schedule
from tests.cuda import audit
from tests.cuda.test_rows import BACKWARD, SOFTMAX, huge, reduce_rows, values, whole_numbers

SHAPES = [(5, 4), (70, 24), (9, 768), (3, 1000), (2, 8000), (5, 197), (2, 4099)]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(turns, "_LEAST_ENTRIES", 1)


def shifted(array):
    """The same entries, where no pack is aligned."""
    copy = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("shape", SHAPES)
def test_sweeps(engine, case, small, shape):
    x, writes = values(*shape), {"y": shape, "lse": (shape[0], 1)}
    made = case(SOFTMAX, {"x": x}, writes, (1,))
    assert [bool(loop.turns) for loop in schedule(made.launch).passes] == [True]
    (y, lse), total = made.run(engine), np.exp(x.astype("f8")).sum(1, keepdims=True)
    assert_allclose(y, np.exp(x.astype("f8")) / total, rtol=2e-6)
    assert_allclose(lse, np.log(total), rtol=1e-6, atol=1e-6)
    for copy in (shifted(x), np.repeat(x, 2, 1)[:, ::2], np.pad(x, [(0, 0), (0, 1)])[:, :-1]):
        assert_array_equal(case(SOFTMAX, {"x": copy}, writes, (1,)).run(engine)[0], y)


@pytest.mark.parametrize(("compute", "lanes"), [("f4", 1024), ("f8", 512)])
def test_a_longer_row_gets_a_large_block(engine, case, small, compute, lanes):
    x = values(2, 9001)
    made = case(SOFTMAX, {"x": x}, {"y": x.shape}, (1,), compute=compute)
    assert [loop.lanes for loop in schedule(made.launch).passes] == [lanes]
    exact = np.exp(x.astype("f8"))
    assert_allclose(made.run(engine)[0], exact / exact.sum(1, keepdims=True), rtol=2e-6)
    assert compute == "f8" or audit.faults([made.launch]) == []


@pytest.mark.parametrize("shape", [(1 + 4 * 64, 8), (7, 132), (6, 131), (3, 2400)])
def test_weights_gradients_are_summed_in_the_same_pass(engine, case, small, shape):
    g, w, k = whole_numbers(*shape), whole_numbers(shape[1]), whole_numbers(shape[0], 1)
    writes = {"gx": shape, "gw": w.shape, "gb": w.shape, "gk": (1, 1)}
    made = case(BACKWARD, {"g": g, "w": w, "k_row": k}, writes, (1,))
    first = schedule(made.launch).passes[0]
    assert [each.name for each in first.accesses if each.role == "columns"] == ["gw", "gb"]
    t = (g * w).sum(1, keepdims=True)
    expected = g * w - t * k, (g * t * k).sum(0), g.sum(0), 2 * t.sum(keepdims=True)
    for found, exact in zip(made.run(engine), expected, strict=True):
        assert_array_equal(found, exact)


@pytest.mark.parametrize("shape", [(9, 40), (2, 20_000), (3, 10_001)])
def test_elementwise_rows(engine, case, small, shape):
    x, a, b = values(*shape), values(shape[0], 1), values(shape[1])
    made = case(["y = a * x + b"], {"x": x, "a": a, "b": b}, {"y": shape})
    assert schedule(made.launch).passes[0].turns
    assert_array_equal(made.run(engine)[0], a * x + b)


def test_what_lies_past_a_row_counts_for_nothing(engine, case, small):
    x = np.ones((4, 100), "f4")
    x[0, 0], x[1, 0], x[2, -1], x[3, :2] = 2, -np.inf, np.nan, (3e38, 3e38)
    x[3, 2] = 0
    with np.errstate(all="ignore"):
        expected = np.stack([x.sum(1), x.max(1), x.min(1), x.astype("f8").prod(1)], axis=1)
    assert_array_equal(reduce_rows(engine, case, x), expected)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (ml_dtypes.bfloat16, 2**-8)])
def test_a_shipped_op(cupy, small, dtype, rtol):
    arrays = [values(*shape).astype(dtype) for shape in [(11, 72), (72,), (72,)]]
    op = type(ops.layer_normalization)(ops.layer_normalization.record)
    y, pullback = op.vjp(*map(cupy.asarray, arrays))
    exact, pull = op.vjp(*(array.astype("f8") for array in arrays))
    found = [y, *pullback(cupy.asarray(arrays[0]))]
    for ours, expected in zip(found, [exact, *pull(arrays[0].astype("f8"))], strict=True):
        assert_allclose(ours.get().astype("f8"), expected, rtol=rtol, atol=1e-5)


@pytest.mark.parametrize("length", [1024, 4096])
def test_a_large_pass_needs_no_local_memory(cupy, case, length):
    reads = {"g": huge(2**14, length), "w": huge(length), "k_row": huge(2**14, 1)}
    backward = case(BACKWARD, reads, {"gx": reads["g"], "gw": (length,)}, (1,)).launch
    forward = case(SOFTMAX, {"x": reads["g"]}, {"y": reads["g"]}, (1,)).launch
    assert all(schedule(launch).passes[0].turns for launch in (forward, backward))
    assert audit.faults([forward, backward]) == []
