"""The frame of an op with NumPy's `@`, `.T` or `reshape`, whose axes follow from ranks."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.frame import Frame, Place
from opgen.runtime.planner import Shape
from opgen.runtime.record import DROPPED, TIME, UNIT, Count, Lineup, Record, Result, Variant
from opgen.runtime.splitting import ELLIPSIS, Splitting


class Unusual(Exception):
    """These arrays may fit the formula, but not this lineup. `args` are extents that are 1."""


class LinedUp(Frame):
    def __init__(
        self, record: Record, arrays: Mapping[str, Any], params: Mapping[str, Any], lineup: Lineup
    ) -> None:
        self._lineup = lineup
        super().__init__(record, arrays, params)

    def fixed_inputs(self, variant: Variant) -> None:
        return None

    def _align(self, arrays: Mapping[str, Any]) -> None:
        lineup, shapes = self._lineup, {name: tuple(a.shape) for name, a in arrays.items()}
        # This checks named axes, though they play no part in lining arrays up.
        Splitting(self._record, arrays, self._params)
        if self._axis_params != lineup.params:
            raise Unusual
        extents = {name: self._extents(name, shape) for name, shape in shapes.items()}
        self._lengths = self._voted(extents)
        leading = self._leading_of(extents.values())
        for name in (*[TIME] * (self._record.signature.scan is not None), *lineup.frame):
            start, width = (
                sum(map(len, self._named.values())),
                len(leading) if name == ELLIPSIS else 1,
            )
            self._named[name] = tuple(range(start, start + width))
        self._leading_shape = leading
        for number, (source, targets) in enumerate(lineup.reshapes):
            self._reshape(number, source, targets)
        self.shape = self._shape()
        self._refuse_a_slip(shapes)
        for axis, names in lineup.fills:
            if not self._is_filled(axis, [extents[name] for name in names]):
                raise Unusual
        for name, own in extents.items():
            if any(a != ELLIPSIS and n != 1 and n != self._length(a) for a, n in own.items()):
                raise self._misfit(name, shapes)
        for name, own in extents.items():
            self.places[name] = self._input_place(name, own, shapes[name], arrays[name].dtype)

    def _extents(self, name: str, shape: Shape) -> dict[str, Any]:
        """Along each axis that the array has. Under `ELLIPSIS` there is a shape."""
        axes = self._lineup.arrays[name]
        own = [axis for axis in axes if axis != ELLIPSIS]
        extra, pairs = (
            max(len(shape) - len(own), 0),
            list(zip(own[::-1], shape[::-1], strict=False)),
        )
        if (extra and ELLIPSIS not in axes) or any(a == UNIT and n != 1 for a, n in pairs):
            raise Unusual
        return {ELLIPSIS: shape[:extra], **dict(pairs)}

    def _voted(self, extents: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Where arrays disagree, the fewer or later ones are taken to be wrong."""
        votes: dict[str, list[Any]] = collections.defaultdict(list, {UNIT: [1]})
        for own in extents.values():
            for axis, extent in own.items():
                if axis != ELLIPSIS and extent != 1 and self._leader(axis) != UNIT:
                    votes[self._leader(axis)].append(extent)
        return {axis: max(cast, key=cast.count) for axis, cast in votes.items()}

    def _leader(self, axis: str) -> str:
        return self._lineup.equal.get(axis, axis)

    def _length(self, axis: str) -> Any:
        return self._lengths.get(self._leader(axis), 1)

    def _shape(self) -> Shape:
        own = (self._leading_shape if a == ELLIPSIS else (self._length(a),) for a in self._named)
        return sum(own, ())

    def _leading_of(self, extents: Iterable[Mapping[str, Any]]) -> Shape:
        """Arrays whose leading axes do not broadcast may never meet."""
        found: Shape = ()
        for own in extents:
            if (both := _broadcast(found, own[ELLIPSIS])) is None:
                raise Unusual
            found = both
        return found

    def _reshape(self, number: int, source: Any, targets: Any) -> None:
        self.shape = self._shape()
        before = sum(
            (self._leading_shape if a == ELLIPSIS else (self._length(a),) for a in source), ()
        )
        with np.errstate(all="ignore"):
            extents = [
                each.function(*self._params.values(), *(self.count(Count(a)) for a in each.reads))
                for each in targets
            ]
        try:
            if not all(float(extent).is_integer() for extent in extents):
                raise ValueError(
                    f"the extents of a reshape are {tuple(extents)}, which are not whole"
                )
            after = (
                np.broadcast_to(0, tuple(map(int, before))).reshape(list(map(int, extents))).shape
            )
        except ValueError as error:
            if self._lineup.is_usual:
                raise Unusual from None
            raise ValueError(f"{self.op}: {error}") from None
        for place, (each, extent) in enumerate(zip(targets, after, strict=True)):
            if each.axis != UNIT and extent == 1 and not self._lineup.is_usual:
                raise Unusual((number, place))
            if self._lengths.setdefault(self._leader(each.axis), extent) != extent:
                if self._lineup.is_usual:
                    raise Unusual
                raise ValueError(
                    f"{self.op}: a reshape gives the shape {after}, whose axis {place} meets one "
                    f"of length {self._length(each.axis)}"
                )

    def _is_filled(self, axis: str, extents: list[Mapping[str, Any]]) -> bool:
        if axis != ELLIPSIS:
            return any(
                axis in own and (own[axis] != 1 or self._length(axis) == 1) for own in extents
            )
        return self._leading_of(extents) == self._leading_shape

    def _expected(self, name: str) -> Shape:
        return tuple(self._length(a) for a in self._lineup.arrays[name] if a != ELLIPSIS)

    def _misfit(self, name: str, shapes: Mapping[str, Shape]) -> ValueError:
        expected, shape = self._expected(name), shapes[name]
        if not self._is_listed(name):
            expected = (*shape[: -len(expected)], *expected[max(len(expected) - len(shape), 0) :])
        others = [
            f"{n} is {own}" for n, own in shapes.items() if n != name and not self._is_listed(n)
        ]
        return ValueError(
            f"{self.op}: {name} must have shape {expected}, but has shape {shape}"
            + f" ({', '.join(others)})" * bool(others)
        )

    def _is_listed(self, name: str) -> bool:
        return any(name in members for members in self._record.signature.lists.values())

    def _refuse_a_slip(self, shapes: Mapping[str, Shape]) -> None:
        """In layers, one array of a list that would merely broadcast is taken for a mistake."""
        signature = self._record.signature
        if signature.scan and signature.scan.in_layers and self._lineup.is_usual:
            listed = [n for own in signature.lists.values() if len(own) > 1 for n in own]
            odd = [n for n in listed if n in shapes and shapes[n] != self._expected(n)]
            if len(odd) == 1:
                raise self._misfit(odd[0], shapes)

    def _input_place(
        self, name: str, extents: Mapping[str, Any], shape: Shape, dtype: DType
    ) -> Place:
        own = [axis for axis in self._lineup.arrays[name] if axis != ELLIPSIS]
        leading, dots = extents[ELLIPSIS], self._named.get(ELLIPSIS, ())
        groups: list[Shape] = [(axis,) for axis in dots[len(dots) - len(leading) :]]
        groups += [self._named.get(a, ()) for a in own[len(own) + len(leading) - len(shape) :]]
        lengths = {group[0]: n for group, n in zip(groups, shape, strict=True) if group}
        return _joined(tuple(lengths.get(axis, 1) for axis in self._all), groups, dtype)

    def _whole_place(self, name: str, dtype: DType, keepdims: bool) -> Place:
        groups: list[Shape] = []
        for axis in self._lineup.arrays[name]:
            own = self._named.get(axis, ())
            is_kept = axis != DROPPED or keepdims
            groups += [(number,) for number in own] if axis == ELLIPSIS else [own] * is_kept
        aligned = tuple(n if (axis,) in groups else 1 for axis, n in enumerate(self.shape))
        return _joined(aligned, groups, dtype)

    def _output_place(self, name: str, result: Result, dtype: DType, keepdims: bool) -> Place:
        scan = self._record.signature.scan
        return self._whole_place(scan.sources[name] if scan else name, dtype, keepdims)

    def _draw_place(self, name: str) -> Place:
        return self._whole_place(name, self.dtype, False)


def _joined(aligned: Shape, groups: list[Shape], dtype: DType) -> Place:
    """An axis whose length is known to be 1 stands for none of the frame's."""
    return Place(aligned, sum(groups, ()), dtype, () if all(groups) else tuple(map(len, groups)))


def _broadcast(a: Shape, b: Shape) -> Shape | None:
    """Unlike NumPy's function, it leaves symbolic extents as they are."""
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    both = tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))
    return both if all(n == 1 or n == whole for n, whole in zip(b, both, strict=True)) else None
