"""Runs a task on the CuPy kernels, in GPU memory that a framework owns and on its stream."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opgen.frameworks.tasks import Form, Task, execute
from opgen.runtime import engines
from opgen.runtime.arguments import array_module
from opgen.runtime.planner import Shape


class View(NamedTuple):
    """An array in a block of memory. Its offset and strides count entries."""

    block: Any
    """It has the methods `data_ptr` and `nbytes`."""
    offset: int
    form: Form
    strides: Shape


@functools.cache
def has_cupy() -> bool:
    try:
        engines.load("cupy")
    except engines.BackendUnavailable as error:
        warnings.warn(
            f"opgen is running CUDA tensors on many of PyTorch's own operators, which is far "
            f"slower than on its kernels: {error}",
            stacklevel=2,
        )
        return False
    return True


def execute_on(
    task: Task, views: Sequence[View], device: int, stream: Any, allocate: Callable[[int], Any]
) -> list[View]:
    """The framework allocates the results, since only its allocator knows about its graphs."""
    import cupy

    def pointer(block: Any, offset: int) -> Any:
        memory = cupy.cuda.UnownedMemory(block.data_ptr(), block.nbytes(), block, device)
        return cupy.cuda.MemoryPointer(memory, offset)

    def array(view: View) -> Any:
        size = view.form.dtype.itemsize
        strides = tuple(size * step for step in view.strides)
        return cupy.ndarray(*view.form, pointer(view.block, size * view.offset), strides)

    def allocator(size: int) -> Any:
        block = allocate(size)
        blocks[block.data_ptr()] = block
        return pointer(block, 0)

    def viewed(result: Any) -> View:
        data, size, form = result.data, result.itemsize, Form(result.shape, result.dtype)
        block = blocks[data.mem.ptr] if result.size else allocate(0)
        strides = tuple(step // size for step in result.strides)
        return View(block, (data.ptr - data.mem.ptr) // size, form, strides)

    # A temporary goes back to the framework as soon as CuPy has done with it.
    blocks = weakref.WeakValueDictionary[int, Any]()
    with (
        cupy.cuda.Device(device),
        cupy.cuda.Stream.from_external(stream),
        cupy.cuda.using_allocator(allocator),
    ):
        arrays = tuple(map(array, views))
        return list(map(viewed, execute(task, arrays, array_module(arrays, task.op.record.name))))
