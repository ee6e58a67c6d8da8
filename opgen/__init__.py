"""opgen: from an op's formula to fast, tested kernels and their gradients."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from opgen import outdated, wiring
from opgen.errors import SpecError
from opgen.runtime.config import config
from opgen.runtime.streams import seed

if TYPE_CHECKING:
    from opgen.autodiff.transforms import grad, value_and_grad, vjp
    from opgen.python.function import op
    from opgen.python.symbolic import from_sympy
else:
    _MODULES = dict.fromkeys(["grad", "value_and_grad", "vjp"], "autodiff.transforms")
    _MODULES |= {"op": "python.function", "from_sympy": "python.symbolic"}

    def __getattr__(name: str) -> Any:
        # On first use, so that importing an op loads neither the tape nor the tracer.
        if name == "ops":
            return importlib.import_module("opgen.ops")
        if name not in _MODULES:
            raise AttributeError(f"module 'opgen' has no attribute {name!r}")
        module = importlib.import_module(f"opgen.{_MODULES[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"
__all__ = [
    "SpecError",
    "compile",
    "config",
    "from_sympy",
    "grad",
    "op",
    "seed",
    "value_and_grad",
    "vjp",
]

sys.meta_path.append(outdated.Finder)
wiring.register()


def compile(spec: str | Mapping[str, Any] | os.PathLike[str]) -> SimpleNamespace:
    """Compile the ops of YAML text, a dict or a `Path`. They are attributes of the result."""
    from opgen.compiler import compile_all
    from opgen.python.dicts import as_yaml
    from opgen.spec import load_files, load_text

    if isinstance(spec, os.PathLike):
        return compile_all(load_files([spec]))
    if not isinstance(spec, str | Mapping):
        advice = "; for a function, use opgen.op" * callable(spec)
        raise TypeError(
            f"opgen.compile takes YAML text, a dict or a Path, not {type(spec).__name__}{advice}"
        )
    if isinstance(spec, str) and re.fullmatch(r"[^\n]*\.(ya?ml|py)", spec) and ": " not in spec:
        raise SpecError(f"<spec>:1:1: a str is YAML text; for a file, pass Path({spec!r})")
    return compile_all(load_text(spec if isinstance(spec, str) else as_yaml(spec)))
