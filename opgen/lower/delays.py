"""Restates a lookup one step along a recurrence's axis as a delay, which its time loop can take."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.derive.loops import delay, delay_of
from opgen.derive.recurrences import is_scan
from opgen.graph.node import ZERO, Node
from opgen.graph.walk import rewrite, topological


def with_delays(roots: Sequence[Node]) -> list[Node]:
    times = {node.attr.axes for node in topological(roots) if is_scan(node)}

    def visit(node: Node) -> Node:
        if node.op != "reduce" or node.attr.how != "padded" or node.attr.axes not in times:
            return node
        (table, index), (_, axes, over) = node.args, node.attr
        return delay(table, ZERO, time, over) if (time := delay_of(index, axes)) else node

    return rewrite(roots, visit) if times else list(roots)
