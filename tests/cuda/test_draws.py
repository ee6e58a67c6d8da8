import numpy as np
import pytest

from opgen.runtime import philox
from opgen.runtime.cuda.instances import instance_of
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.streams import Stream

SHAPE = (9, 37)


def stream_and_draw(kind, dtype):
    stream = Stream(2**64 - 5, 2**63 + 3, philox.DISTRIBUTIONS.index(kind), 0.3, 0.0, 1.0)
    real = "f8" if dtype == "f8" else "f4"
    draw = philox.draw(kind, stream.key, stream.stream, 333, real, *stream[3:])
    return stream, draw.reshape(SHAPE).astype(dtype), real


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_draws_are_indexed_in_c_order_and_rounded(engine, case, dtype, order):
    for kind in philox.DISTRIBUTIONS:
        stream, draw, real = stream_and_draw(kind, dtype)
        reads = {"x": np.zeros(SHAPE, real, order), "eps": (stream, dtype)}
        (y,) = case(["y = x + eps"], reads, {"y": SHAPE}, compute=real).run(engine)
        np.testing.assert_array_equal(y, y.astype(dtype))
        slack = 0 if kind in ("uniform", "bernoulli") else 4 * np.finfo(dtype).eps
        np.testing.assert_allclose(y, draw, slack, slack)


@pytest.mark.parametrize("size", [333, 3, 1100])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_lanes_share_the_generator_along_one_dimension(engine, case, dtype, size):
    for kind in philox.DISTRIBUTIONS:
        stream = stream_and_draw(kind, dtype)[0]._replace(shift=1.0, scale=2.0)
        reads = {"x": np.zeros(2 * size, dtype), "eps": (stream, dtype)}
        made = case(["y = x + eps"], reads, {"y": (2 * size,)})
        assert "og_drawn_in_order" in instance_of(*schedule(made.launch).passes).expression
        draw = philox.draw(kind, stream.key, stream.stream, 2 * size, "f4", *stream[3:])
        slack = 0 if kind in ("uniform", "bernoulli") else 8 * np.finfo(dtype).eps
        np.testing.assert_allclose(made.run(engine)[0], draw.astype(dtype), slack, slack)


def test_each_pass_makes_the_same_draw(engine, case):
    stream, keep, _ = stream_and_draw("bernoulli", "?")
    x = np.arange(333, dtype="f4").reshape(SHAPE)
    steps = ["y = og_where(keep, x, (T)0)", "s = sum y", "g = y + s"]
    reads, writes = {"x": x, "keep": (stream, "?")}, {"y": SHAPE, "g": (37,)}
    y, g = case(steps, reads, writes, (1,), kinds={"keep": "bool"}).run(engine)
    np.testing.assert_array_equal(y, x * keep)
    np.testing.assert_array_equal(g, (y + y.sum(1, keepdims=True)).sum(0))
