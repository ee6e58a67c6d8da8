"""Writes the `scan` key as a recurrence: its cell's formula, in a frame that has a time axis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from opgen.derive.frame import WHOLE_FRAME, Framer, OutputShape
from opgen.derive.loops import Span, at_end, delay, view
from opgen.graph import indexing
from opgen.graph.axes import NO_AXES, Axes, union
from opgen.graph.indexing import Time
from opgen.graph.node import Node, apply, array, make
from opgen.graph.walk import topological, with_axes
from opgen.runtime.record import TIME
from opgen.spec.declaration import ELLIPSIS, Declaration, Scan, Variant
from opgen.unfold import layers, lists
from opgen.unfold.products import cotangent

_TIME = Time(frozenset([TIME]), False)


def outline(op: Declaration, cell: Declaration) -> Declaration:
    """The signature of one pass along the sequences. Its variants are still the cell's."""
    assert op.scan is not None
    return replace(
        cell,
        name=op.name,
        source=op.source,
        outputs=op.outputs,
        frame=(TIME, *(cell.frame or [ELLIPSIS])),
        new_axes={TIME: "", **cell.new_axes},
        derived=cell.derived + _renamed_states(cell, op.scan),
        stabilize=op.stabilize and cell.stabilize,
        scan=op.scan,
    )


def _renamings(cell: Declaration, variant: Variant, state: str, index: int) -> dict[str, str]:
    """With subscripts, a state's next value may have other names for its axes, or another order."""
    axes = next(given for given in cell.inputs if given.name == state).forms[0].axes or ()
    own = [a for a in variant.axes.get(index, ()) if a not in variant.outputs[index].collapsed]
    if len(own) != len(axes):
        return {}
    return {a: b for a, b in zip(own, axes, strict=True) if a != b}


def _renamed_states(cell: Declaration, scan: Scan) -> tuple[tuple[str, Node, str], ...]:
    names = [output.name for output in cell.outputs]
    return tuple(
        (target, indexing.length(frozenset([source])), f"the next {state}, along {target},")
        for state, following in scan.carry
        for source, target in _renamings(
            cell, cell.variants[0], state, names.index(following)
        ).items()
    )


def along_time(cell: Declaration, variant: Variant, scan: Scan) -> Variant:
    return _Timing(cell, variant, scan).variant()


class _Timing:
    def __init__(self, cell: Declaration, variant: Variant, scan: Scan) -> None:
        self._cell, self._variant, self._scan = cell, variant, scan
        self._timed = {
            *scan.over,
            *(draw.name for draw in cell.draws),
            *layers.masks_of(cell, scan),
        }
        names, framer = [output.name for output in cell.outputs], Framer(cell, variant)
        self._carry = {state: names.index(following) for state, following in scan.carry}
        self._emit = list(map(names.index, scan.emit))
        self._outputs = list(variant.outputs)
        self._shapes = [framer.output_shape(index) for index in range(len(names))]
        for state, index in self._carry.items():
            if moved := _renamings(cell, variant, state, index):
                shape = self._shapes[index]
                whole = indexing.spread(self._outputs[index], shape.dropped)
                self._outputs[index] = node = view(whole, tuple(moved), tuple(moved.values()))
                axes = tuple(moved.get(a, a) for a in shape.axes or () if a not in shape.dropped)
                self._shapes[index] = OutputShape(node.collapsed, NO_AXES, frozenset(), axes)
        # An input that the cell updates is one more state, through which no gradient passes.
        for name in (name for name in variant.updates if name not in self._timed):
            self._carry[name] = len(self._outputs)
            self._outputs.append(apply("stop_gradient", variant.updates[name]))
            self._shapes.append(
                OutputShape(variant.leaves[name].collapsed, NO_AXES, frozenset(), None)
            )

    def _own(self, axes: Axes) -> Axes:
        """All of the cell's axes are not all of the frame's."""
        return frozenset(self._cell.frame or [ELLIPSIS]) if None in axes else axes

    def _fixed(self, axes: Axes) -> Axes:
        return self._own(axes) | {TIME}

    def variant(self) -> Variant:
        lacking = {s: self._own(self._shapes[index].dropped) for s, index in self._carry.items()}
        before = {state: indexing.previous(f"of {state}", own) for state, own in lacking.items()}
        initial = [
            array(state, collapsed=self._fixed(self._variant.leaves[state].collapsed) | own)
            for state, own in lacking.items()
        ]
        inside = self._with_states(before)
        steps = [inside[self._outputs[index]] for index in self._carry.values()]
        whole = indexing.scan([*before.values(), *steps, *initial], _TIME)
        parts = [indexing.part(whole, number) for number in range(len(initial))]
        pairs = list(zip(parts, initial, strict=True))
        delayed = (delay(part, first, _TIME, part.collapsed) for part, first in pairs)
        earlier = dict(zip(before, delayed, strict=True))
        known = {
            self._outputs[i]: part for i, part in zip(self._carry.values(), parts, strict=True)
        }
        outside = self._with_states(earlier, known)
        again = self._with_states(earlier)
        found = lists.mapped(self._variant, outside.get)
        checked = lists.mapped(self._variant, again.get)
        ends = (at_end(part, first, _TIME, part.collapsed) for part, first in pairs)
        last, count = dict(zip(before, ends, strict=True)), len(self._scan.carry)
        shapes = [self._shape(index, _TIME.axes) for index in self._carry.values()]
        return replace(
            found,
            leaves={**found.leaves, **dict(zip(before, initial, strict=True))},
            outputs=(*[*last.values()][:count], *(outside[self._outputs[i]] for i in self._emit)),
            updates={name: last.get(name, value) for name, value in found.updates.items()},
            axes={},
            steps=checked.outputs,
            required=checked.required,
            subscripts=checked.subscripts,
            shapes=(*shapes[:count], *(self._shape(index, NO_AXES) for index in self._emit)),
            spans={
                f"of {state}": shape.span | {(WHOLE_FRAME, shape.narrowed | lacking[state])}
                for state, shape in zip(before, shapes, strict=True)
                if shape.narrowed
            },
        )

    def _with_states(
        self, states: Mapping[str, Node], known: Mapping[Node, Node] | None = None
    ) -> dict[Node, Node]:
        """Each node of the cell at every step. The `known` ones need not be computed again."""
        new: dict[Node, Node] = {}
        for node in topological([*self._outputs, *lists.roots_of(self._variant)]):
            args = [new[arg] for arg in node.args]
            if known and node in known and node.op != "array":
                new[node] = known[node]
            elif node.op == "array" and node.attr.name in states:
                new[node] = states[node.attr.name]
            elif node.op == "array":
                lacking = self._own if node.attr.name in self._timed else self._fixed
                new[node] = array(node.attr.name, node.kind, lacking(node.collapsed))
            elif node.op == "reduce":
                new[node] = view(args[0], *node.attr.renamed)
            elif node.op == "spread" and node.args[0].op == "grad":
                new[node] = cotangent(args[0].attr, node.attr)
            elif node.op == "axes":
                new[node] = make("axes", attr=self._own(node.attr))
            else:
                lacking = self._own if node.op == "previous" else self._fixed
                new[node] = with_axes(node, args, self._own, lacking)
        return new

    def _shape(self, index: int, without: Axes) -> OutputShape:
        dropped, narrowed, span, axes = self._shapes[index]
        dropped, narrowed = self._own(dropped) | without, self._own(narrowed)
        return OutputShape(dropped, narrowed, self._settled(span), axes)

    def _settled(self, span: Span) -> Span:
        """A state's shape is not that of its first value alone, but of all that goes into it."""
        found, pending = set[tuple[str, Axes]](), list(span)
        while pending:
            name, reduced = pending.pop()
            if (entry := (name, self._own(reduced))) not in found:
                found.add(entry)
                if name in self._carry:
                    shape = self._shapes[self._carry[name]]
                    own = shape.span if shape.narrowed else [(WHOLE_FRAME, shape.dropped)]
                    pending += [(other, union(reduced, axes)) for other, axes in own]
        return frozenset(found)
