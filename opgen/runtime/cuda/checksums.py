"""Checksums of device arrays. Kernels take them as they go, where they can; see checksums.cuh."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import cupy
import numpy as np

from opgen.runtime.cuda import launching
from opgen.runtime.cuda.loops import Pass
from opgen.runtime.folders import template

_SLOTS = 2048  # OG_CHECKSUM_SLOTS
_WORD = np.dtype(np.uint32)
_LEAST_WATCHED_BYTES = 1 << 20  # For fewer, another kernel is not worth compiling.
_MOST_PLACES = 64
_SPOILING_THREADS = 2**15


class Checksum:
    """Of some arrays together. Comparing two gives a flag on the device."""

    def __init__(self, arrays: Iterable[Any] = ()) -> None:
        self.slots = launching.zeros((_SLOTS,), _WORD)
        self.add(arrays)

    def add(self, arrays: Iterable[Any]) -> None:
        for words in (part for array in arrays if array.size for part in _words(array)):
            _kernels()[0](words, self.slots, size=words.size)

    def __ne__(self, other: Any) -> Any:
        return _kernels()[1](self.slots, other.slots)


class Watch:
    """Takes the checksum of the arrays that are `read`, and of the results that have these
    `names`, while kernels run."""

    def __init__(self, read: Sequence[Any], names: Collection[str] = ()) -> None:
        self.checksum, self._left = Checksum(), list(read)
        self._names, self._taken = set(names), list[Any]()

    def over(self, function: Callable[..., Any], *arguments: Any) -> Any:
        token = current.set(self)
        try:
            return function(*arguments)
        finally:
            current.reset(token)

    def claims(self, name: str, array: Any, is_written: bool) -> bool:
        """If so, the kernel must add all of the array to the checksum."""
        is_wanted = name in self._names if is_written else _without(self._left, array)
        if not (is_wanted and array.nbytes >= _LEAST_WATCHED_BYTES and _is_in_words(array)):
            return False
        self._names.discard(name)
        self._taken.append(array)
        return True

    def of(self, arrays: Sequence[Any]) -> Checksum:
        """Once the kernels have run. One may have taken an array that was only a part of these."""
        left = list(arrays)
        if not all(_without(left, array) for array in self._taken):
            return Checksum(arrays)
        self.checksum.add(left)
        return self.checksum


current: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("watch", default=None)


def _without(arrays: list[Any], array: Any) -> bool:
    """Removes it once, and tells whether it was there."""
    place = next((n for n, each in enumerate(arrays) if each is array), None)
    return place is not None and arrays.pop(place) is array


def watchable(loop: Pass) -> list[int]:
    """The places of the accesses that move each entry of a dense array once, in whole words."""
    if loop.sideways or loop.across or len(loop.reduced) != 1 or loop.reduced[0] % loop.width:
        return []
    return [
        place
        for place, access in enumerate(loop.accesses[:_MOST_PLACES])
        if loop.is_packed(access)
        and min(access.strides) > 0
        and access.dtype.itemsize * loop.width % _WORD.itemsize == 0
    ]


def spoil(gradient: Any, changed: Any) -> None:
    for words in _words(gradient):
        _kernels()[2](changed, words, size=min(words.size, _SPOILING_THREADS))


def _is_in_words(array: Any) -> bool:
    is_dense = array.flags.c_contiguous or array.flags.f_contiguous
    return is_dense and not (array.data.ptr | array.nbytes) % _WORD.itemsize


def _words(array: Any) -> list[Any]:
    """Views of whole numbers, with one entry along each axis that the array is broadcast along."""
    if _is_in_words(array):
        return [cupy.ndarray(array.nbytes // _WORD.itemsize, _WORD, array.data)]
    array = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
    return [part.view(f"u{part.itemsize}") for part in parts]


@functools.cache
def _kernels() -> tuple[Any, ...]:
    add = cupy.ElementwiseKernel(
        "",
        "raw T words, raw uint32 slots",  # Only the entries of outputs have addresses.
        "atomicAdd(&slots[i % OG_CHECKSUM_SLOTS], og_checksum(words[i], &words[i]))",
        "opgen_checksum",
        preamble=template("cuda/checksums.cuh"),
    )
    differ = cupy.ReductionKernel(
        "uint32 x, uint32 y", "uint32 z", "x - y", "a + b", "z = a", "0", "opgen_compare"
    )
    # A word with every bit set is a NaN in every float type.
    fill = (
        "for (ptrdiff_t k = i; changed[0] && k < words.size(); k += _ind.size()) words[k] = ~T(0)"
    )
    return (
        add,
        differ,
        cupy.ElementwiseKernel("raw uint32 changed", "raw T words", fill, "opgen_spoil"),
    )
