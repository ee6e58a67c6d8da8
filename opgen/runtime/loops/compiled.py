"""Compiles the C of time loops, and runs it on several threads."""

from __future__ import annotations

import array
import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from opgen.runtime import engines
from opgen.runtime.arguments import DType
from opgen.runtime.engines import Target
from opgen.runtime.folders import template
from opgen.runtime.native.pieces import LAUNCHER, Piece
from opgen.runtime.native.routines import c_type

ARRAY_HEAD = object.__basicsize__
"""The bytes from an array's `id` to its fields, the first of which is its data's address."""


def _loaded(*pieces: Piece) -> ctypes.CDLL:
    """The first of `pieces`. Those that need compiling are compiled side by side."""
    engine: Any = engines.load("native")
    engine.store.load([LAUNCHER, *pieces])
    return engine.store.loaded[pieces[0]]


@functools.lru_cache(maxsize=256)
def _kernels(source: str, dtype: DType) -> Piece:
    headers = "".join(template(f"scan/{name}") for name in ("call.h", "visit.h", "loop.h"))
    return Piece(
        f'#include "kernel.h"\n#define T {c_type(dtype.name)}\n{headers}{source}', "library"
    )


@functools.cache
def _driver(dtype: DType, has_products: bool) -> Piece:
    own = ("products.h", "idle.h", "stretches.c") if has_products else ("tiles.c",)
    files = (template(f"scan/{name}") for name in ("call.h", "visit.h", "driver.h", *own))
    # Like BLAS, and unlike a kernel, a product may fuse its multiplications and additions.
    # Its vectors are written out, so -O3 would only take longer.
    options = ("-ffp-contract=fast", "-O2")
    return Piece(f"#define T {c_type(dtype.name)}\n{''.join(files)}", "library", options)


def time_loop(source: str, dtype: DType, has_products: bool) -> tuple[ctypes.CDLL, Any]:
    """A loop's own functions, and the one that calls them. They are compiled side by side."""
    driver = _driver(dtype, has_products)
    return _loaded(_kernels(source, dtype), driver), _loaded(driver).og_run


@functools.cache
def function_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def run(function: Any, target: Target, words: Sequence[int]) -> None:
    """Call `function` with a structure that holds the `team` of call.h, and then `words`."""
    engine: Any = target.engine
    request = array.array("q", [engine.launcher.run_tasks, target.threads, *words])
    function(ctypes.c_void_p(request.buffer_info()[0]))
