"""Where a project keeps its specs, its generated package and that package's tests."""

from __future__ import annotations

import keyword
import os
import sys
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opgen import stamps
from opgen.runtime import extra

_DEFAULTS: dict[str, Any] = {
    "specs": "specs",
    "output": "generated",
    "tests": "tests/generated",
    "package": "",
    "exports": [],
}
RUNTIME = "_opgen"
"""The folder in which a standalone package has its runtime."""
_LISTS = ("specs", "exports")
_SPEC_SUFFIXES = (".yaml", ".yml")
_TAKEN_PACKAGES = sys.stdlib_module_names | {"numpy", "opgen", "pytest"}


class ProjectError(Exception):
    """The project's settings or folders do not allow what was asked."""


@dataclass(frozen=True)
class Project:
    specs: tuple[Path, ...]
    """Files and folders."""
    output: Path
    tests: Path
    package: str
    """The name that `output` is imported by."""
    owns_tests: bool = True
    """Whether any generated test in `tests` is this package's, even under an earlier name."""
    exports: tuple[str, ...] = ()
    """Hand-written functions, as `module.name`, that the package offers beside its ops."""
    usual_specs: tuple[Path, ...] = ()
    """What `specs` are when a build names none."""
    standalone: bool = False

    @property
    def was_standalone(self) -> bool:
        return stamps.read(self.output / RUNTIME / "__init__.py") is not None

    @property
    def import_root(self) -> str | None:
        """The folder that holds the package, as seen from the tests. None if it is installed."""
        names = tuple(self.package.split("."))
        output = self.output.resolve()
        if output.parts[-len(names) :] != names:
            return None
        root = output.parents[len(names) - 1]
        return Path(os.path.relpath(root, self.tests.resolve())).as_posix()

    def files_of(self, op: str) -> tuple[Path, Path]:
        """An op's module, and its tests."""
        return self.output / f"{op}.py", self.tests / f"test_{op}.py"

    def extra_of(self, op: str) -> Path:
        """The file that an op's module loads on first use."""
        return self.output / f"{extra.stem_of(op)}.py"

    def files(self, ops: Iterable[str]) -> list[Path]:
        """All that a build of these ops writes."""
        own = [path for op in ops for path in (self.extra_of(op), *self.files_of(op))]
        return [*own, self.output / stamps.LOCK, self.output / "__init__.py"]

    def spec_files(self) -> list[Path]:
        found: dict[Path, Path] = {}
        for path in self.specs:
            if not path.exists():
                advice = "name spec files here, not ops" if not path.suffix else "check its path"
                if path in self.usual_specs:
                    advice = "go to the project's folder, or start one with `opgen init`"
                raise ProjectError(f"{path}: no such file or folder; {advice}")
            files = specs_under(path) if path.is_dir() else [path]
            if not files:
                raise ProjectError(f"{path}: this folder has no .yaml or .yml file")
            found |= {file.resolve(): file for file in files}
        return list(found.values())


def specs_under(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SPEC_SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )


def find_project(
    specs: Sequence[Path] = (),
    output: Path | None = None,
    tests: Path | None = None,
    standalone: bool | None = None,
) -> Project:
    """The project of the current folder. Arguments override `[tool.opgen]` and the defaults.

    A package stays standalone until `standalone` is False.
    """
    root, table = _find_settings()
    settings = _DEFAULTS | table
    own_output, own_tests = root / settings["output"], root / settings["tests"]
    output = output or own_output
    is_own = output.resolve() == own_output.resolve()
    package = (is_own and settings["package"]) or _import_name(output)
    check_package(package, output)
    if tests is None:
        inside = output.resolve().is_relative_to(root.resolve())
        vacant = inside and not table and stamps.owners(own_tests) <= {package}
        tests = own_tests if is_own or vacant else output / "tests"
    if tests.resolve() == output.resolve():
        raise ProjectError(f"{output}: the package and its tests need a folder each")
    named, exports = (_listed(settings[key]) for key in _LISTS)
    for name in exports:
        if "." not in name or not _is_import_name(name):
            raise ProjectError(f"`{name}` in [tool.opgen] exports must have the form module.name")
    project = Project(
        specs=tuple(specs) or tuple(root / name for name in named),
        output=output,
        tests=tests,
        package=package,
        owns_tests=bool(table) and is_own and tests.resolve() == own_tests.resolve(),
        exports=tuple(exports) if is_own else (),
        usual_specs=tuple(root / name for name in named) if is_own or not specs else (),
    )
    return replace(project, standalone=project.was_standalone if standalone is None else standalone)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_import_name(dotted: str) -> bool:
    return all(name.isidentifier() and not keyword.iskeyword(name) for name in dotted.split("."))


def _find_settings() -> tuple[Path, dict[str, Any]]:
    """The nearest folder with a `pyproject.toml` or with specs ends the search."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        root = Path(os.path.relpath(folder))
        if (root / "pyproject.toml").is_file():
            table = _read_table(root / "pyproject.toml")
            return (root if table else Path()), table
        if (root / _DEFAULTS["specs"]).is_dir():
            break
    return Path(), {}


def _read_table(path: Path) -> dict[str, Any]:
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise ProjectError(f"{path}: {error}") from None
    table = tools.get("opgen", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise ProjectError(f"{path}: [tool.opgen] must be a table")
    for key, value in table.items():
        if key not in _DEFAULTS:
            known = ", ".join(_DEFAULTS)
            raise ProjectError(f"{path}: [tool.opgen] has no setting `{key}`, only {known}")
        items = _listed(value) if key in _LISTS and value else [value]
        if not all(isinstance(item, str) and item for item in items):
            wanted = "a string, or a list of strings" if key in _LISTS else "a string"
            raise ProjectError(f"{path}: `{key}` in [tool.opgen] must be {wanted}")
    return table


def _import_name(output: Path) -> str:
    folder = output.resolve()
    names = [folder.name]
    for parent in folder.parents:
        if not (parent / "__init__.py").is_file():
            break
        names.insert(0, parent.name)
    return ".".join(names)


def check_package(package: str, where: object) -> None:
    if not _is_import_name(package):
        raise ProjectError(
            f"{where}: Python could not import a package named `{package}`; "
            "use letters, digits and underscores"
        )
    if package in _TAKEN_PACKAGES:
        raise ProjectError(f"{where}: `{package}` is another package's name; choose a new one")
