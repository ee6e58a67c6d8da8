"""A stand-in for the part of CuPy that the back end calls, and an engine for NumPy arrays on it."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.cuda.engine import CudaEngine
from opgen.runtime.cuda.values import c_type
from opgen.runtime.engines import Run
from opgen.runtime.planner import Launch, Shape
from opgen.testing.cuda_emulator import Emulator

_MAX_RANK = 64
_ELEMENTWISE_BLOCK = 128


class MemoryPointer(NamedTuple):
    ptr: int
    device_id: int
    mem: np.ndarray[Any, Any]


class Array(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    data: MemoryPointer
    strides: Shape

    @classmethod
    def of(cls, array: Any, device: int = 0) -> Array:
        array = np.asarray(array)
        data = MemoryPointer(array.ctypes.data, device, array)
        return cls(array.shape, array.dtype, data, array.strides)

    def allocated(self) -> np.ndarray[Any, Any]:
        """NumPy's view of an array that lies at the start of memory from `alloc`."""
        return np.ndarray(self.shape, self.dtype, self.data.mem, strides=self.strides)


class RawKernel:
    def __init__(self, emulator: Emulator, code: str, name: str, options: tuple[str, ...]) -> None:
        self._emulator, self.code, self.name = emulator, code, name

    def __call__(self, grid: tuple[int], block: tuple[int], args: tuple[Any, ...]) -> None:
        self._emulator.compile({self.name: self.code})
        arguments = [
            words(arg.ptr) if isinstance(arg, MemoryPointer) else arg.tobytes() for arg in args
        ]
        self._emulator.launch(self.name, *grid, *block, arguments, "__syncthreads" in self.code)


class ElementwiseKernel:
    """Its loop is not CuPy's, so it needs no CuPy and one compilation serves every rank."""

    def __init__(
        self,
        emulator: Emulator,
        in_params: str,
        out_params: str,
        operation: str,
        name: str,
        reduce_dims: bool,
        preamble: str,
        options: tuple[str, ...],
    ) -> None:
        self._emulator, self.name = emulator, name
        declared = [each.split() for each in f"{in_params},{out_params}".split(",") if each]
        self._dtypes = [np.dtype(dtype) for dtype, _ in declared]
        parameters, bindings = [], []
        for dtype, (_, each) in zip(self._dtypes, declared, strict=True):
            kind = c_type(dtype)
            if each.startswith("array"):
                parameters.append(f"og_host_array _{each}")
                bindings.append(f"{kind} &{each} = *({kind} *)_{each}.at(_ind);")
            else:
                parameters.append(f"const {kind} {each}")
        self.code = "\n".join(
            [
                preamble,
                f"void {name}({', '.join(parameters)}, og_host_indexer _ind) {{",
                "const og_int i = (og_int)blockIdx.x * blockDim.x + threadIdx.x;",
                "if (i >= _ind.size) return;",
                "_ind.set(i);",
                *bindings,
                operation,
                "}",
            ]
        )

    def __call__(self, *args: Any) -> None:
        if [arg.dtype for arg in args] != self._dtypes:
            raise TypeError(f"{self.name} takes {self._dtypes}")
        (shape,) = {arg.shape for arg in args if isinstance(arg, Array)}
        arguments = [self.packed(arg) if isinstance(arg, Array) else arg.tobytes() for arg in args]
        self._emulator.compile({self.name: self.code})
        blocks = -(-math.prod(shape) // _ELEMENTWISE_BLOCK)
        arguments.append(self.indexer(shape))
        self._emulator.launch(self.name, blocks, _ELEMENTWISE_BLOCK, arguments, False)

    def packed(self, array: Array) -> bytes:
        return words(array.data.ptr, *array.strides).ljust(8 * (1 + _MAX_RANK), b"\0")

    def indexer(self, shape: Shape) -> bytes:
        return words(math.prod(shape), len(shape), *shape).ljust(8 * (2 + 2 * _MAX_RANK), b"\0")


class HostCupy:
    """Looks like the `cupy` module to `CudaEngine`."""

    ndarray = Array

    def __init__(self, emulator: Emulator) -> None:
        self.RawKernel: Any = functools.partial(RawKernel, emulator)
        self.ElementwiseKernel: Any = functools.partial(ElementwiseKernel, emulator)
        self.cuda = SimpleNamespace(Device=self._use_device, alloc=self._alloc)
        self.device = 0

    @contextlib.contextmanager
    def _use_device(self, device: int | None) -> Iterator[None]:
        previous, self.device = self.device, self.device if device is None else device
        try:
            yield
        finally:
            self.device = previous

    def _alloc(self, size: int) -> MemoryPointer:
        # All ones is NaN in every float type, so an entry that no thread writes shows.
        return Array.of(np.full(size, 0xFF, np.uint8), self.device).data


class HostEngine:
    on_device = True

    def __init__(self, emulator: Emulator | None = None) -> None:
        self._emulator = emulator or Emulator()
        self.cupy = HostCupy(self._emulator)
        self._engine = CudaEngine(self.cupy)

    def precompile(self, launches: Sequence[Launch]) -> None:
        self._emulator.compile({each.name: each.code for each in self._engine.kernels(launches)})

    def prepare(self, launch: Launch) -> Run:
        self.precompile([launch])
        run_on_device = self._engine.prepare(launch)

        def run(scalars: Sequence[float], *arrays: Any) -> tuple[Any, ...]:
            operands = launch.reads + launch.writes
            arguments = [
                array if array is None or operand.drawn else Array.of(array)
                for operand, array in zip(operands, arrays, strict=True)
            ]
            written = zip(
                arrays[len(launch.reads) :], run_on_device(scalars, *arguments), strict=True
            )
            return tuple(new.allocated() if given is None else given for given, new in written)

        return run


def words(*values: int) -> bytes:
    return np.array(values, np.int64).tobytes()
