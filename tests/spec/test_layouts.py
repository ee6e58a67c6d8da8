"""Mistakes in sets of axes, joined axes, variadic inputs, updates and extra rows."""

import pytest

from opgen.spec import load_text
from opgen.spec.variadic import resized

JOINED = "{x: 'float[b, (g, k)]'}"
STATE = "{x: 'float[b, k]', s: {type: 'float[k]', const: true}}"
MANY = "{xs: {variadic: 2}}"


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"axes": "{a: 'aligned(z, 1)'}"}, "a required input is needed"),
        ({"axes": "{a: others(b), b: 0}"}, "an axis param is needed"),
        ({"axes": "{a: 1 + 1}"}, "not a set of axes"),
        ({"axes": "{a: stretched(x)}"}, "a shape param is needed"),
        ({"axes": "{x: 0}"}, "same name"),
        ({"inputs": JOINED, "axes": "{a: 0}"}, "beside joined axes"),
        ({"inputs": JOINED, "formula": "sum(x, 1)"}, "give an axis by its name"),
        ({"inputs": JOINED, "lengths": "{z: 2}"}, "`z` is not a named axis"),
        ({"inputs": JOINED, "lengths": "{g: 1.5}"}, "must be a whole number"),
        ({"inputs": JOINED, "lengths": "{g: size(x)}"}, "Write `len(axis)`"),
        ({"inputs": JOINED, "formula": "unstack(x, g)[0]"}, "of constant length"),
        ({"inputs": JOINED, "lengths": "{g: 3}", "formula": "stack((x, x), g)"}, "tuple of 3"),
        ({"inputs": "{x: 'float[(g), k]'}"}, "two or more"),
        ({"inputs": "{x: 'float[:axis, k, ...]'}"}, "`:axis` cannot stand here"),
        ({"inputs": "{x: 'float[b?, ...]'}"}, "a fixed number of axes"),
        ({"formula": "cumsum(x, (0, 1))"}, "exactly one axis"),
        ({"formula": "one_hot(x, 0)"}, "must be an int"),
        ({"updates": "{x: 2*x}"}, "a float input with `const: true`"),
        ({"inputs": STATE, "updates": "{s: x}"}, "an axis that `s` does not have"),
        ({"inputs": MANY, "formula": "xs + total(xs)"}, "several arrays"),
        ({"inputs": MANY, "formula": "total(total(xs))"}, "inside another"),
        ({"inputs": MANY, "formula": "total(xs) + index(xs)"}, "only be used inside"),
        ({"inputs": MANY, "formula": "xs"}, "on each array separately"),
        ({"inputs": "{xs: {variadic: 0}}"}, "from 1 to 256"),
        ({"formula": "total(x)"}, "needs a variadic input"),
        ({"formula": "{formula: x, extra_rows: x}"}, "shares its first axis"),
        ({"params": "{t: dtype}", "formula": "x*t"}, "cannot use the dtype param"),
    ],
)
def test_a_mistake_names_its_cause(sections, expected, spec, error_of):
    assert expected in error_of(spec(**sections))


def test_a_running_sum_and_a_position_follow_the_callers_axis(spec):
    callee = spec("cumsum(x, axis) + position(axis)", name="g", params="{axis: axis}")
    _, caller = load_text(callee + spec("g(x, 1)"))
    (written,) = load_text(spec("cumsum(x, 1) + position(1)"))
    assert caller.variants[0].outputs == written.variants[0].outputs


def test_resizing_changes_only_the_count(declare):
    op = declare("total(xs) / len(xs)", MANY, examples="[{xs: [1, 3], y: 2}]")
    (larger,) = load_text(resized(op.source, 3))
    assert [given.name for given in larger.inputs] == ["xs_0", "xs_1", "xs_2"]
    assert larger.formulas == op.formulas
