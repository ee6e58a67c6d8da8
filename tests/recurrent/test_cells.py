"""The checks of generated tests, on the examples and on cells of every form."""

import functools
import itertools

import numpy as np
import pytest

import opgen
from opgen import ops as shipped
from opgen.runtime.recurrent import fused, interpreter, layers, loop, native_loop, op, sweeps
from opgen.testing import Checks
from opgen.testing.render import checks_for

# Each op, with the time loop that it must get on the native back end.
LOOPS = {
    **dict.fromkeys(["mlp", "attention", "cosine", "maxout", "clipped_cell"]),
    **dict.fromkeys(["normed", "chained", "chained_plain", "independent"], native_loop),
    **dict.fromkeys(["delayed", "n_step_zoneout_gru", "clipped"], native_loop),
    **dict.fromkeys(["batch_normed", "fast_weights", "centred", "summed"], loop),
    **dict.fromkeys(["min_gru", "selective_scan", "lif", "mamba", "noisy"], fused),
}
FUSED = [name for name in LOOPS if LOOPS[name] is fused]


@pytest.fixture(scope="module")
def checks(ops):
    return functools.cache(lambda name: Checks(ops.load(name), full=False))


@pytest.mark.parametrize("name", LOOPS)
def test_every_check_on_numpy(name, checks, ops):
    for method in itertools.chain(*checks_for(ops.declarations[name])):
        getattr(checks(name), method)("numpy-float64")


@pytest.mark.parametrize("target", ["numpy-float32", "native-float32"])
def test_longer_sequences_in_both_directions(target):
    Checks(shipped.n_step_birnn, full=True).gradients(target)


@pytest.mark.parametrize("name", [name for name in LOOPS if LOOPS[name] or name == "attention"])
def test_native(name, checks, monkeypatch):
    chosen, choose = set(), sweeps.loop_for
    monkeypatch.setattr(sweeps, "loop_for", lambda *a: chosen.add(choose(*a)) or choose(*a))
    checks(name).gradients("native-float64")
    assert chosen == ({LOOPS[name].run_loop} if LOOPS[name] else set())


@pytest.mark.parametrize("name", FUSED)
def test_fused_cuda_kernels(name, checks, ops):
    checks(name).gradients("cuda-float32")
    plans = getattr(ops, name).core.shared.plans.values()
    scans = [s for plan in plans for s in plan.prepared.values() if isinstance(s, fused._Scan)]
    assert any(hasattr(scan.forward, "code") for scan in scans)


@pytest.mark.parametrize("name", ["noisy", "n_step_zoneout_gru"])
def test_draws_are_the_same_on_every_back_end(name, checks):
    checks(name).draws("native-float64")


@pytest.mark.parametrize("name", ["min_gru", "chained_plain"])
def test_half_types(name, checks):
    checks(name).gradients("numpy-float16")


def test_the_checks_catch_a_lost_time_step(ops, monkeypatch):
    joined = interpreter.joined
    monkeypatch.setattr(interpreter, "joined", lambda arrays: joined(arrays[1:] or arrays))
    with pytest.raises(AssertionError, match="the gradient by ws"):
        Checks(ops.n_step_rnn).gradients("numpy-float64")


def test_the_checks_catch_idle_rows_that_change(ops, monkeypatch):
    with_idle = loop._Loop._with_idle
    monkeypatch.setattr(loop._Loop, "_with_idle", lambda s, now, old: with_idle(s, now, 0 * old))
    with pytest.raises(AssertionError):
        Checks(ops.n_step_rnn).values("numpy-float64")


def test_the_checks_catch_dropout_that_is_not_rescaled(ops, monkeypatch):
    drawn = layers.drawn
    monkeypatch.setattr(layers, "drawn", lambda *arguments: np.sign(drawn(*arguments)))
    with pytest.raises(AssertionError, match="hy is wrong"):
        Checks(ops.n_step_rnn).values("numpy-float64")


@pytest.mark.parametrize("name", ["mlp", "selective_scan", "n_step_rnn"])
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("float64", 1e-11)])
@pytest.mark.parametrize("check", ["values", "gradients"])
def test_the_checks_catch_a_small_error_in_the_smallest_entry(
    name, dtype, error, check, checks, monkeypatch
):
    def spoilt(arrays):
        entries = [(abs(x), n, i) for n, a in enumerate(arrays) for i, x in np.ndenumerate(a) if x]
        _, number, index = min(entries)
        arrays[number][index] *= 1 + error
        return arrays

    def faulty(*arguments):
        results, pullback = forward(*arguments)
        if check == "gradients":
            flat = pullback.flat
            pullback.flat = lambda seeds: spoilt(flat(seeds))
        return spoilt(results) if check == "values" else results, pullback

    run, forward = getattr(checks(name), check), op.forward
    run(f"numpy-{dtype}")
    monkeypatch.setattr(op, "forward", faulty)
    with pytest.raises(AssertionError, match="is wrong at index"):
        run(f"numpy-{dtype}")


def test_a_deep_scan_is_not_excused_by_its_error_bound(checks, monkeypatch):
    checks("normed").gradients("numpy-float32")
    packed = layers._packed
    monkeypatch.setattr(layers, "_packed", lambda *arguments: 1.01 * packed(*arguments))
    with pytest.raises(AssertionError, match="is wrong at index"):
        checks("normed").gradients("numpy-float32")


def test_a_declared_gradient_is_honoured(ops):
    current = np.array([[[0.5], [0.25]]])
    (_, fired), pullback = ops.lif.vjp(0.0, current, decay=1.0)
    first, second = 1 / (1 + (np.pi * np.array([0.5, 0.25])) ** 2)
    assert not fired.any()
    gradient = pullback(None, np.array([[[0.0], [1.0]]]))[1]
    np.testing.assert_allclose(gradient.ravel(), [second * (1 - first), second])


def test_a_gate_written_with_exp_does_not_overflow():
    gate = opgen.compile("f: {inputs: [x, w, h], outputs: {y: 'h * log(1 + exp(x @ w + h))'}}").f
    x = np.array([[-200.0], [200.0]], np.float32)
    with opgen.config(backend="numpy"):
        y, pullback = gate.vjp(x, np.ones((1, 1), np.float32), np.float32(2))
        assert y.tolist() == [[0], [404]]
        assert pullback(np.ones_like(y))[0].tolist() == [[0], [2]]


def test_a_third_derivative_comes_from_the_spec(ops):
    def f(k):
        return ops.min_gru(0.0, k * np.ones((1, 1, 1)), np.ones((1, 1, 1)))[0].sum()

    with opgen.config(backend="numpy"):
        assert opgen.grad(opgen.grad(opgen.grad(f)))(0.0) == pytest.approx(-1 / 8)
