"""The float types that ops take, and distances in units of their last place."""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from opgen.testing.frames import Array

DType = np.dtype[Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class FloatInfo(NamedTuple):
    eps: float
    tiny: float
    max: float


def dtype_named(name: str) -> DType:
    """Raises ImportError for bfloat16 without ml_dtypes."""
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def bits_of(dtype: DType) -> int:
    """The width of the type that arrays of `dtype` are computed in."""
    return 64 if dtype.itemsize == 8 else 32


def compute_type(dtype: DType) -> DType:
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


@functools.cache
def float_info(dtype: DType) -> FloatInfo:
    module = importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np
    info = module.finfo(dtype)
    return FloatInfo(float(info.eps), float(info.tiny), float(info.max))


def narrowest(stored: DType, given: DType) -> DType:
    """Of a result's type and the one that arrays of `given` are computed in, by their range."""
    return min(stored, compute_type(given), key=lambda dtype: float_info(dtype).max)


def ulp(values: Array, dtype: DType) -> Array:
    info = float_info(dtype)
    _, exponents = np.frexp(np.clip(abs(values), info.tiny, info.max))
    return np.ldexp(info.eps, exponents - 1)


def distance(actual: Array, high: Array, low: Array, dtype: DType) -> Array:
    """|actual - (high + low)|, where all that overflows `dtype` counts as its largest number."""
    largest = float_info(dtype).max
    with np.errstate(all="ignore"):
        gap = np.clip(actual, -largest, largest) - np.clip(high, -largest, largest)
        gap = abs(gap - np.where(abs(high) < largest, low, 0))
    return np.where(np.isnan(gap), np.inf, gap)
