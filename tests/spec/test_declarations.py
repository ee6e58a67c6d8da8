"""Inputs, params, variants, draws and declared gradients."""

import math

import pytest

from opgen.graph import custom
from opgen.graph.axes import ALL_AXES, NO_AXES
from opgen.graph.node import ONE, ZERO, apply, array, number, param
from opgen.spec import load_text
from opgen.spec.declaration import Example, Output, Param

X, P = array("x"), param("p")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2", Param("p", "float", default=2.0)),
        ("-.inf", Param("p", "float", default=-math.inf)),
        ("float", Param("p", "float", required=True)),
        ("null", Param("p", "float", optional=True)),
        ("{type: int, default: 010}", Param("p", "int", default=10)),
        ("True", Param("p", "bool", default=True)),
        ("{type: bool, default: off}", Param("p", "bool", default=False)),
        ("{type: axis, default: [0, -1]}", Param("p", "axis", default=(0, -1))),
        ("{type: axis, default: null}", Param("p", "axis")),
        ("{default: no, choices: [a, no]}", Param("p", "choice", False, "no", ("a", "no"))),
        ("{choices: [1, 2]}", Param("p", "choice", required=True, choices=(1, 2))),
    ],
)
def test_params(text, expected, declare):
    assert declare(params=f"{{p: {text}}}").params == (expected,)


def test_frame_and_collapsed_axes(declare):
    inputs = "{t: 'int[b, ...]', x: 'float[b, k, ...]', s: 'float[]', w: 'float[axis]', u: float}"
    op = declare("x", inputs, params="{axis: {type: axis}}")
    assert op.frame == ("b", "k", "...")
    collapsed = {name: leaf.collapsed for name, leaf in op.variants[0].leaves.items()}
    assert collapsed == {"t": {"k"}, "x": NO_AXES, "s": ALL_AXES, "w": NO_AXES, "u": NO_AXES}
    assert declare("x", "{x: 'float[i, k]', w: 'float[j, k]'}").frame == ("i", "j", "k")


def test_each_variant_lowers_only_its_own_side(declare):
    op = declare(
        'scaled if w is not None and mode in ("a", "b") else -x',
        "{x: float, w: {optional: true, const: true}}",
        params="{mode: {default: c, choices: [a, c, b]}}",
        let="{scaled: w * x}",
        domain="[x > 0, w > 1]",
    )
    assert op.variants[0].when == {"w": None, "mode": "c"}
    assert len(op.variants) == 6
    for variant in op.variants:
        given = variant.when["w"] == "float"
        scaled = given and variant.when["mode"] != "c"
        assert variant.outputs == (apply("stop_gradient", array("w")) * X if scaled else -X,)
        assert (list(variant.lets), "w" in variant.leaves) == (["scaled"] * scaled, given)
        assert len(variant.domain) == 1 + given


@pytest.mark.parametrize(
    "formula",
    [
        "where(p is None, x, p)",
        "Piecewise((x, p == None), (p, True))",
        "p if p is not None and p == p or False else x",
    ],
)
def test_static_tests_work_in_every_kind_of_branch(formula, declare, evaluate):
    op = declare(formula, params="{p: null}")
    assert (evaluate(op, x=2.0), evaluate(op, x=2.0, p=5.0)) == (2, 5)


def test_unlisted_choices_are_those_that_the_formulas_test(declare):
    op = declare("sum(x) if reduce == 'sum' else x", params="{reduce: none}")
    assert op.params[0].choices == ("none", "sum")


def test_reserved_names_change_everywhere():
    text = """
class:
  inputs: [self]
  params: {out: true}
  random: {rng: normal}
  outputs: {def: {formula: self + rng if out else self, dtype: self}, z: 2*def}
  examples: [{self: 1, rng: 2, out: false, def: 1}]
"""
    (op,) = load_text(text)
    assert (op.name, op.order) == ("class_", ("self_", "out_"))
    assert op.outputs[0] == Output("def_", "self_")
    assert (op.variants[0].when, list(op.variants[0].leaves)) == (
        {"out_": True},
        ["self_", "rng_"],
    )
    assert op.examples == (Example({"self_": 1.0, "rng_": 2.0, "out_": False}, {"def_": 1.0}),)
    assert op.variants[1].outputs == (array("self_"), 2 * array("self_"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("normal", ("normal", "float", ONE, ZERO, ONE)),
        ("normal(p, 2)", ("normal", "float", ONE, P, number(2))),
        ("uniform(1, p)", ("uniform", "float", ONE, ONE, P - 1)),
        ("2 * p * uniform(1, 3)", ("uniform", "float", ONE, 2 * P, 2 * (2 * P))),
        ("1 + gumbel() / p", ("gumbel", "float", ONE, ONE, 1 / P)),
        ("bernoulli(p)", ("bernoulli", "bool", P, ZERO, ONE)),
        ("bernoulli(p) / p", ("bernoulli", "float", P, ZERO, 1 / P)),
    ],
)
def test_draws(text, expected, declare):
    op = declare("x * r", params="{p: 0.5}", random=f"{{r: '{text}'}}", inference="{y: x}")
    (draw,) = op.draws
    assert (draw.distribution, draw.kind, draw.p, draw.shift, draw.scale) == expected
    training, inference = op.variants
    assert (training.when, list(training.leaves)) == ({"train": True}, ["x", "p", "r"])
    assert (inference.outputs, list(inference.leaves)) == ((X,), ["x", "p"])


def test_backward_may_use_lets_and_outputs(declare):
    op = declare("floor(x)", let="{a: x + 1}", backward="{x: grad(y) * a * y}")
    value = apply("floor", X)
    expected = custom.with_backward([value], [(X, custom.grad(0) * (X + 1) * value)])
    assert list(op.variants[0].outputs) == expected


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"inputs": "[y]"}, "the output `y` has the same name as the input `y`"),
        ({"inputs": "[x, out, out_]"}, "both need `out_`"),
        ({"inputs": "[x, return_r]", "random": "{r: normal}"}, "both need `return_r`"),
        ({"inputs": "[x, _z]"}, "not a valid input name"),
        ({"inputs": "{x: list(0)}"}, "n from 1 to"),
        ({"inputs": "{x: float32}"}, "not an input type"),
        ({"inputs": "{x: 'float[..., b, ...]'}"}, "given twice"),
        ({"inputs": "{x: float | float}"}, "different kinds"),
        ({"inputs": "{x: {optional: true}}"}, "`x` is optional"),
        ({"inputs": "{x: 'float[b]'}", "formula": "sum(x, 1)"}, "axis 1 is out of range"),
        ({"params": "{a: 1, b: float}"}, "cannot follow the optional `a`"),
        ({"params": "{a: 1}", "signature": "[a, x]"}, "cannot follow the optional `a`"),
        ({"params": "{a: 1}", "signature": "[x]"}, "leaves out `a`"),
        ({"params": "{a: {default: 1, range: 0 <= a < 1}}"}, "default of `a` does not satisfy"),
        ({"params": "{a: {default: 1, range: a > x}}"}, "only params"),
        ({"params": "{a: {default: c, choices: [a, b]}}"}, "must be one of"),
        ({"params": "{a: {type: int, default: 0.5}}"}, "whole number"),
        ({"params": "{axis: -1}", "formula": "sum(x, axis)"}, "`type: axis`"),
        ({"params": "{m: {choices: [a, b]}}", "formula": "m == 'c'"}, "`m` is never `c`"),
        ({"params": "{m: {choices: [a, b]}}", "formula": "m == a"}, "needs quotes"),
        ({"params": "{m: a}", "formula": "m == x"}, "is a choice"),
        ({"let": "{unused: 'max(x, 0)'}"}, "maximum"),
        ({"let": "{a: b, b: x}"}, "used before it is defined"),
        ({"random": "{r: bernoulli(x)}"}, "`u: uniform(0, 1)`"),
        ({"random": "{r: 1 / normal}"}, "scaled and shifted"),
        ({"random": "{r: normal * normal}"}, "exactly one distribution"),
        ({"random": "{r: bernouli(0.5)}"}, "Did you mean `bernoulli`?"),
        ({"inference": "{z: x}"}, "not an output"),
        ({"backward": "{y: x}"}, "not an input that gets a gradient"),
        ({"backward": "{x: grad(x)}"}, "takes an output's name"),
        ({"domain": "x + 1"}, "a condition is needed"),
        ({"formula": "{formula: x, dtype: flaot32}"}, "Did you mean `float32`?"),
        ({"examples": "[{y: 1}]"}, "does not give `x`"),
        ({"examples": "[{x: 1}]"}, "gives no output"),
        ({"examples": "[{x: [[1], [1, 2]], y: 1}]"}, "differ in length"),
        ({"params": "{a: {range: a > 0}}", "examples": "[{x: 1, a: 0, y: 1}]"}, "satisfy a > 0"),
    ],
)
def test_a_bad_declaration_names_the_cause(sections, expected, spec, error_of):
    assert expected in error_of(spec(**sections))
