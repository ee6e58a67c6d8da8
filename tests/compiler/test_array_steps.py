"""Gathers, scatters, matrix products and running sums, on every library of arrays."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opgen.ops import cumsum, logcumsumexp
from opgen.runtime.record import ArrayStep

inf, nan = np.inf, np.nan


def steps(op, program):
    found = getattr(op.record.variants[0], program).steps
    return [step.how if isinstance(step, ArrayStep) else "kernel" for step in found]


def spec(formula, **inputs):
    listed = "".join(f"  {name}: {kind}\n" for name, kind in inputs.items())
    return f"inputs:\n{listed}outputs:\n  y: {formula}"


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


LENGTHS = {"b": 2, "i": 3, "j": 4, "k": 5, "d": 6, "v": 7}
CASES = {
    "product": ("sum(x * w, k)", "x:ik w:kj", lambda x, w: x @ w),
    "stack": ("mean(tanh(x) * w, k)", "x:bik w:bjk", lambda x, w: w @ np.tanh(x).mT / 5),
    "two axes": ("sum(x * w, (k, d))", "x:ikd w:dj", lambda x, w: x.sum(1) @ w),
    "scaled": (
        "sum(-x / s * w / (1 + z**2) / 3, k)",
        "x:ik s:i w:kj z:ij",
        lambda x, s, w, z: -x / s[:, None] @ w / (1 + z**2) / 3,
    ),
    "masked": ("sum(where(k <= i, x * w, 0), k)", "x:ik w:kj", lambda x, w: np.tril(x) @ w),
    "chain": ("sum(x * z * w, (k, d))", "x:ik w:kd z:dj", lambda x, w, z: x @ w @ z),
    "two products": ("sum(x * w - x**2 * w, k)", "x:ik w:kj", lambda x, w: (x - x**2) @ w),
    "repeated product": (
        "sum(x * z + x * w, (k, d))",
        "x:ik w:kj z:kdj",
        lambda x, w, z: x @ z.sum(1) + 6 * x @ w,
    ),
    "segments": (
        "sum((t == v) * x * w, i)",
        "w:v x:id t:i",
        lambda w, x, t: x.T @ (t[:, None] == np.arange(7)) * w,
    ),
    "norm": ("sqrt(sum(x**2 * w**2, k))", "x:ik w:kj", lambda x, w: np.sqrt(x**2 @ w**2)),
    "attention": (
        "sum(softmax(sum(q * x, k), j) * w, j)",
        "q:ik x:kj w:jd",
        lambda q, x, w: softmax(q @ x) @ w,
    ),
    "embedding": ("pick(w, t, v)", "w:vd t:bi", lambda w, t: np.moveaxis(w[t], -1, 0)),
    "table per row": ("pick(w, t, v)", "w:bv t:bi", lambda w, t: np.take_along_axis(w, t, 1)),
    "entry per row": ("pick(w, t, v)**2", "w:bv t:b", lambda w, t: w[[0, 1], t] ** 2),
    "computed": (
        "sum(pick(sin(w) * x, 6 - t, v)**2, i)",
        "w:vd x:d t:i",
        lambda w, x, t: ((np.sin(w) * x)[6 - t] ** 2).sum(0),
    ),
    "normalised": (
        "pick(w / sum(w**2, v), t, v)",
        "w:vd t:i",
        lambda w, t: (w / (w**2).sum(0))[t].T,
    ),
    "constant": ("pick(exp(w), 2, v)", "w:vd", lambda w: np.exp(w[2])),
    "mixed": (
        "cumsum(sum(pick(w, t, v) * x, d), j)",
        "x:jd w:dv t:i",
        lambda x, w, t: (x @ w[:, t]).cumsum(0),
    ),
}


def case(make_op, name, rng):
    formula, declared, reference = CASES[name]
    axes = dict(item.split(":") for item in declared.split())
    kinds = {n: f"{'int' if n == 't' else 'float'}[{', '.join(a)}]" for n, a in axes.items()}
    shapes = {name: [LENGTHS[axis] for axis in own] for name, own in axes.items()}
    arrays = [rng.integers(2, 7, s) if n == "t" else rng.normal(size=s) for n, s in shapes.items()]
    moves = [None if n == "t" else rng.normal(size=s) for n, s in shapes.items()]
    return make_op(spec(formula, **kinds)), reference, arrays, moves


def directional(function, point, moves):
    up, down = (
        function(*(p if d is None else p + step * d for p, d in zip(point, moves, strict=True)))
        for step in (1e-6, -1e-6)
    )
    return (np.asarray(up) - down) / 2e-6


def inner(gradients, moves):
    return sum(np.sum(g * d) for g, d in zip(gradients, moves, strict=True) if d is not None)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(make_op, run, name):
    op, reference, arrays, moves = case(make_op, name, rng := np.random.default_rng(0))
    seed = rng.normal(size=reference(*arrays).shape)
    y, *gradients = run(op, arrays, seed)
    assert_allclose(y, reference(*arrays), rtol=1e-12)
    expected = np.sum(seed * directional(reference, arrays, moves))
    assert_allclose(inner(gradients, moves), expected, rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_tangents_and_second_derivatives(make_op, backend, name):
    op, reference, arrays, moves = case(make_op, name, rng := np.random.default_rng(1))
    y, tangent = op.jvp(arrays, moves)
    assert_allclose(tangent, directional(reference, arrays, moves), rtol=1e-6, atol=1e-8)
    seed, others = rng.normal(size=y.shape), case(make_op, name, rng)[3]
    expected = directional(lambda *at: inner(op.vjp(*at)[1](seed), moves), arrays, others)
    assert_allclose(inner(op.hvp(arrays, seed, moves), others), expected, rtol=1e-6, atol=1e-7)


PRODUCT = spec("sum(x * w, k)", x="float[i, k]", w="float[k, j]")
EMBEDDING = spec("where(t == -100, 0, pick(w, t, v))", w="float[d, v]", t="int[b]")


def test_a_product_is_one_call_of_blas_for_each_result(make_op):
    assert steps(make_op(PRODUCT), "value") == ["dot"]
    assert steps(make_op(PRODUCT), "vjp") == ["gated_dot"] * 2


@pytest.mark.parametrize("term", ["silu(x) * w", "x / (1 + x**2) * w", "softplus(x) * sigmoid(w)"])
def test_a_product_of_activations_is_still_a_matrix_product(make_op, term):
    op = make_op(spec(f"sum({term}, k)", x="float[i, k]", w="float[k, j]"))
    assert steps(op, "value")[-1] == "dot"
    assert steps(op, "vjp").count("gated_dot") == 2


@pytest.mark.parametrize("name", ["scaled", "masked", "chain", "two products", "segments"])
def test_no_kernel_sums_what_a_product_or_a_scatter_can(make_op, name):
    program = case(make_op, name, np.random.default_rng(0))[0].record.variants[0].value
    kernels = [step for step in program.steps if not isinstance(step, ArrayStep)]
    assert len(kernels) < len(program.steps)
    assert not any(kernel.axes for kernel in kernels)


def test_a_mask_on_a_product_wins_against_nan(make_op, run):
    op = case(make_op, "masked", np.random.default_rng(0))[0]
    y, *_ = run(op, [np.ones((2, 2)), np.array([[1], [nan]])], 1)
    assert_array_equal(y, [[1], [nan]])


def test_factors_of_one_input_keep_their_limit_in_an_outer_product(make_op, run):
    op = make_op(spec("x * w * log(x)", x="float[i]", w="float[j]"))
    assert run(op, [np.zeros(1), np.ones(2)], 1)[0].tolist() == [[0, 0]]


def test_factors_that_overflow_apart_stay_together(make_op, run):
    op = make_op(spec("sum(exp(x) * exp(w), k)", x="float[i, k]", w="float[k, j]"))
    y, *_ = run(op, [np.float32([[100, 101]]), np.float32([[-100], [-101]])], 1)
    assert_allclose(y, [[2]], rtol=1e-6)


def test_a_zero_cotangent_wins_in_a_product(make_op, run):
    x, w = np.ones((3, 4)), np.array([[1, inf], [2, nan], [-inf, inf], [3, 4]])
    _, gx, _ = run(make_op(PRODUCT), [x, w], np.array([[1.0, 0], [0, 0], [-1, 2]]))
    assert_array_equal(gx, [[1, 2, -inf, 3], [0, 0, 0, 0], [inf, nan, inf, 5]])


def test_the_root_of_a_product_has_a_gradient_at_zero(make_op, run):
    op = make_op(spec("sqrt(sum(x * w, k))", x="float[i, k]", w="float[k, j]"))
    _, gx, gw = run(op, [np.array([[0.0, 0], [4, 0]]), np.array([[1.0], [0]])], 1)
    assert_array_equal(gx, [[inf, 0], [0.25, 0]])
    assert_array_equal(gw, [[1], [0]])


@pytest.mark.parametrize("shapes", [((0, 2), (2, 3)), ((2, 0), (0, 3)), ((1, 1), (1, 1))])
def test_products_of_empty_and_single_axes(make_op, run, shapes):
    x, w = map(np.ones, shapes)
    y, gx, gw = run(make_op(PRODUCT), [x, w], 1)
    assert_array_equal(y, x @ w, strict=True)
    assert_array_equal(gx, np.full(x.shape, w.shape[1]))
    assert_array_equal(gw, np.full(w.shape, x.shape[0]))


@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_other_dtypes(make_op, run, dtype):
    w, t = np.arange(6).reshape(2, 3).astype(dtype), np.uint8([2, 0, 2])
    w = w * (1 + 2j) if dtype == "complex128" else w
    op = make_op(spec("pick(w, t, v)", w="float[d, v]", t="int[b]"))
    y, gw, _ = run(op, [w, t], 1)
    assert_array_equal(y, w[:, t], strict=True)
    assert_array_equal(gw, np.array([[1, 0, 2]] * 2, dtype), strict=True)
    y, gx, _ = run(make_op(PRODUCT), [w, w.T], 1)
    assert_array_equal(y, w @ w.T, strict=True)
    assert gx.dtype == dtype


@pytest.mark.parametrize(
    ("length", "indices", "values", "counts"),
    [
        (3, [2, -100, 2, 0], [3, 0, 3, 1], [1, 0, 2]),
        (1, [0, -100, 0], [1, 0, 1], [2]),
        (0, [-100], [0], []),
        (2, [], [], [0, 0]),
    ],
)
def test_an_unused_index_may_be_out_of_range(make_op, run, length, indices, values, counts):
    w = np.arange(1.0, length + 1)[None]
    y, gw, _ = run(make_op(EMBEDDING), [w, np.array(indices, int)], 1)
    assert_array_equal(y, [values])
    assert_array_equal(gw, [counts])


def test_a_bad_index_on_a_device_reads_and_writes_nothing(make_op, cupy):
    t = cupy.asarray([1, -1, 3, 2**62, -(2**63)])
    y, pullback = make_op(EMBEDDING).vjp(cupy.asarray([[1.0, 2, 3]]), t)
    assert_array_equal(y.get(), [[2, nan, nan, nan, nan]])
    assert_array_equal(pullback(cupy.ones((1, 5)))[0].get(), [[0, 1, 0]])


def test_a_lookup_costs_what_it_reads(make_op, backend):
    op = make_op(spec("pick(exp(w), t, v)", w="float[v, d]", t="int[b]"))
    w, t = np.broadcast_to(np.float32([0, 1]), (10**7, 2)), np.array([5, 10**7 - 1])
    op(w, t)
    tracemalloc.start()
    y, peak = op(w, t), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**5
    assert_allclose(y, [[1, 1], [np.e, np.e]], rtol=1e-6)


def test_many_repeats_add_up_accurately(make_op, run):
    w, t = np.zeros((1, 2), np.float32), np.ones(5000, int)
    assert_allclose(run(make_op(EMBEDDING), [w, t], 0.1)[1], [[0, 500]], rtol=2e-7)


@pytest.mark.parametrize("shape", [(1, 5000, 1), (3, 70, 33), (2, 4200, 17), (300, 3, 2)])
def test_long_running_sums_on_a_device(cupy, shape):
    x = np.random.default_rng(0).normal(size=shape).cumsum(1).astype(np.float32)
    for op, at in [(cumsum, abs(x)), (logcumsumexp, x)]:
        expected, pull = op.vjp(at.astype(np.float64), 1)
        y, pullback = op.vjp(cupy.asarray(at), 1)
        assert_allclose(y.get(), expected, rtol=1e-6, atol=1e-6)
        gradient = pullback(cupy.ones_like(y))[0].get()
        assert_allclose(gradient, pull(np.ones(shape))[0], rtol=2e-5, atol=1e-30)


def test_a_running_sum_is_one_kernel(cupy, monkeypatch):
    from opgen.runtime.arrays import cuda

    launches, launch = [], cuda._launch
    monkeypatch.setattr(cuda, "_launch", lambda *a: (launches.append(a[0]), launch(*a)))
    assert_array_equal(cumsum(cupy.ones((2, 2000), "f4"), 1).get()[1], np.arange(1, 2001))
    assert launches == ["og_running<float, OG_SUMS, 32>"]
    assert steps(cumsum, "value") == ["cumsum"]


@pytest.mark.parametrize("columns", [1, 8])
def test_a_long_product_with_a_vector_does_not_drift(make_op, backend, columns):
    op = make_op("inputs: {x: 'float[b, k]', w: 'float[k, c]'}\noutputs: {y: 'sum(x * w, k)'}")
    x, w = np.full((1, 100_001), 0.1, "f4"), np.ones((100_001, columns), "f4")
    np.testing.assert_allclose(op(x, w), np.full((1, columns), 10_000.1), rtol=2e-6)
