"""Lists the steps of a written formula, for one set of shapes and params."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mpmath

from opgen.bench.job import Formula, Step, Unsupported
from opgen.graph.axes import ordered
from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import REDUCTIONS, Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.runtime.call import Call
from opgen.spec.declaration import Declaration


def trace(declaration: Declaration, call: Call, roots: Sequence[Node]) -> Formula:
    """Whatever depends on params alone becomes a number, as it would in a user's own code."""
    draws = {draw.name: draw for draw in declaration.draws}
    positions: dict[Node, int] = {}
    steps: list[Step] = []

    def scalar(root: Node) -> Any:
        values: dict[Node, Any] = {}
        for node in topological([root], values.__contains__):
            if node.op == "number":
                values[node] = from_fraction(node.attr)
            elif node.op == "param":
                values[node] = mpmath.mpf(call.params[node.attr[0]])
            else:
                values[node] = evaluate_primitive(node.op, *(values[arg] for arg in node.args))
        value = values[root]
        if root.kind == "bool":
            return bool(value)
        return int(value) if mpmath.isint(value) and abs(value) < 2**31 else float(value)

    scalars: set[Node] = set()
    for node in topological(roots):
        if node.varies != Varies.PER_ELEMENT and node.op != "size" and scalars >= set(node.args):
            scalars.add(node)
    for node in topological(roots, scalars.__contains__):
        args = tuple(positions[arg] for arg in node.args if node not in scalars)
        if node in scalars:
            step = Step("number", attr=scalar(node))
        elif node.op == "array" and (draw := draws.get(node.attr.name)):
            numbers = map(scalar, (draw.p, draw.shift, draw.scale))
            step = Step("draw", attr=(draw.distribution, draw.kind, call.frame.shape, *numbers))
        elif node.op == "array":
            place = call.frame.places[node.attr.name]
            step = Step("input", attr=(node.attr.name, place.axes, place.aligned))
        elif node.op in REDUCTIONS or node.op == "size":
            step = Step(node.op, args, call.frame.resolve(ordered(node.attr)))
        elif node.op in PRIMITIVES:
            step = Step(node.op, args)
        else:
            raise Unsupported("it has no way to state a declared `backward`")
        positions[node] = len(steps)
        steps.append(step)
    return Formula(tuple(steps), tuple(positions[root] for root in roots))


def trace_outputs(declaration: Declaration, call: Call) -> Formula:
    formula = trace(declaration, call, declaration.variants[0].outputs)
    places = [call.frame.places[name] for name in call.outputs]
    shaped = [
        Step("output", (result,), (place.aligned, place.shape))
        for result, place in zip(formula.results, places, strict=True)
    ]
    first = len(formula.steps)
    return Formula((*formula.steps, *shaped), tuple(range(first, first + len(shaped))))
