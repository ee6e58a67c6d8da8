"""Moves arithmetic from once per element to once per row."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.derive.loops import Loop, mean, reduce
from opgen.graph.axes import covers
from opgen.graph.node import INF, ONE, ZERO, Node, Varies, apply, equal, where
from opgen.graph.partials import steep_product, steep_seed, weight_and_slope
from opgen.graph.walk import dependents, rebuild, topological

_MAX_DEPTH = 32


def hoist_row_work(roots: Sequence[Node], seeds: Collection[Node]) -> list[Node]:
    order = topological(roots)
    seeded = dependents(order, seeds.__contains__)
    new: dict[Node, Node] = {}
    for node in order:
        result = rebuild(node, [new[arg] for arg in node.args])
        # Written sums are left alone: their author may be scaling the terms on purpose.
        if node.op == "reduce" and node.attr.how == "sum" and node in seeded:
            result = _sum(ONE, result.args[0], node.attr, _MAX_DEPTH)
        new[node] = result
    return [new[root] for root in roots]


def multiply_by_reciprocals(roots: Sequence[Node]) -> list[Node]:
    """Divide once per row, where the reciprocal cannot overflow."""
    new: dict[Node, Node] = {}
    per_row = dependents(order := topological(roots), lambda node: node.op == "reduce")
    for node in order:
        args = [new[arg] for arg in node.args]
        shared = node.op == "div" and node.args[1] in per_row and node.args[0] is not ONE
        if shared and node.collapsed != args[1].collapsed and is_moderate(args[1]):
            new[node] = args[0] * (1 / args[1])
        else:
            new[node] = rebuild(node, args)
    return [new[root] for root in roots]


def is_moderate(divisor: Node) -> bool:
    """A square root, or a sum of exponentials that have been shifted by their maximum."""
    if divisor.op != "reduce" or divisor.attr.how != "sum" or divisor.args[0].op != "exp":
        return divisor.op == "sqrt"
    exponent = divisor.args[0].args[0]
    return exponent.op == "sub" and any(
        node.op == "reduce" and node.attr.how == "max" and node.args[0] is exponent.args[0]
        for node in topological([exponent.args[1]], stop=lambda node: node.op == "reduce")
    )


def _sum(seed: Node, term: Node, loop: Loop, depth: int) -> Node:
    """The sum of gate(seed, term), with the outermost factors that are fixed in a row taken out.

    They are applied to the sum one by one, since their product could leave the range of a float.
    """

    def fixed(node: Node) -> bool:
        return covers(node.collapsed, loop.axes)

    def has_row_seed(node: Node) -> bool:
        row = steep_seed(node)
        return node.op == "gate" and fixed(node.args[0] if row is None else row)

    def inner(new_seed: Node, new_term: Node) -> Node:
        return _sum(new_seed, new_term, loop, depth - 1)

    def scaled(total: Node, factor: Node) -> Node:
        if total is ZERO:
            return total
        if factor.varies == Varies.NEVER:
            return total * factor
        # The total may overflow where each scaled term is 0.
        return where(equal(total, 0) | equal(factor, 0), 0, total * factor)

    match (term.op if depth else None), term.args:
        case _ if depth and seed is not ONE and fixed(term):
            return scaled(inner(ONE, seed), term)
        case "gate", (a, b) if fixed(a):
            if (total := inner(seed, b)) is ZERO:
                return total
            product = apply("gate", a, total)
            # The total holds the seed, whose 0 must still win against `a`.
            return product if seed is ONE else where(equal(total, 0), 0, product)
        case "gate", (_, b) if (row := steep_seed(term)) is not None and fixed(row):
            return ZERO if (total := inner(seed, b)) is ZERO else steep_product(row, total)
        case "gate", (a, b) if seed is ONE:
            return inner(a, b)
        case "add" | "sub", (a, b) if seed is ONE and any(map(has_row_seed, (a, b))):
            # The row factor is an earlier sum; apart from it, this one can share that sum's pass.
            return apply(term.op, inner(seed, a), inner(seed, b))
        case "sub", (a, b) if seed is ONE and b is mean(a, loop.axes, loop.over):
            return ZERO
        case "where", _ if (factors := weight_and_slope(term)) and not fixed(factors[0]):
            # As part of the seed, a weight of 0 still wins.
            return inner(apply("gate", seed, factors[0]), factors[1])
        case "neg", (a,):
            return -inner(seed, a)
        case "mul", (a, b) if fixed(a) != fixed(b):
            return scaled(inner(seed, b), a) if fixed(a) else scaled(inner(seed, a), b)
        case "div", (a, b) if fixed(b):
            return scaled(inner(seed, a), 1 / b) if is_moderate(b) else _over(inner(seed, a), b)
    return reduce("sum", apply("gate", seed, term), loop.axes, loop.over)


def _over(total: Node, divisor: Node) -> Node:
    """total / divisor, where a total of 0 wins as a cotangent of 0 does."""
    return where(equal(total, 0) | equal(abs(divisor), INF), 0, total / divisor)
