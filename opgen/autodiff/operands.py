"""Turns the arguments of NumPy's functions into arrays, traced or not, as NumPy would."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.autodiff.tape import concrete
from opgen.runtime.arguments import is_device_array, kind_of

NUMBERS = (bool, int, float, complex)
"""The types that are weak in promotion. Their subclasses, such as `np.float64`, are not."""


def module_of(*values: Any) -> Any:
    on_device = any(is_device_array(concrete(value)) for value in values)
    return sys.modules["cupy"] if on_device else np


def as_array(value: Any, xp: Any = np) -> Any:
    if hasattr(type(value), "__opgen_op__"):  # Traced by the tape, or by `opgen.op`.
        return value
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError("a masked array cannot be differentiated; fill it first, with `.filled()`")
    array = value if is_device_array(value) else np.asarray(value)
    if kind_of(array.dtype) is None:
        raise TypeError(
            f"expected an array of numbers, but got {type(value).__name__} with dtype {array.dtype}"
        )
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    # An array on the wrong device is left for CuPy to refuse.
    return array if xp is np or (array is value and array.ndim) else xp.asarray(array)


def as_arrays(values: Sequence[Any]) -> list[Any]:
    xp = module_of(*values)
    return [as_array(value, xp) for value in values]


def promoted(values: Sequence[Any], *, weak: bool = False) -> list[Any]:
    """Arrays of one dtype. With `weak`, Python numbers take the dtype of the others."""
    arrays = as_arrays(values)
    dtype = np.result_type(
        *(
            v if weak and type(v) in NUMBERS else a.dtype
            for v, a in zip(values, arrays, strict=True)
        )
    )
    return [array.astype(dtype, copy=False) for array in arrays]
