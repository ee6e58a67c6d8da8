"""What a function can reach besides its arguments, and whether that has changed since a trace."""

from __future__ import annotations

import dis
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opgen.python.trace import is_library
from opgen.runtime.op import Op
from opgen.runtime.package import LazyPackage

_IMPURE_BUILTINS = ("open", "input", "eval", "exec", "globals", "vars", "__import__")
_PLAIN = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, np.ufunc, range)
_MISSING = object()


def is_fixed(value: Any) -> bool:
    """Whether it means the same for as long as it is the same object."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_fixed, value))
    if isinstance(value, (*_PLAIN, Op, LazyPackage)) or str(type(value)) == "<class 'torch.dtype'>":
        return True
    if isinstance(value, types.ModuleType):
        module = value.__name__
    elif hasattr(value, "__name__") and isinstance(
        getattr(value, "__self__", None), types.ModuleType | None
    ):
        module = getattr(value, "__module__", None) or ""
    else:
        return False
    return is_library(module) and "random" not in module


class Surroundings:
    """Those of a function, and of the helpers that it names."""

    def __init__(self, function: Any) -> None:
        self.libraries: set[str] = set()
        self._is_watched = True
        """False if it reaches what can change unseen, such as an array or an object."""
        self._seen: list[tuple[Callable[[], Any], Any]] = []
        self._visited: set[int] = set()
        self._visit(function)

    def is_unchanged(self) -> bool:
        return self._is_watched and all(read() is value for read, value in self._seen)

    def _watch(self, read: Callable[[], Any]) -> None:
        self._seen.append((read, value := read()))
        if value is not _MISSING:
            self._visit(value)

    def _visit(self, value: Any) -> None:
        value = getattr(value, "undecorated", value) if callable(value) else value
        if is_fixed(value):
            is_module = isinstance(value, types.ModuleType)
            module = value.__name__ if is_module else getattr(value, "__module__", "")
            self.libraries.add(str(module).partition(".")[0])
        elif type(value) is types.SimpleNamespace and all(map(is_fixed, vars(value).values())):
            for name in vars(value):  # As from `opgen.compile`.
                self._watch(partial(getattr, value, name, _MISSING))
        elif not isinstance(value, types.FunctionType) or set(vars(value)) - {"__wrapped__"}:
            self._is_watched = False
        elif id(value) not in self._visited:
            self._visited.add(id(value))
            self._visit_function(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._visit(default)
        for cell in function.__closure__ or ():
            self._watch(partial(_contents, cell))
        steps = {(step.opname, str(step.argval)) for step in _instructions(function.__code__)}
        for operation, name in steps:
            if operation == "LOAD_GLOBAL":
                self._watch(partial(function.__globals__.get, name, _MISSING))
                self._is_watched &= name not in _IMPURE_BUILTINS
            elif operation == "IMPORT_NAME":
                self.libraries.add(name.partition(".")[0])
                self._is_watched &= is_library(name) and "random" not in name
            elif operation.startswith(("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")):
                self._is_watched &= not name.startswith(("rand", "load", "is_grad", "get_"))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
