"""`opgen build`: from a project's specs to its package and tests.

    load the specs -> compile each op that changed -> lay out the files -> publish them

`emit.py` makes the text of each file, and `compiler.py` is the pipeline for one op.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from opgen import output, stamps
from opgen.ledger import Built, Ledger
from opgen.project import Project, ProjectError

Progress = Callable[[str, int, int], None]
"""Told each op's name as it is compiled, with how many are done and how many there are to do."""


class Outcome(NamedTuple):
    ops: list[str]
    compiled: list[str]
    warnings: list[str]
    changes: output.Changes
    has_new_runtime: bool = False
    """Whether that of a standalone package was out of date."""


def build(
    project: Project,
    *,
    check: bool = False,
    progress: Progress | None = None,
    warn: Callable[[str], None] = warnings.warn,
) -> Outcome:
    """With `check`, the changes are only found, not made.

    `warn` is told of each file that was edited by hand, before it is replaced.
    """
    outcome = _build_ops(project, check, progress, warn)
    if not project.standalone and not project.was_standalone:
        return outcome
    from opgen import standalone

    return outcome._replace(has_new_runtime=standalone.sync(project, check))


def _build_ops(
    project: Project, check: bool, progress: Progress | None, warn: Callable[[str], None]
) -> Outcome:
    ledger = Ledger(project)
    if (built := ledger.recall_all()) is not None and output.has_only(project, built):
        return Outcome(sorted(built), [], _warnings(built), output.Changes())

    # Importing the compiler takes longer than all of the above.
    from opgen import emit, origins, workers
    from opgen.backends.module import twins_among
    from opgen.spec import load_files
    from opgen.stabilize import merge_locks

    declarations = sorted(load_files(project.spec_files()), key=lambda op: op.name)
    names = [op.name for op in declarations]
    emit.check_names(declarations)
    output.refuse_foreign(project, project.files(names))

    files_read, twins = origins.of_each(project, declarations), twins_among(declarations)
    # A module that imports from another is out of date once that has gone.
    places = {name: {**files_read[name], "": twins.get(name, "")} for name in names}
    built = {op.name: found for op in declarations if (found := ledger.recall(op, places[op.name]))}
    stale = [op for op in declarations if op.name not in built]
    compile_one = functools.partial(emit.op_files, project, ledger.lock, files_read, twins)
    for done, (op, result) in enumerate(workers.run_each(compile_one, stale), start=1):
        built[op.name] = result
        if progress:
            progress(op.name, done, len(stale))

    others: list[str] = []
    files: dict[Path, str] = {}

    def lay_out() -> dict[Path, str]:
        nonlocal others, files
        others = origins.built_elsewhere(project, names)
        if others and project.standalone != project.was_standalone:
            raise ProjectError("To change --standalone, build all the package's spec files.")
        old = stamps.read(project.output / stamps.LOCK) if others else None
        lock = merge_locks([old.text if old else "", *(built[name].lock for name in names)])
        files = emit.package_files(project, built, lock, others)
        return files

    if check:
        changes = output.compare(project, lay_out())
    else:
        changes = output.publish(project, lay_out, warn)
        ledger.save(declarations, places, built, files, others)
    return Outcome(names, [op.name for op in stale], _warnings(built), changes)


def _warnings(built: Mapping[str, Built]) -> list[str]:
    return [warning for name in sorted(built) for warning in built[name].warnings]
