"""A running error bound for the formula as written, and for its derivatives by the chain rule.

Each number is carried as a magnitude and an error. Terms are added by magnitude, so cancellation
anywhere shows as an error that is large beside the true result. This sets tolerances, never truth.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import mpmath
import numpy as np

from opgen.graph.exact import evaluate_primitive
from opgen.testing.oracle import ORDER, Oracle, Quantity
from opgen.testing.tape import BARRIERS, LEAVES, Real, Slot, Tape

_SUMS = frozenset(["add", "sub", "neg", "linear", "result", *BARRIERS])
_CORRECTLY_ROUNDED = frozenset([*_SUMS, "mul", "div", "sqrt"])
_SINGULAR_AT = {
    **dict.fromkeys(["div", "pow", "sqrt", "cbrt", "log", "log2", "log10"], (0,)),
    **dict.fromkeys(["asin", "acos", "atanh", "acosh"], (-1, 1)),
    "log1p": (-1,),
}
# A branch counts as decided when rounding would have to be this much worse than its bound.
_SAFETY = 8
_STENCIL_BITS, _STENCIL_STEP_BITS = 320, 40
# A blocked sum may add this many terms one after another, and then goes pairwise.
_LONGEST_RUN = 128


class Bound:
    """A magnitude, and the error in computing it, in units of the working precision."""

    __slots__ = ("error", "size")

    def __init__(self, size: float, error: float = 0.0) -> None:
        self.size, self.error = size, error

    def __add__(self, other: Bound) -> Bound:
        return Bound(self.size + other.size, self.error + other.error)

    def __mul__(self, other: Bound) -> Bound:
        if not (self.size or self.error) or not (other.size or other.error):
            return _NOTHING
        return Bound(self.size * other.size, self.size * other.error + self.error * other.size)


_NOTHING = Bound(0.0)
Flow = defaultdict[Slot, Bound]


def _summing(count: int) -> float:
    """The error of a sum, relative to the total size of its terms."""
    return math.log2(2 + count) / 2 + min(count, _LONGEST_RUN) / 16


def _flow(seeds: Iterable[tuple[Slot, Bound]] = ()) -> Flow:
    flow: Flow = defaultdict(lambda: _NOTHING)
    for slot, bound in seeds:
        flow[slot] += bound
    return flow


class Rounding:
    """The error of each value on a tape, where `uncertain` leaves are off by their last bit."""

    def __init__(self, tape: Tape, bits: int, *, uncertain: bool) -> None:
        self.tape, self._uncertain = tape, uncertain
        self._type = np.float32 if bits == 32 else np.float64
        info = np.finfo(self._type)
        self.eps, self.tiny, self.max = float(info.eps), float(info.tiny), float(info.max)
        self.errors: dict[Slot, float] = {}
        self._sizes: dict[Slot, float] = {}

    def cover(self, slots: Iterable[Slot]) -> None:
        for slot in self.tape.ancestors(slots):
            if slot not in self.errors:
                error = self._error(slot)
                self.errors[slot] = math.inf if math.isnan(error) else error

    def size(self, slot: Slot) -> float:
        if slot not in self._sizes:
            self._sizes[slot] = abs(float(self.tape.values[slot]))
        return self._sizes[slot]

    def active(self, slot: Slot) -> list[int]:
        """The operands that move, or are inexact."""
        args = self.tape.entries[slot].args
        return [i for i, arg in enumerate(args) if self.tape.varies[arg] or self.errors[arg]]

    def derivative(self, slot: Slot, *by: int) -> float:
        """The magnitude of an entry's derivative by some of its operands."""
        op, args, data = self.tape.entries[slot]
        if op in _SUMS:
            is_weighted = op == "linear" and data[0][by[0]] != data[1]
            weight = abs(mpmath.mpf(data[0][by[0]])) / data[1] if is_weighted else 1
            return float(weight) if len(by) == 1 else 0.0
        if op == "mul":
            return self.size(args[1 - by[0]]) if len(by) == 1 else float(sorted(by) == [0, 1])
        return _difference(op, tuple(self.tape.values[arg] for arg in args), tuple(sorted(by)))

    def _is_swamped(self, slot: Slot) -> bool:
        """Whether an operand is too uncertain for a first-order bound, as in 1 / (exp(x) - 1)."""
        op, args, _ = self.tape.entries[slot]
        if not args or op in _SUMS or op == "mul":
            return False
        operand = args[-1] if op == "div" else args[0]
        value, exponent = self.tape.values[operand], self.tape.values[args[-1]]
        spread = _SAFETY * self.eps * self.errors[operand]
        if not spread or (op == "pow" and exponent > 0 and mpmath.isint(exponent)):
            return False
        if op in _SINGULAR_AT:
            return bool(spread > min(abs(value - place) for place in _SINGULAR_AT[op]))
        return bool(spread > 1 and (spread > abs(value) or self.derivative(slot, 0)))

    def _error(self, slot: Slot) -> float:
        op, args, data = self.tape.entries[slot]
        value, size = self.tape.values[slot], self.size(slot)
        if mpmath.isinf(value) and not self.tape.varies[slot]:
            return 0.0
        if not size <= self.max or self._is_swamped(slot):
            return math.inf
        carried = sum(
            self.derivative(slot, i) * self.errors[arg]
            for i, arg in enumerate(args)
            if self.errors[arg]
        )
        if op in ("mul", "pow") and all(self.errors[arg] for arg in args[: 1 + (op == "mul")]):
            by = (0, 1) if op == "mul" else (0, 0)
            spreads = (self.errors[args[i]] for i in by)
            carried += self.derivative(slot, *by) * math.prod(spreads, start=self.eps)
        fits = value == float(self._type(float(value))) and not 0 < size < self.tiny
        if op in LEAVES:
            return size if not fits or (self._uncertain and op == "input") else 0.0
        if op in ("neg", "result", *BARRIERS) or (not carried and value == 0):
            return carried
        if op == "linear" and (len(args) > 2 or carried or not fits):
            terms = sum(self.derivative(slot, i) * self.size(arg) for i, arg in enumerate(args))
            return carried + terms * _summing(sum(map(abs, data[0])))
        if fits and not carried and (op in _CORRECTLY_ROUNDED or op == "pow"):
            return 0.0
        return carried + size * (0.5 if op in _CORRECTLY_ROUNDED else 1) + self.tiny / self.eps


def is_decided(tape: Tape, bits: int) -> bool:
    """Whether arithmetic in `bits` is certain to take the branches that the tape took."""
    rounding = Rounding(tape, bits, uncertain=False)

    def is_computed(slot: Slot) -> bool:
        op, args, _ = tape.entries[slot]
        return bool(args) and (op != "neg" or bool(tape.entries[args[0]].args))

    # A leaf is only rounded, which the branch has already allowed for.
    risky = [d for d in tape.decisions if any(is_computed(slot) for slot, _ in d.operands)]
    rounding.cover(slot for decision in risky for slot, _ in decision.operands)
    for operands, margin in risky:
        errors = [rounding.errors[slot] * weight for slot, weight in operands if is_computed(slot)]
        if any(errors) and not margin > _SAFETY * rounding.eps * sum(errors):
            return False
    return True


class RunningError:
    """Bounds for each quantity of an oracle. Its `vjp` must be settled if it has declared rules."""

    def __init__(self, oracle: Oracle, bits: int, *, uncertain: bool = True) -> None:
        self._oracle, self._tape = oracle, oracle.tape
        self._rounding = Rounding(oracle.tape, bits, uncertain=uncertain)
        self._rounding.cover(oracle.live)
        self._partials: dict[tuple[int, ...], Bound] = {}

    def bound(self, quantity: Quantity) -> list[float]:
        """The absolute error of each entry; infinite where the written form may overflow."""
        oracle, rounding = self._oracle, self._rounding
        elements = oracle.elements(quantity)
        if quantity == "value":
            errors = [rounding.errors[y.slot] for y in elements]
        elif self._may_overflow(ORDER[quantity]):
            errors = [math.inf] * len(elements)
        else:
            flow = self._flow_of(quantity)
            by_input = elements is oracle.inputs
            depth = _summing(sum(y.copies for y in oracle.outputs))
            errors = [
                (flow[e.slot].error + depth * flow[e.slot].size) / (e.copies if by_input else 1)
                for e in elements
            ]
        return [math.inf if math.isnan(error) else error * rounding.eps for error in errors]

    def _may_overflow(self, order: int) -> bool:
        # The quotient rule squares its operands, once for each order.
        limit = (1 / self._rounding.tiny) ** (1 / 2**order)
        moving = (slot for slot in self._oracle.live if self._tape.varies[slot])
        risky = {
            slot
            for user in moving
            if self._tape.entries[user].op not in _SUMS
            for slot in (user, *self._tape.entries[user].args)
            if self._tape.varies[slot] and self._rounding.size(slot)
        }
        size, errors, eps = self._rounding.size, self._rounding.errors, self._rounding.eps
        # What cancels identically is traced as a faint remainder, and computed as a far larger one.
        return any(not 1 / limit - eps * errors[slot] < size(slot) < limit for slot in risky)

    def _flow_of(self, quantity: Quantity) -> Flow:
        oracle = self._oracle
        declared, bends = self._declared_edges()
        tangents = _flow((x.slot, Bound(abs(x.seed))) for x in oracle.inputs)
        if quantity != "vjp":
            for slot in oracle.live:
                for arg, partial in self._edges(slot, declared):
                    tangents[slot] += partial * tangents[arg]
        if quantity == "jvp":
            return tangents
        seeds = ((y.slot, Bound(abs(y.seed) * y.copies)) for y in oracle.outputs)
        cotangents = self._pull(_flow(seeds), oracle.live, declared)
        if quantity == "vjp":
            return cotangents
        sources = _flow((slot, bend * tangents[arg]) for slot, arg, bend in bends)
        for slot in oracle.live:
            op, args, _ = self._tape.entries[slot]
            if op not in _SUMS:
                for i, j in itertools.product(self._moving(slot), repeat=2):
                    curvature = self._partial(slot, i, j)
                    sources[args[i]] += cotangents[slot] * curvature * tangents[args[j]]
        return self._pull(sources, oracle.live, declared)

    def _pull(
        self, flow: Flow, slots: list[Slot], declared: Mapping[Slot, list[tuple[Slot, Bound]]]
    ) -> Flow:
        for slot in reversed(slots):
            if slot in flow:
                for arg, partial in self._edges(slot, declared):
                    flow[arg] += partial * flow[slot]
        return flow

    def _declared_edges(
        self,
    ) -> tuple[dict[Slot, list[tuple[Slot, Bound]]], list[tuple[Slot, Slot, Bound]]]:
        """Each declared gradient's slopes: by cotangents, as edges; and by the formula's values."""
        edges: dict[Slot, list[tuple[Slot, Bound]]] = defaultdict(list)
        bends = []
        formula, rounding = set(self._oracle.live), self._rounding
        for (use, _), rule in self._oracle.rules.items():
            results = {leaf: result for result, leaf in rule.cotangents}
            for arg, gradient, copies in rule.gradients if use == "vjp" else ():
                rounding.cover([gradient])
                inside = [slot for slot in self._tape.ancestors([gradient]) if slot not in formula]
                slopes = self._pull(_flow([(gradient, Bound(1.0))]), inside, {})
                whole = Bound(rounding.size(gradient), rounding.errors[gradient])
                for slot, slope in slopes.items():
                    if slot in results:
                        share = Bound(1 / (rounding.size(slot) or 1))
                        edges[results[slot]].append((arg, slope + whole * share))
                    elif slot in formula:
                        bends.append((slot, arg, slope * Bound(copies)))
        return edges, bends

    def _moving(self, slot: Slot) -> list[int]:
        args = self._tape.entries[slot].args if self._tape.varies[slot] else ()
        return [i for i, arg in enumerate(args) if self._tape.varies[arg]]

    def _edges(
        self, slot: Slot, declared: Mapping[Slot, list[tuple[Slot, Bound]]]
    ) -> list[tuple[Slot, Bound]]:
        args = self._tape.entries[slot].args
        own = [(args[i], self._partial(slot, i)) for i in self._moving(slot)]
        return own + declared.get(slot, [])

    def _partial(self, slot: Slot, *by: int) -> Bound:
        if (slot, *by) not in self._partials:
            rounding, (op, args, _) = self._rounding, self._tape.entries[slot]
            size = rounding.derivative(slot, *by)
            moved = () if op in _SUMS else rounding.active(slot)
            carried = sum(
                rounding.derivative(slot, *by, i) * rounding.errors[args[i]] for i in moved
            )
            own = size / 2 if op in _SUMS else size + self._inner_terms(slot, *by)
            if op not in _SUMS and math.isinf(rounding.errors[slot]):
                own = math.inf
            self._partials[slot, *by] = Bound(size, carried + own)
        return self._partials[slot, *by]

    def _inner_terms(self, slot: Slot, *by: int) -> float:
        """A function's derivative is itself a formula. This is the size of what cancels in it."""
        rounding, (op, args, _) = self._rounding, self._tape.entries[slot]
        operand = rounding.size(args[by[-1]])
        if op == "erfcx":
            return math.prod([1 + 2 * operand] * len(by)) * rounding.size(slot)
        if len(by) == 1 or op in ("mul", "div"):
            return 0.0
        return rounding.derivative(slot, by[0]) / (
            rounding.size(slot) if op == "hypot" else max(operand, 1)
        )


@functools.lru_cache(maxsize=4096)
def _stencil(op: str, point: tuple[Real, ...]) -> tuple[list[Real], Callable[..., Real]]:
    # The step is relative for a large operand of a power law, and absolute for anything else.
    scaled = op in ("gate", "div", "pow", "sqrt", "cbrt", "hypot") or op.startswith(("log", "a"))
    sizes = [mpmath.mag(x) if x and mpmath.isfinite(x) else 0 for x in point]
    steps = [mpmath.ldexp(1, (n if scaled else min(n, 0)) - _STENCIL_STEP_BITS) for n in sizes]

    @functools.cache
    def at(*offsets: int) -> Real:
        moved = (x + n * step for x, n, step in zip(point, offsets, steps, strict=True))
        return evaluate_primitive(op, *moved)

    return steps, at


@functools.lru_cache(maxsize=16384)
def _difference(op: str, point: tuple[Real, ...], by: tuple[int, ...]) -> float:
    steps, at = _stencil(op, point)
    with mpmath.workprec(_STENCIL_BITS):
        total = mpmath.mpf(0)
        for taken in itertools.product((False, True), repeat=len(by)):
            used = list(itertools.compress(by, taken))
            term = at(*(used.count(i) for i in range(len(point))))
            total = total - term if len(used) % 2 else total + term
        for i in by:
            total /= steps[i]
    return math.inf if mpmath.isnan(total) else abs(float(total))
