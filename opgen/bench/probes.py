"""What a new process measures of itself."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from opgen.bench import with_opgen
from opgen.bench.job import Job, Unsupported

_CALLS = 3


class FirstCall(NamedTuple):
    """Seconds, from a process that has imported the op."""

    value: float
    gradients: float
    """For the first call that also asks for gradients, which comes after it."""


class Memory(NamedTuple):
    """Resident bytes, beyond those that the process had with its inputs."""

    peak: int
    kept: int
    """Once the results have been freed."""


def first_call(job: Job) -> FirstCall:
    op, times = with_opgen.load(job), []
    for order in (0, max(job.case.order, 1)):
        step = with_opgen.prepare(job._replace(case=job.case._replace(order=order)), op).step
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return FirstCall(*times)


def memory(job: Job) -> Memory:
    step = with_opgen.prepare(job).step
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _resident("VmRSS")
    for _ in range(_CALLS):
        step()
    return Memory(_resident("VmHWM") - before, _resident("VmRSS") - before)


def _resident(field: str) -> int:
    try:
        lines = Path("/proc/self/status").read_text().splitlines()
    except OSError:
        raise Unsupported("memory is measured on Linux only") from None
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))
