"""The specs of the ops that a Python file defines. The file is run."""

from __future__ import annotations

import functools
import os
import runpy
import sys
from pathlib import Path

from opgen.errors import SpecError
from opgen.python.function import Function
from opgen.python.tracing import error_at, line_of
from opgen.runtime.op import Op

_MODULE = "__opgen_specs__"


def specs_in(path: str | os.PathLike[str], content: bytes) -> str:
    """A build asks several times, and runs the file once for each `content` that it has."""
    return _specs_in(Path(path).resolve(), content)


@functools.cache
def _specs_in(path: Path, content: bytes) -> str:
    sys.path.insert(0, str(path.parent))
    try:
        defined = runpy.run_path(str(path), run_name=_MODULE).values()
        specs = [each.spec for each in defined if _is_own(each)]
    except SpecError:
        raise
    except Exception as error:
        line = (error.lineno or 1) if isinstance(error, SyntaxError) else 0
        where = (str(path), line) if line else line_of(error) or (str(path), 1)
        raise error_at(where, f"{type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    if not specs:
        raise error_at((str(path), 1), "this file defines no op: decorate one with `@opgen.op`")
    return "\n".join(dict.fromkeys(specs))


def _is_own(value: object) -> bool:
    if isinstance(value, Function):
        return value.__module__ == _MODULE
    return isinstance(value, Op) and type(value).__module__ == "opgen.compiler"
