"""Runs source that the compiler makes on first use, and keeps it on disk for later processes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opgen.runtime.extra import run_module
from opgen.runtime.fingerprint import fingerprint
from opgen.runtime.native import cache


def run_cached(name: str, key: Any, generate: Callable[[], str]) -> Any:
    """Run the module that `generate` gives. The `repr` of `key` must determine its source."""

    def produce(path: Path) -> None:
        path.write_bytes(generate().encode())

    source = None
    if os.name == "posix":
        with contextlib.suppress(OSError):
            path = cache.cached_file([fingerprint(), name, repr(key)], ".py", produce)
            source = path.read_bytes().decode()
    return run_module(name, source or generate())
