"""Unique identifiers for generated code."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator


class Namer:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._numbers: dict[str, Iterator[int]] = {}

    def fresh(self, name: str) -> str:
        """`name` itself if it is free, and else with a number."""
        if name in self.taken:
            return self.numbered(f"{name}_", start=2)
        self.taken.add(name)
        return name

    def numbered(self, stem: str, start: int = 0) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count(start))
        return self.fresh(next(n for i in numbers if (n := f"{stem}{i}") not in self.taken))
