"""The names under which a framework's registry knows ops: one namespace per generated package."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Container
from typing import Any


def unused(op: Any, taken: Container[str]) -> tuple[str, str]:
    """A namespace and a name, such that `namespace::name` is not `taken`."""
    package, _, _ = type(op).__module__.rpartition(".")
    space, name = (re.sub(r"\W", "_", s, flags=re.ASCII) for s in (package, op.record.name))
    # Ops from `opgen.compile` have no package, and a package may be built and imported again.
    if not space or type(op).__module__ == "opgen.compiler" or f"{space}::{name}" in taken:
        space = "opgen_" + hashlib.sha256(op.record.spec.encode()).hexdigest()[:12]
    while f"{space}::{name}" in taken:
        space += "_"
    return space, name
