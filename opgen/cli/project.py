"""The ops that a command line names: the project's own, and else the shipped ones."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opgen import stamps
from opgen.backends.module import needs_its_package
from opgen.compiler import compile_op
from opgen.ledger import Ledger
from opgen.project import ProjectError, find_project, specs_under
from opgen.runtime import extra
from opgen.runtime.extra import run_module
from opgen.runtime.folders import folder_of
from opgen.runtime.op import Op
from opgen.spec import load_files
from opgen.spec.declaration import Declaration
from opgen.spec.problems import did_you_mean
from opgen.stabilize import Stabilizer


class FoundOp(NamedTuple):
    declaration: Declaration
    source: str
    """The text of its module and its extra file, which needs no package around it."""
    shipped: bool
    """Whether it is the catalogue's op of this name, as opposed to a user's own."""

    def load(self) -> Op:
        return run_module(self.declaration.name, self.source)


def lock_of(declaration: Declaration, specs: Sequence[Path] | None) -> str:
    """The stabiliser's choices in the package that the op is built into."""
    shipped = folder_of("opgen.ops") / "opgen.lock"
    if _is_shipped(declaration) and shipped.exists():
        return shipped.read_text(encoding="utf-8")
    return Ledger(find_project(specs or ())).lock


def find_ops(names: Sequence[str] | None, specs: Sequence[Path] | None = None) -> list[FoundOp]:
    """The named ops, or with no names all of the project's. `specs` replaces its specs."""
    project = find_project(specs or ())
    own = {}
    if specs or any(path.exists() for path in project.specs):
        own = {op.name: op for op in load_files(project.spec_files())}
    wanted = list(dict.fromkeys(names or own))
    shipped = {}
    if not wanted or not own.keys() >= set(wanted):
        shipped = {op.name: op for op in load_files(_shipped_files(set(wanted) - own.keys()))}
    for name in wanted:
        if name not in own and name not in shipped:
            advice = did_you_mean(name, [*shipped, *own])
            if os.path.exists(name) and not name.isidentifier():
                advice = f"For the ops of a file, write `--specs {name}`."
            elif not specs and project.files_of(name)[0].is_file():
                advice = "It was built from a file outside the project's specs: give `--specs`."
            raise ProjectError(f"There is no op named `{name}`. {advice}".strip())
    ledger = Ledger(replace(project, standalone=False)) if own else None
    return [
        FoundOp(own[name], _own_source(own[name], ledger), _is_shipped(own[name]))
        if ledger and name in own
        else FoundOp(shipped[name], shipped_source(shipped[name]), True)
        for name in wanted or shipped
    ]


def _shipped_files(names: Collection[str]) -> list[Path]:
    """Those that declare these ops, as reading all takes a second. All, if a name is in none."""
    files, found = specs_under(folder_of("opgen.specs")), dict[str, Path]()
    for file in files:
        declared = re.findall(r"(?m)^(\w+):", file.read_text(encoding="utf-8"))
        found |= {name: file for name in declared if name in names}
    return sorted(set(found.values())) if found and len(found) == len(names) else files


def _own_source(declaration: Declaration, ledger: Ledger) -> str:
    if (built := ledger.recall(declaration)) and not needs_its_package(built.module):
        return built.module + extra.PAGE_BREAK + built.extra
    return compile_op(declaration, Stabilizer(ledger.lock)).source


def shipped_source(declaration: Declaration) -> str:
    stems = (declaration.name, extra.stem_of(declaration.name))
    module, rest = (stamps.read(folder_of("opgen.ops") / f"{stem}.py") for stem in stems)
    if module and rest and not needs_its_package(module.text):
        return module.text + extra.PAGE_BREAK + rest.text
    return compile_op(declaration, Stabilizer()).source


def _is_shipped(declaration: Declaration) -> bool:
    return (
        Path(declaration.position.file).resolve().is_relative_to(folder_of("opgen.specs").resolve())
    )
