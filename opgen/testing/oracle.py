"""The truth: a tape evaluated and differenced in mpmath, at a precision raised until it settles.

No function has a derivative rule here. A slope is a difference quotient of the whole formula.
That takes one evaluation for each entry of a gradient, and a scan has hundreds. So there it is
`chained`: each function is differenced by itself, and the quotients are multiplied along the tape.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import mpmath
import numpy as np
from mpmath import mpf

from opgen.graph.custom import depth_of
from opgen.graph.exact import evaluate_primitive
from opgen.testing.tape import BARRIERS, Real, Slot, Tape, compute
from opgen.testing.unroll import Call

Quantity = Literal["value", "vjp", "jvp", "hvp"]
ORDER: Mapping[Quantity, int] = {"value": 0, "vjp": 1, "jvp": 1, "hvp": 2}

_AGREEMENT = mpf(2) ** -62
_LEAST_BITS, _MOST_BITS = 352, 12000
# A magnitude beyond this, in bits, cannot cancel down to anything that a float64 can hold.
_RELEVANT_BITS = 3400
_PERIODIC = ("sin", "cos", "tan")
_NUDGE = mpf(2) ** -52
_MOST_NUDGES = 6
_SIGNS = {"add": (1, 1), "result": (1, 1), "sub": (1, -1), "neg": (-1,)}

_UNMOVED: Mapping[Any, Real] = {}

Values = list[Real]
Weights = list[tuple[Slot, Real]]


class Element(NamedTuple):
    """One entry of an input or output: its slot, its tangent or cotangent, and its copies."""

    slot: Slot
    seed: float
    copies: int


class Rule(NamedTuple):
    """A declared `backward`, written on the tape with its branches decided."""

    cotangents: list[tuple[Slot, Slot]]
    """A result, and the leaf that holds its cotangent."""
    gradients: list[tuple[Slot, Slot, int]]
    """An argument, its declared gradient, and the number of copies of that."""


class Oracle:
    def __init__(
        self,
        tape: Tape,
        calls: Sequence[Call],
        inputs: Sequence[Element],
        outputs: Sequence[Element],
        *,
        chained: bool,
    ) -> None:
        self.tape, self.inputs, self.outputs = tape, inputs, outputs
        self.rules: dict[tuple[object, int], Rule] = {}
        self._calls, self._chained = calls[::-1], chained
        self._step = mpf(0)
        self._bases: dict[int, Values] = {}
        self._paths: dict[frozenset[Slot], list[Slot]] = {}
        self._settled_at: dict[Quantity, tuple[int, Values]] = {}
        arguments = [
            int(slot)
            for call in self._calls
            for array in call.unroller.unroll(*call.custom.args[::2])
            for slot in array.flat
        ]
        self.live = self.tape.ancestors([*(output.slot for output in outputs), *arguments])
        self._angle_bits = self._largest_angle()

    @property
    def singular(self) -> bool:
        return any(map(self.tape.is_singular, self.live))

    def elements(self, quantity: Quantity) -> Sequence[Element]:
        """Those that it has an entry for."""
        return self.inputs if quantity in ("vjp", "hvp") else self.outputs

    def settle(self, quantity: Quantity, floor_of: Callable[[Values], float]) -> Values:
        """Each entry to 62 bits, or to within their floor. NaN for one that never settles."""
        bits = min(_LEAST_BITS + self._spread() + 3 * self._angle_bits, _MOST_BITS)
        if self._is_out_of_reach(quantity):
            unknown = [mpmath.nan] * len(self.elements(quantity))
            self._settled_at[quantity] = bits, unknown
            return unknown
        while True:
            coarse, fine = self._at(quantity, bits), self._at(quantity, bits + 32)
            if quantity == "hvp" and self._has_singular_rule():
                coarse = fine = [mpmath.nan] * len(fine)
            floor = floor_of(fine)
            agree = [_agree(a, b, floor) for a, b in zip(coarse, fine, strict=True)]
            # A zero may only mean that the difference was lost in rounding.
            vanishes = any(abs(b) <= floor for b in fine)
            needed = self._bits_to_resolve(quantity, floor) if vanishes else 0
            if (all(agree) and bits >= needed) or bits >= _MOST_BITS:
                self._settled_at[quantity] = bits + 32, fine
                clean = (mpf(0) if abs(b) <= floor else b for b in fine)
                return [b if same else mpmath.nan for b, same in zip(clean, agree, strict=True)]
            bits = min(max(needed, 0 if all(agree) else 2 * bits), _MOST_BITS)

    def sensitivity(self, quantity: Quantity) -> Values:
        """The sum of |z dq/dz| over the inputs, the params and the seeds z. Call `settle` first.

        Where it is `chained`, many z move at once, up or down at random. That gives a lower bound.
        """
        bits, centre = self._settled_at[quantity]
        entries = self.tape.entries
        leaves = (slot for slot in self.live if entries[slot].op in ("input", "scalar"))
        sources: list[Slot | Element] = [slot for slot in leaves if entries[slot].data != 0]
        # One seed alone only scales the result. Several make it a sum, whose terms may cancel.
        for elements, users in ((self.outputs, ("vjp", "hvp")), (self.inputs, ("jvp", "hvp"))):
            seeded = [element for element in elements if element.seed]
            sources += seeded if quantity in users and len(seeded) > 1 else []
        totals = [mpf(0)] * len(centre)
        count = min(len(sources), _MOST_NUDGES) if self._chained else len(sources)
        signs = [1] * count + np.random.default_rng(0).choice(
            [1, -1], len(sources) - count
        ).tolist()
        for first in range(count):
            group = list(zip(sources, signs, strict=True))[first::count]
            changes = [mpf(0)] * len(centre)
            for stretch in (1, 2.3, 5.1):
                moved = self._at(quantity, bits, {z: s * stretch * _NUDGE for z, s in group})
                steps = [abs(a - b) for a, b in zip(moved, centre, strict=True)]
                changes = [b if b > a else a for a, b in zip(changes, steps, strict=True)]
                # One last bit can span many periods, and land near the same value by chance.
                if not any(a > abs(b) / 2**20 for a, b in zip(changes, centre, strict=True)):
                    break
            totals = [a + b / _NUDGE for a, b in zip(totals, changes, strict=True)]
        return totals

    def _has_singular_rule(self) -> bool:
        gradients = [gradient for rule in self.rules.values() for _, gradient, _ in rule.gradients]
        return any(map(self.tape.is_singular, self.tape.ancestors(gradients)))

    def _is_out_of_reach(self, quantity: Quantity) -> bool:
        """Whether a term may be lost beside a number so huge that no precision would keep it."""
        values, entries = self.tape.values, self.tape.entries

        def is_huge(slot: Slot) -> bool:
            return bool(_RELEVANT_BITS < mpmath.mag(values[slot]) < math.inf)

        def cancels(slot: Slot) -> bool:
            terms = entries[slot].args if entries[slot].op in ("add", "sub", "linear") else ()
            return any(is_huge(t) and abs(values[slot]) < abs(values[t]) / 2**64 for t in terms)

        overflows = quantity != "value" and any(is_huge(y.slot) for y in self.outputs)
        return overflows or any(map(cancels, self.live))

    def _spread(self) -> int:
        values = (self.tape.values[slot] for slot in self.live)
        sizes = (abs(mpmath.mag(v)) for v in values if v and mpmath.isfinite(v))
        return int(max((size for size in sizes if size < _RELEVANT_BITS), default=0)) // 32 * 32

    def _largest_angle(self) -> int:
        """In bits. A step in proportion to its input must be this much shorter to fit a period."""
        entries, values = self.tape.entries, self.tape.values
        angles = (values[entries[s].args[0]] for s in self.live if entries[s].op in _PERIODIC)
        sizes = (mpmath.mag(angle) for angle in angles if angle and mpmath.isfinite(angle))
        return int(min(max([0, *sizes]), _RELEVANT_BITS)) // 32 * 32

    def _bits_to_resolve(self, quantity: Quantity, floor: float) -> int:
        """The precision at which a difference quotient as small as `floor` would still show."""
        values, order = self.tape.values, ORDER[quantity]
        tops = [values[output.slot] for output in self.outputs]
        top = max((mpmath.mag(v) for v in tops if v and mpmath.isfinite(v)), default=0)
        narrowest = min((mpmath.mag(values[x.slot] or 1) for x in self.inputs), default=0)
        bits = (
            min(max(top, 0), _RELEVANT_BITS)
            - math.log2(floor)
            - order * (narrowest - self._angle_bits)
        )
        return int(bits / (1 - order / 4)) // 32 * 32 + 32

    def _at(
        self, quantity: Quantity, bits: int, nudges: Mapping[Slot | Element, Real] = _UNMOVED
    ) -> Values:
        with mpmath.workprec(bits):
            # With a ragged step, lost digits show as noise. A round one loses them repeatably.
            # It must not be a likely period, as a multiple of pi would be.
            self._step = mpmath.ldexp(mpmath.sqrt(113), -4 - bits // 4)
            moves_leaf = not all(isinstance(source, Element) for source in nudges)
            values = self._evaluate([], nudges) if moves_leaf else self._base()

            def seeded(elements: Sequence[Element]) -> Weights:
                return [(e.slot, e.seed * (mpf(1) + nudges.get(e, 0))) for e in elements]

            if quantity == "value":
                return [values[output.slot] for output in self.outputs]
            tangents = seeded(self.inputs)
            if quantity == "jvp":
                return self._forward(values, tangents)
            pairs = zip(seeded(self.outputs), self.outputs, strict=True)
            weights = [(slot, seed * e.copies) for (slot, seed), e in pairs if seed]
            if quantity == "vjp":
                totals = self._reverse(values, weights, "vjp")
            else:
                totals = self._second(values, weights, tangents)
            return [total / x.copies for total, x in zip(totals, self.inputs, strict=True)]

    def _evaluate(self, values: Values, nudges: Mapping[Slot | Element, Real] = _UNMOVED) -> Values:
        """Extend `values` to the whole tape, leaving out the branches that are not taken."""
        needed = {*self.live, *(x.slot for x in self.inputs)}
        for slot in range(len(values), len(self.tape.entries)):
            wanted = self._calls or slot in needed
            value = compute(self.tape.entries[slot], values) if wanted else mpmath.nan
            values.append(value * (1 + nudges[slot]) if slot in nudges else value)
        return values

    def _base(self) -> Values:
        return self._evaluate(self._bases.setdefault(mpmath.mp.prec, []))

    def _replay(self, values: Values, changes: Mapping[Slot, Real]) -> Values:
        """The tape's values once some leaves have moved. Barriers keep theirs."""
        entries, sources = self.tape.entries, frozenset(changes)
        if sources not in self._paths:
            reached, path = set(sources), []
            for slot in self.live:
                if entries[slot].op not in BARRIERS and not reached.isdisjoint(entries[slot].args):
                    reached.add(slot)
                    path.append(slot)
            self._paths[sources] = path
        moved = list(values)
        for slot, change in changes.items():
            moved[slot] += change
        for slot in self._paths[sources]:
            moved[slot] = compute(entries[slot], moved)
        return moved

    def _step_for(self, *leaves: Slot) -> Real:
        # It depends on the traced point alone, so that a second difference cancels its error.
        values = (self.tape.values[leaf] for leaf in leaves)
        sizes = [mpmath.mag(value) for value in values if value and mpmath.isfinite(value)]
        size = max(min(sizes, default=0), -_RELEVANT_BITS)
        return mpmath.ldexp(self._step, size - self._angle_bits)

    def _slope(self, values: Values, weights: Weights, leaf: Slot) -> Real:
        step = self._step_for(leaf)
        moved = self._replay(values, {leaf: step})
        terms = [(w, moved[y] - values[y]) for y, w in weights if moved[y] is not values[y]]
        return mpmath.fdot(terms) / step

    def _along(self, values: Values, tangents: Weights) -> tuple[Values, Real]:
        step = self._step_for(*(slot for slot, _ in tangents))
        return self._replay(values, {slot: step * seed for slot, seed in tangents}), step

    def _reverse(self, values: Values, weights: Weights, use: object) -> Values:
        """The gradient of the weighted sum of some slots."""
        if self._chained:
            return self._chain(values, weights, use)
        return self._pull(values, lambda leaf: self._slope(values, weights, leaf), use)

    def _chain(self, values: Values, weights: Weights, use: object) -> Values:
        entries, totals = self.tape.entries, defaultdict[Slot, Real](mpf)
        # A call's cotangents are whole once the first of its results has been passed.
        firsts = {
            min((entries[s].args[1] for y in call.results.values() for s in y.flat), default=-1): n
            for n, call in enumerate(self._calls)
        }
        for slot in reversed(range(max(self.live, default=-1) + 1)):
            if slot in firsts:
                weights = self._declared(firsts[slot], values, totals.__getitem__, use)
            for target, weight in weights:
                totals[target] += weight
            weights = []
            if totals.get(slot) and self.tape.varies[slot] and entries[slot].op not in BARRIERS:
                for i, arg in enumerate(entries[slot].args):
                    if self.tape.varies[arg]:
                        totals[arg] += self._passed(values, slot, i, totals[slot])
        return [totals[x.slot] for x in self.inputs]

    def _passed(self, values: Values, slot: Slot, i: int, weight: Real) -> Real:
        """`weight` times the slope of one entry by its operand `i`."""
        op, args, data = self.tape.entries[slot]
        if op in _SIGNS:
            return weight if _SIGNS[op][i] > 0 else -weight
        if op == "linear":
            return weight if data[0][i] == data[1] else weight * data[0][i] / data[1]
        if op == "mul":
            return weight * values[args[1 - i]]
        operands = [values[arg] for arg in args]

        def change(step: Real) -> Real:
            moved = [*operands[:i], operands[i] + step, *operands[i + 1 :]]
            return evaluate_primitive(op, *moved) - values[slot]

        step, size = self._step_for(args[i]), mpmath.mag(self.tape.values[args[i]] or 1)
        if size < -_RELEVANT_BITS:
            # As for exp(-1e9): log needs a step in proportion to it, and exp would not notice one.
            step = mpmath.ldexp(self._step, size)
            step = step if change(step) else self._step
        return weight * change(step) / step

    def _forward(self, values: Values, tangents: Weights) -> Values:
        if not self._calls:
            moved, step = self._along(values, tangents)
            return [(moved[y.slot] - values[y.slot]) / step for y in self.outputs]
        # A declared gradient defines forward mode only as its transpose.
        seeds = [seed for _, seed in tangents]
        rows = (self._reverse(values, [(y.slot, mpf(1))], y) for y in self.outputs)
        return [mpmath.fdot(row, seeds) for row in rows]

    def _second(self, values: Values, weights: Weights, tangents: Weights) -> Values:
        here = self._reverse(values, weights, "vjp")
        if not self._calls:
            moved, step = self._along(values, tangents)
            there = self._reverse(moved, weights, "vjp")
            return [(b - a) / step for a, b in zip(here, there, strict=True)]

        return self._second_with_rules(values, weights, tangents, here)

    def _second_with_rules(
        self, values: Values, weights: Weights, tangents: Weights, here: Values
    ) -> Values:
        """A declared gradient need not be that of any function, so its own is not symmetric.

        A call inside another counts twice. The other's slopes read it, and its gradient from those
        goes through the other's holds. That from the other's results does not.
        """
        depths = range(1 + max(depth_of(call.custom) for call in self._calls))
        declared: list[Weights] = [[] for _ in depths]

        def slope(leaf: Slot, moving: Sequence[int] = depths) -> Real:
            step = self._step_for(leaf)
            found = self._by_depth(values, [{leaf: step} if d in moving else {} for d in depths])
            there = self._reverse(found[0], weights, "vjp")
            terms = [(b - a, seed) for a, b, (_, seed) in zip(here, there, tangents, strict=True)]
            for own, moved in zip(declared, found, strict=True):
                terms += [(moved[y] - values[y], w) for y, w in own if moved[y] != values[y]]
            return mpmath.fdot(terms) / step

        for number, call in enumerate(self._calls):
            own = depth_of(call.custom)
            for moving in (depths[: own + 1], *([deeper] for deeper in depths[own + 1 :])):
                in_use = functools.cache(functools.partial(slope, moving=moving))
                leaves = (
                    self.tape.entries[s].args[1] for y in call.results.values() for s in y.flat
                )
                if moving[-1] == own or any(map(in_use, leaves)):
                    use = ("hvp", moving[-1])
                    declared[moving[-1]] += self._declared(number, values, in_use, use)
        return [slope(x.slot) for x in self.inputs]

    def _by_depth(self, values: Values, changes: Sequence[Mapping[Slot, Real]]) -> list[Values]:
        """Like `_replay`, with the `changes` for each depth. A deeper `hold` pins only its op's
        results, and not the slopes inside."""
        found = {len(changes) - 1: self._replay(values, changes[-1])}
        for depth in reversed(range(len(changes) - 1)):
            moved = found[depth] = self._replay(values, changes[depth])
            for slot in self.live:
                op, args, data = entry = self.tape.entries[slot]
                if op == "result" and data > depth:
                    moved[slot] = found[data][args[0]] + changes[depth].get(args[1], 0)
                    moved[args[1]] = moved[slot] - moved[args[0]]
                elif args and op != "stop_gradient" and not (op == "hold" and data <= depth):
                    moved[slot] = compute(entry, moved)
        return [found[depth] for depth in range(len(changes))]

    def _pull(self, values: Values, slope: Callable[[Slot], Real], use: object) -> Values:
        """A gradient, given the slope along any leaf, with the declared gradients added to it."""
        declared: Weights = []

        def total(leaf: Slot) -> Real:
            return slope(leaf) + self._slope(values, declared, leaf) if declared else slope(leaf)

        for number in range(len(self._calls)):
            declared += self._declared(number, values, total, use)
        return [total(x.slot) for x in self.inputs]

    def _declared(
        self, number: int, values: Values, slope: Callable[[Slot], Real], use: object
    ) -> Weights:
        call = self._calls[number]
        entries, frame = self.tape.entries, call.unroller.frame
        cotangents = {
            int(slot): slope(entries[slot].args[1]) / int(copies)
            for slots in call.results.values()
            for slot, copies in zip(slots.flat, frame.counts(slots.shape).flat, strict=True)
        }
        if (use, number) not in self.rules:
            self.rules[use, number] = self._write_rule(call, cotangents)
        rule = self.rules[use, number]
        given = {leaf: cotangents[result] for result, leaf in rule.cotangents}
        known = values + [mpmath.nan] * (len(entries) - len(values))
        formula = set(self.live)
        for slot in self.tape.ancestors(gradient for _, gradient, _ in rule.gradients):
            if slot in given:
                known[slot] = given[slot]
            elif entries[slot].op == "stop_gradient" and slot not in formula:
                known[slot] = self._base()[slot]
            elif slot not in formula and (entries[slot].op != "input" or slot >= len(values)):
                known[slot] = compute(entries[slot], known)
        return [(arg, known[gradient] * copies) for arg, gradient, copies in rule.gradients]

    def _write_rule(self, call: Call, cotangents: Mapping[Slot, Real]) -> Rule:
        leaves = {
            result: self.tape.write("input", data=float(value))
            for result, value in cotangents.items()
        }
        arrays = {
            index: np.array([leaves[slot] for slot in slots.flat], int).reshape(slots.shape)
            for index, slots in call.results.items()
        }
        return Rule(list(leaves.items()), call.unroller.rules(call, arrays))


def _agree(a: Real, b: Real, floor: float) -> bool:
    if not (mpmath.isfinite(a) and mpmath.isfinite(b)):
        return bool(a == b or (mpmath.isnan(a) and mpmath.isnan(b)))
    return bool(abs(a - b) <= max(abs(b) * _AGREEMENT, floor))
