"""Reductions by segments run as scatters, and give what every pair of entry and segment would."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

inf, nan = np.inf, np.nan
INPUTS = 'inputs: {x: "float[m, h]", w: "float[v, h]", t: "int[m]"}\n'
LETS = {"z": "sum(where(t == v, exp(x), 0), m)", "c": "sum((t == v) * exp(x * w), m)"}
FORMULAS = {
    "max": "y[v, h]: max(where(t == v, x, -inf), m) * w",
    "min": "y[v, h]: min(where(t != v, inf, x * w), m)",
    "floored": "y[v, h]: max(where((t == v) & (x < 1), x, 0.25), m) + w",
    "logsumexp": "y[v, h]: logsumexp(where(t == v, x + w, -inf), m)",
    "share": "y[m, h]: exp(x) / z[t, h] * w[t, h]",
    "log share": "y[m, h]: x - log(c[t, h])",
    "attention": "y[v, h]: sum(softmax(where(t == v, sum(x * w, h), -inf), m) * x, m)",
    "deviations": "y[v, h]: sum(where(t == v, (x - w)**2, 0), m)",
}


def spec(output, test="t"):
    """With `abs(t)`, a float, for the index, the compiler visits every pair."""
    lets = "".join(f"  {n}[v, h]: {f}\n" for n, f in LETS.items() if f"{n}[" in output)
    text = f"{INPUTS}{'let:' * bool(lets)}\n{lets}outputs:\n  {output}"
    return text.replace("t == v", f"{test} == v").replace("t != v", f"{test} != v")


def arguments(rng):
    return [rng.normal(size=(11, 3)), rng.normal(size=(4, 3)), rng.permutation(11) % 4]


def spans_pairs(op):
    programs = (op.record.variants[0].value, op.record.variants[0].vjp)
    return any({"m", "v", None}.isdisjoint(step.over) for each in programs for step in each.steps)


@pytest.mark.parametrize(
    ("run", "name"),
    [*itertools.product(["numpy", "native"], FORMULAS), ("cupy", "min"), ("cupy", "attention")],
    indirect=["run"],
)
def test_scatters_give_what_pairs_do(make_op, run, name):
    op, plain = (make_op(spec(FORMULAS[name], test)) for test in ("t", "abs(t)"))
    assert spans_pairs(plain) and not spans_pairs(op)
    arrays = arguments(rng := np.random.default_rng(0))
    expected, pullback = plain.vjp(*arrays)
    seed = rng.normal(size=expected.shape)
    for found, wanted in zip(run(op, arrays, seed)[:3], [expected, *pullback(seed)], strict=False):
        assert_allclose(found, wanted, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("name", ["min", "floored", "logsumexp"])
def test_tangents_and_second_derivatives(make_op, name):
    op, plain = (make_op(spec(FORMULAS[name], test)) for test in ("t", "abs(t)"))
    arrays, moves = (arguments(np.random.default_rng(seed)) for seed in (0, 1))
    moves[2], seed = None, moves[1]
    assert_allclose(op.jvp(arrays, moves), plain.jvp(arrays, moves), atol=1e-13)
    for found, wanted in zip(*(f.hvp(arrays, seed, moves)[:2] for f in (op, plain)), strict=True):
        assert_allclose(found, wanted, atol=1e-13)


def test_ties_nan_and_empty_segments(make_op, run):
    dtype = np.float16
    x, t = np.array([[2, 2, 1, nan, 5, 9, 9]], dtype).T, np.array([0, 0, 0, 2, 2, -1, 3])
    y, gx, *_ = run(make_op(spec(FORMULAS["max"])), [x, np.ones((3, 1), dtype), t], 1)
    assert_array_equal(y, np.array([[2], [-inf], [nan]], dtype), strict=True)
    assert_array_equal(gx[:, 0], [0.5, 0.5, 0, 0, 0, 0, 0])


def test_a_fill_shares_a_tie_and_is_absent_from_a_whole_segment(make_op, backend):
    op, w = make_op(spec("y[v, h]: max(where(t == v, x, 0), m) + w")), np.zeros((2, 1))
    y, pullback = op.vjp(np.array([[0.0], [-1], [-2], [-3]]), w, np.array([0, 0, 1, 1]))
    assert_array_equal(y, [[0], [0]])
    assert_allclose(pullback(np.ones((2, 1)))[0][:, 0], [1 / 3, 0, 0, 0])
    assert_array_equal(op(np.array([[-2.0], [-1]]), w, np.array([1, 1])), [[0], [-1]])


def test_each_segment_has_its_own_shift(make_op, run):
    x, t = np.array([[1e4, -1e4, 1e4, -1e4, -inf]]).T, np.array([0, 1, 0, 1, 1])
    y, gx, *_ = run(make_op(spec(FORMULAS["share"])), [x, np.ones((2, 1)), t], np.eye(5, 1))
    assert_array_equal(y[:, 0], [0.5, 0.5, 0.5, 0.5, 0])
    assert_array_equal(gx[:, 0], [0.25, 0, -0.25, 0, 0])
