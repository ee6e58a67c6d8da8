"""Expressions of known shape in an array library's functions, and the ways to rearrange them."""

from __future__ import annotations

import itertools
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.bench.job import Formula
from opgen.runtime.planner import Shape

_MOST_SLICES = 3


class Term(NamedTuple):
    """Its axes are the last ones of the call's frame."""

    text: str
    shape: Shape = ()

    def __str__(self) -> str:
        return self.text

    def reshaped(self, shape: Sequence[int]) -> Term:
        shape = tuple(shape)
        return self if shape == self.shape else Term(f"{self}.reshape({shape})", shape)


class Source:
    """The text of a formula's functions, and what they leave to the library."""

    def __init__(self, rank: int) -> None:
        self._rank, self._definitions = rank, list[str]()
        self._functions, self._constants = dict[str, None](), dict[str, Any]()

    def formula(self) -> Formula:
        return Formula("\n".join(self._definitions), tuple(self._functions), self._constants)

    def define(
        self, arguments: Sequence[object], lines: list[str], results: Sequence[Term], name: str = ""
    ) -> str:
        name = name or f"part{len(self._definitions)}"
        head, end = (", ".join(map(str, items)) for items in (arguments, results))
        self._definitions.append("\n    ".join([f"def {name}({head}):", *lines, f"return [{end}]"]))
        return name

    def call(self, name: str, *args: object, shape: Sequence[int] = ()) -> Term:
        self._functions[name] = None
        return Term(f"{name}({', '.join(map(str, args))})", tuple(shape))

    def constant(self, array: Any) -> Term:
        self._functions["constant"] = None
        self._constants[name := f"c{len(self._constants)}"] = np.array(array)
        return Term(name, array.shape)

    def in_frame(self, term: Term) -> Term:
        return term.reshaped((1,) * (self._rank - len(term.shape)) + term.shape)

    def spread(self, term: Term, shape: Shape) -> Term:
        if term.shape == shape:
            return term
        return self.call("broadcast_to", self.call("to_float", term), shape, shape=shape)

    def permuted(self, term: Term, order: Sequence[int]) -> Term:
        if list(order) == sorted(order):
            return term
        return self.call("permute_dims", term, tuple(order), shape=[term.shape[a] for a in order])

    def aligned(self, term: Term, axes: Sequence[int]) -> Term:
        """From an array whose own axes are these of the frame."""
        extents = dict(zip(axes, term.shape, strict=True))
        term = self.permuted(term, [axes.index(axis) for axis in sorted(axes)])
        shape = tuple(extents.get(axis, 1) for axis in range(self._rank))
        return term if self.in_frame(term).shape == shape else term.reshaped(shape)

    def unaligned(self, term: Term, axes: Sequence[int]) -> Term:
        """The inverse of `aligned`."""
        shape, ascending = self.in_frame(term).shape, sorted(axes)
        own = term.reshaped([shape[axis] for axis in ascending])
        return self.permuted(own, [ascending.index(axis) for axis in axes])

    def _long_axes(self, term: Term) -> list[int]:
        return [axis for axis, extent in enumerate(self.in_frame(term).shape) if extent != 1]

    def contracted(self, left: Term, right: Term, summed: Shape) -> Term:
        """A sum of products, which never makes the array of all of them."""
        whole = self.in_frame(Term("", np.broadcast_shapes(left.shape, right.shape)))
        axes = [self._long_axes(term) for term in (left, right, whole)]
        kept = axes[2] = [axis for axis in axes[2] if axis not in summed]
        rule = "'{},{}->{}'".format(*("".join(string.ascii_letters[a] for a in x) for x in axes))
        operands = map(self.unaligned, (left, right), axes)
        shape = [whole.shape[axis] for axis in kept]
        return self.aligned(self.call("einsum", rule, *operands, shape=shape), kept)

    def gathered(self, table: Term, indices: Mapping[int, Any]) -> Term:
        """Each index is a term, or a NumPy array that lies in the frame. They are clamped."""
        table, places = self.in_frame(table), dict[int, Term]()
        for axis, index in indices.items():
            last = table.shape[axis] - 1
            if isinstance(index, Term):
                places[axis] = self.call("to_index", index, last, shape=index.shape)
                continue
            index = np.clip(index, 0, last).astype(np.int64)
            if len(indices) == 1 and (sliced := self._sliced(table, axis, index)):
                return sliced
            places[axis] = self.constant(index)
        varying = sorted({axis for term in places.values() for axis in self._long_axes(term)})
        own = [axis for axis in range(self._rank) if table.shape[axis] != 1 or axis in places]
        for axis in (axis for axis in own if axis in varying and axis not in places):
            positions = np.arange(table.shape[axis]).reshape(-1, *[1] * (self._rank - 1 - axis))
            places[axis] = self.constant(positions)
        # NumPy puts the axes of the indices in front, unless they index adjacent ones.
        whole, chosen = [a for a in own if a not in places], sorted(map(own.index, places))
        start = chosen[0] if chosen[-1] - chosen[0] < len(chosen) else 0
        axes = [*whole[:start], *varying, *whole[start:]]
        met = np.broadcast_shapes((1,) * self._rank, *(term.shape for term in places.values()))
        key = ", ".join(
            str(self.unaligned(places[a], varying)) if a in places else ":" for a in own
        )
        shape = tuple((met if axis in varying else table.shape)[axis] for axis in axes)
        return self.aligned(Term(f"{self.unaligned(table, own)}[{key}]", shape), axes)

    def _sliced(self, table: Term, axis: int, index: Any) -> Term | None:
        """Shifts, strides and pads are a few slices, which libraries run far faster."""
        (target, *others) = self._long_axes(Term("", index.shape)) or [axis]
        if others or (target != axis and table.shape[target] != 1):
            return None
        entries, parts = index.ravel().tolist(), list[Term]()
        while entries:
            step = max(entries[min(1, len(entries) - 1)] - entries[0], 0)
            run = (x == entries[0] + n * step for n, x in enumerate(entries))
            count = len(list(itertools.takewhile(bool, run)))
            if len(parts) == _MOST_SLICES:
                return None
            key = ":, " * axis + f"{entries[0]}:{entries[count - 1] + 1}:{step or 1}"
            shape = (*table.shape[:axis], count, *table.shape[axis + 1 :])
            parts.append(
                self.spread(Term(f"{table}[{key}]", shape if step or count == 1 else ()), shape)
            )
            entries = entries[count:]
        shape = (*table.shape[:axis], index.size, *table.shape[axis + 1 :])
        listed = f"[{', '.join(map(str, parts))}]"
        joined = self.call("concatenate", listed, axis, shape=shape) if parts[1:] else parts[0]
        return self.permuted(
            joined, [{axis: target, target: axis}.get(a, a) for a in range(self._rank)]
        )
