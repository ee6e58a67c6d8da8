"""Prints a written formula as a peer's users would write it, for one set of shapes and params."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import mpmath
import numpy as np

from opgen.bench.job import Formula, Unsupported
from opgen.graph.axes import ordered
from opgen.graph.custom import grad, rules_of
from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import REDUCTIONS, Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.runtime.call import Call
from opgen.runtime.planner import Shape
from opgen.runtime.record import Count
from opgen.spec.declaration import Declaration, Draw

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "and": "&", "or": "|"},
}
_PREFIX = {"neg": "-", "not": "~"}
_RENAMED = {"max": "amax", "min": "amin", "hold": "stop_gradient"}
# Python's parser takes only 200 levels of brackets.
_LONGEST_EXPRESSION = 200


def trace(
    declaration: Declaration,
    call: Call,
    roots: Sequence[Node],
    *,
    shaped_like: Sequence[str] = (),
    seeds: Sequence[Node] = (),
) -> Formula:
    """A function of the inputs, then `seeds`. `shaped_like` names an array of the call per root."""
    printer = _Printer(declaration, call)
    leaves = declaration.variants[0].leaves
    inputs = [given.name for given in declaration.inputs if given.name in leaves]
    arguments = [f"x{index}" for index in range(len(inputs) + len(seeds))]
    known = {
        leaves[name]: printer.aligned(leaves[name], x)
        for name, x in zip(inputs, arguments, strict=False)
    }
    known |= zip(seeds, arguments[len(inputs) :], strict=True)
    lines, results = printer.statements(roots, known)
    for index, name in enumerate(shaped_like):
        results[index] = printer.shaped(name, roots[index], results[index])
    printer.define("formula", arguments, lines, results)
    return Formula("\n".join(printer.definitions), tuple(printer.functions))


class _Printer:
    def __init__(self, declaration: Declaration, call: Call) -> None:
        self._call, self._draws = call, {draw.name: draw for draw in declaration.draws}
        self.definitions: list[str] = []
        self.functions: dict[str, None] = {}
        self._shapes: dict[Node, Shape] = {}

    def define(self, name: str, arguments: list[str], lines: list[str], results: list[str]) -> None:
        head = f"def {name}({', '.join(arguments)}):"
        self.definitions.append("\n    ".join([head, *lines, f"return [{', '.join(results)}]"]))

    def aligned(self, leaf: Node, array: str) -> str:
        place = self._call.frame.places[leaf.attr.name]
        self._shapes[leaf] = place.aligned
        if list(place.axes) != sorted(place.axes):
            order = tuple(map(place.axes.index, sorted(place.axes)))
            array = self._apply("permute_dims", array, order)
        elif place.aligned == (1,) * (len(place.aligned) - len(place.shape)) + place.shape:
            self._shapes[leaf] = place.shape
            return array
        return f"{array}.reshape({place.aligned})"

    def shaped(self, name: str, root: Node, value: str) -> str:
        place = self._call.frame.places[name]
        if self._shapes.get(root) != place.aligned:
            value = self._apply("broadcast_to", self._apply("to_float", value), place.aligned)
        return value if place.aligned == place.shape else f"{value}.reshape({place.shape})"

    def statements(
        self, roots: Sequence[Node], known: Mapping[Node, str]
    ) -> tuple[list[str], list[str]]:
        """What is used once stays inside an expression, so that it is freed as soon."""
        scalars: set[Node] = set()
        for node in topological(roots):
            if node.varies != Varies.PER_ELEMENT and node.op not in ("size", "custom"):
                scalars.update([node] if scalars >= set(node.args) else [])
        order = topological(roots, lambda n: n in known or n in scalars or n.op == "custom")
        uses = collections.Counter([*roots, *(arg for node in order for arg in node.args)])
        text, lines = dict(known), list[str]()
        for node in order:
            if node in known or node.op == "custom":
                continue
            if node in scalars:
                text[node] = f"({self._number(node)!r})"
                continue
            text[node], self._shapes[node] = self._expression(node, text), self._shape(node)
            if uses[node] > 1 or len(text[node]) > _LONGEST_EXPRESSION:
                lines.append(f"t{len(lines)} = {text[node]}")
                text[node] = f"t{len(lines) - 1}"
        return lines, [text[root] for root in roots]

    def _shape(self, node: Node) -> Shape:
        frame = self._call.frame
        if node.op in ("array", "size"):
            return frame.shape if node.op == "array" else ()
        shapes = [self._shapes.get(arg, ()) for arg in node.args]
        if node.op not in REDUCTIONS:
            return np.broadcast_shapes(*shapes)
        axes, whole = frame.resolve(ordered(node.attr)), self._in_frame(*shapes)
        return tuple(1 if axis in axes else length for axis, length in enumerate(whole))

    def _in_frame(self, *shapes: Shape) -> Shape:
        return np.broadcast_shapes((1,) * len(self._call.frame.shape), *shapes)

    def _expression(self, node: Node, text: Mapping[Node, str]) -> str:
        if node.op == "result":
            return self._with_declared_gradients(node, text)
        if node.op == "array" and node.attr.name in self._draws:
            return self._draw(self._draws[node.attr.name])
        args = [text[arg] for arg in node.args]
        if node.op in _INFIX:
            return f"({args[0]} {_INFIX[node.op]} {args[1]})"
        if node.op == "gate":
            return f"({args[0]} * {args[1]})"
        if node.op in _PREFIX:
            return f"({_PREFIX[node.op]}{args[0]})"
        if node.op in REDUCTIONS or node.op == "size":
            return self._reduction(node, args)
        if node.op in PRIMITIVES or node.op == "hold":
            return self._apply(node.op, *args)
        raise Unsupported(f"the benchmark cannot write `{node.op}` with its operators")

    def _reduction(self, node: Node, args: Sequence[str]) -> str:
        frame = self._call.frame
        axes = frame.resolve(ordered(node.attr))
        if node.op == "size":
            return f"({' * '.join(str(frame.shape[axis]) for axis in axes) or 1})"
        # Inputs keep their own rank, but `axes` count in the frame's.
        shapes = [self._shapes.get(arg, ()) for arg in node.args]
        value, *indices = (
            arg
            if shape == self._in_frame(shape) or operand.varies != Varies.PER_ELEMENT
            else f"{arg}.reshape({self._in_frame(shape)})"
            for operand, arg, shape in zip(node.args, args, shapes, strict=True)
        )
        if node.op != "pick":
            return self._apply(node.op, value, axes, "keepdims=True") if axes else value
        if node.args[1].varies == Varies.PER_ELEMENT:
            return self._apply("take_along_axis", value, indices[0], axes[0])
        return f"{value}[{':, ' * axes[0]}{indices[0]}, None]"

    def _draw(self, draw: Draw) -> str:
        p, shift, scale = map(self._number, (draw.p, draw.shift, draw.scale))
        base = "normal" if draw.distribution == "normal" else "uniform"
        value = self._apply(base, self._call.frame.shape)
        if draw.distribution == "gumbel":
            value = f"(-{self._apply('log', '-' + self._apply('log', value))})"
        if draw.distribution == "bernoulli":
            value = f"({value} < {p})"
            value = value if draw.kind == "bool" else self._apply("to_float", value)
        value = value if scale == 1 else f"({value} * {scale})"
        return value if shift == 0 else f"({value} + {shift})"

    def _with_declared_gradients(self, result: Node, text: Mapping[Node, str]) -> str:
        operands, rules = zip(*rules_of(result.args[1]), strict=True)
        known = {node: f"x{index}" for index, node in enumerate((grad(0), *operands))}
        read = [n for n in topological(rules, known.__contains__) if n.op in ("array", "grad")]
        if result.attr or not known.keys() >= set(read) or not text.keys() >= set(operands):
            raise Unsupported("the benchmark cannot write this `backward` with its operators")
        lines, gradients = self.statements(rules, known)
        name = f"rule{len(self.definitions)}"
        self.define(name, list(known.values()), lines, gradients)
        return self._apply("with_rule", name, *(text[n] for n in (result.args[0], *operands)))

    def _number(self, root: Node) -> Any:
        """Whatever depends on params alone becomes a number, as it would in a user's own code."""
        values: dict[Node, Any] = {}
        for node in topological([root]):
            if node.op == "number":
                values[node] = from_fraction(node.attr)
            elif node.op == "param":
                values[node] = mpmath.mpf(self._call.params[node.attr[0]])
            elif node.op == "length":
                values[node] = mpmath.mpf(self._call.frame.count(Count(ordered(node.attr))))
            else:
                values[node] = evaluate_primitive(node.op, *(values[arg] for arg in node.args))
        value = values[root]
        if root.kind == "bool":
            return bool(value)
        return int(value) if mpmath.isint(value) and abs(value) < 2**31 else float(value)

    def _apply(self, op: str, *args: object) -> str:
        name = _RENAMED.get(op, op)
        self.functions[name] = None
        return f"{name}({', '.join(map(str, args))})"
