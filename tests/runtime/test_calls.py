"""The public call: arguments, errors, `out=`, settings and random draws."""

import asyncio
import gc
import pickle
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.ops import dropout, elu, gaussian, multiply, softmax, zoneout

x = np.float32([[-1, 0], [2, -3]])


def test_elu(backend):
    y, pullback = elu.vjp(x)
    assert_allclose(y, [[-0.63212055, 0], [2, -0.95021296]], rtol=1e-7)
    assert pullback(np.ones_like(x))[0][0, 1] == 1
    assert elu.hvp((0.0,), 1.0, (1.0,)) == (1,)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.float32, np.float64, np.float64),
        (np.float16, np.float32, np.float32),
        (np.float16, ml_dtypes.bfloat16, np.float32),
        (np.float16, float, np.float16),
        (float, int, np.float64),
    ],
)
def test_dtypes_promote_and_gradients_keep_theirs(backend, a, b, expected):
    y, pullback = multiply.vjp(a(2), b(3))
    assert (y, y.dtype) == (6, expected)
    gradients = pullback(1)
    assert gradients == (3, 2)
    assert [g.dtype for g in gradients] == [t if hasattr(t, "dtype") else expected for t in (a, b)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: elu(np.arange(3)), TypeError, "elu: x must be a float array, .* int64"),
        (lambda: elu(x > 0), TypeError, "elu: x must be a float array, .* bool"),
        (lambda: elu(np.array(["a"])), TypeError, "elu: x must be a float array"),
        (lambda: elu(x.astype(object)), TypeError, "elu: x must be a float array"),
        (lambda: elu(None), TypeError, "elu: x must be .* not None"),
        (lambda: elu([[1], [2, 3]]), ValueError, "elu: x is not an array"),
        (lambda: elu(np.ma.array(x)), TypeError, "elu: x is a masked array"),
        (lambda: elu(), TypeError, r"elu\(\) missing .* 'x'"),
        (lambda: elu(x, alpha=x), TypeError, "elu: alpha must be a real number"),
        (lambda: elu(x, alpha="1"), TypeError, "elu: alpha must be a real number"),
        (lambda: multiply(x, np.ones(3)), ValueError, r"multiply: x1 .*\(2, 2\).* x2 .*\(3,\)"),
        (lambda: elu.vjp(x, wrt="z"), ValueError, "elu: wrt names 'z'"),
        (lambda: elu.vjp(x)[1](x[0]), ValueError, r"elu: the cotangent of y must have shape"),
        (lambda: elu.vjp(x)[1](x > 0), TypeError, "elu: the cotangent of y must be a float"),
        (lambda: elu.vjp(x)[1](), TypeError, "elu: the pullback takes a cotangent for y"),
        (lambda: elu.jvp(x, x), ValueError, "elu: expected a tuple with one primal"),
        (lambda: elu(x, out=np.empty((2, 2))), TypeError, "elu: out, for y, must be float32"),
        (lambda: elu(x, out=x[0].copy()), ValueError, "elu: out, for y, must have shape"),
        (lambda: elu(x, out=np.broadcast_to(x, (2, 2))), ValueError, "read-only"),
        (lambda: zoneout(x, x, 1.5), ValueError, "zoneout: ratio must satisfy .* 1.5"),
        (lambda: dropout(x, rng=-1), ValueError, "dropout: rng"),
        (lambda: gaussian(x, x[0]), ValueError, "gaussian: ln_var must have the shape of mean"),
        (lambda: gaussian(x, x.astype(float)), TypeError, "gaussian: mean must have the dtype"),
        (lambda: gaussian(x, x, eps=x[0]), ValueError, "gaussian: eps must have shape"),
        (lambda: gaussian(x, x, eps=x.astype(float)), TypeError, "gaussian: eps must be float32"),
        (lambda: opgen.config(backend="gpu").__enter__(), ValueError, "backend must be one of"),
        (lambda: opgen.config(threads=0).__enter__(), ValueError, "threads must be a positive"),
    ],
)
def test_bad_arguments_are_named(backend, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_param_is_checked_even_when_it_equals_an_earlier_good_one():
    softmax(x, axis=1)
    with pytest.raises(TypeError, match="softmax: axis must be an int"):
        softmax(x, axis=1.5)


def test_other_byte_orders_and_lists(backend):
    assert_array_equal(elu(x.astype(">f4")), elu(x), strict=True)
    assert_array_equal(elu([[-1, 0], [2, -3]]), elu(x.astype(float)), strict=True)


def test_results_never_alias_inputs(formula, backend):
    y, pullback = formula("x + z", "x, z").vjp(x, x)
    gx, gz = pullback(y)
    arrays = [x, y, gx, gz, formula("x")(x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.writeable for array in arrays)


def test_out_may_be_strided_or_overlap_an_input(backend):
    data = np.linspace(-3, 3, 10001)
    expected = softmax(data[:-1])
    strided = np.zeros(20000)[::2]
    assert softmax(data[:-1], out=strided) is strided
    assert_array_equal(strided, expected)
    assert_array_equal(softmax(data[:-1], out=data[1:]), expected)


def test_a_pullback_survives_out_overwriting_its_input(backend):
    expected, data = elu.vjp(x)[1](x), x.copy()
    _, pullback = elu.vjp(data, out=data)
    target = np.empty_like(x)
    assert pullback(x, out=target)[0] is target
    assert_array_equal(target, expected[0])


def test_a_summed_gradient_goes_to_a_strided_out(backend):
    target = np.zeros(4, np.float32)
    multiply.vjp(x, x[0], wrt="x2")[1](np.ones_like(x), out=(None, target[::2]))
    assert_array_equal(target, [1, 0, -3, 0])


def test_reshaping_a_saved_input_is_an_error_and_not_a_crash(backend):
    data = np.ones((4, 1000))
    y, pullback = elu.vjp(data)
    pullback(y)
    data.resize((2,), refcheck=False)
    with pytest.raises(RuntimeError, match="elu: x was written"):
        pullback(y)
    y, pullback = elu.vjp(data)
    data.resize((1, 2), refcheck=False)
    with pytest.raises(ValueError, match="elu: x was reshaped"):
        pullback(y)


def test_a_pullback_lets_go_of_what_it_does_not_read():
    mean, ln_var = np.zeros(5), np.zeros(5)
    watched = [weakref.ref(mean), weakref.ref(ln_var)]
    _, pullback = gaussian.vjp(mean, ln_var)
    del mean, ln_var
    gc.collect()
    assert [ref() is None for ref in watched] == [True, False]
    assert pullback.saved == ("ln_var", "eps")
    assert zoneout.vjp(x, x)[1].saved == ("keep",)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_returned_draw_replays_exactly(backend, dtype):
    mean = np.linspace(-1, 1, 999).astype(dtype)
    (y, eps), pullback = gaussian.vjp(mean, mean, return_eps=True)
    again, replayed = gaussian.vjp(mean, mean, eps=eps)
    assert eps.dtype == dtype
    assert y.tobytes() == again.tobytes()
    assert pullback(y)[1].tobytes() == replayed(y)[1].tobytes()


def test_zoneout_keeps_out_what_it_does_not_choose(backend):
    h, new = np.zeros(1000), np.full(1000, np.nan)
    (y, keep), pullback = zoneout.vjp(h, new, 0.3, return_keep=True, rng=1)
    assert_array_equal(np.isnan(y), keep)
    assert 0.65 < keep.mean() < 0.75
    assert_array_equal(pullback(np.ones(1000)), [~keep, keep])
    with opgen.config(train=False):
        assert np.isnan(zoneout(h, new)).all()
        assert dropout(h, return_mask=True)[1] is None


def test_streams_differ_unless_seeded_alike(make_op):
    op = make_op("inputs: [x]\nrandom: {a: normal, b: normal}\noutputs: {y: x + a - b}")
    zeros, generator = np.zeros(100), np.random.default_rng(0)
    opgen.seed(7)
    draws = [op(zeros), op(zeros), op(zeros, rng=7), *(op(zeros, rng=generator) for _ in "ab")]
    assert len(set(np.ravel(draws))) == 500
    opgen.seed(7)
    assert_array_equal([op(zeros), op(zeros), op(zeros, rng=7)], draws[:3])


def test_settings_belong_to_one_thread_or_task():
    ones, seen = np.ones(100), {}

    def record(name):
        seen[name] = bool((dropout(ones) == 1).all())

    async def task(name, train):
        with opgen.config(train=train):
            await asyncio.sleep(0)
            record(name)

    async def both():
        await asyncio.gather(task("evaluating", False), task("training", True))

    asyncio.run(both())
    with opgen.config(train=False):
        thread = threading.Thread(target=record, args=["thread"])
        thread.start()
        thread.join()
    assert seen == {"evaluating": True, "training": False, "thread": False}


def test_ops_pickle(formula):
    assert pickle.loads(pickle.dumps(elu)) is elu
    assert pickle.loads(pickle.dumps(formula("3 * x")))(2.0) == 6


@pytest.mark.parametrize("text", ["exp(x) / sum(exp(x), axis)", "exp(3 * x)"])
def test_a_half_gradient_needs_no_array_for_the_unrounded_output(formula, text):
    x, g = np.random.default_rng(0).normal(size=(2, 500, 300)).astype(np.float16)
    with opgen.config(backend="native"):
        _, pullback = formula(text).vjp(x)
        (wide,) = formula(text).vjp(x.astype(np.float32))[1](g.astype(np.float32))
        pullback(g)
    tracemalloc.start()
    (gradient,) = pullback(g)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * gradient.nbytes
    with np.errstate(over="ignore"):
        assert_array_equal(gradient, wide.astype(np.float16))
