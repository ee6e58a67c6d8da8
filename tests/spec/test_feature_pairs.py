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
    "name", ["centring", "traced", "tracing", "mixing", "rows", "shifted", "spreading"]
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


def test_layers_take_no_cell_that_updates():
    with pytest.raises(opgen.SpecError, match="cannot run in layers"):
        load_text(SPEC.replace("emit: y}}", "emit: y, layers: true}}"))
