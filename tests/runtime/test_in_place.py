"""Elementwise updates overwrite their inputs in one pass."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opgen

STEP = """
inputs: {w: {const: true}, m: {const: true}, g: {const: true}}
updates: {m: 0.5 * m + sin(g), w: w - m * w}
"""


def stepped(op, backend, w, m, g):
    with opgen.config(backend=backend):
        for _ in range(3):
            assert op(w, m, g) is None
    return w, m


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("size", [5, 100, 70_001])
def test_each_entry_is_updated_once(make_op, size, dtype):
    arrays = np.random.default_rng(0).uniform(size=(3, size)).astype(dtype)
    arrays[2, -1] = 6e4  # The short method of `sin` fails, and its tile is run again.
    strided = np.repeat(arrays, 2, 1)[:, ::2]  # These are filled by a copy.
    expected = stepped(make_op(STEP), "native", *strided)
    assert_array_equal(stepped(make_op(STEP), "native", *arrays), expected)


def test_an_input_that_overlaps_a_target_is_read_first(make_op):
    memory, m = np.linspace(0, 1, 20_001), np.ones(20_000)
    expected = 0.5 + np.sin(memory[:-1])
    with opgen.config(backend="native"):
        make_op(STEP)(*np.ones((3, 20_000)))
        make_op(STEP)(memory[1:], m, memory[:-1])
    np.testing.assert_allclose(m, expected, rtol=1e-15)


@pytest.mark.parametrize("on_tensors", [False, True])
def test_no_array_is_made(make_op, on_tensors):
    arrays = list(np.ones((3, 100_000)))
    if on_tensors:
        arrays = list(map(pytest.importorskip("torch").tensor, arrays))
    stepped(make_op(STEP), "native", *arrays)
    tracemalloc.start()
    w, m = stepped(make_op(STEP), "native", *arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert w[0] == 0 and m[0] > 1.6


def test_autograd_sees_the_write(make_op):
    torch = pytest.importorskip("torch")
    w = torch.ones(100, requires_grad=True)
    loss = (w * w).sum()
    make_op(STEP)(w, torch.ones(100), torch.ones(100))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
