"""Finds the products that the native time loop takes over, and the arrays behind their matrices."""

from __future__ import annotations

from typing import NamedTuple

from opgen.runtime.recurrent.interpreter import Join, Step
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product, Transpose


class Part(NamedTuple):
    """The value `name`, or its transpose, is a matrix's columns from `start` up to `end`."""

    name: str
    is_transposed: bool
    start: int
    end: int


class Matrices:
    """The loop packs each matrix straight from its parts, so none is transposed or joined first."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._makers = {step.outputs[0]: step for step in plan.once}
        read_ahead = {name for step in plan.ahead for name in step.inputs}
        in_loop = [step for step in plan.loop if isinstance(step, Product)]
        read = [n for step in plan.loop if not isinstance(step, Product) for n in step.inputs]
        read += [*plan.carry.values(), *plan.emit, *(step.inputs[0] for step in in_loop)]
        self.rows = [name for name in plan.external if name in read]
        """The values from outside the loop that it reads row by row."""
        self.lifted = [
            step
            for step in plan.ahead
            if isinstance(step, Product)
            and step.outputs[0] in self.rows
            and step.outputs[0] not in read_ahead
            and all(plan.shapes[step.inputs[0]])
        ]
        """Products that need no state, and that only the loop reads."""
        self.parts = {step.inputs[1]: self._parts(step.inputs[1]) for step in self.lifted + in_loop}
        needed = {*self.rows, *(step.inputs[0] for step in self.lifted)}
        needed.update(part.name for parts in self.parts.values() for part in parts)
        self.before: list[Step] = []
        """The steps that are left to run before the loop."""
        for step in reversed([*plan.once, *plan.ahead]):
            unread = isinstance(step, Transpose | Join) and step.outputs[0] not in needed
            if not unread and step not in self.lifted:
                self.before.insert(0, step)
                needed.update(step.inputs)

    def _parts(self, name: str) -> list[Part]:
        join = self._makers.get(name)
        if isinstance(join, Join):
            spans = zip(join.inputs, join.edges, join.edges[1:], strict=False)
            parts = [Part(source, True, start, end) for source, start, end in spans]
        else:
            parts = [Part(name, False, 0, self._plan.shapes[name][1])]
        return list(map(self._at_source, parts))

    def _at_source(self, part: Part) -> Part:
        while isinstance(step := self._makers.get(part.name), Transpose):
            part = part._replace(name=step.inputs[0], is_transposed=not part.is_transposed)
        return part
