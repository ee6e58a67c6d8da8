"""`opgen show`."""

from __future__ import annotations

import ast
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
        Language | None,
        typer.Option(help="Print its source instead. For C and CUDA, that is one whole file."),
    ] = None,
    like: Annotated[
        str,
        typer.Option(
            metavar="ARGUMENTS",
            help="A call for the C or CUDA file to serve, as in 'x=bfloat16[8, 64, 32], axis=1'.",
        ),
    ] = "",
) -> None:
    """Print an op's formula, its derived gradients and what backward keeps, or its source."""
    from opgen import export
    from opgen.backends import mathematics
    from opgen.cli.project import find_ops, lock_of

    if like and source in (None, Language.numpy):
        raise typer.BadParameter("it needs `--source c` or `--source cuda`", param_hint="--like")
    (found,) = find_ops([name], specs)
    if source is None:
        typer.echo(mathematics.describe(found.declaration, found.load()))
    elif source is Language.numpy:
        typer.echo(_array_functions(found.source))
    else:
        lock = lock_of(found.declaration, specs)
        typer.echo(export.source_file(found.load(), source, like, lock), nl=False)


def _array_functions(source: str) -> str:
    from opgen.runtime.extra import PAGE_BREAK

    return "\n\n\n".join(
        "\n".join(module.split("\n")[node.lineno - 1 : node.end_lineno])
        for module in source.split(PAGE_BREAK)
        for node in ast.parse(module).body
        if isinstance(node, ast.FunctionDef)
    )
