"""Runs a task on the CuPy kernels, in GPU memory that a framework owns and on its stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opgen.frameworks.tasks import Form, Task, execute
from opgen.runtime import engines
from opgen.runtime.arguments import array_module
from opgen.runtime.planner import Shape


class View(NamedTuple):
    """An array in the memory of `owner`. Its offset and strides count entries."""

    owner: Any
    offset: int
    form: Form
    strides: Shape


@functools.cache
def has_cupy() -> bool:
    try:
        return engines.load("cupy") is not None
    except (ImportError, engines.BackendUnavailable):
        return False


def execute_on(
    task: Task,
    views: Sequence[View],
    device: int,
    stream: int,
    allocate: Callable[[int], Any],
    address: Callable[[Any], int],
) -> list[View]:
    """The framework allocates the results, since only its allocator knows about its graphs."""
    import cupy

    def pointer(owner: Any, offset: int, size: int) -> Any:
        memory = cupy.cuda.UnownedMemory(address(owner), size, owner, device)
        return cupy.cuda.MemoryPointer(memory, offset)

    def array(view: View) -> Any:
        size = view.form.dtype.itemsize
        strides = tuple(size * step for step in view.strides)
        return cupy.ndarray(*view.form, pointer(view.owner, size * view.offset, 0), strides)

    def allocator(size: int) -> Any:
        block = allocate(size)
        blocks[address(block)] = block
        return pointer(block, 0, size)

    def viewed(result: Any) -> View:
        data, size, form = result.data, result.itemsize, Form(result.shape, result.dtype)
        owner = blocks[data.mem.ptr] if result.size else allocate(0)
        strides = tuple(step // size for step in result.strides)
        return View(owner, (data.ptr - data.mem.ptr) // size, form, strides)

    blocks: dict[int, Any] = {}
    with (
        cupy.cuda.Device(device),
        cupy.cuda.ExternalStream(stream, device),
        cupy.cuda.using_allocator(allocator),
    ):
        arrays = tuple(map(array, views))
        return list(map(viewed, execute(task, arrays, array_module(arrays, task.op.record.name))))
