"""Masks, padding and chance are ordinary, and a second run costs up to a hundred times as much."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from opgen.runtime.retry import RetryingExecutor

INPUTS = "inputs: {x: 'float[n, d]', m: 'float[n, d]'}\nlet:\n  u[n, d]: x / sqrt(sum(x**2, d))\n"
INPUTS += "outputs:\n  y: "


def arrays():
    rng = np.random.default_rng(0)
    x, mask = rng.normal(size=(300, 6)), (rng.random((300, 6)) < 0.5) * 1.0
    mask[3] = 0
    return x.astype(np.float32), mask.astype(np.float32)


@pytest.mark.parametrize(
    "formula",
    [
        "where(sum(m, d) > 0, sum(x * m, d) / sum(m, d), 0)",
        "where(sum(relu(x), d) > 0, relu(x) / sum(relu(x), d), 0)",
        "where(sum(m * x**2, d) > 0, m * x / sum(m * x**2, d), 0)",
        "sum(where(m > 0, log(m * exp(x) / (1 + sum(m * x**2, d))), 0), d)",
        "sum(where(n != j, log(where(n != j, 1 / (1 + sum((x - x[j, d])**2, d)), 0)), 0), j)",
        "sum(where(n < j, acos(sum(u * u[j, d], d) * (1 - 0.1 * (n < j))), 0), j)",
        "sum(sum(x * x[j, d], d)**2 - sum(x**2 * x[j, d]**2, d), j)",
    ],
)
def test_a_call_runs_once(make_op, monkeypatch, formula):
    op, (x, mask) = make_op(INPUTS + formula), arrays()
    exact = op(x.astype(float), mask)
    monkeypatch.setattr(RetryingExecutor, "_may_gain", lambda *_: pytest.fail("It was doubted."))
    assert_allclose(op(x, mask), exact, rtol=1e-4, atol=1e-5 * abs(exact).max())


@pytest.mark.parametrize(
    ("formula", "x", "m", "expected"),
    [
        ("where(sum(m * x, d) > 0, m * x / sum(m * x, d), 0)", [1e-30] * 2, [1e-30, 0], [1, 0]),
        ("relu(m * x) / sum(relu(m * x), d)", [1e-30, -1], [1e-30, 1], [1, 0]),
        ("where(m > 0, m * x / sum(m * x, d), 0)", [1e30, 1], [1e30, 0], [1, 0]),
        ("sum(sum(x**2, d) / 2 - (sum(x, d) / 2)**2 * m[n, 0], n)", [8191, 8193], [1, 1], 1),
    ],
)
def test_a_real_loss_beside_them_is_still_mended(make_op, formula, x, m, expected):
    found = make_op(INPUTS + formula)(np.float32([x] * 100), np.float32([m] * 100))
    assert_allclose(found, [expected] * 100 if found.ndim else 100 * expected, rtol=1e-6)
