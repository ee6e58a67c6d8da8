"""Progress on standard error: a bar on a terminal, and a line per step in a log."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

import typer


@contextlib.contextmanager
def progress_display(verb: str) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of the step just finished, the number done, and the number in all."""
    if not sys.stderr.isatty():
        yield lambda name, done, total: typer.echo(f"[{done}/{total}] {verb} {name}", err=True)
        return

    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}")
    # No refresh thread: a build forks its workers, and a benchmark wants the cores to itself.
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda name, done, total: bar.update(
            task, description=f"{verb} {name}", completed=done, total=total, refresh=True
        )
