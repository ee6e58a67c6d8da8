"""Finds the costly values of a body that depend on one array alone.

Where that array has 16 bits, the native back end looks them up: see `opgen.runtime.native.tables`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import dependents, topological
from opgen.runtime.native.bodies import HAS_SHORT_METHOD
from opgen.runtime.native.tables import LOOKUP_COSTS
from opgen.runtime.planner import needed_for
from opgen.runtime.record import Assignment, Lookup

# In `Primitive.cost`. Some compilers cannot vectorise a lookup, and leave all its loop scalar.
_CHEAP, _MOST_LEFT = 12, 24


class Costly(NamedTuple):
    array: Node
    values: list[Node]
    cost: int
    """For each value."""


def costly_values(roots: Sequence[Node], reads: Collection[Node]) -> list[Costly]:
    """Nothing, unless little else is left to compute."""

    def work(nodes: Sequence[Node], known: Collection[Node] = ()) -> list[Node]:
        def is_given(node: Node) -> bool:
            return node in reads or node in known or node.varies == Varies.NEVER

        return [node for node in topological(nodes, is_given) if not is_given(node)]

    order, found = topological(roots, reads.__contains__), []
    arrays = [node for node in reads if (node.op, node.kind) == ("array", "float")]
    for array in arrays if len(arrays) <= _MOST_LEFT else ():
        mixed = dependents(order, (set(reads) - {array}).__contains__)
        used = {*roots, *(arg for node in work(roots) if node in mixed for arg in node.args)}
        values: list[Node] = []
        for node in (node for node in order if node in used and node not in mixed):
            values += [node] if _cost(work([node], values)) > _CHEAP else []
        # The lookups of one array share an index, which is a quarter of the work.
        cost = 4 * _cost(work(values)) // (3 * len(values) + 1)
        if cost > min(LOOKUP_COSTS.values()) and all(node.kind == "float" for node in values):
            found.append(Costly(array, values, cost))
    rest = work(roots, {node for each in found for node in each.values}) if found else []
    is_tried = any(node.op in (*HAS_SHORT_METHOD, "rarely") for node in rest)
    return [] if is_tried or _cost(rest) > _MOST_LEFT else found


def _cost(nodes: Sequence[Node]) -> int:
    return round(sum(PRIMITIVES[node.op].cost for node in nodes))


def in_stretches(
    assignments: Sequence[Assignment], results: Sequence[str], lookups: Sequence[Lookup]
) -> tuple[list[Assignment], list[Lookup]]:
    """The assignments with those of each lookup together, and the lookups with their `lines`."""
    looked_up = [value for lookup in lookups for value in lookup.values]
    rest = needed_for(assignments, results, looked_up)[0]
    ordered, placed = list[Assignment](), list[Lookup]()
    for lookup in lookups:
        start = len(ordered)
        ordered += needed_for(assignments, lookup.values)[0]
        shared = tuple(n for n in range(start, len(ordered)) if ordered[n] in rest)
        placed.append(lookup._replace(lines=(start, len(ordered)), shared=shared))
    return [*ordered, *(each for each in assignments if each not in ordered)], placed
