"""Sorts steps into those that run before a time loop, inside it and after it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Generic, TypeGuard, TypeVar

from opgen.runtime.record import ArrayStep

_Step = TypeVar("_Step")
_Names = Collection[str]


def is_scan(step: object) -> TypeGuard[ArrayStep]:
    return isinstance(step, ArrayStep) and step.how == "scan"


class Division(Generic[_Step]):
    def __init__(self) -> None:
        self.looped, self._late, self.early = set[str](), set[str](), set[str]()
        """The arrays that need the loop, those that need all of it, and those made before it."""
        self._added: list[tuple[_Step, _Names, _Names, int]] = []

    def add(
        self,
        step: _Step,
        reads: _Names,
        stores: _Names,
        fits: bool,
        leads: bool,
        joins: bool,
        whole: _Names = (),
    ) -> bool:
        """Whether it is inside, so far. The loop is for the steps that `lead`, and takes those that
        read them if they `fit`, and others that `join`. The `whole` stores come only at its end."""
        part = int(joins)
        if leads or not self.looped.isdisjoint(reads):
            part = 1 if fits and self._late.isdisjoint(reads) else 2
            self.looped.update(stores)
        self._late.update(((), whole, stores)[part])
        self.looped |= self._late
        self._added.append((step, reads, stores, part))
        return part == 1

    def parts(self) -> list[list[_Step]]:
        found: list[list[_Step]] = [[], [], []]
        for step, reads, stores, part in reversed(self._added):
            if not part or not self.early.isdisjoint(stores):
                part = 0
                self.early.update(reads)
            found[part].insert(0, step)
        return found
