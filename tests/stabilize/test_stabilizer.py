"""The stabiliser's promises, checked on graphs."""

import os
import random
import subprocess
import sys

import mpmath
import numpy as np
import pytest

from opgen.graph.exact import evaluate_primitive
from opgen.graph.node import apply, array, equal, param, where
from opgen.graph.partials import partial
from opgen.graph.walk import topological
from opgen.stabilize import Context, Stabilizer, merge_locks, stabilizer
from opgen.stabilize.audit import Audit
from opgen.stabilize.machine import Expander
from opgen.stabilize.measure import Bench, Reference
from opgen.stabilize.model import Model
from opgen.stabilize.regressions import Regressions
from opgen.stabilize.sampling import Problem, sample

x, y = array("x"), array("y")
exp, log, sqrt, sin, tanh = (
    lambda a, op=op: apply(op, a) for op in ("exp", "log", "sqrt", "sin", "tanh")
)
SOFTPLUS = log(1 + exp(x))


def choose(unit, bits=32, **context):
    return Stabilizer().stabilize(unit, Context(bits, **context))


def run(form, bits=32, **columns):
    points = {array(name): np.array(values, float) for name, values in columns.items()}
    return Model(points, bits).value(form)


def calls(form):
    nodes = topological([Expander()(form)])
    return [node.op for node in nodes if node.op in ("exp", "expm1", "log", "log1p", "tanh", "erf")]


@pytest.mark.parametrize(
    "unit", [x + y, x * y, x / y, exp(x), where(x > 0, x, y), sin(x) * y, tanh(2 * x), 3 * x + 1]
)
def test_an_accurate_form_is_left_alone(unit):
    choice = choose(unit)
    assert (choice.node is unit, choice.note, choice.warning) == (True, "", "")


def test_the_note_names_the_fault_and_the_remedy():
    note = choose(exp(array("rate")) - 1).note
    assert "expm1" in note
    assert "exp(rate) - 1 cancels" in note


@pytest.mark.parametrize(
    "unit", [x * tanh(SOFTPLUS), x * (1 + tanh(x + x**3 / 22)) / 2, x / (1 + exp(-x))]
)
def test_activations_and_their_slopes_need_one_exponential(unit):
    assert calls(choose(unit).node) == ["exp"]
    assert calls(choose(partial(unit, x), order=1).node) == ["exp"]


@pytest.mark.parametrize("bits", [32, 64])
def test_limits_are_taken_and_nan_stays_nan(bits):
    at = [0, np.inf, -np.inf, np.nan]
    np.testing.assert_equal(run(choose(sin(x) / x, bits).node, bits, x=at), [1, 0, 0, np.nan])
    silu = choose(x / (1 + exp(-x)), bits).node
    np.testing.assert_equal(run(silu, bits, x=at), [0, np.inf, 0, np.nan])
    slope = choose(partial(sqrt(x) ** 2, x), bits, order=1).node
    np.testing.assert_equal(run(slope, bits, x=[0, 4, -1]), [1, 1, np.nan])


def test_where_there_is_no_limit_the_result_is_ieees():
    form = choose(x * log(x / y), domain=(x >= 0, y >= 0)).node
    np.testing.assert_equal(run(form, x=[0, 0, 0], y=[2, 0, np.nan]), [0, np.nan, np.nan])


def test_a_removable_singularity_at_a_difference_gives_its_limit():
    decay = exp(-x * (1 - y))
    form = choose((1 - decay) / (1 - y * decay), domain=(x > 0, y >= 0, y <= 1)).node
    np.testing.assert_allclose(run(form, x=[0.25, 1, 3], y=[1, 1, 1]), [0.2, 0.5, 0.75], rtol=1e-6)


def test_a_second_derivative_is_right_where_its_powers_would_overflow():
    form = choose(partial(partial(x / sqrt(1 + x**2), x), x), order=2).node
    at = np.array([1e3, 1e7, 1e8, 1e9])
    np.testing.assert_allclose(run(form, x=at), -3 * at / (1 + at**2) ** 2.5, rtol=1e-5)


def test_an_infinite_factor_keeps_its_sign():
    unit = partial(x / 2 * (1 + apply("erf", x / sqrt(2))) * y, x)
    found = run(choose(unit, order=1).node, x=[9, -9, 9], y=[-np.inf, np.inf, np.inf])
    np.testing.assert_equal(found, [-np.inf, -np.inf, np.inf])


def test_the_comparison_at_extreme_points_sees_a_lost_range():
    problem = Problem(x / y / y)
    bench = Bench(Reference(problem, sample(problem)), 32)
    audit = Audit(bench, Regressions(bench).sample)
    assert len(audit.worse(x / (y * y)))
    assert not len(audit.worse(-(-x / y / y)))


def test_a_written_guard_is_honoured():
    form = choose(where(equal(x, 0), 7, (exp(x) - 1) / x)).node
    np.testing.assert_allclose(run(form, x=[0, 1e-20]), [7, 1], rtol=1e-6)


def test_a_rewrite_stays_right_outside_the_declared_domain():
    form = choose(x - sin(x), 64, domain=(abs(x) * 10 < 1,)).node
    at = np.array([-50.0, -3, 2, 7])
    np.testing.assert_allclose(run(form, 64, x=at), at - np.sin(at), rtol=1e-15)


def test_a_param_may_leave_its_default():
    beta = param("beta")
    form = choose(log(1 + exp(beta * x)) / beta, defaults={beta: 1.0}).node
    points = {x: np.array([1.0, -1.0]), beta: np.array([500.0, 50.0])}
    np.testing.assert_allclose(Model(points, 32).value(form), [1, np.exp(-50) / 50], rtol=1e-5)


def test_a_true_pole_keeps_its_form():
    unit = 1 / (x - 1) ** 3
    np.testing.assert_equal(run(choose(unit).node, x=[1, 3]), [np.inf, 1 / 8])


def test_an_empty_domain_gets_the_written_form_and_a_warning():
    choice = choose(SOFTPLUS, domain=(x > 1, x < 0))
    assert choice.node is SOFTPLUS
    assert "no point" in choice.warning


def test_what_stays_inaccurate_is_named_with_its_range():
    unit = apply("mod", x + 10**9, 1) * y
    assert choose(apply("gamma", x + 1) - x * apply("gamma", x) + y, 64).warning
    assert "x in [" in choose(sin(x + 10**9) - unit, 64).warning


def test_a_huge_unit_is_left_with_a_warning():
    unit = x
    for _ in range(2000):
        unit = tanh(unit) - unit / 2
    choice = choose(unit)
    assert choice.node is unit
    assert "6002 operations" in choice.warning


def test_a_huge_unit_still_has_its_functions_of_one_input_repaired():
    unit = y
    for _ in range(200):
        unit = (unit + y) / 2
    choice = choose(unit + SOFTPLUS)
    assert run(choice.node, x=[200], y=[1]) == 201
    assert "not measured as a whole" in choice.warning


def locked():
    first = Stabilizer()
    return first.stabilize(SOFTPLUS, Context(32)), first.lock_text()


def test_a_lock_replays_without_a_search_under_any_names(monkeypatch):
    choice, text = locked()
    monkeypatch.setattr(stabilizer, "_solved", None)
    second = Stabilizer(text)
    assert second.stabilize(SOFTPLUS, Context(32)) == choice
    assert "exp(y)" in second.stabilize(log(1 + exp(y)), Context(32)).note
    assert second.lock_text() == text


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("log1pexp,0", "sin,0"),
        lambda text: text.replace("version", "edition").replace("log1pexp", "sin"),
        lambda text: text[:-20],
        lambda text: "\x00[[[" + text,
    ],
)
def test_a_damaged_lock_is_ignored(damage):
    choice, text = locked()
    assert damage(text) != text
    assert Stabilizer(damage(text)).stabilize(SOFTPLUS, Context(32)) == choice


def test_locks_merge_in_any_order():
    other = Stabilizer()
    other.stabilize(exp(x) - 1, Context(64))
    texts = [locked()[1], other.lock_text()]
    assert merge_locks(texts) == merge_locks([*texts[::-1], "junk"])
    assert len(merge_locks(texts).splitlines()) == 3


SCRIPT = """
import sys
from opgen.graph.partials import partial
from opgen.graph.node import apply, array
from opgen.stabilize import Context, Stabilizer
x, y = array("x"), array("y")
f = (apply("exp", x * y) - 1) / y
jobs = [(u, bits) for u in (f, partial(f, y), x - apply("tanh", x)) for bits in (32, 64)]
stabilizer = Stabilizer()
for unit, bits in jobs[:: int(sys.argv[1])]:
    stabilizer.stabilize(unit, Context(bits, beside=(apply("exp", y * x), x / y)))
print(stabilizer.lock_text())
"""


def test_choices_depend_on_neither_order_nor_process():
    def lock(step, seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", SCRIPT, step], env=environment)

    assert lock("1", "1") == lock("-1", "2")


def random_formula(draw, depth):
    if depth == 0:
        return draw.choice([x, x, y])
    a = random_formula(draw, depth - 1)
    op = draw.choice(["add", "sub", "sub", "mul", "div", "pow", "call", "call", "call", "where"])
    if op == "call":
        names = "exp log sqrt sin cos tanh atan abs erf sigmoid log1p expm1 cosh asinh acos sign"
        return apply(draw.choice(names.split()), a)
    b = draw.choice([1, 2, random_formula(draw, draw.randrange(depth))])
    if op == "where":
        return draw.choice([where(a > 0, a, b), apply("maximum", a, b)])
    return apply(op, a, b) if op == "pow" or draw.random() < 0.6 else apply(op, b, a)


@pytest.mark.parametrize("seed", range(120 if os.environ.get("OPGEN_TEST_FULL") == "1" else 12))
def test_a_random_formula_is_no_worse_at_fresh_points(seed):
    draw = random.Random(seed)
    unit, order = random_formula(draw, draw.choice([3, 4])), seed % 2
    unit = partial(unit, x) if order else unit
    bits = 32 if seed % 4 < 2 else 64
    form = choose(unit, bits, order=order).node
    if form is not unit:
        problem = Problem(unit, order=order)
        bench = Bench(Reference(problem, sample(problem, seed=99)), bits)
        wrong = [(bench.errors(f) > 64 * bench.target) * bench.weight for f in (unit, form)]
        assert wrong[1].sum() <= wrong[0].sum() + 1


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("pow", (3, "huge"), "+inf"),
        ("erfcx", ("-huge",), "+inf"),
        ("logaddexp", (0, "-huge"), "0.0"),
        ("mod", ("huge", 3), "nan"),
    ],
)
def test_exact_values_of_astronomical_operands_come_at_once(op, operands, expected):
    huge = mpmath.ldexp(1, 10**12)
    numbers = [{"huge": huge, "-huge": -huge}.get(x) or mpmath.mpf(x) for x in operands]
    assert str(evaluate_primitive(op, *numbers)) == expected
