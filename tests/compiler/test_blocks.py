"""Programs that run block by block give what they give whole, in far less memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.runtime.blocks import grid, phases

ATTENTION = """
inputs:
  q: float[h, i, d]
  k: float[h, j, d]
  v: float[h, j, e]
params: {window: {type: int, default: 9}}
let:
  score: where(i - window < j <= i, sum(q * k, d), -inf)
outputs:
  y[h, i, e]: sum(exp(score) * v, j) / sum(exp(score), j)
"""
STICK_BREAKING = """
inputs: {q: "float[h, i, d]", k: "float[h, j, d]", v: "float[h, j, e]"}
let:
  z: sum(q * k, d)
  spent: flip(cumsum(flip(where(j < i, z**2 / 100, 0), j), j), j)
outputs:
  y[h, i, e]: sum(where(j < i, z / (1 + spent), 0) * v, j)
"""
BY_DIFFERENCE = STICK_BREAKING.replace(
    "flip(cumsum(flip(where(j < i, z**2 / 100, 0), j), j), j)",
    "sum(z**2 / 100, j) - cumsum(z**2 / 100, j)",
)
WINDOWS = """
inputs: {q: "float[b, i, d]", k: "float[b, j, d]", v: "float[b, j, e]", r: "float[p]"}
outputs:
  y[b, i, e]: sum(softmax(sum(q * k, d) / 2 + r[abs(i - j)], j) * v, j)
"""
CASES = {
    "a bias that windows share": (WINDOWS, (5, 17, 2), (5, 18, 2), (5, 18, 2), (18,)),
    "running sums over pairs": (STICK_BREAKING, (2, 21, 3), (2, 23, 3), (2, 23, 2)),
    "the rest of a sum over pairs": (BY_DIFFERENCE, (2, 21, 3), (2, 23, 3), (2, 23, 2)),
    "attention": (ATTENTION, (2, 21, 3), (2, 23, 3), (2, 23, 2)),
    "a bias of pairs": (
        """
        inputs: {q: "float[i, d]", k: "float[j, d]", bias: "float[i, j]"}
        outputs:
          y[i]: log(sum(exp(where(j <= i, sum(q * k, d) + bias, -inf)), j))
        """,
        *((19, 3), (19, 3), (19, 19)),
    ),
    "a total over pairs": (
        """
        inputs: {x: "float[i, d]", z: "float[j, d]"}
        outputs: {y: "sum(exp(-sum((x - z)**2, d)), (i, j))"}
        """,
        *((17, 3), (22, 3)),
    ),
    "a loss": (
        """
        inputs: {x: "float[n, d]", w: "float[v, d]"}
        outputs: {y: "mean(log(sum(exp(sum(x * w, d)), v)), n)"}
        """,
        *((17, 3), (22, 3)),
    ),
    "sums both ways": (
        """
        inputs: {x: "float[i, d]", z: "float[j, d]"}
        let: {s: "tanh(sum(x * z, d))"}
        outputs: {y: "sum(sum(s, j)**2, i) + sum(sum(s, i)**2, j)"}
        """,
        *((17, 3), (22, 3)),
    ),
    "relative positions": (
        """
        inputs: {x: "float[h, j]", table: {type: "float[h, r]", outside: clamp}}
        lengths: {i: len(j)}
        outputs:
          y[h, i]: sum(x * table[h, i - j + 3], j)
        """,
        *((2, 18), (2, 7)),
    ),
    "a stencil": (
        """
        inputs: {u: {type: "float[i, j]", outside: reflect}, c: {type: "float[i, j]", outside: 0}}
        outputs: {y: "u[i - 1, j + 1] * c[i + 2, j] + u[i, j - 2] * u"}
        """,
        *((13, 19), (13, 19)),
    ),
    "slices of slices": (
        """
        inputs: {u: "float[i, j]"}
        let: {grown: "exp(u[::-1, 2:])"}
        outputs: {y: "grown[1:, 1:] * grown[1:, :-1] + sin(grown[1:, 1:])[:, ::-1] * u[1:, 3:]"}
        """,
        (13, 22),
    ),
    "dropout of pairs": (
        """
        inputs: {x: "float[i, d]", z: "float[j, d]"}
        random: {keep: bernoulli(0.5)}
        outputs:
          y[i]: sum(keep * sum(x * z, d), (j, d))
        """,
        *((17, 3), (22, 3)),
    ),
}


@pytest.fixture
def cut_sizes(monkeypatch):
    """Makes blocks tiny, and lists those of each phase."""
    found, sized = [], phases.Planner.arranged

    def arranged(*arguments):
        parts = sized(*arguments)
        found.extend(part.sizes for part in parts if isinstance(part, phases.Phase) and part.sizes)
        return parts

    for name in ("_CACHE_BYTES", "_DEVICE_BYTES", "_LARGE_ON_A_DEVICE"):
        monkeypatch.setattr(phases, name, 512)
    for name in ("_LEAST_ROWS", "_LEAST_LINE", "_LEAST_STRIP"):
        monkeypatch.setattr(phases, name, 4)
    monkeypatch.setattr(grid, "_STEP", 2)
    monkeypatch.setattr(phases.Planner, "arranged", arranged)
    return found


def normal(*shapes, dtype=float):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def value_and_gradients(op, arrays, xp=np, **settings):
    options = {"rng": 1} if op.record.signature.draws else {}
    with opgen.config(**settings):
        y, pullback = op.vjp(*map(xp.asarray, arrays), **options)
        found = [y, *pullback(xp.asarray(*normal(y.shape, dtype=y.dtype)))]
    return [array if xp is np else array.get() for array in found]


@pytest.mark.parametrize("name", CASES)
def test_tiny_blocks_give_the_same_results_at_any_thread_count(make_op, cut_sizes, name):
    op, arrays = make_op(CASES[name][0]), normal(*CASES[name][1:])
    expected = value_and_gradients(op, arrays, backend="numpy")
    one, three = (value_and_gradients(op, arrays, backend="native", threads=n) for n in (1, 3))
    assert cut_sizes
    for reference, alone, together in zip(expected, one, three, strict=True):
        assert_allclose(alone, reference, rtol=1e-10, atol=1e-12, strict=True)
        assert_array_equal(together, alone)


@pytest.mark.parametrize(
    "name",
    [
        "attention",
        "a total over pairs",
        "running sums over pairs",
        "a loss",
        "sums both ways",
        "the rest of a sum over pairs",
        "a bias that windows share",
    ],
)
def test_a_device_takes_blocks_too(make_op, cut_sizes, cupy, name):
    op, arrays = make_op(CASES[name][0]), normal(*CASES[name][1:])
    expected = value_and_gradients(op, arrays, backend="numpy")
    for reference, found in zip(expected, value_and_gradients(op, arrays, cupy), strict=True):
        assert_allclose(found, reference, rtol=1e-10, atol=1e-12, strict=True)
    assert cut_sizes


def test_half_types_and_strides(make_op, cut_sizes):
    op = make_op(ATTENTION)
    arrays = [x.T[:, ::-1] for x in normal((3, 21, 2), (3, 23, 2), (2, 23, 2), dtype=np.float16)]
    expected = value_and_gradients(op, arrays, backend="numpy")
    found = value_and_gradients(op, arrays, backend="native")
    for reference, array in zip(expected, found, strict=True):
        assert_allclose(array, reference, rtol=2e-3, atol=1e-5, strict=True)


@pytest.mark.parametrize("window", [1, 70, 1000])
def test_masked_blocks_are_left_out(make_op, monkeypatch, window):
    pairs, listed = [], grid.Grid.blocks

    def blocks(self, params):
        found = listed(self, params)
        pairs.append(found.extents.prod(1).sum())
        return found

    monkeypatch.setattr(grid.Grid, "blocks", blocks)
    op, (q, k, v) = make_op(ATTENTION), normal(*[(1, 1000, 4)] * 3)
    with opgen.config(backend="native"):
        y = op(q, k, v, window)
    with opgen.config(backend="numpy"):
        assert_allclose(y, op(q, k, v, window), rtol=1e-9, atol=1e-12)
    assert 0 < max(pairs) <= 1000 * (min(window, 500) + 128)


@pytest.mark.parametrize(
    "formula",
    [
        "softmax(where(j <= i, q @ k.mT, -inf), j) @ v",
        "sum(softmax(sum(q * k, d) + where(j > i, -inf, 0), j) * v, j)",
        "sum(exp(sum(q * k, d)) * (j <= i) * v, j) / sum(exp(sum(q * k, d)) * (j <= i), j)",
    ],
)
def test_a_mask_is_found_however_it_is_written(make_op, formula):
    inputs = "{q: 'float[i, d]', k: 'float[j, d]', v: 'float[j, e]'}"
    op = make_op(f"inputs: {inputs}\noutputs: {{'y[i, e]': '{formula}'}}")
    q, k, v = normal(*[(5, 4)] * 3)
    weights = np.tril(np.exp(q @ k.T))
    assert_allclose(op(q, k, v), weights / weights.sum(1, keepdims=True) @ v)
    assert op.record.variants[0].value.mask is not None
    assert op.record.variants[0].vjp.mask is not None


def test_a_zero_cotangent_wins_against_nan_in_a_block(make_op):
    op = make_op("inputs: {x: 'float[i, d]', w: 'float[j, d]'}\noutputs: {y: 'sum(x * w, d)'}")
    x, w, seed = normal((20, 3), (30, 3), (20, 30))
    w[7], seed[:, 7] = np.nan, 0
    with opgen.config(backend="native"):
        assert_allclose(op.vjp(x, w)[1](seed)[0], np.delete(seed, 7, 1) @ np.delete(w, 7, 0))


@pytest.mark.parametrize("spec", [ATTENTION, STICK_BREAKING], ids=["attention", "running sums"])
def test_the_pairs_are_never_stored(make_op, spec):
    op, arrays = make_op(spec), normal(*[(1, 3000, 4)] * 3, dtype=np.float32)
    assert op.record.variants[0].vjp.mask is not None
    value_and_gradients(op, arrays, backend="native")
    tracemalloc.start()
    value_and_gradients(op, arrays, backend="native")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000 / 10


@pytest.mark.parametrize(
    ("spec", "more"), [(WINDOWS, [(64,)]), (BY_DIFFERENCE, [])], ids=["batch", "rest"]
)
def test_nor_are_they_for_a_sum_across_the_batch_or_of_the_rest(make_op, spec, more):
    op, arrays = make_op(spec), normal(*[(500, 64, 2)] * 3, *more)
    value_and_gradients(op, arrays, backend="native")
    tracemalloc.start()
    value_and_gradients(op, arrays, backend="native")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 64 * 64 * 8 / 2


def test_a_loss_makes_its_gradients_on_the_way(make_op):
    op, (x, w) = make_op(CASES["a loss"][0]), normal((5, 3), (7, 3))
    pullback, weights = op.vjp(x, w)[1], np.exp(x @ w.T)
    assert not {"x", "w"} & set(pullback.saved)
    assert_allclose(pullback(3.0)[0], 3 * (weights / weights.sum(1, keepdims=True)) @ w / 5)


def test_one_long_running_sum_leaves_the_work_around_it_to_all_threads(make_op, monkeypatch):
    found, arrange = [], phases.Planner.arranged

    def arranged(*arguments):
        found[:] = arrange(*arguments)
        return found

    monkeypatch.setattr(phases.Planner, "arranged", arranged)
    op, x = make_op("inputs: [x]\noutputs: {y: 'x * cumsum(x * x, 0)'}"), np.ones(2**18)
    with opgen.config(backend="native"):
        assert_array_equal(op(x), np.arange(1, 2**18 + 1))
    alone = [part.works for part in found if isinstance(part, phases.Phase)]
    assert [[work.how for work in works] for works in alone] == [["cumsum"]]
