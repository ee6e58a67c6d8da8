"""Forward mode: from tangents of some leaves to tangents of some values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgen.derive.frame import TRANSPOSED, accumulate, is_running, reduce
from opgen.derive.partials import Partials, add, sources_of
from opgen.derive.reductions import entry_slope
from opgen.derive.reverse import Cotangent, pull_back
from opgen.graph.custom import grad, loop_of_rule, rules_of, seeded_parts
from opgen.graph.node import ZERO, Node
from opgen.graph.walk import topological


class NotLinear(Exception):
    """A declared gradient is not linear in its cotangent, so it implies no tangent."""


def push_forward(
    roots: Sequence[Node], seeds: Mapping[Node, Node], later_orders: int
) -> list[Node]:
    partials = Partials()
    tangents = dict(seeds)

    def tangent_of(root: Node) -> Node:
        total = ZERO
        for source in sources_of(root):
            slope = partials.slope(root, source) if tangents.get(source, ZERO) is not ZERO else None
            if slope is not None:
                total = add(total, slope.times(tangents[source]))
        return total

    def declared_tangent(result: Node) -> Node:
        """Transposes the declared gradients."""
        custom = result.args[1]
        pairs = []
        for argument, rule in rules_of(custom):
            if (tangent := tangent_of(argument)) is not ZERO:
                _require_linear(rule)
                pairs.append((rule, Cotangent(tangent, loop_of_rule(argument, rule, [result]))))
        ((term, over),) = pull_back(pairs, [grad(result.attr)], later_orders)
        return reduce("sum", term, result.collapsed, over) if term is not ZERO else term

    for node in topological(roots):
        if is_running(node):
            how, axes, over = node.attr
            if how in TRANSPOSED and (inner := tangent_of(node.args[0])) is not ZERO:
                tangents[node] = accumulate(how, [inner, *node.args[1:]], axes, over)
        elif node.op == "reduce" and (inner := tangent_of(node.args[0])) is not ZERO:
            term = entry_slope(node, later_orders).times(inner)
            tangents[node] = reduce("sum", term, node.attr.axes, node.attr.over)
        elif node.op == "result":
            tangents[node] = add(tangent_of(node.args[0]), declared_tangent(node))
    return [tangent_of(root) for root in roots]


def _require_linear(rule: Node) -> None:
    seeded = seeded_parts(rule)
    if rule not in seeded and rule is not ZERO:
        raise NotLinear
    for node in seeded:
        has = [arg in seeded for arg in node.args]
        terms = [arg in seeded or arg is ZERO for arg in node.args]
        match node.op:
            case "grad" | "neg":
                linear = True
            case "add" | "sub":
                linear = all(terms)
            case "mul" | "gate":
                linear = not all(has)
            case "div":
                linear = not has[1]
            case "where":
                linear = not has[0] and all(terms[1:])
            case _:
                linear = node.op == "reduce" and node.attr.how in ("sum", *TRANSPOSED)
        if not linear:
            raise NotLinear
