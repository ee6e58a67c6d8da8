"""Restates the logarithm of a slice of a logistic or exponential distribution, as a sum of three.

The search would find such a form for the value and for each slope anew, in most of a minute.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.graph.node import ONE, Node, apply, equal, where
from opgen.graph.terms import PRODUCTS, SUMS, Part
from opgen.graph.walk import arrays_in, rewrite

_FEWEST_INPUTS = 3


def with_slices_apart(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, _apart)


def _apart(node: Node) -> Node:
    if node.op != "log" or node.args[0].op != "sub":
        return node
    upper, lower = node.args[0].args
    if upper.op == lower.op == "sub" and upper.args[0] is lower.args[0]:
        upper, lower = lower.args[1], upper.args[1]
    is_slice = upper.op == lower.op and upper.op in ("exp", "sigmoid", "tanh")
    if not is_slice or len(arrays_in(node)) < _FEWEST_INPUTS:
        return node
    a, b = (2 * end.args[0] if end.op == "tanh" else end.args[0] for end in (upper, lower))
    gap = _difference(b, a)
    # Between equal infinities the slice is empty.
    width = apply("log", -apply("expm1", where(equal(a, b) & ~equal(gap, gap), 0, gap)))
    if upper.op == "exp":
        return a + width
    logistic = width - apply("log1pexp", -a) - apply("log1pexp", b)
    return logistic + apply("log", 2) if upper.op == "tanh" else logistic


def _difference(a: Node, b: Node) -> Node:
    """a - b, with common factors taken out and common terms cancelled."""
    left, right = PRODUCTS.parts(a), PRODUCTS.parts(b)
    if shared := [part for part in dict.fromkeys(left) if part in right and part.node is not ONE]:
        for part in shared:
            left.remove(part)
            right.remove(part)
        return PRODUCTS.joined([Part(_difference(*map(PRODUCTS.joined, (left, right)))), *shared])
    terms: list[Part] = []
    for term in [*SUMS.parts(a), *map(Part.inverse, SUMS.parts(b))]:
        if term.inverse() in terms:
            terms.remove(term.inverse())
        else:
            terms.append(term)
    return SUMS.joined(sorted(terms, key=lambda term: term.node.varies))
