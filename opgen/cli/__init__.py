"""The `opgen` command. Each subcommand is the function of its name, in the module of its name."""

from __future__ import annotations

import importlib
import sys
from typing import Annotated

import typer

import opgen
from opgen.errors import SpecError
from opgen.project import ProjectError

COMMANDS = ("init", "build", "show", "check", "report", "bench", "wheel")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"opgen {opgen.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Compile formulas in YAML to fast, tested kernels and their gradients."""


def main() -> None:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    # Some commands import the compiler, which the others must not wait for.
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    for name in [first] if first in COMMANDS else [] if first == "--version" else COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    try:
        app(prog_name="opgen")
    except (SpecError, ProjectError) as error:
        typer.echo(str(error), err=True)
        sys.exit(2)
    except OSError as error:
        typer.echo(f"{error.filename or 'opgen'}: {error.strerror or error}", err=True)
        sys.exit(2)
