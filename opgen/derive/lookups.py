"""Moves a lookup below the exponentials of its table, where the formula logs it or divides by it.

With `e = exp(x)`, the ratio `e[i] / (e[i] + e[i + 1])` can be repaired only as one of `exp(x[i])`.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.graph.axes import covers
from opgen.graph.node import REDUCTIONS, Node, apply
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rebuild, rewrite, rewritten, topological

MAGNIFYING = ("div", "log", "log2", "log10", "log1p")
_PASSING = ("add", "sub", "mul", "div", "neg", "where", "sum", "mean")
EXPONENTIALS = ("exp", "sigmoid", "tanh", "erf", "erfc")
_MOST_NODES = 16  # Each lookup repeats them.


def with_lookups_below_exponentials(roots: Sequence[Node]) -> list[Node]:
    order, found = topological(roots), set[Node]()
    if not any(map(_is_of_exponentials, order)):
        return list(roots)
    for node in order:
        if node.op in MAGNIFYING and _lookups_in(node.args[-1:]):
            found.update(_lookups_in(node.args))
    new: dict[Node, Node] = {}
    for node in order:
        own = rebuild(node, [new[arg] for arg in node.args])
        new[node] = _sunk(own) if node in found else own
    return [new[root] for root in roots]


def with_shares_of_two_as_sigmoids(roots: Sequence[Node]) -> list[Node]:
    """Where one was looked up. A function of one value needs no search over two."""

    def visit(node: Node) -> Node:
        terms = node.args[1].args if node.op == "div" and node.args[1].op == "add" else ()
        if not terms or node.args[0] not in terms or any(term.op != "exp" for term in terms):
            return node
        own, other = terms if node.args[0] is terms[0] else terms[::-1]
        parts = topological(terms, lambda part: part.op not in PRIMITIVES)
        is_looked_up = any(part.op in ("load", "pick") for part in parts)
        return apply("sigmoid", own.args[0] - other.args[0]) if is_looked_up else node

    return rewrite(roots, visit)


def _lookups_in(roots: Sequence[Node]) -> list[Node]:
    """The shift of a sum of exponentials already sees through a `pick`."""
    parts = topological(roots, lambda node: node.op not in _PASSING)
    kinds = (
        ["load"] if any(part.op in REDUCTIONS - {"pick"} for part in parts) else ["load", "pick"]
    )
    return [part for part in parts if part.op in kinds and _is_of_exponentials(part)]


def _region(lookup: Node) -> list[Node]:
    return topological(lookup.args[:1], lambda node: _is_leaf(node, lookup))


def _is_leaf(node: Node, lookup: Node) -> bool:
    return node.op not in PRIMITIVES or covers(node.collapsed, lookup.attr)


def _is_of_exponentials(lookup: Node) -> bool:
    if lookup.op not in ("load", "pick") or len(parts := _region(lookup)) > _MOST_NODES:
        return False
    varying = [part for part in parts if not covers(part.collapsed, lookup.attr)]
    are_floats = all(part.kind == "float" for part in varying if _is_leaf(part, lookup))
    has_rows = any(part.op in REDUCTIONS - {"pick"} for part in parts)
    return are_floats and not has_rows and any(part.op in EXPONENTIALS for part in varying)


def _sunk(lookup: Node) -> Node:
    table, *indices = lookup.args
    leaves = (part for part in _region(lookup) if _is_leaf(part, lookup))
    varying = (leaf for leaf in leaves if not covers(leaf.collapsed, lookup.attr))
    loaded = {leaf: rebuild(lookup, [leaf, *indices]) for leaf in varying}
    return rewritten([table], replacements=loaded, stop=lambda node: _is_leaf(node, lookup))[table]
