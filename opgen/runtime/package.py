"""Makes a generated package import each op only when it is first used."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

folders: list[str] = []
"""Of the generated packages that have been imported. A wheel's has compiled kernels too."""


class LazyPackage(types.ModuleType):
    __all__: list[str]
    _exports: dict[str, str]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("__all__", ()):
            raise AttributeError(f"{self.__name__} has no op named {name!r}")
        if name in self._exports:
            setattr(self, name, getattr(importlib.import_module(self._exports[name]), name))
        else:
            setattr(self, name, importlib.import_module(f"{self.__name__}.{name}"))
        return self.__dict__[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `elu` binds it here, where the op `elu` belongs.
        if isinstance(value, types.ModuleType) and name in self.__dict__.get("__all__", ()):
            value = getattr(value, value.__all__[0])
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.__all__})


def load_lazily(package: str, /, **exports: str) -> None:
    """Each name in `__all__` is an op in a module of that name, unless `exports` gives a module."""
    folders.extend(getattr(sys.modules[package], "__path__", ()))
    vars(sys.modules[package])["_exports"] = exports
    sys.modules[package].__class__ = LazyPackage
