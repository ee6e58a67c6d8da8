"""An engine for NumPy arrays that copies them to CuPy's device, and runs its kernels there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime import engines
from opgen.runtime.arguments import is_array
from opgen.runtime.devices import byte_bounds
from opgen.runtime.engines import Run
from opgen.runtime.planner import Launch

_WIDEST_LOAD = 16


class HostEngine:
    on_device = True

    def __init__(self) -> None:
        self._engine = engines.load("cupy")
        self.precompile = self._engine.precompile

    def prepare(self, launch: Launch) -> Run:
        run_on_device = self._engine.prepare(launch)

        def run(scalars: Sequence[float], *arrays: Any) -> tuple[Any, ...]:
            results = run_on_device(scalars, *(sent(a) if is_array(a) else a for a in arrays))
            writes = zip(results, arrays[len(launch.reads) :], strict=True)
            return tuple(received(result, given) for result, given in writes)

        return run


def sent(array: Any) -> Any:
    """A CuPy array with the same entries, strides and alignment."""
    import cupy

    array = np.asarray(array)
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    memory = (
        cupy.cuda.alloc(high - low + low % _WIDEST_LOAD + (not array.size)) + low % _WIDEST_LOAD
    )
    memory.copy_from_host(low, high - low)
    return cupy.ndarray(array.shape, array.dtype, memory + (array.ctypes.data - low), array.strides)


def received(result: Any, given: Any) -> Any:
    """By way of bytes, which needs no kernel of CuPy's for each dtype and rank."""
    start, end = byte_bounds(result) if result.size else (result.data.ptr,) * 2
    before, memory = result.data.ptr - start, np.empty(end - start, np.uint8)
    (result.data - before).copy_to_host(memory.ctypes.data, memory.size)
    array = np.ndarray(
        result.shape, result.dtype, memory if result.size else None, before, result.strides
    )
    if given is None:
        return array
    given[...] = array
    return given
