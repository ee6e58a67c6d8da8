"""Tells arrays of pairs, such as attention's scores, from those that are cheap to hold.

No extent is known here, so a value is one of pairs if no input or output has all of its axes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opgen.derive.loops import FOLDS, PRODUCTS, SCATTERS, padded, reduce
from opgen.derive.recurrences import is_scan
from opgen.graph.axes import Axes, covers
from opgen.graph.node import ZERO, Node, position
from opgen.graph.walk import rewrite, topological
from opgen.spec.indices import wide


def _is_scatter(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how in SCATTERS


class Sizes:
    def __init__(self, frame: Sequence[str], shapes: Iterable[Axes]) -> None:
        """`shapes` are the axes that each input and output lacks."""
        self._frame, self._shapes = frame, set(shapes)

    def is_of_pairs(self, node: Node) -> bool:
        return not any(covers(node.collapsed, lacking) for lacking in self._shapes)

    def is_worth_keeping(self, node: Node) -> bool:
        """Whether backward should read this `reduce` node instead of computing it again."""
        if node.attr.how in ("view", "delay", "advance"):
            return False
        if any(covers(node.collapsed, own) and node.collapsed != own for own in self._shapes):
            return True
        # A scatter's table is kept, so what follows from it is as cheap as it is from an input.
        parts = (part for part in topological([node], _is_scatter) if part.op == "reduce")
        is_cheap = {part.attr.how for part in parts} <= {*FOLDS, *SCATTERS, "load", "padded"}
        return _is_scatter(node) or not (self.is_of_pairs(node) or is_cheap)

    def with_pairs_by_rows(self, roots: Sequence[Node]) -> list[Node]:
        """A reduction over the axes of different arrays takes two steps: blocks of rows will do."""

        def by_rows(node: Node) -> Node:
            if node.op != "reduce" or node.attr.how not in FOLDS or node.attr.how == "prod":
                return node
            (how, axes, over), (term,) = node.attr, node.args
            named = [frozenset([axis]) for axis in self._frame if axis in axes]
            holders = [
                {n for n, own in enumerate(self._shapes) if not covers(own, a)} for a in named
            ]
            is_across = (
                len(named) == len(axes) > 1 and any(holders) and not set.intersection(*holders)
            )
            if not is_across or not self._reads_pairs(term):
                return node
            rows = named[-1]
            return reduce(how, reduce(how, term, rows, over), axes - rows, over | rows)

        return rewrite(rewrite(roots, self._in_own_loop), by_rows)

    def _in_own_loop(self, node: Node) -> Node:
        """In a loop over pairs, a reduction would be made again along all that its term lacks."""
        if node.op != "reduce" or node.attr.how not in FOLDS:
            return node
        (how, axes, over), (term,) = node.attr, node.args
        if None in term.collapsed or any(covers(over, lacking) for lacking in self._shapes):
            return node
        return reduce(how, term, axes, over | (term.collapsed - axes))

    def with_delays_as_loads(self, roots: Sequence[Node]) -> list[Node]:
        """A delay is a step on whole arrays, but blocks can look up a running sum of pairs."""

        def visit(node: Node) -> Node:
            if node.op != "reduce" or node.attr.how not in ("delay", "advance"):
                return node
            (how, axes, over), (term, edge) = node.attr, node.args
            if edge is not ZERO or not self.is_of_pairs(node) or not axes <= set(self._frame):
                return node
            place = wide(position(axes, frozenset(self._frame) - axes))
            return padded(term, [place - 1 if how == "delay" else place + 1], axes, over)

        return list(roots) if any(map(is_scan, topological(roots))) else rewrite(roots, visit)

    def _is_stored_pairs(self, node: Node) -> bool:
        is_stored = node.op == "reduce" and node.attr.how in (*FOLDS, *PRODUCTS, "load", "padded")
        return is_stored and self.is_of_pairs(node)

    def _reads_pairs(self, term: Node) -> bool:
        return any(map(self._is_stored_pairs, topological([term], lambda n: n.op == "reduce")))
