"""The arguments of a call that are not arrays, for each variant of an op."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import mpmath
import numpy as np

from opgen.graph.axes import Axes
from opgen.graph.node import REDUCTIONS, Node
from opgen.graph.walk import topological
from opgen.runtime.axis_sets import AxisSets
from opgen.spec.declaration import ELLIPSIS, TRAIN, Declaration, Draw, InputForm, Variant, arrays_of
from opgen.testing.frames import BadAxes, Frame, Shape, dropped_axes, row_dependent
from opgen.testing.labels import name_of
from opgen.testing.points import Generator, Search, moderate, seeded
from opgen.testing.tape import Tape
from opgen.testing.unroll import Formula, Unroller

_MOST_SPARE_AXES = 8
# This shape fits every frame of two or more axes.
_TRIED = {"dtype": "float32", "shape": (-1, 1)}


@dataclass(frozen=True, eq=False)
class Setting:
    declaration: Declaration
    variant: Variant
    params: Mapping[str, Any]
    aligned_rank: int = 1
    """How many axes an input has where `axes` leaves that to the caller."""

    @property
    def key(self) -> str:
        """Tells apart the settings of one variant."""
        return repr((self.params, self.aligned_rank))

    @property
    def cell(self) -> Setting:
        """That of one step, in a scan."""
        return self

    @property
    def steps(self) -> Formula | None:
        """See `Problem.steps`."""
        return None

    @property
    def train(self) -> bool:
        return bool(self.variant.when.get(TRAIN, True))

    @property
    def arrays(self) -> dict[str, Node]:
        """The leaves of the inputs that are given, and of the draws."""
        return {name: leaf for name, leaf in self.variant.leaves.items() if leaf.op == "array"}

    @property
    def numbers(self) -> dict[str, Any]:
        leaves = self.variant.leaves.items()
        return {name: self.params[name] for name, leaf in leaves if leaf.op == "param"}

    @functools.cached_property
    def moving(self) -> tuple[str, ...]:
        """The inputs that get a gradient."""
        floats = [label for label, leaf in self.arrays.items() if leaf.kind == "float"]
        inputs = (x.name for x in self.declaration.inputs if not x.const)
        return tuple(label for name in inputs for label in floats if name_of(label) == name)

    @property
    def updated(self) -> list[str]:
        """The labels of the arrays that a call changes."""
        return list(self.variant.updates)

    @property
    def outputs(self) -> list[str]:
        """A label for each array that a call returns."""
        return [output.name for output in self.declaration.outputs]

    @property
    def draws(self) -> list[Draw]:
        return [draw for draw in self.declaration.draws if draw.name in self.variant.leaves]

    @property
    def reads_draws(self) -> bool:
        return any(self.variant.leaves[draw.name] in self.nodes for draw in self.draws)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return topological(self.variant.outputs)

    @property
    def reductions(self) -> list[Node]:
        return [node for node in self.nodes if node.op in REDUCTIONS]

    @functools.cached_property
    def is_elementwise(self) -> bool:
        declaration = self.declaration
        has_lengths = declaration.joined or declaration.lengths or declaration.derived
        roots = [*self.variant.outputs, *self.variant.domain]
        return not (has_lengths or declaration.leaves_frame or row_dependent(roots))

    def _form(self, name: str) -> InputForm | None:
        """How an array is declared. None for a draw."""
        forms = (
            form for x in arrays_of(self.declaration.inputs) if x.name == name for form in x.forms
        )
        return next((form for form in forms if form.kind == self.arrays[name].kind), None)

    def joined_in(self, name: str) -> tuple[tuple[str, ...], ...] | None:
        """The runs of axes that an input has as one."""
        return form.joined if (form := self._form(name)) else None

    @functools.cached_property
    def lengths(self) -> dict[str, int]:
        tape, lengths = Tape(64), self.declaration.lengths
        slots = Unroller(tape, Frame(), self.numbers).unroll(*lengths.values())
        return {axis: int(tape.values[int(s)]) for axis, s in zip(lengths, slots, strict=True)}

    @property
    def ordered_axes(self) -> list[Axes]:
        """The axes along which the order of the entries matters."""
        found = [node.attr[0] for node in self.nodes if node.op == "position"]
        return found + [n.attr for n in self.nodes if n.op == "cumsum"] + self.subscripted_axes

    @functools.cached_property
    def subscripted_axes(self) -> list[Axes]:
        """Those that subscripts read, that recurrences run along, or that lengths tie together."""
        derived = self.declaration.derived
        nodes = topological([*self.variant.outputs, *self.variant.updates.values()])
        found = [n.attr for n in nodes if n.op == "load" or n in self.variant.subscripts]
        found += [node.attr.axes for node in nodes if node.op == "scan"]
        found += [node.attr[0] for node in nodes if node.op == "position" and self.variant.axes]
        found += [n.attr for n in topological(n for _, n, _ in derived) if n.op == "length"]
        return found + [frozenset([axis]) for axis, _, _ in derived]

    def exact_axes(self, frame: Frame) -> dict[int, int | None]:
        """The axes whose entries cannot stand for several, each with its length if fixed."""
        positions = self.ordered_axes
        found: dict[int, int | None] = {a: None for axes in positions for a in frame.resolve(axes)}
        return found | {frame.names[axis][0]: length for axis, length in self.lengths.items()}

    def named_axes(self, name: str) -> tuple[str, ...] | None:
        return form.axes if (form := self._form(name)) else None

    def axes_of(self, name: str, frame: Frame) -> tuple[int, ...]:
        """The frame axes that an array has, in its own order."""
        drawn = (draw.axes for draw in self.draws if draw.name == name)
        if (named := next(drawn, self.named_axes(name))) is not None:
            # A set or a param stands for the slices of its axes too, but no array lies along those.
            is_named = {*named} <= {*self.declaration.frame}
            return tuple(a for a in frame.ordered(named) if is_named or a in frame.counted)
        pairs = (
            pair for x in arrays_of(self.declaration.inputs) if x.name == name for pair in x.moved
        )
        moved = {frame.names[name][0]: frame.names[to][0] for name, to in pairs}
        return tuple(moved.get(axis, axis) for axis in frame.counted)

    def runs_of(self, name: str, frame: Frame) -> list[Shape]:
        """The same, grouped by the axes that a caller sees."""
        return frame.runs(self.axes_of(name, frame), self.joined_in(name))

    def output_axes(self, index: int, frame: Frame, keepdims: bool = False) -> tuple[int, ...]:
        node, named = self.variant.outputs[index], self.variant.axes.get(index)
        lacking = frame.resolve(dropped_axes(node) if named is None else node.collapsed)
        axes = range(frame.rank) if named is None else frame.ordered(named)
        return tuple(a for a in axes if keepdims or a in frame.kept or a not in lacking)

    @property
    def takes_keepdims(self) -> bool:
        """Whether `keepdims` would change an output."""
        if not self.variant.axes:
            return any(map(self.declaration.removes_axes, map(dropped_axes, self.variant.outputs)))
        frame = self.frame((1,) * self.least_rank)
        axes = functools.partial(self.output_axes, frame=frame)
        return any(axes(index) != axes(index, keepdims=True) for index in self.variant.axes)

    @property
    def axis_params(self) -> dict[str, Any]:
        return {p.name: self.params[p.name] for p in self.declaration.params if p.type == "axis"}

    @property
    def has_free_rank(self) -> bool:
        return not self.declaration.frame or ELLIPSIS in self.declaration.frame

    @functools.cached_property
    def least_rank(self) -> int:
        least = self._least_written_rank()
        for rank in range(least, least + _MOST_SPARE_AXES if self.has_free_rank else least):
            with contextlib.suppress(BadAxes):
                return self.frame((1,) * rank).rank
        return least

    def _least_written_rank(self) -> int:
        named = sum(name != ELLIPSIS and name[0] != ":" for name in self.declaration.frame)
        nodes = topological([*self.variant.outputs, *self.variant.domain])
        written = [axis for n in nodes if n.op in (*REDUCTIONS, "size") for axis in n.attr]
        written += [axis for axes in self.ordered_axes for axis in axes]
        given = [axis for value in self.axis_params.values() for axis in np.atleast_1d(value)]
        numbers = [
            axis for axis in written + given if axis is not None and not isinstance(axis, str)
        ]
        needed = [int(max(axis + 1, -axis)) + len(self.declaration.new_axes) for axis in numbers]
        return max([named, *needed]) if self.has_free_rank else named

    def frame(self, shape: Shape) -> Frame:
        declaration = self.declaration
        frame = Frame.of(
            declaration.frame, shape, self.axis_params, declaration.joined, declaration.new_axes
        )
        shapes = dict.fromkeys(self.arrays, (1,) * self.aligned_rank)
        counted = tuple(shape[axis] for axis in frame.counted)
        try:
            sets = AxisSets(declaration.name, declaration.axis_sets, counted, shapes, self.params)
        except (TypeError, ValueError) as error:
            raise BadAxes(error) from None
        names = {name: frame.ordered(axes) for name, axes in sets.named.items()}
        kept = frozenset(frame.ordered(sets.kept))
        return replace(frame, names={**frame.names, **names}, kept=kept)

    def distribution(self, draw: Draw) -> list[float]:
        """A draw's p, shift and scale."""
        tape = Tape(64)
        with mpmath.workprec(128):
            slots = Unroller(tape, Frame(), self.numbers).unroll(draw.p, draw.shift, draw.scale)
        return [float(tape.values[int(slot)]) for slot in slots]

    def search(self, dtype: np.dtype[Any]) -> Search:
        cell, variant = self.cell, self.variant
        special = {draw.name: self._sampler(draw) for draw in self.draws}
        return Search(cell.arrays, self.numbers, variant.domain, variant.outputs, dtype, special)

    def _sampler(self, draw: Draw) -> Callable[[Generator], Any]:
        p, shift, scale = self.distribution(draw)

        def sample(rng: Generator) -> Any:
            # Both outcomes are wanted, however rare one is, unless it is impossible.
            if draw.distribution == "bernoulli":
                base = rng.random() < (0.5 if 0 < p < 1 else p)
                return base if draw.kind == "bool" else shift + scale * base
            return shift + scale * getattr(rng, draw.distribution)()

        return sample


def distinct_variants(declaration: Declaration, *, full: bool = True) -> list[list[Variant]]:
    """The variants, grouped by their formulas.

    Of those that the module does not hold, `full` takes each that changes one option alone.
    """
    usual = declaration.variants[0].when.items()
    groups: dict[object, list[Variant]] = {}
    for variant in declaration.variants:
        if not (declaration.holds(variant) or (full and len(variant.when.items() - usual) == 1)):
            continue
        # What a cell updates, its later steps read.
        updates = tuple(variant.updates.values()) if declaration.scan else ()
        key = (variant.outputs, tuple(variant.leaves.values()), variant.domain, updates)
        groups.setdefault(key, []).append(variant)
    return list(groups.values())


def settings_of(declaration: Declaration, variant: Variant) -> list[Setting]:
    """A setting with the default params, where there are any; then one with other values."""
    base: dict[str, Any] = {}
    for param in declaration.params:
        if param.type == "axis":
            base[param.name] = -1 if param.required else param.default
        elif param.type in _TRIED:
            base[param.name] = _TRIED[param.type]
        elif param.name not in variant.leaves:
            base[param.name] = None if param.type in ("float", "int") else variant.when[param.name]
    numeric = [param for param in declaration.params if param.name in variant.leaves]
    defaults = {p.name: p.default for p in numeric if not p.required and p.default is not None}
    leaves = {p.name: variant.leaves[p.name] for p in numeric}
    known = set(leaves.values())
    conditions = [
        condition
        for condition in (*(p.range for p in numeric if p.range is not None), *variant.domain)
        if all(n in known for n in topological([condition]) if n.op in ("array", "param"))
    ]

    def near(name: str) -> Callable[[Generator], Any]:
        if leaves[name].kind == "int":
            # A window or a stride shows only where it is shorter than its axis.
            start = defaults.get(name, 1)
            start = 1 if variant.axes and start > 3 else start
            return lambda rng: start + int(rng.integers(1, 3))
        return lambda rng: (defaults.get(name) or 1) * rng.uniform(0.6, 1.4)

    found: list[Setting] = []
    rng, single = seeded(declaration.name, "params"), np.dtype(np.float32)
    for fixed in (defaults, {}) if defaults else ({},):
        free = {name: leaf for name, leaf in leaves.items() if name not in fixed}
        likely = Search(free, fixed, conditions, (), single, {name: near(name) for name in free})
        anywhere = Search(free, fixed, conditions, (), single)
        for search in (likely, anywhere, anywhere, anywhere):
            numbers = search.sample(rng, moderate)
            if numbers is not None:
                setting = Setting(declaration, variant, base | numbers)
                if not free or setting.search(single).anchor is not None:
                    found.append(setting)
                    break
    return found
