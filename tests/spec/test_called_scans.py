"""A formula that calls a plain scan gives what calling the scan and then the formula gives."""

import numpy as np
import pytest

import opgen

CELLS = {
    "elementwise": ("{x: float, h: float, w: float}", "tanh(w * h + x)", "c"),
    "product": ("{x: float, h: float, w: float}", "tanh(h @ w.T + x)", "c, k"),
    "whole step": ("{x: float, h: float, w: float}", "w * h + x - mean(x) + max(h)", "c"),
    "first axis": ("{x: float, h: float, w: float}", "w * sum(h, 0) / 4 + cumsum(x, 0)", "c"),
    "inner scan": ("{x: float, h: float, w: float}", "w * cumprod(tanh(h), -1) + x", "c"),
    "subscripts": (
        '{x: "float[n, i]", h: "float[n, j]", w: "float[i, j]"}',
        "sin(sum(w * h, j) + x)",
        "c, k",
    ),
    "dots": (
        '{x: "float[n, ...]", h: "float[n, ...]", w: "float[...]"}',
        "w * h / 2 + x - mean(x, n)",
        "c",
    ),
}


def spec(cell, axis=0, x="t, b, c", h="b, c", keys=""):
    inputs, formula, w = CELLS[cell]
    key = "h_next[n, i]" if cell == "subscripts" else "h_next"
    return f"""
cell:
  inputs: {inputs}
  {keys}
  outputs:
    {key}: {formula}
    seen: h_next * x
run:
  scan: {{cell: cell, over: x, carry: {{h: h_next}}, emit: seen, axis: {axis}}}
f:
  stabilize: false
  inputs: {{x: "float[{x}]", h: "float[{h}]", w: "float[{w}]"}}
  let:
    last, every: run(2 * x, h, w)
  outputs: {{y: 3 * last, z: sin(every)}}
"""


def arrays(cell, shape=(4, 2, 3), state=(2, 3)):
    rng = np.random.default_rng(0)
    weights = (3,) * len(CELLS[cell][2].split(","))
    return [rng.normal(size=own) for own in (shape, state, weights)]


def assert_same(ops, given):
    def composed(x, h, w):
        last, every = ops.run(2 * x, h, w)
        return 3 * last, np.sin(every)

    for found, expected in zip(ops.f(*given), composed(*given), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13, strict=True)
    gradients = (
        opgen.grad(lambda *xs, f=f: sum(np.sum(y * y) for y in f(*xs)), (0, 1, 2))(*given)
        for f in (ops.f, composed)
    )
    for found, expected in zip(*gradients, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("cell", CELLS)
def test_a_step_means_what_it_does_in_the_scan(cell):
    ops = opgen.compile(spec(cell, keys="stabilize: false"))
    with opgen.config(backend="numpy"):
        assert_same(ops, arrays(cell))
        assert_same(ops, arrays(cell, (0, 2, 3)))


@pytest.mark.parametrize(
    ("axis", "x", "shape"), [(1, "b, t, c", (2, 4, 3)), (-1, "b, c, t", (2, 3, 4))]
)
def test_time_may_be_any_axis(axis, x, shape):
    assert_same(opgen.compile(spec("product", axis, x)), arrays("product", shape))


def test_a_state_gains_the_axes_of_its_inputs():
    assert_same(opgen.compile(spec("elementwise", h="c")), arrays("elementwise", state=(3,)))


def test_draws_are_fresh_at_each_step():
    ops = opgen.compile("""
cell: {inputs: [x, h], random: {noise: normal}, outputs: {h_next: h + x * noise}}
walk: {scan: {cell: cell, over: x, carry: {h: h_next}, emit: h_next}}
f:
  inputs: {x: "float[t, b]"}
  outputs: {y: "walk(x, 0)[1]"}
""")
    y, noise = ops.f(np.ones((5, 2)), rng=0, return_noise=True)
    assert len(set(noise.ravel())) == 10
    np.testing.assert_allclose(y, np.cumsum(noise, 0))


def test_a_state_along_time_is_refused():
    with pytest.raises(opgen.SpecError, match="`h` of `run` must lack the axis of time"):
        opgen.compile(spec("elementwise", h="t, b, c"))


def test_inputs_need_no_names_where_the_first_state_has_no_time():
    ops = opgen.compile("""
cell: {inputs: [x, h], params: {a: 0.9}, outputs: {m: a*h + (1 - a)*x}}
ema: {scan: {cell: cell, over: x, carry: {h: m}, emit: m, axis: -1}}
f: {inputs: [x], outputs: {y: "ema(x, 0, 0.5)[1] - ema(x, x[..., 0])[1]"}}
""")
    x = np.random.default_rng(0).normal(size=(2, 3, 5))
    np.testing.assert_allclose(ops.f(x), ops.ema(x, 0, 0.5)[1] - ops.ema(x, x[..., 0])[1])


def test_a_cell_may_have_extra_rows():
    run = opgen.compile("run: {scan: {cell: lstm, over: x, carry: {c_prev: c}, emit: h}}").run
    rng = np.random.default_rng(0)
    c, x = rng.normal(size=(2, 3)), rng.normal(size=(2, 2, 12))
    np.testing.assert_allclose(run(c, x)[0], opgen.ops.lstm(opgen.ops.lstm(c, x[0])[0], x[1])[0])


def test_a_cell_may_call_a_scan():
    grid = opgen.compile("""
cell: {inputs: [x, h], outputs: {y: x + h / 2}}
along: {scan: {cell: cell, over: x, carry: {h: y}, emit: y}}
row: {inputs: {x: "float[j]", above: "float[j]"}, outputs: {y: "along(x + above, 0)[1]"}}
grid: {scan: {cell: row, over: x, carry: {above: y}, emit: y}}
""").grid
    x, expected = np.arange(6.0).reshape(2, 3), np.zeros((3, 4))
    for i, j in np.ndindex(x.shape):
        expected[i + 1, j + 1] = x[i, j] + expected[i, j + 1] + expected[i + 1, j] / 2
    with opgen.config(backend="numpy"):
        np.testing.assert_allclose(grid(x, np.zeros(3))[1], expected[1:, 1:])
