"""Leaves an entry out of a reduction, where the formula takes it back out afterwards.

`cumsum(x) - x` loses all that came before a huge entry, and `prod(x) / x` is NaN at a 0.
Likewise `sum(x) - cumsum(x)` leaves out all the entries so far.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgen.derive.loops import accumulate, delay, reduce
from opgen.derive.recurrences import accumulation_of, parts_of, recurrence
from opgen.derive.reductions import product_of_others
from opgen.graph import indexing
from opgen.graph.indexing import Time
from opgen.graph.node import ONE, ZERO, Node, apply, array, reduction, where
from opgen.graph.terms import PRODUCTS, SUMS, Group, Part
from opgen.graph.walk import arrays_in, rewrite

_GROUPS = {op: group for group in (SUMS, PRODUCTS) for op in (group.joins, group.undoes)}


class _Others(NamedTuple):
    """A reduction's result without the entry at each place."""

    group: Group
    entry: Node
    value: Node


def with_ends_as_totals(roots: Sequence[Node]) -> list[Node]:
    """`roots` are as written. The last entry of a running sum is the sum."""

    def visit(node: Node) -> Node:
        if node.op != "pick" or (running := node.args[0]).op != "cumsum":
            return node
        length = indexing.length(node.attr)
        is_end = running.attr == node.attr and node.args[1] in (length - 1, length + -1)
        return reduction("sum", running.args[0], node.attr) if is_end else node

    return rewrite(roots, visit)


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
        if (later := _of_later_entries(group, parts, known)) is not None:
            return later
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


def _of_later_entries(
    group: Group, parts: list[Part], known: Mapping[Node, _Others]
) -> Node | None:
    """Their sum or product, if it takes a running one from the whole."""
    running = {own.value: node for node, own in known.items()} | {node: node for node in known}
    for part in (part for part in parts if part.node in running):
        node = running[part.node]
        if (backwards := _from_the_other_end(node)) is None or known[node].group is not group:
            continue
        total, later, time = backwards
        if (whole := Part(total, not part.is_inverse)) in parts:
            later = delay(later, group.neutral, time, node.collapsed)
            parts[parts.index(whole)] = whole._replace(node=later)
            # The running one may have had its own entry left out.
            own = [] if part.node is node else [whole._replace(node=known[node].entry)]
            return group.without([*parts, *own], part)
    return None


def _from_the_other_end(node: Node) -> tuple[Node, Node, Time] | None:
    """For a running sum or product: the whole, the one that runs the other way, and that way."""
    how, axes, over = node.attr[:3]
    if how == "cumsum":
        later = accumulate("suffix_sum", node.args, axes, over)
        return reduce("sum", node.args[0], axes, over), later, Time(axes, True)
    if (found := accumulation_of(node)) is None or (found.op, found.initial) != ("mul", ONE):
        return None
    state, time = array("later product'", collapsed=over), Time(axes, not found.time.reverse)
    later = parts_of(recurrence([state], [state * found.entry], [ONE], time))[0]
    return reduce("prod", found.entry, axes, over), later, time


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
