"""Hands a call over to the framework whose arrays it got. Each adapter is imported on first use.

An adapter (`torch`, `jax`, `autograd`, `dask`) holds only what is particular to its framework.
PyTorch's has helpers, whose names start with `torch_`.
`adapter` is what they do alike with a call. `tasks` describes one run of one of an op's programs,
and `rules` differentiates such a run into others. `operators` runs a program on a framework's own
operators, and `lent` on GPU memory that it owns. `stepped` serves scans and ops with products.

Dynamo traces this file, so it uses import statements, and remembers nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_ARRAY_TYPES = (
    ("jax", "jax", "Array"),
    ("autograd", "autograd.tracer", "Box"),
    ("dask", "dask.array", "Array"),
)
_PLAIN = (np.ndarray, float, int, type(None))


def framework_of(value: Any) -> str | None:
    # Dynamo would walk `sys.modules`, and fail if an import changed it meanwhile.
    if hasattr(type(value), "__torch_dispatch__"):
        return "torch"
    for name, module, kind in _ARRAY_TYPES:
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], kind, ())):
            return name
    return None


def adapter_for(op: str, values: Iterable[Any]) -> Any:
    """The adapter of the first of `values` that belongs to a framework, or None."""
    for value in values:
        kind = type(value)
        if kind in _PLAIN or hasattr(kind, "__opgen_op__"):
            continue
        if (name := framework_of(value)) is not None:
            return _load(op, name)
        if hasattr(kind, "todense"):
            raise TypeError(f"{op}: got a sparse array; make it dense first, with `.todense()`")
    return None


def is_being_compiled(values: Iterable[Any]) -> bool:
    """Whether Dynamo is tracing a call on these."""
    if not any(hasattr(type(value), "__torch_dispatch__") for value in values):
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


def torch_module(op: Any, arguments: dict[str, Any]) -> Any:
    _load(op.__name__, "torch")
    from opgen.frameworks.torch_layer import OpModule

    return OpModule(op, arguments)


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


def _load(op: str, name: str) -> Any:
    adapter: Any
    try:
        if name == "torch":
            from opgen.frameworks.torch import adapter
        elif name == "jax":
            from opgen.frameworks.jax import adapter
        elif name == "autograd":
            from opgen.frameworks.autograd import adapter
        else:
            from opgen.frameworks.dask import adapter
    except ImportError as error:
        raise ImportError(
            f"{op}: {name} arrays need opgen's `{name}` extra ({error}); "
            f"run `pip install '.[{name}]'` in opgen's folder"
        ) from error
    return adapter
