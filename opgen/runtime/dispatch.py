"""Chooses the back end of a call."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from opgen.runtime import engines
from opgen.runtime.arguments import DType
from opgen.runtime.config import Settings, chosen_backend, thread_count
from opgen.runtime.engines import Target

_reasons_given: set[str] = set()


def target_for(
    op: str, settings: Settings, xp: Any, compute: DType, *, fully: bool = True
) -> Target | None:
    """None stands for the NumPy back end. `fully` is that of `engines.load`."""
    if xp is not np:
        return Target(engines.load("cupy"), xp, 1)
    name = chosen_backend(settings)
    if name == "cupy":
        engines.load(name)
        raise TypeError(f"{op}: the cupy back end takes CuPy arrays; use `cupy.asarray` first")
    if name == "numpy" or (compute.kind == "c" and name in (None, "native")):
        return None
    try:
        return Target(engines.load(name or "native", fully=fully), xp, thread_count(settings))
    except engines.BackendUnavailable as error:
        if name is not None:
            raise
        warn_of_numpy(error)
        return None


def warn_of_numpy(error: Exception, op: str = "") -> None:
    """Once for each reason why the default back end could not be used."""
    if (reason := str(error)) not in _reasons_given:
        _reasons_given.add(reason)
        scope = f" for a kernel of {op}, and for any other with this cause" if op else ""
        warnings.warn(f"opgen is using its slower NumPy back end{scope}: {reason}", stacklevel=3)
