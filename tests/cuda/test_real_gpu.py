"""What a simulated GPU cannot show: graphs, streams that overlap, races, and very large arrays."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from benchmarks.kernels import in_torch, worker
from benchmarks.kernels.cases import CASES, arguments
from opgen import ops
from opgen.testing import cuda

pytestmark = pytest.mark.skipif(not cuda.has_gpu(), reason="needs a real GPU")

KERNELS = [name for name in CASES if name != "adamw_"]
ROWS = {
    "softmax": (lambda x, w: ops.softmax(x * w), lambda x, w: (x * w).softmax(-1)),
    "logsumexp": (lambda x, w: ops.logsumexp(x + w, 0), lambda x, w: (x + w).logsumexp(0)),
    "swiglu": (ops.swiglu, lambda x, w: functional.silu(x) * w),
    "rms_norm": (ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)),
    "layer_normalization": (
        lambda x, w: ops.layer_normalization(x, w, w, 1e-5),
        lambda x, w: functional.layer_norm(x, w.shape, w, w, 1e-5),
    ),
}


def tensors(name, longest=None):
    given = arguments(name, longest)
    return [torch.tensor(x, device="cuda", requires_grad=wanted) for x, wanted in given]


def both_passes(function, inputs):
    y = function(*inputs)
    seed = torch.arange(y.numel(), device="cuda").remainder(7).sub(2).reshape(y.shape).to(y.dtype)
    return [y.detach(), *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], seed)]


def in_float64(function, inputs):
    wide = [x.detach().double() if x.is_floating_point() else x for x in inputs]
    pairs = zip(wide, inputs, strict=True)
    return both_passes(function, [x.requires_grad_(own.requires_grad) for x, own in pairs])


def assert_near(found, expected, share):
    for ours, exact in zip(found, expected, strict=True):
        assert_close(ours.double(), exact, rtol=0, atol=share * exact.abs().max().item())


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_at_full_size_are_right_and_repeat_their_bits(name):
    op, inputs = worker.op_named(name), tensors(name)
    found = both_passes(op, inputs)
    assert_near(found, in_float64(getattr(in_torch, name), inputs), 2e-5)
    for _ in range(3):
        assert_close(both_passes(op, inputs), found, rtol=0, atol=0)


@pytest.mark.parametrize(
    "shape", [(4099, 1024), (70001, 40), (2003, 197), (300, 5000), (300, 50257), (3, 1000003)]
)
@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-5), (torch.bfloat16, 4e-2)])
@pytest.mark.parametrize("name", ROWS)
def test_rows_that_fill_the_device(name, dtype, share, shape):
    ours, theirs = ROWS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(s, device="cuda").to(dtype).requires_grad_() for s in (shape, shape[1])]
    found = both_passes(ours, inputs)
    assert_near(found, in_float64(theirs, inputs), share)
    assert_close(both_passes(ours, inputs), found, rtol=0, atol=0)


@pytest.mark.parametrize("name", KERNELS)
def test_a_graph_replays_on_new_values(name):
    op, inputs = worker.op_named(name), tensors(name, longest=64)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        both_passes(op, inputs)
    with torch.cuda.graph(graph, stream=stream):
        replayed = both_passes(op, inputs)
    for x in inputs:
        x.data.copy_(x.flip(0))
    graph.replay()
    assert_close(replayed, both_passes(op, inputs), rtol=0, atol=0)


def test_each_replay_of_a_graph_draws_anew():
    x, graph = torch.ones(4096, device="cuda"), torch.cuda.CUDAGraph()
    ops.dropout(x, 0.5)
    with torch.cuda.graph(graph):
        y = ops.dropout(x, 0.5)
    first, second = (graph.replay() or y.clone() for _ in range(2))
    assert 0.4 < (first != second).float().mean() < 0.6


def test_work_keeps_its_order_on_a_busy_stream():
    x = torch.zeros(1024, 1024, device="cuda", requires_grad=True)
    both_passes(ops.softmax, [x])
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        x.data[:, 0] = 100
        y, _ = both_passes(ops.softmax, [x])
        assert not stream.query(), "the call waited for the device"
        assert (y[:, 0] == 1).all()


def test_a_new_thread_can_launch(cupy):
    x = cupy.ones(8, "f4")
    ops.square(x)  # Its result's memory goes to the pool, so the thread asks CUDA for none.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(ops.square, x).result().get().tolist() == [1] * 8


def test_more_entries_than_32_bits_count(cupy):
    if cupy.cuda.Device().mem_info[0] < 2**35:
        pytest.skip("needs a real GPU with 32 GiB free")
    x = cupy.zeros((2**22 + 1, 1024), "f2")
    x[-1, -1] = 30
    assert ops.softmax(x)[-1, -2:].get().tolist() == [0, 1]
    assert ops.square(x)[-1, -2:].get().tolist() == [0, 900]
    assert ops.sum(x).get() == ops.max(x, 0)[-1].get() == 30
    del x
    cupy.get_default_memory_pool().free_all_blocks()
