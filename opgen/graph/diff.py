"""`diff(e, x)` in a formula: the derivative of an elementwise graph, written out as a graph."""

from __future__ import annotations

from opgen.graph.node import ONE, ZERO, Node, apply, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.symbolic import partials_of
from opgen.graph.walk import topological


class NotElementwise(Exception):
    """The formula depends on the variable through the node in `args[0]`, which is no primitive."""


def derivative(root: Node, variable: Node) -> Node:
    def is_constant(node: Node) -> bool:
        return node.op == "stop_gradient" or node.kind in ("int", "bool")

    slopes = {variable: ONE}
    # Slopes that are 0 in an untaken branch, where they must win against inf and NaN.
    masked: set[Node] = set()
    for node in topological([root], lambda node: node is variable or is_constant(node)):
        inner = [slopes.get(arg, ZERO) for arg in node.args]
        if node is variable or is_constant(node) or all(slope is ZERO for slope in inner):
            continue
        if node.op not in PRIMITIVES:
            raise NotElementwise(node)
        chooses = node.op in ("where", "maximum", "minimum")
        if chooses or not masked.isdisjoint(node.args):
            masked.add(node)
        if node.op == "where":
            slopes[node] = where(node.args[0], inner[1], inner[2])
            continue
        total = ZERO
        for arg, slope, outer in zip(node.args, inner, partials_of(node), strict=True):
            if slope is ZERO or outer is ZERO:
                continue
            if chooses or (node.op == "gate" and arg is node.args[1]):
                total += apply("gate", outer, slope)
            else:
                total += apply("gate", slope, outer) if arg in masked else outer * slope
        slopes[node] = total
    return slopes.get(root, ZERO)
