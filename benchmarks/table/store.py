"""The stored results: for each section, the JSON reports of its commands."""

from __future__ import annotations

import datetime
import json
import time
from pathlib import Path
from typing import Any

from benchmarks.table.sections import SECTIONS

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results.jsonl"
Report = dict[str, Any]
Reports = dict[str, list[Report]]


def load(path: Path = RESULTS) -> Reports:
    """The file has a line for each command, followed by a line for each of its cases."""
    reports: Reports = {}
    cases: list[Any] = []
    for entry in map(json.loads, path.read_text("utf-8").splitlines() if path.exists() else ()):
        if "section" in entry:
            cases = entry["cases"] = []
            reports.setdefault(entry.pop("section"), []).append(entry)
        else:
            cases.append(entry)
    return reports


def save(reports: Reports, path: Path = RESULTS) -> None:
    lines = []
    for section in SECTIONS:
        for report in reports.get(section, ()):
            lines.append({"section": section} | {k: v for k, v in report.items() if k != "cases"})
            lines += report["cases"]
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines), "utf-8")


def dated(command: str, printed: str, started: float) -> Report:
    """`started` is by `time.monotonic`."""
    when = {"date": str(datetime.date.today()), "seconds": round(time.monotonic() - started)}
    return {"command": command, **when, **parse(printed)}


def parse(printed: str) -> Report:
    """Digits beyond the fourth are noise."""
    return json.loads(printed, parse_float=lambda text: float(f"{float(text):.4g}"))
