"""Splits an array's axes into the named axes that its declaration joins, as in `[b, (g, k)]`.

Splitting an axis never needs a copy, whatever its stride.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from opgen.runtime.arguments import kind_of
from opgen.runtime.axis_sets import single_axis
from opgen.runtime.planner import Shape
from opgen.runtime.record import Record

ELLIPSIS = "..."
Names = tuple[str, ...]
_Part = tuple[Names, bool, Shape]
"""Some names, whether they are joined, and the array's extents that they stand for."""


class Splitting:
    """The shapes of one call's inputs, with one entry for each axis of the frame."""

    def __init__(
        self, record: Record, arrays: Mapping[str, Any], params: Mapping[str, Any]
    ) -> None:
        self._op, self._params, signature = record.name, params, record.signature
        self.shapes = {name: tuple(array.shape) for name, array in arrays.items()}
        self.runs: dict[str, tuple[Names, ...]] = {}
        """For each input, the runs of names that it joins."""
        self.widths: dict[str, int] = {}
        """For each name of the form `:axis`, how many axes it stands for."""
        self.shortened: dict[str, Names] = {}
        """The axes of each input that leaves out some in front."""
        self._known: dict[str, Shape] = {}
        self._reasons: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._slices = signature.new_axes
        for axis, length_of in signature.lengths.items():
            self._fix(axis, length_of(*params.values()))
        along = {*signature.axis_sets, *(p.name for p in signature.params if p.type == "axis")}
        parts = {}
        for given in signature.inputs:
            kind = str(kind_of(arrays[given.name].dtype)) if given.name in arrays else ""
            axes = given.forms.get(kind)
            if axes and given.broadcast:
                named = tuple(axis for axis in axes if axis != ELLIPSIS)
                if (missing := len(named) - len(self.shapes[given.name])) > 0:
                    self.shortened[given.name] = named[missing:]
            elif axes is not None and along.isdisjoint(axes[:1]):
                self.runs[given.name] = given.joined.get(kind, ())
                rank = len(axes) - sum(len(run) - 1 for run in self.runs[given.name])
                if given.first_axis_optional and len(self.shapes[given.name]) < rank:
                    axes = self.shortened[given.name] = axes[1:]
                parts[given.name] = self._parts(given.name, axes)
        for name, own in parts.items():
            for (axis, *_), joined, extents in own:
                if not joined:
                    self._learn(name, axis, extents, axis in signature.lengths)
        for name, own in parts.items():
            split = (self._split(name, run, e[0]) if joined else e for run, joined, e in own)
            self.shapes[name] = sum(split, ())

    def _fix(self, axis: str, length: Any) -> None:
        if length < 0:
            raise ValueError(f"{self._op}: these params make the length of {axis} {int(length)}")
        reason = "an axis of length" if axis[0].isdigit() else f"{axis} ="
        self._known[axis], self._reasons[axis] = (int(length),), f"{reason} {int(length)}"

    def _learn(self, name: str, axis: str, extents: Shape, fixed: bool) -> None:
        if fixed and extents != self._known[axis]:
            shape = self.shapes[name]
            raise ValueError(f"{self._op}: {name} of shape {shape} must have {self._reasons[axis]}")
        shown = extents if axis == ELLIPSIS else math.prod(extents)
        other = self._sources.setdefault(axis, name)
        if self._known.setdefault(axis, extents) != extents and axis != ELLIPSIS:
            raise ValueError(
                f"{self._op}: {other} of shape {self.shapes[other]} and {name} of shape "
                f"{self.shapes[name]} disagree on the length of {self._slices.get(axis) or axis}"
            )
        self._reasons.setdefault(axis, f"{axis} = {shown} from {name}")

    def _parts(self, name: str, axes: Names) -> list[_Part]:
        shape, runs = self.shapes[name], {run[0]: run for run in self.runs[name]}
        later = {axis for run in runs.values() for axis in run[1:]}
        widths = {axis: 1 for axis in axes if axis not in later}
        if axes and axes[0].startswith(":"):
            param = axes[0][1:]
            width = single_axis(self._op, param, self._params[param], len(shape))
            widths[axes[0]] = self.widths.setdefault(axes[0], width)
        if ELLIPSIS in widths and ELLIPSIS not in runs:
            widths[ELLIPSIS] = max(len(shape) - sum(widths.values()) + 1, 0)
        if sum(widths.values()) != len(shape):
            shown = ", ".join(_shown(runs[a]) if a in runs else a for a in widths)
            shown = re.sub(r"'\d+", "", shown)  # A slice goes by the name of its axis.
            hint = "; if its ends overlap, name its axes" * ({"axis 0", "axis -1"} <= {*axes})
            raise ValueError(
                f"{self._op}: {name} must have the axes [{shown}], but has shape {shape}{hint}"
            )
        parts = []
        for axis, width in widths.items():
            parts.append((runs.get(axis, (axis,)), axis in runs, shape[:width]))
            shape = shape[width:]
        return parts

    def _split(self, name: str, run: Names, extent: int) -> Shape:
        unknown = [axis for axis in run if axis not in self._known]
        product = math.prod(n for axis in run for n in self._known.get(axis, ()))
        reasons = " and ".join(self._reasons[axis] for axis in run if axis in self._known)
        if len(unknown) > 1:
            raise ValueError(
                f"{self._op}: nothing tells the lengths of {_shown(unknown)} in {name}"
            )
        if (not product or extent % product) if unknown else extent != product:
            raise ValueError(
                f"{self._op}: {name} of shape {self.shapes[name]} has an axis of length {extent}, "
                f"which cannot be split into {_shown(run)} with {reasons}"
            )
        for axis in unknown:
            self._learn(name, axis, (extent // product,), fixed=False)
        return sum((self._known[axis] for axis in run), ())


def _shown(run: Sequence[str]) -> str:
    return f"({', '.join(run)})"
