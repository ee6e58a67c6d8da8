"""Reverse mode: from cotangents of some values to cotangents of some leaves."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opgen.derive import recurrences
from opgen.derive.loops import PRODUCTS, contract, reduce
from opgen.derive.norms import is_squared_norm
from opgen.derive.reductions import cotangents
from opgen.graph.axes import Axes, covers, union
from opgen.graph.custom import by_call, fence, grad, is_fence, loop_of_rule, rules_of, seeded_parts
from opgen.graph.node import ZERO, Node, equal, where
from opgen.graph.partials import Partials, Slope, add, is_source, sources_of
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.walk import dependents, rebuild, topological


class Cotangent(NamedTuple):
    """A term at each point of the frame less `over`, still to be summed to its owner's shape."""

    term: Node
    over: Axes


def pull_back(
    seeds: Sequence[tuple[Node, Cotangent]], leaves: Sequence[Node], later_orders: int
) -> list[Cotangent]:
    order = topological(root for root, _ in seeds)
    sweep = _Sweep(dependents(order, set(leaves).__contains__), later_orders)
    for root, cotangent in seeds:
        sweep.push(root, cotangent)
    for node in reversed(order):
        sweep.visit(node)
    return [sweep.total(leaf) for leaf in leaves]


class _Sweep:
    def __init__(self, active: set[Node], later_orders: int) -> None:
        self._active = active
        self._later_orders = later_orders
        self._partials = Partials()
        self._pending: dict[Node, dict[Axes, Node]] = {}
        self._steep: set[Node] = set()
        self._flat_tips: set[Node] = set()
        self._results: dict[Node, list[Node]] = {}

    def push(self, root: Node, cotangent: Cotangent, *, steep: bool = False) -> None:
        """Hand the cotangent of `root` to the sources of its elementwise region."""
        for source in sources_of(root):
            slope = self._partials.slope(root, source) if source in self._active else None
            if slope is None:
                continue
            parts = self._pending.setdefault(source, {})
            term = slope.times(cotangent.term, steep=steep)
            parts[cotangent.over] = add(parts.get(cotangent.over, ZERO), term)
            if steep or slope.steep or _is_entropy_of(source, root):
                self._steep.add(source)
            if slope.steep and _may_flatten(source, root):
                self._flat_tips.add(source)

    def total(self, node: Node, over: Axes | None = None) -> Cotangent:
        """All that `node` has received, summed along `over`, or along as little as possible."""
        parts = self._pending.get(node, {})
        if over is None:
            over = functools.reduce(union, parts) if parts else node.collapsed
        terms = (reduce("sum", term, over, own) for own, term in parts.items())
        return Cotangent(functools.reduce(add, terms, ZERO), over)

    def visit(self, node: Node) -> None:
        steep = node in self._steep
        if recurrences.is_scan(node):
            self._visit_scan(node)
        elif node.op == "reduce" and node in self._pending and not recurrences.is_part(node):
            seed = self.total(node, node.collapsed).term
            if node in self._flat_tips and not self._later_orders:
                seed = where(equal(node, 0) & ~equal(seed, seed), 0, seed)
            for operand, term, over in cotangents(node, seed, self._later_orders, steep=steep):
                self.push(operand, Cotangent(term, over), steep=steep)
        elif node.op == "result" and node in self._pending:
            term, over = self.total(node)
            # Its own derivative is gathered once too, and not along each path below.
            is_shared = self._later_orders and is_fence(node) and term.op in PRIMITIVES
            self.push(
                node.args[0], Cotangent(fence(term) if is_shared else term, over), steep=steep
            )
            self._results.setdefault(node.args[1], []).append(node)
        elif node.op == "custom" and node in self._results:
            for results in by_call(self._results[node]):
                self._apply_rules(node, results)

    def _visit_scan(self, scan: Node) -> None:
        parts = recurrences.parts_of(scan)
        if not any(part in self._pending for part in parts):
            return

        def inner(steps: Sequence[Node], seeds: Sequence[Node], leaves: Sequence[Node]) -> Any:
            given = (Cotangent(seed, seed.collapsed) for seed in seeds)
            return pull_back(list(zip(steps, given, strict=True)), leaves, self._later_orders)

        seeds = [self.total(part, part.collapsed).term for part in parts]
        steep = not self._steep.isdisjoint(parts)
        for operand, term, over in recurrences.cotangents(scan, seeds, inner):
            self.push(operand, Cotangent(term, over), steep=steep)

    def _apply_rules(self, custom: Node, results: list[Node]) -> None:
        given = {grad(node.attr): self.total(node, node.collapsed).term for node in results}
        for argument, rule in rules_of(custom):
            if (term := _applied(rule, given)) is not ZERO:
                self.push(argument, Cotangent(term, loop_of_rule(argument, rule, results)))


def _is_entropy_of(source: Node, root: Node) -> bool:
    """Whether it holds `u * log(u)`, which is finite at 0 where its slope is not."""
    region = topological([root], is_source) if is_fence(source) else []
    logs = (arg for node in region if node.op == "mul" and source in node.args for arg in node.args)
    return any(x.op in ("log", "log2") and x.args[0] is source for x in logs)


def _may_flatten(source: Node, root: Node) -> bool:
    """Whether it is a norm's sum, under a function whose slope may be 0 at the zero vector, or one
    that is summed along an axis of its own, where slopes may be infinite with both signs."""
    if not is_squared_norm(source):
        return False
    if not covers(union(root.collapsed, source.attr.axes), source.collapsed):
        return True
    region = topological([root], is_source)
    reading = dependents(region, lambda node: node is source)
    rooted = dependents(region, lambda node: node.op == "sqrt" and node in reading)
    return any(node.op == "pow" or is_transcendental(node) for node in rooted)


def _applied(rule: Node, seeds: Mapping[Node, Node]) -> Node:
    """A declared gradient, in which a cotangent of 0 wins as it does in a derived one."""
    seeded, new = seeded_parts(rule), dict[Node, Node]()
    for node in topological([rule], stop=lambda node: node not in seeded):
        if node not in seeded:
            new[node] = node
            continue
        args, has = [new[arg] for arg in node.args], [arg in seeded for arg in node.args]
        if node.op == "grad":
            new[node] = seeds.get(node, ZERO)
        elif node.op == "mul" and not all(has):
            seed, factor = args if has[0] else args[::-1]
            new[node] = Slope(factor).times(seed)
        elif node.op == "reduce" and node.attr.how in PRODUCTS and not all(has):
            seed, factor = args if has[0] else args[::-1]
            new[node] = contract("gated_dot", seed, factor, node.attr.axes, node.attr.over)
        elif node.op == "div" and not has[1] and args[1].op != "number":
            new[node] = Slope(1 / args[1]).times(args[0])
        else:
            new[node] = rebuild(node, args)
    return new[rule]
