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
        if {"train", "training"} & set(arguments) - {p.name for p in op.record.signature.params}:
            raise TypeError(f"{op.__name__}.module: its mode is set by `.train()` and `.eval()`")
        self._op = op
        self._has_own_train = any(param.name == "train" for param in op.record.signature.params)
        self._tensors = [name for name, x in arguments.items() if isinstance(x, torch.Tensor)]
        self._others = {name: x for name, x in arguments.items() if name not in self._tensors}
        for name in self._tensors:
            is_learnt = isinstance(arguments[name], torch.nn.Parameter)
            (self.register_parameter if is_learnt else self.register_buffer)(name, arguments[name])

    def forward(self, *inputs: Any, **arguments: Any) -> Any:
        arguments = self._others | {name: getattr(self, name) for name in self._tensors} | arguments
        if self.training:
            return self._op(*inputs, **arguments)
        if self._has_own_train:
            arguments["train"] = False
        return type(self._op).__call__(InMode(self._op, False), *inputs, **arguments)

    def extra_repr(self) -> str:
        given = [f"{name}={value!r}" for name, value in self._others.items()]
        return ", ".join([self._op.__name__, *self._tensors, *given])
