"""Hands a call over to the framework whose arrays it got. Each adapter is imported on first use.

Dynamo traces this file, so it uses import statements, and remembers nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from opgen.frameworks import framework_of
from opgen.runtime import hooks

_PLAIN = (np.ndarray, float, int, type(None))


def adapter_for(op: str, values: Iterable[Any]) -> Any:
    """The adapter of the first of `values` that belongs to a framework, or None."""
    if hooks.tracers and threading.get_ident() in hooks.tracers:
        return hooks.tracers[threading.get_ident()]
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
