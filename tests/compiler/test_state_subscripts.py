"""Recurrences that read their state along another axis, as `h[t - 1, i]` does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.runtime.arrays import steps

INPUTS = 'inputs: {x: "float[b, t, j]", w: "float[i, j]"}\n'
CELLS = {
    "plain": 'outputs: {"h[b, t, j]": "tanh(x + sum(h[b, t - 1, i] * w, i))"}',
    "gated": """let:
  z[b, t, j]: sigmoid(x + sum(h[b, t - 1, i] * w, i))
  r[b, t, j]: z * h[b, t - 1, j]
  h[b, t, j]: r + tanh(x - sum(r[b, t, i] * w, i))
outputs: {"y[b, t, i]": "h[b, t, i]"}""",
}


def results(op, arrays, backend):
    with opgen.config(backend=backend):
        y, pullback = op.vjp(*arrays)
        return [y, *pullback(np.random.default_rng(1).normal(size=y.shape))]


@pytest.mark.parametrize("name", CELLS)
def test_an_axis_of_the_same_length_runs_in_the_compiled_loop(make_op, monkeypatch, name):
    op, rng = make_op(INPUTS + CELLS[name]), np.random.default_rng(0)
    in_python, prepared = [], steps.stepper
    monkeypatch.setattr(steps, "stepper", lambda *a: in_python.append(1) or prepared(*a))
    for length in (5, 3):
        arrays = rng.normal(size=(2, 4, 5)), rng.normal(size=(length, 5))
        pairs = zip(results(op, arrays, "native"), results(op, arrays, "numpy"), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, rtol=1e-11, strict=True)
        assert bool(in_python) == (length != 5)


def test_backward_keeps_the_states_of_a_chain(make_op):
    op = make_op(INPUTS + 'outputs: {"a[b, t, j]": "x + logsumexp(a[b, t - 1, i] + w, i)"}')
    assert [getattr(step, "how", "") for step in op.record.variants[0].vjp.steps].count("scan") == 1


def test_the_folds_that_a_step_keeps_give_its_gradients(make_op, run):
    op = make_op(INPUTS + 'outputs: {"a[b, t, j]": "x + logsumexp(a[b, t - 1, j] * w, i)"}')
    x, w = np.random.default_rng(0).normal(size=(2, 3, 4)), np.linspace(-1, 1, 20).reshape(5, 4)

    def total(x, w):
        states = [0 * x[:, 0]]
        for now in x.swapaxes(0, 1):
            states.append(now + np.log(np.exp(states[-1][:, None] * w).sum(1)))
        return np.sum(states)

    y, gx, gw = run(op, [x, w], 1)
    assert_allclose(y.sum(), total(x, w))
    assert_allclose((gx * x).sum(), total(x + 1e-20j * x, w).imag * 1e20)
    assert_allclose(gw.sum(), total(x + 0j, w + 1e-20j).imag * 1e20)
