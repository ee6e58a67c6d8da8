"""Reads compiled CUDA kernels for what would make them slow on a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from opgen.runtime.cuda.loops import Access, Pass
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.cuda.source import kernel_source
from opgen.runtime.cuda.tiling import pack_width
from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage
from opgen.testing import cuda_nvrtc

_WIDE = r"\b{}\.global(?:\.nc)?\.(?:v4\.[fub]32|v2\.[fub]64)\b"
_SHORTEST_AUDITED_RUN = 64
# CUDA reduces a huge angle in float64 and on the stack, in a branch that other angles do not take.
_TRIGONOMETRY = re.compile(r"\bog_(sin|cos|tan)\(")
# A formula that the stabiliser widened, or a function that has no accurate form in float32.
_ASKS_FOR_FLOAT64 = re.compile(r"\bdouble\b|\bog_polygamma\(|\bOG_SPECIAL\(")


def faults(launches: Sequence[Launch]) -> list[str]:
    """What is amiss in the kernels for `launches`, whose arrays are contiguous and aligned."""
    compiled, found = cuda_nvrtc.inspect(launches), []
    for launch in launches:
        for loop in schedule(launch).passes:
            ptx, log = compiled.of_kernel(kernel_source(launch, loop).name)
            written = ", ".join(write.name for write in loop.writes)
            own = (*_narrow_moves(loop, ptx), *_waste(launch, loop, ptx, log))
            found += [f"the kernel for {written} {fault}" for fault in own]
    return list(dict.fromkeys(found))


def _narrow_moves(loop: Pass, ptx: str) -> Iterator[str]:
    """Only rows of whole packs that lie along memory can move 128 bits at a time."""
    *outer, length = loop.kept + loop.reduced or (0,)
    if length < _SHORTEST_AUDITED_RUN or (outer and length % pack_width(loop)):
        return
    moving = [a for a in loop.accesses if not a.drawn and not a.per_row]
    if any(a.step and not a.is_packed for a in moving):
        return
    for verb, instruction, accesses in (("loads", "ld", loop.reads), ("stores", "st", loop.writes)):
        arrays = sum(a in moving and _is_a_run_of_floats(a) for a in accesses)
        if (wide := len(re.findall(_WIDE.format(instruction), ptx))) < arrays:
            yield f"has {wide} 128-bit {verb} for {arrays} arrays"


def _is_a_run_of_floats(access: Access) -> bool:
    return access.dtype.kind not in "biu" and access.is_packed


def _waste(launch: Launch, loop: Pass, ptx: str, log: str) -> Iterator[str]:
    bodies = "".join(stage.source for stage in loop.stages if isinstance(stage, Stage))
    angles = bool(_TRIGONOMETRY.search(bodies))
    sizes = {what: int(n) for n, what in re.findall(r"(\d+) bytes (stack frame|spill stores)", log)}
    if sizes["spill stores"]:
        yield f"spills {sizes['spill stores']} bytes"
    elif sizes["stack frame"] and not angles and not _ASKS_FOR_FLOAT64.search(bodies):
        yield f"keeps {sizes['stack frame']} bytes in local memory"
    dtypes = [launch.compute, *(access.dtype for access in loop.accesses)]
    if ".f64" in ptx and not (np.float64 in dtypes or angles or _ASKS_FOR_FLOAT64.search(bodies)):
        yield "computes in float64"
    if re.search(r"\b(atom|red)\.", ptx):
        yield "uses atomics"
