"""Pasted library code gives what its library gives, or an error that says what to write."""

import itertools

import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose

import opgen
from tools.differential.pasted import trial

X, T = np.array([[1.0, 2], [3, 4]]), np.array([3.0, 7])


def test_a_dropped_axis_is_refused_with_both_ways_to_write_it(formula, make_op):
    with pytest.raises(opgen.SpecError, match=r"(?s)keepdims=True.*t: float\[b\]"):
        formula("np.mean((np.sum(x, axis=1) - t)**2)", "x, t")
    assert formula("np.mean((np.sum(x, axis=1, keepdims=True) - t)**2)", "x, t")(X, T) == 8
    named = 'inputs: {x: "float[b, k]", t: "float[b]"}\noutputs:\n  y: '
    assert make_op(named + "np.mean((np.sum(x, axis=1) - t)**2)")(X, T) == 0


def test_a_let_does_not_hide_a_dropped_axis(make_op):
    with pytest.raises(opgen.SpecError, match="drops the axis"):
        make_op("inputs: [x, t]\nlet:\n  s: 2 * x.sum(1)\noutputs:\n  y: exp(s) - t")


def reductions():
    for axis, kept in itertools.product(("0", "1", "-1", "(0, 1)", "(1, 2)", "None"), (0, 1)):
        yield f"np.sum({{}}, axis={axis}{', keepdims=True' * kept})"


def pasted():
    for first in reductions():
        yield from (f"{first.format(a)} * {b}" for a, b in ("xx", "xt", "tx"))
        for second in reductions():
            yield second.format(first.format("x"))
            yield f"np.mean(np.sin({first.format('x')} - {second.format('x')}))"


def test_every_pair_of_reductions_is_numpys_or_is_refused():
    rng, agreed = np.random.default_rng(0), 0
    arrays = {"x": rng.normal(size=(2, 2, 2)), "t": rng.normal(size=(2, 2))}
    for text in pasted():
        try:
            expected = eval(text, {"np": np}, arrays)
            op = opgen.compile(
                f"f:\n  inputs: [x, t]\n  stabilize: false\n  outputs:\n    y: {text}"
            ).f
            with opgen.config(backend="numpy"):
                found = op(**arrays)
        except (opgen.SpecError, ValueError):
            continue
        if found.size == np.size(expected):  # An output has the axes of an input that it ignores.
            assert_allclose(found.ravel(), np.ravel(expected), rtol=1e-12, err_msg=text)
            agreed += 1
    assert agreed > 80


def test_an_axis_counted_on_a_smaller_input_is_refused(formula):
    op = formula("x * np.sum(w, axis=0)", "x, w")
    assert_allclose(op(X, X), X * X.sum(0))
    with pytest.raises(ValueError, match="axis 0 of w"):
        op(X, T)


@pytest.mark.parametrize(
    "text",
    [
        "F.leaky_relu(x - 2)",
        "F.leaky_relu(x - 2, negative_slope=0.3)",
        "torch.std(x)",
        "torch.var(x, 1)",
        "torch.var(x, dim=0, unbiased=False)",
        "x.var(1, correction=1)",
    ],
)
def test_namesakes_have_pytorchs_defaults(formula, text):
    names = {"torch": torch, "F": torch.nn.functional, "x": torch.tensor(X**2)}
    assert_allclose(formula(text)(X**2), eval(text, names), rtol=1e-14)


@pytest.mark.parametrize(
    "text", ["scipy.special.softmax(x)", "scipy.special.log_softmax(x)", "np.std(x, 0, ddof=1)"]
)
def test_namesakes_have_scipys_defaults(formula, text):
    assert_allclose(formula(text)(X), eval(text, {"np": np, "scipy": scipy, "x": X}), rtol=1e-14)


@pytest.mark.parametrize("text", ["F.softmax(x)", "F.normalize(x)", "x.std()", "jax.nn.gelu(x)"])
def test_other_namesakes_are_refused(formula, text):
    with pytest.raises(opgen.SpecError, match="may differ"):
        formula(text)


def test_random_formulas_are_numpys_or_are_refused():
    outcomes = list(map(trial, range(400)))
    assert [each for each in outcomes if each.verdict in ("misread", "crash")] == []
    assert sum(each.verdict == "agrees" for each in outcomes) > 140
