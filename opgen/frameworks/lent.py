"""Runs a task on the CuPy kernels, in GPU memory that a framework owns and on its stream."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opgen.frameworks.tasks import Form, Task, execute
from opgen.runtime import engines, layouts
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


class _Stream(NamedTuple):
    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


class Loan:
    """A framework's device, stream and allocator. It allocates every array, since only its
    allocator knows about its graphs."""

    def __init__(self, device: int, stream: int, allocate: Callable[[int], Any]) -> None:
        self._cupy, self._device, self._stream = sys.modules["cupy"], device, stream
        self._allocate = allocate
        layouts.array_types.add(self._cupy.ndarray)
        # A temporary goes back to the framework as soon as CuPy has done with it.
        self._blocks = weakref.WeakValueDictionary[int, Any]()

    @contextlib.contextmanager
    def in_force(self, allocator: Callable[[int], Any] | None = None) -> Iterator[None]:
        cuda = self._cupy.cuda
        with (
            cuda.Device(self._device),
            cuda.Stream.from_external(_Stream(self._stream)),
            cuda.using_allocator(allocator or self._allocator),
        ):
            yield

    def execute(self, task: Task, views: Sequence[View], *, record: bool) -> tuple[list[View], Any]:
        """The results, and if it can `record` one a `Replay`."""
        from opgen.runtime.cuda import launching
        from opgen.runtime.cuda.replay import Recorder

        arrays = tuple(map(self.array, views))
        recorder = Recorder([array.data for array in arrays], self._owned) if record else None
        allocator = recorder.allocator if recorder else None
        with launching.observed_by(recorder), self.in_force(allocator):
            results = execute(task, arrays, array_module(arrays, task.op.record.name))
        return list(map(self._view, results)), recorder and recorder.replay(results)

    def _pointer(self, block: Any, offset: int) -> Any:
        cuda = self._cupy.cuda
        memory = cuda.UnownedMemory(block.data_ptr(), block.nbytes(), block, self._device)
        return cuda.MemoryPointer(memory, offset)

    def _allocator(self, size: int) -> Any:
        return self._owned(size)[0]

    def _owned(self, size: int) -> tuple[Any, Any]:
        block = self._allocate(size)
        self._blocks[block.data_ptr()] = block
        return self._pointer(block, 0), block

    def array(self, view: View) -> Any:
        size = view.form.dtype.itemsize
        strides = tuple(size * step for step in view.strides)
        return self._cupy.ndarray(
            *view.form, self._pointer(view.block, size * view.offset), strides
        )

    def _view(self, result: Any) -> View:
        data, size, form = result.data, result.itemsize, Form(result.shape, result.dtype)
        block = self._blocks[data.mem.ptr] if result.size else self._allocate(0)
        strides = tuple(step // size for step in result.strides)
        return View(block, (data.ptr - data.mem.ptr) // size, form, strides)
