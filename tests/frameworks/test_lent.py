"""PyTorch's side of the CUDA path, with a stand-in for CuPy that works in host memory."""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from opgen import ops
from opgen.frameworks import lent, tasks

torch = pytest.importorskip("torch")
from opgen.frameworks import torch_tensors  # noqa: E402


class HostArray:
    def __init__(self, shape, dtype, data, strides):
        memory = (ctypes.c_char * data.mem.size).from_address(data.mem.ptr)
        self.host = np.ndarray(shape, dtype, memory, data.ptr - data.mem.ptr, strides)
        self.data = data

    def __getattr__(self, name):
        return getattr(self.host, name)


@pytest.fixture
def launches(monkeypatch):
    """The stream and the input addresses of each run."""
    state, seen = {}, []

    @contextlib.contextmanager
    def using(name, value):
        state[name] = value
        yield
        del state[name]

    def execute(task, arrays, _):
        seen.append((state["stream"], [array.data.ptr for array in arrays]))
        results = []
        for result in tasks.execute(task, tuple(array.host for array in arrays)):
            memory = state["allocator"](result.nbytes)
            results.append(HostArray(result.shape, result.dtype, memory, result.strides))
            results[-1].host[...] = result
        return results

    cuda = SimpleNamespace(
        UnownedMemory=lambda ptr, size, owner, _: SimpleNamespace(ptr=ptr, size=size, owner=owner),
        MemoryPointer=lambda mem, offset: SimpleNamespace(mem=mem, ptr=mem.ptr + offset),
        Device=contextlib.nullcontext,
        Stream=SimpleNamespace(from_external=lambda stream: using("stream", stream)),
        using_allocator=lambda allocator: using("allocator", allocator),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, ndarray=HostArray))
    monkeypatch.setattr(lent, "array_module", lambda *_: np)
    monkeypatch.setattr(lent, "execute", execute)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: "the current stream")
    monkeypatch.setattr(torch_tensors, "_runner_for", lambda _: torch_tensors._on_cupy)
    return seen


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_tensors_are_lent_with_no_copy_on_the_current_stream(launches, dtype):
    x = torch.linspace(-2, 2, 24, dtype=dtype).reshape(4, 6).requires_grad_()
    part = x[1:, ::2].T
    found, expected = ops.sin(part), part.sin()
    assert launches == [("the current stream", [part.data_ptr()])]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), part) for y in (found, expected)))
