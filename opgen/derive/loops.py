"""The `reduce` nodes: all that a program does along axes, and the frame's own constants.

A `reduce` node acts on the frame less the axes in `over`, so reductions of differently shaped
operands can share one loop.

| how | args | result |
| --- | --- | --- |
| one of `FOLDS` | the term | one for each row |
| `cumsum`, `suffix_sum`, `cummax` | the term, perhaps a level | one at each entry |
| `load` | a table, its indices | the entry at the indices |
| `padded` | the same | the same, or 0 where an index is not on its axis |
| `scatter` | a term, its indices | a table, with each term added at its indices |
| `scatter_max` | the same | a table of the largest term at each place, or -inf |
| `delay`, `advance` | a term, an edge | the entry before or after each, or else the edge |
| `last`, `earliest` | a term, an edge | the entry at that end, or the edge if there is none |
| `view` | a term | its entries, in their order along some axes, along others |
| `low_bits`, `middle_bits`, `high_bits` | ints | parts of them that float32 holds |
| one of `PRODUCTS` | two factors | the sum of their product |
| `scan`, `part` | see `opgen.derive.recurrences` | |

Kernels hold the folds. Each of the others is a step on whole arrays.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opgen.graph.axes import NO_AXES, Axes, covers, ordered, union
from opgen.graph.indexing import Time
from opgen.graph.node import NAN, ZERO, Node, Varies, apply, as_float, equal, make, position, where
from opgen.graph.partials import steep_product

# A formula's own shape: the broadcast of some arrays, each reduced along some axes.
Span = frozenset[tuple[str, Axes]]
FOLDS = ("sum", "prod", "max", "min")
SCATTERS = ("scatter", "scatter_max")
TRANSPOSED = {"cumsum": "suffix_sum", "suffix_sum": "cumsum"}
PRODUCTS: dict[str, Callable[[Node, Node], Node]] = {
    "dot": operator.mul,
    "gated_dot": lambda seed, slope: apply("gate", seed, slope),
    "steep_dot": steep_product,
}


class Loop(NamedTuple):
    how: str
    axes: Axes
    over: Axes


class Scatter(NamedTuple):
    how: str
    axes: Axes
    over: Axes
    onto: Axes
    """The axes that the table lacks."""


class View(NamedTuple):
    how: str
    axes: Axes
    over: Axes
    renamed: tuple[tuple[str, ...], tuple[str, ...]]


def _along_rows(how: str, operands: Sequence[Node], axes: Axes, over: Axes) -> Node:
    loop, collapsed = Loop(how, axes - over, over), union(over, axes)
    return make("reduce", tuple(operands), loop, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def reduce(how: str, term: Node, axes: Axes, over: Axes) -> Node:
    return term if covers(over, axes) else _along_rows(how, [term], axes, over)


def accumulate(how: str, operands: Sequence[Node], axes: Axes, over: Axes) -> Node:
    if covers(over, axes):
        return operands[0]
    loop = Loop(how, axes, over)
    return make("reduce", tuple(operands), loop, varies=Varies.PER_ELEMENT, collapsed=over)


def load(table: Node, indices: Sequence[Node], axes: Axes, over: Axes) -> Node:
    """NaN where an index is not on its axis. The indices follow the `ordered` axes."""
    if covers(table.collapsed, axes):
        return where(on_axes(indices, axes), table, NAN)
    loop = Loop("load", axes, over)
    return make("reduce", (table, *indices), loop, varies=Varies.PER_ELEMENT, collapsed=over)


def padded(table: Node, indices: Sequence[Node], axes: Axes, over: Axes) -> Node:
    """It is made once derivatives have been taken, and so has none."""
    if covers(table.collapsed, axes):
        return where(on_axes(indices, axes), table, 0)
    loop = Loop("padded", axes, over)
    return make("reduce", (table, *indices), loop, varies=Varies.PER_ELEMENT, collapsed=over)


def scatter(term: Node, indices: Sequence[Node], axes: Axes, over: Axes, onto: Axes) -> Node:
    """The transpose of a `load`. If it only puts one entry in each row, that is a `where`."""
    if len(axes) == 1 and over == union(onto, axes):
        return where(equal(position(axes, onto), as_float(indices[0])), term, 0)
    loop = Scatter("scatter", axes, over, onto)
    return make("reduce", (term, *indices), loop, varies=Varies.PER_ELEMENT, collapsed=onto)


def scatter_max(term: Node, indices: Sequence[Node], axes: Axes, over: Axes, onto: Axes) -> Node:
    loop = Scatter("scatter_max", axes, over, onto)
    return make("reduce", (term, *indices), loop, varies=Varies.PER_ELEMENT, collapsed=onto)


def delay(term: Node, edge: Node, time: Time, over: Axes) -> Node:
    """The term one step earlier in `time`."""
    return accumulate("advance" if time.reverse else "delay", [term, edge], time.axes, over)


def delay_of(index: Node, axes: Axes) -> Time | None:
    """The direction of the `delay` that reads at `index`, if that is one step along `axes`."""
    if index.op not in ("add", "sub"):
        return None
    place, step = (arg.args[0] if arg.op == "widen" else arg for arg in index.args)
    is_along = place.op == "position" and place.attr[0] == axes
    if not is_along or step.op != "number" or abs(step.attr) != 1:
        return None
    return Time(axes, (index.op == "add") == (step.attr > 0))


def at_end(term: Node, edge: Node, time: Time, over: Axes) -> Node:
    """The term after the last step in `time`."""
    return _along_rows("earliest" if time.reverse else "last", [term, edge], time.axes, over)


def view(
    term: Node, source: Sequence[str], target: Sequence[str], over: Axes | None = None
) -> Node:
    over = term.collapsed if over is None else over
    loop = View("view", frozenset(source), over, (tuple(source), tuple(target)))
    collapsed = over.union(source).difference(target)
    return make("reduce", (term,), loop, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def at_start(term: Node, time: Time, over: Axes) -> Node:
    """0 at every step but the first."""
    start = as_float(count(time.axes) - 1) if time.reverse else ZERO
    return where(equal(position(time.axes, over), start), term, 0)


def is_matrix_product(a: Node, b: Node, axes: Axes, over: Axes) -> bool:
    """Whether each factor lacks an axis of the other's, so that every entry is used many times."""
    if any(None in each for each in (a.collapsed, b.collapsed, axes, over)):
        return False
    pairs = [(a.collapsed, b.collapsed), (b.collapsed, a.collapsed)]
    return all(own - other - axes - over and not covers(own, axes - over) for own, other in pairs)


def contract(how: str, a: Node, b: Node, axes: Axes, over: Axes) -> Node:
    """One of `PRODUCTS`, or the sum that it stands for where a kernel is better at that."""
    if how != "dot" and a is ZERO:
        return a
    if is_matrix_product(a, b, axes, over):
        return _along_rows(how, [a, b], axes, over)
    return reduce("sum", PRODUCTS[how](a, b), axes, over)


def is_array_step(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how not in FOLDS


def count(axes: Axes, over: Axes = NO_AXES, span: Span | None = None) -> Node:
    return make("count", (), (axes, over, span), "int", varies=Varies.PER_CALL)


def mean(term: Node, axes: Axes, over: Axes) -> Node:
    return reduce("sum", term, axes, over) / as_float(count(axes, over))


def first(axes: Axes, over: Axes, span: Span) -> Node:
    return make("first", (), (axes, over, span), "bool", varies=Varies.PER_ELEMENT, collapsed=over)


def on_axis(index: Node, axes: Axes, over: Axes = NO_AXES) -> Node:
    length = count(axes, over)
    below = index < (apply("widen", length) if index.kind == "wide" else length)
    return below if index.op == "number" and index.attr >= 0 else (index >= 0) & below


def on_axes(indices: Sequence[Node], axes: Axes) -> Node:
    pairs = zip(indices, ordered(axes), strict=True)
    return functools.reduce(operator.and_, (on_axis(i, frozenset([axis])) for i, axis in pairs))
