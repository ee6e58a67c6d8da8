"""CuPy works on the current device, and a call must work on that of its arrays."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from opgen.runtime.arguments import is_device_array

_Method = TypeVar("_Method", bound=Callable[..., Any])


def current_device(xp: Any) -> Any:
    return None if xp is np else xp.cuda.Device()


def is_current(device: Any) -> bool:
    return device.id == sys.modules["cupy"].cuda.runtime.getDevice()


def first_on_device(values: Any) -> Any:
    """The first CuPy array in nested lists, tuples and dicts, or None."""
    if isinstance(values, dict):
        values = list(values.values())
    if isinstance(values, list | tuple):
        return next((x for x in map(first_on_device, values) if x is not None), None)
    return values if is_device_array(values) else None


def other_device(values: Any) -> Any:
    """The device of the first CuPy array among nested values, unless it is the current one."""
    if (cupy := sys.modules.get("cupy")) is None or (array := first_on_device(values)) is None:
        return None
    return None if array.data.device_id == cupy.cuda.runtime.getDevice() else array.device


def on_device_of_inputs(method: _Method) -> _Method:
    """For a method whose first argument is the inputs."""

    @functools.wraps(method)
    def switching(self: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if _is_never_with_cupy(inputs) or (device := other_device(inputs)) is None:
            return method(self, inputs, *arguments, **options)
        with device:
            return method(self, inputs, *arguments, **options)

    return cast(_Method, switching)


def _is_never_with_cupy(values: Any) -> bool | None:
    """Told by the first array, as one call cannot mix these. None if there is no array.

    That keeps Dynamo away from `sys.modules`, too.
    """
    if isinstance(values, (list, tuple)):
        for value in values:
            if (found := _is_never_with_cupy(value)) is not None:
                return found
        return None
    if type(values) is np.ndarray:
        return values.ndim > 0 or None
    return hasattr(type(values), "__torch_dispatch__") or None


def may_overlap(a: Any, b: Any) -> bool:
    """CuPy's own test says no for two imports of one buffer."""
    if not (is_device_array(a) and is_device_array(b)):
        return not (is_device_array(a) or is_device_array(b)) and np.may_share_memory(a, b)
    (a_start, a_end), (b_start, b_end) = byte_bounds(a), byte_bounds(b)
    return bool(a.size and b.size and a_start < b_end and b_start < a_end)


def byte_bounds(array: Any) -> tuple[int, int]:
    """The first address of a device array that has entries, and the one past its last."""
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize
