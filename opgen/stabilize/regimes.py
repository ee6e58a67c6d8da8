"""Joins forms that are each accurate somewhere into one that is accurate everywhere, cheaply."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opgen.graph.node import NAN, Node, Varies, apply, equal, where
from opgen.graph.primitives import is_transcendental
from opgen.graph.walk import substitute, topological
from opgen.stabilize import work
from opgen.stabilize.conditions import EXPONENTIAL_RANGE, Conditions, Ladder
from opgen.stabilize.library import Floats, Mask
from opgen.stabilize.machine import WORTH_SHARING, leaves_of, own_cost
from opgen.stabilize.measure import Bench

# The loss that one more vector instruction must remove, per 300 points.
_PRICE = 0.07
# What a fitted threshold counts for, in instructions, with one input and with several.
_RISK = (2, 14)
_CONVICTED = 3
_MAX_PATCHES = 8
_MAX_CONJUNCTS = 3
_SHORTLIST = 4
_BASES = 3
# Losses are rounded to this, so that their float32 sums are exact in any order.
_QUANTUM = 1 / 32
_CHEAP_PATCH = 8
_PLAINLY_WRONG = 2**12
_NATURAL_EDGES = {0} | {abs(edge) for edges in EXPONENTIAL_RANGE.values() for edge in edges}


class Candidate(NamedTuple):
    node: Node
    guard: tuple[Node, ...] = ()
    """Conditions without which it may not be used."""
    approximate: bool = False
    """Whether it is only near the unit, in a region that the points have to show."""


class Patch(NamedTuple):
    conditions: tuple[Node, ...]
    candidate: Candidate


class Plan(NamedTuple):
    """A base form, and patches of which the last that applies wins."""

    base: Node
    patches: tuple[Patch, ...] = ()


class _Bill(NamedTuple):
    used: frozenset[Node]
    spare: dict[tuple[str, float], int]
    """How many calls of each costly kind a later patch could share."""
    cost: float


class Planner:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._conditions = Conditions(bench)
        self._price = _PRICE * min(np.count_nonzero(bench.weight >= 1 / 4) / 300, 1.3)
        self._leaves = [leaf for leaf in leaves_of(bench.unit) if leaf.kind == "float"]
        self._risk = _RISK[len(self._leaves) > 1]
        # A threshold that fences in a form which is worse than written must not be a near thing.
        self._risk *= _CONVICTED if np.isfinite(bench.ceiling).any() else 1
        self._patches: dict[tuple[Plan, Candidate], Patch | None] = {}
        self._bills: dict[Plan, _Bill] = {}
        self._prices: dict[Node, float] = {}
        self._costly: set[Node] = set()
        self._parts: dict[Node, frozenset[Node]] = {}

    def best(self, candidates: Sequence[Candidate], previous: Plan, thorough: bool) -> Plan:
        bases = [Plan(c.node) for c in candidates if not c.guard and not c.approximate]
        chosen = sorted(bases, key=self.score)[: _BASES if thorough else 1]
        # A cheap form that fails on many points may need only one cheap patch.
        chosen += sorted(
            bases, key=lambda plan: self.loss(plan).sum() / 400 + self._price * self.cost(plan)
        )[: 1 + thorough]
        # So may one that fails only at limits.
        regular = ~self.bench.is_limit
        chosen += sorted(
            bases, key=lambda plan: self.loss(plan)[regular].sum() + self._price * self.cost(plan)
        )[:1]
        plans = dict.fromkeys([*chosen, previous])
        best = previous
        for plan in sorted(plans, key=self.score):
            # Patches only add cost, and at best remove all the loss.
            if plan is previous or self._price * (self.cost(plan) + 2) < self.score(best):
                # One dear patch would otherwise win over two cheap ones that do the same.
                cheap = [c for c in candidates if self._extra_cost(plan, c) <= _CHEAP_PATCH]
                grown = self._grown(plan, cheap, self.score(best))
                grown = self._grown(grown, candidates, self.score(best))
                best = min(best, self._tidied(grown, bases), key=self.score)
        return best

    def score(self, plan: Plan) -> float:
        loss = float(_quantised(self.loss(plan)).sum())
        return loss + self._price * self.cost(plan) + self.risk(plan)

    def risk(self, plan: Plan) -> float:
        """A threshold that was fitted to the points may be wrong between them."""
        fitted = [c for p in plan.patches for c in p.conditions if c not in p.candidate.guard]
        return self._price * self._risk * sum(map(_is_threshold, fitted))

    def price_of(self, cost: float) -> float:
        """The loss that this much more work must remove."""
        return self._price * cost

    def loss(self, plan: Plan) -> Floats:
        loss = self.bench.losses(plan.base)
        for conditions, candidate in plan.patches:
            loss = np.where(self._holds(conditions), self.bench.losses(candidate.node), loss)
        return loss

    def cost(self, plan: Plan) -> float:
        return self._bill(plan).cost

    def _bill(self, plan: Plan) -> _Bill:
        """With each costly call that both sides of a choice make counted once; see `_merged`."""
        if plan not in self._bills:
            if plan.patches:
                used, spare, cost = self._bill(Plan(plan.base, plan.patches[:-1]))
                conditions, candidate = plan.patches[-1]
            else:
                used, spare, cost = frozenset(), {}, 0.0
                conditions, candidate = (), Candidate(plan.base)
            tested = frozenset().union(*map(self._nodes, conditions))
            own, prices = self._nodes(candidate.node), self._prices
            cost += sum(prices[node] for node in (own | tested) - used) + len(conditions)
            free, spare = dict(spare), dict(spare)
            calls = [(node, (node.op, prices[node])) for node in (own | tested) & self._costly]
            for node, key in calls:
                if node in used:
                    free[key] = free.get(key, 0) - 1
            for node, key in calls:
                if node not in used and node not in tested:
                    if free.get(key, 0) > 0:
                        cost -= key[1] - 2
                    else:
                        spare[key] = spare.get(key, 0) + 1
                    free[key] = free.get(key, 0) - 1
            work.steps += 2 + len(used) // 64
            self._bills[plan] = _Bill(used | own | tested, spare, cost)
        return self._bills[plan]

    def node(self, plan: Plan) -> Node:
        result = plan.base
        for conditions, candidate in plan.patches:
            condition = functools.reduce(Node.__and__, conditions)
            plain = where(condition, candidate.node, result)
            merged = _merged(
                self.bench, *map(self.bench.expand, (condition, candidate.node, result))
            )
            result = min(plain, merged, key=self.bench.cost)
        return result

    def _nodes(self, form: Node) -> frozenset[Node]:
        if form not in self._parts:
            self._parts[form] = frozenset(topological([self.bench.expand(form)]))
            for node in self._parts[form].difference(self._prices):
                self._prices[node] = self.bench.price(node)
                if self._prices[node] > WORTH_SHARING:
                    self._costly.add(node)
        return self._parts[form]

    def _holds(self, conditions: Sequence[Node]) -> Mask:
        holds = np.ones(len(self.bench.indices), bool)
        for condition in conditions:
            holds &= self.bench.model.value(condition)
        return holds

    def _grown(self, plan: Plan, candidates: Sequence[Candidate], rival: float) -> Plan:
        while len(plan.patches) < _MAX_PATCHES and self._price * self.cost(plan) <= rival:
            loss, best = self.loss(plan), plan
            promises = []
            for candidate in candidates:
                gain = _quantised(loss - self.bench.losses(candidate.node)) * self._holds(
                    candidate.guard
                )
                hope = float(np.maximum(gain, 0).sum())
                if hope > 2 * self._price:
                    price = self._price * (self._extra_cost(plan, candidate) + 2)
                    promises.append((hope - price, candidate, gain))
            promises.sort(key=lambda promise: -promise[0])
            now = lowest = self.score(plan)
            for promise, candidate, gain in promises[:_SHORTLIST]:
                if now - promise >= lowest:
                    break
                if (plan, candidate) not in self._patches:
                    self._patches[plan, candidate] = self._patch(plan, candidate, gain)
                patch = self._patches[plan, candidate]
                trial = plan if patch is None else Plan(plan.base, (*plan.patches, patch))
                if self.score(trial) < lowest:
                    best, lowest = trial, self.score(trial)
            if best is plan:
                break
            plan = best
        return plan

    def _extra_cost(self, plan: Plan, candidate: Candidate) -> float:
        trial = Plan(plan.base, (*plan.patches, Patch(candidate.guard, candidate)))
        return self.cost(trial) - self.cost(plan)

    def _tidied(self, plan: Plan, bases: Sequence[Plan]) -> Plan:
        """Later patches leave earlier forms less to do, which a cheaper one may do, or none."""
        while True:
            better = min([plan, *self._neighbours(plan, bases)], key=self.score)
            if better is plan:
                return plan
            plan = better

    def _neighbours(self, plan: Plan, bases: Sequence[Plan]) -> Iterator[Plan]:
        loss, patches = self.loss(plan), plan.patches
        left = np.ones(len(loss), bool)

        def substitutes(region: Mask) -> list[Node]:
            limit = loss[region].sum() + 1
            return [base.base for base in bases if self.loss(base)[region].sum() <= limit]

        for index, (conditions, candidate) in reversed(list(enumerate(patches))):
            before, after, holds = patches[:index], patches[index + 1 :], self._holds(conditions)
            yield Plan(plan.base, before + after)
            if not candidate.guard and not candidate.approximate:
                yield Plan(candidate.node, after)
                yield Plan(candidate.node, before + after)
                for form in substitutes(left & holds):
                    yield Plan(plan.base, (*before, Patch(conditions, Candidate(form)), *after))
            left &= ~holds
        yield from (Plan(form, patches) for form in substitutes(left))

    def _patch(self, plan: Plan, candidate: Candidate, gain: np.ndarray) -> Patch | None:
        forms = [candidate.node, plan.base, *(patch.candidate.node for patch in plan.patches)]
        ladders = self._conditions.ladders(forms)
        work.steps += 2 * len(ladders)
        conditions = list(candidate.guard)
        if candidate.node is NAN:
            ladders = [edge for ladder in ladders if (edge := ladder.domain_edge()) is not None]
        elif candidate.approximate:
            ladders = [
                ladder
                for ladder in ladders
                if (ladder.is_pointwise and not self._has_other_roots(ladder))
                or ladder.subjects[0] in self._leaves
            ]
        # With several inputs, the points are too sparse to show where an approximation ends.
        pointwise = candidate.approximate and len(self._leaves) > 1 and candidate.node is not NAN
        for turn in range(_MAX_CONJUNCTS):
            must = not conditions or (pointwise and turn == 0)
            if not must and gain.min() >= 0:
                break
            options = [
                ladder for ladder in ladders if ladder.is_pointwise or not (pointwise and must)
            ]
            total, condition = _best_test(options, gain)
            if turn == 0 and total < 0.9 * np.maximum(gain, 0).sum():
                # One test is not enough, so the first only has to keep what is to be gained.
                lenient = _best_test(options, np.where(gain < 0, _quantised(gain / 16), gain))[1]
                if lenient is not None:
                    rest = gain * self.bench.model.value(lenient)
                    if _best_test(ladders, rest)[0] > total + 4 * self._price:
                        total, condition = np.inf, lenient
            if condition is None or not (must or total > gain.sum() + 2 * self._price):
                break
            conditions.append(condition)
            gain = gain * self.bench.model.value(condition)
        if not conditions or (pointwise and len(conditions) == len(candidate.guard)):
            return None
        if len(self._leaves) > 1 and not self._is_credible(candidate, conditions, gain):
            return None
        # A NaN in an input that the patch does not read must still come through.
        read = leaves_of(candidate.node, *(c for c in conditions if c.op not in ("ne", "not")))
        conditions += [
            equal(leaf, leaf)
            for leaf in self._leaves
            if leaf not in read and candidate.node is not NAN
        ]
        return Patch(tuple(conditions), candidate)

    def _has_other_roots(self, ladder: Ladder) -> bool:
        """A sum may vanish at a singular point, and also along a curve that no point lies on."""
        (subject, *_), several = ladder.subjects, len(leaves_of(ladder.subjects[0])) > 1
        if ladder.test != "zero" or not several or subject.op not in ("add", "sub"):
            return False
        return any(is_transcendental(node) for node in topological([subject]))

    def _is_credible(self, candidate: Candidate, conditions: list[Node], gain: np.ndarray) -> bool:
        """Among sparse points, some test will always single out the few that a form suits."""
        bench, fitted = self.bench, [c for c in conditions if c not in candidate.guard]
        finite = np.isfinite(list(bench.points.values())).all(axis=0)
        if candidate.node is NAN or candidate.node is bench.unit:
            return True
        if candidate.approximate:
            # It must not put a wrong number where there was a NaN, or a better one.
            wrong = bench.errors(candidate.node, proposed=True) > _PLAINLY_WRONG
            wrong &= self._holds(conditions) & bench.inside & (~finite | (bench.weight == 1))
            wrong &= (gain < 0) | np.isnan(bench.model.value(bench.unit))
            return not (any(map(_is_threshold, fitted)) or wrong.any())
        ordered = [c for c in fitted if c.op in ("lt", "gt")]
        evidence = (gain > 0) & (finite | (not any(map(_is_threshold, fitted))))
        return evidence.sum() > len(ordered)


def _is_threshold(condition: Node) -> bool:
    if condition.op == "ne":
        return bool(condition.args[0].args) and condition.args[0].op not in ("sqrt", "log", "log1p")
    if condition.op not in ("lt", "gt"):
        return False
    edge = condition.args[1]
    return edge.op != "number" or abs(edge.attr) not in _NATURAL_EDGES


def _quantised(values: Floats) -> np.ndarray:
    return (np.rint(values / _QUANTUM) * _QUANTUM).astype(np.float32)


def _best_test(ladders: Sequence[Ladder], gain: np.ndarray) -> tuple[float, Node | None]:
    """Of equally good thresholds, the middle one, which is the safest between the points."""
    if not ladders or not (gain > 0).any():
        return 0.0, None
    counting, width = np.flatnonzero(gain), 1 + max(len(each.thresholds) for each in ladders)
    bins = np.stack([each.passed for each in ladders])[:, counting]
    bins = bins + width * np.arange(len(ladders))[:, None]
    gains = np.bincount(bins.ravel(), np.tile(gain[counting], len(ladders)), width * len(ladders))
    # For each ladder, what each test gains, from the strictest on.
    sums = gains.reshape(-1, width)[:, :0:-1].cumsum(axis=1)
    best, winner, top = (0.0, 0), None, float(sums.max())
    for index in np.flatnonzero(sums.max(axis=1) == top).tolist() if top > 0 else ():
        ladder = ladders[index]
        totals = sums[index, -len(ladder.thresholds) :][:: 1 if ladder.loosens else -1]
        first = last = int(totals.argmax())
        while last + 1 < len(totals) and totals[last + 1] == top:
            last += 1
        run = ladder.thresholds[first : last + 1]
        rung = first + run.index(0) if 0 in run else (first + last + 1) // 2
        merit = (top, 2 if 0 in run and ladder.test != "undefined" else min(len(run) - 1, 2))
        if merit > best:
            best, winner = merit, (ladder, rung)
    return best[0], winner and winner[0].condition(winner[1])


def _merged(bench: Bench, condition: Node, taken: Node, other: Node) -> Node:
    """where(c, f(a), f(b)) as f(where(c, a, b)), at any depth, since both sides are computed."""
    while True:
        left, right = topological([taken]), topological([other])
        fixed = set(topological([condition])) | (set(left) & set(right)) | bench.shared
        pairs = (
            (a, b)
            for a in left
            if a not in fixed and a.varies == Varies.PER_ELEMENT and own_cost(a) >= WORTH_SHARING
            for b in right
            if b not in fixed and (b.op, b.kind, own_cost(b)) == (a.op, a.kind, own_cost(a))
            if a.op != "polygamma" or a.args[1] is b.args[1]
        )
        pair = next(pairs, None)
        if pair is None:
            return where(condition, taken, other)
        a, b = pair
        shared = apply(a.op, *(where(condition, x, y) for x, y in zip(a.args, b.args, strict=True)))
        (taken,), (other,) = substitute([taken], {a: shared}), substitute([other], {b: shared})
