"""Finds the scatter in a reduction by segments, such as `sum(where(ids == s, x, 0), n)`.

As written, it would visit every pair of an entry and a segment.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from opgen.derive import loops
from opgen.derive.contractions import Factor, factors_of, multiplied
from opgen.graph.axes import NO_AXES, Axes, common, covers, union
from opgen.graph.custom import is_fence
from opgen.graph.indexing import gathered
from opgen.graph.node import (
    FALSE,
    INF,
    ONE,
    TRUE,
    ZERO,
    Node,
    Varies,
    apply,
    as_float,
    equal,
    where,
)
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rebuild, topological


class _Segments(NamedTuple):
    test: Node
    """It compares `ids` with the position along `own`."""
    ids: Node
    own: Axes

    def loop(self, entry: Node, axes: Axes) -> tuple[list[Node], Axes, Axes, Axes]:
        """What a scatter takes after its term."""
        over = common(entry.collapsed, self.ids.collapsed)
        return [self.ids], self.own, over, (over | axes) - self.own


def as_scatter(term: Node, axes: Axes) -> Node | None:
    """The sum of `term` along `axes`, if an index sends each entry to one place."""
    for segments in _segments_in(term, axes):
        factors = factors_of(term, functools.partial(_has_all, [segments.own, axes]))
        if not any(_elsewhere(f.node, segments) in (FALSE, ZERO) for f in factors):
            continue
        outside = [f for f in factors if covers(f.node.collapsed, axes) and f.op != "gate"]
        outside = [f for f in outside if not covers(f.node.collapsed, segments.own)]
        inside = [(f.op, _within(f.node, segments, axes)) for f in factors if f not in outside]
        found = [Factor(op, node) for op, node in inside if node is not None]
        if len(found) < len(inside):
            continue
        entry = multiplied(ONE, [f for f in found if f.op != "gate"])
        for weight in (f.node for f in found if f.op == "gate"):
            entry = apply("gate", weight, entry)
        if axes.isdisjoint((loop := segments.loop(entry, axes))[2]):
            return multiplied(loops.scatter(entry, *loop), outside)
    return None


def as_scattered_extreme(how: str, term: Node, axes: Axes) -> Node | None:
    """The `max` or `min` of `term`, if it is one constant outside each entry's own segment."""

    def signed(node: Node) -> Node:
        return node if how == "max" else -node

    for segments in _segments_in(term, axes):
        fill, entry = _elsewhere(term, segments), _within(term, segments, axes)
        if entry is None or not (fill.op == "number" or fill is signed(-INF)):
            continue
        entry = signed(as_float(entry))
        if axes.isdisjoint((loop := segments.loop(entry, axes))[2]):
            peak = loops.scatter_max(entry, *loop)
            return signed(_floored(peak, signed(fill), axes) if fill.op == "number" else peak)
    return None


def _floored(peak: Node, fill: Node, axes: Axes) -> Node:
    """The entries of other segments count as `fill`, and take their shares of a tie with it."""
    (entry, index), (_, own, over, onto) = peak.args, peak.attr
    members = loops.scatter(ONE, [index], own, index.collapsed, (index.collapsed | axes) - own)
    others = as_float(loops.count(axes)) - members
    ties = loops.scatter(as_float(equal(entry, fill)), [index], own, over, onto)
    tied = fill + (peak - fill) * (ties / (ties + others))
    return where(
        equal(others, 0), peak, where(peak < fill, fill, where(equal(peak, fill), tied, peak))
    )


def exp_by_segments(exponent: Node) -> Node | None:
    """Its exponential with the mask outermost, if it is -inf outside each entry's own segment."""
    if exponent.op != "where":
        return None
    if not any(_elsewhere(exponent, each) is -INF for each in _segments_in(exponent, NO_AXES)):
        return None
    condition, *branches = exponent.args
    return where(condition, *(ZERO if x is -INF else apply("exp", x) for x in branches))


def _sides(test: Node) -> Iterator[_Segments]:
    if test.op in ("eq", "ne"):
        for place, index in itertools.permutations(map(_unconverted, test.args)):
            is_pair = place.op == "position" and index.kind == "int"
            if is_pair and covers(index.collapsed, place.attr[0]):
                yield _Segments(test, index, place.attr[0])


def _unconverted(node: Node) -> Node:
    while node.op in ("to_float", "widen"):
        (node,) = node.args
    return node


def _has_all(groups: list[Axes], node: Node) -> bool:
    return not any(covers(node.collapsed, axes) for axes in groups)


def _region(term: Node) -> list[Node]:
    return topological([term], lambda node: node.op not in PRIMITIVES)


def _segments_in(term: Node, axes: Axes) -> list[_Segments]:
    tests = _region(term) if None not in term.collapsed | axes else []
    return [each for test in tests for each in _sides(test) if not covers(axes, each.own)]


def _given(node: Node, args: list[Node]) -> Node:
    """`rebuild`, which also decides a test of a mask that has become 0 or 1."""
    if node.op == "ne" and args[1] is ZERO and args[0] in (ZERO, ONE):
        return TRUE if args[0] is ONE else FALSE
    return rebuild(node, args)


def _elsewhere(term: Node, segments: _Segments) -> Node:
    """`term` in the segments that an entry is not in."""
    new = {segments.test: FALSE if segments.test.op == "eq" else TRUE}
    for node in (node for node in _region(term) if node not in new):
        new[node] = _given(node, [new[a] for a in node.args]) if node.op in PRIMITIVES else node
    return new[term]


def _within(term: Node, segments: _Segments, axes: Axes) -> Node | None:
    """`term` in each entry's own segment, whose values are looked up. None if that needs pairs."""
    test, index, own = segments

    def is_leaf(node: Node) -> bool:
        is_of_segment = covers(node.collapsed, axes) and node.kind == "float"
        return node is test or is_of_segment or covers(node.collapsed, own)

    new = {test: TRUE if test.op == "eq" else FALSE}
    for node in (node for node in topological([term], is_leaf) if node is not test):
        if covers(node.collapsed, own) or node.varies != Varies.PER_ELEMENT:
            new[node] = node
        elif is_leaf(node):
            new[node] = loops.load(node, [index], own, gathered(node, own, [index]))
        elif node.op in PRIMITIVES or is_fence(node):
            new[node] = _given(node, [new[arg] for arg in node.args])
        elif node.op == "reduce" and _is_across(node, segments):
            (how, along, over), args = node.attr, [new[arg] for arg in node.args]
            over = common(union(over, own), index.collapsed)
            if how in loops.FOLDS:
                new[node] = loops.reduce(how, args[0], along, over)
            else:
                new[node] = loops.contract(how, args[0], args[1], along, over)
        else:
            return None
    return new[term]


def _is_across(node: Node, segments: _Segments) -> bool:
    """Whether it folds other axes than those of the entries and the segments."""
    how, axes = node.attr[:2]
    is_fold = how in (*loops.FOLDS, *loops.PRODUCTS) and axes.isdisjoint(segments.own)
    return is_fold and None not in axes and covers(segments.ids.collapsed, axes)
