"""Where opgen's data lies. A checkout keeps it beside the `opgen` folder, and a wheel inside."""

from __future__ import annotations

import importlib
from pathlib import Path


def folder_of(package: str) -> Path:
    return Path(importlib.import_module(package).__path__[0])
