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
        return checksums.checksum(array, thread_count(current.get()), self._hasher)

    def check(self) -> Any:
        """As `checksums.compared`. An array that nothing holds any more is read by nothing."""
        if not self._watched:
            return None
        held = [(x, before) for weak, before in self._watched if (x := weak()) is not None]
        now = {key: self._checksum(x) for key, x in {id(x): x for x, _ in held}.items()}
        return checksums.compared(
            (f"an array of shape {x.shape}", before, now[id(x)]) for x, before in held
        )


def _is_read_only(array: Any) -> bool:
    """A read-only view of a writable array is not."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None
