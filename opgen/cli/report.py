"""`opgen report`: one HTML page of formulas, curves and errors."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from opgen.cli.check import DEFAULT_POINTS, Backend, Names, Points, Seed, Specs, choose_backend
from opgen.cli.progress import progress_display


def report(
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The HTML file.")],
    names: Names = None,
    specs: Specs = None,
    backend: Backend = None,
    points: Points = DEFAULT_POINTS,
    seed: Seed = 0,
) -> None:
    """Write one self-contained page with each op's formula, curves and errors."""
    if find_spec("matplotlib") is None:
        typer.echo("opgen report needs matplotlib: pip install matplotlib", err=True)
        raise typer.Exit(2)
    if not output.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {output.parent}", param_hint="--output")

    from opgen.cli.project import find_ops
    from opgen.testing.accuracy import measure
    from opgen.testing.report import render_report, section_of

    chosen, ops, sections = choose_backend(backend), find_ops(names, specs), []
    with progress_display("measured") as progress:
        for found in ops:
            op = found.load()
            sections.append(section_of(measure(found.declaration, op, chosen, points, seed), op))
            progress(found.declaration.name, len(sections), len(ops))
    try:
        output.write_text(render_report(sections, chosen), encoding="utf-8")
    except OSError as error:
        raise typer.BadParameter(f"{output}: {error.strerror}", param_hint="--output") from None
    typer.echo(f"Wrote {output}")
