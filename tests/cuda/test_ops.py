"""Whole ops through the public call, and the audit of their kernels."""

import ml_dtypes
import numpy as np
import pytest

import opgen
from opgen.runtime import engines
from opgen.testing.cuda import host_backend
from tests.cuda import audit

SPEC = """
elu:
  inputs: [x]
  params: {alpha: 1.0}
  outputs:
    y: where(x >= 0, x, alpha * expm1(x))
scaled:
  inputs: [x, w]
  outputs:
    y: tanh(x * w)
dropped:
  inputs: [x]
  random: {keep: bernoulli(0.7), eps: normal}
  outputs:
    y: where(keep, x, x * eps)
softmax:
  inputs: [x]
  params:
    axis: {type: axis, default: -1}
  outputs:
    y: exp(x) / sum(exp(x), axis)
norm:
  inputs: [x, w, b]
  let:
    centred: x - mean(x, -1)
  outputs:
    y: centred / sqrt(mean(centred**2, -1) + 1e-5) * w + b
cross_entropy:
  inputs:
    x: float[b, k]
    t: int[b]
  outputs:
    y: mean(log(sum(exp(x), k)) - pick(x, t, k), b)
"""
LABELS = np.array([0, 69, 3, 3, 8, 40], "i4")
CALLS = {
    "contiguous": ("elu", [(6, 70)], {"alpha": 0.3}),
    "broadcast": ("scaled", [(6, 1, 5), (4, 5)], {}),
    "random": ("dropped", [(6, 70)], {"rng": 5}),
    "rows": ("softmax", [(6, 70)], {}),
    "columns": ("softmax", [(3, 20, 7)], {"axis": 1}),
    "long rows": ("softmax", [(70_000,)], {}),
    "no rows": ("norm", [(0, 70), (70,), (70,)], {}),
    "summed": ("norm", [(6, 70), (70,), (70,)], {}),
    "indexed": ("cross_entropy", [(6, 70), LABELS], {}),
}
DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


class Recorder:
    on_device = True

    def __init__(self, engine):
        self.engine, self.launches, self.precompile = engine, [], engine.precompile

    def prepare(self, launch):
        self.launches.append(launch)
        return self.engine.prepare(launch)


@pytest.fixture(scope="module")
def ops():
    return opgen.compile(SPEC)


def value_and_gradients(ops, call, dtype, move=np.asarray):
    name, inputs, options = CALLS[call]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=a).astype(dtype) if isinstance(a, tuple) else a for a in inputs]
    y, pullback = getattr(ops, name).vjp(*map(move, arrays), **options)
    gradients = pullback(move(rng.normal(size=y.shape).astype(dtype)))
    return [y, *(gradient for gradient in gradients if gradient is not None)]


def assert_as_on_numpy(found, ops, call, dtype):
    with opgen.config(backend="numpy"):
        expected = value_and_gradients(ops, call, dtype)
    # A half type is computed in float32, so the two can differ only by its one rounding.
    eps = float(ml_dtypes.finfo(dtype).eps) * (1 if np.dtype(dtype).itemsize == 2 else 16)
    for array, reference in zip(found, expected, strict=True):
        assert (array.dtype, array.shape) == (reference.dtype, reference.shape)
        array, reference = np.asarray(array, "f8"), np.asarray(reference, "f8")
        np.testing.assert_allclose(array, reference, 0, eps * abs(reference).max(initial=0))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("call", CALLS)
def test_on_the_device(cupy, ops, call, dtype):
    with cupy.cuda.Stream(non_blocking=True):
        found = [array.get() for array in value_and_gradients(ops, call, dtype, cupy.asarray)]
    assert_as_on_numpy(found, ops, call, dtype)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("call", [call for call in CALLS if call not in ("columns", "no rows")])
def test_the_audit_passes(engine, request, ops, call, dtype):
    recorder = Recorder(engine)
    backend = f"recorder of {request.node.name}"
    engines.register(backend, recorder)
    with opgen.config(backend=backend):
        value_and_gradients(ops, call, dtype)
    assert audit.faults(recorder.launches) == []


def test_no_call_reads_what_an_earlier_one_made(engine, ops):
    """The earlier call may have been on another device, or be unfinished on another stream."""
    calls = []

    class Watcher(Recorder):
        def prepare(self, launch):
            run = self.engine.prepare(launch)
            return lambda scalars, *arrays: calls[-1].extend(arrays) or run(scalars, *arrays)

    engines.register("watcher", Watcher(engine))
    for _ in range(2):
        calls.append([])
        with opgen.config(backend="watcher"):
            value_and_gradients(ops, "indexed", np.float32, np.array)
    first, second = ({id(array) for array in each if array is not None} for each in calls)
    assert first and not first & second


@pytest.mark.parametrize("call", ["broadcast", "random", "rows", "summed"])
def test_complex_inputs(engine, ops, call):
    def twisted(array):
        return array * (1 + 0.3j)

    found = {}
    for backend in ("numpy", host_backend()):
        with opgen.config(backend=backend):
            found[backend] = value_and_gradients(ops, call, np.complex128, twisted)
    for expected, array in zip(*found.values(), strict=True):
        np.testing.assert_allclose(array, expected, 0, 1e-14 * abs(expected).max())


@pytest.mark.parametrize("label", [70, -71, 2**31 - 1])
def test_an_index_out_of_range_gives_nan(engine, ops, label):
    with opgen.config(backend=host_backend()):
        assert np.isnan(ops.cross_entropy(np.ones((2, 70), "f4"), np.array([1, label], "i4")))
