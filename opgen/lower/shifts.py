"""Restates shifts and slices so that each entry of a result fetches what it needs.

The transpose of a shift is a `scatter`, which would need sorting or a table of zeros. Where its
indices can be inverted it becomes a `padded` load, which gives 0 beyond its table's ends.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgen.derive.loops import TRANSPOSED, accumulate, count, padded, reduce
from opgen.graph.axes import Axes, Axis, covers, ordered
from opgen.graph.node import ZERO, Node, apply, position, where
from opgen.graph.walk import rewrite, topological
from opgen.spec.indices import wide


class _Shift(NamedTuple):
    """An index: `offset` plus or minus the position along `axis`, perhaps modulo `period`."""

    axis: Axis
    is_mirrored: bool
    offset: Node
    period: Node | None = None

    def inverse(self, place: Node) -> Node:
        index = self.offset - place if self.is_mirrored else place - self.offset
        return index if self.period is None else apply("mod", index, self.period)


def with_shifts_as_loads(roots: Sequence[Node], lengths: Mapping[str, Node]) -> list[Node]:
    """`lengths` are those that the spec gives some axes."""

    def visit(node: Node) -> Node:
        if node.op == "where" and node.args[2] is ZERO and _is(node.args[1], "load"):
            condition, load, _ = node.args
            if condition is _inside(load):
                return padded(load.args[0], load.args[1:], *load.attr[1:])
        return _unmirrored(_as_load(node, lengths) if _is(node, "scatter") else node)

    return rewrite(roots, visit)


def _is(node: Node, how: str) -> bool:
    return node.op == "reduce" and node.attr.how == how


def _unmirrored(node: Node) -> Node:
    """A running sum between two flips is one that runs the other way."""
    if not _is_flip(node) or (running := node.args[0]).op != "reduce":
        return node
    (how, axes, over), (flipped, *levels) = running.attr[:3], running.args
    if how not in TRANSPOSED or levels or not _is_flip(flipped):
        return node
    is_same = node.attr[1:] == flipped.attr[1:] == (axes, over)
    return accumulate(TRANSPOSED[how], flipped.args[:1], axes, over) if is_same else node


def _is_flip(node: Node) -> bool:
    if not (_is(node, "load") or _is(node, "padded")) or len(node.args) != 2:
        return False
    return _linear(node.args[1], node.attr.axes) == (True, wide(count(node.attr.axes) - 1))


def _inside(lookup: Node) -> Node:
    """The test that `outside: 0` puts around a subscript."""
    pairs = zip(lookup.args[1:], ordered(lookup.attr.axes), strict=True)
    tests = ((i >= 0) & (wide(i) < wide(count(frozenset([axis])))) for i, axis in pairs)
    return functools.reduce(operator.and_, tests)


def _as_load(scatter: Node, lengths: Mapping[str, Node]) -> Node:
    (term, *indices), (_, axes, over, onto) = scatter.args, scatter.attr
    if None in axes | over | onto:
        return scatter
    if term.op == "where" and term.args[0] is _inside(scatter) and term.args[2] is ZERO:
        term = term.args[1]
    summed, shifts = (onto | axes) - over, dict[Axis, _Shift]()
    for axis, index in zip(ordered(axes), indices, strict=True):
        if (shift := _shift_of(index, axis, lengths)) is not None and shift.axis in summed:
            shifts[axis] = shift
    solved = frozenset(shift.axis for shift in shifts.values())
    if (
        len(solved) < len(axes)
        or not axes - over <= solved
        or not all(covers(shift.offset.collapsed, solved) for shift in shifts.values())
    ):
        return scatter
    rest = summed - solved
    lacking = onto - rest
    inverses = {s.axis: s.inverse(_position(axis, scatter)) for axis, s in shifts.items()}
    found = _fetched(term, [inverses[axis] for axis in ordered(solved)], solved, lacking)
    return reduce("sum", found, rest, lacking)


def _position(axis: Axis, scatter: Node) -> Node:
    """It lacks every other axis, as the index's own position does."""
    own = next(node for node in topological(scatter.args[1:]) if node.op == "position")
    return wide(position(frozenset([axis]), (own.collapsed | own.attr[0]) - {axis}))


def _shift_of(index: Node, indexed: Axis, lengths: Mapping[str, Node]) -> _Shift | None:
    """Of several axes only the indexed one is solved for, as another may be far shorter."""
    axes = {a for node in topological([index]) if node.op == "position" for a in node.attr[0]}
    if indexed not in axes and len(axes) != 1:
        return None
    axis, period = indexed if indexed in axes else axes.pop(), None
    length = wide(count(frozenset([axis])))
    if (
        index.op == "mod"
        and axis == indexed
        and index.args[1] in (length, lengths.get(str(axis)))
        and not any(node.op == "array" for node in topological([index]))
    ):
        index, period = index.args
    linear = _linear(index, frozenset([axis]))
    return linear and _Shift(axis, *linear, period)


def _linear(index: Node, axes: Axes) -> tuple[bool, Node] | None:
    """Whether the position along `axes` is subtracted, and the rest of the sum."""
    is_mirrored, rest = False, ZERO
    while index.op in ("add", "sub", "neg", "widen"):
        varying = [n for n, arg in enumerate(index.args) if not covers(arg.collapsed, axes)]
        if len(varying) != 1:
            return None
        if len(index.args) == 2:
            other = wide(index.args[1 - varying[0]])
            is_subtracted = is_mirrored != (index.op == "sub" and varying == [0])
            rest = rest - other if is_subtracted else rest + other
        is_mirrored ^= index.op == "neg" or (index.op == "sub" and varying == [1])
        index = index.args[varying[0]]
    return (is_mirrored, rest) if index.op == "position" and index.attr[0] == axes else None


def _fetched(term: Node, indices: Sequence[Node], axes: Axes, over: Axes) -> Node:
    """Factors that are the same all along `axes` wait until the entry has been fetched."""
    match term.op, term.args:
        case "neg", (inner,):
            return -_fetched(inner, indices, axes, over)
        case "mul", (a, b) if "number" in (a.op, b.op):
            factor, inner = (a, b) if a.op == "number" else (b, a)
            return factor * _fetched(inner, indices, axes, over)
        case "gate", (seed, factor) if covers(factor.collapsed, axes):
            return apply("gate", _fetched(seed, indices, axes, over), factor)
        case "where", (condition, inner, zero) if zero is ZERO and covers(
            condition.collapsed, axes
        ):
            return where(condition, _fetched(inner, indices, axes, over), 0)
    return padded(term, indices, axes, over)
