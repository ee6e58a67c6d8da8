"""What an op must return for one set of arguments, and how far off it may be."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np

from opgen.spec.declaration import Variant
from opgen.testing.bounds import RunningError, is_decided
from opgen.testing.frames import Array, Frame
from opgen.testing.oracle import Element, Oracle, Quantity
from opgen.testing.tape import Tape
from opgen.testing.unroll import Formula, Unroller

_TRACING_BITS = 320
# A limit is read off points this close, in bits, and traced finely enough to see a cubic cancel.
_NEAR, _NEARER, _LIMIT_TRACING_BITS = 160, 200, 1000
_FURTHER_DIRECTIONS, _ENOUGH_AGREEING = range(1, 26), 4
# From here on, to replay the tape for each input would take minutes.
_LONG_TAPE = 1000
_FAINT = 2.0**-80


@dataclass(frozen=True, eq=False)
class Problem:
    variant: Variant
    frame: Frame
    values: Mapping[str, Any]
    """A number, or an array of the frame's rank, for each leaf of the variant."""
    moving: tuple[str, ...]
    """The inputs that get a gradient."""
    floor: float
    """Differences below this do not matter."""
    seeds: int | tuple[Sequence[float], Sequence[float]] = 0
    """Seeds the tangents and cotangents; or gives one for each input and one for each output."""
    steps: Formula | None = None
    """For a scan or an op with products, whose arrays have labels and shapes of their own."""
    is_by_array: bool = False
    """Whether an entry is judged only beside its array's largest."""
    _traces: dict[int | None, Trace] = field(default_factory=dict, init=False)

    def trace(self, bits: int | None) -> Trace:
        """The formula with its branches decided in `bits`. Equal traces share their results."""
        if bits not in self._traces:
            known = [t for t in self._traces.values() if not t.has_rules]
            if known and not known[0].oracle.tape.decisions:
                return known[0]
            new = Trace(self, bits)
            same = (t for t in known if t.is_like(new))
            self._traces[bits] = next(same, new)
        return self._traces[bits]

    def is_usable(self, bits: int) -> bool:
        """Whether the point is in the domain, and rounding cannot change its branches."""
        return self.trace(bits).in_domain and self.is_decided(bits)

    def is_decided(self, bits: int) -> bool:
        trace = self.trace(bits)
        if trace.has_rules and not trace.singular:
            trace.exact("vjp")  # Writes the rules on the tape, with their own branches.
        return is_decided(trace.oracle.tape, bits)

    def truths(self, bits: int) -> Iterator[Truth]:
        """Every answer that is right, the usual one first."""
        trace = self.trace(bits)
        if not trace.singular:
            yield trace
        # At a kink where the whole formula is smooth, its true derivative is right too.
        if trace.singular != trace.on_kink:
            yield self._limit

    def lacks_curvature(self, bits: int) -> Array | None:
        """Where a kink's conventions miss the formula's true slope, their second derivative means
        nothing. Then: the entries of "hvp" that have no true one either."""
        trace = self.trace(bits)
        if not trace.on_kink or trace.singular:
            return None
        true, written = self._limit.exact("vjp")[0], trace.exact("vjp")[0]
        is_missed = (~np.isnan(true) & ~np.isclose(true, written, atol=0)).any()
        return np.isnan(self._limit.exact("hvp")[0]) if is_missed else None

    def least_error(self, bits: int, error: Callable[[Truth], float], fine: int = 1) -> float:
        """In ULP, from the nearest right answer or one within `fine`. NaN if none is known."""
        best = math.nan
        for truth in self.truths(bits):
            if (best := float(np.fmin(best, error(truth)))) <= fine:
                break
        return best

    @functools.cached_property
    def _limit(self) -> Limit:
        return Limit(self)

    @property
    def is_row(self) -> bool:
        return any(np.size(self.values[name]) > 1 for name in self.moving)

    def nearby(self, bits: int, side: int, direction: int = 0) -> Trace:
        """The trace a relative 2**-bits away, along a fixed direction."""
        rng, values = np.random.default_rng(direction), dict(self.values)

        def moved(number: float) -> Fraction:
            step = Fraction(side * int(rng.integers(64, 128)), 2 ** (bits + 6))
            return Fraction(number) * (1 + step) if number else step

        for name in self.moving:
            values[name] = np.frompyfunc(moved, 1, 1)(values[name])
        return Trace(replace(self, values=values), None)


class Trace:
    """Gives flat arrays, over the elements of all outputs (value, jvp) or inputs (vjp, hvp)."""

    def __init__(self, problem: Problem, bits: int | None) -> None:
        variant, frame = problem.variant, problem.frame
        self.floor, self._is_by_array = problem.floor, problem.is_by_array
        self._exact: dict[Quantity, tuple[Array, Array]] = {}
        self._conditioning: dict[Quantity, Array] = {}
        self._running: dict[int, RunningError] = {}
        self._bounds: dict[tuple[Quantity, int], Array] = {}
        tape, values, moving = Tape(bits), problem.values, problem.moving
        with mpmath.workprec(_TRACING_BITS if bits else _LIMIT_TRACING_BITS):
            inputs, outputs, calls, self.in_domain = (
                problem.steps(tape, values, moving)
                if problem.steps
                else Unroller(tape, frame, values, moving).formula(variant)
            )
        self._sizes = [[array.size for array in arrays] for arrays in (inputs, outputs)]
        ties = [decision.operands for decision in tape.decisions if decision.margin == 0]
        self.on_kink = bool(ties)
        self.is_smooth = not any(tape.varies[slot] for operands in ties for slot, _ in operands)
        self.tangents, self.cotangents = _seeds(problem.seeds, inputs, outputs)
        for slots, seeds in zip(outputs, self.cotangents, strict=True):
            # An infinite output has no slope, and a cotangent of 0 leaves it out.
            seeds.flat[:] = [
                0 if mpmath.isinf(tape.values[slot]) else seed
                for slot, seed in zip(slots.flat, seeds.flat, strict=True)
            ]
        is_long = len(tape.entries) > _LONG_TAPE
        self.oracle = Oracle(
            tape,
            calls,
            _elements(frame, inputs, self.tangents),
            _elements(frame, outputs, self.cotangents),
            chained=problem.steps is not None or bool(variant.axes) or is_long,
        )
        self.has_rules, self.singular = bool(calls), self.oracle.singular

    def unknown(self, quantity: Quantity) -> tuple[Array, Array]:
        count = len(self.oracle.elements(quantity))
        return np.full(count, np.nan), np.zeros(count)

    def is_like(self, other: Trace) -> bool:
        mine, theirs = self.oracle, other.oracle
        return (
            (self.in_domain, self.on_kink) == (other.in_domain, other.on_kink)
            and mine.outputs == theirs.outputs
            and mine.tape.entries == theirs.tape.entries
        )

    def exact(self, quantity: Quantity) -> tuple[Array, Array]:
        """The nearest float64 and the remainder. NaN where nothing can be said."""
        if quantity not in self._exact:
            values = self.oracle.settle(quantity, functools.partial(self._floor_of, quantity))
            high = [float(value) for value in values]
            pairs = zip(values, high, strict=True)
            low = [float(value - near) if math.isfinite(near) else 0.0 for value, near in pairs]
            self._exact[quantity] = np.array(high), np.array(low)
        return self._exact[quantity]

    def _floor_of(self, quantity: Quantity, values: Sequence[Any]) -> float:
        """To show that an entry is 0 and not merely faint takes thousands of bits."""
        if not self._is_by_array:
            return self.floor
        ends = np.cumsum(self._sizes[quantity in ("value", "jvp")])
        arrays = np.split(np.abs(np.array(values, float)), ends[:-1])
        largest = min((a.max(initial=0, where=np.isfinite(a)) for a in arrays), default=0)
        return max(self.floor, largest * _FAINT)

    def conditioning(self, quantity: Quantity) -> Array:
        """How far the result moves per relative change in all that it is computed from."""
        if quantity not in self._conditioning:
            self.exact(quantity)
            self._conditioning[quantity] = np.array(self.oracle.sensitivity(quantity), float)
        return self._conditioning[quantity]

    def running_error(self, quantity: Quantity, bits: int) -> Array:
        """A bound on the error of the formula as written."""
        if (quantity, bits) not in self._bounds:
            if self.has_rules:
                self.exact("vjp")
            if bits not in self._running:
                self._running[bits] = RunningError(self.oracle, bits)
            self._bounds[quantity, bits] = np.array(self._running[bits].bound(quantity))
        return self._bounds[quantity, bits]


class Limit:
    """The limit from inside the domain, where the sides agree on one."""

    def __init__(self, problem: Problem) -> None:
        near = {side: problem.nearby(_NEAR, side) for side in (1, -1)}
        sides = [side for side, trace in near.items() if trace.in_domain and not trace.singular]
        self.floor, self._problem, self._sides = problem.floor, problem, sides
        self._near = [near[side] for side in sides]
        self._nearer = problem.nearby(_NEARER, sides[0]) if sides else near[1]
        self._further = functools.cache(lambda way: problem.nearby(_NEAR, sides[0], way))
        self.oracle = self._nearer.oracle
        self._exact: dict[Quantity, tuple[Array, Array]] = {}

    def exact(self, quantity: Quantity) -> tuple[Array, Array]:
        if quantity not in self._exact:
            found = self._near and not self._nearer.singular
            if found and (quantity == "value" or not np.isnan(self.exact("value")[0]).any()):
                self._exact[quantity] = self._confirmed(quantity)
            else:
                self._exact[quantity] = self._nearer.unknown(quantity)
        return self._exact[quantity]

    def _confirmed(self, quantity: Quantity) -> tuple[Array, Array]:
        """In a row, opposite sides agree on x[0]**2 / sum(x**2). So more directions are asked."""
        near = list(self._near)
        found = self._agreed(quantity, near)
        for direction in _FURTHER_DIRECTIONS if self._problem.is_row else ():
            unknown = np.isnan(found[0])
            if unknown.all() or (direction > _ENOUGH_AGREEING and not unknown.any()):
                break
            trace = self._further(direction)
            near += [trace] if trace.in_domain and not trace.singular else []
            found = self._agreed(quantity, near)
        return found

    def _agreed(self, quantity: Quantity, near: Sequence[Trace]) -> tuple[Array, Array]:
        high, low = self._nearer.exact(quantity)
        others = np.array([trace.exact(quantity)[0] for trace in near])
        steady = np.isclose(others, high, rtol=2.0**-50, atol=0).all(0) & np.isfinite(high)
        fading = (abs(others) < 2.0**-40).all(0) & (abs(high) <= abs(others[0]) / 16)
        return np.where(fading, 0, np.where(steady, high, np.nan)), np.where(fading, 0, low)

    def conditioning(self, quantity: Quantity) -> Array:
        return self._nearer.conditioning(quantity)

    def running_error(self, quantity: Quantity, bits: int) -> Array:
        return self._nearer.running_error(quantity, bits)


Truth = Trace | Limit


def _seeds(
    seeds: int | tuple[Sequence[float], Sequence[float]], inputs: list[Array], outputs: list[Array]
) -> list[list[Array]]:
    if not isinstance(seeds, int):
        return [
            [np.full(array.shape, float(seed)) for array, seed in zip(arrays, given, strict=True)]
            for arrays, given in zip((inputs, outputs), seeds, strict=True)
        ]
    rng = np.random.default_rng(seeds)

    def drawn(array: Array) -> Array:
        # Seven bits, so that every float type holds them, and never 0 or 1, which hide faults.
        whole = rng.integers(-63, 63, array.shape)
        return np.array(np.where(whole < 0, whole - 64, whole + 65) / 64)

    return [[drawn(array) for array in arrays] for arrays in (inputs, outputs)]


def _elements(frame: Frame, slots: list[Array], seeds: list[Array]) -> list[Element]:
    return [
        Element(*fields)
        for array, seed in zip(slots, seeds, strict=True)
        for fields in zip(
            *(column.ravel().tolist() for column in (array, seed, frame.counts(array.shape))),
            strict=True,
        )
    ]
