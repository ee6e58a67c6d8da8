"""Moves each `load` below the arithmetic on its table, which is then done only where it is read."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.derive.loops import load, on_axis
from opgen.graph.axes import covers, union
from opgen.graph.indexing import gathered
from opgen.graph.node import NAN, Node, apply, as_float, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewrite, rewritten, topological


def with_loads_first(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, lambda n: _sunk(n) if n.op == "reduce" and n.attr.how == "load" else n)


def _sunk(node: Node) -> Node:
    (table, index, *others), (_, axes, over) = node.args, node.attr
    # A shift or a slice reads most of its table, and several may share one.
    if others or not covers(index.collapsed, axes) or _has_position(index):
        return node

    def is_leaf(part: Node) -> bool:
        return part.op not in PRIMITIVES or covers(part.collapsed, axes)

    def loaded(leaf: Node) -> Node:
        if leaf.op == "position" and leaf.attr[0] == axes:
            return apply("narrow", as_float(index))
        return load(leaf, [index], axes, union(over, gathered(leaf, axes, [index])))

    leaves = [part for part in topological([table], is_leaf) if is_leaf(part)]
    varying = [leaf for leaf in leaves if not covers(leaf.collapsed, axes)]
    if table.op in ("array", "reduce") or any(leaf.kind != "float" for leaf in varying):
        return node
    new = rewritten([table], replacements={leaf: loaded(leaf) for leaf in varying}, stop=is_leaf)
    return where(on_axis(index, axes), new[table], NAN)


def _has_position(index: Node) -> bool:
    return any(node.op == "position" for node in topological([index]))
