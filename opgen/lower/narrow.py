"""Finds the costly values that have fewer axes than what reads them, to be made once and stored.

A kernel would compute a rotation's sines again for every head, and a function of a distance for
every coordinate.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opgen.derive.loops import FOLDS, Loop
from opgen.derive.recurrences import is_scan
from opgen.graph.axes import covers
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.walk import dependents, topological


def narrow_values(order: Sequence[Node], known_rows: Sequence[Loop]) -> list[Node]:
    """`order` is topological. What is fixed along a row is made once for it anyway."""
    if any(map(is_scan, order)):
        return _transcendental(order, ())
    folds = [node for node in order if node.op == "reduce" and node.attr.how in FOLDS]
    reduced = dependents(order, lambda node: node.op == "reduce")
    found = _transcendental(order, [*known_rows, *(fold.attr for fold in folds)])
    of_pairs = (value for fold in folds if fold.attr.how == "sum" for value in _of_distances(fold))
    return [*of_pairs, *(value for value in found if value not in reduced)]


def around_recurrences(order: Sequence[Node]) -> list[Node]:
    """A time loop would repeat these for every entry of the states."""
    return _transcendental(order, ()) if any(map(is_scan, order)) else []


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


def _transcendental(order: Sequence[Node], rows: Sequence[Loop]) -> list[Node]:
    costly: set[Node] = set()
    found: dict[Node, None] = {}
    for node in order:
        if node.op not in PRIMITIVES or node.varies != Varies.PER_ELEMENT:
            continue
        own = [arg for arg in node.args if arg in costly]
        narrow = [a for a in own if a.kind == "float" and not covers(node.collapsed, a.collapsed)]
        along = [row.axes for row in rows if row.over == node.collapsed]
        found |= {a: None for a in narrow if not any(covers(a.collapsed, axes) for axes in along)}
        if is_transcendental(node, powers=True) or len(own) > len(narrow):
            costly.add(node)
    return list(found)
