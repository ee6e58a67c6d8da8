"""Errors in ULP against the exact value, allowing for the condition number."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from opgen.graph.node import Node, Varies, apply
from opgen.graph.walk import conjuncts, topological
from opgen.stabilize.library import Floats, Mask
from opgen.stabilize.machine import Expander, own_cost, squared_exponentials
from opgen.stabilize.model import FORMATS, NOISE_SCALE, Model
from opgen.stabilize.sampling import Problem, Sample, sample
from opgen.stabilize.truth import Oracle

TARGETS = (4.0, 8.0, 256.0)
"""The ULP allowed in a value, a first derivative and a second."""
WRONG = 2.0**60
"""The error of a NaN or an infinity in the wrong place."""
WRONG_LOSS = 8
"""What a point of weight 1 counts against a form that is wrong there."""

_AUDIT_DENSITY = 1
_CLOSED = {"lt": "le", "gt": "ge"}
# Float64 arithmetic stands in for mpmath wherever its own error is below this many ULP.
_TRUSTED_NOISE = {32: 2.0**22, 64: 2.5}
# Digits that the conditioning excuses are still worth a little, from this many ULP on.
_SOFT_ULPS = 128.0
_MAX_SLIP = 64
# For a larger error, a proposed form is not worth the price of a condition number.
_HOPELESS_ULPS = 2.0**14
_SOFT_WEIGHT = 1 / 12
# The loss for being worse than written, which neither a saving nor a repair elsewhere makes up for.
_FORBIDDEN = 512
# Not 0, since a caller may want only one of the gradients.
_SHARED_PRICE = 1 / 8


def ulps(values: Floats, exact: Floats, bits: int) -> Floats:
    """The distance from `exact` in units of its last place. Underflow to 0 is no error."""
    number = FORMATS[bits]
    with np.errstate(all="ignore"):
        rounded = exact.astype(number.dtype).astype(np.float64)
        gap = np.abs(values - exact)
        error = np.where(gap <= number.tiny, 0, gap / _spacing(exact, bits))
        same = (values == rounded) | (np.isnan(values) & np.isnan(exact))
        return np.where(same, np.fmin(error, 0.5) * np.isfinite(rounded), np.fmin(error, WRONG))


def _spacing(exact: Floats, bits: int) -> Floats:
    number = FORMATS[bits]
    return np.ldexp(number.eps, np.frexp(np.maximum(np.abs(exact), number.tiny))[1] - 1)


def _is_rounded(exponent: Node) -> bool:
    """Whether a constant exponent is no float, and has no root function that would be exact."""
    return exponent.op != "number" or exponent.attr.denominator not in (1, 2, 3, 4, 8, 16)


def rough_log2(values: Floats) -> Floats:
    """Within 0.09 of log2, and the same on every machine."""
    mantissa, exponent = np.frexp(values)
    return exponent + 2 * mantissa - 2


class Reference:
    """A unit at a sample's points, with the exact values that both compute types share."""

    def __init__(self, problem: Problem, points: Sample, parent: Reference | None = None) -> None:
        self.problem, self.unit, self.sample = problem, problem.unit, points
        self.expand: Expander = parent.expand if parent else Expander()
        self.model = Model(points.points, 64, self.expand)
        self.oracle: Oracle = Oracle(
            self.unit, self.model, problem.domain, parent.oracle if parent else None
        )


class Bench:
    """Measures forms of one unit in one compute type."""

    def __init__(
        self,
        reference: Reference,
        bits: int,
        equivalents: Sequence[Node] = (),
        beside: Iterable[Node] = (),
    ) -> None:
        """`equivalents` stand in for the unit where mpmath cannot settle it.

        `beside` is what the same kernel computes anyway.
        """
        self.equivalents = equivalents
        self.shared = frozenset(topological(map(reference.expand, beside)))
        self.shared = self.shared.union(squared_exponentials(self.shared))
        order = reference.problem.order
        self.reference, self.bits, self.order = reference, bits, order
        self.unit, self.expand = reference.unit, reference.expand
        self.target = TARGETS[order]
        sample, wide = reference.sample, reference.model
        self.indices = np.flatnonzero(sample.single) if bits == 32 else np.arange(len(sample))
        self.points = {leaf: column[self.indices] for leaf, column in sample.points.items()}
        self.model = Model(self.points, bits, self.expand) if bits == 32 else wide
        self.inside = sample.inside[self.indices]
        self.weight, self.ceiling = sample.weight[self.indices], sample.ceiling[self.indices]
        self.exact = wide.value(self.unit)[self.indices]
        self._has_nan = np.isnan(list(self.points.values())).any(axis=0)
        self.known = np.ones(len(self.indices), bool)
        self.is_limit = ~self.known
        for condition in reference.problem.certain:
            self.known &= self.model.value(condition) | self._has_nan
        for decision in reference.oracle.decisions:
            here, there = self.model.value(decision), wide.value(decision)[self.indices]
            self.known &= (here == there) | (there != there)
        self._rounded_exponents = np.zeros(len(self.indices))
        for node in topological([self.unit]):
            if node.op == "pow" and node.args[1].varies != Varies.NEVER:
                # Rounding decides whether so large an exponent is odd.
                base, power = map(self.model.value, node.args)
                self.known &= ~((base < 0) & (abs(power) > 2**20))
            elif node.op in ("sin", "cos", "tan") and node.args[0].args:
                # A rounded angle this large says nothing of the phase.
                angle = abs(self.model.value(node.args[0]))
                finite = np.isfinite(list(self.points.values())).all(axis=0)
                self.known &= ~(
                    finite
                    & (angle * FORMATS[bits].eps > 1 / 4)
                    & (wide.noise(node.args[0])[self.indices] != 0)
                )
            elif node.op == "pow" and _is_rounded(node.args[1]):
                base, power = map(self.model.value, node.args)
                self._rounded_exponents += abs(power * np.frexp(base)[1]) / 8
        self._slack = np.zeros(len(self.indices))
        self.unsettled = ~np.ones(len(self.indices), bool)
        self._stand_ins: dict[int, Oracle] = {}
        self._consult_oracle()
        self.inside = self.inside | self._limits_at_the_edge()
        self._conditions = np.full(len(self.indices), np.nan)
        self._losses: dict[Node, Floats] = {}
        self._excuse_rounded_poles()
        self._written = self.raw_errors(self.unit)

    def _consult_oracle(self) -> None:
        wide = self.reference.model
        with np.errstate(all="ignore"):
            noise = wide.noise(self.unit)[self.indices]
            own = np.where(noise == 0, 0, noise / np.abs(self.exact) * NOISE_SCALE)
        trusted = wide.is_sound(self.unit)[self.indices] & (own <= _TRUSTED_NOISE[self.bits])
        if self.bits == 64:
            self._slack = np.where(trusted, 1 + 2 * np.minimum(own, WRONG), 0)
        others = [Oracle(form, wide, self.reference.problem.domain) for form in self.equivalents]
        for position in np.flatnonzero(~trusted & self.known):
            index = int(self.indices[position])
            truth = self.reference.oracle.truth(index)
            for oracle in others if truth is None else ():
                truth = oracle.truth(index)
                if truth is not None and truth.value == truth.value:
                    self._stand_ins[index] = oracle
                    break
                truth = None
            if truth is None:
                self.known[position], self.unsettled[position] = False, True
            else:
                self.exact[position], self.is_limit[position] = truth.value, truth.is_limit
        # The sign of a pole is that of a zero, which mpmath lacks.
        written = self.model.value(self.unit)
        at_pole = self.is_limit & np.isinf(self.exact) & np.isinf(written)
        self.known &= ~(at_pole & (written != self.exact))
        self.known &= ~np.isnan(self.exact) | np.isnan(written)
        if self.order > 0:
            self.known &= ~(self.is_limit & np.isnan(self.exact))
        if self.order == 2:
            self.known &= ~np.isnan(self.exact) | self._has_nan

    def _limits_at_the_edge(self) -> Mask:
        """x*log(x) at 0 is its limit from inside, even if the domain is x > 0."""
        found = self.known & self.is_limit & np.isfinite(self.exact)
        for condition in conjuncts(self.reference.problem.domain):
            # A param's range is checked, so its edge is never reached.
            if condition.op in _CLOSED and condition.varies == Varies.PER_ELEMENT:
                condition = apply(_CLOSED[condition.op], *condition.args)
            found &= self.reference.model.value(condition)[self.indices]
        return found

    def _excuse_rounded_poles(self) -> None:
        """1/(x + 0.1) is infinite at the float nearest to -0.1, whose last bit decides it all."""
        model, suspect = self.model, np.zeros(len(self.indices), bool)
        for node in topological([self.unit]):
            if node.op in ("add", "sub") and node.varies != Varies.NEVER:
                with np.errstate(over="ignore"):
                    noise = model.noise(node) * (NOISE_SCALE * FORMATS[self.bits].eps)
                suspect |= abs(model.value(node)) < noise
        suspect &= self.known & np.isfinite(self.exact) & ~np.isfinite(model.value(self.unit))
        self.known &= ~(suspect & (self.conditions(suspect) * FORMATS[self.bits].eps > 1 / 8))

    def seen_errors(self, form: Node) -> Floats:
        seen = ulps(self.model.value(form), self.exact, self.bits) - self._slack
        return np.where(self.known, np.maximum(seen, 0), 0)

    def likely_errors(self, form: Node, model: Model | None = None) -> Floats:
        with np.errstate(all="ignore"):
            size = np.abs(self.exact)
            likely = (model or self.model).noise(form) / size * (NOISE_SCALE * 1.25)
            usable = np.isfinite(likely) & (size > 16 * FORMATS[self.bits].tiny) & ~self.is_limit
        return np.where(usable & self.known, np.minimum(likely, WRONG), 0)

    def raw_errors(self, form: Node) -> Floats:
        """The ULP error at each point: the larger of the one seen and the one that is likely."""
        return np.maximum(self.seen_errors(form), self.likely_errors(form))

    def conditions(self, wanted: Mask) -> Floats:
        """Condition numbers where `wanted`, and wherever else they are known; 1 elsewhere."""
        for position in np.flatnonzero(wanted & np.isnan(self._conditions)):
            index = int(self.indices[position])
            self._conditions[position] = self._stand_ins.get(
                index, self.reference.oracle
            ).condition(index)
        return np.where(np.isnan(self._conditions), 1, self._conditions)

    def errors(self, form: Node, proposed: bool = False) -> Floats:
        """The ULP error after allowing for conditioning, which never excuses a NaN."""
        raw = self.raw_errors(form)
        finite = np.isfinite(self.model.value(form)) & np.isfinite(self.exact)
        hopeful = (raw < _HOPELESS_ULPS) | (form is self.unit or not proposed)
        excusable = finite & (raw > self.target)
        allowance = self.conditions(excusable & hopeful) + self._rounded_exponents
        # Nor does it excuse throwing away digits that the written form keeps.
        allowance = np.minimum(allowance, np.where(self._written > self.target, np.inf, _MAX_SLIP))
        return np.where(excusable, raw / allowance, raw)

    def losses(self, form: Node) -> Floats:
        """How much each point counts against a form, from 0 to about `WRONG_LOSS`."""
        if form not in self._losses:
            excess = rough_log2(np.maximum(self.errors(form, proposed=True) / self.target, 1))
            hard = np.minimum(excess, 4) + np.clip(excess - 4, 0, 16) / 4
            soft = np.clip(rough_log2(np.maximum(self.raw_errors(form) / _SOFT_ULPS, 1)), 0, 12)
            loss = (hard + (_SOFT_WEIGHT * soft if self.order < 2 else 0)) * self.weight
            # A NaN at least shows that something is wrong.
            hidden = np.isnan(self.model.value(self.unit)) & np.isfinite(self.model.value(form))
            loss = np.where(hidden & (hard >= WRONG_LOSS), 1.5 * loss, loss)
            if form is not self.unit:
                # Outside the domain, a form only has to keep what the written one gets right.
                loss = np.where(self.inside | (self._written <= self.target), loss, 0)
                loss = loss + _FORBIDDEN * (self.seen_errors(form) > self.ceiling)
            else:
                loss = np.where(self.inside, loss, 0)
            self._losses[form] = loss
        return self._losses[form]

    def audited(self, form: Node, seed: int) -> Bench | None:
        """This bench with the fresh points at which `form` fails; None if there are none."""
        problem = self.reference.problem
        points = sample(problem, _AUDIT_DENSITY, seed, also=form, bits=self.bits)
        fresh = self.at(points)
        # Only a direct call finds the condition numbers that excuse large errors.
        fresh.errors(form)
        losses = fresh.losses(form)
        # The form is already known to fail about this often, so look again only if it does worse.
        if losses.sum() < 1.5 + self.losses(form).sum() * len(losses) / len(self.indices) / 2:
            return None
        return self.joined(points, fresh.indices[losses > 0])

    def at(self, points: Sample) -> Bench:
        """The same unit at other points."""
        reference = Reference(self.reference.problem, points, self.reference)
        return Bench(reference, self.bits, self.equivalents, self.shared)

    def joined(self, points: Sample, indices: np.ndarray) -> Bench:
        return self.at(self.reference.sample.joined(points, indices))

    def price(self, node: Node) -> float:
        return own_cost(node) * (_SHARED_PRICE if node in self.shared else 1)

    def cost(self, form: Node) -> float:
        return sum(map(self.price, topological([self.expand(form)])))
