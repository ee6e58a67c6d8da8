"""Runs an `ArrayStep`, between the kernels of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime.arrays.host import HOST
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.arrays.rows import Rows
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import Frame, Place
from opgen.runtime.record import ArrayStep


def library_for(target: Target) -> ArrayLibrary:
    if target.engine.on_device and target.xp is np:
        return HOST  # An engine that takes NumPy's arrays to a device does so for kernels alone.
    # Each back end's modules are loaded only if it is used.
    if target.engine.on_device:
        from opgen.runtime.arrays.cuda import CudaArrays

        return CudaArrays(target.xp)
    from opgen.runtime.arrays.native import NativeArrays

    return NativeArrays(target)


def prepared(
    step: ArrayStep, frame: Frame, target: Target, reads: Sequence[Place], store: Place, kept: Any
) -> Run:
    """It takes the arrays read, then an array to write or None. What it allocates is in C order.

    The result varies over the frame less `kept`, and is summed from there to its place.
    """
    library, compute = library_for(target), frame.compute
    library.prepare(step.how, len(reads), compute)
    loop, whole = frame.without(step.over), frame.without(kept)
    operation = getattr(Rows(library, frame.op, loop, frame.resolve(step.axes), compute), step.how)
    summed = tuple(axis for axis, extent in enumerate(whole) if store.aligned[axis] != extent)
    total = Rows(library, frame.op, whole, summed, compute).sum

    def run(scalars: Any, *arrays: Any) -> tuple[Any]:
        *operands, out = arrays
        with np.errstate(all="ignore"):
            found = total(operation(*map(Place.align, reads, operands)))
            found = store.unaligned(found if store.dtype.kind == "c" else found.real)
            is_own = found.flags.c_contiguous and getattr(found.flags, "writeable", True)
            if out is None and is_own and found.dtype == store.dtype:
                return (found,)
            out = target.xp.empty(store.shape, store.dtype) if out is None else out
            out[...] = found
        return (out,)

    return run
