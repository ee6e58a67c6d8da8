"""Products of matrices. CuPy's own refuse a stream that a CUDA graph is capturing."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_void_p
from typing import Any, NamedTuple

import cupy
import numpy as np

from opgen.runtime.cuda import launching
from opgen.runtime.planner import Shape

# cuBLAS's numbers for the types of arrays, and for the arithmetic that gives each type of result.
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_ARITHMETIC = {"float32": 68, "complex64": 68, "float64": 70, "complex128": 70}
_ANY_ALGORITHM = -1
_MATRICES = (c_void_p, c_int, c_int, c_longlong)
_MOST = 2**31 - 1


@functools.cache
def library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    found = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    found.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
    factors: list[Any] = [c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES]
    found.cublasGemmStridedBatchedEx.argtypes = [c_void_p, *[c_int] * 5, *factors, *[c_int] * 3]
    return found


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}")


class _Handle:
    def __init__(self) -> None:
        self.address = c_void_p()
        _check(library().cublasCreate_v2(ctypes.pointer(self.address)))
        weakref.finalize(self, library().cublasDestroy_v2, self.address).atexit = False


class _Handles(threading.local):
    def __init__(self) -> None:
        self.of_device = functools.cache(lambda device: _Handle())


_handles = _Handles()


def multiplies(dtype: np.dtype[Any]) -> bool:
    """Whether the current device takes factors of this 16-bit type, and gives float32."""
    least = {"float16": 53, "bfloat16": 80}.get(dtype.name)
    return least is not None and int(cupy.cuda.Device().compute_capability) >= least


class Matrices(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    """Their number, rows and columns."""
    steps: Shape
    """Their strides, in entries."""

    @property
    def transposed(self) -> Matrices:
        (count, rows, columns), (apart, down, across) = self.shape, self.steps
        return Matrices(self.dtype, (count, columns, rows), (apart, across, down))

    @property
    def leading(self) -> int | None:
        """The step from row to row, if cuBLAS can take each row as one of its columns."""
        (_, rows, columns), (apart, down, across) = self.shape, self.steps
        leading = down if rows > 1 else columns
        is_dense = columns == 1 or across == 1
        return leading if is_dense and columns <= leading <= _MOST and apart >= 0 else None

    @property
    def is_usable(self) -> bool:
        return bool(self.leading or self.transposed.leading)


class Product:
    """It writes `a @ b` to `c`. Each `is_usable`."""

    def __init__(self, a: Matrices, b: Matrices, c: Matrices) -> None:
        if max(*a.shape, *b.shape) > _MOST:
            raise ValueError(f"cuBLAS takes at most {_MOST} rows, columns or matrices")
        # cuBLAS sees each matrix as its transpose.
        self._is_swapped = c.leading is not None
        first, second, c = (b, a, c) if self._is_swapped else (x.transposed for x in (a, b, c))
        count, rows, columns = c.shape
        self._head = (not first.leading, not second.leading, columns, rows, first.shape[1])
        self._matrices = [
            (_TYPES[x.dtype.name], x.leading or x.transposed.leading, x.steps[0])
            for x in (first, second, c)
        ]
        self._one, self._zero = (np.array([number], c.dtype).ctypes for number in (1, 0))
        self._tail = (count, _ARITHMETIC[c.dtype.name], _ANY_ALGORITHM)

    def submit(self, a: Any, b: Any, c: Any) -> None:
        first, second = (b, a) if self._is_swapped else (a, b)
        launching.submit(self._gemm, [first.data, second.data, c.data])

    def _gemm(self, stream: int, at: Sequence[int]) -> None:
        handle = _handles.of_device(cupy.cuda.runtime.getDevice()).address
        _check(library().cublasSetStream_v2(handle, stream))
        first, second, result = self._matrices
        factors = (self._one.data, at[0], *first, at[1], *second, self._zero.data, at[2], *result)
        _check(library().cublasGemmStridedBatchedEx(handle, *self._head, *factors, *self._tail))
