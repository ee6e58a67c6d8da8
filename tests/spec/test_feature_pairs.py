"""Keys that change how an op is called, beside each other, against plain NumPy."""

import itertools

import numpy as np
import pytest

import opgen
from opgen.compiler import load_op
from opgen.spec import load_text
from opgen.testing import Checks
from opgen.testing.render import checks_for

SPEC = """
centred:
  stabilize: false
  inputs: {x: "float[b, k]", h: "float[b, k]", m: {type: "float[k]", const: true}}
  outputs: {y: sin(h) + x - m}
  inference: {y: sin(h) + x - m}
  updates: {m: "(m + mean(x * h, b)) / 2"}
centring: {scan: {cell: centred, over: x, carry: {h: y}, emit: y}}
calls_centring:
  stabilize: false
  inputs: {x: "float[t, b, k]", h: "float[b, k]", m: {type: "float[k]", const: true}}
  outputs: {last: "centring(x, h, m)[0]"}
centring_layers:
  scan: {cell: centred, over: x, carry: {h: y}, emit: y, layers: true}
calls_layers:
  stabilize: false
  inputs: {x: "float[t, b, k]", h: "float[l, b, k]", m: {type: "float[l, k]", const: true}}
  outputs: {last: "centring_layers(2, 0, h, m, x)[0]"}

weighed:
  stabilize: false
  inputs: {w: {optional: true}, xs: {variadic: 2}, b: float}
  params: {c: float}
  outputs: {y: "total(xs**2 if w is None else w * xs) + c * b"}
  examples: [{xs: [1, 2], b: 1, w: 2, c: 3, y: 9}]
calls_weighed:
  stabilize: false
  inputs: [x, w]
  outputs: {y: "weighed(x, w, x, 1, w=w, c=2) + weighed(x, w, c=3)"}

each:
  stabilize: false
  inputs: {xs: {type: "float[t]", variadic: 2, outside: 0}, w: "float[t]"}
  outputs: {"y[t]": "w * total(xs[t - 1]) / total(xs**2)"}
  backward: {xs: "(index(xs) + 1) * xs * grad(y)"}
  domain: [xs > 0]
decays:
  inputs: {ms: {variadic: 2, const: true}, g: float}
  outputs: {y: total(ms)}
  updates: {ms: ms / 2 + g}
  broadcast: [g]
listed:
  stabilize: false
  inputs: {w: list(2), m: {type: list(2), const: true}}
  outputs: {y: "w[0] * m[0] + w[1] * m[1]"}
  backward: {w: "(grad(y), 2 * grad(y))"}
  updates: {m: "(m[1], m[0] + y)"}
swaps:
  stabilize: false
  inputs: {x: float, h: float, m: {type: list(2), const: true}}
  outputs: {y: "listed((x, h), m)"}
swapping: {scan: {cell: swaps, over: x, carry: {h: y}}}
calls_swapping:
  stabilize: false
  inputs: {x: "float[t, k]", h: "float[k]", m: {type: "list(float[k], float[k])", const: true}}
  outputs: {y: "swapping(x, h, m)"}

traced:
  stabilize: false
  inputs: {x: {const: true}, h: float, w: float, m: {const: true}}
  outputs: {y: tanh(h @ w) * m + x}
  updates: {m: m / 2 + h @ w, x: x + y}
tracing: {scan: {cell: traced, over: x, carry: {h: y}}}

mixed:
  stabilize: false
  inputs: {h: float, xs: {variadic: 2}}
  outputs: {y: h / 2 + total((index(xs) + 1) * sin(xs * h))}
mixing: {scan: {cell: mixed, over: xs, carry: {h: y}, emit: y}}
calls_mixing:
  stabilize: false
  inputs: {h: "float[b]", x: "float[t, b]"}
  outputs: {ys: "mixing(h, x, 2 * x, x * x)[1]"}

flat_noise:
  stabilize: false
  inputs: {x: "float[b, k]"}
  random: {u: normal}
  outputs: {y: "u * x + sum(reshape(x, (-1,)))"}
calls_flat_noise: {stabilize: false, inputs: {x: "float[b, k]"}, outputs: {y: flat_noise(x)}}

rows:
  stabilize: false
  inputs:
    w: "list(float[k], float[k])"
    xs: {type: "float[b, k]", variadic: 2}
    c: "float[b, k]"
    h: "float[b, k]"
    seen: {type: "float[k]", const: true}
  random: {u: uniform}
  outputs:
    c_next: {formula: "c * w[0] + total(xs) * u", extra_rows: c}
    h_next: {formula: "h * w[1] * c", extra_rows: h}
    again: {formula: h**2, extra_rows: h}
  updates: {seen: "seen + sum(c, b)"}

shifted:
  stabilize: false
  inputs: {x: "float[b, k]", offset: "float[feature]"}
  axes: {feature: "aligned(offset, 1)"}
  outputs: {y: "offset * mean(x, feature) + concat((x[:, 1:], x[:, :1]), k)"}

spreads:
  stabilize: false
  inputs: {x: "float[b]", h: "float[b]", z: "float[v]"}
  outputs: {y: sin(h) * z + x}
spreading: {scan: {cell: spreads, over: x, carry: {h: y}, emit: y}}
"""


@pytest.fixture(scope="module")
def ops():
    return {op.name: load_op(op) for op in load_text(SPEC)}


@pytest.fixture(autouse=True)
def on_numpy():
    with opgen.config(backend="numpy"):
        yield


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", ["centring", "calls_centring"])
def test_a_cell_updates_its_inputs_at_every_step(ops, name, backend):
    xs, first, m = normal((4, 2, 3), (2, 3), 3)
    h, expected, slope = first, m, 1
    for x in xs:
        h, expected, slope = (
            np.sin(h) + x - expected,
            (expected + np.mean(x * h, 0)) / 2,
            slope * np.cos(h),
        )
    with opgen.config(backend=backend):
        found, pullback = ops[name].vjp(xs, first, m)
        is_scan = name == "centring"
        _, gradient, _ = pullback((np.ones_like(h), None) if is_scan else np.ones_like(h))
    np.testing.assert_allclose(found[0] if is_scan else found, h)
    np.testing.assert_allclose(m, expected)
    np.testing.assert_allclose(gradient, slope)


def test_a_cell_with_products_updates_a_state_and_its_sequence(ops):
    xs, h, w, m = normal((4, 2, 3), (2, 3), (3, 3), (2, 3))
    found = ops["tracing"](left := xs.copy(), h, w, trace := m.copy())
    for x in xs:
        h, m = np.tanh(h @ w) * m + x, m / 2 + h @ w
        x += h
    for pair in ((found, h), (trace, m), (left, xs)):
        np.testing.assert_allclose(*pair)


def mixing(h, *xs):
    ys = []
    for step in zip(*xs, strict=True):
        ys.append(h := h / 2 + sum(n * np.sin(x * h) for n, x in enumerate(step, 1)))
    return np.stack(ys)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_cell_takes_any_number_of_sequences(ops, count):
    h, *xs = normal(3, *[(4, 3)] * count)
    np.testing.assert_allclose(ops["mixing"](h, *xs)[1], mixing(h, *xs))


def test_a_formula_passes_a_scan_another_number_of_them(ops, agrees):
    agrees(ops["calls_mixing"], lambda h, x: mixing(h, x, 2 * x, x * x), [(3,), (4, 3)])


def test_a_draw_lacks_the_axis_that_a_reshape_makes(ops):
    (_, u), pullback = ops["calls_flat_noise"].vjp(np.ones((2, 3)), return_u=True)
    np.testing.assert_allclose(pullback(np.ones((2, 3)))[0], u + 6)


@pytest.mark.parametrize("count", [2, 3])
def test_extra_rows_beside_lists_draws_updates_and_a_variadic_input(ops, count):
    w, c, h, *xs = normal((2, 3), (4, 3), (3, 3), *[(2, 3)] * count)
    seen, outs = np.zeros(3), tuple(map(np.empty_like, (c, h, h)))
    (*found, u), pullback = ops["rows"].vjp(w, *xs, c, h, seen, rng=0, return_u=True, out=outs)
    heads = (c[:2] * w[0] + sum(xs) * u, h[:2] * w[1] * c[:2], h[:2] ** 2)
    for y, out, head, whole in zip(found, outs, heads, (c, h, h), strict=True):
        assert y is out
        np.testing.assert_allclose(y, np.concatenate([head, whole[2:]]))
    np.testing.assert_allclose(seen, c[:2].sum(0))
    *_, of_h, _ = pullback((None, np.ones_like(h), np.ones_like(h)))
    np.testing.assert_allclose(of_h, [*(w[1] * c[:2] + 2 * h[:2]), [2, 2, 2]])


@pytest.mark.parametrize(
    "name",
    [
        *("centring", "centring_layers", "weighed", "each", "listed", "traced", "tracing"),
        *("mixing", "rows", "shifted", "spreading"),
    ],
)
def test_the_generated_checks_run(ops, name):
    (declaration,) = (op for op in load_text(SPEC) if op.name == name)
    checks = Checks(ops[name], full=False)
    for method in itertools.chain(*checks_for(declaration)):
        getattr(checks, method)("numpy-float64")


def test_the_generated_check_finds_a_scan_that_updates_otherwise(ops):
    (declaration,) = (
        op
        for op in load_text(SPEC.replace("b)) / 2", "b)) / 3"))
        if op.scan and op.name == "centring"
    )
    wrong = load_op(declaration)
    wrong.record = wrong.record._replace(read_spec=lambda: ops["centring"].spec)
    with pytest.raises(AssertionError, match="the next m"):
        Checks(wrong, full=False).updates("numpy-float64")


def centring_layers(hx, ms, xs):
    """The last states, the next `ms`, and what the last layer emits."""
    hx, ms, xs = hx.copy(), ms.copy(), list(xs)
    for h, m in zip(hx, ms, strict=True):
        for time, x in enumerate(xs):
            before = h[: len(x)].copy()
            h[: len(x)] = xs[time] = np.sin(before) + x - m
            m[:] = (m + np.mean(x * before, 0)) / 2
    return hx, ms, xs


def slopes(hx, ms, xs):
    """Of the last layer's last state, by its first. No gradient passes through an update."""
    ys, slope = centring_layers(hx, ms, xs)[2], np.ones_like(hx[1])
    for before, y in zip([hx[1], *ys], ys, strict=False):
        slope[: len(y)] *= np.cos(before[: len(y)])
    return slope


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_each_layer_updates_its_own_inputs(ops, backend):
    hx, ms, *xs = normal((2, 3, 4), (2, 4), (3, 4), (3, 4), (2, 4), (1, 4))
    op, (hy, updated, ys) = ops["centring_layers"], centring_layers(hx, ms, xs)
    seed, slope = np.stack([np.zeros((3, 4)), np.ones((3, 4))]), slopes(hx, ms, xs)
    with opgen.config(backend=backend):
        found, pullback = op.vjp(2, 0.0, hx, by_vjp := ms.copy(), xs)
        np.testing.assert_allclose(by_vjp, updated)
        op(2, 0.0, hx, by_vjp, xs)
        np.testing.assert_allclose(pullback(seed, None)[0][1], slope)
        moves = (seed, None, None)
        _, (change, _) = op.jvp((hx, by_jvp := ms.copy(), xs), moves, 2, 0.0)
        op.hvp((hx, by_hvp := ms.copy(), xs), (seed, None), moves, 2, 0.0)
    pairs = [(found[0], hy), *zip(found[1], ys, strict=True), (change[1], slope)]
    for pair in (*pairs, (by_jvp, updated), (by_hvp, ms)):
        np.testing.assert_allclose(*pair)


def test_layers_update_half_floats(ops):
    hx, ms, xs = (x.astype(np.float16) for x in normal((2, 3, 4), (2, 4), (2, 3, 4)))
    expected = centring_layers(*(x.astype(float) for x in (hx, ms, xs)))[1]
    ops["centring_layers"](2, 0.0, hx, ms, xs)
    np.testing.assert_allclose(ms, expected, atol=4e-3)


def test_a_formula_calls_layers_that_update(ops):
    xs, hx, ms = normal((4, 3, 5), (2, 3, 5), (2, 5))
    (hy, updated, _), slope = centring_layers(hx, ms, xs), slopes(hx, ms, xs)
    found, pullback = ops["calls_layers"].vjp(xs, hx, ms)
    for pair in ((found, hy), (ms, updated), (pullback(np.ones_like(hy))[1][1], slope)):
        np.testing.assert_allclose(*pair)


def test_layers_cannot_update_what_they_run_over():
    with pytest.raises(opgen.SpecError, match="a float input that is not updated"):
        load_text(SPEC.replace("carry: {h: y}}}", "carry: {h: y}, emit: y, layers: true}}"))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_an_optional_input_goes_by_name_beside_a_variadic_one(ops, count):
    w, b, *xs = normal(*[3] * (count + 2))
    np.testing.assert_allclose(ops["weighed"](*xs, b, c=2), sum(x**2 for x in xs) + 2 * b)
    y, pullback = ops["weighed"].vjp(*xs, b, c=2, w=w)
    np.testing.assert_allclose(y, w * sum(xs) + 2 * b)
    np.testing.assert_allclose(pullback(np.ones(3)), [*[w] * count, [2, 2, 2], sum(xs)])


def test_a_formula_passes_an_optional_input_beside_a_variadic_one(ops, agrees):
    agrees(ops["calls_weighed"], lambda x, w: w * (2 * x + w) + 2 + x**2 + 3 * w, [(3,), (3,)])


@pytest.mark.parametrize("count", [1, 3])
def test_a_key_stands_for_each_array_of_a_variadic_input(ops, count):
    w, seed, *xs = np.abs(normal(*[4] * (count + 2)))
    y, pullback = ops["each"].vjp(*xs, w)
    np.testing.assert_allclose(y, w * np.r_[0, sum(xs)[:-1]] / sum(x**2 for x in xs))
    np.testing.assert_allclose(pullback(seed)[:-1], [n * x * seed for n, x in enumerate(xs, 1)])
    ops["decays"](*(ms := np.array(xs)), 1.0)
    np.testing.assert_allclose(ms, np.array(xs) / 2 + 1)


def test_a_list_takes_a_tuple_of_updates_and_of_gradients(ops):
    w, m = normal((2, 3), (2, 3))
    y, pullback = ops["listed"].vjp(w, updated := m.copy())
    np.testing.assert_allclose(y, (w * m).sum(0))
    np.testing.assert_allclose(updated, [m[1], m[0] + y])
    np.testing.assert_allclose(pullback(np.ones(3))[0], [[1, 1, 1], [2, 2, 2]])
    with pytest.raises(opgen.SpecError, match="a tuple of 2 formulas"):
        load_text(SPEC.replace("(grad(y), 2 * grad(y))", "grad(y)"))


@pytest.mark.parametrize("name", ["swapping", "calls_swapping"])
def test_a_cell_updates_a_list(ops, name):
    xs, h, m = normal((4, 3), 3, (2, 3))
    found = ops[name](xs, h, updated := m.copy())
    for x in xs:
        h = x * m[0] + h * m[1]
        m = [m[1], m[0] + h]
    np.testing.assert_allclose([found, *updated], [h, *m])
