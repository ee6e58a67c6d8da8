"""`opgen build`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import opgen.build
from opgen.cli.progress import progress_display
from opgen.project import RUNTIME, Project, find_project


def build(
    specs: Annotated[
        list[Path] | None,
        typer.Argument(help="Spec files, folders of them, or .py files.", show_default="specs"),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The package's folder.", show_default="generated"),
    ] = None,
    tests: Annotated[
        Path | None, typer.Option(help="The folder of its tests.", show_default="tests/generated")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit 1 if the files are stale.")
    ] = False,
    standalone: Annotated[
        bool | None,
        typer.Option(help="Make the package need only NumPy.", show_default="as it was"),
    ] = None,
) -> None:
    """Write an importable package of ops, and its tests."""
    project = find_project(specs or (), output, tests, standalone)
    with progress_display("compiled") as progress:
        outcome = opgen.build.build(project, check=check, progress=progress, warn=_warn)
    for warning in outcome.warnings:
        _warn(warning)
    count = f"{len(outcome.ops)} op{'' if len(outcome.ops) == 1 else 's'}"
    if not outcome.changes and not outcome.has_new_runtime:
        typer.echo(f"{project.output} is up to date: {count}.")
    elif check:
        _report_stale(project, outcome)
        raise typer.Exit(1)
    else:
        for path in outcome.changes.remove:
            typer.echo(f"removed {path}")
        typer.echo(
            f"Built {count} ({len(outcome.compiled)} compiled) in {project.output}, "
            f"with tests in {project.tests}."
        )


def _warn(message: str) -> None:
    typer.echo(f"warning: {message}", err=True)


def _report_stale(project: Project, outcome: opgen.build.Outcome) -> None:
    for path in outcome.changes.write:
        state = "out of date" if path.exists() else "missing"
        typer.echo(f"{path}: {'edited by hand' if path in outcome.changes.backups else state}")
    for path in outcome.changes.remove:
        typer.echo(f"{path}: its op is no longer in the specs")
    if outcome.has_new_runtime:
        typer.echo(f"{project.output / RUNTIME}: out of date")
    typer.echo(f"{project.output} is stale: run `opgen build`.")
