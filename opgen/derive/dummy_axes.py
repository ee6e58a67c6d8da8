"""Sums a state along its own axis, where a step gives that another name only to sum it.

`sum(s[t - 1, c, e] * k[t, c], c)` is `sum(s[t - 1, d, e] * k, d)`, which needs no lookup.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.derive.loops import FOLDS
from opgen.graph.axes import Axes, covers
from opgen.graph.node import Node, reduction
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewrite, rewritten, topological
from opgen.spec.declaration import Declaration


def with_dummy_axes_dropped(roots: Sequence[Node], declaration: Declaration) -> list[Node]:
    twins = {
        frozenset([name]): length.attr
        for name, length, _ in declaration.derived
        if length.op == "length"
    }

    def visit(node: Node) -> Node:
        is_fold = node.op in (*FOLDS, "mean") and node.attr in twins
        return _along(node, twins[node.attr]) if is_fold else node

    return rewrite(roots, visit) if twins else list(roots)


def _along(fold: Node, axes: Axes) -> Node:
    """As it is, unless all that has the dummy axis is looked up at its positions along `axes`."""
    (term,), dummy = fold.args, fold.attr

    def is_leaf(node: Node) -> bool:
        return node.op not in PRIMITIVES or covers(node.collapsed, dummy)

    def is_renaming(node: Node) -> bool:
        if node.op != "pick" or node.attr != axes or not covers(node.args[0].collapsed, dummy):
            return False
        return node.args[1].op == "position" and node.args[1].attr[0] == dummy

    leaves = filter(is_leaf, topological([term], is_leaf))
    lookups = [leaf for leaf in leaves if not covers(leaf.collapsed, dummy)]
    if not covers(term.collapsed, axes) or not all(map(is_renaming, lookups)):
        return fold
    tables = {lookup: lookup.args[0] for lookup in lookups}
    # Unlike an input, a state is never broadcast along an axis that it has.
    parts = topological(tables.values(), lambda node: node.op not in PRIMITIVES)
    if not any(part.op == "previous" and not covers(part.collapsed, axes) for part in parts):
        return fold
    return reduction(fold.op, rewritten([term], replacements=tables, stop=is_leaf)[term], axes)
