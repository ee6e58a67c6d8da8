"""Keeps the caller's later writes to its own arrays from changing a gradient."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from opgen.runtime import checksums
from opgen.runtime.arguments import is_device_array
from opgen.runtime.config import current, thread_count

COPY_BYTES = 1 << 16
"""Up to here, every use of an array gets a copy."""
SHARED_COPY_BYTES, ALL_COPIES_BYTES = 1 << 22, 1 << 26
"""Up to the first, the uses of a constant share a copy, until the copies come to the second."""


class WriteGuard:
    """Copies of large arrays could fill the memory, so each use of one gets a checksum instead."""

    def __init__(self) -> None:
        self._hasher = checksums.hasher
        self._watched: list[tuple[weakref.ref[Any], Any]] = []
        self._copies: dict[Any, Any] = {}
        self._copied = 0

    def keep(self, array: Any) -> Any:
        if type(array) is not np.ndarray and not is_device_array(array):
            return array
        if array.nbytes <= COPY_BYTES:
            return array.copy("K")
        if array.nbytes > SHARED_COPY_BYTES or is_device_array(array) or _is_read_only(array):
            return self._watch(array)
        key = (array.shape, array.strides, array.dtype, self._checksum(array))
        if key not in self._copies:
            if self._copied + array.nbytes > ALL_COPIES_BYTES:
                return self._watch(array)
            self._copies[key] = array.copy("K")
            self._copied += array.nbytes
        return self._copies[key]

    def keep_input(self, array: Any) -> Any:
        if (flags := getattr(array, "flags", None)) is None:
            return array
        # A copy of a strided array is contiguous, and `order="A"` could tell the difference.
        strided = array.ndim > 1 and not (flags.c_contiguous or flags.f_contiguous)
        return self._watch(array) if strided or array.nbytes > COPY_BYTES else self.keep(array)

    def _watch(self, array: Any) -> Any:
        if is_device_array(array) or (type(array) is np.ndarray and not _is_read_only(array)):
            self._watched.append((weakref.ref(array), self._checksum(array)))
        return array

    def _checksum(self, array: Any) -> Any:
        return checksums.checksums((array,), thread_count(current.get()), self._hasher)[0]

    def check(self) -> Any:
        """As `checksums.Guard.check`. An array that nothing holds any more is read by nothing."""
        changed, now = None, {}
        for reference, before in self._watched:
            if (array := reference()) is None:
                continue
            if id(array) not in now:
                now[id(array)] = self._checksum(array)
            differs = now[id(array)] != before
            if is_device_array(differs):
                changed = differs if changed is None else changed | differs
            elif differs:
                raise RuntimeError(
                    f"an array of shape {array.shape} was written in place after its use, but the "
                    "gradient needs the values that it had then; use a copy of it"
                )
        return changed


def _is_read_only(array: Any) -> bool:
    """A read-only view of a writable array is not."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None
