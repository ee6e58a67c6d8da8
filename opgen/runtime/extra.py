"""Loads an op's extra file: what a call and its gradient do not need, kept out of its module."""

from __future__ import annotations

import importlib.util
import linecache
import os
import pkgutil
import types
from collections.abc import Callable, Mapping
from typing import Any

from opgen.runtime.fingerprint import digest
from opgen.runtime.record import Extra, Further

PAGE_BREAK = "\f\n"
"""Between a module and its extra file, where one text holds both. Neither has such a line."""
TEXT = "__extra__"
"""In the globals of a module that has no file, the text of its extra one."""
_LOADER = "__extra_file__"
"""In the globals of an extra file, the `ExtraFile` that runs it."""


def stem_of(op: str) -> str:
    """No op's name starts with an underscore."""
    return f"_{op}_extra"


def run_module(name: str, source: str, **given: Any) -> Any:
    """What the module exports. Its source stays available to tracebacks and `inspect`.

    The text of its extra file follows a page break.
    """
    source, _, rest = source.partition(PAGE_BREAK)
    filename = f"<opgen {name} {digest([source])[:12]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": "opgen.compiler", TEXT: rest, **given}
    exec(compile(source, filename, "exec"), namespace)
    return namespace[namespace["__all__"][0]]


def module_of(extra: Mapping[str, Any], op: str, checksum: str) -> Any:
    """For an extra file with these globals, the module that it takes bodies and kernels from."""
    if _LOADER in extra:
        return extra[_LOADER].module_for(checksum)
    return importlib.import_module(".".join(filter(None, [extra["__package__"], op])))


class ExtraFile:
    def __init__(self, module: Mapping[str, Any], op: str, checksum: str) -> None:
        """`module` is the globals of the op's module, and `checksum` what the file must state."""
        self._module, self._op, self._checksum = module, op, checksum

    def spec(self) -> str:
        return self._extra().spec

    def further(self, number: int) -> Callable[[], Further]:
        return lambda: self._extra().further[number]

    def module_for(self, checksum: str) -> Any:
        if checksum != self._checksum:
            raise ImportError(
                f"{self._path} is from another build than the {self._op} that was imported. Run "
                "`opgen build`, then import the op again or restart Python."
            )
        return types.SimpleNamespace(**self._module)

    @property
    def _path(self) -> str:
        return os.path.join(os.path.dirname(self._module["__file__"]), f"{stem_of(self._op)}.py")

    def _extra(self) -> Extra:
        # Plans are cached by program, so threads that race must end with the same ones.
        return vars(self).get("_loaded") or vars(self).setdefault("_loaded", self._load())

    def _load(self) -> Extra:
        stem, given = stem_of(self._op), {_LOADER: self}
        if TEXT in self._module:
            return run_module(stem, self._module[TEXT], **given)
        # Not by way of `sys.modules`, where an earlier build's would outlive a reload of the op.
        name = ".".join(filter(None, [self._module["__package__"], stem]))
        finder = pkgutil.get_importer(os.path.dirname(self._path))
        found = finder and finder.find_spec(name)
        if not found or not found.loader:
            raise ImportError(
                f"{self._op} needs {self._path}, which is missing. `opgen build` writes it beside "
                "the op's module, and the two belong together."
            )
        vars(module := importlib.util.module_from_spec(found)).update(given)
        found.loader.exec_module(module)
        return module.EXTRA
