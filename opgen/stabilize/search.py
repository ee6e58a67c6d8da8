"""The search: repair the form at a point where it fails, measure what comes, and repeat."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opgen.graph.node import INF, NAN, Node, equal, where
from opgen.graph.walk import conjuncts, topological
from opgen.stabilize import work
from opgen.stabilize.algebra import Expr, TooLarge
from opgen.stabilize.audit import Audit
from opgen.stabilize.library import Floats
from opgen.stabilize.machine import WORTH_SHARING, cost_of, leaves_of
from opgen.stabilize.measure import WRONG_LOSS, Bench, rough_log2
from opgen.stabilize.model import FORMATS, Model
from opgen.stabilize.normal import unguarded
from opgen.stabilize.pieces import Solver, piecewise
from opgen.stabilize.powers import exact_bases, with_powers
from opgen.stabilize.proposals import Proposer, limits, widened, with_huge_for_infinite
from opgen.stabilize.regimes import Candidate, Plan, Planner
from opgen.stabilize.regressions import Regressions
from opgen.stabilize.sampling import Sample
from opgen.stabilize.thrift import Thrift
from opgen.stabilize.truth import is_decision

# By order of derivative: witnesses before each choice of regimes, and tries of each other kind.
_ROUNDS = ((8, 4, 3), (8, 4, 3), (4, 2))
_AUDITS = (3, 3, 1)
_SEPARATIONS = (2, 2, 1)
_MENDS = (2, 2, 0)
_DEFENCES = 8
_MAX_WORSE = 24
_RANGE_COST, _RANGE_SHARE, _RANGE_GROWTH = 10, 0.5, 25
_MAX_DOUBTS, _MAX_WRONG = 150, 12
_STEPS = (200_000, 140_000, 30_000)
_NEGLIGIBLE_LOSS = 0.25
_MAX_FRUITLESS = 5
_MAX_SATURATED = 32
_WORTH_WIDENING = 4
_ORDINARY_REMOTENESS = 40
_COMFORTABLE = 0.8
_WORTH_REWRITING = 0.9
_MODEST, _DEAR = 1.25, 1.5
_BARGAINS = 2
_RESCUE_STEPS = 30_000


def search(bench: Bench, solve: Solver, known: Node | None = None) -> tuple[Node, Bench]:
    """The cheapest accurate form that is found, and all the points that it was judged at.

    `known` is an equal form to start from.
    """
    accurate = bench.losses(bench.unit).sum() <= _NEGLIGIBLE_LOSS
    if accurate and not _may_be_wasteful(bench):
        return bench.unit, bench
    work.restart()
    state = _Search(bench, known)
    if known is not None and not accurate and state.confirms(known):
        return known, state.bench
    form = state.simplified() if accurate else state.repaired(solve)
    thrift = Thrift(state.bench, state.is_as_good)
    form = thrift.economised(form)
    return form if accurate else thrift.sharpened(form), state.bench


def search_from(other: Node, bench: Bench, solve: Solver) -> tuple[Node, Bench]:
    """As `search`, given the other float type's form, which may pay for that type's own faults."""
    if bench.order == 2 or bench.cost(other) <= _MODEST * bench.cost(bench.unit):
        return search(bench, solve, other)
    form, bench = search(bench, solve)
    is_shared = other is not form and bench.cost(other) <= bench.cost(form)
    return other if is_shared and _Search(bench, other).confirms(other) else form, bench


def _may_be_wasteful(bench: Bench) -> bool:
    nodes = topological([bench.expand(bench.unit)], is_decision)
    dear = [node for node in nodes if bench.price(node) >= WORTH_SHARING]
    return any(node.op in ("div", "pow") for node in dear) and bench.order < 2


def _guarded(form: Node, unit: Node) -> list[Node]:
    """Each of the two where the other has plainly failed, which needs no fitted threshold."""
    return [
        where(works, first, second)
        for first, second in [(form, unit), (unit, form)]
        for works in (equal(first, first), abs(first) < INF)
    ]


def _fenced(form: Node, unit: Node, domain: tuple[Node, ...]) -> Node:
    """The form where it works and the domain holds, and else the unit. It costs both together."""
    known = set(leaves_of(unit))
    inside = [part for part in conjuncts(domain) if known.issuperset(leaves_of(part))]
    fenced = where(functools.reduce(Node.__and__, inside, equal(form, form)), form, unit)
    usable = functools.reduce(Node.__and__, exact_bases(unit), equal(unit, unit))
    return where(usable, unit, fenced) if exact_bases(unit) else fenced


class _Search:
    def __init__(self, bench: Bench, known: Node | None) -> None:
        self.candidates = dict.fromkeys([Candidate(bench.unit), Candidate(NAN, approximate=True)])
        self.plan = Plan(bench.unit if known is None else known)
        self.candidates[Candidate(self.plan.base)] = None
        self.tried = np.zeros(0, bool)
        self.fruitless = 0
        self.dearest = 5 * cost_of([bench.expand(bench.unit)]) + 400
        # More inputs mean more derivatives to share the time of a build.
        self.allowance = _STEPS[bench.order] / max(1, len(bench.points) / 3) ** (
            1 + bench.order / 2
        )
        self.proposer: Proposer | None = None
        with contextlib.suppress(TooLarge):
            self.proposer = Proposer(bench.unit, bench.bits, self.allowance)
        self._use(bench)

    def _use(self, bench: Bench) -> None:
        self.bench, self.planner = bench, Planner(bench)
        # This finds the condition numbers that proposed forms are judged by.
        bench.losses(bench.unit)
        self.tried = np.concatenate(
            [self.tried, np.zeros(len(bench.indices) - len(self.tried), bool)]
        )
        columns = np.array(list(bench.points.values()))
        sizes = abs(rough_log2(np.where(columns == 0, 1, abs(columns))))
        self.remoteness = np.nan_to_num(sizes, nan=2000, posinf=2000).max(axis=0)
        # A coincidence such as x == 1 would steer the repair to a special case.
        self.remoteness += 8 * (np.isin(abs(columns), (0, 1)).sum(axis=0))
        self.kinds = self._kinds()
        self._add(limits(bench))

    @functools.cached_property
    def _regressions(self) -> Regressions:
        return Regressions(self.bench)

    @functools.cached_property
    def _audit(self) -> Audit:
        return Audit(self.bench, self._regressions.sample)

    def is_as_good(self, new: Node, old: Node) -> bool:
        bench = self.bench
        if (bench.losses(new) > bench.losses(old) + _NEGLIGIBLE_LOSS / 4).any():
            return False
        # A form that only just passes at these points would fail between them.
        errors, margin = bench.errors(new, proposed=True), _COMFORTABLE * bench.target
        tight = (errors > margin) & (errors > bench.errors(old, proposed=True))
        if (tight & (bench.raw_errors(new) > margin * bench.conditions(tight))).any():
            return False
        return not (self._regressions.departures(new, old).any() or len(self._audit.worse(new)))

    def confirms(self, form: Node) -> bool:
        """Whether a form from elsewhere has no loss here, at fresh points or in the audit."""
        bench = self.bench
        bench.errors(form)
        if bench.losses(form).sum() > _NEGLIGIBLE_LOSS or bench.audited(form, seed=1) is not None:
            return False
        return not (len(self._wrong_when_saturated(form)) or len(self._audit.worse(form)))

    def simplified(self) -> Node:
        """For a unit that is accurate as written: a cheaper equal form, if there is one."""
        bench, position = self.bench, self._plainest()
        if self.proposer is None or position is None:
            return bench.unit
        budget = _WORTH_REWRITING * bench.cost(bench.unit) - 2
        forms = [c.node for c in self.proposer.restyled(bench, position) if not c.guard]
        forms = sorted((form for form in forms if bench.cost(form) < budget), key=bench.cost)
        return next((form for form in forms if self.is_as_good(form, bench.unit)), bench.unit)

    def _plainest(self) -> int | None:
        bench = self.bench
        plain = np.isfinite(bench.exact) & bench.known & bench.inside & ~bench.is_limit
        return int(np.argmin(np.where(plain, self.remoteness, np.inf))) if plain.any() else None

    def _separate(self, solve: Solver) -> None:
        """Try the unit as a function of one argument, unless a plain repair is all it needs."""
        bench, proposer = self.bench, self.proposer
        found = proposer.separations() if proposer else []
        position = self._plainest()
        if proposer is None or not found or position is None:
            return
        self._improve(1, always=True)
        for separation in found[: _SEPARATIONS[bench.order]]:
            if self.planner.loss(self.plan).sum() <= _NEGLIGIBLE_LOSS and not self.plan.patches:
                return
            with contextlib.suppress(TooLarge, OverflowError):
                candidate = proposer.assembled(bench, position, separation, solve)
                left = self._add([candidate])
                self._replan()
                if min(left[~bench.is_limit].sum(), self.planner.loss(self.plan).sum()) <= 1:
                    return

    def repaired(self, solve: Solver) -> Node:
        self._separate(solve)
        for turn, witnesses in enumerate(_ROUNDS[self.bench.order]):
            self._improve(witnesses, always=turn == 0)
            if turn == 0 and self.bench.unsettled.any():
                bench = self.bench
                self._use(Bench(bench.reference, bench.bits, self._best_exact(4), bench.shared))
                self._replan()
        if self.bench.order < 2 and work.steps < self.allowance:
            self._economise()
        elif self.bench.order < 2:
            self._rescue()
        self._split(solve)
        self._widen()
        # Thresholds were fitted to the points, so try new ones, on both sides of each.
        for audit in range(_AUDITS[self.bench.order]):
            extended = self.bench.audited(self.planner.node(self.plan), seed=audit + 1)
            if extended is None:
                break
            self._use(extended)
            self.fruitless = min(self.fruitless, _MAX_FRUITLESS - 2)
            self._improve(3, always=True)
            if work.steps > self.allowance:
                break
        unmended = self.planner.node(self.plan)
        self._mend_saturated()
        self._mend_range()
        return self._never_worse([unmended, with_powers(unmended)])

    def _never_worse(self, fallbacks: list[Node]) -> Node:
        """A form that passes the audit, and keeps the accuracy of the plan if one can."""
        audit, unit = self._audit, self.bench.unit
        first = self._finite_at_infinity(self.planner.node(self.plan))
        # The last mends were fitted to few points, and may have brought a NaN between them.
        backed_up = _guarded(first, fallbacks[0])[0]
        if first is not fallbacks[0] and audit.loses_ground(first, backed_up):
            first = backed_up
        if not len(audit.worse(first)):
            return first
        bench, plan, tried = self.bench, self.plan, self.tried.copy()
        form = self._defended(list(fallbacks), lambda each: each)
        if not audit.loses_ground(form, first):
            return form
        fence = functools.partial(_fenced, unit=unit, domain=bench.reference.problem.domain)
        if not len(audit.worse(fence(first))):
            return fence(first)
        self.plan, self.tried = plan, tried
        self._use(bench)
        fenced = self._defended(list(fallbacks), fence)
        return form if audit.loses_ground(fenced, form) else fenced

    def _defended(self, fallbacks: list[Node], fence: Callable[[Node], Node]) -> Node:
        """Plan again with the points at which the rewrite is the worse, until there are none."""
        unit = self.bench.unit
        for _ in range(_DEFENCES):
            form = self._finite_at_infinity(self.planner.node(self.plan))
            if not len(worse := self._audit.worse(fence(form))):
                break
            fallbacks += _guarded(form, unit)
            some = np.arange(len(worse))[:: len(worse) // _MAX_WORSE + 1]
            self._use(self.bench.joined(worse, some))
            self.fruitless = min(self.fruitless, _MAX_FRUITLESS - 2)
            self._improve(2, always=True)
        else:
            form = unit
        scores = {each: self.planner.score(Plan(each)) for each in fallbacks}
        rival = self.planner.score(Plan(form)) + self.planner.risk(self.plan)
        better = sorted((each for each in scores if scores[each] < rival), key=scores.__getitem__)
        passing = (each for each in better if not len(self._audit.worse(fence(each))))
        return fence(next(passing, form))

    def _finite_at_infinity(self, form: Node) -> Node:
        """Take an infinite input as a huge one, where that turns a NaN into the limit."""
        if self.bench.order == 2:
            return form
        bench = self._with_saturated(form)[0]
        planner = Planner(bench)
        for leaf, column in bench.points.items():
            lost = np.isinf(column) & np.isnan(bench.model.value(form)) & (bench.losses(form) > 0)
            for new in with_huge_for_infinite(form, leaf, bench.bits) if lost.any() else ():
                # A NaN at least shows that something is wrong.
                misleads = lost & (bench.losses(new) > 0) & ~np.isnan(bench.model.value(new))
                better = planner.score(Plan(new)) < planner.score(Plan(form))
                worse = bench.losses(new) > bench.losses(form) + _NEGLIGIBLE_LOSS
                changed = self._regressions.departures(new, form) & self._regressions.sample.inside
                if better and not (misleads.any() or worse.any() or changed.any()):
                    form = new
                    break
        return form

    def _with_saturated(self, form: Node) -> tuple[Bench, np.ndarray]:
        """The bench with the saturated points that only an exact value can judge, and those."""
        regressions = self._regressions
        points = np.flatnonzero(regressions.doubts(form, self.bench.unit))[:_MAX_SATURATED]
        return self.bench.joined(regressions.sample, points) if len(points) else self.bench, points

    def _wrong_when_saturated(self, form: Node) -> np.ndarray:
        """A NaN at an infinite input is left to `_finite_at_infinity`, whose remedy is cheaper."""
        bench, points = self._with_saturated(form)
        infinite = np.isinf(list(bench.points.values())).any(axis=0)
        wrong = (bench.losses(form) > 1) & ~(infinite & np.isnan(bench.model.value(form)))
        return points[wrong[len(self.bench.indices) :]]

    def _mend_saturated(self) -> None:
        for _ in range(_MENDS[self.bench.order]):
            before = self.plan
            points = self._wrong_when_saturated(self.planner.node(self.plan))
            if not len(points):
                break
            self._use(self.bench.joined(self._regressions.sample, points))
            self._improve(1, always=True)
            if self.plan == before:
                break

    def _mend_range(self) -> None:
        """Try products in other orders, with points at which several inputs are extreme."""
        is_wrong = False
        for _ in range(_MENDS[self.bench.order] if len(self.bench.points) > 1 else 0):
            before, count = self.plan, len(self.candidates)
            parts = [before.base, *(patch.candidate.node for patch in before.patches)]
            forms = [form for form in parts if Candidate(form) in self.candidates]
            if is_wrong := self._join_wrong_extremes() or (is_wrong and self._join_wrong_far()):
                self._pursue(self.planner.loss(self.plan), 1)
            forms += [unguarded(self.bench.unit), *self._best_exact(4)]
            rearranged = self._regressions.products.rearranged
            self._add([Candidate(rearranged(form, self.bench.shared)) for form in forms])
            if is_wrong or len(self.candidates) > count:
                self._replan()
            if self.plan == before:
                break

    def _join_wrong_extremes(self) -> bool:
        regressions, form = self._regressions, self.planner.node(self.plan)
        return self._join_wrong(regressions.sample, regressions.unsound(form, self.bench.unit))

    def _join_wrong_far(self) -> bool:
        """A form that was mended for one fault of range may well have a rarer one."""
        sample, bench = self._audit.far_apart, self.bench
        model = Model(sample.points, bench.bits, bench.expand)
        return self._join_wrong(sample, ~model.is_sound(self.planner.node(self.plan)))

    def _join_wrong(self, sample: Sample, doubtful: np.ndarray) -> bool:
        """They are worth a share of the form's cost, and more if they are common."""
        form, doubts = self.planner.node(self.plan), np.flatnonzero(doubtful)
        suspects = sample.subset(doubts[:: len(doubts) // _MAX_DOUBTS + 1])
        if not len(suspects):
            return False
        # Beside a huge input, the approach to a limit starts too far out to be believed.
        judge = self.bench.at(suspects)
        if not len(wrong := np.flatnonzero((judge.losses(form) > 0) & ~judge.is_limit)):
            return False
        share = len(wrong) / len(suspects) * len(doubts) / len(sample)
        worth = _RANGE_COST + self.planner.cost(self.plan) * (_RANGE_SHARE + _RANGE_GROWTH * share)
        some = wrong[:: len(wrong) // _MAX_WRONG + 1]
        weights = np.full(len(suspects), self.planner.price_of(worth) / WRONG_LOSS / len(some))
        self._use(self.bench.joined(replace(suspects, weight=weights), some))
        return True

    def _replan(self) -> None:
        thorough = self.bench.order < 2 and work.steps < self.allowance
        self.plan = self.planner.best(list(self.candidates), self.plan, thorough)

    def _improve(self, witnesses: int, always: bool = False) -> None:
        count = len(self.candidates)
        self._pursue(self.planner.loss(self.plan), witnesses)
        if always or len(self.candidates) > count:
            self._replan()

    def _pursue(self, left: Floats, witnesses: int, start: Expr | None = None) -> None:
        for _ in range(witnesses if self.proposer else 0):
            position = self._witness(left)
            if position is None or work.steps > self.allowance:
                break
            left = self._attack(position, left, start)

    def _rescue(self) -> None:
        """A NaN at a removable singularity is worth a few steps more than the allowance."""
        bench = self.bench
        finite = np.isfinite(list(bench.points.values())).all(axis=0) & np.isfinite(bench.exact)
        left = np.where(bench.is_limit & finite, self.planner.loss(self.plan), 0)
        if self.proposer and left.any():
            position = int(np.argmin(np.where(left >= 0.7 * left.max(), self.remoteness, np.inf)))
            self.proposer.allowance = work.steps + _RESCUE_STEPS
            self._add(self.proposer.at(bench, position, [self.proposer.written], thorough=True))
            self._replan()

    def _economise(self) -> None:
        """Mend forms that are much cheaper than the plan, even though it is accurate."""
        bench, count = self.bench, len(self.candidates)
        sources = self.proposer.sources if self.proposer else {}
        budget = 0.8 * self.planner.cost(self.plan) - 2
        cheap = [
            c.node
            for c in self.candidates
            if c.node in sources and not c.guard and bench.cost(c.node) < budget
            if np.mean(bench.losses(c.node) > 0) < 1 / 2
        ]
        for form in sorted(cheap, key=bench.cost)[:_BARGAINS]:
            self._pursue(bench.losses(form), 2, sources[form])
        if len(self.candidates) > count:
            self._replan()

    def _split(self, solve: Solver) -> None:
        """Try the unit with only its functions of one input repaired, if the plan is poor."""
        bench, plan = self.bench, self.plan
        dear = bench.order < 2 and self.planner.cost(plan) > _DEAR * bench.cost(bench.unit)
        if len(bench.points) > 1 and (dear or self.planner.loss(plan).sum() > 1):
            units = dict.fromkeys([bench.unit, unguarded(bench.unit)])
            self._add([Candidate(piecewise(unit, solve)) for unit in units])
            self._replan()

    def _widen(self) -> None:
        """The last resort, so it is spent only on large errors at inputs of ordinary size."""
        bench, loss = self.bench, self.planner.loss(self.plan)
        if bench.bits == 64 or loss.sum() <= 1:
            return
        far_off = bench.errors(self.planner.node(self.plan)) > _WORTH_WIDENING * bench.target
        if loss[far_off & (self.remoteness < _ORDINARY_REMOTENESS)].sum() > 1:
            best = self._best_exact(2)
            self._add([Candidate(widened(form)) for form in [self.bench.unit, *best]])
            self._replan()

    def _best_exact(self, count: int) -> list[Node]:
        exact = [c.node for c in self.candidates if not c.guard and not c.approximate]
        return sorted(exact, key=lambda node: self.planner.score(Plan(node)))[:count]

    def _kinds(self) -> np.ndarray:
        """Points of one kind have every subexpression in the same rough range."""
        model, tiny = self.bench.model, FORMATS[self.bench.bits].tiny
        columns = []
        for node in topological([self.bench.expand(self.bench.unit)]):
            if node.op not in ("mul", "neg", "number"):
                value = model.value(node).astype(float)
                rank = np.digitize(abs(value), [tiny, 2.0**-12, 1 / 4, 4, 2.0**12, np.inf])
                columns.append(np.where(value < 0, -rank, rank))
        return np.unique(np.array(columns), axis=1, return_inverse=True)[1].ravel()

    def _witness(self, left: Floats) -> int | None:
        """The plainest of the worst points."""
        open_loss = np.where(self.tried | np.isnan(self.bench.exact), 0, left)
        if open_loss.sum() <= _NEGLIGIBLE_LOSS or self.fruitless >= _MAX_FRUITLESS:
            return None
        severity = open_loss / self.bench.weight
        worst = np.flatnonzero(severity >= 0.7 * severity.max())
        return int(worst[np.argmin(self.remoteness[worst] + 3000 * self.bench.is_limit[worst])])

    def _attack(self, position: int, left: Floats, start: Expr | None) -> Floats:
        """Add forms for this point, and say what loss is left if each point gets its best."""
        bench, proposer = self.bench, self.proposer
        assert proposer is not None
        self.tried[position] = True
        known = [c.node for c in self.candidates if c.node in proposer.sources and not c.guard]
        leader = min(known, key=lambda node: bench.losses(node).sum(), default=None)
        starts = [start] if start else [proposer.written]
        starts += [proposer.sources[leader]] if leader is not None and not start else []
        before, failing = left[position], left > 0
        left = np.minimum(left, self._add(proposer.at(bench, position, starts)))
        if left[position] > before / 4 and before > 1 and work.steps < self.allowance:
            left = np.minimum(left, self._add(proposer.at(bench, position, starts[:1], True)))
        if len(bench.points) == 1 and np.isfinite(bench.exact[position]):
            column = next(iter(bench.points.values()))
            if left[position] > 0 or abs(column[position]) < 1 or bench.is_limit[position]:
                left = np.minimum(
                    left, self._add(proposer.curves(bench, position, column[failing]))
                )
        if left[position] > before / 2:
            self.tried |= self.kinds == self.kinds[position]
            self.fruitless += 1
        return left

    def _add(self, candidates: list[Candidate]) -> Floats:
        """The least loss among them at each point. Approximations may prove hard to fence in."""
        least = np.full(len(self.tried), np.inf)
        for candidate in candidates:
            cost = self.bench.cost(candidate.node)
            if cost > self.dearest:
                continue
            if candidate not in self.candidates:
                work.steps += 100 + 15 * len(topological([candidate.node])) + 2 * int(cost)
            self.candidates[candidate] = None
            loss = self.bench.losses(candidate.node)
            for condition in candidate.guard:
                loss = np.where(self.bench.model.value(condition), loss, np.inf)
            if candidate.approximate and len(self.bench.points) > 1:
                loss = np.where(self.bench.is_limit, loss, np.inf)
            least = np.minimum(least, loss)
        return least
