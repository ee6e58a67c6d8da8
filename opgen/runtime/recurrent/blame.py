"""Finds which weight has the wrong shape, and the shape that it should have.

A product ties its operands' extents together, and so does a region. Those of the other arguments,
such as the inputs and the states, are taken to be right, and the weights' follow from them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from opgen.runtime.planner import Shape
from opgen.runtime.record import Record
from opgen.runtime.recurrent import record

_Extent = tuple[str, int]
"""A value, and an axis counted from the back."""


class _Ties:
    def __init__(self) -> None:
        self._leaders: dict[_Extent, _Extent] = {}

    def leader(self, extent: _Extent) -> _Extent:
        while (above := self._leaders.get(extent, extent)) != extent:
            self._leaders[extent] = self._leaders.get(above, above)
            extent = above
        return extent

    def tie(self, a: _Extent, b: _Extent) -> None:
        self._leaders[self.leader(a)] = self.leader(b)


def _all(steps: record.Steps) -> tuple[record.Step, ...]:
    return (*steps.once, *steps.ahead, *steps.loop)


def matrices_of(steps: record.Steps, first_operand: int = 1) -> set[str]:
    """The values on the right of a product, or on either side, and their transposes."""
    found: set[str] = set()
    for step in reversed(_all(steps)):
        if isinstance(step, record.Product):
            found.update(step.inputs[first_operand:])
        elif isinstance(step, record.Transpose) and step.outputs[0] in found:
            found.update(step.inputs)
    return found


def misshapen(
    regions: Sequence[Record],
    steps: record.Steps,
    shapes: Mapping[str, Shape],
    weights: Collection[str],
    carry: Mapping[str, int],
) -> dict[str, Shape]:
    """The `weights` whose shape is not the expected one, with that. Others are vectors."""
    ties, matrices = _Ties(), matrices_of(steps, 0)
    # What goes into a matrix, as a gain goes into a normalised weight, may have any shape.
    for step in reversed(steps.once):
        if isinstance(step, record.Region) and matrices.intersection(step.outputs):
            weights = [name for name in weights if name not in step.inputs]
            shapes = {name: shape for name, shape in shapes.items() if name not in step.inputs}
            matrices.update(step.inputs)
    narrow = {n for n, shape in shapes.items() if "[" not in n and shape[-1:] in ((), (1,))}
    for step in _all(steps):
        first = step.inputs[0]
        if isinstance(step, record.Transpose):
            ties.tie((first, -1), (step.outputs[0], -2))
            ties.tie((first, -2), (step.outputs[0], -1))
        elif isinstance(step, record.Product):
            for right, output in zip(step.inputs[1:], step.outputs, strict=True):
                ties.tie((first, -1), (right, -2))
                ties.tie((right, -1), (output, -1))
        elif isinstance(step, record.Region):
            results = regions[step.number].variants[0].results
            narrow.update(n for n, r in zip(step.outputs, results, strict=False) if r.dropped)
            wide = [name for name in (*step.inputs, *step.outputs) if name not in narrow]
            for name in wide:
                ties.tie((name, -1), (wide[0], -1))
    for state, following in carry.items():
        if steps.outputs[following].value not in narrow:
            ties.tie((state, -1), (steps.outputs[following].value, -1))

    known: dict[_Extent, int] = {}
    for name in sorted(shapes, key=lambda name: name in weights):
        if shapes[name] and name not in weights:
            known.setdefault(ties.leader((name, -1)), shapes[name][-1])
    found = {}
    for name in weights:
        actual = shapes[name]
        if name in narrow and name not in matrices:
            continue
        expected = tuple(
            known.setdefault(ties.leader((name, axis)), ((1, 1) + actual)[axis])
            for axis in ((-2, -1) if name in matrices else (-1,))
        )
        if expected != actual:
            found[name] = expected
    return found


def arguments_behind(steps: record.Steps, names: Collection[str]) -> set[str]:
    """The values that `names` are computed from, up to the nearest products."""
    behind, products = set(names), set[str]()
    for step in reversed(_all(steps)):
        if behind.intersection(step.outputs):
            (products if isinstance(step, record.Product) else behind).update(step.inputs)
        elif isinstance(step, record.Transpose) and products.intersection(step.outputs):
            products.update(step.inputs)
    return behind | products
