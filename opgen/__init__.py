"""opgen: from an op's formula to fast, tested kernels and their gradients."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from opgen import outdated, wiring
from opgen.errors import SpecError
from opgen.runtime.config import config
from opgen.runtime.streams import seed

if TYPE_CHECKING:
    from opgen.autodiff.transforms import grad, value_and_grad, vjp
else:

    def __getattr__(name: str) -> Any:
        # On first use, so that importing an op does not load the tape.
        if name not in ("grad", "value_and_grad", "vjp"):
            raise AttributeError(f"module 'opgen' has no attribute {name!r}")
        from opgen.autodiff import transforms

        return globals().setdefault(name, getattr(transforms, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"
__all__ = ["SpecError", "compile", "config", "grad", "seed", "value_and_grad", "vjp"]

sys.meta_path.append(outdated.Finder)
wiring.register()


def compile(spec: str) -> SimpleNamespace:
    """Compile the ops in the YAML text `spec`, with no files. They are attributes of the result."""
    from opgen.compiler import compile_text

    if not isinstance(spec, str):
        raise TypeError(f"opgen.compile takes YAML text, not {type(spec).__name__}")
    return compile_text(spec)
