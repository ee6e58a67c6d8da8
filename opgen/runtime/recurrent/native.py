"""Compiles the C of scans, and runs it on several threads."""

from __future__ import annotations

import array
import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opgen.runtime.arguments import DType
from opgen.runtime.cuda.headers import template
from opgen.runtime.native import cache
from opgen.runtime.native.toolchain import Toolchain
from opgen.runtime.steps import Target

ARRAY_HEAD = object.__basicsize__
"""The bytes from an array's `id` to its fields, the first of which is its data's address."""
_word_at = ctypes.c_size_t.from_address


@functools.cache
def _toolchain() -> Toolchain:
    return Toolchain()


@functools.cache
def _library(source: str, options: tuple[str, ...] = ()) -> ctypes.CDLL:
    def produce(path: Path) -> None:
        path.with_suffix(".c").write_text(source, encoding="utf-8")
        _toolchain().compile(path.with_suffix(".c"), path, options)

    return ctypes.CDLL(str(cache.cached_file([_toolchain().key, *options, source], ".so", produce)))


def c_type(dtype: DType) -> str:
    return "double" if dtype.itemsize == 8 else "float"


def kernels(source: str, dtype: DType) -> ctypes.CDLL:
    """`source` may use the math library, the macros of rows.h, and `T`."""
    headers = template("scan/call.h") + template("scan/rows.h")
    return _library(f'#include "kernel.h"\n{headers}#define T {c_type(dtype)}\n{source}')


@functools.cache
def driver(dtype: DType) -> ctypes.CDLL:
    files = (template(f"scan/{name}") for name in ("call.h", "products.h", "driver.c"))
    # Like BLAS, and unlike a kernel, a product may fuse its multiplications and additions.
    return _library(f"#define T {c_type(dtype)}\n{''.join(files)}", ("-ffp-contract=fast",))


@functools.cache
def function_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def address(values: Any) -> int:
    """What NumPy's `PyArray_DATA` reads. `values.ctypes.data` takes five times as long."""
    return _word_at(id(values) + ARRAY_HEAD).value


def run(function: Any, target: Target, words: Sequence[int]) -> None:
    """Call `function` with a structure that holds the `team` of call.h, and then `words`."""
    engine: Any = target.engine
    request = array.array("q", [engine.launcher.run_tasks, target.threads, *words])
    function(ctypes.c_void_p(request.buffer_info()[0]))


def multiply(a: Any, b: Any, result: Any, target: Target) -> None:
    """`result = a @ b`, for matrices that are aligned and not empty."""
    run(driver(result.dtype).og_matmul, target, [id(m) + ARRAY_HEAD for m in (a, b, result)])
