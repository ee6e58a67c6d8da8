"""Holds a form to the rule that it is never further from the exact value than the written one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opgen.graph.node import TRUE, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.structured import ROUND, WHOLE, combinations, structured_values
from opgen.graph.walk import conjuncts, topological
from opgen.stabilize.library import Floats
from opgen.stabilize.measure import Bench, ulps
from opgen.stabilize.model import FORMATS, Model
from opgen.stabilize.sampling import Problem, Sample

# Every combination of four arrays, unless the unit is large.
_MOST_COMBINATIONS, _WORK = 15**4, 5_000_000
_SOME_COMBINATIONS = 4096
_MOST_JUDGED = 500
_FAR_OFF = 8
# The special functions, whose exact values take long far from 1.
_SLOW_COST = 400
# A param is tried at larger values only if its default is one.
_LEAST_MASK = 1e4


class Audit:
    """Compares the two forms at many points, and finds exact values only where they differ."""

    def __init__(self, bench: Bench, extremes: Sample, region: Node = TRUE) -> None:
        self._bench = bench
        problem, own = bench.reference.problem, bench.reference.sample
        points = _structured(problem, list(own.points), bench.bits)
        drawn = [
            draw(problem, list(own.points), bench.bits) for draw in (_partly_round, _far_apart)
        ]
        self.far_apart = drawn[-1]
        for more in (*drawn, own, extremes):
            points = points.joined(more, np.flatnonzero(more.single | (bench.bits == 64)))
        if region is not TRUE:
            inside = Model(points.points, bench.bits, bench.expand).value(region)
            points = points.subset(np.flatnonzero(inside))
        self._sample = points = _filled_out(points) if bench.bits == 64 else points
        self._model = model = Model(points.points, bench.bits, bench.expand)
        self._worse: dict[Node, Sample] = {}
        self._written = model.value(bench.unit)
        self._reachable = ~np.isnan(self._written)
        for condition in problem.certain:
            self._reachable &= model.value(condition)

    def worse(self, form: Node) -> Sample:
        """The points at which `form` breaks the rule, each with the error that it may have."""
        if form not in self._worse:
            self._worse[form] = self._find_worse(form)
        return self._worse[form]

    def _value(self, form: Node) -> Floats:
        found = self._model.value(form)
        self._model.forget_arithmetic()
        return found

    def _find_worse(self, form: Node) -> Sample:
        bench, values = self._bench, self._value(form)
        differ = self._reachable & (ulps(values, self._written, bench.bits) > bench.target)
        indices = self._likeliest(np.flatnonzero(differ), form)
        suspects = self._sample.subset(indices)
        if not len(suspects):
            return suspects
        judge = bench.at(suspects)
        # Roundings that happen to cancel are luck, which no other form need match.
        literal = Model(suspects.points, bench.bits, bench.expand, literal=True)
        luck = judge.likely_errors(bench.unit, literal)
        ceiling = bench.target + 2 * (judge.seen_errors(bench.unit) + luck)
        worse = np.flatnonzero(judge.seen_errors(form) > ceiling)
        return replace(suspects, ceiling=ceiling).subset(worse)

    def loses_ground(self, new: Node, old: Node) -> bool:
        """Whether `new` is far off at a finite point of the domain where `old` is right."""
        bench, far = self._bench, _FAR_OFF * self._bench.target
        differ = self._sample.inside & (ulps(self._value(new), self._value(old), bench.bits) > far)
        differ &= np.isfinite(list(self._sample.points.values())).all(axis=0)
        suspects = self._sample.subset(self._likeliest(np.flatnonzero(differ), new))
        if not len(suspects):
            return False
        judge = bench.at(suspects)
        return bool(((judge.errors(new) > far) & (judge.errors(old) <= bench.target)).any())

    def _likeliest(self, indices: np.ndarray, form: Node) -> np.ndarray:
        """Exact values are dear. Most differences are repairs, of a written form that overflows."""
        if len(indices) <= _MOST_JUDGED:
            return indices
        bench = self._bench
        model = Model(self._sample.subset(indices).points, bench.bits, bench.expand)
        doubt = 2 * model.is_sound(bench.unit) + 2 * ~np.isfinite(model.value(form))
        doubt += ~model.is_sound(form)
        scattered = np.arange(len(indices)) * 0.6180339887 % 1
        return np.sort(indices[np.argsort(scattered - doubt, kind="stable")[:_MOST_JUDGED]])


def _filled_out(sample: Sample) -> Sample:
    """Points that were drawn for float32 get the digits that float64's have, unless they are round.

    Otherwise 1 - p would be exact at all of them, which says nothing about other points.
    """

    def filled(column: Floats) -> Floats:
        with np.errstate(all="ignore"):
            digits = np.frexp(column)[0]
            is_single = (digits * 2**24 % 1 == 0) & (digits * 2**12 % 1 != 0) & (column % 1 != 0)
            return np.where(is_single, column * (1 - 2.0**-27 / 1.37), column)

    return replace(sample, points={leaf: filled(each) for leaf, each in sample.points.items()})


def _structured(problem: Problem, leaves: list[Node], bits: int) -> Sample:
    """All combinations of the arrays at the params' defaults, then some with other params."""
    number, defaults = FORMATS[bits], dict(problem.defaults)
    floats = structured_values(number.dtype, number.largest)
    usual = [[defaults[leaf]] if leaf in defaults else _values(leaf, floats) for leaf in leaves]
    most = min(_MOST_COMBINATIONS, _WORK // len(topological([problem.unit])))
    rows = combinations(usual, most)
    lowest = rows == -number.largest
    rows = np.concatenate([rows, np.where(lowest, number.largest, rows)[lowest.any(axis=1)]])
    if defaults:
        rows = np.concatenate([rows, _varied(problem, leaves, floats)])
    return sample_of(problem, leaves, rows)


def _partly_round(problem: Problem, leaves: list[Node], bits: int) -> Sample:
    """Round numbers, their neighbours and numbers of every everyday size: what lies between the
    structured points, where a fitted threshold could hide a fault."""
    near = [value + side * 2.0**-k for value in (0, 1) for side in (1, -1) for k in (3, 9, 20)]
    spread = [(-1.37) ** k for k in range(-20, 21)] + [(-7.3) ** k for k in range(-11, 12)]
    floats = np.array([*ROUND[:2] * 6, *ROUND * 2, *near, *spread], FORMATS[bits].dtype)
    return sample_of(problem, leaves, np.unique(_varied(problem, leaves, floats.tolist()), axis=0))


def _far_apart(problem: Problem, leaves: list[Node], bits: int) -> Sample:
    """Each array anywhere in its domain, where the order of a product decides if it is lost."""
    number = FORMATS[bits]
    steps = np.arange(-31, 32)
    sizes = np.ldexp(1 + steps % 7 / 7, steps * number.max_exponent // 32).astype(number.dtype)
    floats = [0.0, 1.0, number.largest, *sizes.tolist(), *(-sizes[::2]).tolist()]
    rows = (PRIMITIVES.get(node.op) for node in topological([problem.unit]))
    is_slow = any(row and row.cost >= _SLOW_COST for row in rows)
    return _in_domain(problem, leaves, floats, 1 if is_slow else _SOME_COMBINATIONS)


def far_out(problem: Problem, leaves: list[Node], bits: int) -> Sample:
    """Each array of an everyday size, or so large that its exponential leaves the range."""
    number = FORMATS[bits]
    sizes = [0.3, 2.3, 27.1, *(number.max_exponent * k for k in (0.47, 0.77, 1.61, 1.63, 7.7))]
    floats = np.array([*sizes, *(-size for size in sizes)], number.dtype).tolist()
    points = _in_domain(problem, leaves, floats, _SOME_COMBINATIONS)
    # These are ordinary enough to be warned of.
    return replace(points, weight=np.full(len(points), 1 / 2))


def _in_domain(problem: Problem, leaves: list[Node], floats: Sequence[float], most: int) -> Sample:
    """Combinations of these values, at the params' defaults."""
    defaults = dict(problem.defaults)
    choices = [[defaults[leaf]] if leaf in defaults else _values(leaf, floats) for leaf in leaves]
    points = sample_of(problem, leaves, combinations(choices, most))
    return points.subset(np.flatnonzero(points.inside))


def _values(leaf: Node, floats: Sequence[float]) -> Sequence[float]:
    return {"bool": (0, 1), "int": WHOLE}.get(leaf.kind, floats)


def _varied(problem: Problem, leaves: list[Node], floats: Sequence[float]) -> Floats:
    """Each point has about one param that is not at its default."""
    defaults, choices = dict(problem.defaults), []
    for leaf in leaves:
        own = list(_values(leaf, floats))
        if leaf in defaults and abs(defaults[leaf]) < _LEAST_MASK:
            own = [value for value in own if abs(value) <= _LEAST_MASK]
        choices.append(
            [defaults[leaf]] * len(own) * len(defaults) + own if leaf in defaults else own
        )
    return combinations(choices, _SOME_COMBINATIONS)


def sample_of(problem: Problem, leaves: list[Node], rows: Floats) -> Sample:
    points = dict(zip(leaves, np.ascontiguousarray(rows.T), strict=True))
    model, inside = Model(points, 64), np.ones(len(rows), bool)
    for condition in conjuncts(problem.domain):
        inside &= model.value(condition)
    ones = np.ones(len(rows))
    return Sample(points, inside, ones == 1, ones / 16, ones * np.inf)
