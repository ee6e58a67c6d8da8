"""NumPy, with running sums in C."""

from __future__ import annotations

import functools
from typing import Any

from opgen.runtime import layouts
from opgen.runtime.arguments import DType
from opgen.runtime.arrays import compiled
from opgen.runtime.arrays.host import HostArrays
from opgen.runtime.engines import Target
from opgen.runtime.folders import template


def _source(how: str, operands: int) -> str | None:
    if how in ("cumsum", "suffix_sum", "cummax"):
        kind = "MAXIMA" if how == "cummax" else "WEIGHED_SUMS" if operands > 1 else "SUMS"
        return f"#define KIND {kind}\n{template('arrays/running.h')}"
    return None


def _dense(array: Any) -> Any:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


class NativeArrays(HostArrays):
    def __init__(self, target: Target) -> None:
        self._target = target
        self._entry: Any = None

    def prepare(self, how: str, operands: int, dtype: DType) -> None:
        if source := _source(how, operands):
            self._entry = functools.partial(
                compiled.run, compiled.kernels(source, dtype).og_run, self._target
            )

    def running(self, how: str, terms: Any, level: Any = None) -> Any:
        terms, result = _dense(terms), layouts.empty(terms.shape, terms.dtype)
        arrays = (terms, terms if level is None else _dense(level), result)
        self._entry([*terms.shape, how == "suffix_sum", *map(compiled.address, arrays)])
        return result
