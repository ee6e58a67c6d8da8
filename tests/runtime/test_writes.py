"""A gradient is that of the call, or an error names the array that was written since."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opgen
from opgen import ops
from opgen.runtime import checksums, engines


def swap(x):
    x[[0, -1]] = x[[-1, 0]]


def nudge(x):
    x[len(x) // 2] = np.nextafter(x[len(x) // 2], 9)


WRITES = [lambda x: x.fill(0), lambda x: np.negative(x, out=x), swap, nudge]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("size", [4, 1000, 300_000])
@pytest.mark.parametrize("native", [False, True])
def test_a_written_input_is_named(write, step, size, native, monkeypatch):
    hasher = engines.load("native").launcher.checksums if native else checksums._crc32
    monkeypatch.setattr(checksums, "hasher", hasher)
    x = np.linspace(1, 2, size, dtype=np.float32)[::step]
    # After a first call, the kernels take the checksums of a large array as they read it.
    pullbacks = [ops.square.vjp(x)[1] for _ in range(2)]
    for back in pullbacks:
        assert_array_equal(back(np.ones_like(x))[0], 2 * x)
    write(x)
    for back in pullbacks:
        with pytest.raises(RuntimeError, match="square: x was written in place"):
            back(np.ones_like(x))


@pytest.mark.parametrize("formula", ["x * x / sum(x)", "x[1:] * x[:-1]"])
@pytest.mark.parametrize("place", [0, 123_456, -1])
def test_kernels_that_share_a_row_or_go_by_blocks_see_a_write(make_op, formula, place):
    op, x = make_op(f"inputs: [x]\nstabilize: false\noutputs:\n  y: {formula}"), np.ones(300_001)
    op.vjp(x)
    y, back = op.vjp(x)
    seed = np.ones_like(y)
    assert np.isfinite(back(seed)).all()
    x[place] = 2
    with pytest.raises(RuntimeError, match="x was written in place"):
        back(seed)


def test_a_written_output_is_named(backend):
    y, back = ops.softmax.vjp(np.arange(3.0))
    y *= 2
    with pytest.raises(RuntimeError, match="softmax: y was written"):
        back(np.ones(3))


def test_an_array_that_no_gradient_reads_may_be_written():
    x = np.ones(3)
    y, back = ops.add.vjp(x, x)
    x[:] = y[:] = 0
    assert_array_equal(back(np.ones(3))[0], 1)


def test_a_written_weight_of_a_product_is_named(make_op):
    x, w = np.ones((2, 3)), np.ones((3, 3))
    _, back = make_op("inputs: [x, w]\noutputs:\n  y: tanh(x @ w)").vjp(x, w)
    w[1, 1] = 5
    with pytest.raises(RuntimeError, match="w was written"):
        back(x)


def undone_write(m):
    def function(w):
        a = np.sum(w * m)
        m[5] = 0
        b = np.sum(w * m)
        m[5] = 1
        return a - b

    return opgen.grad(function)(np.ones_like(m))


def test_the_tape_sees_a_write_that_is_undone():
    assert_array_equal(undone_write(np.ones(100_000)), np.arange(100_000) == 5)
    with pytest.raises(RuntimeError, match="written in place"):
        undone_write(np.ones(2_000_000))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
def test_a_checksum_covers_the_entries_of_a_view_and_no_others(dtype):
    rng, hasher = np.random.default_rng(0), engines.load("native").launcher.checksums
    for _ in range(40):
        base = np.ones(rng.choice([1, 2, 5, 70], rng.integers(4)), dtype)
        parts = [slice(rng.integers(2), None, rng.choice([1, 1, 2, -1, -3])) for _ in base.shape]
        inside = np.zeros(base.shape, bool)
        inside[(*parts, ...)] = True
        view = base[(*parts, ...)].transpose(rng.permutation(base.ndim))
        view = np.broadcast_to(view, (3, *view.shape))
        for place in [0, base.size - 1, *rng.integers(base.size, size=8)]:
            before = hasher((view,), 2)
            base.flat[place] += 1
            assert (hasher((view,), 1) != before) == inside.flat[place]


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("step", [1, 2, 4])
def test_a_checksum_of_long_rows_skips_the_gaps_in_them(dtype, step):
    base, hasher = np.ones((2, 9001), dtype), engines.load("native").launcher.checksums
    view = base[:, :9000:step]
    for place in [*range(4), *range(4090, 4100), *range(8400, 9001)]:
        before = hasher((view,), 1)
        base[1, place] += 1
        assert (hasher((view,), 1) != before) == (place % step == 0 and place < 9000)
