"""Joins the scatters that are added together, so that they share one table.

The operands of a joined scatter are a term and its indices, then another term and its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.graph.node import ZERO, Node, make
from opgen.graph.walk import rewrite, topological


def with_scatters_joined(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, _joined)


def _joined(node: Node) -> Node:
    """A sum keeps its scatter outermost, where the next one can find it."""
    if node.op != "add":
        return node
    (a, first), (b, second) = map(_split, node.args)
    if first is ZERO or second is ZERO:
        return node if first is second else (a + b) + (first + second)
    if first.attr != second.attr:
        return node
    both = make("reduce", first.args + second.args, first.attr, collapsed=first.collapsed)
    return (a + b) + both


def _split(node: Node) -> tuple[Node, Node]:
    """The rest of a sum, and its scatter or 0."""
    if _is_at_data(node):
        return ZERO, node
    for rest, last in (node.args, node.args[::-1]) if node.op == "add" else ():
        if _is_at_data(last):
            return rest, last
    return node, ZERO


def _is_at_data(node: Node) -> bool:
    """A scatter at positions alone may yet run as a load."""
    if node.op != "reduce" or node.attr.how != "scatter":
        return False
    return any(part.op == "array" for part in topological(node.args[1 : 1 + len(node.attr.axes)]))
