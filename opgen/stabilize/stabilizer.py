"""The entry point: one choice per unit and compute type."""

from __future__ import annotations

from collections.abc import Iterable

from opgen.graph.node import Node
from opgen.stabilize.choice import Choice, Context


class Stabilizer:
    def __init__(self, lock: str = "") -> None:
        self._lock = lock

    def stabilize(self, unit: Node, context: Context) -> Choice:
        return Choice(unit)

    def lock_text(self) -> str:
        return ""


def merge_locks(texts: Iterable[str]) -> str:
    return ""
