"""Finds the regions of scans that another op's module holds already: a cell's, or a scan's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from opgen.recurrent.steps import cut
from opgen.spec.declaration import Declaration


class Loan(NamedTuple):
    lender: str
    region: int | None
    """None if it is the whole of an op that has no regions."""


Loans = Mapping[int, Loan]
"""By the numbers of a scan's regions."""


def loans_among(declarations: Sequence[Declaration]) -> dict[str, Loans]:
    """Only ops of one file lend to each other, since those are always built together."""
    found: dict[str, dict[int, Loan]] = {op.name: {} for op in declarations}
    for file in {op.position.file for op in declarations if op.scan}:
        held: list[tuple[Declaration, Loan]] = []
        for op in sorted((op for op in declarations if op.position.file == file), key=_lends_first):
            for number, work in _work_of(op):
                loan = next((loan for other, loan in held if other == work), None)
                if loan and op.scan and number is not None:
                    found[op.name][number] = loan
                else:
                    held.append((work, Loan(op.name, number)))
    return dict(found)


def _lends_first(op: Declaration) -> tuple[bool, bool, str]:
    return op.scan is not None, bool(op.scan and op.scan.bidirectional), op.name


def _work_of(op: Declaration) -> Iterator[tuple[int | None, Declaration]]:
    """Each of its regions, or else itself, less all that has no effect on its programs."""
    for number, part in enumerate(cut(op).regions) if op.has_steps else [(None, op)]:
        bare = replace(part, name="", source="", doc="", see=(), examples=(), formulas={})
        yield number, replace(bare, order=(), keyword_only=0, parts=())
