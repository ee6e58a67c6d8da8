"""Registers the upper layers with the runtime. None is loaded until the runtime asks for it."""

from __future__ import annotations

from types import ModuleType

from opgen.frameworks import handover
from opgen.runtime import hooks


def register() -> None:
    hooks.adapter_for = handover.adapter_for
    hooks.is_being_compiled = handover.is_being_compiled
    hooks.torch_module = handover.torch_module
    hooks.compiler = _compiler


def _compiler() -> ModuleType:
    from opgen import compiler

    return compiler
