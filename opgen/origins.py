"""Which spec file each op was built from. Its generated test records that, as `SPECS`."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from opgen import stamps
from opgen.errors import SpecError
from opgen.project import Project, ProjectError, specs_under
from opgen.spec.declaration import Declaration
from opgen.spec.loader import ops_in

Origins = Mapping[str, str]
"""For an op and those that it calls, the spec file, as seen from the folder of the tests."""


def of_each(project: Project, declarations: Sequence[Declaration]) -> dict[str, Origins]:
    tests = project.tests.resolve()
    files = {op.name: Path(op.position.file).resolve() for op in declarations}
    paths = {name: Path(os.path.relpath(file, tests)).as_posix() for name, file in files.items()}
    return {op.name: {name: paths[name] for name in op.parts} for op in declarations}


def built_elsewhere(project: Project, names: Iterable[str]) -> list[str]:
    """The package's other ops whose spec file, which this build has not read, still holds them."""
    present = {path.stem for path in stamps.generated_in(project.output) if path.suffix == ".py"}
    others = sorted(stem for stem in present.difference(names) if not stem.startswith("_"))
    read = {file.resolve() for file in project.spec_files()}
    usual = [f for p in project.usual_specs for f in (specs_under(p) if p.is_dir() else [p])]
    held = functools.cache(ops_in)

    def is_held(name: str) -> bool:
        if (recorded := _recorded(project, name)) is None and project.specs != project.usual_specs:
            return True
        files = {file.resolve() for file in [*usual, *filter(None, [recorded])] if file.is_file()}
        try:
            return any(name in held(file) for file in files - read)
        except SpecError:  # A file that is being edited may well hold it.
            return True

    kept = list(filter(is_held, others))
    if outdated := [n for n in kept if stamps.needs_another_interface(project.files_of(n)[0])]:
        raise ProjectError(
            f"{project.output}: another version of opgen built {', '.join(outdated)}, and this "
            "build was not given their specs. Run `opgen build` with all the package's spec files."
        )
    return kept


def _recorded(project: Project, name: str) -> Path | None:
    tests = stamps.read(project.files_of(name)[1])
    found = tests and re.search(rf'^    "{re.escape(name)}": (".*"),$', tests.text, re.MULTILINE)
    return project.tests.resolve() / json.loads(found[1]) if found else None
