"""Works out the shape of every value of one step, before any array is read."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.frame import Frame
from opgen.runtime.planner import Shape
from opgen.runtime.record import Record, Variant
from opgen.runtime.recurrent import record
from opgen.runtime.recurrent.interpreter import extents_of, size_of


class Form(NamedTuple):
    """An array without its entries."""

    shape: Shape
    dtype: DType


class Misfit(ValueError):
    """The operands of `step` do not fit together."""

    def __init__(self, step: record.Step, reason: str) -> None:
        super().__init__(reason)
        self.step = step


def variant_of(region: Record, compute: DType) -> Variant:
    when = {"_bits": 8 * compute.itemsize}.items()
    return next(v for v in region.variants if any(served.items() <= when for served in v.when))


class Shapes:
    """A draw takes the shape of the first region that reads it."""

    def __init__(
        self,
        regions: Sequence[Record],
        steps: record.Steps,
        inputs: Mapping[str, Form],
        draws: Mapping[str, DType],
        params: Mapping[str, Any],
        compute: DType,
    ) -> None:
        self.forms = dict(inputs)
        self.scalars = dict(params)
        """The params, and the value of each `Size`."""
        self.frames: dict[str, Frame] = {}
        """For each output of a region, that region's frame."""
        self._draws, self._compute = draws, compute
        for step in (*steps.once, *steps.ahead, *steps.loop):
            try:
                if isinstance(step, record.Region):
                    self._region(step, regions[step.number])
                else:
                    self._structure(step)
            except (ValueError, ZeroDivisionError) as error:
                raise Misfit(step, str(error)) from None

    def __getitem__(self, name: str) -> Shape:
        return self.forms[name].shape

    def _region(self, step: record.Region, region: Record) -> None:
        names = dict(
            zip((given.name for given in region.signature.inputs), step.inputs, strict=True)
        )

        def frame_of(skipped: Collection[str]) -> Frame:
            arrays = {own: self.forms[name] for own, name in names.items() if name not in skipped}
            return Frame(region._replace(name=""), arrays, self.scalars)

        if new := [name for name in step.inputs if name not in self.forms]:
            shape = frame_of(new).shape
            self.forms |= {name: Form(shape, self._draws[name]) for name in new}
        frame = frame_of(())
        frame.place_outputs(variant_of(region, self._compute), keepdims=True)
        for name in step.outputs:
            self.forms[name] = Form(frame.places[name].shape, self._compute)
            self.frames[name] = frame

    def _structure(self, step: record.Step) -> None:
        if unknown := [name for name in step.inputs if name not in self.forms]:
            raise ValueError(f"the draw {unknown[0]} meets no array that would give it a shape")
        first, *others = (self[name] for name in step.inputs)
        if isinstance(step, record.Size):
            self.scalars[step.outputs[0]] = size_of(step, first, self.scalars)
            return
        if isinstance(step, record.Product):
            shapes = [_product_shape(first, other) for other in others]
        elif isinstance(step, record.Reshape):
            shapes = [np.broadcast_to(0, first).reshape(extents_of(step, self.scalars)).shape]
        else:
            shapes = [first[::-1]]
        for name, shape in zip(step.outputs, shapes, strict=True):
            self.forms[name] = Form(shape, self._compute)


def _product_shape(a: Shape, b: Shape) -> Shape:
    problem = ValueError(f"arrays of shapes {a} and {b} have no matrix product")
    if not a or not b or a[-1] != b[-2:][0]:
        raise problem
    try:
        stack = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise problem from None
    return (*stack, *a[-2:-1], *b[1:][-1:])
