"""The checks of generated tests, on the examples and on cells of every form."""

import functools
import itertools
import types

import numpy as np
import pytest

import opgen
from opgen import ops as shipped
from opgen.runtime import packing, stack
from opgen.runtime.arrays.host import HostArrays
from opgen.runtime.loops.native import NativeLoop
from opgen.testing import Checks
from opgen.testing.labels import flattened
from opgen.testing.render import checks_for

# Each op, with the time loop that it must get on the native back end.
LOOPS = {
    **dict.fromkeys(["mlp", "attention", "cosine", "maxout", "clipped_cell"]),
    **dict.fromkeys(["normed", "chained", "chained_plain"], "stretches"),
    **dict.fromkeys(["delayed", "n_step_zoneout_gru", "clipped"], "stretches"),
    **dict.fromkeys(["batch_normed", "fast_weights", "summed"], "python"),
    **dict.fromkeys(["centred", "resetting"], "tiles"),
    **dict.fromkeys(["min_gru", "selective_scan", "lif", "mamba", "noisy", "independent"], "tiles"),
}


@pytest.fixture(scope="module")
def checks(ops):
    # As a build finds: at rows of 1e159, products overflow and a spike's slope underflows.
    inexact = {name: ["float64 huge rows"] for name in ("attention", "delayed")}
    return functools.cache(lambda n: Checks(ops.load(n), inexact=inexact.get(n, ()), full=False))


@pytest.mark.parametrize("name", LOOPS)
def test_every_check_on_numpy(name, checks, ops):
    for method in itertools.chain(*checks_for(ops.declarations[name])):
        getattr(checks(name), method)("numpy-float64")


@pytest.mark.parametrize("target", ["numpy-float32", "native-float32"])
def test_longer_sequences_in_both_directions(target):
    Checks(shipped.n_step_birnn, full=True).gradients(target)


@pytest.mark.parametrize("name", [name for name in LOOPS if LOOPS[name] or name == "attention"])
def test_native(name, checks, monkeypatch):
    chosen, run = set(), NativeLoop._run

    def watched(loop, *arguments):
        chosen.add("stretches" if loop._schedule.roles.has_products else "tiles")
        return run(loop, *arguments)

    monkeypatch.setattr(NativeLoop, "_run", watched)
    checks(name).gradients("native-float64")
    assert chosen == {LOOPS[name]} - {None} or LOOPS[name] == "python"


@pytest.mark.parametrize("name", ["mamba", "noisy", "independent"])
def test_a_step_with_no_product_loops_inside_a_cuda_kernel(name, checks, monkeypatch):
    monkeypatch.setattr(
        "opgen.runtime.arrays.cuda.CudaArrays.loop",
        lambda *_: pytest.fail("Python takes the steps"),
    )
    checks(name).gradients("cuda-float32")


@pytest.mark.parametrize("reset", [None, np.array([[False], [True]])])
def test_an_optional_sequence(ops, reset):
    x, h = np.array([[1.0], [2.0]]), np.array([4.0])
    last, first = ops.resetting(x, h, reset)
    np.testing.assert_allclose(last, np.tanh(2 + (reset is None) * np.tanh(3) / 2))
    np.testing.assert_allclose(ops.resetting_twice(x, h, reset), ops.resetting(first, last)[1])


def test_layers_on_a_gpu(checks):
    checks("n_step_birnn").gradients("cuda-float32")


@pytest.mark.parametrize("name", ["noisy", "n_step_zoneout_gru"])
def test_draws_are_the_same_on_every_back_end(name, checks):
    checks(name).draws("native-float64")


@pytest.mark.parametrize("name", ["min_gru", "chained_plain"])
def test_half_types(name, checks):
    checks(name).gradients("numpy-float16")


def test_the_checks_catch_a_lost_time_step(ops, monkeypatch):
    product = HostArrays.guarded_matmul

    def faulty(self, a, b, *arguments, **options):
        start = int(a.shape[-1] > 3)  # Only a sum over all rows of all steps is that long.
        return product(self, a[..., start:], b[..., start:, :], *arguments, **options)

    monkeypatch.setattr(HostArrays, "guarded_matmul", faulty)
    with pytest.raises(AssertionError, match="the gradient by"):
        Checks(ops.n_step_rnn).gradients("numpy-float64")


def test_the_checks_catch_idle_rows_that_change(ops, monkeypatch):
    mask = packing.Packer.mask
    monkeypatch.setattr(packing.Packer, "mask", lambda *arguments: mask(*arguments) | True)
    with pytest.raises(AssertionError):
        Checks(ops.n_step_rnn).values("numpy-float64")


def test_the_checks_catch_dropout_that_is_not_rescaled(ops, monkeypatch):
    forward = stack.Stack.forward

    def faulty(self, arrays, apply):
        def unscaled(part, given):
            return apply(part, given if part[1] else [given[0] * 0.625])

        return forward(self, arrays, unscaled)

    monkeypatch.setattr(stack.Stack, "forward", faulty)
    with pytest.raises(AssertionError, match="hy is wrong"):
        Checks(ops.n_step_rnn).values("numpy-float64")


@pytest.mark.parametrize("name", ["mlp", "selective_scan", "n_step_rnn"])
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("float64", 1e-11)])
@pytest.mark.parametrize("check", ["values", "gradients"])
def test_the_checks_catch_a_small_error_in_the_smallest_entry(
    name, dtype, error, check, checks, ops, monkeypatch
):
    def spoilt(arrays):
        entries = [(abs(x), n, i) for n, a in enumerate(arrays) for i, x in np.ndenumerate(a) if x]
        _, number, index = min(entries)
        arrays[number][index] *= 1 + error
        return arrays

    def faulty(results):
        spoilt([array for array in flattened([results]) if array is not None])
        return results

    def vjp(*arguments, **options):
        results, pullback = real.vjp(*arguments, **options)
        return results, lambda *seeds, **more: faulty(pullback(*seeds, **more))

    def value(*arguments, **options):
        return faulty(real.value(*arguments, **options))

    run, real = getattr(checks(name), check), ops.load(name)._methods
    run(f"numpy-{dtype}")
    changed = {"value": value} if check == "values" else {"vjp": vjp}
    methods = {"value": real.value, "vjp": real.vjp, "jvp": real.jvp, "hvp": real.hvp} | changed
    monkeypatch.setattr(ops.load(name), "_methods", types.SimpleNamespace(**methods))
    with pytest.raises(AssertionError, match="is wrong at index"):
        run(f"numpy-{dtype}")


def test_a_deep_scan_is_not_excused_by_its_error_bound(checks, monkeypatch):
    checks("normed").gradients("numpy-float32")
    backward = stack.Stack.backward
    monkeypatch.setattr(stack.Stack, "backward", lambda s, h, y, *r: backward(s, h, 1.01 * y, *r))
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
