"""The loop form: a kernel as blocks of assignments and the reductions between them.

Both C and CUDA are rendered from it. The headers define `T`, `og_int` and the `og_` functions.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgen.backends.statements import ATOM, UNARY, Printer, Text, formatted
from opgen.graph.node import Kind, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.names import Namer
from opgen.runtime.record import C_TYPES, Reduce, Stage

_FIELD = re.compile(r"\{([^}]*)\}")
_SELECTIONS = ("where", "gate")


class Assignment(NamedTuple):
    name: str
    """A value of the record. One that starts with an underscore is its block's own."""
    kind: str
    code: str
    """An expression of C, with the names of values in braces."""

    @property
    def reads(self) -> list[str]:
        return _FIELD.findall(self.code)


class Block(NamedTuple):
    """What is done for one entry, or for one row."""

    reads: Mapping[str, str]
    """The kind of each value that it is given."""
    assignments: tuple[Assignment, ...]
    per_row: bool = False
    calls: tuple[str, ...] = ()
    """A math function for each call of one."""

    @property
    def writes(self) -> dict[str, str]:
        return {name: kind for name, kind, _ in self.assignments if not name.startswith("_")}

    def needed_for(self, wanted: Collection[str]) -> list[Assignment]:
        live, found = set(wanted), []
        for assignment in reversed(self.assignments):
            if assignment.name in live:
                found.append(assignment)
                live.update(assignment.reads)
        return found[::-1]

    def outline(self) -> Stage:
        """A stage with no code, for the planner to tell what needs what."""
        writes = {}
        for name in self.writes:
            read = {read for each in self.needed_for([name]) for read in each.reads}
            writes[name] = tuple(given for given in self.reads if given in read)
        variables = tuple((C_TYPES[kind], n) for n, kind in {**self.reads, **self.writes}.items())
        return Stage("", variables, tuple(self.reads), writes, self.per_row)


Form = list[Block | Reduce]


class _CPrinter(Printer):
    def __init__(self, lets: Mapping[Node, str]) -> None:
        super().__init__(Namer(), lets)
        self.calls: list[str] = []

    def temporary(self, let: str | None) -> str:
        return f"{{_{self.namer.fresh(let) if let else self.namer.numbered('')}}}"

    def literal(self, value: float | bool, kind: Kind) -> Text:
        if kind == "bool":
            return Text(str(value).lower())
        if math.isfinite(value):
            digits = repr(value).removesuffix(".0")
        else:
            digits = "OG_NAN" if math.isnan(value) else "OG_INF" if value > 0 else "-OG_INF"
        return Text(f"({C_TYPES[kind]}){digits}", UNARY)

    def operation(self, node: Node, operands: list[Text]) -> Text:
        template = PRIMITIVES[node.op].c
        assert template is not None, f"{node.op} should have been expanded"
        if node.op == "to_float" and node.args[0].kind == "bool":
            # GCC does not vectorise the cast.
            return Text(f"og_where({operands[0].code}, (T)1, (T)0)")
        if template.startswith("("):
            return Text(template.format(operands[0].bound(ATOM)), UNARY)
        function = template.partition("(")[0].lower()
        if function.startswith("og_") and node.op not in _SELECTIONS:
            self.calls.append(function.removeprefix("og_"))
        return formatted(node.op, template, operands)


def block_of(
    reads: Mapping[Node, str],
    writes: Sequence[tuple[str, Node]],
    lets: Mapping[Node, str],
    per_row: bool,
) -> Block:
    printer = _CPrinter(lets)
    given = {node: f"{{{name}}}" for node, name in reads.items()}
    named = {node: f"{{{name}}}" for name, node in reversed(writes)}
    statements, results = printer.statements([node for _, node in writes], given.get, named)
    assignments = [Assignment(name[1:-1], node.kind, code) for node, name, code in statements]
    # What is left is a copy or a constant.
    assignments += [
        Assignment(name, node.kind, code)
        for (name, node), code in zip(writes, results, strict=True)
        if code != f"{{{name}}}"
    ]
    kinds = {name: node.kind for node, name in reads.items()}
    return Block(kinds, tuple(assignments), per_row, tuple(printer.calls))
