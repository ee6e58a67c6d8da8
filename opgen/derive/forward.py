"""Forward mode: from tangents of some leaves to tangents of some values."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from opgen.derive import recurrences, reductions
from opgen.derive.loops import PRODUCTS, reduce
from opgen.derive.reverse import Cotangent, pull_back
from opgen.graph.custom import grad, is_fence, loop_of_rule, rules_of, seeded_parts
from opgen.graph.node import ZERO, Node
from opgen.graph.partials import Partials, add, sources_of
from opgen.graph.walk import topological

_NONLINEAR = ("prod", "max", "min", "cummax", "scatter_max", "scan")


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
                if not is_linear(rule):
                    raise NotLinear
                pairs.append((rule, Cotangent(tangent, loop_of_rule(argument, rule, [result]))))
        ((term, over),) = pull_back(pairs, [grad(result.attr)], later_orders)
        return reduce("sum", term, result.collapsed, over) if term is not ZERO else term

    for node in topological(roots):
        if recurrences.is_scan(node):
            inner = functools.partial(push_forward, later_orders=later_orders)
            found = recurrences.tangents(node, tangent_of, inner)
            tangents |= zip(recurrences.parts_of(node), found, strict=True)
        elif node.op == "reduce" and not recurrences.is_part(node):
            tangents[node] = reductions.tangent(node, tangent_of, later_orders)
        elif node.op == "result":
            tangents[node] = add(tangent_of(node.args[0]), declared_tangent(node))
    return [tangent_of(root) for root in roots]


def is_linear(rule: Node) -> bool:
    """Whether a declared gradient is linear in its cotangents."""
    seeded = seeded_parts(rule)
    if rule not in seeded and rule is not ZERO:
        return False
    for node in seeded:
        has = [arg in seeded for arg in node.args]
        terms = [arg in seeded or arg is ZERO for arg in node.args]
        match node.op:
            case "grad" | "neg":
                linear = True
            case "result":
                linear = is_fence(node)
            case "add" | "sub":
                linear = all(terms)
            case "mul" | "gate":
                linear = not all(has)
            case "div":
                linear = not has[1]
            case "where":
                linear = not has[0] and all(terms[1:])
            case "reduce" if node.attr.how in PRODUCTS:
                linear = not all(has)
            case "reduce":
                linear = node.attr.how not in _NONLINEAR and not any(has[1:])
            case _:
                linear = False
        if not linear:
            return False
    return True
