"""Accuracy comes at the least cost that the search can find."""

import numpy as np
import pytest

from opgen.graph.node import apply, array, number, where
from opgen.graph.partials import partial
from opgen.graph.walk import topological
from opgen.lower.share import share_exponentials
from opgen.stabilize import Context, Stabilizer
from opgen.stabilize.machine import Expander
from opgen.stabilize.model import Model
from opgen.stabilize.rarity import with_rare_branches
from opgen.stabilize.sampling import Problem

x, y = array("x"), array("y")


def chosen(unit, **context):
    return Stabilizer().stabilize(unit, Context(32, **context)).node


def operations(*forms):
    return [node.op for node in topological(map(Expander(), forms))]


def test_a_double_root_needs_no_float64():
    unit = partial(x + apply("sin", y * x) ** 2 / y, x)
    form = chosen(unit, order=1)
    assert "widen" not in operations(form)
    angle = np.float32(-np.pi / 4 + 1e-4).astype(float)
    found = Model({x: np.array([angle]), y: np.ones(1)}, 32).value(form)
    np.testing.assert_allclose(found, 1 + np.sin(2 * angle), rtol=2e-3)


def test_a_pole_at_a_rounded_constant_needs_no_float64():
    choice = Stabilizer().stabilize(x / apply("sqrt", y + number(1) / 10**5), Context(32))
    assert "widen" not in operations(choice.node)
    assert not choice.warning


def test_partials_share_one_exponential():
    unit = x * apply("sigmoid", y * x)
    by_y = chosen(partial(unit, y), order=1)
    by_x = chosen(partial(unit, x), order=1, beside=(by_y,))
    assert operations(*share_exponentials([*map(Expander(), (by_x, by_y))])).count("exp") == 1


def test_a_power_is_kept_where_an_exponential_would_be_worse():
    form, at = chosen(number(10) ** (x / 20)), {x: np.array([289.04815674], np.float32) * 1.0}
    np.testing.assert_allclose(Model(at, 32).value(form), 10 ** (289.04815674 / 20), rtol=4e-7)


@pytest.mark.parametrize(
    ("unit", "needless"),
    [
        (x ** (number(3) / 2), "pow"),
        (30 * apply("tanh", x / 30), "div"),
    ],
)
def test_an_accurate_form_sheds_dear_operations(unit, needless):
    form, at = chosen(unit), {x: np.array([0.0, 0.3, 7.0])}
    assert needless not in operations(form)
    np.testing.assert_allclose(Model(at, 32).value(form), Model(at, 64).value(unit), rtol=4e-7)


@pytest.mark.parametrize("bits", [32, 64])
def test_saving_work_keeps_a_guard_between_infinities(bits):
    unit = partial(apply("logaddexp", x, y), x)
    form = Stabilizer().stabilize(unit, Context(bits, order=1)).node
    assert Model({x: np.array([-np.inf]), y: np.array([-np.inf])}, bits).value(form) == 0.5


def test_divisions_stay_apart_where_a_product_would_overflow():
    form = chosen(x / y / y)
    found = Model({x: np.array([2.0**100]), y: np.array([2.0**90])}, 32).value(form)
    assert found == 2.0**-80


@pytest.mark.parametrize("bits", [32, 64])
def test_a_rewrite_keeps_the_numbers_just_outside_the_domain(bits):
    unit = partial(partial(x**y, x), x)
    form = Stabilizer().stabilize(unit, Context(bits, domain=(x > 0,), order=2)).node
    at = {x: np.array([0.0, 0, 0, -1, -3]), y: np.array([1.0, 2, 3, 1, 2])}
    np.testing.assert_allclose(Model(at, bits).value(form), [0, 2, 0, 0, 2], rtol=1e-6)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(
    ("unit", "limit"), [(x * apply("log", x), 0), (x / (apply("exp", x) - 1), 1)]
)
def test_a_limit_at_the_edge_of_an_open_domain(bits, unit, limit):
    form = Stabilizer().stabilize(unit, Context(bits, domain=(x > 0,))).node
    assert Model({x: np.zeros(1)}, bits).value(form) == limit


def test_only_costly_branches_that_usual_inputs_never_take_are_marked():
    x = array("$0")
    costly = apply("log", apply("erfc", x))

    def marked(condition, taken):
        form = where(condition, x * x, taken)
        return with_rare_branches(form, Problem(form, (), (), 0, ()), 32)

    assert marked(x < 80, costly) is where(apply("rarely", ~(x < 80)), costly, x * x)
    assert marked(x < 1, costly) is None
    assert marked(x < 80, x + 1) is None


@pytest.mark.parametrize("half", [-x / 2, -(number(1) / 2 * x)])
def test_an_exponential_is_the_square_of_its_half(half):
    forms = share_exponentials([apply("exp", half), apply("exp", -x)])
    assert operations(*forms).count("exp") == 1
