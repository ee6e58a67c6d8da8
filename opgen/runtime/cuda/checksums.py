"""Checksums of device arrays. Kernels take them as they go, where they can; see checksums.cuh."""

from __future__ import annotations

import contextvars
import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from opgen.runtime.cuda import handwritten, launching
from opgen.runtime.cuda.loops import Pass
from opgen.runtime.planner import Shape, merge_dimensions

_SLOTS = 2048  # OG_CHECKSUM_SLOTS
_WORD = np.dtype(np.uint32)
_LEAST_WATCHED_BYTES = 1 << 20  # For fewer, another kernel is not worth compiling.
_MOST_PLACES = 64
_THREADS_TO_ADD, _THREADS_TO_SPOIL = 2**18, 2**13
_C_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned"}


class Checksum:
    """Of some arrays together."""

    def __init__(self, arrays: Iterable[Any] = ()) -> None:
        self.slots = launching.zeros((_SLOTS,), _WORD)
        self.add(arrays)

    def add(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            _over_words("og_add_words", _THREADS_TO_ADD, array, self.slots)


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


def spoil(gradient: Any, before: Checksum, now: Checksum) -> None:
    """Makes it NaN if the checksums differ."""
    _over_words("og_spoil", _THREADS_TO_SPOIL, gradient, before.slots, now.slots)


def _is_in_words(array: Any) -> bool:
    is_dense = array.flags.c_contiguous or array.flags.f_contiguous
    return is_dense and not (array.data.ptr | array.nbytes) % _WORD.itemsize


def _over_words(kernel: str, most: int, array: Any, *others: Any) -> None:
    layout = (
        ((array.nbytes // 4,), (4,), 4)
        if _is_in_words(array)
        else (array.shape, array.strides, array.itemsize)
    )
    options, words = _words(*layout)
    handwritten.launch(
        ("checksums",), kernel + options, min(words[0], most), (array, *others), words
    )


@functools.lru_cache(maxsize=1024)
def _words(shape: Shape, strides: Shape, itemsize: int) -> tuple[str, Shape]:
    """A kernel's template arguments, and its `og_words`. What is broadcast counts once."""
    size = min(itemsize, _WORD.itemsize)
    shape, strides = (*shape, itemsize // size), (*strides, size)
    axes = [axis for axis, stride in enumerate(strides) if stride or not shape[axis]]
    extents, (steps,) = merge_dimensions(shape, axes, [strides])
    extents, steps = extents or (1,), steps or (0,)
    return f"<{_C_WORDS[size]}, {len(extents)}>", (math.prod(extents), *extents, *steps)
