"""Follows NumPy's rules through a formula with products, to find which of its axes are one.

Axes that broadcast together always are. So are those that a product or a transpose joins, unless
one value would then have an axis twice, as `x @ x.T` would: there the operand gets a view.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.graph.axes import Axes
from opgen.graph.custom import rules_of
from opgen.graph.node import ONE, REDUCTIONS, RUNNING, Node, Varies
from opgen.graph.products import STRUCTURAL
from opgen.graph.walk import dependents, topological

ELLIPSIS, UNIT = 0, -1
"""Among the numbers of axes: any leading ones, and one whose length is known to be 1."""
Form = tuple[int, ...]
"""`ELLIPSIS`, `UNIT`, or 1 for any other axis."""
_FILLED = frozenset([""])


class NeedsMoreAxes(Exception):
    """The formula reaches into the leading axes that its inputs leave open."""


class Shape(NamedTuple):
    axes: tuple[int, ...] = ()
    fillers: tuple[frozenset[str], ...] = ()
    """For each axis, the inputs of which one must not be broadcast if the value is to have it."""

    @property
    def form(self) -> Form:
        return tuple(min(axis, 1) for axis in self.axes)


class _Sets:
    def __init__(self) -> None:
        self._leaders: dict[int, int] = {}

    def leader(self, item: int) -> int:
        while item in self._leaders:
            item = self._leaders[item]
        return item

    def join(self, a: int, b: int) -> None:
        low, high = sorted(map(self.leader, (a, b)))
        if low != high:
            self._leaders[high] = low


def shapers_of(value: Node, custom: Node) -> list[Node]:
    """What a result is broadcast with: its value, and inputs that only a rule ties to it, entry
    by entry."""
    held = {node.args[0] for node in topological([value]) if node.op == "hold"}

    def is_entrywise(rule: Node) -> bool:
        order = topological([rule], lambda node: node.op in ("custom", "cotangent"))
        seeded = dependents(order, lambda node: node.op in ("grad", "cotangent"))
        return bool(seeded) and not any(n.op in STRUCTURAL | REDUCTIONS | RUNNING for n in seeded)

    return [value, *(x for x, rule in rules_of(custom) if x not in held and is_entrywise(rule))]


class Shapes:
    """`forms` are those of the leaves. One that has none is `floating`: a draw or a position."""

    def __init__(
        self,
        roots: Sequence[Node],
        forms: Mapping[Node, Form],
        draws: Collection[str],
        params: Mapping[str, Any],
        ones: Iterable[tuple[int, int]],
    ) -> None:
        """`ones` are extents of 1, each by the number of its reshape and its place in that."""
        self._forms, self._draws, self._params, self._ones = forms, draws, params, set(ones)
        self._numbers = itertools.count(1)
        self.axes, self.lengths = _Sets(), _Sets()
        self._apart: list[tuple[int, ...]] = []
        self._copies: dict[int, int] = {}
        self.of: dict[Node, Shape] = {}
        self.fills: list[tuple[int, frozenset[str]]] = []
        self.reshapes: list[Node] = []
        self.floating: dict[Node, Form] = {}
        """The form of the first array that each is combined with."""
        self.wanted: dict[tuple[Node, int], tuple[int, ...]] = {}
        """The axes that a product or a transpose needs each of its operands to have."""
        self.summed: dict[Node, int] = {}
        self.operands: dict[Node, Shape] = {}
        """The shape that each reduction acts on."""
        self._loose: dict[Node, frozenset[Node]] = {}
        self.order = topological(roots)
        for node in self.order:
            inputs = () if node.op in ("custom", "size") else node.args
            self._loose[node] = frozenset().union(*map(self._loose.__getitem__, inputs))
            self.of[node] = self._shape_of(node)
            self._apart.append(self.operands.get(node, self.of[node]).axes)

    def new(self, form: Form, fillers: frozenset[str] = _FILLED) -> Shape:
        axes = tuple(next(self._numbers) if each > 0 else each for each in form)
        return Shape(axes, (fillers,) * len(axes))

    def whole(self, node: Node) -> Shape:
        """That of a value whose own shape matters, so that it must fill its axes."""
        shape = self.of[node]
        self.fills += [(a, names) for a, names in zip(*shape, strict=True) if a != UNIT and names]
        for leaf in self._loose[node]:
            self.floating.setdefault(leaf, shape.form)
        return shape

    def rank(self, node: Node) -> int:
        """Also of a sum of the formula's values."""
        return len(self.of[node].axes) if node in self.of else max([0, *map(self.rank, node.args)])

    def met(self, shapes: Sequence[Shape]) -> Shape:
        rank = max((len(s.axes) - (ELLIPSIS in s.axes) for s in shapes), default=0)
        if any(ELLIPSIS in s.axes and len(s.axes) <= rank for s in shapes):
            raise NeedsMoreAxes
        axes, fillers = [], []
        for column in itertools.zip_longest(*(list(zip(*s, strict=True))[::-1] for s in shapes)):
            found = [each for each in column if each and each[0] != UNIT] or [(UNIT, frozenset())]
            for axis, _ in found:
                self._merge(axis, found[0][0])
            axes.append(found[0][0])
            fillers.append(frozenset().union(*(names for _, names in found)))
        return Shape(tuple(axes[::-1]), tuple(fillers[::-1]))

    def places(self, axes: Axes, shape: Shape) -> list[int]:
        """Those, among the axes of `shape`, of some that a formula numbers."""
        given = [self._params[a] if isinstance(a, str) else a for a in axes]
        listed: list[Any] = [n for a in given for n in (a if isinstance(a, tuple) else [a])]
        rank = len(shape.axes)
        if ELLIPSIS in shape.axes and not all(n is not None and -rank < n < 0 for n in listed):
            raise NeedsMoreAxes
        if None in listed:
            return list(range(rank))
        return list(np.lib.array_utils.normalize_axis_tuple(listed, rank))

    def _shape_of(self, node: Node) -> Shape:
        args = [self.of[arg] for arg in node.args]
        match node.op:
            case "array" | "floating" if node in self._forms:
                is_input = node.op == "array" and node.attr.name not in self._draws
                return self.new(self._forms[node], frozenset([node.attr[0]] * is_input))
            case "array" | "floating":
                self._loose[node] = frozenset([node])
                return Shape()
            case "custom":
                for pair in zip(args[::2], args[1::2], strict=True):
                    self.met(pair)
                return Shape()
            case "result":
                return self.met([self.of[each] for each in shapers_of(*node.args[:2])])
            case "cotangent":
                axes = self.met(args).axes
                return Shape(axes, (_FILLED,) * len(axes))
            case "size":
                self.places(node.attr, self.whole(node.args[0]))
                return Shape()
            case "transpose":
                if ELLIPSIS in args[0].axes:
                    raise NeedsMoreAxes
                return self.new(self.whole(node.args[0]).form[::-1])
            case "matmul":
                return self.new(_product_form(*(self.whole(arg).form for arg in node.args)))
            case "reshape":
                self.whole(node.args[0])
                number = len(self.reshapes)
                self.reshapes.append(node)
                extents = enumerate(node.args[1:])
                is_one = (e is ONE or (number, place) in self._ones for place, e in extents)
                return self.new(tuple(UNIT if each else 1 for each in is_one))
        shape = self.met(args)
        # An index says nothing of how many positions it picks from.
        is_loose = (
            node.op in REDUCTIONS | RUNNING and self._loose[node.args[0]] and not args[0].axes
        )
        if node.op not in REDUCTIONS | RUNNING or is_loose:
            return shape
        self.of[node] = self.operands[node] = shape
        gone = self.places(node.attr, self.whole(node)) * (node.op in REDUCTIONS)
        axes = tuple(UNIT if place in gone else axis for place, axis in enumerate(shape.axes))
        return Shape(axes, (_FILLED,) * len(axes))

    def link(self) -> None:
        """Once all that broadcasts has met, joins the operands of products and transposes."""
        for node in self.order:
            result = self.of[node].axes
            if node.op == "transpose":
                self.fit(node, 0, self.of[node.args[0]].axes, result[::-1])
            elif node.op == "matmul":
                self._link_product(node, result)

    def _link_product(self, node: Node, result: tuple[int, ...]) -> None:
        left, right = (self.of[arg].axes for arg in node.args)
        inner = (left[-1], right[-2:][0])
        summed = self.summed[node] = UNIT if inner == (UNIT, UNIT) else next(self._numbers)
        self._apart.append((*result, summed))
        if UNIT in inner:
            self.lengths.join(summed, UNIT)
        elif not self._try_merge(left[-1], summed):
            # Several products of one value share its view.
            self._try_merge(summed, self._copies.setdefault(self.axes.leader(left[-1]), summed))
        columns = result[-1:] if len(right) > 1 else ()
        rows = result[: len(result) - len(columns)]
        stack = rows[: len(rows) - (len(left) > 1)]
        for number, own in enumerate([(*rows, summed), (*stack, summed, *columns)]):
            operand = (left, right)[number]
            self.fit(node, number, operand, own[len(own) - len(operand) :])

    def fit(self, node: Node, number: int, own: Sequence[int], wanted: Sequence[int]) -> None:
        for a, b in zip(own, wanted, strict=True):
            if a != UNIT:
                self.lengths.join(a, b)
                self._try_merge(a, b)
        self.wanted[node, number] = tuple(wanted)

    def _try_merge(self, a: int, b: int) -> bool:
        pair = {self.axes.leader(a), self.axes.leader(b)}
        if len(pair) > 1 and any(pair <= set(map(self.axes.leader, own)) for own in self._apart):
            return False
        self._merge(a, b)
        return True

    def _merge(self, a: int, b: int) -> None:
        self.axes.join(a, b)
        self.lengths.join(a, b)


def _product_form(left: Form, right: Form) -> Form:
    if not left or not right:
        raise ValueError("`@` needs arrays that have an axis, but an operand has none")
    if ELLIPSIS in right or (ELLIPSIS in left and len(right) != 2):
        raise NeedsMoreAxes
    if len(right) <= 2:
        return (*left[:-1], *right[1:])
    pairs = itertools.zip_longest(left[:-2][::-1], right[:-2][::-1], fillvalue=UNIT)
    return (*list(map(max, pairs))[::-1], *left[-2:-1], right[-1])


def must_be_whole(order: Sequence[Node], params: Mapping[str, Any]) -> set[Node]:
    """The values whose rank a formula depends on: matrices, and what it counts from the front."""
    found: set[Node] = set()
    for node in reversed(order):
        if node.op in (*REDUCTIONS, *RUNNING, "size"):
            given = [params[a] if isinstance(a, str) else a for a in node.attr]
            if not all(isinstance(a, int) and a < 0 for a in given):
                found.update(node.args)
        found.update(node.args[1:] if node.op == "matmul" else ())
        if node.op == "transpose" or (node in found and node.op not in ("reshape", "size")):
            found.update(arg for arg in node.args if arg.varies == Varies.PER_ELEMENT)
    return found
