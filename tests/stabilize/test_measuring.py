"""The identities, the error model and the exact values that the search rests on."""

import dataclasses
import math
import random

import mpmath
import numpy as np
import pytest

from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import apply, array
from opgen.graph.walk import topological
from opgen.stabilize import library
from opgen.stabilize.identities import IDENTITIES, A, D
from opgen.stabilize.measure import Bench, Reference, ulps
from opgen.stabilize.model import Model
from opgen.stabilize.sampling import Problem, Sample, sample
from opgen.stabilize.truth import Oracle

x, y = array("x"), array("y")


def evaluate(root, values):
    values = dict(values)
    for node in topological([root]):
        if node.op == "number":
            values[node] = from_fraction(node.attr)
        elif node not in values:
            values[node] = evaluate_primitive(node.op, *(values[arg] for arg in node.args))
    return values[root]


def disagreements(identity):
    """At each seeded point of the domain, relative to the change for a step."""
    draw, found = random.Random(0), []
    with mpmath.workprec(400):
        for _ in range(300):
            at = {v: draw.choice([-1, 1]) * mpmath.mpf(2) ** draw.uniform(-8, 6) for v in (A, D)}
            left = evaluate(identity.left, at) if evaluate(identity.domain, at) else mpmath.nan
            if mpmath.isfinite(left):
                base = (
                    evaluate(identity.left, at | {D: mpmath.mpf(0)})
                    if identity.use == "step"
                    else 0
                )
                found.append(abs(evaluate(identity.right, at) - left) / (abs(left - base) + 1e-90))
    return found


@pytest.mark.parametrize("identity", IDENTITIES, ids=lambda row: f"{row.use}-{row.function}")
def test_identity_holds_on_its_domain(identity):
    found = disagreements(identity)
    assert len(found) >= 10
    assert all(gap < 2e-16 for gap in found)


def test_a_false_identity_is_caught():
    (row,) = (row for row in IDENTITIES if (row.use, row.function) == ("step", "atan"))
    false = dataclasses.replace(row, right=apply("atan", A) + apply("atan", D / (1 + A * (A + D))))
    assert max(disagreements(false)) > 1e-3


@pytest.mark.parametrize("op", ["exp", "expm1", "log", "log1p", "sin", "tanh", "erf", "hypot"])
def test_library_functions_match_the_machines_within_an_ulp(op):
    at = np.array([1e-300, 3e-9, 0.3, 1.7, 40.0, 700.0])
    args = (at, at[::-1]) if op == "hypot" else (at,)
    expected = np.array([getattr(math, op)(*point) for point in zip(*args, strict=True)])
    assert ulps(library.call(op, *args), expected, 64).max() <= 1


def truth(unit, **point):
    model = Model({array(name): np.array([value], float) for name, value in point.items()}, 64)
    return Oracle(unit, model).truth(0).value


def test_precision_rises_until_an_absorbed_term_shows():
    assert truth(apply("log", 1 + apply("exp", x)), x=-700) == pytest.approx(math.exp(-700), abs=0)
    assert truth(1 + apply("tanh", x), x=-300) == pytest.approx(2 * math.exp(-600), abs=0)


def test_limits():
    assert truth(x * apply("log", x), x=0) == 0
    assert truth((1 + 1 / x) ** x, x=math.inf) == pytest.approx(math.e, rel=1e-15)
    assert math.isnan(truth(x * apply("log", y), x=0, y=0))
    assert math.isnan(truth(apply("sqrt", x) ** 2, x=-1))


def test_an_oscillation_has_no_limit():
    for unit in (1 + apply("sin", x), x * apply("sin", x), x * apply("cos", 3 * x)):
        for edge in (math.inf, -math.inf):
            found = Oracle(unit, Model({x: np.array([edge])}, 64)).truth(0)
            assert found is None or math.isnan(found.value)
    assert truth(x + apply("sin", x), x=math.inf) == math.inf


def errors(unit, at):
    every = np.ones(len(at), bool)
    points = Sample(
        {x: np.array(at, np.float32).astype(float)}, every, every, every * 1.0, every * np.inf
    )
    return Bench(Reference(Problem(unit), points), 32).errors(unit)


def test_cancellation_is_the_formulas_fault_but_a_root_is_not():
    assert errors(apply("exp", x) - 1, [1e-5])[0] > 1000
    assert errors(apply("exp", x) - 2, [0.69315])[0] < 4


def test_the_rounding_of_an_exponent_counts_only_where_it_does_not_cancel():
    growth, model = apply("exp", x / 3), Model({x: np.array([200.0])}, 32)
    ratio = growth / (1 + growth)
    relative = [model.noise(form) / model.value(form) for form in (growth, ratio)]
    assert relative[0] > 10 * relative[1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda gap: gap * gap,
        lambda gap: apply("gate", gap, x + 2),
        lambda gap: apply("maximum", 0, gap),
    ],
)
def test_a_zero_left_by_cancellation_is_not_taken_for_exact(wrap):
    assert errors(wrap(apply("exp", x) - 1), [1e-18])[0] > 1000


def test_points_find_zeros_thresholds_and_narrow_domains():
    column = sample(Problem((x + 40) / (1 - apply("exp", (x + 40) / 1000)))).points[x]
    assert -40 in column
    assert ((column > 88_700) & (column < 95_000)).any()
    assert sample(Problem(apply("exp", x) - y, (x > 10**5, x < 10**5 + 9, y > x))).inside.sum() > 30
    assert sample(Problem(apply("exp", x), (abs(x - 500) * 10 < 1,))).inside.sum() > 30


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "pow", "sin", "tanh", "cosh"])
def test_the_model_s_functions_are_the_same_without_longdouble(name, monkeypatch):
    rng = np.random.default_rng(0)
    args = np.ldexp(rng.normal(size=(2, 3000)), rng.integers(-70, 12, (2, 3000)))
    args = args[: 1 + (name == "pow")]
    quick = library.call(name, *args)
    monkeypatch.setattr(library, "_WIDE", {})
    np.testing.assert_array_equal(quick, library.call(name, *args))
