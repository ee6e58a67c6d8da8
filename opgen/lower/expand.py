"""Expands compound primitives, and makes equal subexpressions into one node."""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from opgen.graph.node import ONE, ZERO, Node, Varies
from opgen.graph.primitives import PRIMITIVES, unrolled_power
from opgen.graph.symbolic import from_sympy
from opgen.graph.walk import rewritten

_COMMUTATIVE = frozenset(["add", "mul", "and", "or", "eq", "ne"])
_MINUS_ONE = -ONE
_LARGE = 2**127


class Expander:
    """One instance serves all the programs of a variant, so that their nodes can be compared."""

    def __init__(self, *, holomorphic: bool = False) -> None:
        self._holomorphic = holomorphic
        self._done: dict[Node, Node] = {}
        self._orders: dict[tuple[str, frozenset[Node]], Node] = {}

    def expand(self, roots: Sequence[Node]) -> list[Node]:
        new = rewritten(roots, self._visit, self._done)
        self._done |= new | {node: node for node in new.values()}
        return [new[root] for root in roots]

    def _visit(self, node: Node) -> Node:
        if node.varies == Varies.NEVER:
            return node
        if (expanded := self._expansion(node)) is not None:
            self._done |= {arg: arg for arg in node.args}
            return self.expand([expanded])[0]
        if node.op in _COMMUTATIVE:
            return self._orders.setdefault((node.op, frozenset(node.args)), node)
        return node

    def _expansion(self, node: Node) -> Node | None:
        row = PRIMITIVES.get(node.op)
        if node.op == "pow" and node.args[1].op == "number":
            return unrolled_power(node.args[0], node.args[1].attr)
        if node.op == "mul" and _MINUS_ONE in node.args:
            return -node.args[node.args[0] is _MINUS_ONE]
        if node.op == "not" and node.args[0].op == "not":
            return node.args[0].args[0]
        # A recurrence takes its conditions as floats.
        if node.op == "eq" and node.args[1] is ZERO and _is_of_bool(node.args[0]):
            return ~node.args[0].args[0]
        if node.op == "gate" and _is_finite(node.args[1]):
            return node.args[0] * node.args[1]
        if row is None or row.expansion is None or row.c is not None:
            return None
        if self._holomorphic:
            symbols = [sympy.Symbol(f"x{index}") for index in range(row.arity)]
            return from_sympy(row.symbolic(*symbols), dict(zip(symbols, node.args, strict=True)))
        return row.expansion(*node.args)


def _is_finite(factor: Node) -> bool:
    """Whatever the arguments are. Even a bounded function passes a NaN on."""
    if factor.op == "where":
        return all(value.op == "number" and abs(value.attr) < _LARGE for value in factor.args[1:])
    if factor.op == "number":
        return bool(abs(factor.attr) < _LARGE)
    return _is_of_bool(factor)


def _is_of_bool(node: Node) -> bool:
    return node.op == "to_float" and node.args[0].kind == "bool"
