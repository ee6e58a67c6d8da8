"""What a new process measures of itself."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from opgen.bench import with_opgen
from opgen.bench.job import Job, Unsupported
from opgen.runtime.extra import run_module

_CALLS = 3


def first_call(job: Job) -> dict[str, float]:
    """Seconds, once the op is imported: for the value, and then for it and the gradients."""
    op, times = run_module(job.name, job.source), {}
    for part, order in {"value": 0, "gradients": max(job.case.order, 1)}.items():
        step = with_opgen.prepare(job._replace(case=job.case._replace(order=order)), op).step
        started = time.perf_counter()
        step()
        times[part] = time.perf_counter() - started
    return times


def memory(job: Job) -> dict[str, int]:
    """Resident bytes beyond the inputs: at the peak, and once the results have been freed."""
    step = with_opgen.prepare(job).step
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _resident("VmRSS")
    for _ in range(_CALLS):
        step()
    return {"peak": _resident("VmHWM") - before, "kept": _resident("VmRSS") - before}


def _resident(field: str) -> int:
    try:
        lines = Path("/proc/self/status").read_text().splitlines()
    except OSError:
        raise Unsupported("memory is measured on Linux only") from None
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))
