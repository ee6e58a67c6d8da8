"""Prints a CUDA kernel to be read: in the spec's names, with its short bodies written in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from opgen.backends.c_family import Variables
from opgen.backends.literals import filled
from opgen.backends.loop_form import Block, Form
from opgen.runtime.cuda.source import INDENT, KernelPrinter
from opgen.runtime.planner import Sweep, needed_for
from opgen.runtime.record import C_TYPES, Kernel, Reduce, Stage

# Assignments. A longer block is called as a function, so that its text stands only in its C body.
_LONGEST_REPEATED = 5


def is_called(part: Block | Reduce) -> bool:
    return isinstance(part, Block) and len(part.assignments) > _LONGEST_REPEATED


class ModuleKernelPrinter(KernelPrinter):
    def __init__(self, kernel: Kernel, form: Form) -> None:
        """`kernel` is the outline of `form`."""
        self._variables = Variables(["plan", "row", "i"])
        pairs = [(s, b) for s, b in zip(kernel.stages, form, strict=True) if isinstance(s, Stage)]
        super().__init__(kernel, [stage for stage, block in pairs if is_called(block)])
        self._blocks = {id(s): b for s, b in pairs if isinstance(b, Block) and not is_called(b)}
        self._added: dict[str, str] = {}
        """The terms that nothing else in this sweep reads, each with its sum. They need no name."""

    def _new_variable(self, name: str) -> str:
        return self._variables.new(name)

    def _listing(self, opening: str, items: Sequence[str], closing: str, depth: int) -> list[str]:
        return call_lines(opening, items, closing, depth)

    def _sweep(self, sweep: Sweep, so_far: list[Stage], within: str, depth: int) -> list[str]:
        terms = [reduction.term for reduction in sweep.reductions]
        stores = [name for stage in sweep.stages for name in stage.writes if name in self._stores]
        stages, live = needed_for(so_far, [*stores, *terms])
        uses = Counter([*stores, *terms])
        for stage in (stage for stage in stages if isinstance(stage, Stage)):
            block = self._blocks.get(id(stage))
            for each in block.needed_for(live) if block else [stage]:
                uses.update(each.reads)
        self._added = {
            r.term: self._results[r.result] for r in sweep.reductions if uses[r.term] == 1
        }
        return super()._sweep(sweep, so_far, within, depth)

    def _body(
        self,
        stage: Stage,
        live: Collection[str],
        known: dict[str, str],
        stores: Collection[str],
        depth: int,
    ) -> list[str]:
        if id(stage) not in self._blocks:
            return super()._body(stage, live, known, stores, depth)
        lines = []
        for name, kind, code in self._blocks[id(stage)].needed_for(live):
            value = code.format_map(known)
            if name in self._added:
                lines.append(f"{self._added[name]}.add(i, {value});")
                continue
            known[name] = self._target(stage, name, stores)
            declared = "" if name in stores else f"const {C_TYPES[kind]} "
            lines.append(f"{declared}{known[name]} = {value};")
        return [INDENT * depth + line for line in lines]


def call_lines(opening: str, items: Sequence[str], closing: str, depth: int) -> list[str]:
    words = [*(f"{item}," for item in items[:-1]), items[-1] + closing]
    words[0] = opening + words[0]
    return filled(words, INDENT * depth, INDENT * (depth + 2))
