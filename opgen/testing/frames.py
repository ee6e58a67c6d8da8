"""Where each array of a call lies in the op's frame."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opgen.graph import axes as axis_sets
from opgen.graph.axes import NO_AXES, Axes, Axis
from opgen.graph.node import REDUCTIONS, Node
from opgen.graph.products import STRUCTURAL
from opgen.graph.walk import dependents, topological
from opgen.spec.declaration import ELLIPSIS

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

_ACROSS_ELEMENTS = frozenset(
    [*REDUCTIONS, *STRUCTURAL, "size", "position", "cumsum", "length", "load", "spread", "previous"]
)


class BadAxes(ValueError):
    """An axis is outside the frame, or is named twice."""


@functools.lru_cache(maxsize=512)
def _reduced_axes(output: Node) -> Axes:
    """Those of the reductions that go into a value, as far back as a product or a reshape."""
    nodes = topological([output], lambda node: node.op in (*STRUCTURAL, "custom", "size"))
    return functools.reduce(axis_sets.union, (n.attr for n in nodes if n.op in REDUCTIONS), NO_AXES)


def row_dependent(roots: Sequence[Node]) -> set[Node]:
    """The nodes that need more than one element of each array."""
    return dependents(topological(roots), lambda node: node.op in _ACROSS_ELEMENTS)


def dropped_axes(output: Node) -> Axes:
    return axis_sets.common(output.collapsed, _reduced_axes(output))


@dataclass(frozen=True)
class Frame:
    """The shape that the oracle sees, and the axes that each name stands for.

    A long axis repeats a few distinct entries. The oracle weighs each by its number of copies, so
    a row of any length costs it as little as a short one.
    """

    shape: Shape = ()
    names: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    repeats: Mapping[int, Array] = field(default_factory=dict)
    """For a long axis, the entry that stands at each position."""
    joined: tuple[tuple[str, ...], ...] = ()
    """The runs of names that outputs and draws have as one axis."""
    kept: frozenset[int] = frozenset()
    """The axes that an output keeps even where it reduces them."""
    new_axes: Mapping[str, str] = field(default_factory=dict)
    """See `Declaration.new_axes`."""

    @staticmethod
    def of(
        named: tuple[str, ...],
        shape: Shape,
        axis_params: Mapping[str, Any],
        joined: tuple[tuple[str, ...], ...] = (),
        new_axes: Mapping[str, str] | None = None,
    ) -> Frame:
        new_axes = new_axes or {}
        rank, names, position = len(shape), {}, 0
        widths = {name: 1 for name in named if name != ELLIPSIS}
        for name in (name for name in named if name.startswith(":")):
            unsplit = rank - len(new_axes) - sum(len(run) - 1 for run in joined)
            widths[name] = _numbered(axis_params[name[1:]], unsplit)
        if (free := rank - sum(widths.values())) < 0:
            raise BadAxes(named)
        for name in named:
            width = widths.get(name, free)
            names[name] = tuple(range(position, position + width))
            position += width
        frame = Frame(shape, names, joined=joined, new_axes=new_axes)
        for name, value in axis_params.items():
            given = range(len(frame.counted)) if value is None else np.atleast_1d(value).tolist()
            names[name] = frame.ordered(given)
            if len(set(names[name])) < len(names[name]):
                raise BadAxes(name)
        return frame

    @functools.cached_property
    def counted(self) -> tuple[int, ...]:
        """The axes that numbers count."""
        new = self.ordered(self.new_axes)
        return tuple(axis for axis in range(self.rank) if axis not in new)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def ordered(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        found: list[int] = []
        for axis in axes:
            if axis is None:
                found += range(self.rank)
            elif isinstance(axis, str):
                found += self.names[axis]
            else:
                own = self.counted[_numbered(axis, len(self.counted))]
                slices = (n for n, of in self.new_axes.items() if of and own in self.names[of])
                found += [own, *self.ordered(slices)]
        return tuple(found)

    def one_of(self, axes: Axes, shape: Shape) -> int:
        """A number stands for an axis and its slices, of which an array has only one."""
        return max(self.resolve(axes, len(shape)), key=lambda axis: shape[axis] != 1)

    def without(self, axes: Axes) -> Shape:
        gone = self.resolve(axes)
        return tuple(1 if axis in gone else extent for axis, extent in enumerate(self.shape))

    def resolve(self, axes: Axes, rank: int = 0) -> tuple[int, ...]:
        """`rank` is that of the array in question, which only matters where it is `Unaligned`."""
        return tuple(sorted(set(self.ordered(axes))))

    def reduced_by(self, output: Node, rank: int = 0) -> tuple[int, ...]:
        return self.resolve(_reduced_axes(output), rank)

    def dropped_by(self, output: Node, rank: int = 0) -> tuple[int, ...]:
        return tuple(a for a in self.resolve(dropped_axes(output), rank) if a not in self.kept)

    def counts(self, shape: Shape, axes: Iterable[int] | None = None) -> Array:
        """How many elements each entry along `axes` of an array stands for."""
        counts = np.ones((), int)
        for axis in range(len(shape)) if axes is None else axes:
            long = self._is_long(axis, shape[axis])
            copies = np.bincount(self.repeats[axis]) if long else np.ones(shape[axis], int)
            counts = np.multiply.outer(counts, copies)
        return counts

    def entries_at(self, axis: int, extent: int, indices: Array) -> Array:
        """The entries that indices pick: -1 for one that is out of range or one of many copies."""
        entries = self.repeats[axis] if self._is_long(axis, extent) else np.arange(extent)
        alone = np.where(np.bincount(entries)[entries] == 1, entries, -1)
        inside = (indices >= 0) & (indices < len(entries))
        return np.asarray(np.append(alone, -1)[np.where(inside, indices, -1).astype(int)])

    def expand(self, array: Array) -> Array:
        """An array that the oracle sees, with its long axes at full length."""
        for axis, entries in self.repeats.items():
            if self._is_long(axis, array.shape[axis]):
                array = array.take(entries, axis)
        return array

    def public(
        self, array: Array, axes: tuple[int, ...], joined: Iterable[Iterable[str]] | None = None
    ) -> Array:
        """An array as the caller sees it, given the frame axes that it has, in its own order."""
        array = self.expand(array)
        lacking = [axis for axis in range(self.rank) if axis not in axes]
        shape = [math.prod(array.shape[axis] for axis in run) for run in self.runs(axes, joined)]
        return array.transpose([*axes, *lacking]).reshape(shape).copy()

    def runs(self, axes: Shape, joined: Iterable[Iterable[str]] | None = None) -> list[Shape]:
        """Those of `axes` that make up each axis of an array. By default it is an output."""
        runs = map(self.ordered, self.joined if joined is None else joined)
        leader = {axis: run[0] for run in runs for axis in run}
        return [tuple(run) for _, run in itertools.groupby(axes, lambda a: leader.get(a, a))]

    def _is_long(self, axis: int, extent: int) -> bool:
        return axis in self.repeats and extent > 1


@dataclass(frozen=True)
class Unaligned(Frame):
    """Beside a product each array has a rank of its own, and arrays line up from the back."""

    axis_params: Mapping[str, Any] = field(default_factory=dict)

    def resolve(self, axes: Axes, rank: int = 0) -> tuple[int, ...]:
        used = {name: value for name, value in self.axis_params.items() if name in axes}
        return Frame.of((), (1,) * rank, used).resolve(axes)


def _numbered(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise BadAxes(axis)
    return axis % rank
