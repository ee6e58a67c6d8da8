"""The axes, arrays and params of one call, under the names that its C has."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.export import terms
from opgen.export.expressions import RESERVED, Dialect, c_name
from opgen.export.terms import ONE, ZERO, Axes, Buffer, converted, exactly, product, test, variable
from opgen.graph import axes as axis_sets
from opgen.graph.exact import constant_value
from opgen.graph.node import COMPARISONS, Kind, Node, Varies, make
from opgen.graph.walk import topological
from opgen.lower.expand import Expander
from opgen.lower.units import values_only
from opgen.names import Namer
from opgen.runtime import record
from opgen.runtime.frame import Frame, Place
from opgen.unfold import Unfolded

_LETTERS = "ijklmnpqrs"


class Space:
    def __init__(self, op: Unfolded, frame: Frame, dialect: Dialect, taken: Iterable[str]) -> None:
        """`taken` are the names of the arrays and params, which come before those of axes."""
        self.frame, self.dialect, self._declaration = frame, dialect, op.declaration
        self.namer = Namer(RESERVED)
        self.names = {name: self.namer.fresh(c_name(name)) for name in dict.fromkeys(taken)}
        self.all: Axes = tuple(range(len(frame.shape)))
        self._labels = {
            own[0]: name for name in op.declaration.frame if len(own := self.resolve([name])) == 1
        }
        self.indices = [variable(self._index_name(axis), axis=axis) for axis in self.all]
        self.lengths = [variable(self.namer.fresh(f"len_{i.attr.code}")) for i in self.indices]
        self.params: dict[str, Kind] = {}
        self.computed: dict[str, Node] = {}
        """The lengths that follow from others and from params, in order."""
        self.conditions: list[Node] = []
        """What the lengths and params must satisfy."""
        self._settle_lengths(op)

    def resolve(self, axes: Iterable[axis_sets.Axis]) -> Axes:
        return self.frame.resolve(tuple(axes))

    def without(self, axes: Iterable[axis_sets.Axis]) -> Axes:
        gone = self.resolve(axes)
        return tuple(axis for axis in self.all if axis not in gone)

    def one_axis(self, axes: axis_sets.Axes, over: axis_sets.Axes = axis_sets.NO_AXES) -> int:
        return self.frame.one_axis(tuple(axes), self.frame.without(tuple(over)))

    def count(self, axes: Iterable[int]) -> Node:
        return product(self.lengths[axis] for axis in axes)

    def offset(self, axes: Axes, at: Mapping[int, Node] | None = None) -> Node:
        """Of an entry in C order. `at` has the indices that are not the loops' own."""
        offset = ZERO
        for number, axis in enumerate(axes):
            index = (at or {}).get(axis, self.indices[axis])
            rows = product([offset, self.lengths[axis]])
            offset = exactly("add", rows, index) if number else index
        return offset

    def entry(self, buffer: Buffer, at: Mapping[int, Node] | None = None) -> Node:
        offset = self.offset(buffer.axes, at)
        return make("entry", (offset,), buffer, buffer.kind, varies=Varies.PER_ELEMENT)

    def guarded(self, buffer: Buffer, at: Mapping[int, Node], inside: Node, other: Node) -> Node:
        args = (inside, self.offset(buffer.axes, at), other)
        return make("guarded", args, buffer, buffer.kind, varies=Varies.PER_ELEMENT)

    def argument(self, name: str, like: str, kind: Kind) -> Buffer:
        """An array of the caller's, with the shape of the op's array `like`."""
        place = self.frame.places[like]
        is_own = (np.dtype(place.dtype).kind in "biu") == (kind in ("int", "bool"))
        c_type = self.dialect.stored(place.dtype) if is_own else self.dialect.types[kind]
        return Buffer(self.names[name], c_type, kind, self._varying(place))

    def scratch(self, stem: str, kind: Kind, axes: Iterable[int]) -> Buffer:
        name = self.namer.numbered(f"{c_name(stem).rstrip('_')}_".lower())
        return Buffer(name, self.dialect.types[kind], kind, tuple(sorted(axes)))

    def shape(self, like: str) -> list[Node]:
        """As the caller sees it."""
        place = self.frame.places[like]
        own = [self.lengths[a] if a in self._varying(place) else ONE for a in place.axes]
        pieces = iter(own)
        joins = place.joins or [1] * len(own)
        return [product([next(pieces) for _ in range(count)]) for count in joins]

    def term(self, node: Node, args: Sequence[Node]) -> Node:
        """A leaf that is no array, or a primitive. What is fixed for a call is in double."""
        if node.op == "param":
            name, kind = self.names[node.attr[0]], node.kind
            self.params[name] = "wide" if kind == "float" else kind
            return variable(name, self.params[name])
        if node.op == "length":
            return self.count(self.resolve(node.attr))
        if node.op == "count":
            return self.count(self._counted(*node.attr))
        if node.op == "position":
            return converted(self.indices[self.one_axis(*node.attr)], node.kind)
        if node.op == "first":
            return self._first(*node.attr)
        if node.op in COMPARISONS:
            left, right = map(terms.whole, args)
            if left is not None and right is not None:
                return test(node.op, left, right)
        if node.varies == Varies.PER_CALL and node.kind == "float":
            if node.op in ("to_float", "narrow"):
                return converted(args[0], "wide")
            return make(node.op, tuple(args), node.attr, "wide")
        if node.varies == Varies.PER_ELEMENT:
            args = [converted(new, old.kind) for new, old in zip(args, node.args, strict=True)]
        return make(node.op, tuple(args), node.attr, node.kind)

    def scalar(self, root: Node) -> Node:
        """A formula of params and lengths."""
        (root,) = Expander().expand(values_only([root]))
        new: dict[Node, Node] = {}
        for node in topological([root]):
            is_constant = node.varies == Varies.NEVER
            new[node] = node if is_constant else self.term(node, [new[arg] for arg in node.args])
        return new[root]

    def _index_name(self, axis: int) -> str:
        label = self._labels.get(axis, "")
        label = (self._declaration.new_axes.get(label) or label).partition("'")[0]
        if re.fullmatch(r"[^\W\d]\w*", label):
            return self.namer.fresh(c_name(label))
        used = {*self.namer.taken, *self._labels.values()}
        return self.namer.fresh(next((c for c in _LETTERS if c not in used), "i"))

    def _varying(self, place: Place) -> Axes:
        return tuple(a for a in place.axes if place.aligned[a] == self.frame.shape[a])

    def _settle_lengths(self, op: Unfolded) -> None:
        declaration, places = op.declaration, self.frame.places
        inputs = [places[given.name] for given in declaration.inputs if given.name in places]
        given = {axis for place in inputs for axis in self._varying(place)}
        for name, leader in op.named.lineup.equal.items() if op.named else ():
            if name in declaration.frame:
                own = ONE if leader == record.UNIT else self.count(self.resolve([leader]))
                self.lengths[self.resolve([name])[0]] = own
        formulas = [(name, node, True) for name, node in declaration.lengths.items()]
        formulas += [(name, node, False) for name, node, _ in declaration.derived]
        for name, node, overrides in formulas:
            (axis,), length = self.resolve([name]), self.scalar(node)
            length = whole if (whole := terms.whole(length)) is not None else length
            if axis in given and not overrides:
                self._require(self.lengths[axis], length)
            elif length.op == "variable" and length.kind == "int":
                self.lengths[axis] = length
            else:
                self.computed[self.lengths[axis].attr.code] = converted(length, "int")
            given.add(axis)
        for source, targets in op.named.reshapes if op.named else ():
            extents = {name: extent for name, extent in targets if name in declaration.frame}
            before = self.resolve(name for name in source if name in declaration.frame)
            self._require(self.count(before), self.count(self.resolve(extents)))
            for name, extent in extents.items():
                if extent.varies != Varies.NEVER or constant_value(extent) >= 0:
                    self._require(self.count(self.resolve([name])), self.scalar(extent))

    def _require(self, length: Node, value: Node) -> None:
        value = whole if (whole := terms.whole(value)) is not None else value
        if length is not value and value is not self.computed.get(getattr(length.attr, "code", "")):
            self.conditions.append(test("eq", length, value))

    def _counted(self, axes: axis_sets.Axes, over: axis_sets.Axes, span: Any) -> list[int]:
        if span is None:
            return [axis for axis in self.resolve(axes) if axis in self.without(over)]
        return [axis for axis in self.resolve(axes) if axis in self._spanned(span)]

    def _first(self, axes: axis_sets.Axes, over: axis_sets.Axes, span: Any) -> Node:
        copied = set(self.resolve(axes)).intersection(self.without(over)) - self._spanned(span)
        firsts = [test("eq", self.indices[axis], ZERO) for axis in sorted(copied)]
        return terms.all_of(firsts) if firsts else variable("true", "bool")

    def _spanned(self, span: Any) -> set[int]:
        places, found = self.frame.places, set[int]()
        for name, reduced in span:
            own = self._varying(places[name]) if name in places else self.all
            found |= set(own).intersection(self.without(reduced))
        return found
