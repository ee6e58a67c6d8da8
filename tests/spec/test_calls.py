"""Ops that call ops."""

import pytest

from opgen.graph.node import array, param
from opgen.graph.walk import topological
from opgen.spec import load_text

X = array("x")
PAIR = "pair:\n  inputs: [x]\n  params: {k: 1/3}\n  outputs: {a: k*x, b: a + 1}\n"
LOSS_INPUTS = "{x: 'float[n, c]', t: 'int[n]'}"


def graphs(op):
    return [(variant.when, variant.outputs, variant.domain) for variant in op.variants]


@pytest.mark.parametrize(
    ("formula", "sections", "expected"),
    [
        ("pair(x)[0]", {}, 2),
        ("pair(k=2, x=x + 1)[-1]", {}, 15),
        ("a * b", {"let": "\n    a, b: pair(x, 2*p)", "params": "{p: 1}"}, 156),
    ],
)
def test_arguments_defaults_and_several_outputs(formula, sections, expected, spec, evaluate):
    assert evaluate(load_text(spec(formula, **sections) + PAIR)[0], x=6.0) == expected


def test_who_wins_a_name(spec, evaluate):
    text = spec("exp(x) + np.exp(0) + relu(x) + sum(x)") + spec("10*exp(0*x)", name="exp")
    text += spec("100*relu(x)", name="relu") + spec("-x", name="sum")
    assert evaluate(load_text(text)[0], x=2.0) == 10 + 1 + 200 + 2


def test_a_shipped_op_keeps_its_own_callees(spec):
    op, _ = load_text(spec("mish(x) + softplus(x)") + spec("2*x", name="softplus"))
    assert op.variants[0].outputs == (load_text(spec("mish(x)"))[0].variants[0].outputs[0] + 2 * X,)
    assert graphs(load_text(op.source)[0]) == graphs(op)


def test_an_op_that_only_exports_a_built_in_does_not_hide_it(spec, evaluate):
    assert evaluate(load_text(spec("log(x, 2)") + spec("log(x)", name="log"))[0], x=8.0) == 3


def test_source_ignores_unrelated_ops_and_comments(spec):
    shared = spec(name="g", params="&shared {k: 2}")
    text = spec("pair(x, k)[1]", params="*shared") + PAIR
    first = load_text(shared + text)[1]
    second = load_text("# note\n" + shared.replace("y: x", "y: -x") + spec(name="h") + text)[2]
    assert first.source == second.source
    assert [op.name for op in load_text(first.source)] == ["f", "pair"]
    assert graphs(load_text(first.source)[0]) == graphs(first)


@pytest.mark.parametrize(
    ("formula", "inputs", "axes"),
    [
        ("softmax(x)", "[x]", {-1}),
        ("softmax(x)", "{x: 'float[b, k]'}", {"k"}),
        ("softmax(x, (0, 1))", "[x]", {0, 1}),
        ("logsumexp(x)", "[x]", {None}),
        ("rms_norm(x, 1)", "[x]", {-1}),
        ("softmax_cross_entropy(x, t, reduce='no')", LOSS_INPUTS, {"c"}),
    ],
)
def test_axes_become_the_callers(formula, inputs, axes, declare):
    nodes = topological(declare(formula, inputs).variants[0].outputs)
    assert {node.attr for node in nodes if node.op in ("sum", "mean", "pick")} == {frozenset(axes)}


def test_choices_and_absent_inputs_pass_through(declare, evaluate):
    inputs = LOSS_INPUTS[:-1] + ", w: {type: 'float[c]', optional: true}}"
    formula = "softmax_cross_entropy(x, t, class_weight=w, reduce=how)"
    op = declare(formula, inputs, params="{how: {default: mean, choices: [mean, no]}}")
    arguments = {"x": [[0.0, 0.0], [1.0, 1.0]], "t": [0, 1]}
    assert evaluate(op, **arguments) == pytest.approx(0.69314718)
    weighted = evaluate(op, **arguments, w=[1.0, 2.0], how="no")
    assert weighted == pytest.approx([0.69314718, 1.38629436])


def test_each_call_draws_afresh_and_follows_the_training_flag(declare):
    op = declare("dropout(x, p) + dropout(x, p)", "[x, mask]", params="{p: 0.1}")
    first, second = op.draws
    assert len({first.name, second.name, "mask"}) == 3
    assert first.p is second.p is 1 - param("p")
    training, inference = op.variants
    assert training.outputs == (X * array(first.name) + X * array(second.name),)
    assert (inference.when, inference.outputs) == ({"train": False}, (X + X,))
    assert list(inference.leaves) == ["x", "mask", "p"]


def test_domains_and_declared_gradients_come_along(spec, declare):
    op, _ = load_text(spec("g(x - 1)") + spec("1/x", name="g", domain="x > 0"))
    assert op.variants[0].domain == (X - 1 > 0,)
    (output,) = declare("round_ste(2*x)").variants[0].outputs
    assert output.op == "result" and output.args[1].args[0] is 2 * X


@pytest.mark.parametrize(
    ("formula", "inputs", "expected"),
    [
        ("pair(x)", "[x]", "2 values, where one is needed"),
        ("pair(x)[2]", "[x]", "from 0 to 1"),
        ("pair(x, x)[0]", "[x]", "cannot vary per element"),
        ("elu(x, alhpa=1)", "[x]", "Did you mean `alpha`?"),
        ("elu(x, x=1)", "[x]", "given twice"),
        ("dropout(x, 1)", "[x]", "must satisfy 0 <= ratio < 1"),
        ("softmax_cross_entropy(x, t, reduce='sum')", LOSS_INPUTS, "must be one of"),
        ("softmax_cross_entropy(x, t)", "{x: float, t: int}", "Name the axes"),
    ],
)
def test_a_bad_call_names_the_cause(formula, inputs, expected, spec, error_of):
    assert expected in error_of(spec(formula, inputs) + PAIR)


def test_a_cycle_is_an_error(spec, error_of):
    assert "cycle: f -> g -> f" in error_of(spec("g(x)") + spec("f(x)", name="g"))
