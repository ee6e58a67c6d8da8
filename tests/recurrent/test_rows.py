"""A scan whose steps reduce, with a state narrower than the frame, on every back end."""

import numpy as np
import pytest

import opgen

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
STEPS = 5


@pytest.fixture(scope="module")
def rows():
    return opgen.compile(SPEC).rows


def arguments_of_rows(width):
    shapes = [(5, width), (5, width), (5, 1), (STEPS, 5, width), (5, 1)]
    return [np.random.default_rng(0).normal(size=shape) for shape in shapes]


def by_hand(h, g, level, xs, gain):
    emitted = []
    for x in xs:
        h, g, level = (
            np.tanh(gain * (h - h.mean(-1, keepdims=True)) + x * level),
            g / 2 + h * (1 + x / 64).prod(-1, keepdims=True) + (h + 9).min(-1, keepdims=True) / 9,
            level / 2 + (x - 9).max(-1, keepdims=True) / 9,
        )
        emitted.append(g)
    return h, g, level, np.stack(emitted)


def everything(op, arrays):
    results, pullback = op.vjp(*arrays)
    return [*results, *pullback(results)]


@pytest.mark.parametrize("width", [1, 33])
def test_back_ends_agree(rows, width, cupy):
    arrays = arguments_of_rows(width)
    with opgen.config(backend="numpy"):
        expected = everything(rows, arrays)
    on_gpu = [array.get() for array in everything(rows, list(map(cupy.asarray, arrays)))]
    for found in (by_hand(*arrays), everything(rows, arrays), on_gpu):
        for actual, wanted in zip(found, expected, strict=False):
            np.testing.assert_allclose(actual, wanted, 0, 1e-12 * abs(wanted).max(), strict=True)
