"""Finds the regions of scans that another op's module holds already: a cell's, or a scan's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opgen.recurrent.steps import cut
from opgen.spec.declaration import Declaration

Loans = Mapping[int, tuple[str, int]]
"""For some of a scan's regions, an op and the number of the same region there."""


def loans_among(declarations: Sequence[Declaration]) -> dict[str, Loans]:
    """Only ops of one file lend to each other, since those are always built together."""
    held: list[tuple[Declaration, Declaration, int]] = []
    found: dict[str, dict[int, tuple[str, int]]] = {op.name: {} for op in declarations}
    files = {op.position.file for op in declarations if op.scan}
    for op in sorted((op for op in declarations if op.has_steps), key=_simplest_first):
        for number, region in enumerate(cut(op).regions if op.position.file in files else ()):
            for other, lender, lent in held if op.scan else ():
                same = replace(region, name=other.name) == other
                if same and lender.position.file == op.position.file:
                    found[op.name][number] = (lender.name, lent)
                    break
            else:
                held.append((region, op, number))
    return dict(found)


def _simplest_first(op: Declaration) -> tuple[bool, bool, str]:
    return op.scan is not None, bool(op.scan and op.scan.bidirectional), op.name
