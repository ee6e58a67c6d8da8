"""The oracle against answers known in closed form."""

import ast
import math
from pathlib import Path

import numpy as np
import pytest

import opgen.testing
from opgen.testing import Checks
from opgen.testing.cases import Geometry
from opgen.testing.frames import Frame
from opgen.testing.oracle import Oracle
from opgen.testing.points import seeded
from opgen.testing.settings import settings_of
from opgen.testing.truth import Problem


@pytest.fixture
def problem(declare):
    """A formula at a point, with every cotangent and tangent 1."""

    def make(formula, frame=None, before="", **values):
        text = f"{before}\nf:\n  inputs: [{', '.join(values)}]\n  outputs:\n    y: {formula}"
        variant = declare(text).variants[0]
        seeds = ([1] * len(values), [1])
        return Problem(variant, frame or Frame(), values, tuple(values), 1e-322, seeds)

    return make


def answers(problem, bits=64):
    truth = next(problem.truths(bits))
    return [truth.exact(quantity)[0].tolist() for quantity in ("value", "vjp", "hvp")]


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        ("exp(x) - 1", 1e-200, (1e-200, 1, 1)),
        ("log(1 + exp(x))", -700.0, [math.exp(-700)] * 3),
        ("tanh(x)", 300.0, (1, 4 * math.exp(-600), -8 * math.exp(-600))),
        ("(x - sin(x)) / x**3", 1e-100, (1 / 6, -1e-100 / 60, -1 / 60)),
        ("sin(x)", 1e22, (math.sin(1e22), math.cos(1e22), -math.sin(1e22))),
        ("sin(x)", 1e150, (math.sin(1e150), math.cos(1e150), -math.sin(1e150))),
        (
            "sin(x) / x",
            1e210,
            np.array([math.sin(1e210), math.cos(1e210), -math.sin(1e210)]) / 1e210,
        ),
        ("x**3", 0.0, (0, 0, 0)),
        ("sin(x) / x", 0.0, (1, 0, -1 / 3)),
        ("x * log(x)", 0.0, (0, math.nan, math.nan)),
        ("1 / x", 0.0, [math.nan] * 3),
        ("cosh(x)**2 - sinh(x)**2", 1e8, [math.nan] * 3),
        ("log(1 - x) / log(1 + x)", 2.2213377778045013e-46, (-1, -1, -1)),
        ("abs(x)", 0.0, (0, 0, 0)),
        ("maximum(x, 1)", 1.0, (1, 0.5, 0)),
        ("where(x >= 0, x, exp(x) - 1)", 0.0, (0, 1, 0)),
        ("where(x > 0, sqrt(x), x / 2)", -3.0, (-1.5, 0.5, 0)),
        ("x * stop_gradient(x)", 3.0, (9, 3, 0)),
        ("round(x) * x", 2.5, (5, 2, 0)),
        ("x % 2", -0.5, (1.5, 1, 0)),
    ],
)
def test_value_slope_and_curvature(problem, formula, x, expected):
    np.testing.assert_allclose(np.ravel(answers(problem(formula, x=x))), expected, rtol=1e-15)


def test_a_comparison_sees_operands_in_the_working_precision(problem):
    step = problem("where(x > 0.1, 1, 0)", x=float(np.float32(0.1)))
    assert answers(step, 32)[0] == [0]
    assert answers(step, 64)[0] == [1]


def test_a_branch_that_rounding_could_flip_is_not_used(problem):
    assert not problem("maximum(0.2 * x + 0.5, 0)", x=-2.5).is_usable(32)
    assert problem("maximum(0.25 * x + 0.5, 0)", x=-2.0).is_usable(32)


def test_a_declared_gradient_is_used_inside_a_calling_op(problem):
    before = "g: {inputs: [v], outputs: {y: floor(v)}, backward: {v: grad(y) * v}}"
    # The gradient is 2 g(2x) * 4x, and differentiating that uses the declared rule again.
    assert answers(problem("g(2 * x)**2", before=before, x=1.25)) == [[4], [20], [16 + 50]]


def test_a_slope_that_reads_a_call_is_not_held_by_the_callers_rule(problem):
    before = "g: {inputs: [v], outputs: {y: floor(v)}, backward: {v: grad(y) * v}}"
    formula = "g(x) * w\n  backward: {x: 3 * grad(y)}"
    assert answers(problem(formula, before=before, x=1.25, w=2.0)) == [[2], [3, 1], [1.25, 0]]


def test_ties_in_a_row_are_split_evenly(problem):
    row = problem("max(x, axis=0)", Frame((4,)), x=np.array([2.0, 1, 2, 2]))
    assert answers(row)[1] == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], rel=1e-15)


def test_a_limit_does_not_break_a_tie(problem):
    formula, zeros = "max(x * sum(x**2) / sum(2 * x**2), axis=1)", np.zeros((2, 4))
    assert np.isnan(answers(problem(formula, Frame((2, 4)), x=zeros))[1]).all()


def test_a_kink_along_a_plane_has_no_slope(problem):
    formula = "sqrt(sum((w * sum(x * w, axis=0))**2, axis=0))"
    for last in np.linspace(-2.5, -1.5, 9):
        row = problem(formula, Frame((3,)), x=np.zeros(3), w=np.array([1, 1, last]))
        assert np.isnan(answers(row)[1][:3]).all()


def test_a_long_row_is_that_of_its_repeated_entries(problem, declare):
    declaration = declare("f: {inputs: [x], outputs: {y: 'log(sum(exp(x), axis=0))'}}")
    setting = settings_of(declaration, declaration.variants[0])[0]
    frame, x = next(Geometry((70001,)).frames(setting, seeded())), np.linspace(-1, 1, 6)
    (value,), slopes, _ = answers(problem("log(sum(exp(x), axis=0))", frame, x=x))
    full = np.exp(frame.expand(x))
    assert len(full) == 70001
    assert value == pytest.approx(math.log(math.fsum(full)), rel=1e-15)
    np.testing.assert_allclose(frame.expand(np.array(slopes)), full / math.fsum(full), rtol=1e-15)


def test_conditioning_and_running_error(problem):
    truth = next(problem("exp(x) - 1", x=2.0**-20).truths(32))
    assert truth.conditioning("value") == pytest.approx([2.0**-20], rel=1e-5)
    assert truth.running_error("value", 32) == pytest.approx([2.0**-23], rel=1e-3)


def test_the_checks_share_no_derivative_rule_with_the_compiler():
    forbidden = (
        "opgen.derive",
        "opgen.stabilize",
        "opgen.lower",
        "opgen.backends",
        "opgen.compiler",
    )
    folder = Path(opgen.testing.__file__).parent
    for name in ("tape", "unroll", "oracle", "bounds", "truth", "judge", "points", "cases", "plan"):
        for node in ast.walk(ast.parse((folder / f"{name}.py").read_text(encoding="utf-8"))):
            assert not (isinstance(node, ast.ImportFrom) and node.module.startswith(forbidden))
            assert not (isinstance(node, ast.Attribute) and node.attr == "partials")


@pytest.mark.parametrize("quantity", ["vjp", "hvp"])
def test_chained_quotients_agree_with_those_of_the_whole_formula(make_op, quantity):
    op = make_op(
        """
        inputs: [x, w]
        stabilize: false
        outputs:
          y: tanh(x @ w) / sqrt(1 + mean(x**2, -1)) - stop_gradient(x @ w) * max(x, axis=-1)
        """
    )
    (case,) = Checks(op)._plan.cases("plain", np.dtype("f4"))
    chained = case.problems[0].trace(32).oracle
    whole = Oracle(chained.tape, [], chained.inputs, chained.outputs, chained=False)
    pairs = zip(*(each.settle(quantity, lambda _: 1e-40) for each in (chained, whole)), strict=True)
    assert all(abs(a - b) < 1e-17 * abs(b) for a, b in pairs)
