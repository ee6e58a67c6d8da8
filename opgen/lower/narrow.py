"""Finds the costly values that have fewer axes than what reads them, to be made once and stored.

A time loop would repeat their work for every entry of the states, and a sum over pairs of points
for every coordinate.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opgen.derive.loops import FOLDS
from opgen.derive.recurrences import is_scan
from opgen.graph.axes import covers
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.walk import dependents, topological


def narrow_values(order: Sequence[Node]) -> list[Node]:
    """`order` is topological."""
    if any(map(is_scan, order)):
        return _around_recurrences(order)
    sums = (node for node in order if node.op == "reduce" and node.attr.how == "sum")
    return [value for total in sums for value in _of_distances(total)]


def _of_distances(total: Node) -> Iterator[Node]:
    """The functions of an inner reduction, where the loop of `total` has its axes again."""
    _, axes, over = total.attr
    parts = topological(total.args, lambda node: node.op == "reduce")
    folds = [part for part in parts if part.op == "reduce" and part.attr.how in FOLDS]
    inner = {fold for fold in folds if fold.attr.over == over and fold.attr.axes.isdisjoint(axes)}
    shapes, later = {fold.collapsed for fold in inner}, dependents(parts, inner.__contains__)
    for reader in (part for part in parts if part.collapsed == over and part.op != "reduce"):
        own = (arg for arg in reader.args if arg in later and arg.collapsed in shapes)
        yield from (arg for arg in own if arg.kind == "float" and arg.op != "reduce")


def _around_recurrences(order: Sequence[Node]) -> list[Node]:
    costly: set[Node] = set()
    found: dict[Node, None] = {}
    for node in order:
        if node.op not in PRIMITIVES or node.varies != Varies.PER_ELEMENT:
            continue
        own = [arg for arg in node.args if arg in costly]
        narrow = [a for a in own if a.kind == "float" and not covers(node.collapsed, a.collapsed)]
        found |= dict.fromkeys(narrow)
        if is_transcendental(node, powers=True) or len(own) > len(narrow):
            costly.add(node)
    return list(found)
