"""The CUDA kernel that holds a plain scan's time loop: its rows, and its local memory."""

import re

import numpy as np
import pytest

import opgen
from opgen.runtime.recurrent import fused
from opgen.testing import cuda_nvrtc

SPEC = """
cell:
  inputs: [h, g, level, x, gain]
  stabilize: false
  outputs:
    h_next: tanh(gain * (h - mean(h, -1)) + x * level)
    g_next: g / 2 + h * prod(1 + x / 64, -1) + min(h + 9, axis=-1) / 9
    level_next: level / 2 + max(x - 9, axis=-1) / 9
rows:
  scan: {cell: cell, over: x, carry: {h: h_next, g: g_next, level: level_next}, emit: g_next}
"""
STEPS = 35


@pytest.fixture(scope="module")
def rows():
    return opgen.compile(SPEC).rows


def arguments_of_rows(width):
    shapes = [(5, width), (5, width), (5, 1), (STEPS, 5, width), (5, 1)]
    return [np.random.default_rng(0).normal(size=shape) for shape in shapes]


def local_bytes(op, arrays, cupy):
    """Of the backward kernel, once its results are known to be NumPy's."""
    op = type(op)(op.record)
    with opgen.config(backend="numpy"):
        expected, pullback = op.vjp(*arrays)
        expected = [*expected, *pullback(expected)]
    found, pullback = op.vjp(*map(cupy.asarray, arrays))
    tolerance = 1000 * np.finfo(arrays[0].dtype).eps
    for actual, wanted in zip([*found, *pullback(found)], expected, strict=True):
        np.testing.assert_allclose(actual.get(), wanted, 0, tolerance * abs(wanted).max())
    prepared = (each for plan in op.core.shared.plans.values() for each in plan.prepared.values())
    (scan,) = (each for each in prepared if isinstance(each, fused._Scan))
    ptx, log = cuda_nvrtc.assemble(scan.backward.code)
    declared = sum(map(int, re.findall(r"\.local [^;]*\[(\d+)\];", ptx)))
    # The assembler adds what it spills.
    return max(declared, *map(int, re.findall(r"(\d+) bytes stack frame", log)))


@pytest.mark.parametrize(
    ("width", "dtype"), [(1, "f8"), (3, "f4"), (32, "f4"), (33, "f8"), (64, "f4"), (64, "f8")]
)
def test_several_states_take_under_a_kilobyte(rows, width, dtype, cupy):
    assert local_bytes(rows, [a.astype(dtype) for a in arguments_of_rows(width)], cupy) < 1024


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_widest_row_of_one_state_takes_under_a_kilobyte(ops, dtype, cupy):
    shapes = [(2, 3, 64), (2, STEPS, 3), (2, STEPS, 64), (2, STEPS, 64), (3, 64)]
    arrays = [np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in shapes]
    assert local_bytes(ops.mamba, arrays, cupy) < 1024


def test_states_that_stay_in_local_memory_are_found(rows, cupy, monkeypatch):
    monkeypatch.setattr(fused, "_MOST_LOCAL_HISTORY", 10**6)
    assert local_bytes(rows, arguments_of_rows(64), cupy) > 1024
