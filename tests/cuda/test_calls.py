"""Shipped ops on CuPy arrays: accuracy, layouts, `out=`, streams, devices and the tape."""

import functools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen import ops
from opgen.runtime.nests import leaves, mapped
from opgen.testing import Checks

X = np.linspace(-2, 2, 24, dtype="f4").reshape(4, 6)
ADAMW = {"param": 1, "grad": 1e-20, "exp_avg": 0, "exp_avg_sq": 0}


@pytest.mark.parametrize(
    ("name", "inputs", "params", "expected"),
    [
        ("normalize", [[[1e-20, 2e-20]]], {}, 1e5),
        ("reciprocal", [6e-20], {}, -1 / 6e-20**2),
        ("log_ndtr", [-7.3e37], {}, 7.3e37),
        ("adamw", list(ADAMW.values()), {"step": 1, "wrt": "grad"}, -1e5),
        ("xlogy", [1e38, 1e38], {"wrt": "other"}, 1),
    ],
)
@pytest.mark.parametrize("step", [1, 2])
def test_gradients_that_pass_through_subnormals(cupy, name, inputs, params, expected, step):
    arrays = [cupy.asarray(np.repeat(np.float32([x]), 8, 0))[::step] for x in inputs]
    arrays = [x[:, 0] if x.ndim > 1 else x for x in arrays]
    y, pullback = getattr(ops, name).vjp(*arrays, **params)
    seeds = (cupy.ones_like(y[0]), None, None) if name == "adamw" else cupy.ones_like(y)
    (gradient,) = (g for g in pullback(seeds) if g is not None)
    assert_allclose(gradient.get(), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["elu", "dropout", "softmax"])
def test_every_layout(cupy, name, dtype):
    Checks(getattr(ops, name)).shapes(f"cuda-{dtype}")


def imported_again(cupy, array, skipped):
    memory = cupy.cuda.UnownedMemory(array.data.ptr, array.nbytes, array, array.device.id)
    pointer = cupy.cuda.MemoryPointer(memory, skipped * array.itemsize)
    return cupy.ndarray(array.size - skipped, array.dtype, pointer)


def test_out_may_overlap_another_import_of_the_input(cupy):
    host = np.linspace(1, 2, 5000, dtype="f4")
    buffer = cupy.asarray(host)
    _, pullback = ops.square.vjp(buffer[:-8], out=imported_again(cupy, buffer, 8))
    assert_array_equal(buffer.get()[8:], host[:-8] ** 2)
    assert_array_equal(pullback(cupy.ones(4992, "f4"))[0].get(), 2 * host[:-8])


def rnn(x):
    ws, bs = [[x.T @ x / 9, x.T @ x / 7]], [[x[0], x[1]]]
    return (1, 0.0, x[None], ws, bs, [x, x[:3]])


CALLS = {
    "elu": lambda x: (x,),
    "add": lambda x: (x, 2.0),
    "softmax_cross_entropy": lambda x: (x, [0, 5, 1, 1]),
    "cumsum": lambda x: (x, 1),
    "lstm": lambda x: (x[:, :1], x[:3, :4]),
    "n_step_rnn": rnn,
    "decay": lambda x: (x[0], x),
}
SCAN = """
step: {inputs: [h, x], outputs: {h_next: tanh(h / 2 + x)}}
decay: {scan: {cell: step, over: [x], carry: {h: h_next}}}
"""


@functools.cache
def op_named(name):
    return opgen.compile(SCAN).decay if name == "decay" else getattr(ops, name)


def results(name, send):
    def sent(value):
        return send(value) if isinstance(value, np.ndarray) else value

    op, arguments = op_named(name), mapped(sent, CALLS[name](X))
    found = [op(*arguments), op(*arguments)]
    y, pullback = op.vjp(*arguments)
    return [x for x in leaves([found, y, pullback(y)]) if x is not None]


@pytest.mark.parametrize("name", CALLS)
def test_results_are_on_the_device_of_the_arrays(cupy, two_devices, name):
    expected = results(name, np.asarray)
    for device in (1, 0, 1):

        def send(array, device=device):
            with cupy.cuda.Device(device):
                return cupy.asarray(array)

        for found, value in zip(results(name, send), expected, strict=True):
            assert found.device.id == device
            assert_allclose(found.get(), value, rtol=1e-4, atol=1e-5)
        assert cupy.cuda.Device().id == 0


def test_other_methods_follow_the_device_and_two_are_refused(cupy, two_devices):
    with cupy.cuda.Device(1):
        x = cupy.asarray(X)
    found = [ops.elu.jvp((x,), (x,)), ops.elu.hvp((x,), x, (x,))]
    found += [opgen.grad(lambda p: ops.elu(p["x"] * 2).sum())({"x": x})["x"]]
    found += [opgen.vjp(lambda x: ops.elu(x) * 2, x)[1](x)]
    assert {array.device.id for array in leaves(found)} == {1}
    with pytest.raises(ValueError, match="is on device 1 and .* is on device 0"):
        ops.add(x, cupy.asarray(X))


@pytest.mark.parametrize("name", ["elu", "cumsum", "lstm", "n_step_rnn", "decay"])
def test_all_work_is_on_the_current_stream_and_nothing_waits(cupy, driver, name):
    with cupy.cuda.Stream(non_blocking=True) as stream, driver.recording() as events:
        results(name, cupy.asarray)
    assert events and {event.stream for event in events} == {stream.ptr}
    assert "wait" not in {event.what for event in events}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.complex128])
def test_a_write_before_the_pullback_gives_nan(cupy, dtype):
    x = cupy.asarray(X.astype(dtype))[:, ::2]
    y, pullback = ops.square.vjp(x)
    assert not np.isnan(pullback(y)[0].get()).any()
    x[1, 1] = x[0, 0]
    assert np.isnan(pullback(y)[0].get()).all()


def test_the_tape_gives_nan_after_a_write_to_a_large_constant(cupy):
    def function(w, write):
        total = np.sum(w * constant)
        constant[5] = write
        return total

    constant = cupy.ones(20_000, "f4")
    assert opgen.grad(function)(cupy.ones((), "f4"), 1).get() == 20_000
    assert np.isnan(opgen.grad(function)(cupy.ones((), "f4"), 0).get())


def test_an_update_whose_arrays_overlap_reads_them_first(cupy):
    def updated(send):
        memory = send(np.linspace(1, 2, 3000, dtype="f4"))
        for step in (1, 2):
            ops.adamw_(memory[300:1000], memory[:700], memory[1000:1700], memory[2000:2700], step)
        return memory

    assert_allclose(updated(cupy.asarray).get(), updated(np.array), rtol=1e-6)


def test_a_refused_label_gives_nan(cupy):
    assert np.isnan(ops.sigmoid_cross_entropy(cupy.ones(2), cupy.asarray([0, 2])).get())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.complex64])
@pytest.mark.parametrize(
    "text",
    ["x[index]", "x[:, index]", "np.take(x, index, 1)", "np.cumsum(x, 1)", "np.repeat(x, 2)"],
)
def test_the_tape_in_every_dtype(cupy, text, dtype):
    def gradient(send):
        x, index = send(np.rint(X).astype(dtype)), send(np.array([0, 3, 0]))
        y, pullback = opgen.vjp(lambda x: eval(text, {"np": np, "x": x, "index": index}), x)
        return pullback(y)[0]

    found = gradient(cupy.asarray).get()
    assert found.dtype == dtype
    assert_array_equal(found, gradient(np.asarray))
