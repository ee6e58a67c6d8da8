"""The op of a spec that was written here. It is compiled once, and then kept on disk."""

from __future__ import annotations

import functools
from typing import Any

from opgen.runtime import hooks
from opgen.runtime.derived import run_cached


@functools.cache
def compiled(spec: str) -> Any:
    """`spec` holds one op, and starts with its name."""
    return run_cached(spec.partition(":")[0], spec, lambda: hooks.compiler().source_of(spec))
