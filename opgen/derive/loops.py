"""The `reduce` nodes: all that a program does along axes, and the frame's own constants.

A `reduce` node acts on the frame less the axes in `over`, so reductions of differently shaped
operands can share one loop.

| how | args | result |
| --- | --- | --- |
| one of `FOLDS` | the term | one for each row |
| `cumsum`, `suffix_sum`, `cummax` | the term, perhaps a level | one at each entry |
| `load` | a table, an index | the row's entry at the index |
| `scatter` | a term, an index, a position | the sum of `where(position == index, term, 0)` |
| one of `PRODUCTS` | two factors | the sum of their product |

Kernels hold the folds. Each of the others is a step on whole arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opgen.graph.axes import NO_AXES, Axes, covers, union
from opgen.graph.node import ZERO, Node, Varies, apply, as_float, equal, make, position, where
from opgen.graph.partials import steep_product

# A formula's own shape: the broadcast of some arrays, each reduced along some axes.
Span = frozenset[tuple[str, Axes]]
FOLDS = ("sum", "prod", "max", "min")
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


def load(table: Node, index: Node, axes: Axes, over: Axes) -> Node:
    """NaN where the index is not on the axis."""
    return _along_rows("load", [table, index], axes, over)


def scatter(term: Node, index: Node, places: Node, axes: Axes, over: Axes) -> Node:
    """If nothing is summed, or the row itself is, every entry has its own term: it is a `where`."""
    if covers(over, axes) or covers(axes, places.attr[0]):
        return reduce("sum", where(equal(places, as_float(index)), term, 0), axes, over)
    return _along_rows("scatter", [term, index, places], axes, over)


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


def on_axis(index: Node, axes: Axes, over: Axes) -> Node:
    below = index < count(axes, over)
    return below if index.op == "number" and index.attr >= 0 else (index >= 0) & below


def places_in(loop: Loop) -> Node:
    return position(loop.axes, loop.over)
