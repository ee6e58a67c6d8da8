"""The axes of a called op that has subscripts, lengths or joined axes, among its caller's."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from opgen.graph import indexing
from opgen.graph.node import Node, Varies
from opgen.graph.walk import topological
from opgen.spec.binding import Argument, Binding, Slot
from opgen.spec.declaration import ELLIPSIS, Declaration, Input, InputForm, Variant, arrays_of
from opgen.spec.frame import Frame, lacks
from opgen.spec.indices import unravelled
from opgen.spec.new_axes import read_by
from opgen.spec.scope import Scope
from opgen.spec.subscripts import axis_of
from opgen.spec.syntax import Expr


class CalledAxes(Binding):
    def __init__(self, scope: Scope, call: Expr, op: Declaration, variant: Variant) -> None:
        super().__init__(scope, call, op.name)
        self._op, self._variant = op, variant
        self._arguments: dict[str, Argument] = {}
        self._results = [
            tuple(a for a in variant.axes.get(index, op.frame) if not lacks(a, output))
            for index, output in enumerate(variant.outputs)
        ]

    def bind(
        self,
        nodes: Mapping[str, Node],
        written: Mapping[str, Expr],
        given: Mapping[str, Expr | int],
    ) -> dict[str, Node]:
        """The arguments that name axes, along the callee's. `given` has its axis params."""
        op = self._op
        inputs = [
            (i, form) for i in arrays_of(op.inputs) if (form := self._named_form(i)) is not None
        ]
        ranks = {len(_slots(f)) for _, f in inputs if f.axes and ELLIPSIS not in f.axes}
        has_dots = any(ELLIPSIS in (form.axes or ()) for _, form in inputs)
        if self._scope.op.axes.is_implicit and len(ranks) + has_dots > 1:
            message = f"the inputs of `{op.name}` differ in their numbers of axes"
            raise self._call.problem(message, "Name the axes of this op's inputs too.")
        for declared, form in sorted(inputs, key=lambda pair: pair[1].axes is None):
            node, blame = nodes[declared.name], written[declared.name.partition("[")[0]]
            slots = self._slots_for(declared, form, node)
            if slots and slots[0][0].startswith(":"):
                axis = axis_of(self._scope, node, given[slots[0][0][1:]], self._call)
                order = self._scope.orders.of(node)
                self.axes.setdefault(slots[0][0], order[: order.index(axis)])
            what = f"`{declared.name}` of `{op.name}`"
            self._arguments[declared.name] = self.match(slots, node, what, blame)
        self._choose_axes()
        return {name: self.placed(each, op.lengths) for name, each in self._arguments.items()}

    def _named_form(self, declared: Input) -> InputForm | None:
        """None if the input is absent, or lies along an axis param or a set."""
        leaf = self._variant.leaves.get(declared.name)
        forms = (form for form in declared.forms if leaf is not None and form.kind == leaf.kind)
        return next((form for form in forms if {*(form.axes or ())} <= {*self._op.frame}), None)

    def _slots_for(self, declared: Input, form: InputForm, node: Node) -> list[Slot]:
        rank = len(self._scope.orders.of(node))
        if form.axes is not None:
            slots = _slots(form)
            named = [slot for slot in slots if slot != (ELLIPSIS,)]
            if declared.broadcast and rank < len(named):
                return named[len(named) - rank :]
            return slots[1:] if form.first_axis_optional and rank < len(slots) else slots
        # It broadcasts, so its axes line up by name, unless they tell what no other input's do.
        moved = dict(declared.moved)
        names = [moved.get(a, a) for a in self._op.frame if a not in self._op.new_axes]
        if all(name == ELLIPSIS or self.matched(name) for name in names):
            return [(ELLIPSIS,)] * (node.varies == Varies.PER_ELEMENT)
        return [(name,) for name in names]

    def _choose_axes(self) -> None:
        op, slices = self._op, self._op.new_axes
        shown = {name: result for result in self._results[::-1] for name in result}
        for run in op.joined:
            if any(len({*run} & {*result}) > 1 for result in self._results):
                shown = {name: result for name, result in shown.items() if name not in run}
        names = [name for name in op.frame if name != ELLIPSIS and not name.startswith(":")]
        self.share(names, shown, slices)
        shown |= {slices[name]: result for name, result in shown.items() if slices.get(name)}
        for name in (name for name in names if name not in self.axes):
            if slices.get(name):
                self.make(name, self._family(self.axes[slices[name]][0]))
            elif name in shown:
                self.export(name, shown[name], self._replaced_by(name), name)
            else:
                self.hide(name)

    def _replaced_by(self, name: str) -> list[str]:
        """The arguments' axes from which an axis has its length, and beside which it never lies."""
        op = self._op
        read = {a for axis, length, _ in op.derived if axis == name for a in read_by(length)}
        along = [node for node in topological(self._variant.outputs) if node.op != "scan"]
        along = [node for node in along if node.op != "custom" and not lacks(name, node)]
        beside = {op.new_axes.get(a) or a for a in op.frame if not all(lacks(a, n) for n in along)}
        found = [self.axes[a][0] for a in op.frame if a in read - beside and self.matched(a)]
        for axis in found:
            self._owners.pop(self._family(axis), None)
        return [*self.joined(name), *found]

    def require_lengths(self, copy: Callable[[list[Node]], list[Node]]) -> None:
        op = self._op
        fixed = [(a, n, f"the axis {a}") for a, n in op.lengths.items() if a not in op.new_axes]
        for number, (axis, length, text) in enumerate((*op.derived, *fixed)):
            self.require(axis, copy([length])[0], text, number)

    def results(self, outputs: list[Node]) -> list[Node]:
        pairs = zip(outputs, self._results, strict=True)
        return [self.result(node, names, self._op.joined) for node, names in pairs]

    def updated(self, name: str, value: Node) -> Node:
        """The next value of an input, along its argument's own axes."""
        if name not in self._arguments:
            return value
        pairs = self._arguments[name].pairs
        moved = {slot: axis for slot, axis in pairs if self.mapped(slot) != (axis,)}
        for slot, axis in moved.items():
            value = indexing.load(value, unravelled(self._scope.position(axis), self.mapped(slot)))
        return value

    def drawn(self, axes: Frame | None) -> Frame:
        """The caller's axes for a draw's."""
        counted = (axis for axis in self._op.frame if axis not in self._op.new_axes)
        return (*self.batch, *self.mapped(counted if axes is None else axes))


def _slots(form: InputForm) -> list[Slot]:
    runs = {name: run for run in form.joined for name in run}
    return list(dict.fromkeys(runs.get(name, (name,)) for name in form.axes or ()))
