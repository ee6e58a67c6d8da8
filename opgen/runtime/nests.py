"""Nested lists and tuples of arrays. Dynamo traces this file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def leaves(values: Iterable[Any]) -> list[Any]:
    """The entries of nested lists and tuples."""
    found = []
    for value in values:
        found += leaves(value) if isinstance(value, (list, tuple)) else [value]
    return found


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Nested lists and tuples, with `function` applied to each entry that is not None."""
    if isinstance(value, list | tuple):
        kind = list if isinstance(value, list) else tuple
        return kind(mapped(function, item) for item in value)
    return None if value is None else function(value)
