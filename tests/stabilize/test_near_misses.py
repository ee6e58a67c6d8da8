"""Formulas that only resemble what is repaired, or that take branches which no sample took."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

INPUTS = "inputs: {w: 'float[n]', v: 'float[n]', t: 'int[n]'}\noutputs:\n  y: "


@pytest.mark.parametrize(
    ("formula", "by_w", "by_v"),
    [
        ("v * (t == 6 + n) * Heaviside(w)", [0, 0], [0, 0.5]),
        ("where(t == 7, v * abs(w), v)", [0, 0], [1, 0]),
        ("where(v > 100, v * sign(w), v)", [0, 0], [1, 0]),
        ("where(v > 100, where(t == 7, v * abs(w), v), v)", [0, 0], [1, 0]),
        ("v + maximum(v - 100, 0) * sign(w)", [0, 0], [1, 1]),
        ("v + (abs(v - 100) + v - 100) * sign(w)", [0, 0], [1, 1]),
        ("v + trunc(v / 100) * abs(w)", [0, 0], [1, 1]),
        ("v + (v - fmod(v, 100)) * abs(w)", [0, 0], [1, 1]),
        ("v + (v**2 - v**2 % 1000) * sign(w)", [0, 0], [1, 1]),
        ("v + (copysign(1, v - 100) + 1) * abs(w)", [0, 0], [1, 1]),
        ("where(v > 100, v * sign(w), relu(w) + log1p(exp(-abs(w))))", [0.5, 0], [0, 0]),
        ("where(w == 0, 1, where(v > 100, 3, sin(w) / w + w))", [1, 0], [0, 0]),
    ],
)
def test_slopes_on_a_seam(make_op, formula, by_w, by_v):
    _, pullback = make_op(INPUTS + formula).vjp(np.zeros(2), np.array([1.0, 400]), np.array([0, 7]))
    assert_allclose(pullback(np.ones(2))[:2], [by_w, by_v], rtol=1e-14)


@pytest.mark.parametrize("target", [0, 2])
def test_a_masked_class_keeps_a_term_that_does_not_fade(make_op, target):
    op = make_op("""
        inputs: {a: 'float[j]', b: 'float[j]', t: 'int[]'}
        let: {p: 'softmax(a, j)', q: 'softmax(b, j)'}
        outputs: {y: 'sum(where(j == t, 1, (p - q)**2 / (p + q)), j)'}
    """)
    logits = np.array([0, 0, -np.inf])
    assert op(logits, logits, target) == 1


def test_a_sum_that_divides_is_not_centred(make_op):
    op = make_op("""
        inputs: {w: 'float[c]', v: 'float[c]'}
        let: {m: 'sum(w * v, c) / sum(w, c)'}
        outputs: {y: 'm - m'}
    """)
    assert op(np.array([1.0, 3]), np.array([2.0, 5])) == 0


def test_a_variance_beside_a_sum_that_is_already_centred(make_op):
    op = make_op("""
        inputs: {x: 'float[k]', w: 'float[k, c]', v: 'float[c]'}
        let: {mixed: 'sum(exp(x) / sum(exp(x), c) * w, c)'}
        outputs: {y: 'mixed + var(v * exp(-1.5) / (1 + sum(exp(E), c)), c)'}
    """)
    found = op(np.zeros(1), np.ones((1, 2)), np.array([1.0, 3]))
    assert_allclose(found, 2 + (np.exp(-1.5) / (1 + np.exp(np.e))) ** 2)


def test_a_quotient_of_an_input_that_has_a_rule(make_op):
    op = make_op("""
        inputs: {x: 'float[i]', w: 'float[i, l]'}
        outputs: {y: 'sum(w / x, l)'}
        backward: {x: 2 * grad(y)}
    """)
    y, pullback = op.vjp(np.array([2.0]), np.array([[1.0, 3]]))
    assert [y.tolist(), pullback(y)[0].tolist()] == [[2], [4]]


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("mean(x**2, k) + max(x, k) - mean(x, k)**2", lambda x: x.var() + x.max()),
        ("mean(x**2, k) + exp(x) - mean(x, k)**2", lambda x: x.var() + np.exp(x)),
        (
            "mean(x**2, k) * tanh(sum(x, k)) - mean(x, k)**2 * tanh(sum(x, k))",
            lambda x: x.var() * np.tanh(x.sum()),
        ),
        (
            "atan2(sqrt(sum(x**2, k)), sum(x / sqrt(sum(x**2, k) + 1), k)) / sqrt(sum(x**2, k))",
            lambda x: np.arctan2(np.sqrt(41), 9 / np.sqrt(42)) / np.sqrt(41),
        ),
    ],
)
def test_a_repair_changes_nothing_that_it_took_for_a_constant(make_op, formula, exact):
    op, x = make_op(f"inputs: {{x: 'float[k]'}}\noutputs:\n  y: {formula}"), np.array([1.0, 2, 6])
    assert_allclose(op(x), exact(x), rtol=1e-14)


def test_a_weight_that_lacks_the_axis_is_summed_once(make_op):
    op = make_op("""
        inputs: {w: 'float[]', x: 'float[k]'}
        outputs: {y: 'sum(w * x**2, k) / sum(w, k) - (sum(w * x, k) / sum(w, k))**2'}
    """)
    assert_allclose(op(0.5, np.array([1.0, 2, 6])), 41 - 81)


def test_a_row_that_is_all_masked_adds_nothing_to_a_second_derivative(make_op):
    op = make_op(
        "inputs: {x: 'float[k]'}\noutputs: {y: 'where(max(x, k) > -inf, softmax(x, k), 0)'}"
    )
    (found,) = op.hvp((np.full(2, -np.inf),), np.array([1.0, 2]), (np.array([3.0, 1]),))
    assert found.tolist() == [0, 0]


def test_a_norm_that_cancels_still_counts_in_a_sum(make_op):
    op = make_op("""
        inputs: {x: 'float[k]', z: 'float[k]', w: 'float[]'}
        outputs: {y: 'sum(w * sqrt(x**2 + z**2)**2 / (x**2 + z**2), k)'}
    """)
    assert op(np.array([0, 1.0, 2]), np.array([0, 3.0, 1]), 2.0) == 6


def test_a_doubted_gradient_keeps_what_only_its_wider_form_reads(make_op):
    op = make_op("""
        inputs: {x: 'float[b, k]', z: 'float[b]'}
        let: {total: 'sum(softmax(x, k) * z, k)'}
        outputs: {y: 'total - mean(total, k)'}
    """)
    y, pullback = op.vjp(np.ones((2, 3), np.float32), np.ones(2, np.float32))
    assert not any(gradient.any() for gradient in pullback(y + 1))


@pytest.mark.parametrize("fades", ["is_open", "is_open or abs(x) < 100"])
def test_a_rate_that_rises_in_one_branch_comes_back(make_op, fades):
    op = make_op(f"""
        inputs: {{x: 'float[k]', z: 'float[k]', is_open: 'bool[k]'}}
        let: {{level: 'cumsum(where({fades}, -x**2, x), k)'}}
        outputs: {{y: 'exp(level) * cumsum(z * exp(-level), k)'}}
    """)
    assert op(np.array([0.0, 400, 400, -400, -400]), np.ones(5), np.zeros(5, bool))[-1] == 2
