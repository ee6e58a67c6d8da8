"""Runs ops on the arrays of other frameworks. `handover` finds the adapter for a call.

An adapter (`torch`, `jax`, `autograd`, `dask`) holds only what is particular to its framework.
PyTorch's has helpers, whose names start with `torch_`.
`adapter` is what they do alike with a call. `tasks` describes one run of one of an op's programs,
and `rules` differentiates such a run into others. `operators` runs a program on a framework's own
operators, and `lent` on GPU memory that it owns.
"""

from __future__ import annotations

import sys
from typing import Any

_ARRAY_TYPES = (
    ("jax", "jax", "Array"),
    ("autograd", "autograd.tracer", "Box"),
    ("dask", "dask.array", "Array"),
)


def framework_of(value: Any) -> str | None:
    # Dynamo would walk `sys.modules`, and fail if an import changed it meanwhile.
    if hasattr(type(value), "__torch_dispatch__"):
        return "torch"
    for name, module, kind in _ARRAY_TYPES:
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], kind, ())):
            return name
    return None
