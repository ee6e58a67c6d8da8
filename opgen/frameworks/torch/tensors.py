"""Runs a task on real tensors: on native or CuPy kernels, or else on PyTorch's own operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opgen.frameworks import operators
from opgen.frameworks.tasks import Form, Task, execute
from opgen.runtime import engines
from opgen.runtime.arguments import DType, array_module, named_dtype
from opgen.runtime.planner import Shape


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    try:
        return named_dtype(name)
    except TypeError:
        if name == "bfloat16":
            raise ImportError(
                "bfloat16 tensors need the ml_dtypes package; run `pip install 'opgen[torch]'`"
            ) from None
        raise TypeError(f"ops take no {dtype} tensors; convert them with `.float()`") from None


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def form(tensor: Any) -> Form:
    return Form(tuple(tensor.shape), numpy_dtype(tensor.dtype))


def to_numpy(tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:
        bits = tensor.detach().resolve_neg().view(torch.int16)
        return bits.numpy().view(numpy_dtype(tensor.dtype))
    # `force` copies only a tensor that is lazily negated or conjugated.
    return tensor.numpy(force=True)


def from_numpy(array: Any) -> Any:
    if array.dtype.kind == "V":
        return torch.from_numpy(np.asarray(array).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(array))


def compute(task: Task, tensors: Sequence[Any]) -> list[Any]:
    if tensors[0].is_cpu:
        return [from_numpy(x) for x in execute(task, [to_numpy(x) for x in tensors])]
    if tensors[0].is_cuda and _has_cupy():
        return _on_cupy(task, tensors)
    return on_operators(task, tensors)


def on_operators(task: Task, tensors: Sequence[Any]) -> list[Any]:
    results = operators.evaluate(Operators(tensors[0].device), task, tensors)
    # A result may be a view of an input, or of another result.
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


@functools.cache
def _has_cupy() -> bool:
    try:
        return torch.version.hip is None and engines.load("cupy") is not None
    except (ImportError, engines.BackendUnavailable):
        return False


def _on_cupy(task: Task, tensors: Sequence[Any]) -> list[Any]:
    """PyTorch allocates the results, since only its allocator knows about its graphs."""
    import cupy

    def view(tensor: Any) -> Any:
        size, strides = tensor.element_size(), tensor.stride()
        memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), 0, tensor, device.index)
        pointer = cupy.cuda.MemoryPointer(memory, 0)
        return cupy.ndarray(*form(tensor), pointer, tuple(size * step for step in strides))

    def allocate(size: int) -> Any:
        block = torch.empty(size, dtype=torch.uint8, device=device)
        blocks[block.data_ptr()] = block
        memory = cupy.cuda.UnownedMemory(block.data_ptr(), size, block, device.index)
        return cupy.cuda.MemoryPointer(memory, 0)

    def adopt(array: Any) -> Any:
        dtype = torch_dtype(array.dtype)
        if not array.size:
            return torch.empty(array.shape, dtype=dtype, device=device)
        strides = [step // array.itemsize for step in array.strides]
        offset = (array.data.ptr - array.data.mem.ptr) // array.itemsize
        storage = blocks[array.data.mem.ptr].untyped_storage()
        return torch.empty(0, dtype=dtype, device=device).set_(
            storage, offset, array.shape, strides
        )

    device, blocks = tensors[0].device, dict[int, Any]()
    stream = torch.cuda.current_stream(device).cuda_stream
    with (
        cupy.cuda.Device(device.index),
        cupy.cuda.ExternalStream(stream, device.index),
        cupy.cuda.using_allocator(allocate),
    ):
        arrays = [view(tensor.resolve_conj().resolve_neg()) for tensor in tensors]
        return list(map(adopt, execute(task, arrays, array_module(arrays, task.op.record.name))))


def _cbrt(x: Any) -> Any:
    rough = torch.copysign(x.abs() ** (1 / 3), x)
    # One Newton step, because a third is rounded.
    polished = rough + (x / (rough * rough) - rough) / 3
    return torch.where(torch.isfinite(polished), polished, rough)


def _gamma(x: Any) -> Any:
    sign = torch.where(x > 0, 1, torch.where(x.floor() % 2 == 0, 1, -1))
    pole = torch.where(x == 0, 1 / x, math.nan)
    return torch.where((x <= 0) & (x == x.floor()), pole, sign * torch.lgamma(x).exp())


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cbrt": _cbrt,
    "equal": torch.eq,
    "gamma": _gamma,
    "mod": torch.remainder,
    # PyTorch's trigamma has only 9 digits.
    "polygamma": lambda x, n: torch.special.zeta(2, x) if n == 1 else torch.polygamma(n, x),
    "power": torch.pow,
    "zeta": lambda q, s: torch.special.zeta(s, q),
    "rint": torch.round,
    "sign": lambda x: torch.where(x != x, x, torch.sign(x)),
}


class Operators(operators.Operators):
    xp = torch
    form = staticmethod(form)

    def __init__(self, device: Any) -> None:
        self._device = device

    def _dtype(self, dtype: DType) -> Any:
        lacking = self._device.type == "mps" and dtype == np.float64
        return torch.float32 if lacking else torch_dtype(dtype)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.to(self._dtype(dtype))

    def number(self, value: Any, dtype: DType) -> Any:
        rounded = np.asarray(value).astype(dtype).item()
        return torch.full((), rounded, dtype=self._dtype(dtype), device=self._device)

    def arange(self, count: int) -> Any:
        return torch.arange(count, device=self._device)

    def apply(self, name: str, *arrays: Any) -> Any:
        function = _FUNCTIONS.get(name) or getattr(torch, name, None)
        return (function or getattr(torch.special, name))(*arrays)

    def reduce(self, how: str, array: Any, axes: Shape) -> Any:
        if how == "prod":
            return functools.reduce(lambda x, axis: x.prod(axis, keepdim=True), axes, array)
        return getattr(array, how if how == "sum" else f"a{how}")(axes, keepdim=True)
