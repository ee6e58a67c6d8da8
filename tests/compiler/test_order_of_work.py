"""No repair joins loops or undoes a product, and no loop repeats costly work of fewer axes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from opgen.runtime.record import Kernel

INPUTS = "inputs: {q: 'float[i, d]', k: 'float[j, d]', v: 'float[j, e]'}\n"
LINEAR = "outputs: {y: 'sum(a * sum(c * v, j), d) / sum(a * sum(c, j), d)'}"
BY_PAIRS = "outputs: {y: 'sum(sum(a * c, d) * v, j) / sum(sum(a * c, d), j)'}"
FEATURES = {
    "exp({0})": np.exp,
    "elu({0}) + 1": lambda x: np.where(x > 0, x + 1, np.exp(x)),
    "where({0} <= 0, exp({0}), 1 + {0})": lambda x: np.where(x > 0, x + 1, np.exp(x)),
    "({0} + 9) / sqrt(mean({0}**2, d) + abs({0}))": lambda x: (
        (x + 9) / np.sqrt((x**2).mean(1, keepdims=True) + abs(x))
    ),
}


def attention(make_op, feature, outputs):
    return make_op(
        f"{INPUTS}let:\n  a: {feature.format('q')}\n  c: {feature.format('k')}\n{outputs}"
    )


def loops_of_kernels(op):
    programs = (program for each in op.record.variants for program in (each.value, each.vjp))
    steps = (step for program in programs for step in program.steps)
    return [set("ijde").difference(step.over) for step in steps if isinstance(step, Kernel)]


@pytest.mark.parametrize(
    ("feature", "outputs"),
    [*((each, LINEAR) for each in FEATURES), *((each, BY_PAIRS) for each in list(FEATURES)[1:])],
)
def test_only_products_loop_over_three_axes(make_op, feature, outputs):
    op, (q, k, v) = (
        attention(make_op, feature, outputs),
        np.random.default_rng(0).normal(size=(3, 5, 4)),
    )
    weights = FEATURES[feature](q) @ FEATURES[feature](k).T
    assert_allclose(op(q, k, v), weights @ v / weights.sum(1, keepdims=True), rtol=1e-12)
    assert max(map(len, loops_of_kernels(op))) == 2


@pytest.mark.parametrize("offset", [-2000, 2000])
def test_exponential_features_are_still_shifted(make_op, offset):
    op, (q, k, v) = (
        attention(make_op, "exp({0})", LINEAR),
        np.random.default_rng(0).normal(size=(3, 5, 4)),
    )
    v[k[:, 0].argmax()] = 0
    (y, near), (found, far) = op.vjp(q, k, v), op.vjp(q + offset, k + offset, v)
    assert_allclose(found, y, atol=1e-11)
    assert_allclose(far(y), near(y), atol=1e-11)


@pytest.mark.parametrize("feature", list(FEATURES)[1:3])
@pytest.mark.parametrize("outputs", [LINEAR, BY_PAIRS])
def test_features_that_all_underflow_still_have_their_quotient(make_op, feature, outputs):
    q, k, v = (np.random.default_rng(0).integers(-9, 9, (3, 5, 4)) / 4).astype(np.float32)
    weights = np.exp(q.astype(float)) @ np.exp(k.astype(float)).T
    found = attention(make_op, feature, outputs)(q - 110, k - 110, v)
    assert_allclose(found, weights @ v / weights.sum(1, keepdims=True), rtol=1e-5, atol=1e-6)


def test_tails_beside_a_product_need_no_second_run(make_op):
    """JAX, like a GPU, never runs float64 again."""
    op = attention(make_op, list(FEATURES)[1], LINEAR)
    q, k, v = np.random.default_rng(0).normal(size=(3, 5, 4))
    with jax.enable_x64():
        found = op(*map(jax.numpy.asarray, (q - 2000, k - 2000, v)))
    assert_allclose(found, attention(make_op, "exp({0})", LINEAR)(q, k, v), atol=1e-11)


def test_a_factor_that_is_folded_alone_is_still_doubted(make_op):
    op = attention(make_op, list(FEATURES)[3], "outputs: {y: 'sum(a * c, d)'}")
    q, k, v = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    k[2] *= 1e30
    assert_allclose(op(q, k, v), op(q, k.astype(float), v), rtol=1e-5)


def test_with_no_product_a_tail_is_shifted(make_op):
    op = make_op("""
        inputs: {x: 'float[d]'}
        let: {a: 'where(x > 0, x + 1, exp(x))'}
        outputs: {y: 'a / sum(a, d)'}
    """)
    assert_allclose(op(np.full(1000, -1e6)), 1e-3)


def test_a_function_of_a_distance_is_not_repeated_for_each_coordinate(make_op):
    op = make_op("inputs: {x: 'float[i, d]'}\noutputs: {y: 'log(1 + sum((x - x[j, d])**2, d))'}")
    kernels = [step for step in op.record.variants[0].vjp.steps if isinstance(step, Kernel)]
    widest = [kernel for kernel in kernels if not kernel.over and "d" not in kernel.axes]
    assert widest
    assert not any("/" in getattr(stage, "code", "") for each in widest for stage in each.stages)


def test_a_costly_function_of_fewer_axes_is_made_once(make_op):
    op = make_op("inputs: {x: 'float[h, t]', w: 'float[]'}\noutputs: {y: 'x * cos(w * t)'}")
    x, programs = np.arange(6.0).reshape(2, 3), op.record.variants[0]
    y, pullback = op.vjp(x, 0.5)
    assert_allclose(y, x * np.cos([0, 0.5, 1]))
    assert_allclose(pullback(np.ones((2, 3)))[1], -(x * [0, 1, 2] * np.sin([0, 0.5, 1])).sum())
    widest = [step for step in (*programs.value.steps, *programs.vjp.steps) if not step.over]
    assert widest
    assert not {"sin", "cos"} & {call for k in widest for stage in k.stages for call in stage.calls}


def test_a_sum_is_not_repeated_along_an_axis_that_its_term_lacks(make_op):
    op = make_op(f"{INPUTS}outputs: {{'y[i]': 'sum(sum(q**2 * k**2, d), j)'}}")
    q, k, v = np.random.default_rng(0).normal(size=(3, 5, 4))
    seed = np.arange(5.0)
    gq, gk, _ = op.vjp(q, k, v)[1](seed)
    assert_allclose(gq, 2 * seed[:, None] * q * (k**2).sum(0))
    assert_allclose(gk, 2 * k * (seed @ q**2))
    kernels = (step for step in op.record.variants[0].vjp.steps if isinstance(step, Kernel))
    assert max(len(set("ijd").difference(kernel.over)) for kernel in kernels) == 2


@pytest.mark.parametrize("factors", ["a * b * c", "c * b * a", "b * a * c"])
def test_of_three_factors_those_that_leave_the_fewest_axes_meet_first(make_op, factors):
    op = make_op(f"""
        inputs: {{a: "float[n, u, i]", b: "float[n, j]", c: "float[i, j, k]"}}
        outputs: {{"y[n, u, k]": "sum({factors}, (i, j))"}}
    """)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(2, 3, 4), (2, 5), (4, 5, 6)]]
    assert_allclose(op(*arrays), np.einsum("nui,nj,ijk->nuk", *arrays))
    assert all(len(step.over) == 1 for step in op.record.variants[0].value.steps)
