"""Takes sums and products apart, whatever their brackets, and puts them together again."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from opgen.graph.axes import Axes, covers
from opgen.graph.node import ONE, ZERO, Node, apply

_MOST_PARTS, _MOST_DEPTH = 32, 8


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


def with_terms_changed(
    root: Node, axes: Axes, change: Callable[[Node], Node], whole: Container[Node] = ()
) -> Node:
    """`root` is taken as a sum whose weights are fixed along `axes`.

    A term that `change` keeps is taken apart further, unless it is in `whole`.
    """

    def changed(node: Node, depth: int) -> Node:
        if (new := change(node)) is not node or not depth or node in whole:
            return new
        varying = [arg for arg in node.args if not covers(arg.collapsed, axes)]
        match node.op, node.args:
            case "add" | "sub" | "neg", args:
                first, *rest = (changed(arg, depth - 1) for arg in args)
                is_negation = node.op == "sub" and first is ZERO
                return -rest[0] if is_negation else apply(node.op, first, *rest)
            case "mul" | "div", (a, b) if varying == [a]:
                return apply(node.op, changed(a, depth - 1), b)
            case "mul", (a, b) if varying == [b]:
                return a * changed(b, depth - 1)
        return node

    return changed(root, _MOST_DEPTH)
