"""Loads an op's extra file: what a call and its gradient do not need, kept out of its module."""

from __future__ import annotations

import importlib.util
import linecache
import os
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from opgen.runtime.fingerprint import digest
from opgen.runtime.record import Extra, Further

PAGE_BREAK = "\f\n"
"""Between a module and its extra file, where one text holds both. Neither has such a line."""
TEXT = "__extra__"
"""In the globals of a module that has no file, the text of its extra one."""


def stem_of(op: str) -> str:
    """No op's name starts with an underscore."""
    return f"_{op}_extra"


def run_module(name: str, source: str) -> Any:
    """What the module exports. Its source stays available to tracebacks and `inspect`.

    The text of its extra file follows a page break.
    """
    source, _, rest = source.partition(PAGE_BREAK)
    filename = f"<opgen {name} {digest([source])[:12]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": "opgen.compiler", TEXT: rest}
    exec(compile(source, filename, "exec"), namespace)
    return namespace[namespace["__all__"][0]]


class ExtraFile:
    def __init__(self, module: Mapping[str, Any], op: str, checksum: str) -> None:
        """`module` is the globals of the op's module, and `checksum` what the file must state."""
        self._module, self._op, self._checksum = module, op, checksum

    def spec(self) -> str:
        return self._extra().spec

    def further(self, number: int) -> Callable[[], Further]:
        return lambda: self._extra().further[number]

    def _extra(self) -> Extra:
        # Plans are cached by program, so threads that race must end with the same ones.
        return vars(self).get("_loaded") or vars(self).setdefault("_loaded", self._load())

    def _load(self) -> Extra:
        stem = stem_of(self._op)
        if TEXT in self._module:
            return run_module(stem, self._module[TEXT])
        # Not by way of `sys.modules`, where an earlier build's would outlive a reload of the op.
        folder = os.path.dirname(self._module["__file__"])
        name = ".".join(filter(None, [self._module["__package__"], stem]))
        finder = pkgutil.get_importer(folder)
        found = finder and finder.find_spec(name)
        path = os.path.join(folder, f"{stem}.py")
        if not found or not found.loader:
            raise ImportError(
                f"{self._op} needs {path}, which is missing. `opgen build` writes it beside the "
                "op's module, and the two belong together."
            )
        found.loader.exec_module(module := importlib.util.module_from_spec(found))
        if module.EXTRA.checksum != self._checksum:
            raise ImportError(
                f"{path} is from another build than the {self._op} that was imported. Run "
                "`opgen build`, then import the op again or restart Python."
            )
        return module.EXTRA
