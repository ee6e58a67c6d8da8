"""A call like an earlier one skips its checks. It must still be right, or refused."""

import gc
import os
import resource
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgen
from opgen.ops import dropout, elu, layer_normalization, softmax, softmax_cross_entropy, swiglu


def values(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("op", [elu, softmax])
@pytest.mark.parametrize("shift", [-70, -1, 0, 1, 70])
def test_out_that_overlaps_after_one_that_did_not(backend, op, shift):
    room, expected = values(20_000), op(values(20_000)[100:-100])
    x, out = room[100:-100], room[100 + shift : shift - 100]
    for _ in range(2):
        assert_array_equal(op(x, out=np.empty_like(x)), expected)
    assert op(x, out=out) is out
    assert_array_equal(out, expected)


def test_a_gradient_may_overwrite_its_cotangent_or_a_saved_input(backend):
    for target in (None, None, 0, 1, 2):
        arrays = [values(9000, seed=seed) for seed in range(3)]
        _, pullback = swiglu.vjp(*arrays[:2])
        expected = pullback(arrays[2])
        out = (np.empty(9000, np.float32) if target is None else arrays[target], None)
        gradients = pullback(arrays[2], out=out)
        assert gradients[0] is out[0]
        assert_array_equal(gradients, expected)


def test_a_pullback_keeps_the_input_that_a_later_out_overwrites(backend):
    x, g = values(500), values(500, seed=1)
    (expected,) = elu.vjp(x)[1](g)
    for out in (np.empty_like(x), np.empty_like(x), x):
        assert_array_equal(elu.vjp(x, out=out)[1](g)[0], expected)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (read_only(values(100)), ValueError, "read-only"),
        (values(100).view(np.int32), TypeError, "must be float32"),
        (values(100).astype(">f4"), TypeError, "must be float32"),
        (values(100, 1), ValueError, "must have shape"),
        (np.ma.array(values(100)), TypeError, "not MaskedArray"),
        (values(100).tolist(), ValueError, "expected a tuple"),
    ],
)
def test_a_bad_out_after_good_ones(backend, bad, error, message):
    x = values(100)
    _, pullback = elu.vjp(x)
    for call in (elu, elu.vjp, pullback):
        for _ in range(2):
            call(x, out=np.empty_like(x))
        with pytest.raises(error, match=message):
            call(x, out=bad)


@pytest.mark.parametrize("rows", [4, 40])
@pytest.mark.parametrize("label", [-2, 5])
def test_a_bad_label_after_good_ones(backend, rows, label):
    x, t = values(rows, 5), np.zeros(rows, int)
    for call in (softmax_cross_entropy, softmax_cross_entropy.vjp):
        t[2] = 0
        call(x, t), call(x, t)
        t[2] = label
        with pytest.raises(IndexError, match=f"has the value {label}"):
            call(x, t)


def test_tangents_that_come_and_go(backend):
    a, b, da, db, g = (values(70, seed=seed).astype(float) for seed in range(5))
    parts = [(da, None), (None, db), (da, db)] * 2
    changes = [swiglu.jvp((a, b), tangents)[1] for tangents in parts]
    curves = [np.array(swiglu.hvp((a, b), g, tangents)) for tangents in parts]
    for results in (changes, curves):
        assert_array_equal(results[:3], results[3:])
        assert_allclose(results[0] + results[1], results[2], atol=1e-14)
    with pytest.raises(ValueError, match="must have shape"):
        swiglu.jvp((a, b), (da, db[1:]))


def test_a_million_calls_leak_nothing():
    x, out, labels, half = values(2, 4), values(2, 4), np.array([0, 1]), np.ones((2, 4), "f2")
    pooled, frozen = values(2, 4096), read_only(values(2, 4))

    def ten_calls():
        elu(x), elu(x, out=out), dropout(x), elu.hvp((x,), x, (x,))
        softmax.vjp(half)[1](half), softmax_cross_entropy.vjp(x, labels)[1](1.0)
        layer_normalization.vjp(x, x[0], x[1])[1](x)

    def held_after(rounds):
        for _ in range(rounds // 100):
            for _ in range(100):
                ten_calls()
            elu(pooled)
            with pytest.raises(ValueError, match="read-only"):
                elu(x, out=frozen)
        gc.collect()
        references = [sys.getrefcount(item) for item in (x, out, labels, x.dtype, half.dtype)]
        return references, sys.getallocatedblocks(), resident_bytes()

    with opgen.config(backend="native"):
        before, after = held_after(2000), held_after(100_000)
    assert after[0] == before[0]
    assert after[1] - before[1] < 200
    assert after[2] - before[2] < 2**20


def resident_bytes():
    """Now, where the system tells; otherwise at the most."""
    try:
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_other_threads_are_inside_kernels():
    x, done = values(300, 1000), threading.Event()

    def call():
        with opgen.config(backend="native", threads=3):
            return softmax(x)

    def keep_calling():
        while not done.is_set():
            call()

    expected, threads = call(), [threading.Thread(target=keep_calling) for _ in range(2)]
    for thread in threads:
        thread.start()
    statuses = []
    for _ in range(10):
        if (child := os.fork()) == 0:
            os._exit(0 if np.array_equal(call(), expected) else 1)
        statuses.append(os.waitpid(child, 0)[1])
    done.set()
    for thread in threads:
        thread.join()
    assert statuses == [0] * 10


def test_a_param_of_minus_zero_does_not_change_later_calls(make_op):
    op, x = make_op("{inputs: [x], params: {p: 1.0}, outputs: {y: 'copysign(x, p)'}}"), np.ones(2)
    assert [op(x, p)[0] for p in (-0.0, 0.0, np.float32(-0.0), 0.0)] == [1] * 4
