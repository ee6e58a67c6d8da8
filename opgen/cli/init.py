"""`opgen init`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from opgen.project import ProjectError
from opgen.runtime.folders import folder_of

# Packaging tools skip hidden files, and would take a `pyproject.toml` for a project's own.
_FILES = {
    "specs/ops.yaml": "ops.yaml",
    "pyproject.toml": "settings.toml",
    "README.md": "README.md",
    ".gitignore": "gitignore",
}


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Made if need be.")] = Path(),
) -> None:
    """Start a project that builds and passes its tests. No existing file is changed."""
    for parent in (folder, folder / "specs"):
        if os.path.lexists(parent) and not parent.is_dir():
            raise ProjectError(f"{parent}: this is not a folder")
    has_specs = any((folder / "specs").glob("**/*.y*ml"))
    for name, template in _FILES.items():
        path = folder / name
        if os.path.lexists(path):
            typer.echo(f"kept {path}")
        elif not (has_specs and name.startswith("specs/")):
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "xb") as file:
                file.write((folder_of("opgen.templates") / "project" / template).read_bytes())
            typer.echo(f"created {path}")
    place = "" if folder.samefile(".") else f", in {folder}"
    typer.echo(f"Next{place}: run `opgen build`, then `pytest`.")
