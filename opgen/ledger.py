"""What the last build on this machine made, and from what, so that the next can skip it.

The ledger is a cache in the package's `__pycache__`, never committed: its keys cover the compiler's
own source, which may change while the output does not. Without it, a build compiles everything.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from opgen import stamps
from opgen.project import Project, specs_under
from opgen.runtime.fingerprint import fingerprint
from opgen.runtime.folders import folder_of

if TYPE_CHECKING:
    from opgen.origins import Origins
    from opgen.spec.declaration import Declaration
    from opgen.spec.library import Library

_LIBRARIES = ("jinja2", "mpmath", "numpy", "pyyaml", "sympy")


class Built(NamedTuple):
    """One op's share of a build."""

    extra: str
    module: str
    tests: str
    lock: str
    warnings: Sequence[str]

    @property
    def texts(self) -> tuple[str, str, str]:
        """In the order of `Project.files`."""
        return self.extra, self.module, self.tests


class Ledger:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._path = project.output / "__pycache__" / "opgen-ledger.json"
        tools = [fingerprint(), sys.version, *map(importlib.metadata.version, _LIBRARIES)]
        layout = project.package, project.import_root, project.exports, project.standalone
        self._settings = repr((tools, *layout))
        self._specs = _specs_digest(project)
        lock = stamps.read(project.output / stamps.LOCK)
        self.lock = lock.text if lock else ""
        expected = (self._settings, stamps.checksum(self.lock))
        try:
            self._last = json.loads(self._path.read_text(encoding="utf-8"))
            if (self._last["settings"], self._last["lock"]) != expected:
                raise ValueError("made by another compiler, or from another lock")
        except (OSError, ValueError, LookupError, TypeError):
            self._last = {"specs": None, "init": None, "ops": {}}

    def recall_all(self) -> dict[str, Built] | None:
        """Every op, if no spec and no generated file has changed. This loads no spec."""
        if self._last["specs"] != self._specs or self._last["init"] != self._init_checksum():
            return None
        built = {name: found for name in self._last["ops"] if (found := self._read(name))}
        return built if len(built) == len(self._last["ops"]) else None

    def recall(self, declaration: Declaration, origins: Origins | None = None) -> Built | None:
        """With `origins`, only if its spec files have not moved."""
        entry = self._last["ops"].get(declaration.name)
        if entry and entry["key"] == _key(declaration) and origins in (None, entry["origins"]):
            return self._read(declaration.name)
        return None

    def save(
        self,
        declarations: Sequence[Declaration],
        origins: Mapping[str, Origins],
        built: Mapping[str, Built],
        files: Mapping[Path, str],
        others: Sequence[str],
    ) -> None:
        """`others` are the ops that the build left as they were."""
        ops = {name: entry for name, entry in self._last["ops"].items() if name in others}
        for declaration in declarations:
            op = built[declaration.name]
            ops[declaration.name] = {
                "key": _key(declaration),
                "origins": origins[declaration.name],
                "checksum": stamps.checksum("".join(op.texts)),
                "lock": op.lock,
                "warnings": op.warnings,
            }
        # If a spec was saved during the build, either version may be the one that was read.
        is_settled = not others and self._specs == _specs_digest(self._project)
        state = {
            "settings": self._settings,
            "specs": self._specs if is_settled else None,
            "lock": stamps.checksum(files[self._project.output / stamps.LOCK]),
            "init": stamps.checksum(files[self._project.output / "__init__.py"]),
            "ops": ops,
        }
        # A ledger that is missing or cut short only costs time.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            self._path.write_text(json.dumps(state), encoding="utf-8")

    def _init_checksum(self) -> str:
        init = stamps.read(self._project.output / "__init__.py")
        return stamps.checksum(init.text if init else "")

    def _read(self, name: str) -> Built | None:
        entry = self._last["ops"][name]
        paths = (self._project.extra_of(name), *self._project.files_of(name))
        extra, module, tests = (found.text if found else "" for found in map(stamps.read, paths))
        if stamps.checksum(extra + module + tests) == entry["checksum"]:
            return Built(extra, module, tests, entry["lock"], entry["warnings"])
        return None


def _specs_digest(project: Project) -> str:
    files = project.spec_files()
    places = [os.path.relpath(file.resolve(), project.tests.resolve()) for file in files]
    files += specs_under(folder_of("opgen.specs"))
    return stamps.checksum(repr([places, *map(_content, files)]))


def _content(file: Path) -> bytes | str:
    if file.suffix != ".py":
        return file.read_bytes()
    # What it imports may have changed.
    from opgen.python.files import specs_in

    return specs_in(file, file.read_bytes())


def _key(declaration: Declaration) -> str:
    """Covers the op's own text, and that of each shipped op that it could be calling."""
    texts, seen = [declaration.source], set()
    for text in texts:
        for word in re.findall(r"\w+", text):
            if word not in seen:
                seen.add(word)
                texts += filter(None, [_shipped_text(word)])
    return stamps.checksum("\0".join(texts))


@functools.cache
def _shipped_text(name: str) -> str:
    op = _shipped().get(name)
    return op.yaml if op else ""


@functools.cache
def _shipped() -> Library:
    from opgen.spec.library import shipped
    from opgen.spec.problems import Problems

    return shipped(Problems())
