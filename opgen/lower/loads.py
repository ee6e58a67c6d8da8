"""Moves each `load` below the arithmetic on its table, which is then done only where it is read."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.derive.loops import load, on_axis
from opgen.graph.axes import common, covers, union
from opgen.graph.node import NAN, Node, as_float, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewrite, rewritten, topological


def with_loads_first(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, lambda n: _sunk(n) if n.op == "reduce" and n.attr.how == "load" else n)


def _sunk(node: Node) -> Node:
    (table, index), (_, axes, over) = node.args, node.attr

    def is_leaf(part: Node) -> bool:
        return part.op not in PRIMITIVES or covers(part.collapsed, axes)

    def loaded(leaf: Node) -> Node:
        if leaf.op == "position" and leaf.attr[0] == axes:
            return as_float(index)
        return load(leaf, index, axes, union(over, common(leaf.collapsed, index.collapsed)))

    leaves = [part for part in topological([table], is_leaf) if is_leaf(part)]
    varying = [leaf for leaf in leaves if not covers(leaf.collapsed, axes)]
    if table.op in ("array", "reduce") or any(leaf.kind != "float" for leaf in varying):
        return node
    new = rewritten([table], replacements={leaf: loaded(leaf) for leaf in varying}, stop=is_leaf)
    return where(on_axis(index, axes, over), new[table], NAN)
