"""Times one job on every contender, in interleaved rounds, and compares their results."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opgen.bench.contenders import CONTENDERS, OWN
from opgen.bench.job import Job, Unsupported
from opgen.bench.processes import Process
from opgen.bench.worker import SLOW_SECONDS

# Of a result's largest entry, by the dtype's width. These catch a wrong op, not a rounding error.
_TOLERANCE = {2: 5e-2, 4: 1e-3, 8: 1e-7}
_STANDARD_ERRORS = 7
_OUTRUN = 1.25


@dataclass
class Timing:
    form: str
    """opgen, built-in, formula or yardstick."""
    agrees: bool = True
    rounds: list[float] = field(default_factory=list)
    """Seconds per call."""

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def spread(self) -> float:
        """Half the range of the rounds, as a share of their median."""
        return (max(self.rounds) - min(self.rounds)) / 2 / self.median


@dataclass
class Race:
    own: str
    """The back end that is measured."""
    timings: dict[str, Timing] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.timings if CONTENDERS[name].is_peer]
        return min(peers, key=lambda name: self.timings[name].median, default=None)

    def is_settled(self, name: str) -> bool:
        """Whether a contender is so slow that more rounds would only take time."""
        rounds = self.timings[name].rounds
        if min(rounds, default=0) < SLOW_SECONDS:
            return False
        if not CONTENDERS[name].is_peer or len(rounds) < 2:
            return name == "numpy"
        return min(rounds) > _OUTRUN * self.timings[self.fastest_peer or name].median

    def speedup_over(self, name: str | None) -> float | None:
        if name not in self.timings or self.own not in self.timings:
            return None
        return self.timings[name].median / self.timings[self.own].median


def race(job: Job, processes: Mapping[str, Process], rounds: int) -> Race:
    result, reference = Race(OWN[job.case.device]), None
    for process in processes.values():
        process.send("prepare", job)
    for name, process in processes.items():
        try:
            ready = process.receive()
        except Unsupported as reason:
            result.skipped[name] = str(reason)
            continue
        reference = reference or ready.samples
        agrees = ready.samples is None or agree(job, reference, ready.samples)
        result.timings[name] = Timing(ready.form, agrees)
    for _ in range(rounds):
        for name, timing in list(result.timings.items()):
            if result.is_settled(name):
                continue
            try:
                timing.rounds.append(processes[name].ask("time"))
            except Unsupported as reason:
                result.skipped[name] = str(reason)
                del result.timings[name]
    for name in result.timings:
        processes[name].ask("release")
    return result


def agree(job: Job, reference: Any, samples: Sequence[Any]) -> bool:
    if [array.shape for array in reference] != [array.shape for array in samples]:
        return False
    tolerance = _TOLERANCE[job.cotangents[0].entries.dtype.itemsize]
    for ours, theirs in zip(reference, samples, strict=True):
        allowed = tolerance * np.abs(ours[np.isfinite(ours)]).max(initial=0)
        # A result that is 0 in theory is all rounding error, of the size of the inputs'.
        allowed += tolerance * 1e-3
        if job.random:
            close = _alike_in_distribution(ours, theirs, tolerance)
        else:
            close = np.allclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True)
        if not close:
            return False
    return True


def _alike_in_distribution(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Each contender has its own generator, so only the mean and the mean size can be compared."""
    if ours.size < 64:
        return bool(np.isfinite(ours).all() == np.isfinite(theirs).all())
    return all(
        abs((a - b).mean())
        <= _STANDARD_ERRORS * (a - b).std() / np.sqrt(a.size) + tolerance * np.abs(a).mean()
        for a, b in [(ours, theirs), (np.abs(ours), np.abs(theirs))]
    )
