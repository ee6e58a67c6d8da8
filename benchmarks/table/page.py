"""Fills the marked regions of the two pages of figures from the stored results."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Iterable, Sequence

from benchmarks.kernels import results
from benchmarks.kernels.cases import CASES
from benchmarks.table import chart, targets
from benchmarks.table.sections import NEED_A_GPU
from benchmarks.table.store import ROOT, Reports
from opgen.bench.contenders import CONTENDERS
from opgen.bench.job import Case
from opgen.bench.results import Row, case_of, notes, time_text

PAGE, TABLES = ROOT / "docs" / "performance.md", ROOT / "benchmarks" / "README.md"
_REGION = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)", re.S)
_TITLES = {
    **{"native": "opgen", "cupy": "opgen", "torch": "PyTorch", "jax": "`jax.jit`"},
    **{name: f"`{name}`" for name in ("torch.compile", "cupy.fuse", "np.exp")},
}
_ON_TENSORS = {"cupy": "opgen", "torch": "eager"}
"""What the kernels' benchmark calls these contenders."""
_PACKAGES = {"torch": "PyTorch", "jax": "JAX", "copy": "NumPy", "cupy": "CuPy"}


def write(reports: Reports) -> None:
    for page in (PAGE, TABLES):
        page.write_text(filled(page.read_text("utf-8"), reports, results.load()), "utf-8")
    kernels = {name: results.fastest_peer(found)[1] for name, found in results.load().items()}
    points = [(f"kernels: {CASES[name].group}", "other", ratio) for name, ratio in kernels.items()]
    points += [
        (name, "other" if row["steps"] else Case(row["size"]).label, row["speedup_over_peer"])
        for name in _on_cpu(reports)
        for row in rows_of(reports, name)
        if row.get("speedup_over_peer")
    ]
    chart.draw(points, PAGE.with_suffix(".svg"))


def filled(text: str, reports: Reports, kernels: results.Results) -> str:
    whole: dict[str, Callable[[], str]] = {
        "summary": lambda: summary(reports, kernels),
        "setting": lambda: _setting(_on_cpu(reports)),
        "losses": lambda: _losses(_on_cpu(reports), kernels),
        "kernels": lambda: results.table(kernels),
        "cuda-kernels": lambda: results.table(results.load("cuda")),
        "cuda-setting": lambda: _setting({"cuda": reports.get("cuda", [])}),
        "cuda-summary": lambda: gpu_summary(rows_of(reports, "cuda"), results.load("cuda")),
    }

    def region(match: re.Match[str]) -> str:
        name = match[2]
        body = whole[name]() if name in whole else _section(reports, name)
        return f"{match[1]}{body}\n{match[3]}"

    return _REGION.sub(region, text)


def _on_cpu(reports: Reports) -> Reports:
    return {name: own for name, own in reports.items() if name not in NEED_A_GPU}


def rows_of(reports: Reports, section: str) -> list[Row]:
    return [row for report in reports.get(section, ()) for row in report["cases"]]


def faults(reports: Reports, sections: Iterable[str] | None = None) -> list[str]:
    """Each contender that did not run, or that gave other results. None may pass for a win."""
    found = []
    for report in (report for name in sections or reports for report in reports[name]):
        lines = notes(report["cases"], report["skipped"])
        found += [line for line in lines if line.startswith(("skipped", "MISMATCH"))]
    return found


def summary(reports: Reports, kernels: results.Results) -> str:
    lines = []
    for group, (work, least) in targets.KERNEL_TARGETS.items():
        own = [found for name, found in kernels.items() if CASES[name].group == group]
        if ratios := [results.fastest_peer(found)[1] for found in own]:
            measured, met = targets.mean_and_worst(ratios, least)
            goal = f"{least}×, slower in no case" if least > 1 else "Slower in no case"
            lines.append([work, goal, measured, "met" if met else "**missed**"])
    for target in targets.TARGETS:
        if target.section not in reports:
            measured, status = "", "not measured"
        elif faults(reports, [target.section]):
            measured, status = "See the notes under its full table", "**incomplete**"
        else:
            measured, met = target.judge(rows_of(reports, target.section))
            status = "met" if met else "**missed**"
        lines.append([target.work, target.goal, measured, status])
    return _table(["work", "target", "measured", "status"], lines, text_columns=4)


def gpu_summary(rows: Sequence[Row], kernels: results.Results) -> str:
    groups: dict[str, list[dict[str, float]]] = {}
    for row in rows:
        times = {_ON_TENSORS.get(name, name): targets.median(row, name) for name in row["timings"]}
        groups.setdefault(f"Elementwise and row ops, {row['dtype']}", []).append(times)
    for name, found in kernels.items():
        work, _ = targets.KERNEL_TARGETS[CASES[name].group]
        times = {who: time for who, time in found["seconds"].items() if who != "copy"}
        groups.setdefault(work, []).append(times)

    for times in (times for cases in groups.values() for times in cases):
        times["fastest"] = min(time for who, time in times.items() if who not in ("opgen", "copy"))

    def cell(cases: Sequence[dict[str, float]], peer: str) -> str:
        ratios = [times[peer] / times["opgen"] for times in cases if peer in times]
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""

    peers = ("copy", "eager", "torch.compile", "fastest")
    lines = [[work, *(cell(cases, peer) for peer in peers)] for work, cases in groups.items()]
    titles = ["work", "a copy", "eager PyTorch", "`torch.compile`", "the fastest peer"]
    return _table(titles, lines, text_columns=1)


def _setting(reports: Reports) -> str:
    every = [report for section in reports.values() for report in section]
    if not every:
        return "Nothing has been measured."
    threads = "" if reports.keys() <= {*NEED_A_GPU} else "{threads} threads of "
    machines = {(threads + "{processor}").format_map(report): None for report in every}
    versions = {
        f"{_PACKAGES[name]} {version}": None
        for report in every
        for name, version in report["versions"].items()
        if name in _PACKAGES
    }
    dates = sorted({report["date"] for report in every})
    seconds = sum(report["seconds"] for report in every)
    spent = f"{seconds} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    return (
        f"Measured on {' and '.join(dates)}, in {spent}, on {' and '.join(machines)},"
        f"\nwith {', '.join(versions)}."
    )


def _losses(reports: Reports, kernels: results.Results) -> str:
    peers = ((name, *results.fastest_peer(found)) for name, found in kernels.items())
    found = {
        "kernels": [f"`{name}` {ratio:.2f} ({peer})" for name, peer, ratio in peers if ratio < 1]
    }
    for name in reports:
        found[name] = [
            f"`{row['op']}` at {case_of(row).label} {row['speedup_over_peer']:.2f} "
            f"({_TITLES[row['fastest_peer']]})"
            for row in rows_of(reports, name)
            if (row.get("speedup_over_peer") or 1) < 1
        ]
    lines = [f"- **{name}**: {'; '.join(cases)}." for name, cases in found.items() if cases]
    return "\n".join(lines) or "No peer wins in any case."


def _section(reports: Reports, name: str) -> str:
    if not (rows := rows_of(reports, name)):
        return "Not measured."
    timed = dict.fromkeys(column for row in rows for column in row["timings"])
    columns: dict[str, Callable[[Row], str]] = {}
    if len({row["dtype"] for row in rows}) > 1:
        columns["dtype"] = lambda row: row["dtype"]
    for column in sorted(timed, key=lambda c: [*CONTENDERS, *timed].index(c)):
        columns[_TITLES.get(column, column)] = lambda r, c=column: time_text(
            r["timings"].get(c), "†"
        )
    for column in rows[0].get("bytes", ()):
        columns[f"{column}, MiB"] = lambda row, c=column: f"{row['bytes'][c] / 2**20:.1f}"
    if "copy" in timed:
        columns["time over a copy's"] = lambda row: f"{targets.time_over_copy(row):.2f}"
        columns["copy, GB/s"] = lambda r: (
            f"{r['moved_bytes'] / targets.median(r, 'copy') / 1e9:.0f}"
        )
    if "np.exp" in timed:
        columns["difference, µs"] = lambda row: f"{1e6 * targets.beyond_exp(row):.2f}"
    if any(row.get("speedup_over_peer") for row in rows):
        columns["ratio"] = lambda row: _ratio(row["speedup_over_peer"])

    lines = []
    for previous, row in zip([{}, *rows], rows, strict=False):
        op = "" if previous.get("op") == row["op"] else f"`{row['op']}`"
        lines.append([op, case_of(row).label, *(cell(row) for cell in columns.values())])
    commands = "\n".join(["```sh", *(report["command"] for report in reports[name]), "```"])
    table = _table(["op", "elements", *columns], lines, text_columns=2)
    return "\n\n".join([commands, table, *(f"- {line}" for line in faults(reports, [name]))])


def _ratio(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.2f}"


def _table(titles: Sequence[str], lines: Sequence[Sequence[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(titles) - text_columns)
    return "\n".join(f"| {' | '.join(line)} |" for line in (titles, rule, *lines))
