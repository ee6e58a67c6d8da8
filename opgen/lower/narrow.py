"""Finds the costly values around a recurrence that have fewer axes than what reads them.

A time loop repeats its work for every entry of the states, so these are made once and stored.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.derive.recurrences import is_scan
from opgen.graph.axes import covers
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES, is_transcendental


def narrow_values(order: Sequence[Node]) -> list[Node]:
    """`order` is topological. There are none unless it has a recurrence."""
    if not any(map(is_scan, order)):
        return []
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
