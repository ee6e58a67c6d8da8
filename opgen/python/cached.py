"""The op of a spec that was written here. It is compiled once, and then kept on disk."""

from __future__ import annotations

import functools
from typing import Any

from opgen.runtime import hooks
from opgen.runtime.derived import run_cached


@functools.cache
def compiled(spec: str) -> Any:
    """`spec` starts with the op's name. Any other ops in it are its callees."""
    return run_cached(spec.partition(":")[0], spec, lambda: hooks.compiler().source_of(spec))
