"""Prints a written formula as a peer's users would write it, for one set of shapes and params."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

import mpmath
import numpy as np

from opgen.bench.job import Formula, Unsupported
from opgen.bench.terms import Source, Term
from opgen.graph import indexing
from opgen.graph.axes import Axes, ordered
from opgen.graph.custom import grad, rules_of
from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import REDUCTIONS, Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import dependents, topological
from opgen.runtime.call import Call
from opgen.runtime.record import Count, Position
from opgen.spec.declaration import Declaration, Draw

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "gate": "*", "div": "/", "pow": "**", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "and": "&", "or": "|"},
    **{"neg": "-", "not": "~", "widen": ""},
}
_OF_INDICES = {*_OPERATORS, "to_float", "where", "abs", "maximum", "minimum"}
_OF_INDICES |= {"floor", "ceil", "round", "trunc"}
_RENAMED = {"max": "amax", "min": "amin", "hold": "stop_gradient"}
# Python's parser takes only 200 levels of brackets.
_LONGEST_EXPRESSION = 200

Terms = dict[Node, Term]


def trace(
    declaration: Declaration,
    call: Call,
    roots: Sequence[Node],
    *,
    shaped_like: Sequence[str] = (),
    seeds: Sequence[Node] = (),
) -> Formula:
    """A function of the inputs, then `seeds`. `shaped_like` names an array of the call per root."""
    printer, leaves = _Printer(declaration, call), declaration.variants[0].leaves
    source, places = printer.source, call.frame.places
    inputs = [given.name for given in declaration.inputs if given.name in leaves]
    arguments = [f"x{index}" for index in range(len(inputs) + len(seeds))]
    known = dict(zip(seeds, map(Term, arguments[len(inputs) :]), strict=True))
    for name, text in zip(inputs, arguments, strict=False):
        split = Term(text, places[name].shape).reshaped(places[name].split_shape)
        known[leaves[name]] = source.aligned(split, places[name].axes)
    lines, results = printer.statements(roots, known)
    for index, place in enumerate(map(places.__getitem__, shaped_like)):
        whole = source.spread(results[index], place.aligned)
        results[index] = source.unaligned(whole, place.axes).reshaped(place.shape)
    source.define(arguments, lines, results, "formula")
    return source.formula()


class _Printer:
    def __init__(self, declaration: Declaration, call: Call) -> None:
        self._params, self._frame = call.params, call.frame
        self._draws = {draw.name: draw for draw in declaration.draws}
        self._variables = (f"t{number}" for number in itertools.count())
        self._fixed: dict[Node, Any] = {}
        """What depends on params and positions alone. Users too would work that out beforehand."""
        self.source = Source(len(call.frame.shape))

    def statements(self, roots: Sequence[Node], terms: Terms) -> tuple[list[str], list[Term]]:
        """Adds to `terms`. What is used once stays inline, so that it is freed as soon."""
        for node in topological(roots):
            self._work_out(node)
        known = {*terms, *self._fixed}
        order = topological(roots, lambda node: node in known or node.op in ("custom", "scan"))
        uses = collections.Counter([*roots, *(arg for node in order for arg in node.args)])
        summed = {node.args[0] for node in order if node.op == "sum" and uses[node.args[0]] == 1}
        lines: list[str] = []
        for node in order:
            if node in terms or node in self._fixed or node.op == "custom":
                continue
            if node.op == "scan":
                term = self._recurrence(node, terms, lines)
            else:
                term = self._expression(node, terms)
            if node in summed and node.op == "mul" and self._is_outer(node, term, terms):
                continue  # Its sum contracts the factors.
            if uses[node] > 1 or len(term.text) > _LONGEST_EXPRESSION:
                lines.append(f"{(name := next(self._variables))} = {term}")
                term = term._replace(text=name)
            terms[node] = term
        return lines, [self._term(root, terms) for root in roots]

    def _is_outer(self, product: Node, term: Term, terms: Terms) -> bool:
        sizes = (math.prod(self._term(factor, terms).shape) for factor in product.args)
        return math.prod(term.shape) > max(sizes)

    def _work_out(self, node: Node) -> None:
        if node in self._fixed or not self._fixed.keys() >= set(node.args):
            return
        args = [self._fixed[arg] for arg in node.args]
        if node.op == "number":
            self._fixed[node] = from_fraction(node.attr)
        elif node.op == "param":
            self._fixed[node] = mpmath.mpf(self._params[node.attr[0]])
        elif node.op == "length":
            self._fixed[node] = mpmath.mpf(self._frame.count(Count(ordered(node.attr))))
        elif node.op == "position":
            along = self._frame.constant(Position(*map(ordered, node.attr)), np)
            self._fixed[node] = np.arange(along.size, dtype=float).reshape(along.shape)
        elif node.op in PRIMITIVES and node.varies != Varies.PER_ELEMENT:
            self._fixed[node] = evaluate_primitive(node.op, *args)
        elif node.op in _OF_INDICES:
            text = str(PRIMITIVES[node.op].numpy).format("a[0]", "a[1]", "a[2]")
            names = {"np": np, "dtype": float, "a": [self._plain(arg) for arg in node.args]}
            with np.errstate(all="ignore"):
                self._fixed[node] = np.asarray(eval(text, names))

    def _plain(self, node: Node) -> Any:
        value = self._fixed[node]
        if isinstance(value, np.ndarray):
            return value
        if node.kind == "bool":
            return bool(value)
        return int(value) if mpmath.isint(value) and abs(value) < 2**31 else float(value)

    def _term(self, node: Node, terms: Terms) -> Term:
        if node not in terms:
            value = self._plain(node)
            terms[node] = self.source.constant(value) if np.ndim(value) else Term(f"({value!r})")
        return terms[node]

    def _expression(self, node: Node, terms: Terms) -> Term:
        source, frame, op = self.source, self._frame, node.op
        if op == "result":
            return self._with_declared_gradients(node, terms)
        if op == "array" and node.attr.name in self._draws:
            return self._draw(self._draws[node.attr.name])
        if op == "size":
            return Term(f"({frame.count(Count(ordered(node.attr)))})")
        if op == "part":
            return self._history(node, terms[node.args[0]])
        if op == "sum" and node.args[0] not in terms and node.args[0] not in self._fixed:
            left, right = (self._term(factor, terms) for factor in node.args[0].args)
            return source.contracted(left, right, frame.resolve(ordered(node.attr)))
        if op in ("load", "pick"):
            return self._lookup(node, terms)
        args = [self._term(arg, terms) for arg in node.args]
        if op in (*REDUCTIONS, "cumsum"):
            return self._along_axes(node, args[0])
        if op == "reduce":
            return self._view(node, args[0])
        if op == "where" and node.args[0] in self._fixed and not args[0].shape:
            return args[1 if self._plain(node.args[0]) else 2]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        if op == "spread":
            whole = np.broadcast_shapes(shape, frame.without(ordered(node.attr)))
            return args[0] if node.kind == "bool" else source.spread(args[0], whole)
        if op in _OPERATORS:
            return Term(f"({args[0] if args[1:] else ''} {_OPERATORS[op]} {args[-1]})", shape)
        if op in PRIMITIVES or op == "hold":
            return source.call(_RENAMED.get(op, op), *args, shape=shape)
        raise Unsupported(f"the benchmark cannot write `{op}` with its operators")

    def _view(self, node: Node, value: Term) -> Term:
        """Its entries, in their order along some axes, along others."""
        source, frame = self.source, self._frame
        old, new = (
            [a for name in own for a in frame.resolve((name,))] for own in node.attr.renamed
        )
        value = source.in_frame(value)
        rest = [axis for axis, extent in enumerate(value.shape) if extent != 1 and axis not in old]
        shape = [*(value.shape[axis] for axis in rest), *(frame.shape[axis] for axis in new)]
        return source.aligned(source.unaligned(value, rest + old).reshaped(shape), rest + new)

    def _one_axis(self, axes: Axes, term: Term) -> int:
        return self._frame.one_axis(ordered(axes), self.source.in_frame(term).shape)

    def _along_axes(self, node: Node, value: Term) -> Term:
        source, axes = self.source, self._frame.resolve(ordered(node.attr))
        value = source.in_frame(value if value.shape else source.call("to_float", value))
        if node.op == "cumsum":
            return source.call("cumsum", value, self._one_axis(node.attr, value), shape=value.shape)
        name, shape = (
            _RENAMED.get(node.op, node.op),
            self._frame.without(ordered(node.attr), value.shape),
        )
        return source.call(name, value, axes, "keepdims=True", shape=shape) if axes else value

    def _lookup(self, node: Node, terms: Terms) -> Term:
        source = self.source
        table = source.in_frame(self._term(node.args[0], terms))
        indices = {
            self._one_axis(frozenset([axis]), table): (
                np.asarray(self._plain(index)) if index in self._fixed else terms[index]
            )
            for axis, index in indexing.indices_of(node).items()
        }
        (axis, index), *others = indices.items()
        shape = (*table.shape[:axis], 1, *table.shape[axis + 1 :])
        if others or not isinstance(index, Term) or source.in_frame(index).shape != shape:
            return source.gathered(table, indices)
        places = source.call("to_index", source.in_frame(index), table.shape[axis] - 1)
        return source.call("take_along_axis", table, places, axis, shape=shape)

    def _recurrence(self, scan: Node, terms: Terms, lines: list[str]) -> Term:
        """The list of its states at all steps, with time in front. Adds to `lines`."""
        source, frame, time = self.source, self._frame, ordered(scan.attr.axes)
        states, steps, initial = indexing.pieces_of(scan)
        inside = dependents(topological(steps), states.__contains__)
        outside = [n for n in topological(steps, lambda n: n not in inside) if n not in inside]
        outside = [n for n in outside if n not in self._fixed or np.ndim(self._fixed[n])]
        if any(node.op == "custom" for node in outside):
            raise Unsupported("the benchmark cannot write a `backward` inside a recurrence")
        more, values = self.statements([*initial, *outside], terms)
        lines += more
        arguments, timed, order = Terms(), [], self._time_first(scan)
        for number, node in enumerate([*states, *outside]):
            value = source.in_frame(values[number]) if values[number].shape else values[number]
            shape = frame.without(time, value.shape) if value.shape else ()
            if node in states:
                shape = frame.without((*ordered(node.collapsed), *time))
                value = source.spread(value, shape)
            elif value.shape and value.shape[order[0]] == frame.shape[order[0]]:
                value = self._in_order(scan, source.permuted(value, order).reshaped((-1, *shape)))
                timed.append(number)
            arguments[node], values[number] = Term(f"s{number}", shape), value
        if not timed:
            raise Unsupported("the benchmark cannot write a recurrence that reads no sequence")
        body, results = self.statements(steps, dict(arguments))
        results = list(map(source.spread, results, (arguments[state].shape for state in states)))
        step = source.define([*arguments.values()], body, results * 2)
        loop = source.call("scan", range(len(states)), timed, step, *values)
        return Term(f"{loop}[{len(states)}:]")

    def _history(self, part: Node, whole: Term) -> Term:
        (scan,), shape = part.args, self._frame.without(ordered(part.collapsed))
        rows, axes = self._in_order(scan, Term(f"{whole}[{part.attr}]")), self._time_first(scan)
        return self.source.aligned(rows.reshaped([shape[axis] for axis in axes]), axes)

    def _time_first(self, scan: Node) -> list[int]:
        time = self._frame.one_axis(ordered(scan.attr.axes))
        return sorted(range(len(self._frame.shape)), key=lambda axis: axis != time)

    def _in_order(self, scan: Node, rows: Term) -> Term:
        return self.source.call("flip", rows, (0,)) if scan.attr.reverse else rows

    def _draw(self, draw: Draw) -> Term:
        source = self.source
        p, shift, scale = self.statements([draw.p, draw.shift, draw.scale], {})[1]
        shape = self._frame.places[draw.name].aligned
        value: object = source.call("normal" if draw.distribution == "normal" else "uniform", shape)
        if draw.distribution == "gumbel":
            value = f"(-{source.call('log', '-' + source.call('log', value).text)})"
        if draw.distribution == "bernoulli":
            value = f"({value} < {p})"
            value = value if draw.kind == "bool" else source.call("to_float", value)
        value = value if self._plain(draw.scale) == 1 else f"({value} * {scale})"
        return Term(f"({value} + {shift})" if self._plain(draw.shift) else str(value), shape)

    def _with_declared_gradients(self, result: Node, terms: Terms) -> Term:
        operands, rules = zip(*rules_of(result.args[1]), strict=True)
        nodes = (grad(0), *operands)
        read = {n for n in topological(rules, nodes.__contains__) if n.op in ("array", "grad")}
        if result.attr or not read <= set(nodes) or not terms.keys() >= set(operands):
            raise Unsupported("the benchmark cannot write this `backward` with its operators")
        values = [self._term(node, terms) for node in (result.args[0], *operands)]
        arguments = [Term(f"x{index}", value.shape) for index, value in enumerate(values)]
        body = self.statements(rules, dict(zip(nodes, arguments, strict=True)))
        rule = self.source.define(arguments, *body)
        return self.source.call("with_rule", rule, *values, shape=values[0].shape)
