"""Runs source that the compiler makes on first use, and keeps it on disk for later processes."""

from __future__ import annotations

import contextlib
import hashlib
import linecache
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opgen.runtime import extra
from opgen.runtime.fingerprint import fingerprint
from opgen.runtime.native import cache


def run_module(name: str, source: str) -> Any:
    """What the module exports. Its source stays available to tracebacks and `inspect`.

    The text of its extra file follows a page break.
    """
    source, _, rest = source.partition(extra.PAGE_BREAK)
    filename = f"<opgen {name} {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": "opgen.compiler", extra.TEXT: rest}
    exec(compile(source, filename, "exec"), namespace)
    return namespace[namespace["__all__"][0]]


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
