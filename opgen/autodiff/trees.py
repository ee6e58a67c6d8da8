"""Nested lists, tuples and dicts of arrays. None is an empty tree."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any


def map_tree(function: Callable[..., Any], path: str, tree: Any, *others: Any) -> Any:
    """A tree like `tree`, of `function(path, leaf, *other leaves)`. `path` names it in errors."""
    if tree is not None and not isinstance(tree, dict | list | tuple):
        return function(path, tree, *others)
    for other in others:
        if _outline(other) != _outline(tree):
            raise ValueError(f"{path} must be {_outline(tree)}, but is {_outline(other)}")
    if tree is None:
        return None
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    items = [map_tree(function, f"{path}[{k!r}]", tree[k], *(o[k] for o in others)) for k in keys]
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        mapped.update(zip(keys, items, strict=True))
        return mapped
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def _outline(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {', '.join(sorted(map(repr, tree)))}"
    if isinstance(tree, list | tuple):
        return f"a list or tuple of length {len(tree)}"
    return "None" if tree is None else "an array"
