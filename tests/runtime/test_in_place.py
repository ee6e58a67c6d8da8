"""Elementwise updates overwrite their inputs in one pass."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opgen

STEP = """
inputs: {w: {const: true}, m: {const: true}, g: {const: true}}
updates: {m: 0.5 * m + sin(g), w: w - m * w}
"""


def stepped(op, backend, w, m, g):
    with opgen.config(backend=backend):
        for _ in range(3):
            assert op(w, m, g) is None
    return w, m


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("size", [5, 100, 70_001])
def test_each_entry_is_updated_once(make_op, size, dtype):
    arrays = np.random.default_rng(0).uniform(size=(3, size)).astype(dtype)
    arrays[2, -1] = 6e4  # The short method of `sin` fails, and its tile is run again.
    strided = np.repeat(arrays, 2, 1)[:, ::2]  # These are filled by a copy.
    expected = stepped(make_op(STEP), "native", *strided)
    assert_array_equal(stepped(make_op(STEP), "native", *arrays), expected)


def test_an_input_that_overlaps_a_target_is_read_first(make_op):
    memory, m = np.linspace(0, 1, 20_001), np.ones(20_000)
    expected = 0.5 + np.sin(memory[:-1])
    with opgen.config(backend="native"):
        make_op(STEP)(*np.ones((3, 20_000)))
        make_op(STEP)(memory[1:], m, memory[:-1])
    np.testing.assert_allclose(m, expected, rtol=1e-15)


@pytest.mark.parametrize("on_tensors", [False, True])
def test_no_array_is_made(make_op, on_tensors):
    arrays = list(np.ones((3, 100_000)))
    if on_tensors:
        arrays = list(map(pytest.importorskip("torch").tensor, arrays))
    stepped(make_op(STEP), "native", *arrays)
    tracemalloc.start()
    w, m = stepped(make_op(STEP), "native", *arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert w[0] == 0 and m[0] > 1.6


def test_autograd_sees_the_write(make_op):
    torch = pytest.importorskip("torch")
    w = torch.ones(100, requires_grad=True)
    loss = (w * w).sum()
    make_op(STEP)(w, torch.ones(100), torch.ones(100))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


DECAY = """
inputs: {w: {const: true}, g: {const: true}}
params: {rate: {default: 0.5, range: rate >= 0}, ascend: false}
updates: {w: "where(ascend, w + rate * g, w - rate * g)"}
"""


@pytest.fixture(params=["numpy", "torch"])
def xp(request):
    return pytest.importorskip(request.param)


def test_a_repeated_update_heeds_each_param(make_op, xp):
    op, w, g, rate = make_op(DECAY), xp.zeros(100), xp.ones(100), xp.ones(())
    for given, expected in [((1.0,), -1), ((2.0,), -3), ((2.0, True), -1), ((4.0,), -5)]:
        op(w, g, *given)
        assert w[-1] == expected
    for expected in (-6, -8):
        op(w, g, rate)
        rate += 1
        assert w[-1] == expected
    with pytest.raises(ValueError, match="rate must satisfy"):
        op(w, g, -1.0)
    op(w, w, 0.5)
    assert w[-1] == -4


def test_lists_are_updated_entry_by_entry(make_op, xp):
    op, ws = make_op(DECAY), [xp.zeros(3), xp.zeros((2, 70)), xp.zeros(3)]
    for rate in (1.0, 2.0, 3.0):
        assert op(ws, [xp.ones(w.shape) * n for n, w in enumerate(ws)], rate) is None
    op(tuple(ws), xp.ones(()))
    assert [set(w.flatten().tolist()) for w in ws] == [{-0.5}, {-6.5}, {-12.5}]
    assert op([], []) is None
    with pytest.raises(ValueError, match="g must be a list of 3 arrays, as w is"):
        op(ws, ws[:2])


def test_autograd_sees_a_repeated_write_to_a_list(make_op):
    torch = pytest.importorskip("torch")
    op, ws = make_op(DECAY), [torch.ones(100, requires_grad=True) for _ in range(2)]
    op(ws, torch.ones(100))
    loss = (ws[1] * ws[1]).sum()
    op(ws, torch.ones(100))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lists_are_updated_in_a_compiled_graph(make_op):
    torch = pytest.importorskip("torch")
    op, ws = make_op(DECAY), [torch.zeros(3), torch.zeros(5)]
    torch.compile(lambda ws: op(ws, [w + 1 for w in ws]), fullgraph=True, backend="aot_eager")(ws)
    assert torch.cat(ws).tolist() == [-0.5] * 8


def test_autocast_makes_no_copy_of_what_is_updated():
    torch = pytest.importorskip("torch")
    w, rest = torch.ones(3, dtype=torch.bfloat16), torch.ones(3, 3)
    with torch.autocast("cpu"), pytest.raises(TypeError, match="dtype of the others"):
        opgen.ops.adamw_(w, *rest, 1)


def test_each_repeat_on_tensors_reads_the_values_from_before_its_update(make_op):
    torch = pytest.importorskip("torch")
    op = make_op("inputs: {x: {}, m: {const: true}}\noutputs: {y: m * x}\nupdates: {m: m + x}")
    x, m = torch.ones(3, requires_grad=True), torch.ones(3)
    results = [op(x, m) for _ in range(3)]
    assert [torch.autograd.grad(y[0], x)[0][0] for y in results] == [1, 2, 3]
    assert m.tolist() == [4] * 3 and not m.requires_grad
