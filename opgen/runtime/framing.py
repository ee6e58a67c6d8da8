"""Chooses the frame of a call: a plain one, a lineup's, or that of a scan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from opgen.runtime.arguments import DType
from opgen.runtime.frame import Frame, Place
from opgen.runtime.library import Library
from opgen.runtime.lineups import LinedUp, Unusual
from opgen.runtime.planner import Shape
from opgen.runtime.record import Pattern, Scan, Variant


class _Step(NamedTuple):
    shape: Shape
    dtype: DType


def frame_for(
    library: Library, arrays: Mapping[str, Any], params: Mapping[str, Any], train: bool
) -> tuple[Frame, dict[str, Any]]:
    """The frame, and all that chooses among variants but the compute type."""
    if (scan := library.record.signature.scan) is None:
        return _of_formula(library, arrays, params, train)
    op, lengths, steps = library.record.name, {}, dict(arrays)
    for name in filter(arrays.__contains__, scan.over):
        shape = tuple(arrays[name].shape)
        if not -len(shape) <= scan.axis < len(shape):
            raise ValueError(f"{op}: {name} needs a time axis {scan.axis}, but has shape {shape}")
        axis = scan.axis % len(shape)
        lengths[name] = shape[axis]
        steps[name] = _Step(shape[:axis] + shape[axis + 1 :], arrays[name].dtype)
    length = lengths[scan.over[0]]
    if any(other != length for other in lengths.values()):
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"{op}: the numbers of time steps differ: {found}")
    try:
        step, when = _of_formula(library, steps, params, train)
    except ValueError as error:
        raise type(error)(f"{error}, at each step") from None
    return _Timed(step, scan, length), when


def _of_formula(
    library: Library, arrays: Mapping[str, Any], params: Mapping[str, Any], train: bool
) -> tuple[Frame, dict[str, Any]]:
    record = library.record
    when = library.setting(arrays, params, train)
    if record.signature.lineups is None:
        return Frame(record, arrays, params), when
    for lineup in record.signature.lineups:
        if lineup.when.items() <= when.items():
            try:
                return LinedUp(record, arrays, params, lineup), when
            except Unusual:
                break
    pattern = Pattern(
        tuple((name, tuple(1 if n == 1 else 2 for n in a.shape)) for name, a in arrays.items()),
        tuple((p.name, params[p.name]) for p in record.signature.params if p.type == "axis"),
    )
    while True:
        try:
            lineup = library.lineup({**when, "_pattern": pattern})
        except ValueError as error:
            given = ", ".join(f"{name} is {tuple(a.shape)}" for name, a in arrays.items())
            raise type(error)(f"{record.name}: {error}, where {given}") from None
        try:
            return LinedUp(record, arrays, params, lineup), {**when, "_pattern": pattern}
        except Unusual as unusual:
            assert unusual.args, "a lineup fits the ranks that it was made for"
            pattern = pattern._replace(ones=pattern.ones + unusual.args)


class _Timed(Frame):
    """The frame of one step, whose first axis has become as long as time."""

    def __init__(self, step: Frame, scan: Scan, length: int) -> None:
        vars(self).update(vars(step))
        self._step, self._scan, self.shape = step, scan, (length, *step.shape[1:])
        self.places = {
            name: self._with_time(place) if name in scan.over else place
            for name, place in step.places.items()
        }

    def fixed_inputs(self, variant: Variant) -> tuple[Any, ...] | None:
        return self._step.fixed_inputs(variant)

    def place_outputs(self, variant: Variant, keepdims: bool) -> None:
        """A state keeps its reduced axes if it starts with them, and so does a layer's output."""
        scan, step, found = self._scan, self._step, []
        for keeps in (False, True):
            step.place_outputs(variant, keeps)
            found.append({name: _timeless(step.places[name]) for name in scan.sources})
        for name, source in scan.sources.items():
            states = [
                self.places[s].shape for s, following in scan.carry.items() if following == source
            ]
            keeps = len(found[1][name].shape) in map(len, states) or (scan.in_layers and not states)
            self.places[name] = found[keeps][name]
        for name, state in zip(scan.sources, scan.carry, strict=False):
            first, last = self.places[state], self.places[name]
            fits = all(m == 1 or m == n for m, n in zip(first.aligned, last.aligned, strict=True))
            if not fits or (scan.in_layers and first.shape != last.shape):
                raise ValueError(
                    f"{self.op}: {state} has shape {first.shape}, "
                    f"but a step gives it the shape {last.shape}"
                )
        for name in list(scan.sources)[len(scan.carry) :]:
            self.places[name] = self._with_time(self.places[name])

    def _draw_place(self, name: str) -> Place:
        return self._with_time(_timeless(self._step._draw_place(name)))

    def _with_time(self, place: Place) -> Place:
        shape, axis = place.shape, self._scan.axis
        if not -len(shape) - 1 <= axis <= len(shape):
            raise ValueError(f"{self.op}: a step's result of shape {shape} has no axis {axis}")
        axis %= len(shape) + 1
        joins = place.joins
        start = sum(joins[:axis]) if joins else axis
        axes = (*place.axes[:start], 0, *place.axes[start:])
        joins = joins and (*joins[:axis], 1, *joins[axis:])
        return Place((self.shape[0], *place.aligned[1:]), axes, place.dtype, joins)


def _timeless(place: Place) -> Place:
    if place.axes[:1] != (0,):
        return place
    return place._replace(axes=place.axes[1:], joins=place.joins[1:])
