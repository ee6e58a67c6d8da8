"""Stands for CuPy's sorting, which it ships only as machine code."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def _array(address: int, dtype: Any, shape: Sequence[int]) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


def sort(dtype: Any, entries: int, keys: int, shape: Sequence[int]) -> None:
    _array(entries, dtype, shape).sort(kind="stable")


def argsort(dtype: Any, result: int, entries: int, keys: int, shape: Sequence[int]) -> None:
    _array(result, np.intp, shape)[...] = _array(entries, dtype, shape).argsort(kind="stable")
    sort(dtype, entries, keys, shape)
