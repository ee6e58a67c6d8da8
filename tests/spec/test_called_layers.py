"""A formula that calls a scan in layers, against loops in NumPy."""

import numpy as np
import pytest

import opgen
from opgen.compiler import load_op
from opgen.spec import load_text

SCANS = """
cell:
  inputs: {x: float, h: float, w: list(2), gain: {type: float, optional: true}}
  params: {rate: 0.5}
  outputs:
    y: (1 - rate) * h + rate * tanh(x @ w[0].T + h @ w[1].T) * (1 if gain is None else gain)
one: {scan: {cell: cell, over: x, carry: {h: y}, emit: y, layers: true}}
both: {scan: {cell: cell, over: x, carry: {h: y}, emit: y, layers: true, bidirectional: true}}
"""


def caller(call, inputs, keys=""):
    spec = f"""{SCANS}
f:
  stabilize: false
  inputs: {{x: "float[t, b, c]", {inputs}}}
  {keys}
  let:
    last, ys: {call}
  outputs: {{hy: last, y: sin(ys)}}
"""
    return load_op(load_text(spec)[-1])


def in_layers(x, hx, ws, directions=1, rate=0.5, factors=()):
    last = []
    for layer in range(len(ws) // directions):
        emitted = []
        for sweep in range(layer * directions, (layer + 1) * directions):
            h, (w, u), order, ys = hx[sweep], ws[sweep], 1 - 2 * (sweep % directions), []
            for step in (x * factors[layer - 1] if layer and factors else x)[::order]:
                ys.append(h := (1 - rate) * h + rate * np.tanh(step @ w.T + h @ u.T))
            last.append(h)
            emitted.append(np.stack(ys[::order]))
        x = np.concatenate(emitted, -1)
    return np.stack(last), np.sin(x)


def assert_same(f, reference, shapes):
    rng = np.random.default_rng(0)
    given = [rng.normal(size=shape) for shape in shapes]
    for found, expected in zip(f(*given), reference(*given), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13, strict=True)
    gradients = (
        opgen.grad(lambda *xs, f=f: sum(np.sum(y**3) for y in f(*xs)), (*range(len(given)),))
        for f in (f, reference)
    )
    for found, expected in zip(*(gradient(*given) for gradient in gradients), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.fixture(autouse=True)
def on_numpy():
    with opgen.config(backend="numpy"):
        yield


def test_stacked_states_and_weights():
    f = caller("one(2, 0, hx, ws, None, x, 0.25)", 'hx: "float[l, b, h]", ws: "float[l, g, h, k]"')
    shapes = [(4, 2, 3), (2, 2, 3), (2, 2, 3, 3)]
    assert_same(f, lambda *xs: in_layers(*xs, rate=0.25), shapes)
    with pytest.raises(
        ValueError, match="first axis of `hx` has a length of 2, but meets one of 3"
    ):
        f(*map(np.ones, [(4, 2, 3), (3, 2, 3), (3, 2, 3, 3)]))


def test_both_directions_with_tuples_of_weights():
    inputs = 'hx: "float[l, b, h]", w: "float[d, h, c]", v: "float[d, h, j]", u: "float[l, h, k]"'
    weights = "((w[0], u[0]), (w[1], u[1]), (v[0], u[2]), (v[1], u[3]))"
    f = caller(f"both(2, 0, hx, {weights}, xs=x)", inputs)

    def reference(x, hx, w, v, u):
        return in_layers(x, hx, list(zip([w[0], w[1], v[0], v[1]], u, strict=True)), 2)

    assert_same(f, reference, [(3, 2, 5), (4, 2, 3), (2, 3, 5), (2, 3, 6), (4, 3, 3)])


def test_dropout_acts_between_layers_in_training():
    f = caller("one(3, p, 0, ws, None, x)", 'ws: "float[l, g, h, k]"', "params: {p: 0.25}")
    rng = np.random.default_rng(0)
    x, ws, hx = rng.normal(size=(40, 5, 3)), rng.normal(size=(3, 2, 3, 3)), np.zeros((3, 5, 3))
    flags = {f"return_{draw.name}": True for draw in f.record.signature.draws}
    _, y, *kept = f(x, ws, rng=1, **flags)
    assert len(kept) == 2 and (kept[0] != kept[1]).any() and 0.7 < np.mean(kept) < 0.8
    np.testing.assert_allclose(y, in_layers(x, hx, ws, factors=[k / 0.75 for k in kept])[1])
    np.testing.assert_allclose(f(x, ws, train=False)[1], in_layers(x, hx, ws)[1])
    f = caller("one(3, 0.5, 0, ws, None, x, train=False)", 'ws: "float[l, g, h, k]"')
    np.testing.assert_allclose(f(x, ws)[1], in_layers(x, hx, ws)[1])


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_shipped_one_gives_what_it_does_alone(backend):
    inputs = 'hx: "float[l, b, h]", ws: "float[l, g, h, k]", bs: "float[l, g, h]"'
    f = caller("n_step_gru(2, 0, hx, ws, bs, x)", inputs)

    def reference(x, hx, ws, bs):
        hy, ys = opgen.ops.n_step_gru(2, 0, hx, ws, bs, x)
        return hy, np.sin(np.stack(ys))

    with opgen.config(backend=backend):
        assert_same(f, reference, [(4, 2, 3), (2, 2, 3), (2, 6, 3, 3), (2, 6, 3)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("one(n, 0, 0, ws, None, x)", "`n_layers` must be a number from 1 to 16"),
        ("one(2, 1, 0, ws, None, x)", "must satisfy 0 <= dropout_ratio < 1"),
        ("both(1, 0, (0, 0, 0), ws, None, x)", "must have 2 entries, but has 3"),
        (
            "one(1, 0, (x[0],), ws, None, x)",
            "line up in one way by name, and in another by position",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(opgen.SpecError, match=message):
        caller(call, 'ws: "float[l, g, h, k]"', "params: {n: int}")
