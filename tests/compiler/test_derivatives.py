"""Derivatives of elementwise formulas, and what they mean at kinks and in untaken branches."""

import inspect

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.graph.exact import constant_value, evaluate_primitive
from opgen.graph.node import apply, array, number
from opgen.graph.partials import partial
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import substitute

inf, nan = np.inf, np.nan
LOGICAL = {"and", "or", "not", "where", "lt", "le", "gt", "ge", "eq", "ne", "to_float", "low_bits"}
SMOOTH = [
    name
    for name, row in PRIMITIVES.items()
    if row.arity
    and name not in LOGICAL | {"rarely", "stop_gradient", "polygamma", "polygamma_drop"}
]


def gradients(op, *inputs):
    y, pullback = op.vjp(*(np.asarray(value, np.float64) for value in inputs))
    return [gradient.tolist() for gradient in pullback(np.ones_like(y))]


@pytest.mark.parametrize("name", SMOOTH)
def test_each_primitive_has_the_slope_of_its_exact_function(name):
    leaves = [array(f"x{i}") for i in range(PRIMITIVES[name].arity)]
    numerators = [23 if name == "acosh" else 11, 5, 3][: len(leaves)]
    point = {leaf: number(n) / 16 for leaf, n in zip(leaves, numerators, strict=True)}
    for index, leaf in enumerate(leaves):
        (slope,) = substitute([partial(apply(name, *leaves), leaf)], point)
        orders = [int(i == index) for i in range(len(leaves))]
        with mpmath.workprec(200):
            at = [mpmath.mpf(n) / 16 for n in numerators]
            expected = mpmath.diff(lambda *xs: evaluate_primitive(name, *xs), at, orders)
        assert float(constant_value(slope)) == pytest.approx(float(expected), rel=1e-14, abs=1e-40)


@pytest.mark.parametrize("stabilize", [False, True])
@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("where(x > 0, sqrt(x), x / 2)", [-3, 0, 4], [0.5, 0.5, 0.25]),
        ("sqrt(where(x > 0, x, 0))", [-1, 0, 4], [0, 0, 0.25]),
        ("log(maximum(x, 1))", [-inf, 1, 2], [0, 0.5, 0.5]),
        ("where(x > 20, x, exp(x))", [1000, 0], [1, 1]),
        ("abs(x)", [-2, 0, 2], [-1, 0, 1]),
        ("abs(atan2(x, x))", [0], [0]),
        ("abs(cbrt(x))", [0, -1], [0, -1 / 3]),
        ("floor(x) + sign(x) + (x > 0)", [-1, 0, 2.5], [0, 0, 0]),
        ("x * stop_gradient(x)", [3], [3]),
        ("-2 * (x % 3)", [-4], [-2]),
    ],
)
def test_kinks_and_untaken_branches(formula, backend, text, x, expected, stabilize):
    assert gradients(formula(text, stabilize=stabilize), x) == [expected]


def test_an_untaken_branch_gets_nothing_of_an_infinite_cotangent(formula, backend):
    _, pullback = formula("where(x > 0, x, z)", "x, z").vjp(np.array([1.0, -1]), np.array([nan, 2]))
    gx, gz = pullback(np.array([inf, nan]))
    assert_array_equal(gx, [inf, 0])
    assert_array_equal(gz, [0, nan])


def test_a_zero_cotangent_wins_against_inf_and_nan(formula, backend):
    _, pullback = formula("sqrt(x)").vjp(np.array([0, -1, nan]))
    assert_array_equal(pullback(np.zeros(3))[0], [0, 0, 0])


def test_a_norm_has_gradient_zero_at_zero(formula, backend):
    assert gradients(formula("sqrt(x**2 + z**2)", "x, z", stabilize=False), 0, 0) == [0, 0]
    assert gradients(formula("sqrt(sum(x**2, axis))"), [[0, 0], [0, 2]]) == [[[0, 0], [0, 1]]]


def test_a_zero_weight_flattens_a_cone(formula, backend):
    op = formula("w * sqrt(sum(x**2, axis))", "x, w")
    assert gradients(op, [0, 0], 0) == [[0, 0], 0]
    assert gradients(formula("w * sqrt(x)", "x, w"), [0, 0], [0, 1])[0] == [0, inf]


def test_the_guards_of_power_leave_second_derivatives_alone(formula, backend):
    power = formula("x**p", "x, p")
    assert gradients(power, [0, 0, 0], [0, 1, 2]) == [[0, 1, 0], [0, 0, 0]]
    assert power.hvp((4.0, 0.0), 1.0, (1.0, None))[1] == pytest.approx(0.25)
    assert power.hvp((1.0, 3.0), 1.0, (None, 1.0))[0] == pytest.approx(1)


def test_a_chain_of_lets_costs_linear_time():
    lets = "".join(f"    a{i}: (a{i - 1} + sin(a{i - 1})) / 2\n" for i in range(1, 301))
    text = f"f:\n  inputs: [a0]\n  stabilize: false\n  let:\n{lets}  outputs: {{y: a300}}\n"
    value, slope = 1.0, 1.0
    for _ in range(300):
        value, slope = (value + np.sin(value)) / 2, slope * (1 + np.cos(value)) / 2
    with opgen.config(backend="numpy"):
        assert gradients(opgen.compile(text).f, 1) == [pytest.approx(slope, rel=1e-12)]


@pytest.mark.parametrize(
    ("text", "inputs", "wrt", "kept"),
    [
        ("x + z", "x, z", None, ()),
        ("x * z", "x, z", ("x",), ("z",)),
        ("exp(x)", "x", None, ("y",)),
        ("tanh(x)", "x", None, ("x",)),
    ],
)
def test_backward_keeps_only_what_it_reads(formula, text, inputs, wrt, kept):
    arrays = [np.ones(3) for _ in inputs.split(",")]
    assert formula(text, inputs).vjp(*arrays, wrt=wrt)[1].saved == kept


def test_an_output_rounded_to_half_is_not_reused(formula, backend):
    x = np.float16([-17.5, 11.5])
    _, pullback = formula("exp(x)").vjp(x)
    assert pullback.saved == ("x",)
    gy = np.float16([60000, 0.001])
    assert_allclose(pullback(gy)[0], np.exp(x.astype(float)) * gy, rtol=1e-3)


def test_arithmetic_on_params_is_done_in_float64(make_op, backend):
    op = make_op("inputs: [x]\nparams: {beta: 0.999999}\noutputs: {y: x / (1 - beta)}")
    y = op(np.float32([1]))
    assert y.dtype == np.float32
    assert_allclose(y, 1e6, rtol=2e-7)
    assert op(np.float32([1]), beta=1) == inf


def test_a_declared_gradient_survives_a_call(make_op, backend):
    op = make_op("inputs: [x, w]\noutputs:\n  y: w * spike(2 * x)")
    slope = 2 / (1 + (np.pi * 0.5) ** 2)
    assert gradients(op, 0.25, 3) == pytest.approx([3 * slope, 1])
    assert op.jvp((0.25, 3.0), (1.0, None))[1] == pytest.approx(3 * slope)
    assert op.hvp((0.25, 3.0), 1.0, (None, 1.0))[0] == pytest.approx(slope)


def test_inputs_without_a_declared_gradient_keep_the_derived_one(make_op, backend):
    op = make_op(
        """
        inputs: [x, w]
        outputs: {y: x * w}
        backward:
          x: clip(grad(y) * w, -1, 1)
        """
    )
    assert gradients(op, [2, 2], [5, 0.5]) == [[1, 0.5], [2, 2]]
    assert op.hvp((2.0, 5.0), 1.0, (None, 1.0))[0] == 1
    with pytest.raises(TypeError, match="not linear"):
        op.jvp((2.0, 5.0), (1.0, 1.0))


def test_complex_inputs_need_a_holomorphic_formula(formula):
    z = np.array([0.5 + 2j])
    y, pullback = formula("w * sigmoid(x) + tanh(x)", "x, w").vjp(z, np.array([3.0]))
    s = 1 / (1 + np.exp(-z))
    gx, gw = pullback(np.array([1j]))
    assert_allclose(y, 3 * s + np.tanh(z))
    assert_allclose(gx, 1j * (3 * s * (1 - s) + 1 / np.cosh(z) ** 2))
    assert gw.dtype == np.float64
    assert_allclose(gw, (1j * s).real)
    with pytest.raises(TypeError, match="holomorphic.*abs"):
        formula("abs(x)")(z)


@pytest.mark.parametrize("rule", ["grad(y) * sqrt(x)", "grad(y) / sqrt(x)", "-(log(x) * grad(y))"])
def test_a_zero_cotangent_wins_in_a_declared_gradient(make_op, backend, rule):
    op = make_op(f"inputs: [x]\nstabilize: false\noutputs: {{y: x}}\nbackward:\n  x: {rule}")
    _, pullback = op.vjp(np.array([-1, nan, 0, inf, -1]))
    assert_array_equal(pullback(np.array([0.0, 0, 0, 0, 1]))[0], [0, 0, 0, 0, nan])


def test_a_declared_gradient_in_an_untaken_branch_adds_nothing(formula, backend):
    op = formula("where(x > 0, spike(log(x)), x)", stabilize=False)
    assert gradients(op, [-1, 1]) == [[1, 1]]


def test_a_logistic_function_and_its_slope_share_one_exponential(formula, backend):
    op = formula("w / (1 + exp(-x)) + z * sigmoid(x)", "x, w, z")
    x = np.float64([-800, -30, 0, 30, 800])
    s = np.float64([float(1 / (1 + mpmath.exp(-value))) for value in x])
    assert_allclose(gradients(op, x, np.ones(5), np.ones(5)), [2 * s * s[::-1], s, s], rtol=1e-15)
    for variant in op.record.variants:
        assert inspect.getsource(variant.vjp.function).count("np.exp(") == 1


@pytest.mark.parametrize(("value", "of_w"), [("2", 0), ("w", 1)])
def test_a_declared_gradient_varies_where_the_value_does_not(make_op, backend, value, of_w):
    op = make_op(
        f"""
        inputs: {{x: "float[b, k]", w: "float[k]"}}
        outputs: {{y: {value}}}
        backward: {{x: grad(y) * x}}
        """
    )
    x, w, seed = np.float64([[1, 2], [3, 4]]), np.ones(2), np.float64([[1, 10], [100, 1000]])
    gx, gw = op.vjp(x, w)[1](seed)
    assert_array_equal(gx, seed * x)
    assert_array_equal(gw, of_w * seed.sum(0))
    assert_array_equal(op.jvp((x, w), (seed, None))[1], seed * x)


def test_a_declared_gradient_may_read_a_larger_input(make_op, backend):
    op = make_op(
        """
        inputs: {x: "float[k]", w: "float[b, k]"}
        outputs: {y: x}
        backward: {x: grad(y) * w}
        """
    )
    w, seed = np.float64([[1, 2], [3, 4]]), np.float64([[1, 10], [100, 1000]])
    assert_array_equal(op.vjp(np.ones(2), w)[1](seed)[0], (seed * w).sum(0))


def test_a_declared_gradient_gets_the_whole_cotangent_of_a_total(backend):
    ops = opgen.compile(
        "total: {inputs: [x], outputs: {y: sum(x)}, backward: {x: grad(y) * x}}\n"
        "f: {inputs: [x, w], outputs: {y: w * total(x)}}"
    )
    assert gradients(ops.f, [1, 2], [10, 100]) == [[110, 220], [3, 3]]


@pytest.mark.parametrize(
    ("inputs", "rule"),
    [
        ("[x, w]", "grad(y) * sum(x, -1)"),
        ("[x, w]", "grad(y) * x"),
        ('{x: "float[b, k]", w: "float[b]"}', "grad(y) * sum(x, -1)"),
        ('{x: "float[b, k]", w: "float[b]"}', "grad(y) * x"),
    ],
)
def test_a_declared_gradient_counts_each_entry_of_a_row_once(make_op, backend, inputs, rule):
    op = make_op(f"inputs: {inputs}\noutputs:\n  y: sum(x * w, -1)\nbackward:\n  w: {rule}")
    x, w = np.float64([[1, 2, 3], [4, 5, 6]]), np.ones((2, 1) if inputs == "[x, w]" else 2)
    assert op.vjp(x, w)[1](np.float64([1, 10]))[1].ravel().tolist() == [6, 150]
    assert op.jvp((x, w), (None, w))[1].tolist() == [6, 15]


@pytest.mark.parametrize(
    ("value", "rule", "expected"),
    [
        ("x * sum(x, -1)", "grad(y) * sum(x, -1) + sum(grad(y) * x, -1)", 2 * 3 * 110),
        ("x - mean(x, -1)", "grad(y) - mean(grad(y), -1)", 0),
    ],
)
def test_a_declared_gradient_sums_its_cotangents_once_where_its_result_is_broadcast(
    backend, value, rule, expected
):
    ops = opgen.compile(
        f'g: {{inputs: [x], outputs: {{y: "{value}"}}, backward: {{x: "{rule}"}}}}\n'
        "f: {inputs: [x, w], outputs: {y: w * g(x)}}"
    )
    assert gradients(ops.f, [3], [10, 100])[0] == [expected]


@pytest.mark.parametrize(("rule", "expected"), [("grad(y)", 3.5), ("minimum(grad(y), 1)", 1.5)])
def test_two_calls_with_the_same_declared_gradient_each_count(backend, rule, expected):
    ops = opgen.compile(
        "snap: {inputs: [x], params: {step: 1}, outputs: {y: round(x / step) * step},"
        f' backward: {{x: "{rule}"}}, stabilize: false}}\n'
        'f: {inputs: [x], outputs: {y: "3 * snap(x, 1) + snap(x, 4) / 2"}, stabilize: false}'
    )
    assert gradients(ops.f, [2.7]) == [[expected]]


def test_a_slope_through_a_reduction_moves_with_an_input_that_has_a_rule(make_op, backend):
    op = make_op(
        """
        inputs: [x, w]
        outputs: {y: "log(1 + exp(x * sum(w)))"}
        backward: {x: grad(y)}
        """
    )
    x, w, s = np.float64([2]), np.float64([0.5]), 1 / (1 + np.exp(-1))
    assert_allclose(op.hvp((x, w), np.ones(1), (None, np.ones(1)))[0], s + s * (1 - s))


@pytest.mark.parametrize("value", ["sin(softmax(x - w))", "exp(d(x * w))", "d(d(x * w) * x) * w"])
def test_a_slope_through_other_rules_moves_with_an_input_that_has_a_rule(backend, value):
    def declared(y, rule):
        return {"outputs": {"y": y}, "backward": {"x": rule}}

    specs = {
        "d": {"inputs": ["x"], **declared("sin(x)", "grad(y) * cos(x)")},
        "ruled": {"inputs": ["x", "w"], **declared(value, "grad(y)")},
        "plain": {"inputs": ["x", "w"], "outputs": {"y": value.replace("d(", "sin(")}},
    }
    made = opgen.compile(specs)
    x, w, seed, tangent = np.random.default_rng(0).normal(size=(4, 3))
    found, expected = (op.hvp((x, w), seed, (0 * x, tangent)) for op in (made.ruled, made.plain))
    assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize(
    ("step", "result", "rule"),
    [
        ("sin(h[t - 1] / 2 + sin(g(x, h[t - 1] + w)))", "h", {}),
        ("sin(g(x, h[t - 1] + g(x, mean(w, t))))", "h", {}),
        ("sin(h[t - 1] + w)", "g(x, cumsum(h, t))", {}),
        ("sin(h[t - 1] + w)", "g(x, h - mean(h, t))**2", {}),
        ("sin(h[t - 1] + cumsum(g(x, w), t))", "h", {}),
        ("sin(h[t - 1] + w * mean(x, t))", "h", {"x": "0 * grad(y)"}),
        ("sin(h[t - 1] + cumsum(w * x, t))", "h", {"x": "0 * grad(y)"}),
    ],
)
def test_a_rule_for_one_input_leaves_the_others_slopes_through_a_recurrence(
    backend, step, result, rule
):
    def made(is_ruled):
        g = {"inputs": ["x", "w"], "outputs": {"y": "w * (x - 2)"}}
        f = {"inputs": dict.fromkeys("xw", "float[t]"), "let": {"h[t]": step}}
        f |= {"initial": {"h": 0.25}, "outputs": {"y": result}}
        g |= {"backward": {"x": "grad(y)"}} if is_ruled else {}
        f |= {"backward": rule} if is_ruled and rule else {}
        return opgen.compile({"g": g, "f": f}).f

    x, w, seed, tangent = np.random.default_rng(0).uniform(1, 2, size=(4, 4))

    def by_w(op):
        y, pullback = op.vjp(x, w)
        moved = (0 * x, tangent)
        return [y, pullback(seed)[1], op.jvp((x, w), moved)[1], op.hvp((x, w), seed, moved)[1]]

    assert_allclose(by_w(made(True)), by_w(made(False)), 1e-10)


@pytest.mark.parametrize("along", ["cumsum(x, t)", "mean(x, t)", "x[maximum(t - 1, 0)]", "s"])
def test_a_step_may_not_call_an_op_whose_rule_replaces_work_along_time(along):
    inputs = dict.fromkeys("xw", "float[t]")
    g = (
        {"inputs": inputs, "let": {"s[t]": "s[t - 1] / 2 + x"}}
        if along == "s"
        else {"inputs": inputs}
    )
    g |= {"outputs": {"y": f"w + {along}"}, "backward": {"x": "grad(y)"}}
    with pytest.raises(opgen.SpecError, match="has `backward` and works along `t`"):
        opgen.compile({"g": g, "f": {"inputs": inputs, "outputs": {"h[t]": "g(x, h[t - 1] + w)"}}})


def test_a_long_chain_of_normalisations_has_a_forward_derivative(make_op, backend):
    op = make_op(
        """
        inputs: [x, w]
        let:
          a: w - log(sum(exp(x + w), -2))
          b: x - log(sum(exp(a + x), -1))
          c: b - log(sum(exp(b), -2))
        outputs: {y: "c - log(sum(exp(c), -1))"}
        """
    )
    x, w, seed, tangent = np.random.default_rng(0).normal(size=(4, 3, 3))
    moved = op.jvp((x, w), (tangent, 0 * w))[1]
    assert_allclose(np.vdot(seed, moved), np.vdot(op.vjp(x, w)[1](seed)[0], tangent))


@pytest.mark.parametrize(
    ("constant", "expected"),
    [("1 % (1/3)", 1 % (1 / 3)), ("floor(log(27)/log(3))", 3), ("ceil(sqrt(2)*sqrt(2))", 2)],
)
def test_a_constant_at_a_jump_is_taken_from_rounded_operands(formula, constant, expected):
    with opgen.config(backend="numpy"):
        assert formula(f"x + {constant}", stabilize=False)(0.0) == expected
