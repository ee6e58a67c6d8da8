"""Leaves an entry out of a reduction, where the formula takes it back out afterwards.

`cumsum(x) - x` loses all that came before a huge entry, and `prod(x) / x` is NaN at a 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opgen.derive.loops import delay
from opgen.derive.recurrences import accumulation_of
from opgen.derive.reductions import product_of_others
from opgen.graph.indexing import Time
from opgen.graph.node import ZERO, Node, apply, where
from opgen.graph.terms import PRODUCTS, SUMS, Group, Part
from opgen.graph.walk import arrays_in, rewrite

_GROUPS = {op: group for group in (SUMS, PRODUCTS) for op in (group.joins, group.undoes)}


class _Others(NamedTuple):
    """A reduction's result without the entry at each place."""

    group: Group
    entry: Node
    value: Node


def with_entries_left_out(roots: Sequence[Node], later_orders: int) -> list[Node]:
    """`roots` are framed. They will be differentiated up to `later_orders` times."""
    known: dict[Node, _Others] = {}
    entries: set[Node] = set()

    def visit(node: Node) -> Node:
        if node.op == "reduce" and (found := _others(node, later_orders)):
            known[node] = found = _unmasked(found, node)
            entries.add(found.entry)
        if not known or (group := _GROUPS.get(node.op)) is None:
            return node
        parts = group.parts(node, entries - {node})
        for part in parts:
            own = known.get(part.node)
            if (
                own
                and own.group is group
                and (out := Part(own.entry, not part.is_inverse)) in parts
            ):
                parts[parts.index(part)] = part._replace(node=own.value)
                return group.without(parts, out)
        return node

    return rewrite(roots, visit)


def _others(node: Node, later_orders: int) -> _Others | None:
    how, axes, over = node.attr[:3]
    if how == "prod":
        return _Others(PRODUCTS, node.args[0], product_of_others(node, later_orders))
    if how == "cumsum" and len(node.args) == 1:
        return _Others(SUMS, node.args[0], delay(node, ZERO, Time(axes, False), over))
    if (found := accumulation_of(node)) is None:
        return None
    return _Others(_GROUPS[found.op], found.entry, delay(node, found.initial, found.time, over))


def _unmasked(found: _Others, total: Node) -> _Others:
    """An operand that may be broadcast is masked, so that each of its entries counts once."""
    group, masked, value = found
    if masked.op != "where" or masked.args[2] is not group.neutral:
        return found
    counts, entry, _ = masked.args
    value = where(counts, value, apply(group.undoes, total, entry))
    return found if arrays_in(counts) else _Others(group, entry, value)
