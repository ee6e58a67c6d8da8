"""`opgen show`."""

from __future__ import annotations

import enum
from typing import Annotated

import typer

from opgen.cli.check import Specs


class Language(enum.StrEnum):
    numpy = enum.auto()
    c = enum.auto()
    cuda = enum.auto()


def show(
    name: Annotated[str, typer.Argument(metavar="OP")],
    specs: Specs = None,
    source: Annotated[
        Language | None, typer.Option(help="Print this back end's source instead.")
    ] = None,
) -> None:
    """Print an op's formula, its derived gradients and what backward keeps, or its source."""
    from opgen.backends import mathematics
    from opgen.cli import listings
    from opgen.cli.project import find_ops

    (found,) = find_ops([name], specs)
    if source is None:
        typer.echo(mathematics.describe(found.declaration, found.load()))
    elif source is Language.numpy:
        typer.echo(listings.array_functions(found.source))
    else:
        typer.echo(listings.kernels(found.declaration, found.load(), source))
