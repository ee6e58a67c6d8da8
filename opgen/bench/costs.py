"""Measures an op's first call and its peak memory, each in a new process."""

from __future__ import annotations

import tempfile
from typing import Any, NamedTuple

from opgen.bench.job import Job
from opgen.bench.probes import FirstCall, Memory
from opgen.bench.processes import Process

POOL_MB = 100
"""A limit that the freed outputs of the default sizes exceed, so that it is put to the test."""


class FirstCalls(NamedTuple):
    cold: list[FirstCall]
    """With an empty kernel cache."""
    warm: list[FirstCall]


class Peaks(NamedTuple):
    results: int
    """Bytes of the outputs and gradients."""
    unpooled: Memory
    pooled: Memory
    pool_limit: int


def first_calls(job: Job, threads: int, rounds: int) -> FirstCalls:
    found = FirstCalls([], [])
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, so a first run writes some.
        bytecode = {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        _ask_once("first_call", job, threads, bytecode)
        for number in range(rounds):
            environment = bytecode | {"OPGEN_CACHE_DIR": f"{folder}/{number}"}
            for times in found:
                times.append(_ask_once("first_call", job, threads, environment))
    return found


def peaks(job: Job, threads: int) -> Peaks:
    unpooled, pooled = (
        _ask_once("memory", job, threads, {"OPGEN_POOL_MB": str(limit)}) for limit in (0, POOL_MB)
    )
    return Peaks(job.result_bytes, unpooled, pooled, POOL_MB * 2**20)


def _ask_once(method: str, job: Job, threads: int, environment: dict[str, str]) -> Any:
    process = Process("native", threads, environment=environment)
    try:
        return process.ask(method, job)
    finally:
        process.close()
