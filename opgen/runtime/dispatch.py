"""Chooses the back end of a call."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from opgen.runtime import engines
from opgen.runtime.arguments import DType
from opgen.runtime.config import Settings, chosen_backend, thread_count
from opgen.runtime.steps import Target

_native_is_missing = False


def target_for(op: str, settings: Settings, xp: Any, compute: DType) -> Target | None:
    """None stands for the NumPy back end."""
    global _native_is_missing
    if xp is not np:
        return Target(engines.load("cupy"), xp, 1)
    name = chosen_backend(settings)
    if name == "cupy":
        engines.load(name)
        raise TypeError(f"{op}: the cupy back end takes CuPy arrays; use `cupy.asarray` first")
    if name == "numpy" or (compute.kind == "c" and name in (None, "native")):
        return None
    if name is None and _native_is_missing:
        return None
    try:
        return Target(engines.load(name or "native"), xp, thread_count(settings))
    except engines.BackendUnavailable as error:
        if name is not None:
            raise
        _native_is_missing = True
        warnings.warn(f"opgen is using its slower NumPy back end: {error}", stacklevel=2)
        return None
