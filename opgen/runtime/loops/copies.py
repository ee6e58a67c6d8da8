"""Copies the arrays that a time loop cannot take as they are, or must give in another form.

NumPy would take one thread, and for a half type or a transpose longer than the loop itself.
"""

from __future__ import annotations

import functools
from typing import Any

from opgen.runtime.arguments import FLOAT32, DType, kind_of, promoted
from opgen.runtime.copier import COPY, copying
from opgen.runtime.engines import Run, Target
from opgen.runtime.planner import Layout, Operand, dense_strides, launch_of

_FEWEST_ENTRIES = 2**13


def copied(array: Any, dtype: DType, target: Target) -> Any:
    """In C order."""
    are_floats = kind_of(array.dtype) == kind_of(dtype) == "float"
    if array.size < _FEWEST_ENTRIES or not are_floats:
        return array.astype(dtype, order="C")
    run = _copier(Layout(array.dtype, array.shape, array.strides), dtype, target)
    return run((), array, None)[0]


@functools.lru_cache(maxsize=256)
def _copier(source: Layout, dtype: DType, target: Target) -> Run:
    shape, compute = source.shape, promoted([FLOAT32, source.dtype, dtype])
    strides = dense_strides(shape, dtype.itemsize)
    read = Operand("source", source, source.strides)
    write = Operand(COPY, Layout(dtype, shape, strides), strides)
    launch = launch_of(
        copying("source"), [read], [write], shape, (), range(len(shape)), {}, compute
    )
    return target.engine.prepare(launch._replace(threads=target.threads))
