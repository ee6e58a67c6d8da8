"""Reads compiled CUDA kernels for what would make them slow on a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from opgen.runtime.cuda.instances import instance_of
from opgen.runtime.cuda.loops import Pass
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage
from opgen.testing import cuda_nvrtc

_WIDE = r"\b{}\.global(?:\.nc)?\.(?:v4\.[fub]32|v2\.[fub]64)\b"
_SHORTEST_AUDITED_RUN = 64
# CUDA reduces a huge angle in float64 and on the stack, in a branch that other angles do not take.
_TRIGONOMETRY = {"sin", "cos", "tan"}
# These have no accurate form in float32.
_IN_FLOAT64 = {"polygamma", "special"}


def faults(launches: Sequence[Launch]) -> list[str]:
    """What is amiss in the kernels for `launches`, whose arrays are contiguous and aligned."""
    compiled, found = cuda_nvrtc.inspect(launches), []
    for launch in launches:
        for loop in schedule(launch).passes:
            ptx, log = compiled[instance_of(loop)]
            written = ", ".join(a.name for a in loop.accesses if a.role not in ("read", "drawn"))
            own = (*_narrow_moves(loop, ptx), *_waste(loop, ptx, log))
            found += [f"the kernel for {written} {fault}" for fault in own]
    return list(dict.fromkeys(found))


def _narrow_moves(loop: Pass, ptx: str) -> Iterator[str]:
    """Only rows of whole packs that lie along memory can move 128 bits at a time."""
    axis = len(loop.kept) - 1 if loop.sideways else -1
    shape = loop.kept + loop.reduced or (0,)
    moving = [(access, access.strides[axis]) for access in loop.accesses if access.moves]
    floats = [access for access, step in moving if step and access.dtype.kind not in "biu"]
    if shape[axis] < _SHORTEST_AUDITED_RUN or any(
        s not in (0, a.dtype.itemsize) for a, s in moving
    ):
        return
    if len(shape) > 1 and any(shape[axis] * access.dtype.itemsize % 16 for access in floats):
        return
    for verb, instruction, role in (("loads", "ld", "read"), ("stores", "st", "written")):
        arrays = sum(access.role == role for access in floats)
        if (wide := len(re.findall(_WIDE.format(instruction), ptx))) < arrays:
            yield f"has {wide} 128-bit {verb} for {arrays} arrays"


def _waste(loop: Pass, ptx: str, log: str) -> Iterator[str]:
    stages = [stage for stage in loop.kernel.stages if isinstance(stage, Stage)]
    calls = {call for stage in stages for call in stage.calls}
    is_widened = any(re.search(r"\bdouble\b", stage.function("")) for stage in stages)
    is_excused = is_widened or not calls.isdisjoint(_TRIGONOMETRY | _IN_FLOAT64)
    sizes = {what: int(n) for n, what in re.findall(r"(\d+) bytes (stack frame|spill stores)", log)}
    if sizes["spill stores"]:
        yield f"spills {sizes['spill stores']} bytes"
    elif sizes["stack frame"] and not is_excused:
        yield f"keeps {sizes['stack frame']} bytes in local memory"
    dtypes = [loop.types[0], *(access.dtype for access in loop.accesses)]
    if ".f64" in ptx and not (np.float64 in dtypes or is_excused):
        yield "computes in float64"
    if re.search(r"\b(atom|red)\.", ptx):
        yield "uses atomics"
