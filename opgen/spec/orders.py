"""The order of a value's axes, which subscripts count, and which an output has."""

from __future__ import annotations

import itertools

from opgen.graph import indexing
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import arrays_in, topological
from opgen.spec import frame
from opgen.spec.frame import Frame
from opgen.spec.new_axes import NewAxes
from opgen.spec.syntax import Expr

BLANK = "None"
"""In a layout, the axis of length 1 that `x[:, None]` adds."""


class Orders:
    """An input's is declared, and a subscript's is NumPy's. Operands that meet merge theirs."""

    def __init__(self, axes: NewAxes) -> None:
        self._axes = axes
        self._known: dict[Node, Frame] = {}
        self._removed: dict[Node, frozenset[str]] = {}
        self.placed: dict[Node, Frame] = {}
        """Of the values that were written for NumPy's way of lining up, from the back."""
        self._checked: set[Node] = set()
        self.named: dict[str, Frame] = {}
        """Two names may have one node, and differ in this."""

    def note(self, node: Node, order: Frame, removed: frozenset[str] = frozenset()) -> None:
        self._known.setdefault(node, self._own(node, order))
        self._removed.setdefault(node, removed)

    def declare(self, node: Node, order: Frame) -> None:
        self.note(node, order)
        self._known[node] = self._own(node, order)
        self.placed.pop(node, None)

    def arranged(self, node: Node, order: Frame) -> Node:
        """The same value with its axes in this order: another node, if this one has another."""
        self.note(node, order)
        while self._known[node] != self._own(node, order):
            self.note(node := indexing.shaped_like(node, node), order)
        return node

    def positional(self, node: Node, layout: Frame | None = None) -> Node:
        """The same value, which must meet others as it would in NumPy."""
        order = self.of(node)
        layout = order if layout is None else layout
        if not layout:
            return node
        # A node that has been met already stands for the plain value too.
        while self.placed.get(node) != layout and node in self._checked or self.of(node) != order:
            self.note(node := indexing.shaped_like(node, node), order)
        self.placed[node] = layout
        self._checked.add(node)
        return node

    def of(self, root: Node) -> Frame:
        for node in topological([root], self._known.__contains__):
            if node not in self._known:
                args = node.args[:1] if node.op == "result" else node.args
                own = [self._known[arg] for arg in args]
                # Axes with no names have their places in the frame, whichever is met first.
                is_placed = self._axes.is_implicit and all(
                    is_within(order, self._axes.frame) for order in own
                )
                merged = self._axes.frame if is_placed else frame.merge(own)
                self.note(node, merged, frozenset().union(*(self._removed[arg] for arg in args)))
        return self._known[root]

    def layout(self, node: Node) -> Frame:
        """Its order, with any `BLANK`s."""
        return self.placed.get(node) or self.of(node)

    def removed_from(self, node: Node) -> frozenset[str]:
        """The names of the axes that subscripts have taken out of it."""
        self.of(node)
        return self._removed[node]

    def require_aligned(self, root: Node, blame: Expr) -> None:
        """Refuse what NumPy would line up from the back in one way, and names in another."""
        for node in topological([root], self._checked.__contains__):
            if node in self._checked:
                continue
            placed = [arg for arg in node.args if arg in self.placed]
            if node.op in PRIMITIVES:
                if placed:
                    self.placed[node] = layout = self._broadcast(node, blame)
                    self._known[node] = self._own(node, layout)
                self._require_same_side(node, blame)
            elif any(self._names(arg) == self._names(node) for arg in placed):
                # A slice, a flip or a running sum of `a.T` must meet others as `a.T` itself does.
                self.placed.setdefault(node, self.of(node))
            self._checked.add(node)

    def by_name(self, node: Node) -> None:
        """Its subscripts have said which axis is which."""
        self._checked.add(node)

    def _names(self, node: Node) -> Frame:
        return tuple(map(self._axes.family, self.layout(node)))

    def _require_same_side(self, node: Node, blame: Expr) -> None:
        """In `float[n, n]` the first axis is `n'`, which would silently miss an `n`."""
        for twin in (axis for axis in self._axes.counted if axis.endswith("'")):
            pair = {twin, twin[:-1]}
            if {frozenset([a]) for a in pair} <= {
                frozenset(pair & {*self.of(x)}) for x in node.args
            }:
                message = f"one operand has the first axis `{twin[:-1]}`, and the other the second"
                raise blame.problem(message, "Write a subscript for each, as in `a[i, j] * v[j]`.")

    def _broadcast(self, node: Node, blame: Expr) -> Frame:
        layouts = [self.layout(arg) for arg in node.args if arg.varies == Varies.PER_ELEMENT]
        # A formula of positions has no order of its own, so it lines up by name.
        placed = [self.layout(arg) for arg in node.args if arg in self.placed or arrays_in(arg)]
        if {axis for own in layouts for axis in own} <= {axis for own in placed for axis in own}:
            layouts = placed
        longest = max(layouts, key=len)
        self.of(node)
        if all(BLANK not in own and is_within(own, longest) for own in layouts):
            return longest
        columns = itertools.zip_longest(*(own[::-1] for own in layouts), fillvalue=BLANK)
        met = [{*column} - {BLANK} for column in columns][::-1]
        if any(len(axes) > 1 for axes in met) or sum(map(len, met)) > len(set().union(*met)):
            shown = " and ".join(f"[{', '.join(map(self._axes.family, o))}]" for o in layouts)
            message = f"the axes {shown} line up in one way by name, and in another by position"
            advice = "Name the inputs' axes, and use subscripts, as in `a[j, i]` or `x[i] - x[j]`."
            raise blame.problem(message, advice)
        return tuple(min(axes, default=BLANK) for axes in met)

    def _own(self, node: Node, order: Frame) -> Frame:
        present = self._axes.present(node)
        return frame.merge([present], tuple(dict.fromkeys(a for a in order if a in present)))


def is_within(some: Frame, order: Frame) -> bool:
    return tuple(axis for axis in order if axis in some) == some
