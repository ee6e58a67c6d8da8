"""The three things that can be measured of a job, each giving a row of results."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opgen.bench import costs, processes, results
from opgen.bench.contenders import OWN
from opgen.bench.job import Job, Unsupported
from opgen.bench.rounds import race


class Measure(NamedTuple):
    run: Callable[[Job], results.Row]
    versions: Mapping[str, str] = {}
    """Of each contender that runs."""
    skipped: Mapping[str, str] = {}
    hardware: str = ""


@contextlib.contextmanager
def speed(
    peers: Sequence[str],
    threads: int,
    rounds: int,
    device: str = "cpu",
) -> Iterator[Measure]:
    names = list(dict.fromkeys([OWN[device], *peers]))
    with processes.started(names, threads, device) as (running, skipped):
        hardware = results.processor()
        if device == "cuda":
            if OWN[device] in skipped:
                raise Unsupported(skipped[OWN[device]])
            hardware = running[OWN[device]].ask("device_name")
        versions = {name: process.version for name, process in running.items()}
        yield Measure(
            lambda job: results.race_row(job, race(job, running, rounds)),
            versions,
            skipped,
            hardware,
        )


@contextlib.contextmanager
def first_call(threads: int, rounds: int) -> Iterator[Measure]:
    yield Measure(
        lambda job: results.first_call_row(job, costs.first_calls(job, threads, rounds)),
        hardware=results.processor(),
    )


@contextlib.contextmanager
def memory(threads: int) -> Iterator[Measure]:
    yield Measure(
        lambda job: results.memory_row(job, costs.peaks(job, threads)), hardware=results.processor()
    )
