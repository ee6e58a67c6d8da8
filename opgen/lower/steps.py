"""Orders a program's work as steps: fused kernels, and operations on whole arrays between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opgen.derive import Value
from opgen.derive.frame import Loop, is_running
from opgen.derive.functions import Like
from opgen.graph.node import Node, array
from opgen.graph.walk import substitute, topological
from opgen.lower.fusion import Fused, fuse
from opgen.lower.programs import Lowered
from opgen.names import Namer


class ArrayWork(NamedTuple):
    loop: Loop
    reads: tuple[str, ...]
    result: str


class Steps(NamedTuple):
    steps: list[Fused | ArrayWork]
    scratch: list[Value]
    """The arrays that pass from one step to another."""


def steps_of(lowered: Lowered, namer: Namer) -> Steps:
    found = Steps([], [])
    stored: dict[Node, Node] = {}

    def add_kernels(outputs: Sequence[Value]) -> None:
        terms = substitute([output.term for output in outputs], stored)
        ready = [o._replace(term=term) for o, term in zip(outputs, terms, strict=True)]
        found.steps.extend(fuse(ready, lowered.rows))

    def is_in_memory(node: Node) -> bool:
        return node in stored or (node.op == "array" and node.attr.name not in lowered.draws)

    for node in filter(is_running, topological(output.term for output in lowered.outputs)):
        how, _, over = node.attr
        operands = {
            arg: Value(namer.numbered("terms"), arg, over, Like("", over))
            for arg in node.args
            if not is_in_memory(arg)
        }
        add_kernels(list(operands.values()))
        reads = (
            operands[a].name if a in operands else stored.get(a, a).attr.name for a in node.args
        )
        result = Value(namer.numbered(how), node, over, Like("", over))
        found.steps.append(ArrayWork(node.attr, tuple(reads), result.name))
        found.scratch.extend([*operands.values(), result])
        stored[node] = array(result.name, collapsed=over)
    add_kernels(lowered.outputs)
    return found
