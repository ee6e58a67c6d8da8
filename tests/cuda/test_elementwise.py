import ml_dtypes
import numpy as np
import pytest

from opgen.runtime.cuda.passes import schedule

AXPY = ["y = a * x + b"]


def values(*shape, dtype="f4"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def kinds_of_kernel(launch):
    return [
        "flat" if p.flat else "rows" if p.reduced else "strided" for p in schedule(launch).passes
    ]


def test_contiguous_arrays_of_any_length_and_alignment(engine, case):
    for size in (1, 3, 4, 5, 127, 1024, 1027):
        for x_offset, y_offset in ((0, 0), (1, 0), (0, 3)):
            x, b = values(size + x_offset)[x_offset:], values(size)
            y = np.empty(size + y_offset, "f4")[y_offset:]
            made = case(AXPY, {"x": x, "b": b}, {"y": y}, scalars={"a": 0.1})
            assert kinds_of_kernel(made.launch) == ["flat"]
            np.testing.assert_array_equal(made.run(engine)[0], np.float32(0.1) * x + b)


@pytest.mark.parametrize(
    "x, b",
    [
        (values(7, 50), values(50)),
        (values(9, 1), values(1, 33)),
        (values(300)[::-1], values()),
        (values(4, 5, 6).transpose(2, 0, 1), values(6, 8, 10)[::-1, ::2, ::-2]),
    ],
)
def test_strides_and_broadcasting(engine, case, x, b):
    expected = 2 * x + b
    made = case(AXPY, {"x": x, "b": b}, {"y": expected.shape}, scalars={"a": 2.0})
    assert kinds_of_kernel(made.launch) == ["strided"]
    np.testing.assert_array_equal(made.run(engine)[0], expected)


@pytest.mark.parametrize(
    "x, b, kind",
    [
        (values(1027), values(), "flat"),
        (values(7, 48), values(48), "rows"),
        (values(7, 50)[:, 1:49], values(7, 1), "rows"),
        (values(3, 5, 16), values(5, 1), "rows"),
        (values(48, 7).T, values(7, 1), "strided"),
        (values(2, 40_000), values(2, 1), "rows"),
    ],
)
def test_contiguous_arrays_beside_broadcast_ones(engine, case, x, b, kind):
    made = case(AXPY, {"x": x, "b": b}, {"y": x.shape}, scalars={"a": 2.0})
    assert kinds_of_kernel(made.launch) == [kind]
    np.testing.assert_array_equal(made.run(engine)[0], 2 * x + b)


def test_more_blocks_than_a_grid_holds_are_an_error(engine, case):
    x = values(5)
    launch = case(["y = x"], {"x": x}, {"y": (5,)}).launch
    engine.prepare(launch._replace(kept=(2**43 - 4096,)))
    with pytest.raises(ValueError, match="more than one CUDA grid holds"):
        engine.prepare(launch._replace(kept=(2**43,)))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_no_dimensions_and_no_entries(engine, case, shape):
    x = values(*shape)
    (y,) = case(AXPY, {"x": x, "b": x}, {"y": shape}, scalars={"a": 2.0}).run(engine)
    np.testing.assert_array_equal(y, 3 * x, strict=True)


@pytest.mark.parametrize("step", [1, 2])
def test_kinds_and_dead_values(engine, case, step):
    x, t = values(40)[::step], np.arange(-20, 20, dtype="i2")[::step]
    made = case(
        [
            "y = og_where(on & keep, x * (T)(w - 1.0), (T)(t + (n - 1099511627776))); "
            "m = x > (T)0; z = d"
        ],
        {"x": x, "t": t, "keep": t % 3 == 0, "d": x},
        {"y": x.shape, "m": np.empty(x.shape, bool)},
        scalars={"on": 1.0, "w": 1 + 2**-40, "n": 2.0**40 + 1},
        kinds={"t": "int", "n": "int", "w": "wide", "on": "bool", "keep": "bool", "m": "bool"},
    )
    y, m = made.run(engine)
    np.testing.assert_array_equal(y, np.where(t % 3 == 0, x * 2**-40, t + 1))
    np.testing.assert_array_equal(m, x > 0)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_load_exactly_and_round_once(engine, case, half, step):
    every = np.arange(2**16, dtype="u2").view(half)[::step]
    with np.errstate(invalid="ignore"):
        exact = every.astype("f4")
    (loaded,) = case(["y = x"], {"x": every}, {"y": every.shape}).run(engine)
    np.testing.assert_array_equal(loaded, exact)

    # Normal in float32, which a GPU would otherwise flush.
    grid = np.sort(exact[np.isfinite(exact) & (abs(exact) > 1e-37)]).astype("f8")
    low, high = grid[:-1][grid[:-1] * grid[1:] > 0], grid[1:][grid[:-1] * grid[1:] > 0]
    tie = (low + high) / 2
    x = np.concatenate([np.nextafter(tie, -np.inf), np.nextafter(tie, np.inf), tie])
    x = np.append(x, [1e300, -np.inf, np.nan, 0])[::step]
    expected = np.concatenate([low, high, tie.astype("f4").astype(half).astype("f8")])
    expected = np.append(expected, [np.inf, -np.inf, np.nan, 0])[::step]
    (y,) = case(["y = x"], {"x": x}, {"y": np.empty(x.shape, half)}, compute="f8").run(engine)
    np.testing.assert_array_equal(y.astype("f8"), expected)


def test_a_scalar_too_large_for_float32_is_infinite(engine, case):
    x = np.ones(3, "f4")
    with np.errstate(all="raise"):
        (y,) = case(AXPY, {"x": x, "b": x}, {"y": (3,)}, scalars={"a": 1e300}).run(engine)
    assert np.isposinf(y).all()


def test_an_unsupported_dtype_is_named(engine, case):
    x = values(5, dtype=">f4")
    with pytest.raises(TypeError, match="no dtype >f4"):
        case(["y = x"], {"x": x}, {"y": (5,)}).run(engine)
