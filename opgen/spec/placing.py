"""The axes of the frame along which each input lies."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from opgen.graph.axes import ALL_AXES, Axes
from opgen.spec import frame
from opgen.spec.axis_sets import complements
from opgen.spec.declaration import Input, InputForm, arrays_of
from opgen.spec.written import WrittenOp


def placed(op: WrittenOp, declared: Input) -> Input:
    """An input that names no axes lies along those of the slices that it meets."""
    if declared.items:
        return replace(declared, items=tuple(placed(op, item) for item in declared.items))
    if not op.frame or declared.forms[0].axes is not None:
        return declared
    counted = op.axes.counted[-op.axes.ranks.get(declared.name, 0) :]
    counted = counted[: len(counted) - op.axes.shifts.get(declared.name, 0)]
    own = {axis: op.axes.loose(axis, declared.name) for axis in counted}
    if declared.name in op.axes.exact:
        forms = tuple(replace(form, axes=tuple(own.values())) for form in declared.forms)
        return replace(declared, forms=forms)
    return replace(declared, moved=tuple((name, to) for name, to in own.items() if to != name))


def lacked_by(op: WrittenOp, given: Input, form: InputForm) -> Axes:
    if frame.has_named_axes(form, op.axis_params):
        return frozenset(op.frame).difference(form.axes) if form.axes else ALL_AXES
    moved = dict(given.moved)
    own = [moved.get(axis, axis) for axis in op.axes.counted]
    others = complements(form.axes[0], op.axis_sets) if form.axes else ()
    return frozenset(op.frame).difference(own).union(others)


def held_by(op: WrittenOp, inputs: Iterable[Input]) -> set[str]:
    """The axes whose lengths inputs give."""
    lacking = [lacked_by(op, given, form) for given in arrays_of(inputs) for form in given.forms]
    return {a for a in op.frame if any(None not in own and a not in own for own in lacking)}
