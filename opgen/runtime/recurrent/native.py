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

# Starting a thread costs about as much as this many multiplications.
_WORK_PER_THREAD = 10_000_000
_WORD = ctypes.c_int64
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
    source = f"#define T {c_type(dtype)}\n{template('scan/call.h')}{template('scan/driver.c')}"
    # Like BLAS, and unlike a kernel, a product may fuse its multiplications and additions.
    library = _library(source, ("-pthread", "-ffp-contract=fast"))
    library.og_share.argtypes, library.og_share.restype = [_WORD] * 4, None
    library.og_pack.argtypes, library.og_pack.restype = [_WORD] * 6, None
    library.og_packed_size.argtypes, library.og_packed_size.restype = [_WORD] * 2, _WORD
    return library


@functools.cache
def function_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def address(values: Any) -> int:
    """What NumPy's `PyArray_DATA` reads. `values.ctypes.data` takes five times as long."""
    return _word_at(id(values) + object.__basicsize__).value


def useful_threads(threads: int, rows: int, work: int) -> int:
    return max(1, min(threads, rows, work // _WORK_PER_THREAD))


def share(dtype: DType, function: int, plan: Sequence[int], edges: Sequence[int]) -> None:
    """Call `function(plan, first, last)` for each range between `edges`, each on its own thread."""
    words = array.array("q", [*edges, *plan])
    start = words.buffer_info()[0]
    driver(dtype).og_share(function, start + len(edges) * words.itemsize, start, len(edges) - 1)


def multiply(a: Any, b: Any, result: Any, threads: int) -> None:
    """`result = a @ b`, for matrices that are aligned and not empty."""
    words = list(b.shape)
    for matrix in (a, b, result):
        words += [address(matrix), *matrix.strides]
    count = useful_threads(threads, len(a), len(a) * b.size)
    edges = [len(a) * part // count for part in range(count + 1)]
    function = function_address(driver(result.dtype), "og_whole_product")
    share(result.dtype, function, words, edges)
