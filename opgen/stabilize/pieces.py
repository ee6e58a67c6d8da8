"""Stabilises each largest function of one input by itself, which works for a unit of any size."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opgen.graph.node import Node, Varies
from opgen.graph.walk import rewritten, topological
from opgen.stabilize.machine import LEAVES
from opgen.stabilize.truth import is_decision

Solver = Callable[[Node], Node]
"""Stabilises a function of one input."""

_MAX_PIECES = 12
_MAX_PIECE_NODES = 60


def piecewise(unit: Node, solve: Solver) -> Node:
    """What cancels between the pieces stays as it is."""
    forms = {piece: solve(piece) for piece in pieces_of([unit], whole=unit)}
    return rewritten([unit], replacements=forms, stop=is_decision)[unit]


def pieces_of(roots: Sequence[Node], whole: Node | None = None) -> list[Node]:
    """The largest functions of one input, but for `whole`."""
    inputs: dict[Node, frozenset[Node]] = {}
    for node in topological(roots):
        own = [node] if node.op in LEAVES else []
        inputs[node] = frozenset(own).union(*(inputs[arg] for arg in node.args))

    def is_piece(node: Node) -> bool:
        return len(inputs[node]) == 1 and node.varies == Varies.PER_ELEMENT and node is not whole

    reached = topological(roots, lambda node: is_decision(node) or is_piece(node))
    pieces = [node for node in reached if node.args and is_piece(node) and not is_decision(node)]
    return [node for node in pieces[:_MAX_PIECES] if len(topological([node])) <= _MAX_PIECE_NODES]
