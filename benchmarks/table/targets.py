"""The speed targets, and whether the stored results meet them."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opgen.bench.job import Case
from opgen.bench.results import Row, seconds_text

Verdict = tuple[str, bool]
"""What was measured, and whether that meets the target."""


class Target(NamedTuple):
    work: str
    goal: str
    section: str
    judge: Callable[[Sequence[Row]], Verdict]


def median(row: Row, name: str) -> float:
    return row["timings"][name]["median"]


def time_over_copy(row: Row) -> float:
    return median(row, "cupy" if row["device"] == "cuda" else "native") / median(row, "copy")


def beyond_exp(row: Row) -> float:
    return median(row, "native") - median(row, "np.exp")


def _ratios(rows: Sequence[Row]) -> list[float]:
    return [row["speedup_over_peer"] for row in rows]


def _twice_at_each_size(rows: Sequence[Row]) -> Verdict:
    groups = itertools.groupby(sorted(rows, key=lambda row: row["size"]), lambda row: row["size"])
    means = {size: statistics.geometric_mean(_ratios(list(group))) for size, group in groups}
    listed = ", ".join(f"{mean:.2f}× at {Case(size).label}" for size, mean in means.items())
    worst = min(_ratios(rows))
    return f"{listed}; {worst:.2f}× at worst", min(means.values()) >= 2 and worst >= 1


def _never_slower(rows: Sequence[Row], least_mean: float = 1) -> Verdict:
    return mean_and_worst(_ratios(rows), least_mean)


def mean_and_worst(ratios: Sequence[float], least_mean: float) -> Verdict:
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    return f"{mean:.2f}×; {worst:.2f}× at worst", mean >= least_mean and worst >= 1


def _near_a_copy(rows: Sequence[Row]) -> Verdict:
    ratios = sorted(map(time_over_copy, rows))
    return f"{ratios[0]:.2f} to {ratios[-1]:.2f} times", ratios[-1] <= 1.3


def _near_exp(rows: Sequence[Row]) -> Verdict:
    extra = sorted(1e6 * beyond_exp(row) for row in rows)
    return f"{extra[0]:.2f} to {extra[-1]:.2f} µs more", extra[-1] <= 1.5


def _first_call(cache: str, limit: float) -> Callable[[Sequence[Row]], Verdict]:
    def judge(rows: Sequence[Row]) -> Verdict:
        times = sorted(median(row, f"{cache} value") for row in rows)
        return f"{seconds_text(times[0])} to {seconds_text(times[-1])}", times[-1] <= limit

    return judge


def _little_memory(rows: Sequence[Row]) -> Verdict:
    sizes = [row["bytes"] for row in rows]
    share = max(size["peak with no pool"] / size["results"] for size in sizes)
    bounded = all(
        size["peak"] <= 1.1 * size["results"] + size["pool limit"]
        and size["kept"] <= 0.1 * size["results"] + size["pool limit"]
        for size in sizes
    )
    pool = "the pool keeps to its limit" if bounded else "the pool exceeds its limit"
    return f"{share - 1:.0%} over at worst; {pool}", share <= 1.1 and bounded


def _on_a_gpu(rows: Sequence[Row]) -> Verdict:
    share = min(1 / time_over_copy(row) for row in rows)
    text, never_slower = _never_slower(rows)
    return f"{share:.0%} of a copy at worst; {text}", share >= 0.85 and never_slower


_TWICE = "2× at each size, slower in no case"
_LEVEL = "Slower in no case"
KERNEL_TARGETS = {
    "pairs": ("Attention, a fused loss, a sum over pairs", 2),
    "lookups": ("Rotations, stencils, slices and gathers", 1.5),
    "scans": ("A selective scan, and advantages", 2),
    "further": ("Convolutions, pooling and others", 1),
    "shipped": ("Group normalisation, `cumsum`, AdamW", 1),
}
"""For each group of kernels: what they are, and the least mean ratio."""
TARGETS = (
    Target("Elementwise ops", _TWICE, "elementwise", _twice_at_each_size),
    Target("Row ops", _TWICE, "rows", _twice_at_each_size),
    Target("Formulas that no framework ships", _TWICE, "unshipped", _twice_at_each_size),
    Target("`out=` at 2^24", "At most 1.3 times a copy's time", "out", _near_a_copy),
    Target("float64", _LEVEL, "float64", _never_slower),
    Target("float16", _LEVEL, "float16", _never_slower),
    Target("bfloat16", _LEVEL, "bfloat16", _never_slower),
    Target("Broadcast inputs", _LEVEL, "broadcast", _never_slower),
    Target("Strided inputs", _LEVEL, "strided", _never_slower),
    Target("Double backward", _LEVEL, "double-backward", _never_slower),
    Target("`n_step_gru`", "2×, slower in no case", "gru", lambda rows: _never_slower(rows, 2)),
    Target("`n_step_lstm`", "2×, slower in no case", "lstm", lambda rows: _never_slower(rows, 2)),
    Target("One call on 8 elements", "At most 1.5 µs more than `np.exp`", "call", _near_exp),
    Target("First call, cold cache", "At most 1 s", "first-call", _first_call("cold", 1)),
    Target("First call, warm cache", "At most 20 ms", "first-call", _first_call("warm", 0.02)),
    Target("Peak memory", "The results, 10% more, and a bounded pool", "memory", _little_memory),
    Target("CUDA at 2^26", "85% of a copy's bandwidth, slower in no case", "cuda", _on_a_gpu),
)
