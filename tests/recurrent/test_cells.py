"""The checks of generated tests, on the examples and on cells of every form."""

import numpy as np
import pytest

import opgen
from opgen.runtime.recurrent import fused, interpreter, loop, native_loop, sweeps
from opgen.testing.scans import ScanChecks

# Each op, with the time loop that it must get on the native back end.
LOOPS = {
    **dict.fromkeys(["mlp", "attention", "cosine", "maxout"]),
    **dict.fromkeys(["normed", "chained", "chained_plain", "independent"], native_loop),
    **dict.fromkeys(["delayed", "n_step_zoneout_gru"], native_loop),
    **dict.fromkeys(["batch_normed", "fast_weights", "centred"], loop),
    **dict.fromkeys(["min_gru", "selective_scan", "lif", "mamba", "noisy"], fused),
}
FUSED = [name for name in LOOPS if LOOPS[name] is fused]


@pytest.fixture(scope="module")
def checks(ops):
    made = {}
    return lambda name: made.setdefault(name, ScanChecks(ops.load(name)))


@pytest.mark.parametrize("name", LOOPS)
def test_numpy(name, checks):
    checks(name).values("numpy-float64")
    checks(name).gradients("numpy-float64")
    checks(name).gradient_subsets()
    checks(name).forward_mode()
    if name not in ("delayed", "lif"):
        checks(name).second_derivatives()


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
    with pytest.raises(AssertionError, match="a slope along ws"):
        ScanChecks(ops.n_step_rnn).gradients("numpy-float64")


def test_the_checks_catch_idle_rows_that_change(ops, monkeypatch):
    with_idle = loop._Loop._with_idle
    monkeypatch.setattr(loop._Loop, "_with_idle", lambda s, now, old: with_idle(s, now, 0 * old))
    with pytest.raises(AssertionError):
        ScanChecks(ops.n_step_rnn).values("numpy-float64")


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
