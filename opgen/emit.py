"""The text of each file of a generated package."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from opgen import stamps, standalone
from opgen.backends.module import template, variable_of
from opgen.compiler import Compiled, compile_op
from opgen.errors import SpecError
from opgen.ledger import Built
from opgen.origins import Origins
from opgen.project import Project, ProjectError
from opgen.runtime.extra import PAGE_BREAK, run_module
from opgen.runtime.record import INTERFACE
from opgen.spec import error_at
from opgen.spec.declaration import Declaration
from opgen.stabilize import Stabilizer
from opgen.stabilize.lock import Entry
from opgen.testing import render_tests
from opgen.testing.hard_rows import inexact_rows
from opgen.testing.render import reduces_stably

_UNUSABLE_NAMES = {
    r"(?i)con|prn|aux|nul|com\d|lpt\d": "Windows reserves that file name",
    r"conftest": "pytest would take it for its own settings",
}


def check_names(declarations: Iterable[Declaration]) -> None:
    errors = [
        error_at(op.position, f"`{op.name}` cannot be a module: {reason}. Rename the op.")
        for op in declarations
        for pattern, reason in _UNUSABLE_NAMES.items()
        if re.fullmatch(pattern, op.name)
    ]
    if errors:
        raise SpecError("\n".join(map(str, errors)))


def measured(declaration: Declaration, stabilizer: Stabilizer, twin: str = "") -> Compiled:
    """The compiled op, with what running it shows of its reductions and recurrences."""
    compiled = compile_op(declaration, stabilizer, twin)
    if not reduces_stably(declaration):
        return compiled

    def find() -> Entry:
        source = compile_op(declaration, stabilizer).source if twin else compiled.source
        names, warning = inexact_rows(declaration, run_module(declaration.name, source))
        return Entry("", ", ".join(names), warning, warning)

    entry = stabilizer.remembered(compiled.source, find)
    names = filter(None, entry.note.split(", "))
    findings = (f"{declaration.name}: the {name} are inaccurate" for name in names)
    warnings = compiled.warnings or tuple(filter(None, [entry.warning]))
    return Compiled(compiled.source, warnings, (*compiled.findings, *findings))


def op_files(
    project: Project,
    lock: str,
    origins: Mapping[str, Origins],
    twins: Mapping[str, str],
    declaration: Declaration,
) -> Built:
    # A stabiliser of its own keeps an op's bytes independent of what was compiled before it.
    stabilizer = Stabilizer(lock)
    source, warnings, findings = measured(declaration, stabilizer, twins.get(declaration.name, ""))
    module, _, extra = source.partition(PAGE_BREAK)
    if project.standalone:
        module, extra = map(standalone.relative, (module, extra))
    tests = render_tests(
        declaration, project.package, project.import_root, findings, origins[declaration.name]
    )
    module_path, tests_path = project.files_of(declaration.name)
    return Built(
        extra=stamps.stamp(project.extra_of(declaration.name), extra),
        module=stamps.stamp(module_path, module),
        tests=stamps.stamp(tests_path, tests, owner=project.package),
        lock=stabilizer.lock_text(),
        warnings=warnings,
    )


def package_files(
    project: Project, built: Mapping[str, Built], lock: str, others: Sequence[str]
) -> dict[Path, str]:
    """The files of the ops in `others` stay as they are.

    `__init__.py` comes last, so that it never lists an op whose module is not there yet.
    """
    names = sorted([*built, *others])
    exports = {name: module for module, _, name in (e.rpartition(".") for e in project.exports)}
    if clashes := sorted(exports.keys() & set(names)):
        raise ProjectError(f"`{clashes[0]}` is both an op and one of [tool.opgen] exports")
    init = template("package.py.jinja").render(
        interface=INTERFACE, ops=[(name, variable_of(name)) for name in names], exports=exports
    )
    if project.standalone:
        init = standalone.relative(init)
    paths = [path for name in others for path in (project.extra_of(name), *project.files_of(name))]
    kept = {path: found.text for path in paths if (found := stamps.read(path))}
    texts = [text for name in sorted(built) for text in built[name].texts]
    texts += [lock, stamps.stamp(project.output / "__init__.py", init)]
    return kept | dict(zip(project.files(sorted(built)), texts, strict=True))
