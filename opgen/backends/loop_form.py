"""The loop form: a kernel as stages of assignments, and the reductions between them.

Both C and CUDA are rendered from it. The headers define `T`, `og_int` and the `og_` functions.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from opgen.backends.lookups import costly_values, in_stretches
from opgen.backends.statements import ATOM, UNARY, Printer, Text, formatted
from opgen.c_names import Variables
from opgen.graph.node import Kind, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.names import Namer
from opgen.runtime.native.bodies import OUTLINED
from opgen.runtime.planner import needed_for
from opgen.runtime.record import C_TYPES, Assignment, Lookup, Stage

_FIELD = re.compile(r"\{([^}]*)\}")
# Calls in one body. Inlined, each costs the C compiler up to 0.15 s and 2 MB.
_MOST_INLINED = 64
_SELECTIONS = ("where", "gate")


def assignment(name: str, c_type: str, code: str) -> Assignment:
    return Assignment(name, c_type, code, tuple(_FIELD.findall(code)))


def stage_of(
    reads: Mapping[str, str],
    assignments: Sequence[Assignment],
    per_row: bool,
    calls: Sequence[str],
    lookups: Sequence[Lookup] = (),
) -> Stage:
    """`reads` has the type of each, and `calls` a math function for each call of one."""
    writes = {name: c_type for name, c_type, *_ in assignments if not name.startswith("_")}
    if lookups:
        assignments, lookups = in_stretches(assignments, list(writes), lookups)
    variables, text = Variables(), "\n"
    local = {name: variables.new(name) for name in (*reads, *writes)}
    for name, c_type, code, _ in assignments:
        target = local.get(name) or f"const {c_type} {local.setdefault(name, variables.new(name))}"
        text += f"    {target} = {code.format_map(local)};\n"
    needs = {write: set(needed_for(assignments, [write])[1]) for write in writes}
    return Stage(
        text,
        tuple((c_type, local[name]) for name, c_type in {**reads, **writes}.items()),
        tuple(reads),
        {write: tuple(read for read in reads if read in needs[write]) for write in writes},
        per_row,
        tuple(sorted(set(calls))),
        sum(call in OUTLINED for call in calls) > _MOST_INLINED,
        tuple(
            each._replace(
                variable=local[each.variable], values=(*map(local.__getitem__, each.values),)
            )
            for each in lookups
        ),
        tuple(assignments),
    )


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


def printed_stage(
    reads: Mapping[Node, str],
    writes: Sequence[tuple[str, Node]],
    lets: Mapping[Node, str],
    per_row: bool,
) -> Stage:
    printer = _CPrinter(lets)
    given = {node: f"{{{name}}}" for node, name in reads.items()}
    named = {node: f"{{{name}}}" for name, node in reversed(writes)}
    roots = [node for _, node in writes]
    costly = [] if per_row else costly_values(roots, reads)
    apart = {node for each in costly for node in each.values}
    statements, results = printer.statements(roots, given.get, named, apart)
    names = {node: name[1:-1] for node, name, _ in statements}
    lookups = [Lookup(reads[x], (*map(names.__getitem__, own),), cost) for x, own, cost in costly]
    assignments = [assignment(name[1:-1], C_TYPES[n.kind], code) for n, name, code in statements]
    # What is left is a copy or a constant.
    assignments += [
        assignment(name, C_TYPES[node.kind], code)
        for (name, node), code in zip(writes, results, strict=True)
        if code != f"{{{name}}}"
    ]
    types = {name: C_TYPES[node.kind] for node, name in reads.items()}
    return stage_of(types, assignments, per_row, printer.calls, lookups)
