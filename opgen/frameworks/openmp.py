"""Runs the native kernels on a framework's OpenMP threads.

Those spin for milliseconds after each of its operators, on the cores that ours would need.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any

from opgen.runtime import engines
from opgen.runtime.config import Settings, chosen_backend

_FUNCTIONS = ("GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num")


@functools.cache
def switch(library: str, settings: Settings) -> Callable[[bool], object]:
    """Turns on or off, for one thread, the runtime that a loaded library is linked to, if any."""
    if chosen_backend(settings) in (None, "native"):
        with contextlib.suppress(OSError, AttributeError, engines.BackendUnavailable):
            functions = [getattr(ctypes.CDLL(library), name) for name in _FUNCTIONS]
            engine: Any = engines.load("native")
            addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
            engine.launcher.share_threads(*addresses)
            return engine.launcher.set_in_framework
    return lambda _: None
