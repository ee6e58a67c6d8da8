"""opgen: from an op's formula to fast, tested kernels and their gradients."""

from __future__ import annotations

from types import SimpleNamespace

from opgen.errors import SpecError
from opgen.runtime.config import config
from opgen.runtime.streams import seed

__version__ = "0.1.0"
__all__ = ["SpecError", "compile", "config", "seed"]


def compile(spec: str) -> SimpleNamespace:
    """Compile the ops in the YAML text `spec`, with no files. They are attributes of the result."""
    from opgen.compiler import compile_text

    if not isinstance(spec, str):
        raise TypeError(f"opgen.compile takes YAML text, not {type(spec).__name__}")
    return compile_text(spec)
