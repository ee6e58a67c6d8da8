import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opgen.runtime import engines
from opgen.runtime.cuda import tiling
from opgen.runtime.cuda.passes import schedule
from opgen.testing.backends import is_full

SOFTMAX = [
    "m = max x",
    "e = og_exp(x - m)",
    "s = sum e",
    "row r = (T)1 / s; lse = m + og_log(s)",
    "y = e * r",
]
# Like a normalisation's backward: a plain write, and sums across rows of both kinds of value.
BACKWARD = [
    "p = g * w",
    "t = sum p",
    "row u = t * k_row; gk = t + t",
    "gx = p - u; gw = g * u; gb = g; gc = g + u",
]
LAYOUTS = [
    *(((5, length), (1,)) for length in (1, 3, 4, 33, 128, 129, 1024, 1025)),
    ((70, 9), (1,)),
    ((2, 40_001), (1,)),
    ((36_000,), (0,)),
    ((50, 3), (0,)),
    ((41, 70), (0,)),
    ((1200, 33), (0,)),
    ((3, 17, 5), (1,)),
    ((6, 4, 7), (0, 2)),
    ((2, 3, 2, 5, 3), (1, 3)),
]


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("f4")


def collapsed(shape, axes):
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


@pytest.mark.parametrize("shape, axes", LAYOUTS)
def test_phases(engine, case, shape, axes):
    x = values(*shape)
    y, lse = case(SOFTMAX, {"x": x}, {"y": shape, "lse": collapsed(shape, axes)}, axes).run(engine)
    total = np.exp(x.astype("f8")).sum(axes, keepdims=True)
    np.testing.assert_allclose(y, np.exp(x.astype("f8")) / total, rtol=2e-6)
    np.testing.assert_allclose(lse, np.log(total), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape, axes", LAYOUTS)
def test_summed_writes_beside_rows(engine, case, shape, axes):
    rows, others = collapsed(shape, axes), tuple({*range(len(shape))} - {*axes})
    columns, one = collapsed(shape, others), (1,) * len(shape)
    g, w, k = whole_numbers(*shape), whole_numbers(*columns), whole_numbers(*rows)
    writes = {"gx": shape, "gw": columns, "gb": one, "gc": rows, "gk": one}
    found = case(BACKWARD, {"g": g, "w": w, "k_row": k}, writes, axes).run(engine)
    t = (g.astype("f8") * w).sum(axes, keepdims=True)
    u = t * k
    expected = g * w - u, (g * u).sum(others), g.sum(), (g + u).sum(axes), 2 * t.sum()
    for array, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(array.ravel(), np.ravel(exact), rtol=2e-7)


@pytest.mark.parametrize(
    "a, b",
    [
        ((9, 1), (1, 70)),
        ((4, 5, 6), (1, 5, 1)),
        ((36_001,), (1,)),
        ((0, 4), (1, 4)),
        ((3, 1), (1, 0)),
    ],
)
def test_gradients_of_broadcast_inputs(engine, case, a, b):
    shape = np.broadcast_shapes(a, b)
    reads = {"g": whole_numbers(*shape), "a": whole_numbers(*a), "b": whole_numbers(*b)}
    found = case(["ga = g * b; gb = g * a"], reads, {"ga": a, "gb": b}).run(engine)
    for array, own, other in zip(found, (a, b), "ba", strict=True):
        axes = tuple(axis for axis, extent in enumerate(own) if extent == 1)
        np.testing.assert_array_equal(array, (reads["g"] * reads[other]).sum(axes, keepdims=True))


@pytest.mark.parametrize("rows", [3, 700])
def test_sums_across_rows_take_packs_of_columns(engine, case, rows):
    # The second start leaves every pack unaligned.
    for start in (0, 1):
        g = whole_numbers(rows * 132 + start)[start:].reshape(rows, 132)
        w, k = whole_numbers(132), whole_numbers(rows, 1)
        t = (g * w).sum(1, keepdims=True)
        beside_rows = case(BACKWARD, {"g": g, "w": w, "k_row": k}, {"gw": w.shape}, (1,))
        alone = case(["gx = g * w; gw = g * g"], {"g": g, "w": w}, {"gx": g.shape, "gw": w.shape})
        for made, expected in (
            (beside_rows, [(g * t * k).sum(0)]),
            (alone, [g * w, (g * g).sum(0)]),
        ):
            assert any(loop.sideways for loop in schedule(made.launch).passes)
            for array, exact in zip(made.run(engine), expected, strict=True):
                np.testing.assert_array_equal(array, exact)


def test_a_long_body_is_called_from_each_sweep_that_needs_it(engine, case):
    x = whole_numbers(5, 37)
    many = "; ".join(f"y{k} = x + (T){k}" for k in range(12))
    made = case(
        [many, "s = sum y3", "z = y3 * s + y11"],
        {"x": x},
        dict.fromkeys(["y3", "z"], x.shape),
        (1,),
    )
    assert made.launch.kernel.cuda.code.count("og_body<T>(") == 2
    y3, z = made.run(engine)
    np.testing.assert_array_equal(y3, x + 3)
    np.testing.assert_array_equal(z, y3 * y3.sum(1, keepdims=True) + x + 11)


def test_random_layouts_with_every_row_split(engine, case, monkeypatch):
    monkeypatch.setattr(tiling, "useful_splits", lambda *_: 3)
    rng = np.random.default_rng(1)
    for _ in range(40):
        shape = tuple(rng.choice([0, 1, 2, 5, 19], 3, p=[0.05, 0.15, 0.2, 0.3, 0.3]).tolist())
        axes, across = (tuple(np.flatnonzero(rng.random(3) < 0.5).tolist()) for _ in range(2))
        order = rng.permutation(3)
        g = whole_numbers(*np.take(shape, order)).transpose(np.argsort(order))[::-1]
        w, k = whole_numbers(*collapsed(shape, across)), whole_numbers(*collapsed(shape, axes))
        writes = {"gx": shape, "gw": w.shape, "gk": collapsed(k.shape, across)}
        gx, gw, gk = case(BACKWARD, {"g": g, "w": w, "k_row": k}, writes, axes).run(engine)
        t = (g * w).sum(axes, keepdims=True)
        np.testing.assert_array_equal(gx, g * w - t * k)
        np.testing.assert_array_equal(gw, (g * t * k).sum(across, keepdims=True))
        np.testing.assert_array_equal(gk, 2 * t.sum(across, keepdims=True))


def test_a_float16_gradient_is_rounded_once(engine, case):
    g = np.ones(5000, "f2")
    (total,) = case(["gb = g"], {"g": g}, {"gb": np.empty((), "f2")}).run(engine)
    assert total == 5000


REDUCTIONS = ["a = sum x", "b = max x", "c = min x", "d = prod x"]


def reduce_rows(engine, case, x):
    found = case(REDUCTIONS, {"x": x}, dict.fromkeys("abcd", (len(x), 1)), (1,)).run(engine)
    return np.hstack(found)


@pytest.mark.parametrize("length", [7, 2000, 36_000])
def test_special_values_reach_the_result(engine, case, length):
    x = np.ones((5, length), "f4")
    x[0, 1], x[1, -1], x[2, 0], x[3, :2], x[4, 3] = np.nan, np.nan, np.inf, (np.inf, -np.inf), -2
    with np.errstate(invalid="ignore"):
        expected = np.stack([x.sum(1), x.max(1), x.min(1), x.prod(1)], axis=1)
    np.testing.assert_array_equal(reduce_rows(engine, case, x), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("length", [4, 2000, 36_000])
def test_no_part_of_a_product_leaves_the_range(engine, case, length, dtype):
    large = 2.0 ** (np.finfo(dtype).maxexp - 2)
    halves = np.repeat(np.array([large, 1 / large], dtype), length // 2)
    x = np.stack([halves, np.tile(halves[[0, -1]], length // 2), halves, halves])
    x[:2, 0] *= 3
    x[2, 0], x[3, 0] = 0, 1
    (found,) = case(["d = prod x"], {"x": x}, {"d": (4, 1)}, (1,), compute=dtype).run(engine)
    assert found.ravel().tolist() == [3, 3, 0, 1 / large]


def test_empty_rows_give_the_identity(engine, case):
    assert reduce_rows(engine, case, values(3, 0)).tolist() == [[0, -np.inf, np.inf, 1]] * 3
    assert reduce_rows(engine, case, values(0, 5)).shape == (0, 4)


def test_alignment_and_stride_change_no_bit(engine, case):
    x = values(3, 1500)
    shifted = np.empty(x.size + 1, "f4")[1:].reshape(x.shape)
    backwards = np.empty((3, 3000), "f4")[::-1, ::-2]
    shifted[:] = backwards[:] = x
    for copy in (shifted, backwards):
        np.testing.assert_array_equal(reduce_rows(engine, case, copy), reduce_rows(engine, case, x))


def test_a_float32_sum_of_tens_of_millions_of_values(engine, case):
    part = np.random.default_rng(0).uniform(0.05, 0.15, 10**6).astype("f4")
    x = np.broadcast_to(part, (100 if is_full() else 20, 10**6))
    (total,) = case(["s = sum x"], {"x": x}, {"s": (1, 1)}, (0, 1)).run(engine)
    assert total.item() == pytest.approx(len(x) * part.sum(dtype="f8"), rel=1e-6)


def test_offsets_beyond_32_bits(engine, cupy, case):
    rows = values(3, 5)
    x = cupy.empty((3, 2**29 + 1), "f4")[::-1, :5]
    x[:] = cupy.asarray(rows)
    made = case(["s = max x"], {"x": as_strided(rows, x.shape, x.strides)}, {"s": (3, 1)}, (1,))
    (found,) = engines.load("cupy").prepare(made.launch)((), x, None)
    np.testing.assert_array_equal(found.get()[:, 0], rows.max(1))


def huge(*shape):
    """An array with no memory behind it, for launches that are only planned."""
    strides = [4 * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(1, "f4"), shape, strides)


@pytest.mark.parametrize(
    "shape, axis, lanes, gap, splits",
    [
        ((2**14, 1024), 1, 32, 1, 1),
        ((512, 2**15), 1, 256, 1, 1),
        ((2, 2**33), 1, 256, 1, 512),
        ((64, 2**18), 0, 8, 32, 1),
        ((2**14, 1024), 0, 8, 32, 32),
    ],
)
def test_threads_follow_the_layout(case, shape, axis, lanes, gap, splits):
    made = case(["s = sum x"], {"x": huge(*shape)}, {"s": collapsed(shape, (axis,))}, (axis,))
    first = schedule(made.launch).passes[0]
    assert (first.lanes, first.gap, first.splits) == (lanes, gap, splits)


@pytest.mark.parametrize(("length", "parts"), [(1024, 2**17 // 64), (2**15, 8)])
def test_summed_writes_need_no_full_size_scratch(case, length, parts):
    reads = {"g": huge(2**17, length), "w": huge(length), "k_row": huge(2**17, 1)}
    writes = {"gx": reads["g"], "gw": (length,), "gb": (length,)}
    scratch = schedule(case(BACKWARD, reads, writes, (1,)).launch).scratch
    assert max(scratch) <= max(4 * parts * length, reads["k_row"].nbytes)


def test_a_sum_beside_a_mask_starts_from_nothing(make_op, cupy):
    """The compiler has been seen to lay a pointer over the sum's rounding error."""
    op = make_op("""
        inputs: {x: 'float[b, ..., k]', w: 'float[]'}
        outputs: {y: 'logaddexp(prod(w, None), x)'}
        stabilize: false
    """)
    point = cupy.asarray([[0.0, 1]]), cupy.asarray(-1.7)
    zeros = tuple(map(cupy.zeros_like, point))
    assert op.hvp(point, zeros[0], zeros)[1].get() == 0
