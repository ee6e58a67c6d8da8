"""Lookups that are inlined into loops give what NumPy's give, and store no shifted copies."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.runtime.blocks import inlining, phases

# Each has its inputs, its formula, and the shapes of its arguments.
CASES = {
    "a stencil at every kind of edge": (
        """{a: {type: "float[i, j]", outside: wrap}, b: {type: "float[i, j]", outside: clamp},
        c: {type: "float[i, j]", outside: reflect}, d: {type: "float[i, j]", outside: 2}}""",
        "y: a[i - 1, j + 1] * b[i + 2, j - 1] + c[i, j - 2] * d[i + 1, j + 3]",
        *[(19, 150)] * 4,
    ),
    "a convolution before a costly function": (
        '{x: {type: "float[c, t]", outside: 0}, w: "float[c, k]", bias: "float[c]"}',
        '"y[c, t]": "tanh(bias + sum(w * x[c, t + k - 2], k))"',
        *((3, 2500), (3, 3), (3,)),
    ),
    "a convolution across the lines": (
        '{x: {type: "float[t, c]", outside: clamp}, w: "float[k, c]"}',
        '"y[t, c]": "sum(w * x[t - k, c], k)"',
        *((70, 40), (3, 40)),
    ),
    "halves": (
        '{x: "float[t, d]"}',
        "y: concat((exp(x[:, 20:]) * x[:, :20], -x[:, :20]), d)",
        (50, 40),
    ),
    "interleaved pairs": (
        '{x: "float[t, d]"}',
        '"y[t, d]": "where(d % 2 == 0, -x[t, d + 1], x[t, d - 1] * x)"',
        (30, 42),
    ),
    "windows that overlap": (
        '{x: "float[b, t]"}\nlengths: {i: len(t) // 2 - 1, k: 3}',
        '"y[b, i]": "max(x[b, 2 * i + k], k)"',
        (9, 100),
    ),
    "a wide window, mirrored at the edges": (
        '{x: {type: "float[b, i, j]", outside: reflect}, w: "float[p, q]"}',
        '"y[b, i, j]": "sum(w * x[b, i + p - 2, j - q + 1], (p, q))"',
        *((2, 40, 37), (5, 4)),
    ),
    "small images": (
        '{x: {type: "float[c, i, j]", outside: 0}, w: "float[c, p, q]"}',
        '"y[c, i, j]": "sum(w * x[c, i + p - 1, j + q - 1], (p, q))"',
        *((3, 10, 11), (3, 2, 3)),
    ),
    "a long filter, before a costly function": (
        '{x: {type: "float[c, t]", outside: 0}, w: "float[c, k]"}',
        '"y[c, t]": "tanh(sum(w * x[c, t - k], k) / 8)"',
        *((2, 300), (2, 70)),
    ),
    "long frames that overlap": (
        '{x: "float[t]", w: "float[k]"}\nlengths: {f: (len(t) - len(k)) // 5 + 1}',
        '"y[f]": "sum((w * x[5 * f + k])**2, k)"',
        *((400,), (40,)),
    ),
    "padded pooling": (
        '{x: {type: "float[h, w]", outside: -.inf}}\nlengths: {i: 9, j: 20, p: 3, q: 3}',
        '"y[i, j]": "max(x[2 * i + p - 1, 2 * j + q - 1], (p, q))"',
        (18, 40),
    ),
    "a bias by distance": (
        '{s: "float[i, j]", r: "float[m]"}',
        'y: "s * r[clip(i - j, -4, 4) + 4]"',
        *((50, 70), (9,)),
    ),
    "a mean of differences": (
        '{x: "float[i, j]"}',
        'y: "mean((x[1:, ::-1] - x[:-1])**2, (i, j))"',
        (40, 33),
    ),
    "components": (
        '{a: "float[n, c]", b: "float[n, c]"}',
        '"y[n, c]": "a[n, (c + 1) % 3] * b[n, (c + 2) % 3] * prod(a, c)"',
        *[(300, 3)] * 2,
    ),
    "angles beyond the short method": (
        '{x: {type: "float[i, j]", outside: 0}, w: "float[i]"}',
        '"y[i]": "sum(w * sin(x[i, j - 1] + x + where(x > 2, 1048576, 0)), j)"',
        *((5, 90), (5,)),
    ),
    "pairs of points": (
        '{x: "float[i, d]", z: "float[j, d]"}',
        '"y[i]": "sum(exp(-sum((x - z)**2, d)), j)"',
        *((200, 3), (210, 3)),
    ),
    "pairs of long vectors": (
        '{x: "float[i, d]", z: "float[j, d]"}',
        '"y[i]": "sum(exp(-sum((x - z)**2, d) / 40), j)"',
        *((70, 37), (75, 37)),
    ),
    "two sums over each pair of long vectors": (
        '{x: "float[b, i, d]", z: "float[b, j, d]"}',
        '"y[b, i]": "sum(sum(abs(x - z), d) / sum(abs(x + z), d), j)"',
        *((2, 66, 20), (2, 70, 20)),
    ),
    "one array against itself": (
        '{x: "float[i, d]"}',
        'y: "sum(where(i != j, 1 / (1 + sum((x[i, d] - x[j, d])**2, d)), 0), (i, j))"',
        (80, 2),
    ),
    "repeated entries": (
        '{x: "float[i, j]"}\nlengths: {n: 2 * len(j)}',
        '"y[i, n]": "x[i, n // 2]"',
        (5, 40),
    ),
    "bags of rows": (
        '{table: {type: "float[v, d]", outside: 0}, ids: "int[n, k]", w: "float[n, k]"}',
        '"y[n, d]": "sum(w * table[ids, d], k)"',
        *((7, 40), np.arange(400).reshape(20, 20) % 11 - 2, (20, 20)),
    ),
    "short rows of a computed table": (
        '{table: "float[v, d]", ids: "int[n]", x: "float[n, d]"}\nlet: {z: tanh(table)}',
        '"y[n, d]": "where(ids > 0, z[ids, d] * x, 0)"',
        *((7, 11), np.arange(60) % 8 - 1, (60, 11)),
    ),
    "single entries": (
        '{table: {type: "float[i, j]", outside: 0}, a: "int[n]", b: "int[n]"}',
        '"y[n]": "table[a, b] * table[b, a + 1]"',
        *((9, 11), np.arange(100) % 13 - 1, np.arange(100) ** 9 % 10 * (np.arange(100) % 7)),
    ),
}


def op_of(make_op, name):
    inputs, output, *_ = CASES[name]
    key, _, formula = output.partition(": ")
    formula = formula if formula.startswith('"') else f'"{formula}"'
    inputs = inputs.replace(",\n       ", ",")
    return make_op(f"inputs: {inputs}\nstabilize: false\noutputs:\n  {key}: {formula}")


def arguments(name, dtype=float):
    rng = np.random.default_rng(0)
    given = CASES[name][2:]
    return [rng.normal(size=each).astype(dtype) if type(each) is tuple else each for each in given]


def value_and_gradients(op, arrays, *params, **settings):
    with opgen.config(**settings):
        y, pullback = op.vjp(*arrays, *params)
        seed = np.random.default_rng(1).normal(size=y.shape).astype(y.dtype)
        return [y, *(gradient for gradient in pullback(seed) if gradient is not None)]


@pytest.fixture
def steps(monkeypatch):
    """Makes blocks small, and lists the kinds of step in them."""
    found, arrange = [], phases.Planner.arranged

    def arranged(self, works, wanted):
        found.extend(work.how for work in works)
        return arrange(self, works, wanted)

    monkeypatch.setattr(inlining, "_LEAST_ENTRIES", 1)
    monkeypatch.setattr(phases, "_WORK_PER_TASK", 512)
    monkeypatch.setattr(phases.Planner, "arranged", arranged)
    return found


@pytest.mark.parametrize("name", CASES)
def test_nests_give_the_same_results_at_any_thread_count(make_op, steps, name):
    op, arrays = op_of(make_op, name), arguments(name)
    expected = value_and_gradients(op, arrays, backend="numpy")
    one, three = (value_and_gradients(op, arrays, backend="native", threads=n) for n in (1, 3))
    assert "nest" in steps and set(steps) <= {"nest", "kernel"}
    for reference, alone, together in zip(expected, one, three, strict=True):
        assert_allclose(alone, reference, rtol=1e-10, atol=1e-12, strict=True)
        assert_array_equal(together, alone)


@pytest.mark.parametrize(
    "name", ["a convolution across the lines", "bags of rows", "long frames that overlap"]
)
def test_nests_take_half_types_and_any_strides(make_op, steps, name):
    op = op_of(make_op, name)
    arrays = [np.asfortranarray(array[::-1])[::-1] for array in arguments(name, np.float16)]
    expected = value_and_gradients(op, arrays, backend="numpy")
    for found, reference in zip(value_and_gradients(op, arrays), expected, strict=True):
        assert_allclose(found, reference, rtol=2e-3, atol=1e-4, strict=True)
    assert "nest" in steps


@pytest.mark.parametrize("name", ["a convolution across the lines", "halves", "interleaved pairs"])
def test_nests_follow_an_input_in_fortran_order_or_turn_it(make_op, steps, name):
    op, arrays = op_of(make_op, name), list(map(np.asfortranarray, arguments(name)))
    expected = value_and_gradients(op, arrays, backend="numpy")
    found = value_and_gradients(op, arrays, backend="native")  # The cotangent is in C order.
    assert "nest" in steps and found[0].flags.f_contiguous
    for own, reference in zip(found, expected, strict=True):
        assert_allclose(own, reference, rtol=1e-10, atol=1e-12, strict=True)


def test_each_value_of_a_param_has_its_own_indices(make_op, steps):
    op = make_op("""
        inputs: {x: "float[i, j]"}
        params: {by: {type: int, default: 1}}
        outputs: {y: "2 * roll(x, by, i)"}
    """)
    x = np.arange(400.0).reshape(10, 40)
    for by in (1, 3, 1, -2):
        assert_array_equal(op(x, by), 2 * np.roll(x, by, 0))
    assert "nest" in steps


def test_indices_with_no_pattern_are_looked_up(make_op, steps):
    op = make_op('inputs: {x: "float[i, j]"}\noutputs: {"y[i, j]": "2 * x[i, j * j % 97]"}')
    x = np.arange(291.0).reshape(3, 97)
    y, gradient = value_and_gradients(op, [x])
    assert_array_equal(y, 2 * x[:, np.arange(97) ** 2 % 97])
    assert_allclose(gradient, value_and_gradients(op, [x], backend="numpy")[1])
    assert "load" in steps


def test_a_nest_may_wait_for_a_step_on_whole_arrays(make_op, steps, monkeypatch):
    monkeypatch.setattr(phases, "RUNNING", ())
    op = make_op("""
        inputs: {x: "float[i, j]"}
        let: {total: "cumsum(x * x, j)"}
        outputs: {y: "total - roll(total, 1, j)"}
    """)
    x = np.arange(120.0).reshape(3, 40)
    total = np.cumsum(x * x, 1)
    assert_array_equal(op(x), total - np.roll(total, 1, 1))
    assert "nest" in steps


def test_a_step_on_whole_arrays_may_wait_for_a_large_nest(make_op, steps, monkeypatch):
    monkeypatch.setattr(phases, "_CACHE_BYTES", 512)
    monkeypatch.setattr(phases, "RUNNING", ())
    op = make_op("""
        inputs: {x: "float[i, d]", z: "float[j, d]"}
        outputs: {"y[i]": "max(cumsum(sum((x - z)**2, d), j), j)"}
    """)
    x, z = arguments("pairs of points")
    assert_allclose(op(x, z), ((x[:, None] - z) ** 2).sum((1, 2)))
    assert "nest" in steps


def test_a_stencil_needs_no_memory_but_its_results(make_op):
    op = make_op("""
        inputs: {u: {type: "float[i, j]", outside: clamp}}
        outputs: {y: "u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u"}
    """)
    u = np.ones((512, 512))
    op.vjp(u)[1](u)
    tracemalloc.start()
    y, pullback = op.vjp(u)
    (gradient,) = pullback(u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not y.any() and not gradient.any()
    assert peak < 2.2 * u.nbytes


def test_a_wide_window_meets_no_edge(make_op, monkeypatch, steps):
    cuts, nest_of = [], inlining.nest_of

    def listed(*arguments):
        nest = nest_of(*arguments)
        cuts.extend(len(bounds) - 2 for bounds in nest.cuts.values())
        return nest

    monkeypatch.setattr(inlining, "nest_of", listed)
    name = "a wide window, mirrored at the edges"
    value_and_gradients(op_of(make_op, name), arguments(name), backend="native")
    assert cuts and not any(cuts)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_scatters_into_one_table_share_it(make_op, request, device):
    op = make_op(
        'inputs: {table: "float[v]", a: "int[n]", b: "int[n]", c: "int[n]"}\n'
        'outputs: {"y[n]": "table[a] - 2 * table[b] + 3 * table[c]"}'
    )
    (variant,) = op.record.variants
    assert [getattr(step, "how", "") for step in variant.vjp.steps].count("scatter") == 1
    xp = np if device == "cpu" else request.getfixturevalue("cupy")
    indices = map(xp.asarray, ([0, 0, 1], [1, 3, 3], [0, 1, 0]))
    gradient = op.vjp(xp.zeros(4), *indices)[1](xp.asarray([1.0, 10, 100]))[0]
    assert gradient.tolist() == [314, 128, 0, -220]


def test_a_few_rows_of_a_tall_table_need_no_copy_of_it(make_op):
    op = make_op("""
        inputs: {table: "float[v, d]", a: "int[n]", b: "int[n]"}
        outputs: {"y[n]": "sum(table[a, d] * table[b, d], d)"}
    """)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(20_000, 64)), *rng.integers(20_000, size=(2, 600))]
    expected = value_and_gradients(op, arrays, backend="numpy")
    value_and_gradients(op, arrays, backend="native")
    tracemalloc.start()
    found = value_and_gradients(op, arrays, backend="native")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found[1], expected[1], rtol=1e-12)
    assert peak < 1.2 * arrays[0].nbytes
