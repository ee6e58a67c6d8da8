"""A subscript between a formula's parts does not keep them from being repaired."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from opgen.compiler import source_of

P = expit(1)
SLOPE = P * (1 - P)


@pytest.mark.parametrize("axis", ["i", "2"])
@pytest.mark.parametrize(
    ("formula", "x", "value", "slopes"),
    [
        ("exp(x[0]) / (exp(x[0]) + exp(x[1]))", [1000, 999], P, [SLOPE, -SLOPE]),
        ("exp(x[1]) / (exp(x[0]) + exp(x[1]))", [1e6 + 1, 1e6], 1 - P, [-SLOPE, SLOPE]),
        ("exp(x)[0] / (exp(x)[0] + exp(x)[1])", [-999, -1000], P, [SLOPE, -SLOPE]),
        ("log(exp(x[0]) + exp(x[1]))", [1000, 999], 1000 - np.log(P), [P, 1 - P]),
        ("exp(x[0]) * exp(-x[1])", [1000, 999], np.e, [np.e, -np.e]),
        ("sqrt(x[0]**2 + x[1]**2)", [3e30, 4e30], 5e30, [0.6, 0.8]),
    ],
)
def test_a_function_of_a_few_entries(make_op, backend, axis, formula, x, value, slopes):
    y, pullback = make_op(f"inputs: {{x: 'float[{axis}]'}}\noutputs:\n  y: {formula}").vjp(
        np.float32(x)
    )
    assert_allclose(y, value, rtol=1e-6)
    assert_allclose(pullback(np.ones_like(y))[0], slopes, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "value", "slopes"),
    [
        ("exp(x)[1:] / (exp(x)[1:] + exp(x)[:-1])", [1 - P], [-SLOPE, SLOPE]),
        ("exp(x)[1:] / sum(exp(x), i)", [1 - P], [-SLOPE, SLOPE]),
        ("cumsum(exp(x), i) / sum(exp(x), i)", [P, 1], [SLOPE, -SLOPE]),
        ("flip(cumsum(flip(exp(x), i), i), i) / sum(exp(x), i)", [1, 1 - P], [-SLOPE, SLOPE]),
        ("log(softmax(800 * x, i)[1:])", [-800], [-800, 800]),
    ],
)
def test_exponentials_that_are_moved_or_added_up(make_op, run, formula, value, slopes):
    op = make_op(f"inputs: {{x: 'float[i]'}}\noutputs:\n  y: {formula}")
    y, gradient = run(op, [np.float64([1000, 999])], 1)
    assert_allclose(y, value, rtol=1e-14)
    assert_allclose(gradient, slopes, rtol=1e-14)


@pytest.mark.parametrize(
    ("formula", "x", "value"),
    [
        ("exp(x) / flip(cumsum(flip(exp(x), i), i), i)", [[200, 199]], [[P, 1]]),
        ("x[n // 2, i] / sqrt(sum(x[n // 2, i]**2, i))", [[3e30, 4e30]], [[0.6, 0.8]]),
    ],
)
def test_a_sum_of_lookups_is_doubted(make_op, backend, formula, x, value):
    op = make_op(f"inputs: {{x: 'float[n, i]'}}\noutputs:\n  y: {formula}")
    assert_allclose(op(np.float32(x)), value, rtol=1e-6)


@pytest.mark.parametrize("reach", [1, 4])
def test_a_softmax_over_neighbours_that_is_written_out(make_op, run, reach):
    others = " + ".join(f"exp(x[t - {n + 1}])" for n in range(reach))
    op = make_op(f"""
        inputs: {{x: {{type: "float[t]", outside: 0}}}}
        outputs: {{"y[t]": "exp(x) / (exp(x) + {others})"}}
    """)
    y, gradient = run(op, [np.float32([1000, 999])], 1)
    assert_allclose([y, gradient], [[1, 1 - P], [-SLOPE, SLOPE]], rtol=1e-6)


def test_a_note_names_the_entries():
    source = source_of("f: {inputs: {x: 'float[2]'}, outputs: {y: 'exp(x[0]) * exp(-x[1])'}}")
    assert re.search(r"because as written exp\(-?\(x\[[01]\]\)\)", source)
