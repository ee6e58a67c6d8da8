"""Contenders that do other work than the op, to show a limit of the machine or of Python."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from opgen.bench.job import Job, Prepared
from opgen.runtime.config import Settings, thread_count


def copy(job: Job) -> Prepared:
    """Reads and writes as many bytes in all as the op must, between arrays that exist already."""
    size = job.moved_bytes // 2
    if job.case.device == "cuda":
        import cupy

        source, target = cupy.ones(size, np.uint8), cupy.empty(size, np.uint8)
        on_device = functools.partial(target.data.copy_from_device_async, source.data, size)
        return Prepared(on_device, "yardstick", None, cupy.cuda.runtime.deviceSynchronize)

    threads = thread_count(Settings())
    sources, targets = (np.array_split(np.ones(size, np.uint8), threads) for _ in range(2))
    pool = ThreadPoolExecutor(threads)

    def step() -> None:
        others = pool.map(np.copyto, targets[1:], sources[1:])
        np.copyto(targets[0], sources[0])
        list(others)

    return Prepared(step, "yardstick", None)


def exponential(job: Job) -> Prepared:
    """`np.exp` of the first input: what one call of a ufunc costs."""
    first = job.viewed(job.stored_inputs())[0]
    return Prepared(functools.partial(np.exp, first), "yardstick", None)
