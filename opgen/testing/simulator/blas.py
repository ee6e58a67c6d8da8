"""Stands for cuBLAS, and for CuPy's module of its functions: matrix products, done by NumPy."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from opgen.runtime.arguments import named_dtype

CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C = range(3)
CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE = range(2)
CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH = range(2)
CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP = -1, 99
CUBLAS_COMPUTE_16F, CUBLAS_COMPUTE_16F_PEDANTIC = 64, 65
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC = 68, 69
CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC = 70, 71
CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 = 74, 75, 77

_DTYPES = {0: "float32", 1: "float64", 2: "float16", 4: "complex64", 5: "complex128"}
_DTYPES |= {14: "bfloat16"}


def _nothing(*_: Any) -> int:
    return 0


destroy = setStream = getMathMode = setMathMode = getPointerMode = setPointerMode = _nothing
cublasCreate_v2 = cublasDestroy_v2 = cublasSetStream_v2 = _nothing


def create() -> int:
    return 1


def _matrix(given: tuple[int, ...], shape: tuple[int, int], transposed: int) -> Any:
    """cuBLAS keeps matrices by columns."""
    address, kind, step = given
    dtype, (rows, columns) = named_dtype(_DTYPES[kind]), shape[:: -1 if transposed else 1]
    if step < max(rows, 1):
        raise ValueError(f"cuBLAS refuses a leading dimension of {step} for {rows} rows")
    memory: Any = (ctypes.c_char * (dtype.itemsize * (step * (columns - 1) + rows))).from_address(
        address
    )
    matrix = np.ndarray((rows, columns), dtype, memory, 0, (dtype.itemsize, step * dtype.itemsize))
    return matrix.conj().T if transposed == CUBLAS_OP_C else matrix.T if transposed else matrix


def gemmEx(handle: int, left_op: int, right_op: int, m: int, n: int, k: int, *rest: int) -> None:
    """CuPy's products have alpha 1 and beta 0."""
    left, right = _matrix(rest[1:4], (m, k), left_op), _matrix(rest[4:7], (k, n), right_op)
    wide = np.float32 if left.itemsize == 2 else left.dtype
    with np.errstate(all="ignore"):
        _matrix(rest[8:11], (m, n), CUBLAS_OP_N)[...] = left.astype(wide) @ right.astype(wide)


sgemmEx = gemmEx


def gemmStridedBatchedEx(*arguments: int) -> None:
    head, left, right, result = arguments[:7], arguments[7:11], arguments[11:15], arguments[16:20]

    def moved(matrix: tuple[int, ...], index: int) -> tuple[int, ...]:
        address, kind, step, stride = matrix
        return address + index * stride * named_dtype(_DTYPES[kind]).itemsize, kind, step

    for index in range(arguments[20]):
        gemmEx(*head, *moved(left, index), *moved(right, index), 0, *moved(result, index))


cublasGemmStridedBatchedEx = gemmStridedBatchedEx


def _typed(kind: int) -> Any:
    def gemm(*arguments: int) -> None:
        a, a_step, b, b_step, beta, c, c_step = arguments[7:]
        gemmEx(*arguments[:7], a, kind, a_step, b, kind, b_step, beta, c, kind, c_step)

    return gemm


sgemm, dgemm, cgemm, zgemm = map(_typed, (0, 1, 4, 5))
