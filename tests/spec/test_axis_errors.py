"""Mistakes with subscripts and recurrences, and the edges of what they accept."""

import numpy as np
import pytest

import opgen

X = '{x: "float[b, t]"}'
N = "params: {n: int}"


def compiled(output, *sections, inputs=X):
    lines = [f"inputs: {inputs}", "stabilize: false", "outputs:", f"  {output}", *sections]
    return opgen.compile("\n  ".join(["f:", *lines])).f


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["y[b]: x"], r"(?s)`y` is left with `t`.*write `sum\(..., t\)`"),
        (["y: x[b, t, t]"], r"a subscript too many: `x` has the axes \[b, t\]"),
        (["y: x[b, t / 2]"], "(?s)must be a whole number.*`floor`"),
        (["y[b, i]: x[b, 2 * i]"], "(?s)nothing tells the length of the axis `i`.*`lengths`"),
        (["y: sum(x[b, t + k], k)"], "If it is an axis, add it to `lengths`"),
        (["y[b, t]: x + y[b, t]"], r"(?s)which is a cycle.*`h\[b, t - 1\]`"),
        (["y[b, t]: y[b, t - 1] + y[b, t + 1]"], "both earlier and later steps of `t`"),
        (["y[b, t]: x + sum(y[b, t - 1], t)"], "reads itself all along `t`"),
        (["y[b, t]: x + y[b, t - t // 2]"], "a lag may use only numbers, params"),
        (["y[b, t]: y[b - 1, t] + y[b, t - 1] + y[b, t + 1]"], "second axis, and one way"),
        (["y[b, t]: y[b, t - 1]", "initial: {y: x}"], r"may have only the axes \[b\]"),
        (["y: sum(x * k, k)", "lengths: {k: 10**15}"], "a length may be at most"),
        (["y: sum(sum(x[b, t], -1, keepdims=True), -2) * x"], "give an axis by its name"),
    ],
)
def test_a_mistake_in_the_spec_teaches_the_notation(parts, message):
    with pytest.raises(opgen.SpecError, match=message):
        compiled(*parts)


@pytest.mark.parametrize(
    ("parts", "params", "message"),
    [
        (
            ["y: x[:, 1:] + x"],
            (),
            "f: the slice 1: of t has a length of 2, but meets one of 3 in x",
        ),
        (["y: x[b, t + 1]"], (), "f: an index has the value 3, .* the axis t of x, of length 3"),
        (["y: x[b, t - 1]"], (), "the value -1, .* the axis t of x"),
        (["y: x[:, 1:][b, 2]"], (), "the value 2, .* the axis t of a formula, of length 2"),
        (["y: x[b, n * n]", N], (2**32,), "the value 18446744073709551616"),
        (["y: x[b, n]", N], (10**400,), "n is too large"),
        (["y: x[b, k]", N, "lengths: {k: n}"], (10**11,), r"k, by `lengths`, would have .* 1e\+11"),
        (["y: x[b, k]", N, "lengths: {k: len(t) - n}"], (5,), "would have a length of -2"),
        (["y: pad(x, (0, n))", N], (2**50,), "the result of pad would have a length"),
        (["y: sum(sin(x * j + k), (j, k))", N, "lengths: {j: n, k: n}"], (2**32,), "too large"),
    ],
)
def test_a_mistake_in_the_call_names_its_cause(parts, params, message):
    op = compiled(*parts)
    with pytest.raises(ValueError, match=message):
        op(np.ones((2, 3)), *params)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4, 3), (5, 3)], r"k of shape \(4, 3\) and v of shape \(5, 3\) .* length of j"),
        ([(2, 3), (4, 3, 1), (4, 3)], r"k must have the axes \[j, 3\]"),
        ([(2, 3), (4, 3), (4, 2)], r"v of shape \(4, 2\) must have an axis of length 3"),
    ],
)
def test_a_shape_error_blames_the_right_argument(shapes, message):
    inputs = '{q: "float[i, 3]", k: "float[j, 3]", v: "float[j, 3]"}'
    with pytest.raises(ValueError, match=message):
        compiled("y: sum(q[i] * k * v, j)", inputs=inputs)(*map(np.ones, shapes))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("output", "reference"),
    [
        ("y: x[:, 1:] - x[:, :-1]", np.diff),
        ("y[b, t]: x + y[b, t - 1]", lambda x: x.cumsum(1)),
        ("y: concat((roll(x, 1, t), x), t)", lambda x: np.hstack([np.roll(x, 1, 1), x])),
    ],
)
def test_empty_axes_and_lengths_of_one(backend, output, reference):
    op = compiled(output)
    for shape in [(2, 0), (0, 2), (1, 1)]:
        x = np.full(shape, 3.0)
        with opgen.config(backend=backend):
            y, pullback = op.vjp(x)
            (gradient,) = pullback(np.ones_like(y))
        np.testing.assert_array_equal(y, reference(x), strict=True)
        np.testing.assert_array_equal(gradient, np.full(shape, y.sum() / 3), strict=True)
