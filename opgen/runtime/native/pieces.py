"""The pieces of C that are compiled and loaded, each known by a digest of its text."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from opgen.runtime.fingerprint import digest, digest_of_bytes
from opgen.runtime.folders import ROOT
from opgen.runtime.native import cache

_LOOP = """
#include "kernel.h"
#define OG_LOOP loop_{name}
#define OG_SCALAR_BODY body_{name}
{source}
#undef OG_LOOP
#undef OG_SCALAR_BODY
"""


class Piece(NamedTuple):
    source: str
    kind: Literal["loop", "routine", "library", "launcher"] = "loop"
    """A loop may share a file with others. A routine is one with a file and options of its own."""
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return digest([_LOOP if self.kind == "loop" else self.kind, *self.options, self.source])

    @property
    def text(self) -> str:
        if self.kind in ("loop", "routine"):
            return _LOOP.format(name=self.name, source=self.source)
        return self.source

    def load(self, path: Path) -> Any:
        """The address of a loop, the `CDLL` of a library, or the launcher's module."""
        if self.kind == "launcher":
            if ROOT != "opgen":  # It keeps state, so each copy of the runtime needs its own file.
                content = path.read_bytes()
                path = cache.cached_file(
                    [ROOT, digest_of_bytes(content)], ".so", lambda new: new.write_bytes(content)
                )
            loader = importlib.machinery.ExtensionFileLoader("opgen_launcher", str(path))
            spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=str(path))
            module = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            return module
        library = ctypes.CDLL(str(path))
        if self.kind == "library":
            return library
        return ctypes.cast(library[f"loop_{self.name}"], ctypes.c_void_p).value


# It serves every Python with this suffix and every NumPy with this major version.
_ABI = f"{importlib.machinery.EXTENSION_SUFFIXES[0]}, NumPy {np.__version__.partition('.')[0]}"
LAUNCHER = Piece(f'/* {_ABI} */\n#include "launcher/module.c"\n', "launcher", ("-O1", "-pthread"))
