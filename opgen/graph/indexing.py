"""The written nodes behind subscripts and recurrences.

| op | args | attr |
| --- | --- | --- |
| `length` | | the `Axes` whose entries it counts |
| `load` | a table, then an index for each of its axes, in their `ordered` order | `Axes` |
| `spread` | a value, and any `shaped_like` model | the axes that it lacks, repeated along others |
| `previous` | | a name, and the axes that it lacks: a state, one step before |
| `scan` | each state's `previous`, then their next values, then their initial ones | `Time` |
| `part` | a `scan` | the number of a state, which it holds for all steps |
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opgen.graph.axes import NO_AXES, Axes, Axis, common, ordered, union
from opgen.graph.node import Node, Varies, apply, as_float, make, where


class Time(NamedTuple):
    axes: Axes
    """Exactly one."""
    reverse: bool


def length(axes: Axes) -> Node:
    return make("length", (), axes, "int", varies=Varies.PER_CALL)


def gathered(table: Node, axes: Axes, indices: Sequence[Node]) -> Axes:
    """The axes that a load lacks."""
    return functools.reduce(common, (i.collapsed for i in indices), union(table.collapsed, axes))


def load(table: Node, indices: Mapping[Any, Node]) -> Node:
    """NaN where an index is not on its axis."""
    axes = frozenset(indices)
    args = (as_float(table), *(indices[axis] for axis in ordered(axes)))
    collapsed = gathered(table, axes, args[1:])
    return make("load", args, axes, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def indices_of(node: Node) -> dict[Axis, Node]:
    """Those of a `load` or a `pick`."""
    return dict(zip(ordered(node.attr), node.args[1:], strict=True))


def spread(value: Node, lacking: Axes) -> Node:
    if value.collapsed == lacking:
        return value
    # A cotangent varies along the whole frame until it is told its output's axes.
    collapsed = lacking if value.op == "grad" else common(value.collapsed, lacking)
    return make(
        "spread", (value,), lacking, value.kind, varies=Varies.PER_ELEMENT, collapsed=collapsed
    )


def shaped_like(value: Node, model: Node) -> Node:
    """`value`, broadcast where `model` is. It is another node even if the two are one."""
    lacking = value.collapsed
    return make("spread", (value, model), lacking, value.kind, collapsed=lacking)


def previous(name: str, lacking: Axes) -> Node:
    return make("previous", (), (name, lacking), varies=Varies.PER_ELEMENT, collapsed=lacking)


def scan(args: Sequence[Node], time: Time) -> Node:
    floats = tuple(map(as_float, args))
    return make("scan", floats, time, varies=Varies.PER_ELEMENT, collapsed=NO_AXES)


def pieces_of(node: Node) -> list[tuple[Node, ...]]:
    """A `scan`'s states, their next values and their initial ones."""
    count = len(node.args) // 3
    return [node.args[start : start + count] for start in range(0, 3 * count, count)]


def part(whole: Node, index: int) -> Node:
    collapsed = whole.args[index].collapsed
    return make("part", (whole,), index, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def at_step(history: Node, index: Node, initial: Node, time: Time, steps: Node) -> Node:
    """A state at any step, of which there are `steps`. Before the first it is `initial`."""
    (axis,) = time.axes
    has_begun = index < apply("widen", steps) if time.reverse else index >= 0
    return where(has_begun, load(history, {axis: index}), initial)
