"""Prints scalar bodies, in the subset of C that is also CUDA.

The headers that instantiate a body define `T`, `og_int`, `OG_BODY` and the `og_` functions.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from opgen.backends.statements import ATOM, UNARY, Printer, Text, formatted
from opgen.graph.node import Kind, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.names import Namer

_TYPES = {"float": "T", "wide": "double", "int": "og_int", "bool": "bool"}
_LINE_LENGTH = 96


class _CPrinter(Printer):
    def local_name(self, name: str) -> str:
        # The underscore keeps a spec's name apart from every keyword and macro of C and CUDA.
        letters = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in name)
        return self.namer.fresh(letters + "_")

    def literal(self, value: float | bool, kind: Kind) -> Text:
        if kind == "bool":
            return Text(str(value).lower())
        if math.isfinite(value):
            digits = repr(value).removesuffix(".0")
        else:
            digits = "OG_NAN" if math.isnan(value) else "OG_INF" if value > 0 else "-OG_INF"
        return Text(f"({_TYPES[kind]}){digits}", UNARY)

    def operation(self, node: Node, operands: list[Text]) -> Text:
        template = PRIMITIVES[node.op].c
        assert template is not None, f"{node.op} should have been expanded"
        if node.op == "to_float" and node.args[0].kind == "bool":
            # GCC does not vectorise the cast.
            return Text(f"og_where({operands[0].code}, (T)1, (T)0)")
        if template.startswith("("):
            return Text(template.format(operands[0].bound(ATOM)), UNARY)
        return formatted(node.op, template, operands)

    def stands_alone(self, node: Node, user: Node) -> bool:
        # Computed inside a branch, it could keep the compiler from vectorising the loop.
        return user.op == "where" and node is not user.args[0]


def print_body(
    reads: Mapping[Node, str], writes: Sequence[tuple[str, Node]], lets: Mapping[Node, str]
) -> str:
    printer = _CPrinter(Namer(), lets)
    given = {node: printer.local_name(name) for node, name in reads.items()}
    targets = [printer.local_name(name) for name, _ in writes]
    parameters = [f"const {_TYPES[node.kind]} {name}" for node, name in given.items()]
    parameters += [f"{_TYPES[n.kind]} *{t}" for t, (_, n) in zip(targets, writes, strict=True)]
    statements, results = printer.statements([node for _, node in writes], given.get)
    head = f"OG_BODY({', '.join(parameters)}) {{"
    if len(head) > _LINE_LENGTH:
        head = "OG_BODY(\n    " + ",\n    ".join(parameters) + "\n) {"
    lines = [f"const {_TYPES[node.kind]} {name} = {code};" for node, name, code in statements]
    lines += [f"*{target} = {code};" for target, code in zip(targets, results, strict=True)]
    return "\n".join([head, *(f"    {line}" for line in lines), "}"])
