"""A spec that is given as Python's own containers, as YAML text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml


def as_yaml(spec: Mapping[str, Any]) -> str:
    return yaml.safe_dump(_plain(spec), sort_keys=False, allow_unicode=True, width=2**30)


def _plain(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {_plain(key): _plain(value) for key, value in item.items()}
    if isinstance(item, np.ndarray | np.generic):
        return _plain(item.tolist())
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if item in (float, int, bool):
        return item.__name__
    if isinstance(item, float) and not np.isfinite(item):
        return repr(item)
    if not isinstance(item, str | int | float | None):
        raise TypeError(f"opgen.compile: a spec cannot hold a {type(item).__name__}")
    return item
