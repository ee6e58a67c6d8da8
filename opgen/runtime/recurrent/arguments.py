"""Takes apart the nested lists that a call passes, and puts gradients back in the same form."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import (
    DType,
    is_device_array,
    kind_of,
    promoted,
    require_kind,
    to_array,
)

Counts = tuple[int | None, ...]
"""The length of each level of lists. None is any length but 0."""


class Nest(NamedTuple):
    """A list, a tuple or a stacked array, as the caller gave it. A leaf is its position."""

    kind: type
    items: Sequence[Any]


class Leaves:
    """The arrays of some arguments, in order, with the names that errors give them."""

    def __init__(self, op: str) -> None:
        self.op = op
        self.arrays: list[Any] = []
        self.labels: list[str] = []
        self.kinds: list[Sequence[str]] = []

    def add(self, label: str, value: Any, counts: Counts, kinds: Sequence[str] = ("float",)) -> Any:
        """The structure of `value`."""
        if not counts:
            self.arrays.append(value)
            self.labels.append(label)
            self.kinds.append(kinds)
            return len(self.arrays) - 1
        kind = type(value)
        if (kind is not list and kind is not tuple) or len(value) != counts[0]:
            kind = self._kind_of(label, value, counts[0])
        count = len(value)
        if len(counts) > 1:
            inner, labels = counts[1:], enumerate(_numbered(label, count))
            return Nest(kind, tuple([self.add(own, value[i], inner, kinds) for i, own in labels]))
        start = len(self.arrays)
        self.arrays += [value[i, ...] for i in range(count)] if kind is np.ndarray else value
        self.labels += _numbered(label, count)
        self.kinds += [kinds] * count
        return Nest(kind, range(start, start + count))

    def _kind_of(self, label: str, value: Any, count: int | None) -> type:
        listed = isinstance(value, list | tuple)
        if not listed and not getattr(value, "ndim", 0):
            what = "a 0-d array" if hasattr(value, "ndim") else type(value).__name__
            raise TypeError(f"{self.op}: {label} must be a list or a stacked array, not {what}")
        if count is None and not len(value):
            raise ValueError(f"{self.op}: {label} is empty, but needs at least one time step")
        if count not in (None, len(value)):
            raise ValueError(f"{self.op}: {label} must have {count} entries, but has {len(value)}")
        return (list if isinstance(value, list) else tuple) if listed else np.ndarray

    def checked(self, arrays: Sequence[Any], *, one_dtype: bool) -> tuple[Any, DType, list[Any]]:
        """The array module, the dtype of the results, and `arrays` as arrays of that module."""
        types, first = set(map(type, arrays)), arrays[0]
        if types == {np.ndarray} and first.dtype.char in "fd" and first.dtype.isnative:
            distinct = {array.dtype for array in arrays}
            if len(distinct) == 1 and all("float" in kinds for kinds in set(self.kinds)):
                # An unpickled array has a dtype of its own, which is slower to compare.
                return np, np.dtype(first.dtype.char), list(arrays)
        xp = self._module(arrays)
        typed = {
            label: dtype.newbyteorder("=")
            for label, array in zip(self.labels, arrays, strict=True)
            if isinstance(dtype := getattr(array, "dtype", None), np.dtype)
            and kind_of(dtype) == "float"
        }
        weak, checked = promoted(list(typed.values())), []
        for label, kinds, value in zip(self.labels, self.kinds, arrays, strict=True):
            array = to_array(value, xp, self.op, label, weak if kinds == ("float",) else None)
            require_kind(array, kinds, self.op, label)
            if array.dtype.kind == "c":
                raise TypeError(f"{self.op}: {label} is complex, but this op takes real arrays")
            checked.append(array)
        if one_dtype and len(set(typed.values())) > 1:
            dtypes = list(typed.values())
            usual = max(dict.fromkeys(dtypes), key=dtypes.count)
            odd = next(label for label in typed if typed[label] != usual)
            like = next(label for label in typed if typed[label] == usual)
            raise TypeError(f"{self.op}: {odd} must be {usual} like {like}, but is {typed[odd]}")
        return xp, weak, checked

    def _module(self, arrays: Sequence[Any]) -> Any:
        places = {
            label: f"CUDA device {array.device.id}" if is_device_array(array) else "the CPU"
            for label, array in zip(self.labels, arrays, strict=True)
            if is_device_array(array) or (isinstance(array, np.ndarray) and array.ndim)
        }
        first = next(iter(places), "")
        for label, place in places.items():
            if place != places[first]:
                raise TypeError(
                    f"{self.op}: {label} is on {place}, but {first} is on {places[first]}; "
                    "move them to one device"
                )
        if not any(map(is_device_array, arrays)):
            return np
        import cupy

        return cupy


@functools.lru_cache(maxsize=64)
def _numbered(label: str, count: int) -> tuple[str, ...]:
    return tuple(f"{label}[{index}]" for index in range(count))


def positions(structure: Any) -> range:
    """An argument's arrays follow one another."""
    if not isinstance(structure, Nest):
        return range(0) if structure is None else range(structure, structure + 1)
    return range(positions(structure.items[0]).start, positions(structure.items[-1]).stop)


def nested(structure: Any, arrays: Sequence[Any]) -> Any:
    """`arrays` in the form of an argument. None if they are all None."""
    if not isinstance(structure, Nest):
        return None if structure is None else arrays[structure]
    kind, items = structure
    if type(items) is range:
        found = arrays[items.start : items.stop]
    else:
        found = list(map(nested, items, itertools.repeat(arrays)))
    return None if found[0] is None else np.stack(found) if kind is np.ndarray else kind(found)


def aligned(op: str, what: str, structure: Any, value: Any, found: list[Any]) -> None:
    """Put the arrays of `value` at their positions in `found`. None stands for zeros anywhere."""
    if value is None or structure is None:
        return
    if not isinstance(structure, Nest):
        found[structure] = value
        return
    count = len(structure.items)
    is_stacked = getattr(value, "ndim", 0) > 0
    if not (is_stacked or isinstance(value, list | tuple)) or len(value) != count:
        raise ValueError(f"{op}: {what} must be a list or a stacked array of {count} entries")
    if isinstance(structure.items, range):
        found[structure.items.start : structure.items.stop] = list(value)
        return
    for index, item in enumerate(structure.items):
        aligned(op, f"{what}[{index}]", item, value[index], found)
