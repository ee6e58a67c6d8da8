"""Restates reductions as loops over the frame, which is what kernels run.

A written reduction acts on its operand's own shape, as in NumPy, and a `reduce` node on the frame.
Where an operand may be broadcast along the reduced axes, a `first` mask counts each entry once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opgen.derive.contractions import as_products
from opgen.derive.forward import is_linear
from opgen.derive.loops import (
    Span,
    View,
    accumulate,
    count,
    delay,
    delay_of,
    first,
    load,
    on_axis,
    reduce,
)
from opgen.derive.recurrences import is_part, parts_of, recurrence
from opgen.derive.segments import as_scatter, as_scattered_extreme
from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, common, covers, union
from opgen.graph.custom import fixed_in_cotangents, loop_of_rule, rules_of, seeded_parts, unseeded
from opgen.graph.node import (
    NAN,
    ONE,
    REDUCTIONS,
    RUNNING,
    TRUE,
    ZERO,
    Node,
    apply,
    array,
    as_float,
    equal,
    make,
    position,
    where,
)
from opgen.graph.walk import rebuild, reduced_axes, result, topological
from opgen.spec.declaration import ELLIPSIS, Declaration, Variant

WHOLE_FRAME = ""
"""In a span, an array as large as the frame."""

_ARITHMETIC = frozenset(["add", "sub", "mul", "div", "neg", "exp", "log"])


class OutputShape(NamedTuple):
    dropped: Axes
    narrowed: Axes
    span: Span
    axes: tuple[str, ...] | None
    """Its own axes in order, if they are not simply the frame's."""


def _picked_in_passing(term: Node, index: Node, axes: Axes, over: Axes) -> Node:
    """A sum over the row, for a kernel that sweeps the row anyway. A bad index gives NaN."""
    # What is done to every entry of a row alike is done to the picked one instead.
    outer = []
    while term.op in _ARITHMETIC and covers(index.collapsed, axes):
        varying = {arg for arg in term.args if not covers(arg.collapsed, axes)}
        if len(varying) != 1:
            break
        outer.append(term)
        term = varying.pop()
    elsewhere = where(on_axis(index, axes, over), 0, NAN)
    picked = reduce(
        "sum", where(equal(position(axes, over), as_float(index)), term, elsewhere), axes, over
    )
    for node in reversed(outer):
        picked, term = rebuild(node, [picked if arg is term else arg for arg in node.args]), node
    return picked


def is_picked_in_passing(total: Node) -> bool:
    test = (
        total.args[0].args[0] if total.attr.how == "sum" and total.args[0].op == "where" else ZERO
    )
    if test.op != "eq" or test.args[0] is not position(*total.attr[1:]):
        return False
    return covers(test.args[1].collapsed, total.attr.axes)


def _indexed(node: Node, args: Sequence[Node]) -> Node:
    """A node of `opgen.graph.indexing`. A term needs no `spread`: its user's loop repeats it."""
    match node.op:
        case "length":
            return count(node.attr)
        case "load":
            return load(args[0], args[1:], node.attr, node.collapsed)
        case "previous":
            return array(f"previous {node.attr[0]}", collapsed=node.collapsed)
        case "scan":
            states = len(args) // 3
            return recurrence(args[:states], args[states:-states], args[-states:], node.attr)
        case "part":
            return parts_of(args[0])[node.attr]
    return args[0]


def _state_a_step_before(has_begun: Node, found: Node, initial: Node) -> Node | None:
    """For the parts of an `indexing.at_step`. A time loop has that state at hand."""
    if found.op != "reduce" or found.attr.how != "load" or len(found.args) != 2:
        return None
    (history, index), axes = found.args, found.attr.axes
    if not is_part(history) or not covers(initial.collapsed, axes):
        return None
    if (time := delay_of(index, axes)) is None or not covers(initial.collapsed, history.collapsed):
        return None
    is_inside = index < apply("widen", count(axes)) if time.reverse else index >= 0
    return delay(history, initial, time, history.collapsed) if has_begun is is_inside else None


def _reduced(span: Span, axes: Axes) -> Span:
    return frozenset((name, union(own, axes)) for name, own in span)


class Framer:
    """Converts the written graphs of one variant.

    `stays_apart` says whether the factors of a product can each be computed on their own.
    """

    def __init__(
        self,
        declaration: Declaration,
        variant: Variant,
        stays_apart: Callable[[Node], bool] = lambda _: True,
    ) -> None:
        self._declaration, self._variant, self._stays_apart = declaration, variant, stays_apart
        self._swept = {
            (node.attr, node.args[0].collapsed)
            for node in topological(variant.outputs)
            if node.op in REDUCTIONS - {"pick"}
        }
        self._arrays = {name: leaf for name, leaf in variant.leaves.items() if leaf.op == "array"}
        self._draws = {draw.name for draw in declaration.draws}
        self._named: dict[str, tuple[str, ...]] = {
            given.name: () if given.broadcast else (form.axes or ())[form.first_axis_optional :]
            for given in declaration.inputs
            for form in given.forms
            if given.name in self._arrays and form.kind == self._arrays[given.name].kind
        }
        self._named[WHOLE_FRAME] = declaration.frame
        # An input along an axis param or set takes its lengths from the others.
        fitted = {n for n, axes in self._named.items() if not set(axes) <= set(declaration.frame)}
        self._shapers = set(self._arrays) - self._draws - fitted
        self._spans: dict[Node, Span] = {}
        self._converted: dict[Node, Node] = {}
        self._results: dict[Node, list[Node]] = {}
        self.needs_whole_rows = False
        """Whether a declared gradient may vary along a reduced axis where its result does not."""
        self.has_short_rows = False
        """Whether some operand may be broadcast along the axes that reduce it."""

    def note_results(self, roots: Sequence[Node]) -> None:
        """Call this before converting roots that will be differentiated."""
        for node in topological(roots):
            if node.op == "result":
                self._results.setdefault(node.args[1], []).append(node)

    def convert(self, root: Node) -> Node:
        for node in topological([root], stop=self._converted.__contains__):
            if node not in self._converted:
                self._spans[node] = self._span_of(node)
                args = [self._converted[arg] for arg in node.args]
                self._converted[node] = self._convert_node(node, args)
        return self._converted[root]

    def output_shape(self, index: int) -> OutputShape:
        output, own = self._variant.outputs[index], self._variant.axes.get(index)
        self.convert(output)
        if self._variant.shapes:
            return OutputShape(*self._variant.shapes[index])
        reduced = reduced_axes(output)
        dropped, span = common(output.collapsed, reduced), self._spans[output]
        if own is not None:
            dropped = union(dropped, frozenset(self._declaration.frame).difference(own))
        if covers(dropped, reduced) or self._fills(span, reduced - dropped, dropped):
            return OutputShape(dropped, NO_AXES, frozenset(), own)
        self.has_short_rows = True
        return OutputShape(dropped, reduced - dropped, span, own)

    def _span_of(self, node: Node) -> Span:
        if node.op == "array":
            return frozenset([(node.attr.name, NO_AXES)])
        if node.op == "spread" and node.args[1:]:
            return self._spans[node.args[1]]
        state = node.args[0].args[node.attr] if node.op == "part" else node
        if state.op == "previous" and state.attr[0] in self._variant.spans:
            return self._variant.spans[state.attr[0]]
        if node.op in ("position", "previous", "spread", "part") or type(node.attr) is View:
            return frozenset([(WHOLE_FRAME, node.collapsed)])
        if node.op == "grad":
            return frozenset((name, NO_AXES) for name in self._arrays)
        if node.op in ("size", "custom"):
            return frozenset()
        if node.op == "load":
            table, *indices = (self._spans[arg] for arg in node.args)
            return _reduced(table, node.attr).union(*indices)
        span: Span = frozenset().union(*(self._spans[arg] for arg in node.args))
        if node.op in REDUCTIONS:
            return _reduced(span, node.attr)
        if node.op == "result":
            given = frozenset().union(*(self._spans[arg] for arg in node.args[1].args[::2]))
            if not given <= span:
                self.needs_whole_rows |= not covers(node.collapsed, reduced_axes(node))
                return span | _reduced(given, reduced_axes(node))
        return span

    def _convert_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node.op == "size":
            return count(node.attr, span=self._spans[node.args[0]])
        if node.op in ("length", "load", "spread", "previous", "scan", "part"):
            return _indexed(node, args)
        if node in self._results:
            rules = (self._counted_once(*pair, self._results[node]) for pair in rules_of(node))
            return rebuild(node, [*itertools.chain(*zip(args[::2], rules, strict=True))])
        if node.op == "result" and rebuild(node, args).collapsed != node.collapsed:
            # A reduction of what does not vary along its axes has become its operand.
            return result(args[0], args[1], node.attr, make("axes", attr=reduced_axes(node)))
        if node.op in REDUCTIONS | RUNNING and not covers(
            over := node.args[0].collapsed, node.attr
        ):
            self.has_short_rows |= not self._fills(
                self._spans[node.args[0]], node.attr - over, over
            )
        if node.op in RUNNING:
            span, over = self._spans[node], node.collapsed
            term = args[0]
            if node.op == "cumsum" and not self._fills(span, node.attr - over, over):
                term = where(first(node.attr, over, span), term, 0)
            return accumulate(node.op, [term, *args[1:]], node.attr, over)
        if node.op == "where" and (delayed := _state_a_step_before(*args)) is not None:
            return delayed
        if node.op not in REDUCTIONS:
            return rebuild(node, args)
        term, axes, over = args[0], node.attr, node.args[0].collapsed
        if node.op == "pick":
            return self._pick(term, args[1], axes, common(over, node.args[1].collapsed))
        if covers(over, axes):
            return term
        span = self._spans[node.args[0]]
        if node.op in ("sum", "prod") and not self._fills(span, axes - over, over):
            term = where(first(axes, over, span), term, 0 if node.op == "sum" else 1)
        if node.op not in ("sum", "mean"):
            found = None if node.op == "prod" else as_scattered_extreme(node.op, term, axes - over)
            return reduce(node.op, term, axes, over) if found is None else found
        total = self._sum(term, axes, over)
        return total if node.op == "sum" else total / as_float(count(axes, over))

    def _sum(self, term: Node, axes: Axes, over: Axes) -> Node:
        found = as_scatter(term, axes - over)
        found = as_products(term, axes - over, self._stays_apart) if found is None else found
        return reduce("sum", term, axes, over) if found is None else found

    def _pick(self, table: Node, index: Node, axes: Axes, over: Axes) -> Node:
        is_short = self._declaration.is_on_fixed_axis(index, axes)
        if is_short or (axes, over) in self._swept or covers(table.collapsed, axes):
            return _picked_in_passing(table, index, axes, over)
        return load(table, [index], axes, union(over, axes))

    def _counted_once(self, argument: Node, rule: Node, results: Sequence[Node]) -> Node:
        """A declared gradient, along whose cotangents' rows the frame may repeat its entries."""
        axes, over = fixed_in_cotangents(rule, results), loop_of_rule(argument, rule, results)
        converted = self._with_totals_once(rule, results)
        if rule is ZERO or covers(over, axes):
            return converted
        self.convert(shape := unseeded(rule))
        span = self._spans[argument] | self._spans[shape]
        once = TRUE if self._fills(span, axes - over, over) else first(axes, over, span)
        self.has_short_rows |= once is not TRUE
        return where(once, converted, 0)

    def _with_totals_once(self, rule: Node, results: Sequence[Node]) -> Node:
        """A sum of cotangents takes in the frame's repeats of a result, so only one may get it."""
        self.convert(value := results[0].args[0])
        converted, span = self._converted[rule], self._spans[value]
        totals: dict[Node, tuple[Node, Node]] = {}
        for node in (node for node in seeded_parts(rule) if node.op in ("sum", "mean")):
            axes, over = node.attr, node.args[0].collapsed
            is_spread = not covers(union(rule.collapsed, results[0].collapsed), axes)
            if is_spread and not self._fills(span, axes - over, over):
                repeats = as_float(count(axes, over)) / as_float(count(axes, over, span))
                scale = repeats if node.op == "mean" else ONE
                totals[self._converted[node]] = first(axes, over, span), scale
        if not totals or not is_linear(converted):
            return converted
        self.has_short_rows, new = True, dict[Node, Node]()
        for node in topological([converted]):
            once, scale = totals.get(node, (TRUE, ONE))
            new[node] = rebuild(node, [new[arg] for arg in node.args])
            new[node] = where(once, new[node] * scale, 0) if node in totals else new[node]
        return new[converted]

    def _fills(self, span: Span, axes: Axes, over: Axes) -> bool:
        """Whether `span` is certain to be as long as the frame along `axes`."""
        declaration, frame = self._declaration, frozenset(self._declaration.frame)
        whole = {name for name, reduced in span if covers(over, reduced)}
        if WHOLE_FRAME in whole:
            return True
        has_all = whole & self._draws or whole >= self._shapers or not declaration.broadcast
        if whole and has_all and not declaration.new_axes:
            return True
        named = {
            axis
            for name, reduced in span
            if name in whole or reduced <= frame
            for axis in self._named.get(name, ())
            if name in whole or axis not in reduced
        }
        return axes != ALL_AXES and axes <= (named & frame) - {ELLIPSIS}
