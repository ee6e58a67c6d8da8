"""Textbook formulas, compiled and run for real."""

import json
import math
import os
import random
import warnings
from pathlib import Path

import mpmath
import numpy as np
import pytest

import opgen
from opgen.runtime.engines import BackendUnavailable
from opgen.testing.cuda import host_backend

FULL = os.environ.get("OPGEN_TEST_FULL") == "1"
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-10}


@pytest.fixture(scope="module")
def backends():
    """With CuPy, the CUDA kernels run too."""
    try:
        return "numpy", "native", host_backend()
    except BackendUnavailable as error:
        warnings.warn(f"the CUDA text is not checked: {error}", stacklevel=1)
        return "numpy", "native"


def each_case(file):
    cases = json.loads((Path(__file__).parent / file).read_text())
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


@each_case("hard-points.json")
def test_hard_points(case, score, backends):
    op, dtype = score.compiled(case), np.dtype(case["dtype"])
    tolerance = {"rtol": TOLERANCES[dtype.name], "atol": float(np.finfo(dtype).tiny)}
    for backend in backends:
        for point in case["points"]:
            with opgen.config(backend=backend):
                value, pullback = op.vjp(*(np.array([float(x)], dtype) for x in point["at"]))
                results = [value, *pullback(np.ones_like(value))]
            for result, expected in zip(results, [point["value"], *point["gradient"]], strict=True):
                if expected is not None:
                    np.testing.assert_allclose(
                        float(result[0]), float(expected), err_msg=f"{backend} {point}", **tolerance
                    )


def hamming_points(case, score, count):
    """Spread evenly in the exponent, half of them within eight decades of 1."""
    draw = random.Random(1)
    conditions = [score.in_mpmath(text, case["inputs"]) for text in case["domain"]]
    alone = {
        name: [
            c for c, text in zip(conditions, case["domain"], strict=True) if _only(name, text, case)
        ]
        for name in case["inputs"]
    }
    points = []
    while len(points) < count:
        decades, point = 8 if len(points) % 2 else 300, []
        for name in case["inputs"]:
            x = None
            while x is None or not all(holds(*[x] * len(alone)) for holds in alone[name]):
                x = draw.choice([-1, 1]) * 10 ** draw.uniform(-decades, decades)
            point.append(x)
        if all(holds(*map(mpmath.mpf, point)) for holds in conditions):
            points.append(point)
    return points


def _only(name, text, case):
    return [other for other in case["inputs"] if other in compile(text, "", "eval").co_names] == [
        name
    ]


def steps_apart(a, b):
    ordinals = [int(np.float64(abs(x)).view(np.int64)) * (-1 if x < 0 else 1) for x in (a, b)]
    return abs(ordinals[0] - ordinals[1])


def mean_bits_lost(op, case, score, backends, count=100):
    points = hamming_points(case, score, count)
    function = score.in_mpmath(case["formula"], case["inputs"])
    with mpmath.workprec(3400):
        exact = [float(function(*map(mpmath.mpf, point))) for point in points]
    lost = {}
    for backend in backends:
        with opgen.config(backend=backend):
            pairs = zip(op(*np.array(points).T), exact, strict=True)
        lost[backend] = np.mean([math.log2(1 + steps_apart(*pair)) for pair in pairs])
    return lost


@each_case("hamming.json")
def test_hamming_loses_under_two_bits(case, score, backends):
    op = score.compiled(case)
    for backend, bits in mean_bits_lost(op, case, score, backends).items():
        print(f"{case['name']} {backend}: {bits:.2f} bits")
        assert bits < 2


def test_hamming_score_catches_the_written_form(score):
    case = score.cases("hamming.json")[0]
    written = opgen.compile(
        f"f: {{inputs: [x], stabilize: false, outputs: {{y: {case['formula']}}}}}"
    )
    assert mean_bits_lost(written.f, case, score, ["numpy"])["numpy"] > 20


QUICK_FIELDS = ("log_gompertz_cdf", "sodium_rate", "at_least_once", "langevin", "angle_over_sine")


@each_case("fields.json")
def test_formulas_from_other_fields(case, score):
    if not FULL and case["name"] not in QUICK_FIELDS:
        pytest.skip("set OPGEN_TEST_FULL=1")
    op = score.compiled(case)
    for dtype in (np.float32, np.float64):
        with opgen.config(backend="native"):
            worst = score.worst_errors(case, op, dtype, 150 if FULL else 40)
        for part, (error, where, _) in worst.items():
            # This is the error from which a build warns.
            assert error <= 8 * score.TARGETS[part], where


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_close_inputs_beside_a_small_one_keep_their_gradients(score, dtype):
    (case,) = [c for c in score.cases("fields.json") if c["name"] == "dual_exponential"]
    op, function = score.compiled(case), score.in_mpmath(case["formula"], case["inputs"])
    points = [
        (t, 3, 3 + gap) for t in (2**-8, 2**-16, 2**-30) for gap in (2**-5, 2**-11, -(2**-18))
    ]
    with opgen.config(backend="numpy"):
        value, pullback = op.vjp(*np.array(points, dtype).T)
        found = np.array([value, *pullback(np.ones_like(value))]).T
    exact = [[float(truth) for truth, _ in score.exact(function, point)] for point in points]
    np.testing.assert_allclose(found, exact, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_mixture_keeps_its_gradients_where_both_parts_underflow(score, backends, dtype):
    formula = "log(1/(1 + exp(-x)) + (1 - 1/(1 + exp(-x)))*exp(-r))"
    written = formula.replace("1/(1 + exp(-x))", "sigmoid(x)")
    op = score.compiled({"inputs": ["x", "r"], "formula": written, "domain": ["r >= 0"]})
    points = [(-200, 210), (-200, 300), (-100, 100), (-1100, 1000), (-300, 1000), (-1, 2)]
    function = score.in_mpmath(formula, ["x", "r"])

    def jet(point):
        slopes = (mpmath.diff(function, point, order) for order in ((1, 0), (0, 1)))
        return [float(each) for each in (function(*map(mpmath.mpf, point)), *slopes)]

    with mpmath.workprec(2000):
        exact = list(map(jet, points))
    limits = np.finfo(dtype)
    for backend in backends:
        with opgen.config(backend=backend):
            value, pullback = op.vjp(*np.array(points, dtype).T)
            found = np.array([value, *pullback(np.ones_like(value))]).T
        np.testing.assert_allclose(found, exact, rtol=64 * limits.eps, atol=limits.tiny)
