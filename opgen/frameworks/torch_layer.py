"""An op as a layer of a PyTorch model."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from opgen.runtime.modes import InMode


class OpModule(torch.nn.Module):
    def __init__(self, op: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        try:
            inspect.signature(op).bind_partial(**arguments)
        except TypeError as error:
            raise TypeError(f"{op.__name__}.module: {error}") from None
        # A decorated function has no record, and no modes.
        record = getattr(op, "record", None)
        own = {param.name for param in record.signature.params} if record else set(arguments)
        if {"train", "training"} & set(arguments) - own:
            raise TypeError(f"{op.__name__}.module: its mode is set by `.train()` and `.eval()`")
        self._op, self._has_modes, self._has_own_train = op, record is not None, "train" in own
        self._tensors = [name for name, x in arguments.items() if isinstance(x, torch.Tensor)]
        self._others = {name: x for name, x in arguments.items() if name not in self._tensors}
        for name in self._tensors:
            is_learnt = isinstance(arguments[name], torch.nn.Parameter)
            (self.register_parameter if is_learnt else self.register_buffer)(name, arguments[name])

    def forward(self, *inputs: Any, **arguments: Any) -> Any:
        arguments = self._others | {name: getattr(self, name) for name in self._tensors} | arguments
        if self.training or not self._has_modes:
            return self._op(*inputs, **arguments)
        if self._has_own_train:
            arguments["train"] = False
        return type(self._op).__call__(InMode(self._op, False), *inputs, **arguments)

    def extra_repr(self) -> str:
        given = [f"{name}={value!r}" for name, value in self._others.items()]
        return ", ".join([self._op.__name__, *self._tensors, *given])
