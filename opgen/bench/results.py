"""A benchmark's results, as a table and as JSON."""

from __future__ import annotations

import contextlib
import platform
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opgen.bench.cases import Case
from opgen.bench.rounds import Race, Timing


class Row(NamedTuple):
    op: str
    case: Case
    race: Race


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def as_json(rows: Sequence[Row]) -> list[dict[str, Any]]:
    return [
        {
            "op": op,
            **case._asdict(),
            "timings": {
                name: {"median": timing.median, "spread": timing.spread, **vars(timing)}
                for name, timing in race.timings.items()
            },
            "skipped": race.skipped,
            "fastest_peer": race.fastest_peer,
            "speedup_over_peer": race.speedup_over(race.fastest_peer),
            "speedup_over_numpy": race.speedup_over("numpy"),
        }
        for op, case, race in rows
    ]


def table(rows: Sequence[Row], contenders: Sequence[str]) -> list[str]:
    cells = [["op", "elements", *contenders, "vs peer", "vs numpy"]]
    for op, case, race in rows:
        times = [_time(race.timings.get(name)) for name in contenders]
        ratios = [race.speedup_over(name) for name in (race.fastest_peer, "numpy")]
        cells.append([op, size_label(case), *times, *(f"{r:.2f}x" if r else "-" for r in ratios)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in cells
    ]


def notes(rows: Sequence[Row], skipped: Mapping[str, str]) -> list[str]:
    lines = []
    ratios = [ratio for row in rows if (ratio := row.race.speedup_over(row.race.fastest_peer))]
    if len(ratios) > 1:
        lines.append(
            f"Native is {statistics.geometric_mean(ratios):.2f}x as fast as the fastest peer in "
            f"geometric mean, and {min(ratios):.2f}x at worst."
        )
    if any(t.form == "formula" for row in rows for t in row.race.timings.values()):
        lines.append("* The written formula, composed from the peer's operators.")
    lines += [f"skipped {name}: {reason}" for name, reason in skipped.items()]
    for op, case, race in rows:
        lines += [f"skipped {name} for {op}: {reason}" for name, reason in race.skipped.items()]
        lines += [
            f"MISMATCH: {name} and {next(iter(race.timings))} disagree on {op}, {size_label(case)}"
            for name, timing in race.timings.items()
            if not timing.agrees
        ]
    return list(dict.fromkeys(lines))


def size_label(case: Case) -> str:
    power = case.size.bit_length() - 1
    size = f"2^{power}" if case.size == 2**power and power >= 10 else str(case.size)
    return f"{size} in rows of {case.row}" if case.row else size


def _time(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    scale, unit = next((s, u) for s, u in _UNITS if timing.median * s < 999.5 or u == "s")
    spread = f" ±{timing.spread:.0%}" if len(timing.rounds) > 1 else ""
    return f"{'*' * (timing.form == 'formula')}{timing.median * scale:.3g} {unit}{spread}"


_UNITS = ((1e6, "µs"), (1e3, "ms"), (1, "s"))
