"""Arrays in nested lists, as a flat mapping from labels such as `ws[1][3]`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


def name_of(label: str) -> str:
    """The argument or output that an array belongs to."""
    return label.partition("[")[0]


def labelled(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """Each array of `values`. None has none."""
    found: dict[str, Any] = {}
    for name, value in zip(names, values, strict=True):
        if isinstance(value, list | tuple):
            found |= labelled([f"{name}[{index}]" for index in range(len(value))], value)
        elif value is not None:
            found[name] = value
    return found


def flattened(value: Any) -> list[Any]:
    return list(labelled([""], [value]).values())


def nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `labelled`, by name. The entries of each list must come in order."""
    found: dict[str, Any] = {}
    for label, array in arrays.items():
        name, *places = label.replace("]", "").split("[")
        if not places:
            found[name] = array
            continue
        items = found.setdefault(name, [])
        for place in map(int, places[:-1]):
            items += [[]] * (place == len(items))
            items = items[place]
        items.append(array)
    return found
