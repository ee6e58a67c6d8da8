"""The check that an op was built from its spec as that is now."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opgen.errors import SpecError
from opgen.spec.loader import ops_in


def require_current(op: Any, specs: Mapping[str, str], tests: str) -> None:
    """`specs` has the file of the op and of each that it calls, as seen from the file `tests`."""
    __tracebackhide__ = True
    for name, path in specs.items():
        try:
            written = ops_in(Path(tests).resolve().parent / path).get(name)
        except SpecError as error:
            raise AssertionError(f"{error}\nRun `opgen build`.") from None
        if written is None or f"\n{written.yaml}\n" not in f"\n{op.record.spec}\n":
            raise AssertionError(
                f"`{name}` in {path} has changed since `{op.record.name}` was built: "
                "run `opgen build`"
            )
