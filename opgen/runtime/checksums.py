"""Notices that an array was written between a forward pass and the gradient that reads it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import is_device_array

Values = tuple[Any, ...]
Hasher = Callable[..., Any]


def _crc32(arrays: Values, threads: int, *call: Any) -> Any:
    if call:
        return _crc32(arrays, threads), call[0](*call[1:])
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return None
    return tuple(zlib.crc32(_distinct(array).ravel("K").view(np.uint8).data) for array in arrays)


hasher: Hasher = _crc32
"""A checksum for each array, or None unless all are NumPy arrays. The native launcher puts a
quicker one here when it is loaded. Given a function and its arguments too, it gives the checksums
and the function's result, and native kernels take them as they read."""


def checksum(array: Any, threads: int, hasher: Hasher) -> Any:
    if isinstance(array, np.ndarray):
        return hasher((array,), threads)[0]
    if is_device_array(array):
        from opgen.runtime.cuda.checksums import Checksum

        with array.device:
            return Checksum([array])
    # PyTorch counts the writes to a tensor. Other frameworks' arrays cannot be written.
    return None if getattr(array, "is_inference", lambda: True)() else array._version


def _distinct(array: Any) -> Any:
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def compared(checks: Iterable[tuple[str, Any, Any]]) -> Any:
    """Each check is what to call an array, its checksum then, and its checksum now.

    Raises if an array on the host has changed. Raising for one on a device would wait for the
    device, so it gives the pairs of those, to pass to `spoil`, or None.
    """
    pairs = []
    for label, before, now in checks:
        if hasattr(before, "slots"):
            pairs.append((before, now))
        elif before != now:
            raise RuntimeError(
                f"{label} was written in place after the forward pass, but the gradient "
                "needs the values that it had then; write to a copy of it"
            )
    return pairs or None


def spoil(gradients: Sequence[Any], pairs: Sequence[tuple[Any, Any]]) -> None:
    """Make the gradients on a device NaN, if the checksums of any pair differ."""
    from opgen.runtime.cuda import checksums

    for gradient in filter(is_device_array, gradients):
        with gradient.device:
            for pair in pairs:
                checksums.spoil(gradient, *pair)
