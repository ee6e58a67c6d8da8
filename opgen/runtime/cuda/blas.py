"""Products of matrices. CuPy's own refuse a stream that a CUDA graph is capturing."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_void_p
from typing import Any

import cupy
import numpy as np

from opgen.runtime.cuda import launching

_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_MATRICES = (c_void_p, c_int, c_longlong)
_MOST = 2**31 - 1


@functools.cache
def library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    found = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    found.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
    factors = [c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES]
    for letter in _LETTERS.values():
        product = getattr(found, f"cublas{letter}gemmStridedBatched")
        product.argtypes = [c_void_p, *[c_int] * 5, *factors, c_int]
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


@functools.cache
def _one_and_zero(dtype: np.dtype[Any]) -> tuple[Any, ...]:
    return tuple(np.array([number], dtype).ctypes for number in (1, 0))


def layout(stack: Any) -> tuple[int, int] | None:
    """Whether cuBLAS must transpose these matrices, and their leading dimension; or None if they
    must be copied. It sees each as its transpose."""
    shape, steps = stack.shape[1:], [stride // stack.itemsize for stride in stack.strides[1:]]
    for transposes, (outer, inner) in enumerate([(0, 1), (1, 0)]):
        leading = steps[outer] if shape[outer] > 1 else shape[inner]
        is_dense = shape[inner] == 1 or steps[inner] == 1
        if is_dense and shape[inner] <= leading <= _MOST and stack.strides[0] >= 0:
            return transposes, leading
    return None


def product(a: Any, b: Any) -> Any:
    """Of two stacks of matrices that each have a `layout`."""
    (count, rows, depth), columns = a.shape, b.shape[2]
    if max(count, rows, depth, columns) > _MOST:
        raise ValueError(f"cuBLAS takes at most {_MOST} rows, columns or matrices")
    result = launching.empty((count, rows, columns), a.dtype)
    layouts: Any = layout(b), layout(a)
    (b_op, b_leading), (a_op, a_leading) = layouts
    head = (b_op, a_op, columns, rows, depth)
    steps = [(b_leading, b.strides[0] // b.itemsize), (a_leading, a.strides[0] // a.itemsize)]
    steps.append((columns, rows * columns))
    launching.submit(_gemm, [b.data, a.data, result.data], a.dtype, head, steps, count)
    return result


def _gemm(
    stream: int, at: Sequence[int], dtype: Any, head: Sequence[int], steps: Any, count: int
) -> None:
    handle = _handles.of_device(cupy.cuda.runtime.getDevice()).address
    _check(library().cublasSetStream_v2(handle, stream))
    gemm, (one, zero) = f"cublas{_LETTERS[dtype.name]}gemmStridedBatched", _one_and_zero(dtype)
    factors = (one.data, at[0], *steps[0], at[1], *steps[1], zero.data, at[2], *steps[2])
    _check(getattr(library(), gemm)(handle, *head, *factors, count))
