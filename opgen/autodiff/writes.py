"""Keeps the caller's later writes to its own arrays from changing a gradient."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import is_device_array

COPY_BYTES = 1 << 16
_SAMPLES = 256
# A prime number of words, so that the rows of a matrix do not line up.
_FOLD_BYTES = 8 * 1021


class _Use(NamedTuple):
    array: weakref.ref[Any]
    memory: Any
    sample: bytes
    checksum: bytes


class WriteGuard:
    """Copies small arrays. Copies of large ones could fill the memory, so they get a checksum.

    The checksum reads every entry, once however often the array is used. Each use also takes a
    sample, which notices what cancels in a sum: a change of sign, or a refill that is undone.
    """

    def __init__(self) -> None:
        self._uses: list[_Use] = []
        self._latest: dict[Any, _Use] = {}

    def keep(self, array: Any) -> Any:
        if type(array) is not np.ndarray and not is_device_array(array):
            return array
        return array.copy("K") if array.nbytes <= COPY_BYTES else self._watch(array)

    def keep_input(self, array: Any) -> Any:
        # A copy of a strided array is contiguous, and `order="A"` could tell the difference.
        flags = getattr(array, "flags", None)
        strided = flags is not None and not (flags.c_contiguous or flags.f_contiguous)
        return self._watch(array) if strided and array.ndim > 1 else self.keep(array)

    def _watch(self, array: Any) -> Any:
        # Reading an array on a GPU would wait for the GPU.
        if type(array) is not np.ndarray or _is_read_only(array):
            return array
        memory = (array.ctypes.data, array.shape, array.strides)
        known = self._latest.get(memory)
        checksum = known.checksum if known and known.array() is not None else _checksum(array)
        self._latest[memory] = use = _Use(weakref.ref(array), memory, _sample(array), checksum)
        self._uses.append(use)
        return array

    def check(self) -> None:
        checksums = {}
        for reference, memory, sample, checksum in self._uses:
            if (array := reference()) is None:
                continue
            if memory not in checksums:
                checksums[memory] = _checksum(array)
            if checksums[memory] != checksum or _sample(array) != sample:
                raise RuntimeError(
                    f"an array of shape {array.shape} was written in place after its use, but the "
                    "gradient needs the values that it had then; use a copy of it"
                )


def _is_read_only(array: Any) -> bool:
    """A read-only view of a writable array is not."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None


def _sample(array: Any) -> bytes:
    if array.nbytes <= COPY_BYTES:
        return array.tobytes()
    # An odd step visits every column of a matrix whose width is a power of two.
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()


def _checksum(array: Any) -> bytes:
    """Its memory, cut into rows that are added up. That is as fast as reading it."""
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    memory = distinct.ravel("K").view(np.uint8)
    whole = len(memory) - len(memory) % _FOLD_BYTES
    rows = memory[:whole].reshape(-1, _FOLD_BYTES)
    return np.add.reduce(rows, dtype=np.uint8).tobytes() + memory[whole:].tobytes()
