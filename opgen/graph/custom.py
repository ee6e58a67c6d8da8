"""Declared gradients (the `backward` key) as graph nodes, so that they survive inlining.

`result(value, custom)` is an output's value. `custom(x1, rule1, x2, rule2, ...)` pairs each input
with its declared gradient, a formula over `grad(j)`, the cotangent of output j. Inside `value`,
those inputs are wrapped in `hold`, which blocks the derived gradient that the rule replaces.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.graph.axes import NO_AXES
from opgen.graph.node import Node, Varies, as_float, make
from opgen.graph.walk import dependents, substitute, topological


def grad(output_index: int) -> Node:
    return make("grad", attr=output_index, varies=Varies.PER_ELEMENT, collapsed=NO_AXES)


def with_backward(outputs: Sequence[Node], rules: Sequence[tuple[Node, Node]]) -> list[Node]:
    """Attach (input, gradient formula) pairs to `outputs`.

    The inputs must still be leaves: inline a call by substituting its arguments afterwards.
    """
    held = substitute(outputs, {leaf: make("hold", (leaf,)) for leaf, _ in rules})
    custom = make("custom", tuple(node for leaf, rule in rules for node in (leaf, as_float(rule))))
    return [result(as_float(value), custom, index) for index, value in enumerate(held)]


def result(value: Node, custom: Node, index: int) -> Node:
    return make(
        "result", (value, custom), index, varies=Varies.PER_ELEMENT, collapsed=value.collapsed
    )


def rules_of(custom: Node) -> list[tuple[Node, Node]]:
    return list(zip(custom.args[::2], custom.args[1::2], strict=True))


def seeded_parts(rule: Node) -> set[Node]:
    """The nodes of a rule that depend on its cotangents, and not on those of an op it calls."""
    order = topological([rule], stop=lambda node: node.op == "custom")
    return dependents([n for n in order if n.op != "custom"], lambda node: node.op == "grad")
