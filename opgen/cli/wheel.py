"""`opgen wheel`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import opgen.build
from opgen import stamps
from opgen.cli.progress import progress_display
from opgen.project import ProjectError, find_project


def wheel(
    folder: Annotated[
        Path | None,
        typer.Argument(
            help="A generated package, packed as it is.",
            show_default="the project's",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The wheel's folder.", file_okay=False)
    ] = Path("dist"),
    package: Annotated[
        str | None, typer.Option(help="The name to import it by.", show_default="its own")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The name to install it by.", show_default="the package's")
    ] = None,
    version: Annotated[str, typer.Option(help="The wheel's version.")] = "0.1.0",
    requires: Annotated[
        list[str] | None,
        typer.Option(help="A further dependency, or another form of that on opgen."),
    ] = None,
    trace: Annotated[
        list[Path] | None,
        typer.Option(
            help="Run this script, and pack the kernels that it uses too.",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
    instruction_set: Annotated[
        list[str] | None,
        typer.Option(help="Compile only for this: avx512, avx2 or baseline.", show_default="all"),
    ] = None,
) -> None:
    """Pack a generated package with its native kernels, so that it needs no C compiler."""
    from opgen import standalone
    from opgen.wheel import Distribution, build_wheel

    project = find_project(output=folder)
    distribution = Distribution.checked(
        package or project.package, name, version, requires or [], project.standalone
    )
    if folder is None and opgen.build.build(project, check=True).changes:
        raise ProjectError(f"{project.output} is missing or stale: run `opgen build` first.")
    has_other_runtime = project.standalone and standalone.sync(project, check=True)
    if has_other_runtime or stamps.needs_another_interface(project.output / "__init__.py"):
        raise ProjectError(f"{project.output} is for another opgen: run `opgen build` first.")
    with progress_display("compiled for") as progress:
        path = build_wheel(
            project.output, distribution, output, trace or [], instruction_set or [], progress
        )
    typer.echo(f"Wrote {path}, which is imported as `{distribution.package}`.")
