"""Matches the axes that a called op or an `einsum` names with those of its arguments, by position.

A name takes its argument's axis if no other name has. Otherwise it gets an axis of its own, to
which the argument is moved. So do the axes that the callee makes, and the parts of a joined one.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opgen.graph import indexing
from opgen.graph.node import Node, Varies, apply, as_float
from opgen.spec.constants import NAMED
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.frame import Frame, number_of
from opgen.spec.indices import length_of, ravelled, size_of, unravelled, wide
from opgen.spec.subscripts import along_slice, require_all_axes, require_length
from opgen.spec.syntax import Expr

if TYPE_CHECKING:
    from opgen.spec.scope import Scope

Slot = tuple[str, ...]
"""The names that are one axis of an array: several if they are joined."""


class Argument(NamedTuple):
    node: Node
    slots: Sequence[Slot]
    pairs: Sequence[tuple[Slot, str]]
    """Each slot but `...`, with the node's axis there."""


class Binding:
    def __init__(self, scope: Scope, call: Expr, callee: str, tag: Hashable = None) -> None:
        """`tag` tells apart several of one call."""
        scope.require_frame()
        scope.op.axes.use()
        scope.layouts.step.rearranges = True
        self._scope, self._call, self._callee, self._tag = scope, call, callee, tag
        self._family = scope.op.axes.family
        self.axes: dict[str, Frame] = {}
        """The caller's axes for each name: one, except for `...` and `:axis`."""
        self.batch: Frame = ()
        """Leading axes beyond those that the callee names. It acts on each entry of them."""
        self._pairs: list[tuple[Slot, str]] = []
        self._owners: dict[str, str] = {}
        """For each of the caller's names that is taken, the callee's."""

    def match(self, slots: Sequence[Slot], node: Node, what: str, blame: Expr) -> Argument:
        """A slot `:axis` must be in `axes` already."""
        if node.varies != Varies.PER_ELEMENT:
            if any(len(slot) > 1 for slot in slots):
                raise blame.problem(f"{what} has joined axes, so it must be an array")
            return Argument(node, slots, ())
        order, rest = self._scope.orders.of(node), list(slots)
        if rest and rest[0][0].startswith(":"):
            before = self.axes[rest.pop(0)[0]]
            order = tuple(axis for axis in order if axis not in before)
        at = rest.index((ELLIPSIS,)) if (ELLIPSIS,) in rest else -1
        front, back = rest[: max(at, 0)], rest[at + 1 :]
        middle = order[len(front) : len(order) - len(back)]
        ends = order[: len(front)] + order[len(front) + len(middle) :]
        is_short = len(order) < len(front) + len(back)
        if self._scope.op.axes.reaches_into_dots(order, len(front), len(back)) or is_short:
            theirs = ", ".join(s[0] if len(s) == 1 else f"({', '.join(s)})" for s in slots)
            ours = ", ".join(map(self._family, order))
            raise blame.problem(f"{what} needs the axes [{theirs}], but this has [{ours}]")
        require_all_axes(self._scope, node)
        counted = self._scope.op.axes.counted
        for name in (name for name in map(self._family, ends) if name in counted):
            self._scope.layouts.require_axis(node, number_of(name, counted))
        if at >= 0:
            self.axes[ELLIPSIS] = self._merged(self.axes.get(ELLIPSIS, ()), middle, blame)
        else:
            self.batch = self._merged(self.batch, middle, blame)
        pairs = list(zip(front + back, ends, strict=True))
        self._pairs += pairs
        for axis in ends if self._scope.op.axes.is_implicit else ():
            self._scope.op.axes.loosen(axis, self._call)
        return Argument(node, slots, pairs)

    def _merged(self, first: Frame, second: Frame, blame: Expr) -> Frame:
        longer, shorter = sorted([first, second], key=len, reverse=True)
        self._scope.layouts.require_same_ends(longer, shorter, blame)
        return tuple(dict.fromkeys([*longer, *shorter]))

    def share(
        self, names: Sequence[str], shown: Collection[str], families: Mapping[str, str]
    ) -> None:
        """Give each name its argument's axis if that is free, and first those that results show.

        `families` has the name that each of the callee's slices goes by.
        """
        spanned = (*self.batch, *(axis for axes in self.axes.values() for axis in axes))
        self._owners |= dict.fromkeys(map(self._family, spanned), ELLIPSIS)
        kept = {axis for name in shown for axis in self.matched(name)}
        for name in sorted((n for n in names if n not in self.axes), key=lambda n: n not in shown):
            owner, own = families.get(name) or name, self.matched(name)
            # What is left of `float[n, n]` lies along n, whichever of the two it was.
            twins = [a[:-1] for a in own if a[-1] == "'" and a in self._scope.op.axes.counted]
            for axis in [a for a in twins if name in shown and a not in kept] + own:
                if self._owners.setdefault(self._family(axis), owner) == owner:
                    self.axes.setdefault(name, (axis,))
                    break

    def place(self, name: str, family: str) -> None:
        """Give a name an axis of that family: its argument's, if that is one."""
        self._owners[family] = name
        if own := [axis for axis in self.matched(name) if self._family(axis) == family]:
            self.axes[name] = (own[0],)
        else:
            self.make(name, family)

    def matched(self, name: str) -> list[str]:
        return [axis for slot, axis in self._pairs if slot == (name,)]

    def joined(self, name: str) -> list[str]:
        """The arguments' axes of which this name is a part."""
        return [axis for slot, axis in self._pairs if name in slot and len(slot) > 1]

    def make(self, name: str, family: str) -> None:
        """An axis for a name that has none, as a slice of the caller's `family`."""
        axes = self._scope.op.axes
        axes.add(family, self._call)
        self.axes[name] = (axes.slice_of(family, self._key(name), self._call),)
        for axis in self.matched(name)[:1]:
            self.require(name, length_of(axis), f"the axis {name}")

    def hide(self, name: str) -> None:
        """For an axis that no result has."""
        self.make(name, f"{name} of {self._callee}")

    def export(self, name: str, result: Frame, replaced: Sequence[str], spelt: str) -> None:
        """For an axis of a result. It is called as the formula's key says, or else as one of the
        `replaced` is, or else `spelt`."""
        scope, (formula, declared) = self._scope, self._scope.declaring
        held = {*self._owners, *(self._family(axis) for _, axis in self._pairs)}
        from_back = dict(zip(result[::-1], declared[::-1], strict=False))
        keyed = [a for a in [from_back.get(name, ELLIPSIS)] if a not in (ELLIPSIS, *self._owners)]
        free = [a for a in map(self._family, replaced) if a not in self._owners]
        while spelt in held or (
            spelt not in scope.op.axes.named and (scope.op.names.resolve(spelt) or spelt in NAMED)
        ):
            spelt += "'"
        family = (*(keyed if formula is self._call else ()), *free, *keyed, spelt)[0]
        self._owners[family] = name
        self.make(name, family)

    def require(self, name: str, length: Node, text: str, number: int = 0) -> None:
        """`number` tells apart several that have one text."""
        (axis,) = self.axes[name]
        self._require(axis, length, text, number)

    def _require(self, axis: str, length: Node, text: str, number: int = 0) -> None:
        key, where = self._key((axis, text, number)), f"{text} in {self._callee}"
        require_length(self._scope, key, (axis, length, where), self._call)

    def _key(self, part: object) -> tuple[object, ...]:
        return self._call, self._scope.member, self._tag, part

    def mapped(self, names: Iterable[str]) -> Frame:
        return tuple(axis for name in names for axis in self.axes.get(name, ()))

    def placed(self, argument: Argument, known: Iterable[str] = ()) -> Node:
        """An argument along the callee's axes. The lengths of those `known` are given elsewhere."""
        scope, node, indices = self._scope, argument.node, {}
        if node.varies != Varies.PER_ELEMENT:
            own = self.mapped(name for slot in argument.slots for name in slot if name != ELLIPSIS)
            return indexing.spread(node, frozenset(scope.op.frame) - {*own}) if own else node
        for slot, axis in argument.pairs:
            if (parts := self.mapped(slot)) == (axis,):
                continue
            if ELLIPSIS in parts:
                message = f"`{self._callee}` joins its `...` to another axis"
                raise self._call.problem(message, "Name all the axes of this op's inputs.")
            if len(slot) == 1 and self._family(parts[0]) == self._family(axis):
                scope.op.axes.meet([axis, *parts])
            self._require_split(slot, axis, known)
            indices[axis] = ravelled(parts, map(scope.position, parts))
        if not indices:
            return node
        moved = indexing.load(wide(node) if node.kind == "int" else node, indices)
        return apply("ne", moved, 0) if node.kind == "bool" else moved

    def _require_split(self, slot: Slot, axis: str, known: Iterable[str]) -> None:
        unknown = [n for n in slot if n not in (*known, ELLIPSIS) and not self.matched(n)]
        for name in unknown[:1]:
            others = size_of(self.mapped(other for other in slot if other != name))
            self.require(name, as_float(length_of(axis)) / others, f"the axis {name}")
        self._require(axis, size_of(self.mapped(slot)), f"the axis {' by '.join(slot)}")

    def result(self, node: Node, names: Frame, runs: Sequence[Slot] = ()) -> Node:
        """A result whose axes the callee calls `names`, with its `runs` joined again."""
        scope = self._scope
        order = [*self.batch, *self.mapped(names)]
        for run in runs:
            if len(parts := self.mapped(name for name in run if name in names)) < 2:
                continue
            text, whole = f"the result of {self._callee}", self.joined(run[0])[0]
            place = along_slice(scope, whole, size_of(parts), self._call, text, parts)
            node, (joined,) = indexing.load(node, unravelled(place, parts)), scope.orders.of(place)
            order = [joined if axis == parts[0] else axis for axis in order]
        return scope.orders.arranged(node, tuple(order))
