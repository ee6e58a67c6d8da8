"""Chooses what backward reads from the forward pass instead of computing it again."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.derive import Value
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological

# Reading one more array from memory, in the units of `Primitive.cost`.
_READ_COST = 25


def row_statistics(forward: Sequence[Node], backward: Sequence[Node]) -> list[Node]:
    """The forward reductions that backward reads. Keeping one costs a value per row."""
    known = {node for node in topological(forward) if node.op == "reduce"}
    return [node for node in topological(backward, known.__contains__) if node in known]


def reusable_outputs(
    outputs: Sequence[Value], backward: Sequence[Node], statistics: Collection[Node]
) -> list[Value]:
    """The outputs that make backward cheaper. Each has the very bits that it would recompute."""
    kept = set(statistics)
    chosen = []
    for output in outputs:
        whole = not output.over and not any(n.op == "first" for n in topological([output.term]))
        if whole and _cost(backward, kept | {output.term}) < _cost(backward, kept):
            kept.add(output.term)
            chosen.append(output)
    return chosen


def _cost(roots: Sequence[Node], kept: Collection[Node]) -> float:
    total = 0.0
    for node in topological(roots, kept.__contains__):
        if node.varies != Varies.PER_ELEMENT or node.op == "reduce":
            continue
        is_read = node in kept or node.op not in PRIMITIVES
        total += _READ_COST if is_read else PRIMITIVES[node.op].cost
    return total
