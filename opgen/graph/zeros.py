"""Tells whether a formula is 0 whatever its inputs are, from exact values at random arrays."""

from __future__ import annotations

import functools
import random
from collections.abc import Collection, Sequence
from typing import Any

import mpmath
import numpy as np

from opgen.graph.axes import Axis, covers
from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological

KINKS = frozenset(
    ["abs", "sign", "copysign", "maximum", "minimum", "floor", "ceil", "trunc", "round", "mod"]
    + ["fmod"]
)
MOST_AXES = 2
# With half of these, a few factors as small as Planck's constant still do not count as 0.
_BITS = 800
_RANGES = ((0.25, 2), (0.05, 0.95), (1.1, 3), (-2, 2))
_LENGTHS = ((5, 2), (2, 3))
_MODEST = 8


class Zeros:
    """For formulas that are made of `parts`, which reduce `axes`."""

    def __init__(self, parts: Sequence[Node], axes: Sequence[Axis]) -> None:
        scaled = set(filter(_has_scale, parts))
        self._samples = [_Sample(dict(zip(axes, own, strict=False)), scaled) for own in _LENGTHS]

    def is_zero(self, node: Node) -> bool | None:
        """None if it was nowhere a number."""
        with mpmath.workprec(_BITS):
            values = [x for each in self._samples for x in each.value(node).flat]
        sizes = [abs(x) for x in values if mpmath.isfinite(x)]
        return bool(max(sizes) < 2.0 ** -(_BITS // 2)) if sizes else None


def _has_scale(node: Node) -> bool:
    """Whether a constant may take it to where a function of it is flat, as in `exp(-1000 * x)`."""
    numbers = (abs(arg.attr) for arg in node.args if arg.op == "number")
    return any(size and not 1 / _MODEST <= size <= _MODEST for size in numbers)


class _Sample:
    """What may be flat at these few points, but not elsewhere, counts as one more input."""

    def __init__(self, lengths: dict[Axis, int], free: Collection[Node]) -> None:
        self._lengths, self._free, self._rng = lengths, free, random.Random(sum(lengths.values()))
        self._values: dict[Node, Any] = {}

    def value(self, root: Node) -> Any:
        """An array over the ranges, and then the axes."""
        for node in topological([root], lambda node: node in self._values or self._is_input(node)):
            if node not in self._values:
                found = self._drawn(node) if self._is_input(node) else self._computed(node)
                self._values[node] = np.array(found, object, ndmin=1 + len(self._lengths))
        return self._values[root]

    def _is_input(self, node: Node) -> bool:
        if node.varies == Varies.NEVER or node.op in ("sum", "mean", "size", "length", "spread"):
            return False
        is_flat = node.op in KINKS or node.kind == "bool" or node in self._free
        return is_flat or node.op not in PRIMITIVES

    def _drawn(self, node: Node) -> Any:
        lengths = self._lengths.items()
        shape = [1 if covers(node.collapsed, frozenset([axis])) else n for axis, n in lengths]
        drawn = [[self._rng.uniform(*each) for _ in np.ndindex(*shape)] for each in _RANGES]
        values = np.reshape(drawn, (len(_RANGES), *shape))
        if node.kind == "bool":
            return values * 64 % 1 < 0.5
        return np.frompyfunc(mpmath.mpf, 1, 1)(values)

    def _computed(self, node: Node) -> Any:
        args = [self._values[arg] for arg in node.args]
        if node.op == "number":
            return from_fraction(node.attr)
        if node.op == "spread":
            return np.broadcast_arrays(*args)[0]
        if node.op in PRIMITIVES:
            function = functools.partial(evaluate_primitive, node.op)
            return np.frompyfunc(function, len(args), 1)(*args) if args else function()
        along = [axis for axis in self._lengths if covers(node.attr, frozenset([axis]))]
        if node.op in ("size", "length"):
            return mpmath.fprod(self._lengths[axis] for axis in along)
        places = tuple(1 + list(self._lengths).index(axis) for axis in along)
        return getattr(np, node.op)(args[0], places, keepdims=True)
