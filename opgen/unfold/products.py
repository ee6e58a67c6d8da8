"""Names the axes of an op that has NumPy's `@`, `.T` or `reshape`, which depend on ranks."""

from __future__ import annotations

import contextlib
import itertools
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opgen.derive.frame import OutputShape
from opgen.derive.loops import view
from opgen.graph import indexing
from opgen.graph.axes import NO_AXES, Axes, common
from opgen.graph.custom import grad, seeded_parts
from opgen.graph.node import (
    REDUCTIONS,
    RUNNING,
    ZERO,
    Node,
    Varies,
    array,
    as_float,
    make,
    position,
    reduction,
    running,
)
from opgen.graph.products import STRUCTURAL
from opgen.graph.walk import rebuild, reduced_axes, result, rewritten, topological
from opgen.runtime import record
from opgen.spec import error_at
from opgen.spec.declaration import ELLIPSIS as DOTS
from opgen.spec.declaration import Declaration, InputForm, Variant
from opgen.unfold import lists
from opgen.unfold.shapes import (
    ELLIPSIS,
    UNIT,
    Form,
    NeedsMoreAxes,
    Shape,
    Shapes,
    must_be_whole,
    shapers_of,
)

_MOST_NAMED = 4
"""Of an input's last axes, in the usual ranks."""
_SHAPED = STRUCTURAL | REDUCTIONS | RUNNING | {"array", "size", "position", "length"}
_LETTERS = string.ascii_lowercase[8:]


class Named(NamedTuple):
    declaration: Declaration
    """It has a frame, and one variant."""
    lineup: record.Lineup
    """It still lacks its reshapes."""
    reshapes: list[tuple[tuple[str, ...], list[tuple[str, Node]]]]
    """For each, its operand's axes, and then each new axis with its length."""


def with_named_axes(
    op: Declaration, variant: Variant, carry: Mapping[str, str], pattern: record.Pattern | None
) -> Named | None:
    """For the arrays of `pattern`, or else for matrices and for rows with any leading axes."""
    variant = _with_own_leaves(variant)
    inputs = {i.name: variant.leaves[i.name] for i in op.inputs if i.name in variant.leaves}
    if pattern is not None:
        marks = dict(pattern.shapes)
        forms = {x: tuple(UNIT if n == 1 else 1 for n in marks[name]) for name, x in inputs.items()}
        return _Naming(op, variant, carry, forms, dict(pattern.params), pattern.ones).named()
    params = {param.name: param.default for param in op.params if param.type == "axis"}
    whole = must_be_whole(topological([*variant.outputs, *variant.updates.values()]), params)
    for count in range(1, _MOST_NAMED + 1):
        rows, matrix = (ELLIPSIS, *[1] * count), (1,) * max(count, 2)
        forms = {leaf: matrix if leaf in whole else rows for leaf in inputs.values()}
        forms |= {leaf: (*form[:-1], UNIT) for leaf, form in forms.items() if -1 in leaf.collapsed}
        with contextlib.suppress(NeedsMoreAxes, ValueError):
            return _Naming(op, variant, carry, forms, params, None).named()
    return None


def dropped_by(output: Node) -> Axes:
    """The reduced axes along which an output no longer varies."""
    stops = {node: array("") for node in topological([output]) if node.op in STRUCTURAL}
    return common(output.collapsed, reduced_axes(rewritten([output], replacements=stops)[output]))


def _with_own_leaves(variant: Variant) -> Variant:
    """Each use of a position or of a cotangent becomes a node of its own, as shapes may differ."""
    order = topological(lists.roots_of(variant))
    values = {(n.args[1], n.attr): n.args[0] for n in order if n.op == "result"}
    new: dict[Node, Node] = {}

    def placed(root: Node) -> Node:
        def is_edge(node: Node) -> bool:
            return node.op in STRUCTURAL

        region = [n for n in topological([root], is_edge) if n.op in ("position", "length")]
        own = {
            n: make("floating", (), (n, root), n.kind, varies=n.varies, collapsed=n.collapsed)
            for n in region
        }
        return rewritten([root], replacements=own, stop=is_edge)[root]

    def seeded(rule: Node, custom: Node) -> Node:
        parts = seeded_parts(rule)
        shapers = {
            n: shapers_of(values.get((custom, n.attr), ZERO), custom)
            for n in parts
            if n.op == "grad"
        }
        own = {n: make("cotangent", (*map(converted, of),), n.attr) for n, of in shapers.items()}
        for node in (node for node in topological([rule]) if node in parts and node not in own):
            own[node] = renewed(node, [own[a] if a in own else converted(a) for a in node.args])
        return own[rule] if rule in own else converted(rule)

    def renewed(node: Node, args: list[Node]) -> Node:
        return rebuild(node, list(map(placed, args)) if node.op in STRUCTURAL else args)

    def converted(root: Node) -> Node:
        for node in topological([root], lambda node: node in new or node.op == "custom"):
            if node not in new and node.op == "custom":
                new[node] = rebuild(node, [seeded(arg, node) for arg in node.args])
            elif node not in new:
                new[node] = renewed(node, [new[arg] for arg in node.args])
        return new[root]

    found = lists.mapped(variant, converted)
    updates = {name: placed(node) for name, node in found.updates.items()}
    return replace(found, outputs=tuple(map(placed, found.outputs)), updates=updates)


class _Naming:
    def __init__(
        self,
        op: Declaration,
        variant: Variant,
        carry: Mapping[str, str],
        forms: Mapping[Node, Form],
        params: Mapping[str, Any],
        ones: Iterable[tuple[int, int]] | None,
    ) -> None:
        """`ones` are a pattern's, or None for the usual ranks."""
        self._ones = ones
        self._op, self._variant, self._params, self._given = op, variant, params, forms
        names = [output.name for output in op.outputs]
        self._states = {variant.leaves[s]: names.index(following) for s, following in carry.items()}
        self._draws = [draw.name for draw in op.draws if draw.name in variant.leaves]
        self._roots = [*forms, *variant.outputs, *variant.updates.values()]
        self._shapes = self._settled(dict(forms), ones or ())
        self._new: dict[Node, Node] = {}

    def _settled(self, forms: dict[Node, Form], ones: Iterable[tuple[int, int]]) -> Shapes:
        """A state takes the shape that a step gives it, and a draw that of what it meets."""
        variant, loose = self._variant, dict[Node, Form]()
        for _ in range(2 * len(self._states) + 2):
            shapes = self._shapes = Shapes(
                self._roots, forms | loose, self._draws, self._params, ones
            )
            for root in (*variant.outputs, *variant.updates.values()):
                shapes.whole(root)
            if shapes.floating:
                loose |= self._checked(shapes.floating)
                continue
            following = {state: self._next(state).form for state in self._states}
            if following.items() <= forms.items():
                return shapes
            for state, form in following.items():
                pairs = zip(forms[state][::-1], form[::-1], strict=False)
                if len(form) < len(forms[state]) or (1, UNIT) in pairs:
                    raise ValueError(f"a step leaves {state.attr.name} with fewer entries")
            forms, loose = forms | following, {}
        raise ValueError("each step gives the states more axes")

    def _checked(self, floating: dict[Node, Form]) -> dict[Node, Form]:
        for leaf, form in floating.items():
            if not form and self._ones is None:
                what = f"`{leaf.attr.name}`" if leaf.op == "array" else "a position"
                message = f"{what} in `{self._op.name}` meets no input, so it has no shape"
                raise error_at(self._op.position, message)
        return floating

    def _dropped(self, index: int) -> list[int]:
        """A state keeps its axes if its first value has them all."""
        output = self._variant.outputs[index]
        shape = self._shapes.of[output]
        places = self._shapes.places(dropped_by(output), shape) if shape.axes else []
        forms = [self._given[state] for state, own in self._states.items() if own == index]
        if places and any(ELLIPSIS in form for form in forms):
            raise NeedsMoreAxes
        is_kept = len(shape.axes) in map(len, forms)
        return [place for place in places if shape.axes[place] == UNIT and not is_kept]

    def _next(self, state: Node) -> Shape:
        index = self._states[state]
        axes, gone = self._shapes.of[self._variant.outputs[index]].axes, self._dropped(index)
        return Shape(tuple(axis for place, axis in enumerate(axes) if place not in gone))

    def named(self) -> Named:
        shapes, variant, op = self._shapes, self._variant, self._op
        pairs = (node.args for node, axis in variant.counted if axis is None)
        if any(len({*map(shapes.rank, pair)}) > 1 for pair in pairs):
            raise ValueError("values that drop an axis differ in rank; give them `keepdims=True`")
        arrays = {leaf.attr.name: shapes.of[leaf].axes for leaf in self._given}
        for name, node in variant.updates.items():
            shapes.met([shapes.whole(variant.leaves[name]), shapes.of[node]])
        for state in self._states:
            own, form = shapes.of[state].axes, self._given[state]
            shapes.fit(state, 0, self._next(state).axes, own)
            first = zip(own[len(own) - len(form) :], form, strict=False)
            arrays[state.attr.name] = tuple(UNIT if mark == UNIT else a for a, mark in first)
        shapes.link()
        self._name_axes()
        for node in shapes.order:
            self._new[node] = self._converted(node, [self._new[arg] for arg in node.args])
        outputs = [self._whole(output) for output in variant.outputs]
        forms = {name: self._names(axes) for name, axes in arrays.items()}
        for name in (name for name in self._draws if variant.leaves[name] in shapes.of):
            forms[name] = self._names(shapes.of[variant.leaves[name]].axes)
        for index, (output, node) in enumerate(zip(op.outputs, variant.outputs, strict=True)):
            axes, gone = list(shapes.of[node].axes), self._dropped(index)
            for state in [state for state, own in self._states.items() if own == index][:1]:
                wanted = shapes.wanted[state, 0]
                outputs[index] = self._viewed(outputs[index], self._next(state).axes, wanted)
                axes, gone = list(wanted), []
            names = enumerate(self._names(axes))
            forms[output.name] = tuple(record.DROPPED if n in gone else a for n, a in names)
        return Named(self._declaration(outputs, forms), self._lineup(forms), self._reshapes())

    def _name_axes(self) -> None:
        """Those that computed values have further to the front come first in the frame."""
        shapes, depths = self._shapes, dict[int, int]()
        for node in shapes.order:
            for depth, axis in enumerate(
                (*shapes.of[node].axes, shapes.summed.get(node, UNIT))[::-1]
            ):
                counts, axis = node.op not in ("array", "transpose"), shapes.axes.leader(axis)
                depths[axis] = max(depths.get(axis, 0), depth * counts, 1)
        own = sorted((axis for axis in depths if axis > 0), key=lambda axis: -depths[axis])
        letters = (f"{letter}'{n or ''}" for n in itertools.count() for letter in _LETTERS)
        self._name = dict(zip(own, letters, strict=False))
        self._frame = (*[DOTS] * (ELLIPSIS in depths), *self._name.values())
        self._name |= {ELLIPSIS: DOTS, UNIT: record.UNIT}

    def _names(self, axes: Iterable[int]) -> tuple[str, ...]:
        return tuple(self._name[self._shapes.axes.leader(axis)] for axis in axes)

    def _set(self, axes: Iterable[int]) -> Axes:
        return frozenset(self._names(axes)) - {record.UNIT}

    def _lacking(self, axes: Iterable[int]) -> Axes:
        return frozenset(self._frame) - self._set(axes)

    def _whole(self, node: Node) -> Node:
        lacking = self._lacking(self._shapes.of[node].axes)
        return indexing.spread(as_float(self._new[node]), lacking)

    def _viewed(self, value: Node, own: Sequence[int], wanted: Sequence[int]) -> Node:
        pairs = zip(self._names(own), self._names(wanted), strict=True)
        moved = {a: b for a, b in pairs if a not in (b, record.UNIT)}
        return view(value, list(moved), list(moved.values())) if moved else value

    def _operand(self, node: Node, number: int) -> Node:
        operand, shapes = node.args[number], self._shapes
        return self._viewed(
            self._whole(operand), shapes.of[operand].axes, shapes.wanted[node, number]
        )

    def _along(self, axes: Axes, shape: Shape) -> Axes:
        return self._set(shape.axes[place] for place in self._shapes.places(axes, shape))

    def _converted(self, node: Node, args: list[Node]) -> Node:
        shapes, shape = self._shapes, self._shapes.of[node]
        lacking = self._lacking(shape.axes)
        match node.op:
            case "array":
                return array(node.attr.name, node.kind, lacking)
            case "floating":
                written = node.attr[0]
                is_length = written.op == "length"
                axes = self._along(written.attr if is_length else written.attr[0], shape)
                if is_length:
                    return indexing.length(axes)
                return position(axes, frozenset(self._frame) - axes) if axes else ZERO
            case "cotangent":
                return cotangent(node.attr, lacking)
            case "result":
                return result(
                    self._whole(node.args[0]), args[1], node.attr, make("axes", attr=lacking)
                )
            case "size":
                return indexing.length(self._along(node.attr, shapes.of[node.args[0]]))
            case "transpose":
                return self._operand(node, 0)
            case "reshape":
                source, target = (
                    tuple(name for name in self._names(shapes.of[n].axes) if name != record.UNIT)
                    for n in (node.args[0], node)
                )
                return view(self._whole(node.args[0]), source, target)
            case "matmul":
                summed = self._set([shapes.summed[node]])
                terms = indexing.spread(
                    self._operand(node, 0) * self._operand(node, 1), lacking - summed
                )
                return reduction("sum", terms, summed) if summed else terms
        if node not in shapes.operands:
            return rebuild(node, args)
        own = shapes.operands[node]
        axes, terms = self._along(node.attr, own), indexing.spread(args[0], self._lacking(own.axes))
        if not axes:
            return as_float(terms)
        if node.op in RUNNING:
            return running(node.op, axes, terms)
        return reduction(node.op, terms, axes, *args[1:])

    def _declaration(
        self, outputs: list[Node], forms: Mapping[str, tuple[str, ...]]
    ) -> Declaration:
        def new(node: Node) -> Node | None:
            """A condition of the domain may be no part of the formula."""
            parts = topological([node], self._new.__contains__)
            if any(n.op in _SHAPED and n not in self._new for n in parts):
                return None
            return rewritten([node], replacements=self._new)[node]

        def named(name: str) -> tuple[str, ...]:
            return tuple(axis for axis in forms.get(name, ()) if axis in self._frame)

        results = [
            OutputShape(frozenset(self._frame) - {*named(each.name)}, NO_AXES, frozenset(), None)
            for each in self._op.outputs
        ]
        variant = replace(
            lists.mapped(self._variant, new),
            outputs=tuple(outputs),
            counted=(),
            shapes=tuple(results),
        )
        inputs = [
            replace(given, forms=tuple(InputForm(f.kind, named(given.name)) for f in given.forms))
            for given in self._op.inputs
        ]
        return replace(self._op, inputs=tuple(inputs), variants=(variant,), frame=self._frame)

    def _lineup(self, forms: dict[str, tuple[str, ...]]) -> record.Lineup:
        shapes, states = self._shapes, {state.attr.name for state in self._states}
        leaders = {shapes.lengths.leader(axis): name for axis, name in reversed(self._name.items())}
        equal = {name: leaders[shapes.lengths.leader(axis)] for axis, name in self._name.items()}
        nexts = [shapes.of[self._variant.outputs[index]] for index in self._states.values()]
        # A state has its whole shape at every step, once its first value or a step gives it that.
        fills = [pair for pair in shapes.fills if states.isdisjoint(pair[1])]
        fills += [pair for shape in nexts for pair in zip(*shape, strict=True) if pair[0] != UNIT]
        listed = ((self._names([axis])[0], tuple(sorted(names))) for axis, names in fills)
        return record.Lineup(
            dict(self._variant.when),
            self._frame,
            forms,
            {name: leader for name, leader in equal.items() if name != leader},
            tuple(dict.fromkeys(pair for pair in listed if pair[1] and "" not in pair[1])),
            dict(self._params),
            is_usual=self._ones is None,
        )

    def _reshapes(self) -> list[tuple[tuple[str, ...], list[tuple[str, Node]]]]:
        found = []
        for node in self._shapes.reshapes:
            source, target = (self._names(self._shapes.of[n].axes) for n in (node.args[0], node))
            extents = map(self._new.__getitem__, node.args[1:])
            found.append((source, list(zip(target, extents, strict=True))))
        return found


def cotangent(index: int, lacking: Axes) -> Node:
    """`grad` varies along the whole frame, which here has other values' axes too."""
    return make("spread", (grad(index),), lacking, varies=Varies.PER_ELEMENT, collapsed=lacking)
