"""Keeps the caller's later writes to its own arrays from changing a gradient."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from opgen.runtime.arguments import is_device_array

COPY_BYTES = 1 << 16
_SAMPLES = 256


class WriteGuard:
    """Copies small arrays. A copy of a large one could cost more than the op that reads it, so it
    is sampled instead, which notices a buffer that is refilled but may miss a single entry."""

    def __init__(self) -> None:
        self._watched: list[tuple[weakref.ref[Any], bytes]] = []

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
        # Sampling an array on a GPU would wait for the GPU.
        if type(array) is np.ndarray:
            self._watched.append((weakref.ref(array), _sample(array)))
        return array

    def check(self) -> None:
        for reference, sample in self._watched:
            if (array := reference()) is not None and _sample(array) != sample:
                raise RuntimeError(
                    f"an array of shape {array.shape} was written in place after its use, but the "
                    "gradient needs the values that it had then; use a copy of it"
                )


def _sample(array: Any) -> bytes:
    if array.nbytes <= COPY_BYTES:
        return array.tobytes()
    # An odd step visits every column of a matrix whose width is a power of two.
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()
