"""The arrays of a list beside subscripts, each with axes of its own."""

import itertools

import numpy as np
import pytest

import opgen
from opgen.testing import Checks
from opgen.testing.render import checks_for

SPEC = """
gated:
  inputs: {x: float, h: float, w: list(2)}
  stabilize: false
  let:
    z, c: chunk(x @ w[0].T + h @ w[1].T, 2, -1)
  outputs:
    h_next: h + sin(z) * c
gated_layers:
  scan: {cell: gated, over: x, carry: {h: h_next}, emit: h_next, layers: true}
mlp:
  inputs:
    x: float[b, i]
    w: list(float[h, i], float[o, h])
  outputs:
    y[b, o]: sum(w[1] * sin(sum(w[0] * x, i)), h)
caller:
  inputs: {a: "float[n, p]", u: "float[q, p]", v: "float[r, q]"}
  outputs:
    y[n, r]: mlp(a, (u, v))
taps:
  inputs:
    x: {type: "list(float[t], float[t])", outside: 0}
  outputs:
    y[t]: x[0][t - 1] * x[1][t + 1]
"""
X, H, W0, W1 = (np.random.default_rng(0).normal(size=s) for s in ((2, 3), (2, 4), (8, 3), (8, 4)))


@pytest.fixture(scope="module")
def ops():
    return opgen.compile(SPEC)


def gated(x, h, w):
    z, c = np.split(x @ w[0].T + h @ w[1].T, 2, -1)
    return h + np.sin(z) * c


def test_lists_that_name_no_axes(ops):
    y, pullback = ops.gated.vjp(X, H, [W0, W1])
    np.testing.assert_allclose(y, gated(X, H, [W0, W1]))
    expected = opgen.grad(lambda w: np.sum(gated(X, H, w)))([W0, W1])
    for found, exact in zip(pullback(np.ones_like(y))[2], expected, strict=True):
        np.testing.assert_allclose(found, exact)
    last, _ = ops.gated_layers(1, 0.0, H[None], [[W0, W1]], [X, 2 * X])
    np.testing.assert_allclose(last[0], gated(2 * X, y, [W0, W1]))


def test_lists_that_name_their_axes(ops):
    expected = np.sin(X @ W0.T) @ W1
    np.testing.assert_allclose(ops.mlp(X, [W0, W1.T]), expected)
    np.testing.assert_allclose(ops.caller(X, W0, W1.T), expected)
    assert ops.taps([np.arange(4.0), np.arange(4.0)]).tolist() == [0, 0, 3, 0]
    with pytest.raises(ValueError, match=r"w\[0\] .* w\[1\] .* disagree on the length of h"):
        ops.mlp(X, [W0, W1])


def test_the_generated_checks_run(ops):
    (declaration,) = (op for op in opgen.spec.load_text(SPEC) if op.name == "taps")
    checks = Checks(ops.taps, full=False)
    for method in itertools.chain(*checks_for(declaration)):
        getattr(checks, method)("numpy-float64")


@pytest.mark.parametrize("kind", ["list(float)", "list(int[a])", "list(2, float[a])", "list()"])
def test_other_lists_are_refused(kind):
    with pytest.raises(opgen.SpecError, match="is not an input type"):
        opgen.compile(f'f: {{inputs: {{w: "{kind}"}}, outputs: {{y: "w[0]"}}}}')
