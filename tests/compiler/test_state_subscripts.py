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
CHAINS = {
    "forward": INPUTS + 'outputs: {"a[b, t, j]": "x + logsumexp(a[b, t - 1, i] + w, i)"}',
    "best path, backwards and masked": INPUTS
    + """let:
  a[b, t, j]: where(x[b, t, 0] > -1, x + max(a[b, t + 1, i] + w[j, i], i), a[b, t + 1, j])
outputs: {"y[b]": "max(a[b, 0, j], j)"}""",
    "scaled, with moves that change": INPUTS
    + """initial: {a: 1}
let:
  u[b, t, j]: sum(a[b, t - 1, i] * exp(w * sin(x)), i)
  a[b, t, j]: u / sum(u, j)
outputs: {"y[b]": "sum(log(sum(u, j)), t)"}""",
}
DELTA_RULE = """
inputs: {k: "float[t, d]", v: "float[t, e]"}
let:
  faded[t, d, e]: s[t - 1, d, e] / 2
  s[t, d, e]: faded + k * (v - %s)
outputs: {"y[t, e]": "sum(s, d)"}
"""


def results(op, arrays, backend):
    with opgen.config(backend=backend):
        y, pullback = op.vjp(*arrays)
        return [y, *pullback(np.random.default_rng(1).normal(size=y.shape))]


@pytest.fixture
def in_python(monkeypatch):
    """Has an entry for each time loop that is not compiled."""
    found, prepared = [], steps.stepper
    monkeypatch.setattr(steps, "stepper", lambda *a: found.append(1) or prepared(*a))
    return found


@pytest.mark.parametrize("name", CELLS)
def test_an_axis_of_the_same_length_runs_in_the_compiled_loop(make_op, in_python, name):
    op, rng = make_op(INPUTS + CELLS[name]), np.random.default_rng(0)
    for length in (5, 3):
        arrays = rng.normal(size=(2, 4, 5)), rng.normal(size=(length, 5))
        pairs = zip(results(op, arrays, "native"), results(op, arrays, "numpy"), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, rtol=1e-11, strict=True)
        assert bool(in_python) == (length != 5)


@pytest.mark.parametrize("name", CHAINS)
def test_so_does_a_step_over_pairs_of_states(make_op, in_python, name):
    op, rng = make_op(CHAINS[name]), np.random.default_rng(0)
    for batch, length, states in [(3, 7, 5), (1, 2, 2), (2, 4, 70), (2, 3, 1)]:
        x, w = rng.normal(size=(length, batch, states)), rng.normal(size=(states, states))
        for own in ((x.swapaxes(0, 1), w), (x.swapaxes(0, 1).copy(), w.T)):
            pairs = zip(results(op, own, "native"), results(op, own, "numpy"), strict=True)
            for found, expected in pairs:
                assert_allclose(found, expected, rtol=1e-10, atol=1e-13, strict=True)
        assert states == 1 or not in_python


def test_a_name_that_is_only_summed_over_costs_nothing(make_op, in_python):
    op = make_op(DELTA_RULE % "sum(faded[t, c, e] * k[t, c], c)")
    plain, rng = make_op(DELTA_RULE % "sum(faded * k, d)"), np.random.default_rng(0)
    arrays = rng.normal(size=(6, 4)), rng.normal(size=(6, 3))
    pairs = zip(results(op, arrays, "native"), results(plain, arrays, "numpy"), strict=True)
    for found, expected in pairs:
        assert_allclose(found, expected, rtol=1e-11, strict=True)
    assert not in_python


@pytest.mark.parametrize(
    ("term", "weights"), [("c", lambda k: np.arange(4)), ("k", lambda k: k[:, None])]
)
def test_it_stays_where_the_term_reads_both_names(make_op, term, weights):
    op, rng = make_op(DELTA_RULE % f"sum(faded[t, c, e] * {term}, c)"), np.random.default_rng(0)
    k, v, s = rng.normal(size=(6, 4)), rng.normal(size=(6, 3)), np.zeros((4, 3))
    for key, value in zip(k, v, strict=True):
        s = s / 2 + key[:, None] * (value - (np.ones(4) * weights(key)) @ s / 2)
    assert_allclose(op(k, v)[-1], s.sum(0))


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
