"""Runs the native kernels on a framework's OpenMP threads.

Those spin for milliseconds after each of its operators, on the cores that ours would need.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any

from opgen.runtime import engines
from opgen.runtime.config import Settings, chosen_backend

_FUNCTIONS = ("GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num")


@functools.cache
def share_threads(library: str, settings: Settings) -> None:
    """Use the runtime that a loaded library is linked to, if it has one."""
    if chosen_backend(settings) not in (None, "native"):
        return
    with contextlib.suppress(OSError, AttributeError, engines.BackendUnavailable):
        functions = [getattr(ctypes.CDLL(library), name) for name in _FUNCTIONS]
        engine: Any = engines.load("native")
        engine.launcher.share_threads(*(ctypes.cast(f, ctypes.c_void_p).value for f in functions))
