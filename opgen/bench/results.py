"""A benchmark's results: as JSON's types, and from those as text."""

from __future__ import annotations

import contextlib
import platform
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opgen.bench.job import Case

Row = dict[str, Any]
_UNITS = ((1e6, "µs"), (1e3, "ms"), (1, "s"))


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def case_of(row: Row) -> Case:
    return Case(**{name: row[name] for name in Case._fields if name in row})


def table(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """`columns` are the contenders of a race. Other rows name their own."""
    ratios = {"vs peer": "speedup_over_peer", "vs numpy": "speedup_over_numpy"} if columns else {}
    columns, sizes = columns or list(rows[0]["timings"]), list(rows[0].get("bytes", ()))
    cells = [["op", "elements", *columns, *sizes, *ratios]]
    for row in rows:
        cells.append([row["op"], case_of(row).label])
        cells[-1] += [time_text(row["timings"].get(name)) for name in columns]
        cells[-1] += [f"{row['bytes'][name] / 2**20:.1f} MiB" for name in sizes]
        cells[-1] += [f"{row[key]:.2f}x" if row[key] else "-" for key in ratios.values()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in cells
    ]


def notes(rows: Sequence[Row], skipped: Mapping[str, str]) -> list[str]:
    lines = []
    ratios = [ratio for row in rows if (ratio := row.get("speedup_over_peer"))]
    if len(ratios) > 1:
        lines.append(
            f"opgen is {statistics.geometric_mean(ratios):.2f}x as fast as the fastest peer in "
            f"geometric mean, and {min(ratios):.2f}x at worst."
        )
    if any(timing["form"] == "formula" for row in rows for timing in row["timings"].values()):
        lines.append("* The written formula, composed from the peer's operators.")
    lines += [f"skipped {name}: {reason}" for name, reason in skipped.items()]
    for row in rows:
        op, timings = row["op"], row["timings"]
        lines += [f"skipped {name} for {op}: {reason}" for name, reason in row["skipped"].items()]
        lines += [
            f"MISMATCH: {name} and {next(iter(timings))} disagree on {op}, {case_of(row).label}"
            for name, timing in timings.items()
            if not timing["agrees"]
        ]
    return list(dict.fromkeys(lines))


def time_text(timing: Mapping[str, Any] | None, formula_mark: str = "*") -> str:
    if timing is None:
        return "-"
    spread = f" ±{timing['spread']:.0%}" if len(timing["rounds"]) > 1 else ""
    return formula_mark * (timing["form"] == "formula") + seconds_text(timing["median"]) + spread


def seconds_text(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in _UNITS if seconds * s < 999.5 or u == "s")
    return f"{seconds * scale:.3g} {unit}"
