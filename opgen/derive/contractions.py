"""Finds the matrix products in a sum, wherever its brackets and scales stand."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opgen.derive.loops import PRODUCTS, contract, is_matrix_product, reduce
from opgen.graph.axes import Axes, common, covers
from opgen.graph.node import ONE, ZERO, Node, apply, where

_MOST_FACTORS = 12


class Factor(NamedTuple):
    op: str
    """`mul`, `div`, or `where` for a condition outside which the product is 0."""
    node: Node

    def applied_to(self, value: Node) -> Node:
        if self.op == "where":
            return where(self.node, value, 0)
        return -value if self.node is -ONE else apply(self.op, value, self.node)


def as_products(term: Node, axes: Axes, stays_apart: Callable[[Node], bool]) -> Node | None:
    """The sum of `term` along `axes`. None unless it is made of matrix products alone."""
    parts, pending = list[tuple[str, Node]](), term
    while pending.op in ("add", "sub") and len(parts) < _MOST_FACTORS:
        parts.append((pending.op, pending.args[1]))
        pending = pending.args[0]
    total = ZERO
    for op, part in [("add", pending), *reversed(parts)]:
        # A part that lacks a summed axis counts once for each entry along it.
        is_whole = term.kind == "float" and axes.isdisjoint(part.collapsed)
        if not is_whole or (found := _as_product(part, axes, stays_apart)) is None:
            return None
        total = apply(op, total, found)
    return total


def multiplied(value: Node, factors: Sequence[Factor]) -> Node:
    for factor in sorted(factors, key=lambda factor: factor.op == "where"):
        value = factor.applied_to(value)
    return value


def _spans_both(a: Node, b: Node, axes: Axes) -> bool:
    return is_matrix_product(a, b, axes, common(a.collapsed, b.collapsed))


def factors_of(term: Node, may_split: Callable[[Node], bool]) -> list[Factor]:
    found, pending = list[Factor](), [term]
    while pending:
        node = pending.pop()
        is_split = may_split(node) and len(found) + len(pending) < _MOST_FACTORS
        match node.op if is_split else "", node.args:
            case "mul", (a, b):
                pending += [b, a]
            case "div", (a, b):
                found.append(Factor("div", b))
                pending.append(a)
            case "neg", (a,):
                found.append(Factor("mul", -ONE))
                pending.append(a)
            case "where", (condition, a, b) if ZERO in (a, b):
                found.append(Factor("where", condition if b is ZERO else ~condition))
                pending.append(a if b is ZERO else b)
            case "gate", (a, b):
                found.append(Factor("gate", a))
                pending.append(b)
            case _:
                found.append(Factor("mul", node))
    return found


def _as_product(term: Node, axes: Axes, stays_apart: Callable[[Node], bool]) -> Node | None:
    def may_split(node: Node) -> bool:
        """Only what has all the axes of `term`, so that the rest is computed as written; or an
        outer product of factors that are summed along different axes."""
        if node.op == "mul" and all((x.collapsed - node.collapsed) & axes for x in node.args):
            return node.collapsed == term.collapsed or stays_apart(node)
        is_whole = node.collapsed == term.collapsed
        return is_whole and (node.op != "gate" or _spans_both(node.args[0], node.args[1], axes))

    # A mask comes last, so that nothing multiplies its zeros.
    factors = sorted(factors_of(term, may_split), key=lambda factor: factor.op == "where")
    plain = [n for n, factor in enumerate(factors) if factor.op in ("mul", "gate")]
    for pair in itertools.combinations(plain, 2):
        others = [factor for n, factor in enumerate(factors) if n not in pair]
        if (split := _split([factors[n] for n in pair], others, axes)) is None:
            continue
        how, a, b, outside = split
        if stays_apart(PRODUCTS[how](a, b)):
            shared = axes
            if how == "dot" and axes - a.collapsed - b.collapsed:
                # What only one side has is summed first, as in a chain of three matrices.
                shared = axes - a.collapsed - b.collapsed
                a, b = (_summed(side, axes - shared, stays_apart) for side in (a, b))
            total = contract(how, a, b, shared, common(a.collapsed, b.collapsed))
            return multiplied(total, outside)
    return None


def _summed(term: Node, axes: Axes, stays_apart: Callable[[Node], bool]) -> Node:
    if not (own := axes - term.collapsed):
        return term
    products = as_products(term, own, stays_apart)
    return reduce("sum", term, own, term.collapsed) if products is None else products


def _split(
    pair: Sequence[Factor], others: Sequence[Factor], axes: Axes
) -> tuple[str, Node, Node, list[Factor]] | None:
    """The kind of product, its sides with `others` multiplied in, and the factors left outside."""
    sides, outside = [factor.node for factor in pair], []
    winners = {side for side in (0, 1) if pair[side].op == "gate"}
    for factor in others:
        lacking = factor.node.collapsed
        homes = [side for side in (0, 1) if covers(lacking, sides[side].collapsed)]
        if factor.op != "gate" and not homes and covers(lacking, axes):
            outside.append(factor)
            continue
        grown = [factor.applied_to(side) for side in sides]
        homes = homes or [s for s in (0, 1) if _spans_both(grown[s], sides[1 - s], axes)]
        if factor.op == "gate" or not homes:
            return None
        # What the other side lacks is summed first, and the fewer axes are left, the better.
        gone = [len(grown[s].collapsed | axes & sides[1 - s].collapsed) for s in (0, 1)]
        side = max(homes, key=lambda s: (s in winners, gone[s], len(sides[s].collapsed)))
        sides[side] = factor.applied_to(sides[side])
        winners |= {side} if factor.op == "where" else set()
    a, b = sides[::-1] if 1 in winners else sides
    if len(winners) > 1 or not _spans_both(a, b, axes):
        return None
    return "gated_dot" if winners else "dot", a, b, outside
