"""Binds a written formula to an array library's own operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opgen.bench.job import Formula, Unsupported


def compose(formula: Formula | str, xp: Any, special: Mapping[str, Any]) -> Callable[..., Any]:
    """`xp` is shaped like NumPy. `special` has what `xp` lacks, or names in its own way."""
    if isinstance(formula, str):
        raise Unsupported(formula)
    names: dict[str, Any] = {"inf": float("inf"), "nan": float("nan")}
    for name in formula.functions:
        names[name] = special.get(name) or getattr(xp, name, None)
        if names[name] is None:
            raise Unsupported(f"it has no `{name}`")
    exec(formula.source, names)
    return names["formula"]
