"""Where opgen's data lies. A checkout keeps it beside the `opgen` folder, and a wheel inside."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from types import ModuleType

ROOT = __name__.removesuffix(".runtime.folders")
"""`opgen`, or the name of a standalone package's copy of it."""


def own_module(name: str) -> ModuleType:
    return importlib.import_module(ROOT + name.removeprefix("opgen"))


def folder_of(package: str) -> Path:
    return Path(own_module(package).__path__[0])


@functools.cache
def template(path: str) -> str:
    return (folder_of("opgen.templates") / path).read_text(encoding="utf-8")
