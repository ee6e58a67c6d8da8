"""Takes sums and products apart, whatever their brackets, and puts them together again."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from opgen.graph.node import ONE, ZERO, Node, apply

_MOST_PARTS = 32


class Part(NamedTuple):
    node: Node
    is_inverse: bool = False
    """Whether it is subtracted, or divides."""

    def inverse(self) -> Part:
        return Part(self.node, not self.is_inverse)


class Group(NamedTuple):
    """Sums, or products."""

    joins: str
    undoes: str
    neutral: Node

    def parts(self, root: Node, whole: Container[Node] = ()) -> list[Part]:
        """From left to right. The nodes in `whole` stay whole, as does the rest of a long chain."""
        found, pending = list[Part](), [Part(root)]
        while pending:
            node, is_inverse = part = pending.pop()
            if node in whole or len(found) + len(pending) >= _MOST_PARTS:
                found.append(part)
            elif node.op in (self.joins, self.undoes):
                pending.append(Part(node.args[1], is_inverse != (node.op == self.undoes)))
                pending.append(Part(node.args[0], is_inverse))
            elif node.op == "neg" and self is SUMS:
                pending.append(Part(node.args[0], not is_inverse))
            else:
                found.append(part)
        return found

    def nodes(self, root: Node) -> list[Node]:
        return [part.node for part in self.parts(root)]

    def joined(self, parts: Iterable[Part]) -> Node:
        total = self.neutral
        for node, is_inverse in parts:
            is_negation = is_inverse and total is ZERO and self is SUMS
            op = self.undoes if is_inverse else self.joins
            total = -node if is_negation else apply(op, total, node)
        return total

    def without(self, parts: Sequence[Part], left_out: Part) -> Node:
        place = parts.index(left_out)
        return self.joined([*parts[:place], *parts[place + 1 :]])


SUMS, PRODUCTS = Group("add", "sub", ZERO), Group("mul", "div", ONE)
