"""Finds what a call must check before it runs: indices, and the conditions of `require`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opgen.derive.loops import delay
from opgen.graph import indexing
from opgen.graph.axes import NO_AXES, Axes, Axis, common, covers
from opgen.graph.custom import rules_of
from opgen.graph.node import ZERO, Node, array, where
from opgen.graph.walk import (
    arrays_in,
    conditions_of_use,
    dependents,
    rewritten,
    substitute,
    topological,
)
from opgen.lower.units import values_only
from opgen.spec.declaration import Variant
from opgen.spec.indices import is_folded


class Index(NamedTuple):
    value: Node
    axis: Axis
    over: Axes
    used: Node
    """Where it counts."""
    array: str
    """Empty for a `pick`."""


class Checks:
    """They reach into declared gradients, and into the steps of recurrences."""

    def __init__(self, variant: Variant, frame: Axes) -> None:
        self._frame = frame
        labelled = values_only(list(variant.subscripts))
        self._arrays = dict(zip(labelled, variant.subscripts.values(), strict=True))
        self._required = dict.fromkeys(values_only(variant.required))
        written = [*(variant.steps or variant.outputs), *variant.updates.values()]
        results = [node for node in topological(written) if node.op == "result"]
        self._rules: dict[Node, list[Node]] = {}
        for value, node in zip(values_only(results), results, strict=True):
            self._rules.setdefault(value, []).extend(rule for _, rule in rules_of(node.args[1]))
        self._uses = self._all_uses(values_only(written))

    def indices(self) -> Iterator[Index]:
        for node, used in self._uses.items():
            if node.op == "pick" or node in self._arrays:
                over = common(*(a.collapsed for a in node.args)) if node.op == "pick" else NO_AXES
                for axis, index in indexing.indices_of(node).items():
                    yield Index(index, axis, over, used, self._arrays.get(node, ""))
            elif node.op == "load":
                yield from self._folded(node, used)

    def _folded(self, load: Node, used: Node) -> Iterator[Index]:
        """An int that wraps, clamps or reflects is in range if 0 is."""
        table = load.args[0]
        for axis, index in indexing.indices_of(load).items():
            own = frozenset(a for a in self._frame if not covers(index.collapsed, frozenset([a])))
            if (
                is_folded(index, indexing.length(frozenset([axis])))
                and table.op == "array"
                and (arrays_in(index) or axis not in own)
            ):
                is_read = indexing.length(own) > 0
                yield Index(ZERO, axis, NO_AXES, used & is_read, table.attr.name)

    def conditions(self) -> Iterator[tuple[Node, Node]]:
        """Each condition of a `require`, as a message shows it, and where it is broken."""
        for node in self._required:
            if node in self._uses and node.op == "where":
                yield _with_states_named(node.args[0]), self._uses[node] & ~node.args[0]

    def _all_uses(self, roots: list[Node]) -> dict[Node, Node]:
        entered: set[Node] = set()
        while True:
            order = topological(roots, _is_scan)
            known = set(order) - dependents(order, lambda node: node.op == "grad")
            uses = conditions_of_use(roots, _is_scan, known.__contains__)
            further = [n for n in order if (_is_scan(n) or n in self._rules) and n not in entered]
            if not further:
                break
            entered.update(further)
            for node in further:
                rules = values_only(self._rules.get(node, []))
                roots += [where(uses[node], rule, 0) for rule in rules]
                roots += self._at_every_step(node) if _is_scan(node) else []
        checked = {"where": slice(1), "pick": slice(1, None), "load": slice(1, None)}
        return {
            node: used
            for node, used in uses.items()
            if node.op in checked and known.issuperset(node.args[checked[node.op]])
        }

    def _at_every_step(self, scan: Node) -> list[Node]:
        """Its steps as formulas over the finished states, and its initial values."""
        states, steps, initial = indexing.pieces_of(scan)
        before = {
            state: delay(indexing.part(scan, number), first, scan.attr, state.collapsed)
            for number, (state, first) in enumerate(zip(states, initial, strict=True))
        }
        new = rewritten(steps, replacements=before)
        self._arrays |= {new[node]: label for node, label in self._arrays.items() if node in new}
        self._required |= {new[node]: None for node in self._required if node in new}
        return [*(new[step] for step in steps), *initial]


def _is_scan(node: Node) -> bool:
    return node.op == "scan"


def _with_states_named(root: Node) -> Node:
    """For a message: a state before each step goes by its own name."""
    names = {}
    for node in topological([root], _is_scan):
        if node.op == "reduce" and node.attr.how in ("delay", "advance"):
            part = node.args[0]
            own = part.args[0].args[part.attr].attr[0].removeprefix("of ")
            names[node] = array(own.split()[0])
    return substitute([root], names)[0]
