"""What a caller sees of a scan: structures, dropout, memory, threads and errors."""

import gc
import pickle
import re
import tracemalloc

import numpy as np
import pytest

import opgen
from opgen.testing.labels import flattened


def assert_same(actual, expected):
    for a, e in zip(flattened(actual), flattened(expected), strict=True):
        np.testing.assert_array_equal(a, e, strict=True)


def everything(op, arguments, **options):
    results, pullback = op.vjp(**arguments, **options)
    return results, pullback(*results)


def test_gradients_are_nested_like_the_arguments(ops, gru_arguments):
    listed = gru_arguments(batches=(3, 3), inputs=4)
    stacked = listed | {name: np.array(listed[name]) for name in ("ws", "bs", "xs")}
    (hy, ys), gradients = everything(ops.n_step_gru, listed)
    assert (type(ys), [type(gradient) for gradient in gradients]) == (
        tuple,
        [np.ndarray, *[list] * 3],
    )
    again, pullback = ops.n_step_gru.vjp(**stacked)
    assert_same(again, (hy, ys))
    for _ in range(2):
        assert_same(pullback(hy, np.stack(ys)), list(map(np.array, gradients)))


def test_a_cotangent_may_be_none(ops, gru_arguments):
    (hy, ys), pullback = ops.n_step_gru.vjp(**gru_arguments())
    zeros = [np.zeros_like(y) for y in ys]
    assert_same(pullback(hy, None), pullback(hy, zeros))
    assert_same(pullback(None, [None, *ys[1:]]), pullback(0 * hy, [zeros[0], *ys[1:]]))


def test_the_tape_takes_the_same_first_derivative(ops, gru_arguments):
    given = gru_arguments() | {"dropout_ratio": 0.5}

    def loss(ws, xs):
        hy, ys = ops.n_step_gru(**given | {"ws": ws, "xs": xs}, rng=3)
        return (np.sum(hy**2) + sum(np.sum(y**2) for y in ys)) / 2

    _, (_, ws, _, xs) = everything(ops.n_step_gru, given, rng=3)
    assert_same(opgen.grad(loss, (0, 1))(given["ws"], given["xs"]), (ws, xs))


def test_hvp_is_the_slope_of_the_pullback(ops):
    x, w, g, dx = np.random.default_rng(0).normal(size=(4, 3, 3))
    after, before = (ops.cosine.vjp(x + step * dx, w)[1](g) for step in (1e-6, -1e-6))
    expected = (np.array(after) - before) / 2e-6
    np.testing.assert_allclose(ops.cosine.hvp((x, w), g, (dx, None)), expected, atol=1e-7)


def test_dropout_spares_the_first_layer_and_inference(ops, gru_arguments):
    given = gru_arguments()
    plain, dropping = ops.n_step_gru(**given), given | {"dropout_ratio": 0.5}
    hy, _ = ops.n_step_gru(**dropping, rng=1)
    assert (hy[0] == plain[0][0]).all() and (hy[1] != plain[0][1]).any()
    assert_same(ops.n_step_gru(**dropping, rng=1)[0], hy)
    assert (ops.n_step_gru(**dropping)[0] != ops.n_step_gru(**dropping)[0]).any()
    with opgen.config(train=False):
        assert_same(ops.n_step_gru(**dropping), plain)


def test_zoneout_draws_afresh_at_each_step(ops, gru_arguments):
    given = gru_arguments(batches=[8] * 50, hidden=16, layers=1)
    _, ys, (update,) = ops.n_step_zoneout_gru(**given, ratio=0.25, rng=0, return_update=True)
    states = np.concatenate([given["hx"], ys])
    still = states[1:] == states[:-1]
    assert (still == ~update.reshape(still.shape)).all()
    assert still.mean() == pytest.approx(0.25, abs=0.02)
    assert (still[1:] & still[:-1]).mean() == pytest.approx(0.25**2, abs=0.015)


def test_the_number_of_threads_changes_no_bit(ops, gru_arguments):
    given = gru_arguments(batches=[23] * 50 + [11] * 9, hidden=70, dtype=np.float32)
    found = []
    for threads in (1, 3):
        with opgen.config(backend="native", threads=threads):
            found.append(everything(ops.n_step_gru, given))
    assert_same(*found)


def held_bytes(function):
    function()
    tracemalloc.start()
    try:
        kept = function()
        gc.collect()  # This also empties the interpreter's lists of spare tuples and dicts.
        return tracemalloc.get_traced_memory()[0], kept
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_what_is_kept_for_backward(backend, ops, gru_arguments):
    given, k = gru_arguments(batches=[32] * 64, hidden=32), np.ones((4, 320, 256))
    with opgen.config(backend=backend):
        for call in (ops.n_step_gru, lambda **a: ops.n_step_gru.vjp(**a, wrt=())):
            assert held_bytes(lambda call=call: call(**given))[0] < 1.2 * 32 * 64 * 32 * 8
        assert held_bytes(lambda: ops.min_gru.vjp(0.0, k, k))[0] < 1.1 * k.nbytes


def test_the_state_of_a_half_scan_is_float32(ops):
    # In float16, 1 + 2**-12 is 1.
    current = np.full((1, 1024, 1), 2.0**-12, np.float16)
    v, _ = ops.lif(np.float16(1), current, decay=1.0, threshold=9.0)
    assert (v.dtype, v.item()) == (np.float16, 1.25)


@pytest.mark.filterwarnings("error")
def test_a_half_gradient_overflows_quietly(ops):
    def full(value, *shape):
        return np.full(shape, value, np.float16)

    ws, bs = [[full(0, 1, 1), full(300, 1, 1)]], [[full(0, 1), full(0, 1)]]
    _, pullback = ops.n_step_rnn.vjp(1, 0, full(0, 1, 1, 1), ws, bs, [full(0, 1, 1)] * 3)
    assert pullback(full(1, 1, 1, 1), None)[0].item() == np.inf


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 4, 3), (2, 40, 1), (1, 3, 2 * 1031)])
def test_edge_shapes_and_strides(shape, backend, ops):
    random = np.random.default_rng(0)
    h, (k, v) = random.normal(size=shape[::2]), random.normal(size=(2, *shape[::-1]))
    state, z = h, 1 / (1 + np.exp(-k.T))
    for time in range(shape[1]):
        state = (1 - z[:, time]) * state + z[:, time] * v.T[:, time]
    with opgen.config(backend=backend):
        (last, every), pullback = ops.min_gru.vjp(h, k.T, v.T)
        gradient = pullback(np.ones_like(h), None)[0]
    assert every.shape == shape and not np.may_share_memory(last, h)
    np.testing.assert_allclose(last, state, atol=1e-14)
    np.testing.assert_allclose(gradient, (1 - z).prod(1), atol=1e-14)


def test_out_and_pickling(ops):
    x, w, out = np.eye(2), np.ones((3, 2)), np.empty((2, 3))
    assert pickle.loads(pickle.dumps(ops.cosine))(x, w, out=out) is out
    np.testing.assert_allclose(out, 0.5**0.5)


def replaced(nested, path, value):
    copy = list(nested)
    copy[path[0]] = replaced(copy[path[0]], path[1:], value) if path[1:] else value
    return copy


@pytest.mark.parametrize(
    ("name", "path", "value", "expected"),
    [
        ("ws", (1, 3), np.ones((4, 5)), "ws[1][3] must have shape (4, 4), but has shape (4, 5)"),
        ("ws", (0, 1), np.ones((5, 4)), "ws[0][1] must have shape (4, 5), but has shape (5, 4)"),
        ("ws", (1, 0), np.ones((4, 5)), "ws[1][0] must have shape (4, 4), but has shape (4, 5)"),
        ("ws", (0, 4), np.ones((1, 4)), "ws[0][4] must have shape (4, 4), but has shape (1, 4)"),
        ("ws", (0, 5), np.ones(4), "ws[0][5] must have shape (4, 4), but has shape (4,)"),
        ("bs", (1, 2), np.ones(5), "bs[1][2] must have shape (4,), but has shape (5,)"),
        ("bs", (0, 0), np.ones(1), "bs[0][0] must have shape (4,), but has shape (1,)"),
        ("bs", (0, 0), np.ones((3, 4)), "bs[0][0] must have shape (4,), but has shape (3, 4)"),
        ("ws", (1,), [np.ones((4, 4))] * 5, "ws[1] must have 6 entries, but has 5"),
        ("ws", (), [], "ws must have 2 entries, but has 0"),
        ("xs", (), [], "xs is empty"),
        ("xs", (2,), np.ones((3, 5)), "xs[2] has shape (3, 5) after xs[1] of shape (2, 5)"),
        ("xs", (1,), np.ones((2, 6)), "xs[1] must have shape (2, 5), but has shape (2, 6)"),
        ("hx", (), np.ones((2, 4, 4)), "hx must have shape (2, 3, 4)"),
        ("hx", (), np.ones((2, 3, 6)), "hx[0] must have shape (3, 4), but has shape (3, 6)"),
        ("dropout_ratio", (), 1.0, "must satisfy 0 <= dropout_ratio < 1"),
        ("n_layers", (), 0, "must satisfy n_layers >= 1"),
    ],
)
def test_a_bad_value_is_named(name, path, value, expected, ops, gru_arguments):
    given = gru_arguments()
    given[name] = replaced(given[name], path, value) if path else value
    with pytest.raises(ValueError, match=f"^n_step_gru: .*{re.escape(expected)}"):
        ops.n_step_gru(**given)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.ones((4, 4), np.float32), "ws[1][3] must be float64 like hx, but is float32"),
        (np.ones((4, 4), int), "ws[1][3] must be a float array"),
        (None, "ws[1][3] must be a NumPy or CuPy array"),
    ],
)
def test_a_bad_type_is_named(value, expected, ops, gru_arguments):
    given = gru_arguments()
    with pytest.raises(TypeError, match=re.escape(expected)):
        ops.n_step_gru(**given | {"ws": replaced(given["ws"], (1, 3), value)})


def test_mixed_devices_are_named(ops, gru_arguments, monkeypatch):
    class OnDevice:
        device = type("Device", (), {"id": 0})

    target = "opgen.runtime.layer_calls.is_device_array"
    monkeypatch.setattr(target, lambda array: isinstance(array, OnDevice))
    given = gru_arguments()
    with pytest.raises(TypeError, match=r"xs\[1\] is on CUDA device 0, but hx is on the CPU"):
        ops.n_step_gru(**given | {"xs": replaced(given["xs"], (1,), OnDevice())})


def test_errors_of_plain_scans_and_products(ops):
    ones = np.ones
    for call, expected in [
        (lambda: ops.min_gru(0.0, ones((2, 3, 4)), ones((2, 5, 4))), "k has 3, v has 5"),
        (lambda: ops.min_gru(0.0, ones(3), ones(3)), "k needs a time axis 1"),
        (
            lambda: ops.min_gru(ones(5), ones((2, 3, 4)), ones((2, 3, 4))),
            "h of shape (5,) and k of",
        ),
        (
            lambda: ops.mlp(ones((2, 3)), [ones((4, 3)), ones((5, 6))]),
            "w[1] must have shape (4, 6)",
        ),
        (lambda: ops.maxout(ones((2, 3)), ones((5, 3))), "cannot reshape"),
        (lambda: ops.lif.vjp(0.0, ones((2, 3)))[1](None, ones(3)), "cotangent of fired must have"),
    ]:
        with pytest.raises(ValueError, match=re.escape(expected)):
            call()


@pytest.mark.filterwarnings("error")
def test_forward_mode_and_second_derivatives_of_a_product_do_not_warn(make_op):
    op = make_op("inputs: [x, w]\nstabilize: false\noutputs: {y: (x @ w)**2}")
    primals, zeros = (np.full((2, 2), np.inf), np.ones((2, 2))), np.zeros((2, 2))
    with opgen.config(backend="numpy"):
        assert np.isinf(op.jvp(primals, (zeros, zeros))[0]).all()
        assert op.hvp(primals, zeros, (zeros, zeros))[0].shape == (2, 2)
