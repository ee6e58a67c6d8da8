"""A compiled time loop takes running sums along its axis, so that their terms are never stored."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.runtime.blocks import calls

INPUTS = "inputs: {q: 'float[t, d]', k: 'float[t, d]', v: 'float[t, e]'}\n"
SPECS = {
    "outer products": "outputs: {'y[t, e]': 'sum(q * cumsum(k * v, t), d)'}",
    "from the end": "outputs: {'y[t, e]': 'sum(q * flip(cumsum(flip(k * v, t), t), t), d)'}",
    "beside a state": """let: {'s[t, d, e]': 's[t - 1, d, e] / 2 + k * v'}
outputs: {'y[t, e]': 'sum(q * s, d) / sum(1 + cumsum(k**2, t), d)'}""",
}


def results(op, arrays, backend):
    with opgen.config(backend=backend):
        y, pullback = op.vjp(*arrays)
        return [y, *pullback(np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype))]


@pytest.mark.parametrize("name", SPECS)
def test_the_loop_gives_what_whole_arrays_give(make_op, monkeypatch, name):
    if name != "from the end":
        monkeypatch.delattr(calls.Block, "_running")
    op, rng = make_op(INPUTS + SPECS[name]), np.random.default_rng(0)
    arrays = [rng.normal(size=(37, n)).astype(np.float32) for n in (33, 33, 70)]
    expected = results(op, [array.astype(float) for array in arrays], "numpy")
    for found, wanted in zip(results(op, arrays, "native"), expected, strict=True):
        assert_allclose(found, wanted, rtol=0, atol=1e-6 * abs(wanted).max())


def test_its_error_does_not_grow_with_the_steps(make_op):
    op, ones = make_op(INPUTS + SPECS["outer products"]), np.ones((20_000, 64), np.float32)
    with opgen.config(backend="native"):
        found = op(ones / 64, ones / 10, ones)
    assert_allclose(found[:, 0], np.arange(1, 20_001) / 10, rtol=3e-7)
