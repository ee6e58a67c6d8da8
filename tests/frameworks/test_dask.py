import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen import ops

da = pytest.importorskip("dask.array")
import dask  # noqa: E402


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same(lazy, expected):
    if isinstance(expected, tuple):
        for pair in zip(lazy, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert lazy is None
    else:
        found = lazy.compute()
        assert (lazy.shape, lazy.dtype) == (found.shape, found.dtype)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


def test_values_and_gradients(sample):
    lazy = {name: da.from_array(x, 1) for name, x in sample.arrays.items()}
    expected, pullback = sample.call(sample.op.vjp, sample.arrays)
    y, pull = sample.call(sample.op.vjp, lazy)
    assert_same(y, expected)
    assert_same(pull(y), pullback(expected))


def test_forward_mode_and_second_order(normal):
    x, v = normal(4, 5), normal(4, 5)
    lazy = da.from_array(x, 2)
    assert_same(ops.softmax.jvp((lazy,), (v,), 0), ops.softmax.jvp((x,), (v,), 0))
    assert_same(ops.softmax.hvp((lazy,), v, (v,)), ops.softmax.hvp((x,), v, (v,)))


def test_nothing_is_computed_until_asked():
    def fail(block):
        raise AssertionError

    x = da.ones((4, 4), chunks=2).map_blocks(fail, meta=np.empty((0, 0)))
    y, pullback = ops.softmax.vjp(x)
    assert pullback(y)[0].shape == (4, 4)


def test_rows_become_whole_and_blocks_no_larger():
    assert ops.softmax(da.ones((64, 64), chunks=16)).chunksize == (4, 64)
    assert ops.mish(da.ones((64, 64), chunks=16)).chunksize == (16, 16)


@pytest.mark.parametrize("shapes", [((5, 1), (6,)), ((), (5,)), ((0, 4), (4,)), ((), ())])
def test_broadcast_gradients(shapes, normal):
    a, b = (np.asarray(normal(*shape)) for shape in shapes)
    expected, pullback = ops.logaddexp.vjp(a, b)
    for first in (a, da.from_array(a, 2)):
        y, pull = ops.logaddexp.vjp(first, da.from_array(b, 4))
        assert_same((y, *pull(y)), (expected, *pullback(expected)))


def test_named_axes_in_another_order(make_op, normal):
    op = make_op("inputs: {a: 'float[i, j, k]', b: 'float[k, i]'}\noutputs: {y: a * b}")
    a, b = normal(2, 3, 4), normal(4, 2)
    expected, pullback = op.vjp(a, b)
    y, pull = op.vjp(da.from_array(a, 2), da.from_array(b, 1))
    assert_same((y, *pull(y)), (expected, *pullback(expected)))


def test_a_half_gradient_is_rounded_once(normal):
    x, w = normal(64, 3).astype(np.float16), np.ones(3, np.float16)
    found = ops.multiply.vjp(da.from_array(x, 2), w)[1](x)[1]
    assert_array_equal(found.compute(), ops.multiply.vjp(x, w)[1](x)[1], strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("chunks", [(7, 300), (3, 77), (20, 300)])
def test_draws_do_not_depend_on_chunks(chunks, dtype):
    x = np.ones((20, 300), dtype)
    lazy = da.from_array(x, chunks)
    assert_array_equal(ops.dropout(lazy, rng=3), ops.dropout(x, rng=3))
    with opgen.config(backend="numpy"):
        assert_array_equal(ops.gaussian(lazy, lazy, rng=3), ops.gaussian(x, x, rng=3))
    y = ops.dropout(lazy)
    assert_array_equal(y.compute(), y.compute())
    assert (y != ops.dropout(lazy)).any()


def test_settings_are_those_of_the_call():
    with opgen.config(train=False):
        y = ops.dropout(da.ones(100, chunks=10))
    assert_array_equal(y, 1)


def test_bad_input(scans):
    x = da.ones(4, chunks=2)
    with pytest.raises(TypeError, match="filled"):
        ops.mish(da.ma.masked_less(x, 0))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ops.mish(x[x > 0])
    with pytest.raises(TypeError, match="NumPy blocks"):
        scans.leaky(x, x[None, None], x)


def test_on_a_cluster(formula, normal, tmp_path):
    distributed = pytest.importorskip("distributed")
    op, x, w = formula("x * w", "x, w", stabilize=False), normal(6, 4), normal(4)
    assert pickle.loads(pickle.dumps(ops.mish)) is ops.mish
    y, pullback = op.vjp(ops.softmax(da.from_array(x, 2)), w)
    where = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(2, 1, processes=True, scheduler_kwargs=http, **where) as cluster,
        distributed.Client(cluster) as client,
    ):
        found = client.gather(client.compute([y, *pullback(y)]))
    expected, pull = op.vjp(ops.softmax(x), w)
    for a, b in zip(found, (expected, *pull(expected)), strict=True):
        assert_allclose(a, b, rtol=1e-12)
