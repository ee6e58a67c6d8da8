"""Groups a program's work into kernels, and a kernel's work into stages.

A kernel makes passes over each row. A pass is one scalar body followed by the reductions of its
terms, and between passes a body runs once per row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opgen.derive import Value
from opgen.derive.functions import Like
from opgen.derive.loops import Loop
from opgen.graph.axes import NO_AXES, Axes, covers, union
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological

# A value at least this costly is handed to later passes. Cheaper ones are computed again.
_CARRY_COST = 10


@dataclass
class Body:
    per_row: bool
    given: set[Node] = field(default_factory=set)
    """The computed values that it reads instead of computing them."""
    temporaries: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def reads(self, node: Node) -> bool:
        return is_argument(node) or node in self.given

    def write(self, node: Node) -> None:
        if node not in self.temporaries:
            self.temporaries.append(node)


class Fused(NamedTuple):
    axes: Axes
    over: Axes
    stages: list[Body | Node]
    """Bodies and `reduce` nodes, in order."""
    handed_on: list[Node]
    """Its reductions that later kernels read."""
    stored: dict[Node, str]
    """Those that it only stores, with their arrays' names. No body need copy them."""


def is_argument(node: Node) -> bool:
    """Whether a body is always given this value."""
    return not node.args or node.op == "reduce" or node.varies != Varies.PER_ELEMENT


def is_per_row(node: Node, axes: Axes) -> bool:
    return bool(axes) and node.varies == Varies.PER_ELEMENT and covers(node.collapsed, axes)


def fuse(outputs: Sequence[Value], known_rows: Sequence[Loop]) -> list[Fused]:
    """`known_rows` are the op's own reductions, along which its cached statistics are fixed."""
    waiting = [node for node in topological(o.term for o in outputs) if node.op == "reduce"]
    needs = {node: _reductions_in([node.args[0]]) for node in waiting}
    unplaced = {output.name: (output, _reductions_in([output.term])) for output in outputs}
    done: set[Node] = set()
    groups: list[tuple[Axes, Axes, list[Node], list[Value]]] = []
    while waiting:
        _, axes, over = waiting[0].attr
        members = []
        for node in waiting:
            if node.attr[1:] == (axes, over) and needs[node] <= done:
                members.append(node)
                done.add(node)
        waiting = [node for node in waiting if node not in done]
        loops = (over, union(over, axes))
        ready = [o for o, needed in unplaced.values() if needed <= done and o.over in loops]
        for output in ready:
            del unplaced[output.name]
        groups.append((axes, over, members, ready))
    for over in dict.fromkeys(output.over for output, _ in unplaced.values()):
        rest = [output for output, _ in unplaced.values() if output.over == over]
        groups.append((_useful_rows(rest, over, known_rows), over, [], rest))

    kernels = []
    read_later: set[Node] = set()
    for axes, over, members, ready in reversed(groups):
        stored = _only_stored(members, ready)
        computed = [output for output in ready if output.name not in stored.values()]
        stages = _Stager(axes, over, members, computed).stages()
        kernels.append(Fused(axes, over, stages, [m for m in members if m in read_later], stored))
        read_later |= _reductions_in([m.args[0] for m in members] + [o.term for o in ready])
    return kernels[::-1]


def _only_stored(members: Sequence[Node], outputs: Sequence[Value]) -> dict[Node, str]:
    """As a cache or scratch array, which is neither rounded nor summed further."""
    roots = [*members, *(output.term for output in outputs)]
    read = {arg for node in topological(roots) for arg in node.args}
    return {
        term: name
        for name, term, over, like in outputs
        if term in members and term not in read and roots.count(term) == 2
        if like == Like("", over) and over == term.collapsed
    }


def _reductions_in(roots: Sequence[Node]) -> set[Node]:
    return {node for node in topological(roots, is_argument) if node.op == "reduce"}


def _useful_rows(outputs: Sequence[Value], over: Axes, known_rows: Sequence[Loop]) -> Axes:
    """Rows for a kernel with no reduction of its own, if some of its work is fixed along them."""
    computed = [
        n for n in topological([o.term for o in outputs], is_argument) if not is_argument(n)
    ]
    for loop in known_rows:
        if loop.over == over and any(is_per_row(node, loop.axes) for node in computed):
            return loop.axes
    return NO_AXES


class _Stager:
    def __init__(self, axes: Axes, over: Axes, members: list[Node], outputs: list[Value]) -> None:
        self._axes, self._over, self._members, self._outputs = axes, over, members, outputs
        roots = [*members, *(output.term for output in outputs)]
        own = set(members)
        self._pass_of: dict[Node, int] = {}
        for node in topological(roots, lambda node: is_argument(node) and node not in own):
            earlier = () if is_argument(node) and node not in own else node.args
            self._pass_of[node] = max((self._pass_of[a] for a in earlier), default=0) + (
                node in own
            )
        passes = range(max(self._pass_of.values()) + 1)
        self._row_bodies = [Body(per_row=True) for _ in passes]
        self._bodies = [Body(per_row=False) for _ in passes]
        self._computed_by: dict[Node, Body] = {}

    def stages(self) -> list[Body | Node]:
        for output in self._outputs:
            bodies = self._bodies if output.over == self._over else self._row_bodies
            bodies[self._pass_of[output.term]].outputs.append(output)
        stages: list[Body | Node] = []
        for index, body in enumerate(self._bodies):
            members = [node for node in self._members if self._pass_of[node] == index + 1]
            for term in (member.args[0] for member in members):
                if term.op != "array" or is_per_row(term, self._axes):
                    body.write(term)
            self._connect(body)
            stages += [self._row_bodies[index], body, *members]
        for body in reversed(self._row_bodies):
            self._connect(body)
        return [s for s in stages if isinstance(s, Node) or s.temporaries or s.outputs]

    def _connect(self, body: Body) -> None:
        """Have other bodies write what this one should not compute itself."""

        def source(node: Node) -> Body:
            if is_per_row(node, self._axes):
                return self._row_bodies[self._pass_of[node]]
            costly = PRIMITIVES[node.op].cost >= _CARRY_COST
            return self._computed_by.setdefault(node, body) if costly else body

        roots = body.temporaries + [output.term for output in body.outputs]
        for node in topological(roots, lambda n: is_argument(n) or source(n) is not body):
            if not is_argument(node) and source(node) is not body:
                source(node).write(node)
                body.given.add(node)
