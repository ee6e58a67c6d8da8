"""The three things that can be measured of a job, each giving a row of results."""

from __future__ import annotations

import collections
import tempfile
from collections.abc import Mapping
from typing import Any

from opgen.bench.job import Job
from opgen.bench.processes import Process
from opgen.bench.results import Row
from opgen.bench.rounds import Timing, race

_POOL_MB = 100
"""A limit that the freed outputs of the default sizes exceed, so that it is put to the test."""


def speed(job: Job, processes: Mapping[str, Process], rounds: int) -> Row:
    found = race(job, processes, rounds)
    return _row(job, found.timings) | {
        "moved_bytes": job.moved_bytes,
        "skipped": found.skipped,
        "fastest_peer": found.fastest_peer,
        "speedup_over_peer": found.speedup_over(found.fastest_peer),
        "speedup_over_numpy": found.speedup_over("numpy"),
    }


def first_call(job: Job, threads: int, rounds: int) -> Row:
    """In new processes: cold with an empty kernel cache, and then warm."""
    timings = collections.defaultdict[str, Timing](lambda: Timing("opgen"))
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, so a first run writes some.
        bytecode = {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        _ask_once("first_call", job, threads, bytecode)
        for number in range(rounds):
            environment = bytecode | {"OPGEN_CACHE_DIR": f"{folder}/{number}"}
            for cache in ("cold", "warm"):
                for part, seconds in _ask_once("first_call", job, threads, environment).items():
                    timings[f"{cache} {part}"].rounds.append(seconds)
    return _row(job, timings)


def memory(job: Job, threads: int) -> Row:
    unpooled, pooled = (
        _ask_once("memory", job, threads, {"OPGEN_POOL_MB": str(limit)}) for limit in (0, _POOL_MB)
    )
    sizes = {"results": job.result_bytes, "peak with no pool": unpooled["peak"]}
    return _row(job, {}) | {"bytes": {**sizes, "pool limit": _POOL_MB * 2**20, **pooled}}


def _row(job: Job, timings: Mapping[str, Timing]) -> Row:
    plain = {n: {"median": t.median, "spread": t.spread, **vars(t)} for n, t in timings.items()}
    return {"op": job.name, **job.case._asdict(), "timings": plain, "skipped": {}}


def _ask_once(method: str, job: Job, threads: int, environment: dict[str, str]) -> Any:
    process = Process("native", threads, environment=environment)
    try:
        return process.ask(method, job)
    finally:
        process.close()
