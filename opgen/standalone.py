"""`opgen build --standalone`: a copy of the runtime inside the package, imported relatively."""

from __future__ import annotations

import ast
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from opgen import __version__, stamps
from opgen.backends.module import template
from opgen.project import RUNTIME, Project, ProjectError
from opgen.runtime.fingerprint import fingerprint
from opgen.runtime.folders import folder_of

_ENTRIES = ("runtime", "runtime.op", "runtime.types")
"""What generated code imports from."""
_IMPORTED_BY_NAME = ("wiring", "runtime.native.engine", "runtime.cuda.installation")
_USED_BY_OPS = ("declare", "package", "record", "special")
_STAND_INS = ("compiler", "platformdirs")
_NOT_FOR_RUNNING = ("project", "standalone", "simulator", "__pycache__")


def _imports(source: str) -> Iterator[ast.ImportFrom]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and re.match(r"opgen\b", node.module or ""):
            yield node


def relative(source: str, root: str = f".{RUNTIME}.") -> str:
    """With its imports from opgen made from `root`, which ends in a dot."""
    lines = source.split("\n")
    for node in _imports(source):
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = re.sub(r"from opgen\b\.?", f"from {root}", line, count=1)
    return "\n".join(lines)


def _modules() -> dict[Path, str]:
    """Those that generated code imports, and all that they do in turn."""
    root, found = folder_of("opgen"), dict[Path, str]()
    wanted = [*_ENTRIES, *_IMPORTED_BY_NAME, *(f"runtime.{name}" for name in _USED_BY_OPS)]
    for name in wanted:
        stem = Path(*name.split("."))
        path = stem / "__init__.py" if (root / stem).is_dir() else Path(f"{stem}.py")
        if name in ("", *_STAND_INS) or path in found or not (root / path).is_file():
            continue
        source, dots = (root / path).read_text(encoding="utf-8"), "." * len(path.parts)
        text = relative(source, dots)
        found[path] = re.sub(r"(?m)^( *)(import platformdirs)$", rf"\1from {dots} \2", text)
        wanted.append(name.rpartition(".")[0])
        for node in _imports(source):
            module = str(node.module).partition(".")[2]
            wanted += [module, *(f"{module}.{each.name}".lstrip(".") for each in node.names)]
    return found


def _files() -> dict[Path, str]:
    files, templates = _modules(), folder_of("opgen.templates")
    for path in templates.rglob("*"):
        inner = path.relative_to(templates)
        is_wanted = path.suffix != ".jinja" and not {*inner.parts} & {*_NOT_FOR_RUNNING}
        if is_wanted and path.is_file():
            files["templates" / inner] = path.read_bytes().decode()
    values = {"version": __version__, "fingerprint": fingerprint(), "entries": _ENTRIES}
    for name in _STAND_INS:
        files[Path(f"{name}.py")] = template(f"standalone/{name}.py.jinja").render(values)
    entry = Path("__init__.py")
    return files | {
        entry: stamps.stamp(entry, template("standalone/entry.py.jinja").render(values))
    }


def sync(project: Project, check: bool) -> bool:
    """Write or remove the package's runtime, unless `check`. Returns whether it was out of date."""
    folder = project.output / RUNTIME
    wanted = {path: text.encode() for path, text in _files().items()} if project.standalone else {}
    paths = [p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts]
    if wanted == {path.relative_to(folder): path.read_bytes() for path in paths}:
        return False
    if paths and not stamps.read(folder / "__init__.py"):
        raise ProjectError(f"{folder}: opgen did not write this folder, and will not replace it")
    try:
        if not check:
            if folder.exists():
                shutil.rmtree(folder)
            # The stamp comes first, so that a folder that was left half written is replaced.
            for path, content in reversed(wanted.items()):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
    except OSError as error:
        raise ProjectError(f"{error.filename}: {error.strerror}") from None
    return True
