"""The axes that NumPy would give each value, compared with those that the formula gives it.

A formula lines values up in the frame, and keeps what it reduces. NumPy lines them up from the
back, and drops it. This follows NumPy at every rank that could matter, and refuses where they part.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opgen.graph.axes import NO_AXES, Axes, Axis
from opgen.graph.node import Node, Varies, as_float, make
from opgen.graph.walk import arrays_in, topological
from opgen.spec import frame
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.orders import BLANK, Orders
from opgen.spec.problems import Problem
from opgen.spec.syntax import Expr
from opgen.spec.values import Meaning, nodes_in
from opgen.spec.written import WrittenOp

Layout = tuple[int, ...]
"""For each of NumPy's axes, its place in the frame, or one of these two."""
_ONE, _EITHER = -1, -2
"""An axis of length 1, and one that NumPy may lack, as after a reduction that has no prefix."""
_NAME_THEM = "Name the inputs' axes, as in `x: float[b, k]` and `t: float[b]`."
_MISALIGNED = "the axes line up in one way by name, and in another by position", _NAME_THEM


class _Array(NamedTuple):
    node: Node
    layouts: tuple[Layout | None, ...]
    """One for each `_Rank`, or None where NumPy would raise."""
    longest: tuple[Node, ...]
    """The inputs or products that give its rank. The layouts are right if one has all its axes."""
    dropped: Axes = NO_AXES
    origin: Expr | None = None
    """The library's call that dropped them."""


@dataclass
class Step:
    """What the lowering of one part of a formula has done with its operands."""

    operands: list[_Array] = field(default_factory=list)
    counts: list[tuple[int | str, Axis, Node | None]] = field(default_factory=list)
    """Each number or axis param, the axis that it was taken for, and the operand in whose order
    that was found, or else None for the frame's."""
    reduces: bool = False
    rearranges: bool = False
    """Whether it has made its result's order from its operands', as `@` and `stack` do."""


class _Parted(Exception):
    """It may hold the number that counts another axis."""


class _Rank:
    """The frame where `...` is `spare` axes. `turn` puts the params first, midway or last."""

    def __init__(self, op: WrittenOp, spare: int, turn: int) -> None:
        self._op, free = op, itertools.count()
        counted = op.axes.counted if op.frame else (ELLIPSIS,)
        self._places = {
            name: tuple(itertools.islice(free, spare if name == ELLIPSIS else 1))
            for name in dict.fromkeys((*counted, *op.axes.named))
        }
        self.count = sum(len(self._places[name]) for name in counted)
        for number, name in enumerate(op.axis_params, start=turn * (self.count - 1) // 2):
            self._places[name] = (number % max(self.count, 1),)
        self._places[BLANK] = (_ONE,)

    def places(self, axes: Iterable[Axis]) -> Layout:
        return tuple(place for axis in axes for place in self._of(axis))

    def _of(self, axis: Axis) -> Layout:
        if isinstance(axis, str):
            return self._places[self._op.axes.family(axis)]
        return tuple(n for n in range(self.count) if axis in (None, n, n - self.count))

    def lacked_by(self, node: Node) -> set[int]:
        """A value lacks an axis if it has no slice of it either."""
        named = {*self._op.frame}
        held = self.places(self._op.axes.present(node))
        return {*self.places(named)}.difference(held).union(self.places(node.collapsed - named))


class Layouts:
    def __init__(self, op: WrittenOp, orders: Orders) -> None:
        self._op, self._axes, self._orders = op, op.axes, orders
        self._is_unnamed = not op.frame or op.axes.is_implicit or op.axes.counted == (ELLIPSIS,)
        spares = 2 * op.axes.reach + 3 if ELLIPSIS in (op.frame or [ELLIPSIS]) else 1
        is_needed = (self._is_unnamed and op.axes.is_used) or op.is_pasted
        turns = range(3 if op.axis_params else 1) if is_needed else ()
        self._ranks = [_Rank(op, spare, turn) for turn in turns for spare in range(spares)]
        self._named: dict[str, list[_Array]] = {}
        self._latest: list[_Array] = []
        self.step = Step()
        self.counted: list[tuple[Node, Node, Axis]] = []
        """A value that NumPy counts, a sum of the inputs that give it its rank, and the axis."""

    def name(self, name: str, meaning: Meaning) -> None:
        """For the formula that was lowered last, or one of its values."""
        self._named[name] = [a for a in self._latest if a.node in nodes_in(meaning)] or self._latest

    def follow(self, expr: Expr, meaning: Meaning) -> list[_Array]:
        """Ends a step. Its results are the operands of the next."""
        step, nodes = self.step, [n for n in nodes_in(meaning) if n.varies == Varies.PER_ELEMENT]
        if not self._ranks or expr.form == "tuple":
            found = step.operands
        elif expr.form == "name":
            found = self._named.get(self._op.names.resolve(expr.value) or "", [])
        elif expr.form == "index" and not (step.counts or step.rearranges):
            found = [array for array in step.operands if array.node in nodes]
        else:
            found = self._results(expr, nodes) if step.operands else []
        # A formula of positions has no order of its own, so it is not followed.
        for node in nodes if self._ranks and not found else ():
            if any(part.op in ("array", "grad") for part in topological([node])):
                layouts = tuple(self._own(node, rank) for rank in self._ranks)
                found = [*found, _Array(node, layouts, tuple(arrays_in(node)))]
        self._latest, self.step = found, Step([*found])
        return found

    def require_in_order(self, blame: Expr) -> None:
        """An output has its axes in the order that the formula gives them."""
        for array in self._latest if self._is_unnamed and self._axes.is_used else ():
            for rank, layout in zip(self._ranks, array.layouts, strict=True):
                if layout and _real(layout) != _real(self._own(array.node, rank)):
                    raise blame.problem(*_MISALIGNED)

    def require_same_ends(self, first: Sequence[str], second: Sequence[str], blame: Expr) -> None:
        """The axes along which the operands of a stack, a product or a call broadcast."""
        for rank in self._ranks if self._is_unnamed else ():
            if any(map(operator.ne, rank.places(first)[::-1], rank.places(second)[::-1])):
                raise blame.problem(*_MISALIGNED)

    def require_axis(self, operand: Node, number: int) -> None:
        """The inputs behind an operand must be so long that this is the frame's axis too."""
        for array in self.step.operands if self._is_unnamed else ():
            if as_float(array.node) is as_float(operand):
                self._check_in_call(array.node, array.longest, number)

    def _check_in_call(self, value: Node, inputs: Sequence[Node], axis: Axis) -> None:
        if inputs:
            self.counted.append((value, _joined(inputs), axis))

    def _own(self, node: Node, rank: _Rank) -> Layout:
        """The layout that the lowering goes by."""
        places = rank.places(self._orders.layout(node)) if self._axes.is_used else range(rank.count)
        lacked = rank.lacked_by(node)
        return tuple(_EITHER if place in lacked else place for place in places)

    def _results(self, expr: Expr, nodes: Sequence[Node]) -> list[_Array]:
        step = self.step
        arrays = list({(a.layouts, a.node.collapsed): a for a in step.operands}.values())
        uses_orders = step.rearranges or any(count[2] is not None for count in step.counts)
        self._axes.reach_to(number for number, _, _ in step.counts)
        if uses_orders and self._axes.is_implicit:
            self._axes.name_numbers(axis for array in arrays for axis in array.node.collapsed)
        met = [self._met(expr, arrays, number) for number in range(len(self._ranks))]
        if all(layout is None for layout in met):
            raise self._refusal(expr, arrays, *(count[0] for count in step.counts[:1]))
        longest = _longest(step.operands)
        self._leave_to_call(longest, self._is_unnamed if uses_orders else expr.qualified)
        dropped = NO_AXES.union(*(array.dropped for array in arrays))
        origin, results = next((array.origin for array in arrays if array.origin), None), []
        for node in nodes:
            lost = node.collapsed.difference(*(array.node.collapsed for array in arrays))
            drops = lost and expr.qualified and not (step.rearranges or expr.keeps_dims)
            gone = (dropped | lost if drops else dropped) & node.collapsed
            layouts = tuple(self._after(expr, node, *x) for x in zip(met, self._ranks, strict=True))
            blame = expr if drops else origin if gone else None
            own = (node,) if step.rearranges and not self._op.frame else longest
            results.append(_Array(node, layouts, own, gone, blame))
        return results

    def _met(self, expr: Expr, arrays: Sequence[_Array], number: int) -> Layout | None:
        """That of the operands together, at one rank."""
        kept = [layout for array in arrays if (layout := array.layouts[number]) is not None]
        if len(kept) < len(arrays):
            return None
        try:
            return self._checked(expr, arrays, kept, self._ranks[number])
        except _Parted as parted:
            with contextlib.suppress(_Parted):
                dropped = [tuple(n for n in layout if n != _EITHER) for layout in kept]
                if (met := self._checked(expr, arrays, dropped, self._ranks[number])) is not None:
                    return met
            raise self._refusal(expr, arrays, *parted.args) from None

    def _checked(
        self, expr: Expr, arrays: Sequence[_Array], layouts: Sequence[Layout], rank: _Rank
    ) -> Layout | None:
        if self.step.rearranges:
            for array, layout in zip(arrays, layouts, strict=True):
                order = [max(n, _ONE) for n in self._own(array.node, rank) if n != _ONE]
                if [max(n, _ONE) for n in layout] != order:
                    raise _Parted
            return ()
        met = self._broadcast(arrays, layouts, rank)
        is_pasted = expr.qualified or any(array.origin for array in arrays)
        own: dict[Node | None, Layout] = {a.node: x for a, x in zip(arrays, layouts, strict=True)}
        for number, axis, operand in self.step.counts:
            layout, taken = own.get(operand, met), rank.places([axis])
            places = (
                [*taken, taken[0] - rank.count] * is_pasted if type(number) is str else [number]
            )
            for place in map(int, places):
                if not -len(layout) <= place < len(layout):
                    return None
                is_blank = layout[place] < 0 and operand is None and {*taken}.isdisjoint(layout)
                if layout[place] not in taken and not is_blank:
                    raise _Parted(number)
        return met

    def _broadcast(self, arrays: Sequence[_Array], each: Sequence[Layout], rank: _Rank) -> Layout:
        columns = [*itertools.zip_longest(*(own[::-1] for own in each), fillvalue=_EITHER)]
        met, every = tuple(map(max, columns))[::-1], {n for own in each for n in _real(own)}
        if sorted(_real(met)) == sorted(every) and all(len({*_real(c)}) < 2 for c in columns):
            return met
        # Named axes line up by name, unless a library has dropped one that another operand has.
        dropped = {*rank.places(axis for array in arrays for axis in array.dropped)}
        has_kept = any(_ONE in own and not a.origin for a, own in zip(arrays, each, strict=True))
        if self._is_unnamed or dropped & every or (dropped and has_kept):
            raise _Parted
        if self._axes.is_used:
            return rank.places(frame.merge([self._orders.of(array.node) for array in arrays]))
        return tuple(n if n in every else _EITHER for n in range(rank.count) if n not in dropped)

    def _after(self, expr: Expr, node: Node, met: Layout | None, rank: _Rank) -> Layout | None:
        step, own, lacked = self.step, self._own(node, rank), rank.lacked_by(node)
        if met is None or step.rearranges or not {*_real(own)} <= {*met}:
            return met if met is None else own
        numbers = (n if isinstance(n, int) else rank.places([n])[0] for n, _, _ in step.counts)
        counted = (
            range(len(met)) if None in node.collapsed else [n % len(met) for n in numbers if met]
        )
        gone = [axis in lacked or (step.reduces and p in counted) for p, axis in enumerate(met)]
        drops = expr.qualified or expr.form == "index"
        left = [_ONE] if expr.keeps_dims else [] if drops else [_EITHER]
        return tuple(n for p, axis in enumerate(met) for n in (left if gone[p] else [axis]))

    def _leave_to_call(self, longest: Sequence[Node], is_numpys: bool) -> None:
        """What only the shapes of a call can tell."""
        step = self.step
        for number, axis, table in step.counts:
            is_from_back = self._is_unnamed and isinstance(number, int) and number < 0
            for array in step.operands if is_numpys and not is_from_back else ():
                self._check_in_call(array.node, longest, number)
            if table is None or step.rearranges or step.reduces or not self._axes.is_implicit:
                continue
            # Subscripts go by the frame's length, so their table must not be broadcast.
            # A reduction by number may be along this axis too.
            rest = frozenset(self._op.frame) - {axis}
            parts = topological([table], functools.partial(_lacks_any_but, rest))
            leaves = [part for part in parts if not (part.args or frame.lacks(axis, part))]
            if arrays_in(table)[1:] and all(leaf.op == "array" for leaf in leaves):
                self._check_in_call(table, leaves, axis)
        # Beside NumPy's products there is no frame, so values that meet may differ in rank.
        inner = [a for a in step.operands if any(isinstance(n, int) and n > 0 for n in a.dropped)]
        pairs = [(a.node, [b.node]) for a, b in itertools.pairwise(inner)]
        if step.rearranges or (self._op.leaves_frame and step.counts and is_numpys):
            pairs += [(array.node, [*array.longest]) for array in step.operands if array.longest]
        for node, others in () if self._op.frame else pairs:
            self.counted.append((node, make("sub", (node, _joined(others))), None))

    def _refusal(self, expr: Expr, arrays: Sequence[_Array], number: Axis = None) -> Problem:
        origin = next((array.origin for array in arrays if array.origin), None)
        if self.step.rearranges or (origin is None and number is not None):
            return expr.problem("this cannot count axes once the rank has changed", _NAME_THEM)
        if origin is None:
            return expr.problem(*_MISALIGNED)
        keep = "To keep the axis, with length 1, give it `keepdims=True`."
        drops = f"in its library `{origin.value}` drops the axis that it reduces"
        if number is not None:
            message = f"the axis {number} is ambiguous, as another is already reduced: {drops}"
            return expr.problem(message, keep)
        message = f"{drops}, so it could line up with the other operand in two ways"
        return origin.problem(message, f"{keep} Or does the other lack it too? {_NAME_THEM}")


def _longest(arrays: Sequence[_Array]) -> tuple[Node, ...]:
    found: dict[Node, None] = {}
    for layouts in zip(*(array.layouts for array in arrays), strict=True):
        most = max(len(layout or ()) for layout in layouts)
        for array, layout in zip(arrays, layouts, strict=True):
            found |= dict.fromkeys(array.longest if layout and len(layout) == most else ())
    return tuple(found)


def _lacks_any_but(axes: Axes, node: Node) -> bool:
    return not node.collapsed <= axes


def _joined(nodes: Sequence[Node]) -> Node:
    return functools.reduce(operator.add, nodes)


def _real(layout: Layout) -> Layout:
    return tuple(place for place in layout if place >= 0)
