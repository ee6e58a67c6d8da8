"""Recurrences on a device: one kernel each way, against the NumPy back end."""

import re

import numpy as np
import pytest

import opgen
from opgen.runtime import engines
from opgen.runtime.cuda.headers import headers_for
from opgen.testing import cuda_nvrtc
from opgen.testing.labels import flattened

SELECTIVE = """
inputs: {u: "float[b, t, c]", A: "float[c, n]", B: "float[b, t, n]", C: "float[b, t, n]"}
stabilize: false
let:
  h[b, t, c, n]: exp(-u**2 * A**2) * h[b, t - 1, c, n] + B * u
outputs:
  y[b, t, c]: sum(C * h, n)
"""
PLAIN = """
inputs: {x: "float[b, t, c]", h0: "float[c]", reset: "bool[b, t]"}
params: {rate: 0.5}
stabilize: false
initial: {h: tanh(h0)}
outputs:
  h[b, t, c]: where(reset, x, tanh(rate**2 * h[b, t - 1, c] + x / len(t)))
"""
# Its gradient takes four passes. The first recurrence reaches two steps back.
BOTH_WAYS = """
inputs: {x: "float[b, t]", w: "float[b]"}
stabilize: false
let:
  f[b, t]: sin(w * f[b, t - 1] - f[b, t - 2] / 4 + x) / 2
outputs:
  g[b, t]: g[b, t + 1] * f + x
"""
NORMALISED = """
inputs: {x: "float[t, b, c]"}
stabilize: false
outputs:
  h[t, b, c]: x + h[t - 1, b, c] / (2 + max(abs(h[t - 1, b, c]), c))
"""
READ_OUT = """
inputs: {x: "float[t, c]", w: "float[c]"}
stabilize: false
let:
  h[t, c]: h[t - 1, c] / 2 + x
outputs:
  y[t]: sum(h * w, c)
"""


def normal(*shapes, dtype="f8"):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def selective(b, t, c, n, dtype="f8"):
    return normal((b, t, c), (c, n), (b, t, n), (b, t, n), dtype=dtype)


def plain(b, t, c, dtype="f8"):
    x, h0, reset = normal((b, t, c), (c,), (b, t), dtype=dtype)
    return [x, h0, reset > 1]


def both_ways(op, arrays, **options):
    y, pullback = op.vjp(*arrays, **options)
    return [x for x in flattened([y, pullback(y)]) if x is not None]


def assert_agrees(function, arrays, cupy, tolerance=1e-12):
    with opgen.config(backend="numpy"):
        expected = function(arrays)
    for found, wanted in zip(function(list(map(cupy.asarray, arrays))), expected, strict=True):
        bound = tolerance * abs(wanted).max()
        np.testing.assert_allclose(found.get(), wanted, 0, bound, strict=True)


CASES = {
    "sums that span blocks, over three stretches": (SELECTIVE, selective(2, 130, 19, 9)),
    "rows of several warps": (SELECTIVE, selective(1, 3, 5, 70)),
    "one entry": (SELECTIVE, selective(1, 1, 1, 1)),
    "a broadcast first state": (PLAIN, plain(3, 65, 5)),
    "four passes": (BOTH_WAYS, normal((3, 70), (3,))),
    "a step that reduces": (NORMALISED, normal((66, 3, 37))),
    "a step that multiplies": (NORMALISED.replace("max(", "prod("), normal((5, 3, 37))),
    "a row too long for a block, after the loop": (READ_OUT, normal((3, 1030), (1030,))),
    "a row too long for a block, in the step": (NORMALISED, normal((3, 1, 1030))),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, make_op, cupy):
    text, arrays = CASES[case]
    assert_agrees(lambda given: both_ways(make_op(text), given), arrays, cupy)


def test_some_gradients_of_reversed_half_arrays(make_op, cupy):
    def function(arrays):
        return both_ways(make_op(SELECTIVE), [x[:, ::-1] for x in arrays], wrt=["B"])

    assert_agrees(function, selective(2, 5, 40, 9, "f2"), cupy, 2e-3)


def test_complex_numbers(make_op, cupy):
    arrays = [x + 0.5j * x[::-1] for x in normal((5, 3), (3,))]
    assert_agrees(lambda given: both_ways(make_op(READ_OUT), given), arrays, cupy)


def test_forward_mode_and_second_order(make_op, cupy):
    def function(arrays):
        y, tangent = make_op(SELECTIVE).jvp(arrays, arrays)
        return [tangent, *make_op(SELECTIVE).hvp(arrays, y, arrays)]

    assert_agrees(function, selective(1, 70, 3, 2), cupy)


@pytest.mark.parametrize(
    ("text", "arrays"),
    [(SELECTIVE, selective(1, 9, 3, 4)), (NORMALISED, normal((9, 3, 4)))],
    ids=["selective", "normalised"],
)
def test_one_kernel_each_way(text, arrays, make_op, cupy, driver):
    arrays = list(map(cupy.asarray, arrays))
    with driver.recording() as log:
        both_ways(make_op(text), arrays)
    # The others guard the inputs against writes.
    own = [name for event in log for name in re.findall(r"\df_([a-z_]+)", event.what)]
    assert own == ["value_loop", "vjp_loop"]


def test_backward_stores_no_array_of_the_states(make_op, cupy):
    arrays, sizes = list(map(cupy.asarray, selective(1, 128, 32, 16, "f4"))), []
    allocate = cupy.cuda.get_allocator()
    with cupy.cuda.using_allocator(lambda size: sizes.append(size) or allocate(size)):
        both_ways(make_op(SELECTIVE), arrays)
    assert sum(sizes) < 128 * 32 * 16 * 4 / 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_backward_keeps_under_a_kilobyte_a_thread(dtype, make_op, cupy, monkeypatch):
    engine, instances, op = engines.load("cupy"), [], make_op(PLAIN)
    compiled = engine.compiled
    monkeypatch.setattr(
        engine, "compiled", lambda own, n: instances.extend(own) or compiled(own, n)
    )
    both_ways(type(op)(op.record), list(map(cupy.asarray, plain(3, 2, 5, dtype))))
    ((code, needs, expression),) = (each for each in instances if "vjp_loop" in each.expression)
    assert code in (loop.cuda.code for loop in op.record.variants[0].vjp.loops)
    log = cuda_nvrtc.assemble(headers_for(needs) + code, [expression]).log
    assert 0 < int(re.search(r"(\d+) bytes stack frame", log)[1]) < 1024
    assert " 0 bytes spill stores" in log
