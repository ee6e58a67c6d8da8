"""The arguments of a call that are not arrays, for each variant of an op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np

from opgen.graph.node import REDUCTIONS, Node
from opgen.graph.walk import topological
from opgen.spec.declaration import ELLIPSIS, TRAIN, Declaration, Draw, Variant
from opgen.testing.frames import Frame, Shape
from opgen.testing.points import Generator, Search, moderate, row_dependent, seeded
from opgen.testing.tape import Tape
from opgen.testing.unroll import Unroller


@dataclass(frozen=True, eq=False)
class Setting:
    declaration: Declaration
    variant: Variant
    params: Mapping[str, Any]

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

    @property
    def moving(self) -> tuple[str, ...]:
        """The inputs that get a gradient."""
        floats = {name for name, leaf in self.arrays.items() if leaf.kind == "float"}
        return tuple(x.name for x in self.declaration.inputs if x.name in floats and not x.const)

    @property
    def draws(self) -> list[Draw]:
        return [draw for draw in self.declaration.draws if draw.name in self.variant.leaves]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return topological(self.variant.outputs)

    @property
    def reductions(self) -> list[Node]:
        return [node for node in self.nodes if node.op in REDUCTIONS]

    @functools.cached_property
    def is_elementwise(self) -> bool:
        return not row_dependent([*self.variant.outputs, *self.variant.domain])

    def named_axes(self, name: str) -> tuple[str, ...] | None:
        inputs = (x for x in self.declaration.inputs if x.name == name)
        forms = (form for x in inputs for form in x.forms if form.kind == self.arrays[name].kind)
        return next((form.axes for form in forms), None)

    def axes_of(self, name: str, frame: Frame) -> tuple[int, ...]:
        """The frame axes that an array has, in its own order."""
        named = self.named_axes(name)
        return tuple(range(frame.rank)) if named is None else frame.ordered(named)

    @property
    def axis_params(self) -> dict[str, Any]:
        return {p.name: self.params[p.name] for p in self.declaration.params if p.type == "axis"}

    @property
    def has_free_rank(self) -> bool:
        return not self.declaration.frame or ELLIPSIS in self.declaration.frame

    @property
    def least_rank(self) -> int:
        named = sum(name != ELLIPSIS for name in self.declaration.frame)
        nodes = topological([*self.variant.outputs, *self.variant.domain])
        written = [axis for n in nodes if n.op in (*REDUCTIONS, "size") for axis in n.attr]
        given = [axis for value in self.axis_params.values() for axis in np.atleast_1d(value)]
        numbers = [
            axis for axis in written + given if axis is not None and not isinstance(axis, str)
        ]
        needed = [int(max(axis + 1, -axis)) for axis in numbers]
        return max([named, *needed]) if self.has_free_rank else named

    def frame(self, shape: Shape) -> Frame:
        return Frame.of(self.declaration.frame, shape, self.axis_params)

    def distribution(self, draw: Draw) -> list[float]:
        """A draw's p, shift and scale."""
        tape = Tape(64)
        with mpmath.workprec(128):
            slots = Unroller(tape, Frame(), self.numbers).unroll(draw.p, draw.shift, draw.scale)
        return [float(tape.values[int(slot)]) for slot in slots]

    def search(self, dtype: np.dtype[Any]) -> Search:
        special = {draw.name: self._sampler(draw) for draw in self.draws}
        variant = self.variant
        return Search(self.arrays, self.numbers, variant.domain, variant.outputs, dtype, special)

    def _sampler(self, draw: Draw) -> Callable[[Generator], Any]:
        p, shift, scale = self.distribution(draw)

        def sample(rng: Generator) -> Any:
            # Both outcomes are wanted, however rare one is, unless it is impossible.
            if draw.distribution == "bernoulli":
                base = rng.random() < (0.5 if 0 < p < 1 else p)
                return base if draw.kind == "bool" else shift + scale * base
            return shift + scale * getattr(rng, draw.distribution)()

        return sample


def distinct_variants(declaration: Declaration) -> list[list[Variant]]:
    """The variants, grouped by their formulas."""
    groups: dict[object, list[Variant]] = {}
    for variant in declaration.variants:
        key = (variant.outputs, tuple(variant.leaves.values()), variant.domain)
        groups.setdefault(key, []).append(variant)
    return list(groups.values())


def settings_of(declaration: Declaration, variant: Variant) -> list[Setting]:
    """A setting with the default params, where there are any; then one with other values."""
    base: dict[str, Any] = {}
    for param in declaration.params:
        if param.type == "axis":
            base[param.name] = -1 if param.required else param.default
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
            return lambda rng: defaults.get(name, 1) + int(rng.integers(1, 3))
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
