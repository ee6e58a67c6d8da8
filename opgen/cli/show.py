"""`opgen show`."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated

import typer


class Language(enum.StrEnum):
    numpy = enum.auto()
    c = enum.auto()
    cuda = enum.auto()


def show(
    name: Annotated[str, typer.Argument(metavar="OP")],
    specs: Annotated[
        list[Path] | None, typer.Option(help="A spec file or folder. Default: the project's.")
    ] = None,
    source: Annotated[
        Language | None, typer.Option(help="Print this back end's source instead.")
    ] = None,
) -> None:
    """Print an op's formula, its derived gradients and what backward keeps, or its source."""
    from opgen.cli import listings, mathematics
    from opgen.cli.project import find_ops

    (found,) = find_ops([name], specs)
    if source is None:
        typer.echo(mathematics.describe(found.declaration, found.load()))
    elif source is Language.numpy:
        typer.echo(listings.array_functions(found.source))
    else:
        typer.echo(listings.kernels(found.declaration, found.load(), source))
