"""`opgen bench`."""

from __future__ import annotations

import enum
import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from opgen.cli.progress import progress_display
from opgen.project import ProjectError

_MAX_ELEMENTS = 2**32


class DType(enum.StrEnum):
    float16 = enum.auto()
    bfloat16 = enum.auto()
    float32 = enum.auto()
    float64 = enum.auto()


class Layout(enum.StrEnum):
    contiguous = enum.auto()
    strided = enum.auto()
    broadcast = enum.auto()


def bench(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[OP]...", help="The ops to time. Default: all.")
    ] = None,
    specs: Annotated[
        list[Path] | None, typer.Option(help="A spec file or folder. Default: the project's.")
    ] = None,
    sizes: Annotated[
        str, typer.Option(help="Element counts. Default: 2^10,2^18,2^24; for rows, the last two.")
    ] = "",
    rows: Annotated[str, typer.Option(help="Row lengths. Default: 64,1024,32768.")] = "",
    dtype: DType = DType.float32,
    layout: Annotated[
        Layout, typer.Option(help="Every second entry, or one row for all inputs but the first.")
    ] = Layout.contiguous,
    order: Annotated[
        int, typer.Option(min=1, max=2, help="With 2, time the Hessian-vector product.")
    ] = 1,
    threads: Annotated[
        int | None, typer.Option(min=1, help="For every contender. Default: all cores.")
    ] = None,
    peers: Annotated[
        str, typer.Option(help="Any of numpy, torch, torch.compile and jax; or none.")
    ] = "numpy,torch,jax",
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds for each contender.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Time each op's forward and backward pass, beside the installed peers."""
    from opgen.bench import cases, processes, results
    from opgen.bench.job import Unsupported
    from opgen.bench.rounds import race
    from opgen.cli.project import find_ops
    from opgen.runtime.arguments import named_dtype
    from opgen.runtime.config import Settings, thread_count

    if sys.platform == "win32":
        raise ProjectError("opgen bench stops idle processes with signals, which Windows lacks")
    contenders, counts = _contenders(peers), (_counts(sizes, "--sizes"), _counts(rows, "--rows"))
    try:
        threads = thread_count(Settings(threads=threads))
        named_dtype(dtype)
    except (TypeError, ValueError) as error:
        raise ProjectError(str(error)) from None
    planned, unfit = [], {}
    for found in find_ops(names, specs):
        if not found.declaration.has_steps:
            op = found.load()
            sized = cases.sizes_for(op, *counts, layout)
            planned += [(found, op, cases.Case(*size, dtype, layout, order)) for size in sized]
        else:
            unfit[found.declaration.name] = (
                "its signature does not tell the sizes of its matrices or sequences"
            )

    done = []
    with (
        processes.started(contenders, threads) as (running, skipped),
        progress_display("timed") as progress,
    ):
        for number, (found, op, case) in enumerate(planned, start=1):
            name = found.declaration.name
            try:
                job = cases.job_for(found.declaration, op, found.source, found.shipped, case)
            except Unsupported as reason:
                unfit[name] = str(reason)
                continue
            done.append(results.Row(name, case, race(job, running, rounds)))
            progress(f"{name}, {results.size_label(case)}", number, len(planned))

    if as_json:
        versions = {name: process.version for name, process in running.items()}
        setting = {"processor": results.processor(), "threads": threads, "versions": versions}
        report = {**setting, "skipped": skipped | unfit, "cases": results.as_json(done)}
        typer.echo(json.dumps(report, indent=2))
    else:
        work = "forward and backward" if order == 1 else "second derivative"
        title = f"{dtype} {work}, {layout}, on {threads} thread(s) of {results.processor()}"
        lines = [title, *results.table(done, list(running))] if done else []
        typer.echo("\n".join([*lines, *results.notes(done, skipped | unfit)]))
    timings = [timing for row in done for timing in row.race.timings.values()]
    if not timings:
        raise ProjectError("Nothing could be timed.")
    if not all(timing.agrees for timing in timings):
        raise typer.Exit(1)


def _contenders(peers: str) -> list[str]:
    from opgen.bench.contenders import CONTENDERS

    names = [name for name in re.split(r"[,\s]+", peers) if name not in ("", "none")]
    for name in names:
        if name not in CONTENDERS:
            message = f"`{name}` is not one of {', '.join(CONTENDERS)}"
            raise typer.BadParameter(message, param_hint="--peers")
    return list(dict.fromkeys(["native", *names]))


def _counts(text: str, option: str) -> list[int]:
    counts = []
    for word in filter(None, re.split(r"[,\s]+", text)):
        parts = re.fullmatch(r"([0-9]{1,10})(?:(?:\^|\*\*)([0-9]{1,2}))?", word)
        counts.append(int(parts[1]) ** int(parts[2] or 1) if parts else 0)
        if not 1 <= counts[-1] <= _MAX_ELEMENTS:
            message = f"`{word}` is not a count from 1 to 2^32, such as 1000 or 2^20"
            raise typer.BadParameter(message, param_hint=option)
    return counts
