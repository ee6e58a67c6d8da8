"""Lets a logistic function use the exponential that its slope computes anyway."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from opgen.graph.node import ONE, Node, apply, where
from opgen.graph.walk import rebuild, substitute, topological
from opgen.stabilize.machine import squared_exponentials


def share_exponentials(roots: Sequence[Node]) -> list[Node]:
    return with_squares(_logistics_of_decays(roots))


def with_squares(roots: Sequence[Node]) -> list[Node]:
    """Write exp(a) as a square, where exp(a / 2) is there."""
    order = topological(roots)
    halves, kept = squared_exponentials(order), set(topological(filter(_is_tie, order)))
    return substitute(roots, {whole: h * h for whole, h in halves.items() if whole not in kept})


def _logistics_of_decays(roots: Sequence[Node]) -> list[Node]:
    """Write a / (1 + exp(z)) with exp(-|z|), where that is there and exp(z) can then go."""
    order = topological(roots)
    squares = squared_exponentials(order)
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for arg in node.args:
            users[arg].append(node)
    # A tie with a maximum that the forward pass kept needs the very same bits.
    kept = set(topological(filter(_is_tie, order)))
    exponents = {}
    for growth in (node for node in order if node.op == "exp" and len(users[node]) == 1):
        (exponent,), (total,) = growth.args, users[growth]
        if (
            total in (1 + growth, growth + 1)
            and all(user.op == "div" and user.args[0] is not total for user in users[total])
            and not (growth in kept or growth in roots or total in roots)
            and _decay(exponent) is not growth
            and (users.get(_decay(exponent)) or _decay(exponent) in squares)
        ):
            exponents[total] = exponent
    new: dict[Node, Node] = {}
    for node in order:
        args = [new[arg] for arg in node.args]
        if node.op == "div" and node.args[1] in exponents:
            new[node] = args[0] * _logistic(new[exponents[node.args[1]]])
        else:
            new[node] = rebuild(node, args)
    return [new[root] for root in roots]


def _is_tie(node: Node) -> bool:
    """An extreme, or a comparison that may look for one."""
    if node.op == "reduce":
        return node.attr.how in ("max", "min")
    return node.op == "eq" and len({arg for arg in node.args if arg.op != "number"}) == 2


def _decay(z: Node) -> Node:
    return apply("exp", -abs(z))


def _logistic(z: Node) -> Node:
    """1 / (1 + exp(z))."""
    upper = ONE / (1 + _decay(z))
    return where(z.args[0] < 0 if z.op == "neg" else z > 0, _decay(z) * upper, upper)
