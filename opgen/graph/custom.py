"""Declared gradients (the `backward` key) as graph nodes, so that they survive inlining.

`result(value, custom)` is an output's value. `custom(x1, rule1, x2, rule2, ...)` pairs each input
with its declared gradient, a formula over `grad(j)`, the cotangent of output j. Inside `value`,
those inputs are wrapped in `hold`, which blocks the derived gradient that the rule replaces.
Whatever else the rules read is paired with 0, since the cotangents must vary wherever it does.
A `custom` and its holds share a depth, which is above that of every op that `value` calls.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence

from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, common, union
from opgen.graph.node import ONE, ZERO, Node, Varies, as_float, make
from opgen.graph.walk import dependents, rebuild, result, rewritten, substitute, topological


def grad(output_index: int) -> Node:
    return make("grad", attr=output_index, varies=Varies.PER_ELEMENT, collapsed=NO_AXES)


def with_backward(outputs: Sequence[Node], rules: Sequence[tuple[Node, Node]]) -> list[Node]:
    """Attach (input, gradient formula) pairs to `outputs`.

    The inputs must still be leaves: inline a call by substituting its arguments afterwards.
    """
    depth = 1 + max(map(depth_of, topological(outputs)), default=0)
    held = substitute(outputs, {leaf: make("hold", (leaf,), depth) for leaf, _ in rules})
    pairs = [*rules, *((read, ZERO) for read in _read_by(rules))]
    custom = make("custom", tuple(as_float(node) for pair in pairs for node in pair), depth)
    return [result(as_float(value), custom, index) for index, value in enumerate(held)]


def depth_of(node: Node) -> int:
    """0 for all but the holds and the `custom` of a `backward`."""
    return (node.attr or 0) if node.op in ("hold", "custom") else 0


def _read_by(rules: Sequence[tuple[Node, Node]]) -> list[Node]:
    """The other arrays, and the results of other ops, that the rules are computed from."""
    known = {leaf for leaf, _ in rules}.union(*(seeded_parts(rule) for _, rule in rules))
    order = topological((rule for _, rule in rules), lambda node: node.op in ("custom", "size"))
    return [n for n in order if n.op in ("array", "position", "result") and n not in known]


def fence(node: Node) -> Node:
    """A `result` with no rules, where differentiation and stabilising start afresh."""
    return result(node, make("custom"), 0)


def as_variable(node: Node) -> Node:
    """A fence that the stabiliser takes for an input, even if a reduction went into it."""
    return result(node, make("custom"), 1)


def is_variable(node: Node) -> bool:
    return is_fence(node) and node.attr == 1


def with_fences(roots: Sequence[Node], fences: Collection[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in topological(roots):
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node in fences:
            new[node] = fence(new[node])
    return [new[root] for root in roots]


def released(roots: Sequence[Node]) -> list[Node]:
    """A `hold` blocks only the derivative that `backward` replaces, not those of a slope.

    So it stays only inside the result of its own op, which a slope may read.
    """
    order = topological(roots)
    depths = range(1 + max(map(depth_of, order), default=0))
    # Each node, as it stands inside results of at most each depth.
    new: dict[tuple[Node, int], Node] = {}
    for node, depth in itertools.product(order, depths):
        args = [new[arg, depth] for arg in node.args]
        if node.op == "result":
            args[0] = new[node.args[0], max(depth, depth_of(node.args[1]))]
        is_released = node.op == "hold" and depth_of(node) > depth
        new[node, depth] = args[0] if is_released else rebuild(node, args)
    return [new[root, 0] for root in roots]


def unfinished_in(call: Node) -> set[Node]:
    """What lies between a result and its own holds and cotangents, and means nothing without it."""
    value, custom = call.args[:2]
    depth = depth_of(custom)

    def is_edge(node: Node) -> bool:
        owner = node.args[1] if node.op == "result" else node
        return depth_of(owner) >= depth

    below = topological([value], is_edge)
    held = dependents(below, lambda node: node.op == "hold" and depth_of(node) == depth)
    return held.union([custom], *(seeded_parts(rule) for _, rule in rules_of(custom)))


def is_fence(node: Node) -> bool:
    return node.op == "result" and not node.args[1].args


def rules_of(custom: Node) -> list[tuple[Node, Node]]:
    return list(zip(custom.args[::2], custom.args[1::2], strict=True))


def by_call(results: Sequence[Node]) -> list[list[Node]]:
    """Group the results of one `custom`, which all calls with the same rules share."""
    calls: list[dict[int, Node]] = []
    for node in results:
        if all(node.attr in call for call in calls):
            calls.append({})
        next(call for call in calls if node.attr not in call)[node.attr] = node
    return [list(call.values()) for call in calls]


def seeded_parts(rule: Node) -> set[Node]:
    """The nodes of a rule that depend on its cotangents, and not on those of an op it calls."""
    order = topological([rule], stop=lambda node: node.op == "custom")
    return dependents([n for n in order if n.op != "custom"], lambda node: node.op == "grad")


def unseeded(rule: Node) -> Node:
    """The rule with each cotangent 1, which has the shape of all else that it reads."""
    seeded = seeded_parts(rule)
    ones = {node: ONE for node in seeded if node.op == "grad"}
    return rewritten([rule], replacements=ones, stop=lambda node: node not in seeded)[rule]


def fixed_in_cotangents(rule: Node, results: Sequence[Node]) -> Axes:
    """The axes that a rule has reduced, or along which none of its cotangents can vary."""
    seeded = seeded_parts(rule)
    shapes = (node.collapsed for node in results if grad(node.attr) in seeded)
    return union(functools.reduce(common, shapes, ALL_AXES), rule.collapsed)


def loop_of_rule(argument: Node, rule: Node, results: Sequence[Node]) -> Axes:
    """The axes that a declared gradient for `argument` does not vary along."""
    fixed = common(argument.collapsed, unseeded(rule).collapsed)
    return common(fixed, fixed_in_cotangents(rule, results))
