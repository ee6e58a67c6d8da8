"""The named axes of an op's inputs, merged into one order."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.graph.axes import Axis, covers
from opgen.graph.node import Node
from opgen.spec.declaration import ELLIPSIS, InputForm

Frame = tuple[str, ...]


def merge(declared: Sequence[Frame], start: Frame = ()) -> Frame:
    """`start` leads, then the longest. Each other name goes beside its nearest known neighbour."""
    frame = list(start)
    for axes in sorted(declared, key=len, reverse=True):
        for i, name in enumerate(axes):
            if name in frame:
                continue
            later = [frame.index(other) for other in axes[i + 1 :] if other in frame]
            place = frame.index(axes[i - 1]) + 1 if i else min(later, default=len(frame))
            frame.insert(place, name)
    return tuple(frame)


def has_named_axes(form: InputForm, axis_params: Collection[str]) -> bool:
    return form.axes is not None and not any(name in axis_params for name in form.axes)


def lacks(axis: Axis, node: Node) -> bool:
    return covers(node.collapsed, frozenset([axis]))


def name_of(axis: int, frame: Frame) -> str | None:
    """The name of an axis, if it is the same at every rank."""
    side = frame if axis >= 0 else frame[::-1]
    steps = axis if axis >= 0 else -axis - 1
    return side[steps] if steps < len(side) and ELLIPSIS not in side[: steps + 1] else None


def number_of(name: str, frame: Frame) -> int:
    """Counted from the front before `...`, and otherwise from the back, as broadcasting does."""
    index = frame.index(name)
    return index if ELLIPSIS in frame[index:] else index - len(frame)
