"""The checks fail when they should. Each faulty op is a real one, compiled from a wrong spec."""

import re

import numpy as np
import pytest

from opgen import emit
from opgen.compiler import load_op
from opgen.stabilize import Stabilizer
from opgen.testing import Checks
from opgen.testing.accuracy import measure, table_of
from opgen.testing.render import inexact_results

EVERY_BACKEND = pytest.mark.parametrize(
    "target", ["numpy-float32", "native-float32", "cuda-float32"]
)


def spec(formula, inputs="x, w", extra=""):
    return (
        f"f:\n  inputs: [{inputs}]\n  stabilize: false\n  {extra}\n  outputs:\n    y: {formula}\n"
    )


TRUE = spec("sin(x) * w + x")


def checks(op, **options):
    return Checks(op, full=False, **options)


@EVERY_BACKEND
@pytest.mark.parametrize(
    "gradient", ["grad(y) * (1 - cos(x) * w)", "grad(y) * cos(x) * w"], ids=["sign", "dropped term"]
)
def test_a_wrong_gradient_is_caught(impostor, gradient, target):
    faulty = checks(impostor(TRUE, spec("sin(x) * w + x", extra=f"backward: {{x: {gradient}}}")))
    faulty.values(target)
    with pytest.raises(AssertionError, match="the gradient by x is wrong"):
        faulty.gradients(target)
    with pytest.raises(AssertionError, match="the tangent of y is wrong"):
        faulty.forward_mode(target)
    with pytest.raises(AssertionError, match="disagrees with finite differences"):
        faulty.finite_differences(target)


@EVERY_BACKEND
def test_a_wrong_value_is_caught_and_shown(impostor, target):
    with pytest.raises(AssertionError) as failure:
        checks(impostor(TRUE, spec("sin(x) * w - x"))).values(target)
    shown = re.search(
        r"point: +x=(\S+), w=(\S+)\n +expected: (\S+)\n +actual: +(\S+)", str(failure.value)
    )
    x, w, expected, actual = map(float, shown.groups())
    assert expected == pytest.approx(np.sin(x) * w + x, rel=1e-12)
    assert actual == pytest.approx(np.sin(x) * w - x, rel=1e-4)


class MissesUnbroadcast:
    """Runs backward on broadcast copies of its inputs, and does not sum the gradients."""

    def __init__(self, op, crop):
        self._op, self._crop = op, crop

    def __getattr__(self, name):
        return getattr(self._op, name)

    def __call__(self, **arguments):
        return self._op(**arguments)

    def vjp(self, x, w, **options):
        y, pullback = self._op.vjp(*(a.copy() for a in np.broadcast_arrays(x, w)), **options)

        def cropped(full, like):
            if not self._crop or full.shape == like.shape:
                return full
            return full[(0,) * (full.ndim - like.ndim) + tuple(map(slice, like.shape))]

        return y, lambda gy, out: tuple(map(cropped, pullback(gy, out=out), (x, w)))


@EVERY_BACKEND
@pytest.mark.parametrize(("crop", "message"), [(False, "has shape"), (True, "is wrong")])
def test_a_missed_unbroadcast_is_caught(declare, crop, message, target):
    faulty = checks(MissesUnbroadcast(load_op(declare(TRUE)), crop))
    faulty.gradients(target)
    with pytest.raises(AssertionError, match=f"the gradient by . {message}"):
        faulty.shapes(target)


@pytest.mark.parametrize(
    ("check", "claimed", "actual"),
    [
        (
            "second_derivatives",
            "x * w",
            "x * stop_gradient(w) + (w - stop_gradient(w)) * stop_gradient(x)",
        ),
        ("kinks", "where(x >= 3, x, w * (x - 3) + 3)", "where(x > 3, x, w * (x - 3) + 3)"),
        ("kinks", "maximum(x, w)", "where(x >= w, x, w)"),
        ("values", "exp(x) * w", "exp(x) * w * 1.000004"),
        ("values", "sum(x * w, axis=-1)", "sum(x * w, axis=-1) * (1 - 1 / size(x, -1))"),
        ("gradients", "(x - mean(x, -1)) * w", "(x - stop_gradient(mean(x, -1))) * w"),
        ("axes", "sum(x * w, axis=-1)", "sum(x * w, axis=1)"),
    ],
)
def test_subtler_faults_are_caught(impostor, check, claimed, actual):
    getattr(checks(impostor(spec(claimed), spec(claimed))), check)("numpy-float32")
    with pytest.raises(AssertionError, match="is wrong|has shape"):
        getattr(checks(impostor(spec(claimed), spec(actual))), check)("numpy-float32")


@pytest.mark.parametrize("formula", ["exp(x) - 1", "log(1 + exp(x))", "x - tanh(x)"])
def test_lost_digits_pass_only_as_written(impostor, formula):
    written = spec(formula, "x")
    unrepaired = impostor(written.replace("false", "true"), written)
    with pytest.raises(AssertionError, match="y is wrong"):
        checks(unrepaired).values("numpy-float32")
    with pytest.raises(AssertionError, match="y is wrong"):
        checks(unrepaired, inexact=["float32 gradient", "float64 value"]).values("numpy-float32")
    checks(unrepaired, inexact=["float32 value"]).values("numpy-float32")


def test_a_removable_singularity_must_be_filled(impostor):
    written = spec("sin(x) / x", "x")
    with pytest.raises(AssertionError, match=r"x=0.0\n +expected: 1.0\n +actual: +nan"):
        checks(impostor(written.replace("false", "true"), written)).kinks("numpy-float64")


@pytest.mark.parametrize(
    ("claimed", "actual"),
    [
        ("normal", "gumbel"),
        ("bernoulli(0.3)", "bernoulli(0.33)"),
        ('"uniform(0, 1)"', '"uniform(0, 1.05)"'),
    ],
)
def test_a_wrong_distribution_is_caught(impostor, claimed, actual):
    claimed, actual = (spec("x * r", "x", f"random: {{r: {draw}}}") for draw in (claimed, actual))
    checks(impostor(claimed, claimed)).draws("numpy-float32")
    with pytest.raises(AssertionError, match="r is"):
        checks(impostor(claimed, actual)).draws("numpy-float32")


def test_a_wrong_example_is_caught(declare):
    op = load_op(declare(spec("2 * x", "x", "examples: [{x: [1, 2], y: [2, 4.00001]}]")))
    with pytest.raises(AssertionError, match="differs from the spec's example"):
        checks(op).examples("numpy-float64")


@EVERY_BACKEND
@pytest.mark.parametrize(
    ("claimed", "actual"),
    [
        ("m*x + (1 - m)*v", "m*(x - v) + v"),
        ("sum(m*x + (1 - m)*v, -1)", "sum(m*(x - v) + v, -1)"),
        ("where(m == 0, v, m*x + v)", "m*x + v"),
    ],
    ids=["blend", "row", "infinity"],
)
def test_a_rewrite_that_is_worse_at_structured_points_is_caught(impostor, claimed, actual, target):
    claimed, actual = (spec(f'"{formula}"', "m, x, v") for formula in (claimed, actual))
    checks(impostor(claimed, claimed)).never_worse(target)
    with pytest.raises(AssertionError, match="is worse than the formula as written"):
        checks(impostor(claimed, actual)).never_worse(target)


def test_the_accuracy_table_fails_a_rewrite_that_is_worse_than_written(declare):
    blend = declare("f: {inputs: [m, x, v], outputs: {y: m*x + (1 - m)*v}}")
    faulty = load_op(declare(spec("m*(x - v) + v", "m, x, v")))
    accuracy = measure(blend, faulty, "numpy", points=24, seed=0)
    assert not accuracy.passes
    assert [row.result for row in table_of(accuracy) if row.exceeds] == ["structured"] * 2


ROWS = """
f:
  inputs: {{x: "float[b, k]"}}
  let: {{n: "sqrt(sum(x**2, k))", "a[b, k]": "a[b, k - 1] / 2 + exp(x)"}}
  outputs: {{y: "{}"}}
"""
HARD = {
    "zero": "x * sin(n) / n",
    "constant": "log(sum(x**2, k) - sum(x, k)*mean(x, k) + 1e-12)",
    "offset": "mean(x**2, k) - mean(x, k)**2",
    "large": "exp(x) / a",
    "tiny": "x / n",
    "huge": "x / n",
}


@pytest.mark.parametrize("kind", HARD)
def test_a_reduction_that_is_left_as_written_is_caught_at_each_kind_of_row(impostor, kind):
    text, others = ROWS.format(HARD[kind]), [f"float32 {k} rows" for k in HARD if k != kind]
    checks(impostor(text, text), inexact=others).hard_rows("numpy-float32")
    unrepaired = impostor(text, text + "  stabilize: false")
    with pytest.raises(AssertionError, match=f"is wrong at {kind} rows"):
        checks(unrepaired, inexact=others).hard_rows("numpy-float32")


def test_the_accuracy_table_fails_raw_moments_that_are_left_as_written(declare):
    text = ROWS.format(HARD["offset"])
    for op, passes in [(text, True), (text + "  stabilize: false", False)]:
        accuracy = measure(declare(text), load_op(declare(op)), "numpy", points=24, seed=0)
        assert accuracy.passes == passes


def test_a_build_warns_of_rows_that_it_cannot_repair_and_remembers_them(declare, monkeypatch):
    declaration = declare(ROWS.format("sum(x**4, k) / sum(sin(x)**2, k)"))
    stabilizer = Stabilizer()
    built = emit.measured(declaration, stabilizer)
    assert built.warnings == (
        "f: in float32, the output y is wrong for a row of zeros. See `opgen check`.",
    )
    assert "float64 zero rows" in inexact_results(built.findings)
    monkeypatch.delattr(emit, "inexact_rows")
    assert emit.measured(declaration, Stabilizer(stabilizer.lock_text())) == built
