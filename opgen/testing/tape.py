"""A formula at one point, as a straight line of scalar operations in mpmath.

Every branch is decided while the tape is written, so replaying it at a nearby point follows the
same smooth piece. That is what lets plain differences give the derivative at a kink.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
import numpy as np

from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import COMPARISONS

Real = Any
Slot = int

LEAVES = frozenset(["input", "scalar", "constant"])
"""An input is differentiated. A scalar (a param, a draw) is only rounded."""
BARRIERS = frozenset(["stop_gradient", "hold"])
_ARITHMETIC: dict[str, Callable[..., Real]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "result": operator.add,
    "stop_gradient": operator.pos,
    "hold": operator.pos,
}
_STAIRS: dict[str, Callable[[float], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
}
# The magnitude of the first operand at which a derivative is infinite but the value is not.
_STEEP_AT = {"sqrt": 0, "cbrt": 0, "pow": 0, "asin": 1, "acos": 1, "acosh": 1}


class Entry(NamedTuple):
    op: str
    args: tuple[Slot, ...] = ()
    data: Any = None
    """A leaf's number; for `linear`, the whole coefficients and their common divisor."""


class Decision(NamedTuple):
    """A branch, which flips if the weighted errors of its operands add up to `margin`."""

    operands: tuple[tuple[Slot, float], ...]
    margin: float


def compute(entry: Entry, values: Sequence[Real]) -> Real:
    op, args, data = entry
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](*[values[arg] for arg in args])
    if op in LEAVES:
        return from_fraction(data) if isinstance(data, Fraction) else mpmath.mpf(data)
    if op == "linear":
        return mpmath.fdot(data[0], [values[arg] for arg in args]) / data[1]
    return evaluate_primitive(op, *[values[arg] for arg in args])


class Tape:
    """`bits` is the working precision that branches see, or None for the exact operands."""

    def __init__(self, bits: int | None) -> None:
        self.bits = bits
        self.entries: list[Entry] = []
        self.values: list[Real] = []
        self.varies: list[bool] = []
        self.decisions: list[Decision] = []
        self._always_zero: set[Slot] = set()
        self._constants: dict[Any, Slot] = {}

    def write(self, op: str, args: Iterable[Slot] = (), data: Any = None) -> Slot:
        entry = Entry(op, tuple(args), data)
        value = compute(entry, self.values)
        if mpmath.isinf(value) and any(self._is_masked(arg) for arg in entry.args):
            return self.constant(float(value))
        if value == 0 and self._is_always_zero(entry):
            if op == "sqrt":
                return self.constant(0)
            self._always_zero.add(len(self.entries))
        self.entries.append(entry)
        self.values.append(value)
        moves = op != "stop_gradient" and any(self.varies[arg] for arg in entry.args)
        self.varies.append(op == "input" or moves)
        return len(self.entries) - 1

    def constant(self, number: Fraction | float) -> Slot:
        if number not in self._constants:
            self._constants[number] = self.write("constant", data=number)
        return self._constants[number]

    def linear(self, slots: Sequence[Slot], weights: Sequence[int], divisor: int = 1) -> Slot:
        if divisor == 0:
            return self.constant(math.nan)
        if len(slots) == 1 and weights[0] == divisor:
            return slots[0]
        return self.write("linear", slots, (tuple(weights), divisor))

    def compare(self, op: str, a: Slot, b: Slot, *, whole: bool = False) -> bool:
        assert op in COMPARISONS
        if whole:
            return bool(getattr(operator, op)(self.values[a], self.values[b]))
        left, right = self._rounded(a), self._rounded(b)
        if a != b:
            self._decide(((a, 1), (b, 1)), 0 if left == right else abs(left - right))
        return bool(getattr(operator, op)(left, right))

    def apply(self, op: str, *args: Slot) -> Slot:
        """A primitive on numbers, with its piece chosen if it has several."""
        if op in ("maximum", "minimum"):
            return self.extreme(op[:3], args, [1, 1])
        if op in ("abs", "sign", "copysign"):
            return self._signed(op, *args)
        if op in _STAIRS:
            return self._stair(op, *args)
        if op in ("mod", "fmod"):
            return self._remainder(op, *args)
        is_computed = any(self.entries[arg].args for arg in args)
        if op == "atan2" and is_computed and not any(self.values[arg] for arg in args):
            # It depends on the signs of the zeros, which the reals do not have.
            return self.constant(math.nan)
        return self.write(op, args)

    def extreme(self, op: str, slots: Sequence[Slot], counts: Sequence[int]) -> Slot:
        """The `max` or `min`, as the mean of the entries that tie for it."""
        if not slots or any(mpmath.isnan(self.values[slot]) for slot in slots):
            return self.constant(math.nan)
        best = (max if op == "max" else min)(slots, key=self._rounded)
        tied = [i for i, slot in enumerate(slots) if self.compare("eq", slot, best)]
        weights = [counts[i] for i in tied]
        return self.linear([slots[i] for i in tied], weights, sum(weights))

    def ancestors(self, slots: Iterable[Slot]) -> list[Slot]:
        """`slots` and all that they are computed from, in order."""
        found = set(slots)
        for slot in range(max(found, default=-1), -1, -1):
            if slot in found:
                found.update(self.entries[slot].args)
        return sorted(found)

    def is_singular(self, slot: Slot) -> bool:
        """Whether the entry is undefined, or has no derivative, exactly here."""
        op, args, _ = self.entries[slot]
        if not mpmath.isfinite(self.values[slot]):
            return not self._is_masked(slot)
        if not self.varies[slot] or op not in (*_STEEP_AT, "hypot", "atan2"):
            return False
        first, last = self.values[args[0]], self.values[args[-1]]
        if op == "pow" and not self.varies[args[1]] and mpmath.isint(last):
            return False
        if op in _STEEP_AT:
            return bool(abs(first) == _STEEP_AT[op])
        return bool(first == 0 and (last <= 0 if op == "atan2" else last == 0))

    def _is_always_zero(self, entry: Entry) -> bool:
        """As a point's distance from itself is, whose root therefore has no tip."""
        op, args, _ = entry
        zeros = [arg in self._always_zero for arg in args]
        if op in ("mul", "div", "pow", "sqrt"):
            return any(zeros[: 1 + (op == "mul")])
        return (op == "sub" and args[0] == args[1]) or (op in ("add", "linear") and all(zeros))

    def _is_masked(self, slot: Slot) -> bool:
        """Whether the slot is an infinity that the formula itself spells."""
        return self.entries[slot].op in ("constant", "inf") and mpmath.isinf(self.values[slot])

    def _rounded(self, slot: Slot) -> Real:
        if self.bits is None:
            return self.values[slot]
        number = float(self.values[slot])
        if self.bits == 64:
            return number
        with np.errstate(over="ignore"):
            return float(np.float32(number))

    def _decide(self, operands: tuple[tuple[Slot, float], ...], margin: Real) -> None:
        if not math.isnan(margin):
            self.decisions.append(Decision(operands, float(margin)))

    def _sign(self, slot: Slot) -> int:
        self._decide(((slot, 1),), abs(self.values[slot]))
        return int(mpmath.sign(self.values[slot]))

    def _signed(self, op: str, *args: Slot) -> Slot:
        # The reals have no signed zero, so nothing can be said of copysign(a, 0).
        undefined = op == "copysign" and self.values[args[1]] == 0
        if undefined or any(mpmath.isnan(self.values[arg]) for arg in args):
            return self.constant(math.nan)
        sign = math.prod(map(self._sign, args))
        if op == "sign" or sign == 0:
            return self.constant(sign)
        return args[0] if sign > 0 else self.write("neg", args[:1])

    def _stair(self, op: str, slot: Slot) -> Slot:
        number = self._rounded(slot)
        if not math.isfinite(number):
            return self.constant(float(number))
        exact = _as_fraction(number)
        place = exact + Fraction(1, 2) if op == "round" else exact
        self._decide(((slot, 1),), abs(place - round(place)))
        return self.constant(Fraction(_STAIRS[op](exact)))  # type: ignore[arg-type]

    def _is_from_ints(self, slot: Slot) -> bool:
        """Whether it is whole, and no float input went into it."""
        entries = (self.entries[each] for each in self.ancestors([slot]))
        is_constant = all(entry.args or entry.op == "constant" for entry in entries)
        return is_constant and bool(mpmath.isint(self.values[slot]))

    def _remainder(self, op: str, a: Slot, b: Slot) -> Slot:
        top, bottom = self._rounded(a), self._rounded(b)
        is_rounded = (top, bottom) != (self.values[a], self.values[b])
        if is_rounded and bottom and self._is_from_ints(a) and self._is_from_ints(b):
            whole, divisor = int(self.values[a]), int(self.values[b])
            ratio = Fraction(whole, divisor)
            return self.constant(whole - divisor * (math.floor if op == "mod" else int)(ratio))
        if not (math.isfinite(top) and math.isfinite(bottom)) or bottom == 0:
            return self.constant(math.nan)
        ratio = _as_fraction(top) / _as_fraction(bottom)
        quotient = math.floor(ratio) if op == "mod" else math.trunc(ratio)
        reach = float(min(abs(ratio), Fraction(2**1000)))
        self._decide(((a, 1), (b, reach)), float(abs(ratio - round(ratio))) * abs(bottom))
        return self.linear([a, b], [1, -quotient])


def _as_fraction(number: Real) -> Fraction:
    if isinstance(number, float):
        return Fraction(number)
    if mpmath.mag(number) < -(2**14):
        return Fraction(int(mpmath.sign(number)), 2 ** (2**14))
    return Fraction(*mpmath.libmp.to_rational(number._mpf_))
