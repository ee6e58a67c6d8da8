"""Lists the cases to run for an op, and makes each one's job."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opgen.bench import cases, scan_cases
from opgen.bench.job import Case, Job
from opgen.runtime.extra import run_module
from opgen.spec.declaration import Declaration
from opgen.unfold import lists


class Sizes(NamedTuple):
    """What is left empty has its default."""

    elements: Sequence[int] = ()
    rows: Sequence[int] = ()
    scans: Sequence[tuple[int, int]] = ()
    """(batch, hidden)"""
    steps: int = 0
    lengths: Mapping[str, int] = {}


class Subject:
    """An op under test."""

    def __init__(self, declaration: Declaration, source: str, shipped: bool) -> None:
        self.name = declaration.name
        self.axes = [axis for axis in declaration.frame if axis not in declaration.new_axes]
        if not declaration.leaves_frame:
            declaration = lists.flattened(declaration)
        self._declaration, self._source, self._shipped = declaration, source, shipped
        self._op = run_module(self.name, source)

    def cases(self, sizes: Sizes, like: Case) -> Iterator[Case]:
        if self._declaration.leaves_frame:
            for batch, hidden in sizes.scans or scan_cases.SHAPES:
                steps = (sizes.steps or scan_cases.STEPS) if self._declaration.scan else 0
                yield like._replace(size=batch * hidden, row=hidden, steps=steps)
        elif own := [pair for pair in sizes.lengths.items() if pair[0] in self.axes]:
            yield like._replace(size=1, lengths=own)
        else:
            for size, row in cases.sizes_for(self._op, sizes.elements, sizes.rows, like.layout):
                yield like._replace(size=size, row=row)

    def job(self, case: Case) -> Job:
        declaration = self._declaration
        if declaration.scan:
            return scan_cases.job_for(declaration, self._source, case)
        if declaration.leaves_frame:
            declaration = cases.with_square_matrices(declaration)
        return cases.job_for(declaration, self._op, self._source, self._shipped, case)
