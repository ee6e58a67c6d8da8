"""Finds the nodes of a formula that must exist as arrays, and when a scan can compute each."""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence

from opgen.graph.node import REDUCTIONS, Node, Varies, as_float
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.products import STRUCTURAL
from opgen.graph.walk import topological
from opgen.lower.units import values_only

# Anything cheaper costs less inside the loop's kernel than a pass over memory does outside it.
_LIFTED_COST = 10


class Phase(enum.IntEnum):
    ONCE = 0
    """It is the same at every step."""
    AHEAD = 1
    """It depends on the sequence, but not on the state."""
    LOOP = 2


def is_atom(node: Node) -> bool:
    """Whether no kernel ever computes it."""
    return node.op in STRUCTURAL or node.op in ("array", "size")


def operands_of(node: Node) -> Sequence[Node]:
    """The arrays that a product, a transpose, a reshape or a size reads."""
    if node.op == "size":
        return [as_float(values_only(node.args)[0])]
    return node.args[: 2 if node.op == "matmul" else 1] if node.op in STRUCTURAL else ()


class Boundaries:
    """`roots` are the nodes that regions give, and `cuts` those that other regions read."""

    def __init__(
        self,
        outputs: Sequence[Node],
        draws: Collection[Node],
        over: Collection[Node] = (),
        states: Collection[Node] = (),
    ) -> None:
        sizes = [node for node in topological(outputs) if node.op == "size"]
        self.order = topological([*(o for size in sizes for o in operands_of(size)), *outputs])
        self.phase: dict[Node, Phase] = {}
        self.direct: dict[Node, int] = {}
        """A bit for each array that gives the node its shape."""
        self._below: dict[Node, int] = {}
        self._open: set[Node] = set()
        self._costly: set[Node] = set()
        self._random: set[Node] = set()
        for position, node in enumerate(self.order):
            varying = bool(states) and (node in over or node in draws)
            own = Phase.LOOP if node in states else Phase.AHEAD if varying else Phase.ONCE
            self.phase[node] = max([own, *map(self.phase.__getitem__, node.args)])
            self._describe(node, 1 << position, node in draws)
        needed = [*outputs, *(operand for node in self.order for operand in operands_of(node))]
        self.roots = dict.fromkeys(node for node in needed if not is_atom(node))
        self.cuts: set[Node] = set()
        pending = list(self.roots)
        for root in pending:
            for node in self._cuts_under(root):
                self.cuts.add(node)
                if node not in self.roots:
                    self.roots[node] = None
                    pending.append(node)

    def _describe(self, node: Node, bit: int, is_draw: bool) -> None:
        if is_atom(node):
            self.direct[node] = self._below[node] = 0 if is_draw or node.op == "size" else bit
            self._random.update([node] if is_draw else [])
            return
        # A declared gradient has no say in the shape of a value.
        args = node.args[:1] if node.op == "result" else node.args
        direct = below = 0
        for arg in args:
            direct, below = direct | self.direct[arg], below | self._below[arg]
        self.direct[node], self._below[node] = 0 if node.op in REDUCTIONS else direct, below
        # Between a `hold` or a `grad` and its `result`, a declared gradient is not yet whole.
        opens = node.op in ("hold", "grad", "custom") or not self._open.isdisjoint(args)
        if opens and node.op != "result":
            self._open.add(node)
        row = PRIMITIVES.get(node.op)
        costly = node.op in REDUCTIONS or (row is not None and row.cost >= _LIFTED_COST)
        if node.varies == Varies.PER_ELEMENT and (costly or not self._costly.isdisjoint(args)):
            self._costly.add(node)
        if not self._random.isdisjoint(args):
            self._random.add(node)

    def _cuts_under(self, root: Node) -> list[Node]:
        frame = self._frame_of(root)

        def is_cut(node: Node) -> bool:
            if node is root or is_atom(node) or node.kind != "float" or node in self._open:
                return False
            # A reduction of other arrays may have a shape that does not fit in this frame.
            if not self.direct[node] and self._below[node] & ~frame:
                return True
            earlier = self.phase[node] < self.phase[root]
            return earlier and node in self._costly and node not in self._random

        reached = topological([root], lambda node: is_atom(node) or is_cut(node))
        return [node for node in reached if is_cut(node)]

    def _frame_of(self, node: Node) -> int:
        """The arrays that are certain to broadcast together: its own, or its first reduction's."""
        while not self.direct[node] and self._below[node]:
            if node.op in REDUCTIONS and len(node.args) > 1:
                return self._below[node]
            node = next(arg for arg in node.args if self._below[arg])
        return self.direct[node]
