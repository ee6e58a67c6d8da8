"""What a formula means at a point: its exact value, or its limit where it is singular."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import mpmath
import numpy as np
from mpmath import libmp
from mpmath.libmp import fnan

from opgen.graph.node import Node, Varies
from opgen.graph.walk import topological
from opgen.stabilize.balls import Outcome, Program, Raw, is_finite
from opgen.stabilize.library import to_float
from opgen.stabilize.machine import LEAVES, is_tip
from opgen.stabilize.model import Model

_ROUNDINGS = ("floor", "ceil", "trunc", "round", "to_float")
_CONDITION_STEP_BITS = 51
_APPROACH_BITS = (64, 128)
_SIGN_BITS = range(65, 75)
_NO_LIMIT = float("nan")
_EXTREMES = (0.0, math.inf, -math.inf)
# Each coordinate moves by a different amount, so that no approach runs along x == y.
_PACES = (5, 3, 7, 11, 13, 17, 19, 23)


class Truth(NamedTuple):
    value: float
    outcome: Outcome
    is_limit: bool = False


def is_decision(node: Node) -> bool:
    """Whether the node acts on rounded operands, so that the kernel's result is its meaning."""
    return node.kind in ("bool", "int") or (node.op in _ROUNDINGS and node.varies != Varies.NEVER)


def nudged(value: float, bits: int, position: int, upward: bool) -> Raw:
    """A number about 2**-bits away from `value`, or about 2**bits in size if that is infinite."""
    pace = _PACES[position % len(_PACES)]
    if math.isinf(value):
        return libmp.from_man_exp(int(math.copysign(pace, value)), bits)
    step = libmp.from_man_exp(pace if upward else -pace, math.frexp(value)[1] - bits - 3)
    return libmp.mpf_add(libmp.from_float(value), step)


class Oracle:
    """Exact values of one unit at the points of a float64 model, each computed on first use."""

    def __init__(
        self, unit: Node, model: Model, domain: tuple[Node, ...] = (), parent: Oracle | None = None
    ) -> None:
        """`parent` is an oracle for the same unit, whose answers are shared."""
        self._program: Program = parent._program if parent else Program(unit, is_decision)
        self._keys = [row.tobytes() for row in np.array(list(model.points.values())).T]
        self._columns = {node: model.value(node).tolist() for node in self._program.inputs}
        self._movable = [n for n in self._program.inputs if n.op in LEAVES and n.kind == "float"]
        self._tips = [node for node in self._program.inputs if is_tip(node)]
        ops = {node.op for node in topological([unit])}
        self._has_logs = not ops.isdisjoint(("log", "pow"))
        self._oscillates = not ops.isdisjoint(("sin", "cos", "tan", "mod", "fmod"))
        # Two values of something that oscillates are easily mistaken for a trend.
        self._trend = 2.0**12 if self._oscillates else 1.3
        self._bounds = [_bound(condition) for condition in domain]
        self._truths: dict[bytes, Truth | None] = parent._truths if parent else {}
        self._conditions: dict[bytes, float] = parent._conditions if parent else {}

    @property
    def decisions(self) -> list[Node]:
        inputs = self._program.inputs
        return [node for node in inputs if node.op not in LEAVES and not is_tip(node)]

    def truth(self, index: int) -> Truth | None:
        """None where mpmath cannot settle on an answer."""
        key = self._keys[index]
        if key not in self._truths:
            self._truths[key] = self._truth(index)
        return self._truths[key]

    def condition(self, index: int) -> float:
        """By how many ULP the value moves if each input moves by one."""
        key = self._keys[index]
        if key not in self._conditions:
            self._conditions[key] = self._condition(index)
        return self._conditions[key]

    def approach(self, index: int) -> tuple[bool, ...] | None:
        """A direction, per float leaf, from which the point is reached inside the real domain."""
        for direction in self._directions():
            outcome = self._program.settle(self._near(index, _APPROACH_BITS[0], direction), 320)
            if outcome is not None and outcome.value != fnan:
                return direction
        return None

    def beside(self, index: int, bits: int, singular: bool) -> dict[Node, Any]:
        """The inputs at a point just beside this one, where nothing is exactly 0 or infinite."""
        direction = (singular and self.approach(index)) or self._directions()[0]
        return self._near(index, bits, direction)

    def given(self, index: int) -> dict[Node, Any]:
        return {
            node: column[index] if node.kind == "bool" else libmp.from_float(column[index])
            for node, column in self._columns.items()
        }

    def _truth(self, index: int) -> Truth | None:
        outcome = self._program.settle(self.given(index))
        if outcome is None:
            return None
        value = to_float(outcome.value)
        coordinates = [self._columns[leaf][index] for leaf in self._movable]
        at_tip = any(self._columns[tip][index] for tip in self._tips)
        if not (outcome.singular or at_tip) or any(map(math.isnan, coordinates)):
            return Truth(value, outcome)
        limit = self._limit(index)
        if limit is None or limit is _NO_LIMIT:
            decided = value == value or limit is _NO_LIMIT
            return Truth(value, outcome, is_limit=True) if decided else None
        return Truth(limit, outcome, is_limit=limit == limit)

    def _directions(self) -> list[tuple[bool, ...]]:
        count = len(self._movable)
        alternating = tuple(position % 2 == 0 for position in range(count))
        patterns = [(True,) * count, alternating]
        return list(dict.fromkeys(d for p in patterns for d in (p, tuple(not up for up in p))))

    def _near(self, index: int, bits: int, direction: tuple[bool, ...]) -> dict[Node, Any]:
        given = self.given(index)
        given.update(dict.fromkeys(self._tips, False))
        for position, (leaf, upward) in enumerate(zip(self._movable, direction, strict=True)):
            value = self._columns[leaf][index]
            if (leaf, value, not upward) in self._bounds:
                upward = not upward
            given[leaf] = nudged(value, bits, position, upward)
        return given

    def _limit(self, index: int) -> float | None:
        """NaN if the point is outside the real domain; None if an approach does not settle."""
        limits = []
        for direction in self._directions():
            limit = self._along([self._near(index, bits, direction) for bits in _APPROACH_BITS])
            if limit in _EXTREMES:
                limit = self._confirmed(limit, index, direction)
            if limit is None:
                return None
            if limit == limit:
                limits.append((limit, direction))
        if not limits:
            return math.nan
        found = [limit for limit, _ in limits]
        special = [leaf for leaf in self._movable if self._columns[leaf][index] in _EXTREMES]
        # x*log(y) tends to 0 along every power of t, but not if y gets there first.
        for first in special if len(special) > 1 else ():
            path = [self._near(index, bits, limits[0][1]) for bits in _APPROACH_BITS]
            for given in path:
                given[first] = libmp.from_float(self._columns[first][index])
            limit = self._along(path)
            found += [limit] if limit is not None and limit == limit else []
        agree = all(math.isclose(limit, found[0], rel_tol=1e-14) for limit in found)
        return found[0] if agree else _NO_LIMIT

    def _confirmed(self, limit: float, index: int, direction: tuple[bool, ...]) -> float | None:
        """A trend can turn late: exp(-log(x)**2 / 200) / x grows until x is 2**-144."""
        for bits in _SIGN_BITS if self._oscillates and limit else ():
            outcome = self._program.settle(self._near(index, bits, direction), 320)
            if outcome is None or not to_float(outcome.value) * limit > 0:
                return None
        given, deep = (self._near(index, bits, direction) for bits in (_APPROACH_BITS[1], 2**15))
        extreme = [leaf for leaf in self._movable if self._columns[leaf][index] in _EXTREMES]
        if not extreme or not self._has_logs:
            return limit
        outcome = self._program.settle(given | {leaf: deep[leaf] for leaf in extreme}, 320)
        value = limit if outcome is None else to_float(outcome.value)
        return value if value in _EXTREMES else limit

    def _along(self, path: list[dict[Node, Any]]) -> float | None:
        far = self._program.settle(path[0], 320)
        if far is not None and far.value == fnan:
            return math.nan
        near = far and self._program.settle(path[1], 2 * far.precision)
        if far is None or near is None:
            return None
        a, b = to_float(far.value), to_float(near.value)
        if a == b or math.isclose(a, b, rel_tol=1e-8):
            return b
        if a * b < 0 and abs(b) > 1e-15:
            return None
        if abs(b) > self._trend * abs(a) and abs(b) > 4:
            return math.copysign(math.inf, b)
        return 0.0 if abs(b) < abs(a) / self._trend and abs(b) < 1 / 4 else None

    def _condition(self, index: int) -> float:
        truth = self.truth(index)
        if truth is None or truth.is_limit or not is_finite(truth.outcome.value):
            return 1.0
        outcome = truth.outcome
        given, total = self.given(index), 0.0
        for leaf in self._movable:
            value = given[leaf]
            if not value[1]:
                continue
            moved = libmp.mpf_sub(value, libmp.mpf_shift(value, -_CONDITION_STEP_BITS))
            other = self._program.settle({**given, leaf: moved}, outcome.precision)
            if other is None or other.value == outcome.value:
                continue
            if not outcome.value[1] or not is_finite(other.value):
                return math.inf
            change = libmp.mpf_div(libmp.mpf_sub(other.value, outcome.value, 53), outcome.value, 53)
            if abs(to_float(change)) > 1 / 4:
                return math.inf
            total += abs(to_float(libmp.mpf_shift(change, _CONDITION_STEP_BITS)))
        return max(total, 1.0)


def _bound(condition: Node) -> tuple[Node, float, bool] | None:
    """(leaf, edge, whether the domain lies above it), for a condition such as `x >= 0`."""
    if condition.op not in ("le", "ge"):
        return None
    low, high = condition.args if condition.op == "le" else condition.args[::-1]
    if low.op == "number":
        return high, float(low.attr), True
    return (low, float(high.attr), False) if high.op == "number" else None


def as_mpf(given: Mapping[Node, Any]) -> dict[Node, Any]:
    make = mpmath.mp.make_mpf
    return {node: value if node.kind == "bool" else make(value) for node, value in given.items()}
