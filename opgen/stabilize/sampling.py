"""Seeded points at which to measure a formula: across its exponents, and where it is delicate."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opgen.graph.node import Node, Varies
from opgen.graph.walk import conjuncts, topological
from opgen.stabilize.balls import SLOW
from opgen.stabilize.landmarks import bounds, probes, real_domain, solve
from opgen.stabilize.library import PORTABLE, Floats, Mask
from opgen.stabilize.machine import LEAVES, Expander, leaves_of
from opgen.stabilize.model import FORMATS, Model

Row = list[float]

_OFFSET_BITS = (2, 4, 7, 11, 16, 21, 30, 45)
_MAX_PROBES = 40
_MAX_PAIRS = 12
# Operations in mpmath per sample. A large formula gets fewer points.
_WORK = 70_000
_MIN_POINTS = 50
_EXTREMES_SEED = 1000


class Problem(NamedTuple):
    """A unit, and as much of its context as bears on it."""

    unit: Node
    domain: tuple[Node, ...] = ()
    defaults: tuple[tuple[Node, float], ...] = ()
    order: int = 0
    certain: tuple[Node, ...] = ()
    """The conditions of `domain` that a caller cannot break."""


@dataclass(frozen=True)
class Sample:
    points: Mapping[Node, Floats]
    inside: Mask
    """Whether the point is in the declared domain."""
    single: Mask
    """Whether float32 can hold the point."""
    weight: Floats
    """Less for points that few users reach, such as several extreme inputs at once."""
    ceiling: Floats
    """The error, in ULP, beyond which a form is worse than the written one; inf if not known."""

    def __len__(self) -> int:
        return len(self.inside)

    def subset(self, indices: np.ndarray) -> Sample:
        points = {leaf: column[indices] for leaf, column in self.points.items()}
        return Sample(points, *(column[indices] for column in self._columns))

    def joined(self, other: Sample, indices: np.ndarray) -> Sample:
        more = other.subset(indices)
        points = {leaf: np.append(own, more.points[leaf]) for leaf, own in self.points.items()}
        return Sample(points, *map(np.append, self._columns, more._columns))

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.inside, self.single, self.weight, self.ceiling


def sample(
    problem: Problem, density: float = 1, seed: int = 0, also: Node | None = None, bits: int = 64
) -> Sample:
    """About 300 points per unit of `density`, and more for several inputs.

    `also` is another form of the unit, whose thresholds get points on both sides.
    """
    if any(node.op in SLOW for node in topological([problem.unit])):
        density *= 0.4
    # Each input adds derivatives to measure, and a step to every condition number.
    density *= min(1, 3 / len(leaves_of(problem.unit)))
    return _Sampler(problem, density, seed, problem.unit if also is None else also).draw(bits)


def extremes(problem: Problem, bits: int) -> Sample:
    """Points at which any number of the inputs lie anywhere in the range of the type."""
    return _Sampler(problem, 1, _EXTREMES_SEED, problem.unit).draw_extremes(bits)


class _Sampler:
    def __init__(self, problem: Problem, density: float, seed: int, also: Node) -> None:
        unit, domain, defaults = problem.unit, conjuncts(problem.domain), dict(problem.defaults)
        self.leaves = leaves_of(unit, *domain)
        self.unit, self.domain, self.defaults, self.density = unit, domain, defaults, density
        # Only `random()` is used: Python keeps its sequence the same across versions.
        self.uniform = random.Random(seed).random
        self.expand = Expander()
        self.nodes = topological([*map(self.expand, [unit, also, *domain])])
        self.plain: set[Node] = set()
        for node in self.nodes:
            portable = node.op in (*PORTABLE, "to_float") and self.plain.issuperset(node.args)
            if portable or node.op in LEAVES or node.varies == Varies.NEVER:
                self.plain.add(node)
        self.floats = [i for i, leaf in enumerate(self.leaves) if leaf.kind == "float"]
        self.arrays = [i for i in self.floats if self.leaves[i].op == "array"]
        self.coupled = bool(self.arrays) and any(len(leaves_of(c)) > 1 for c in domain)
        self.max_points = _WORK * density / (len(topological([unit])) * (2 + len(self.leaves)))
        self.bounds = [bounds(leaf, domain) for leaf in self.leaves]
        self.reality = [
            condition
            for node in topological([unit], lambda node: node.op == "where")
            for condition in real_domain(node)
            if self.plain.issuperset(map(self.expand, node.args[:1]))
        ]
        self.rows: dict[tuple[float, ...], float] = {}

    def draw(self, bits: int) -> Sample:
        scale = self.density * (1 + min(len(self.floats) - 1, 2) / 2)
        self.bases = self.keep(iter(self.ordinary, None), 70 * scale) or [self.ordinary()]
        if len(self.bases) < 8:
            self.search_domain(50 * scale)
        if self.arrays:
            self.keep(self.stretched(3, 26), 50 * scale)
            self.keep(self.stretched(26, 125), 36 * scale, weight=1 / 2)
            if bits == 64:
                self.keep(self.stretched(125, 1020), 26 * scale, weight=1 / 2)
        if len(self.arrays) > 1:
            self.keep(self.independent(24), 60 * self.density, weight=1 / 2)
            bounded = all(self.bounds[i][3] < math.inf for i in self.arrays)
            if bits == 64:
                wide = self.independent(1000 if bounded else 120)
                self.keep(wide, 50 * self.density, weight=1 / 4)
        self.add(self.landmarks(), 1)
        self.add(self.special(), 1)
        self.add(self.infinite(), 1 / 2 if len(self.floats) == 1 else 1 / 4)
        rows, weights = np.array(list(self.rows)), np.array(list(self.rows.values()))
        share = max(self.max_points, _MIN_POINTS) / len(rows)
        kept = np.array([self.uniform() < share for _ in rows]) | np.isnan(rows).any(axis=1)
        rows, weights = rows[kept], weights[kept]
        if ties := self.remote_ties(min(1, share) * 80 * self.density):
            rows, weights = np.concatenate([rows, ties]), np.append(weights, np.ones(len(ties)))
        return self.as_sample(rows, weights)

    def draw_extremes(self, bits: int) -> Sample:
        reach, count = FORMATS[bits].max_exponent - 3, 60 * min(len(self.arrays), 4)
        self.bases = self.keep(iter(self.ordinary, None), 30) or [self.ordinary()]
        if self.arrays:
            self.keep(self.stretched(3, reach), count)
            self.keep(self.independent(reach, 0.6), count)
        if len(self.arrays) > 1:
            self.keep(self.opposed(reach, bits), 4 * count)
        # A guard may give a value where there is no limit, as logaddexp's does at (-inf, -inf).
        # Those in a power's derivatives hold at small whole numbers.
        for pair in itertools.product((0.0, math.inf, -math.inf, 1.0, -1.0, 2.0), repeat=2):
            together = dict(zip(self.arrays, itertools.cycle(pair)))
            row = [together.get(i, v) for i, v in enumerate(self.base())]
            # That pow(-inf, 1.5) is inf is a convention of C, which no other form need keep.
            if -math.inf not in row or self.holds(self.reality, [row])[0]:
                self.add([row], 1)
        count = len(self.rows)
        self.add(self.saturated(bits), 1)
        rows = np.array(list(self.rows))
        return self.as_sample(rows, np.where(np.arange(len(rows)) < count, 1 / 4, 1))

    def saturated(self, bits: int) -> list[Row]:
        """One input so large that its exponential leaves the range, as a confident logit is, and
        another at 0 or 1, as its label is."""
        far, rows = 1.25 * FORMATS[bits].max_exponent, []
        for i, j in itertools.islice(itertools.permutations(self.arrays, 2), _MAX_PAIRS):
            for pair in itertools.product((far, -far, math.inf, -math.inf), (0.0, 1.0)):
                rows.append(self.base())
                rows[-1][i], rows[-1][j] = pair
        return [row for row in rows if -math.inf not in row or self.holds(self.reality, [row])[0]]

    def as_sample(self, rows: Floats, weights: Floats) -> Sample:
        with np.errstate(over="ignore"):
            single = ((rows.astype(np.float32) == rows) | np.isnan(rows)).all(axis=1)
        inside = self.holds(self.domain, rows) | np.isnan(rows).any(axis=1)
        points = dict(zip(self.leaves, np.ascontiguousarray(rows.T), strict=True))
        return Sample(points, inside, single, weights, np.full(len(rows), np.inf))

    def search_domain(self, count: float) -> None:
        """Find ordinary points of a domain that random ones miss, starting from its edges."""
        rows = self.landmarks()
        seeds = list(itertools.compress(rows, self.holds(self.domain, rows))) if rows else []
        if seeds:
            self.bases = seeds

            def blend() -> Row:
                share = self.uniform()
                pairs = enumerate(zip(self.base(), self.base(), strict=True))
                return [
                    _short(a + (b - a) * share) if i in self.floats else a for i, (a, b) in pairs
                ]

            self.bases = self.keep(iter(blend, None), count) or seeds

    def model(self, rows: Sequence[Row] | Floats) -> Model:
        return Model(dict(zip(self.leaves, np.array(rows).T, strict=True)), 64, self.expand)

    def holds(self, conditions: Sequence[Node], rows: Sequence[Row] | Floats) -> Mask:
        model, result = self.model(rows), np.ones(len(rows), bool)
        for condition in conditions:
            result &= model.value(condition)
        return result

    def add(self, rows: Sequence[Row], weight: float) -> None:
        for row in rows:
            self.rows.setdefault(tuple(row), weight)

    def keep(self, source: Iterator[Row], count: float, weight: float = 1) -> list[Row]:
        """Add about `count` rows where the formula is wanted and real, and a few where it isn't."""
        wanted, kept = math.ceil(count), []
        for attempt in range(6):
            rows = list(itertools.islice(source, wanted))
            good = self.holds(self.domain + self.reality, rows)
            kept += list(itertools.compress(rows, good))
            if attempt == 0:
                self.add(list(itertools.compress(rows, ~good))[: wanted // 3], weight)
            if len(kept) >= wanted:
                break
        self.add(kept[:wanted], weight)
        return kept[:wanted]

    def pick(self, options: Sequence[float]) -> float:
        return options[int(self.uniform() * len(options))]

    def base(self) -> Row:
        return list(self.bases[int(self.uniform() * len(self.bases))])

    def scaled(self, exponent: float) -> float:
        """A float32 mantissa and a random sign."""
        mantissa = 1 + int(self.uniform() * 2**23) / 2**23
        return math.ldexp(mantissa if self.uniform() < 0.5 else -mantissa, math.floor(exponent))

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.uniform()

    def ordinary(self) -> Row:
        row = [self.ordinary_value(index) for index in range(len(self.leaves))]
        if self.coupled and self.uniform() < 0.3:
            # A domain such as y > x is easiest to meet with inputs of one size.
            to, source = int(self.pick(self.arrays)), int(self.pick(self.floats))
            row[to] = _short(row[source] * abs(self.scaled(self.between(-2, 2))))
        return row

    def ordinary_value(self, index: int) -> float:
        leaf, (low, high, least, most) = self.leaves[index], self.bounds[index]
        if leaf.kind == "bool":
            return float(self.uniform() < 0.5)
        default = self.defaults.get(leaf)
        if default is not None and math.isfinite(default) and self.uniform() < 0.6:
            return _short(default)
        if leaf.kind == "int":
            return min(max(self.pick([-1, 0, 0, 1, 1, 1, 2, 3, 5, 10]), low), high) // 1
        if default and math.isfinite(default) and self.uniform() < 0.7:
            return _short(default * abs(self.scaled(self.between(-2, 2))))
        value = self.scaled(self.between(-3, 3) if self.uniform() < 0.7 else self.between(-5, 6))
        if self.uniform() < 0.1 or (low <= value <= high and least <= abs(value) <= most):
            return value
        if not least <= abs(value) <= most:
            exponents = _exponent(least or most / 256), _exponent(min(most, (least or 1) * 256))
            value = self.scaled(self.between(exponents[0] - 1, exponents[1]))
        if low <= value <= high or low <= -value <= high:
            return value if low <= value <= high else -value
        if high - low < math.inf:
            return _short(self.between(low, high))
        return _short(low + abs(value) if low > -math.inf else high - abs(value))

    def stretched(self, low: int, high: int) -> Iterator[Row]:
        """One input, or several together, very large or very small."""
        phase = self.uniform()
        for turn in itertools.count():
            # A low-discrepancy sequence leaves no wide gap between exponents.
            exponent = (low + (high - low) * ((phase + turn // 2 * 0.6180339887) % 1)) * (
                -1
            ) ** turn
            row, chance = self.base(), self.uniform()
            chosen = [int(self.pick(self.arrays))]
            if chance < 0.25:
                chosen = self.arrays
            elif chance < 0.4:
                chosen.append(int(self.pick(self.arrays)))
            elif chance < 0.55 and high < 30 and exponent < 0:
                chosen = [int(self.pick(self.floats))]
            for index in chosen:
                value = self.scaled(exponent + (self.between(-2, 2) if len(chosen) > 1 else 0))
                row[index] = math.copysign(value, row[index]) if self.uniform() < 0.7 else value
            yield row

    def independent(self, reach: int, share: float = 0.85) -> Iterator[Row]:
        """That share of the inputs, each with an exponent of its own."""
        while True:
            row = self.base()
            for index in self.arrays:
                _, _, least, most = self.bounds[index]
                low, high = _exponent(max(least, 2.0**-reach)), _exponent(min(most, 2.0**reach))
                if low < high and self.uniform() < share:
                    row[index] = math.copysign(self.scaled(self.between(low, high) - 1), row[index])
            yield row

    def opposed(self, reach: int, bits: int) -> Iterator[Row]:
        """A huge input that makes up for a tiny one, or for an exponential that underflows."""
        starts = self.landmarks() + self.bases
        faint = ~(abs(self.model(starts).value(self.unit)) >= FORMATS[bits].tiny)
        starts += list(itertools.compress(starts, faint)) * 8
        while True:
            row, exponent = list(starts[int(self.uniform() * len(starts))]), reach - 6
            exponent -= int(exponent * self.uniform() ** 3)
            huge, tiny = int(self.pick(self.arrays)), int(self.pick(self.arrays))
            size, row[huge] = abs(row[huge]), math.copysign(self.scaled(exponent), row[huge])
            if tiny != huge and size < 2**10:
                row[tiny] = _short(row[tiny] * (size / abs(row[huge])))
            yield row

    def special(self) -> list[Row]:
        """Zeros, ones and ties, alone and together."""
        rows = []
        dense = self.density > 0.6
        for value in (0.0, 1.0, -1.0) if dense else (0.0, 1.0):
            groups = [[i] for i in self.floats] * ((2 if value else 5) if dense else 1)
            groups += [self.arrays, *map(list, list(itertools.combinations(self.arrays, 2))[:6])]
            for group in groups:
                rows.append([value if i in group else v for i, v in enumerate(self.base())])
        for a, b in list(itertools.combinations(self.arrays, 2))[:6]:
            for bits in (None, *_OFFSET_BITS[:: max(1, len(self.arrays) - 1)]):
                row = self.base()
                row[a] = row[b] if bits is None else self.offset(row[b], bits)
                rows.append(row)
        for index in self.floats:
            rows.append([math.nan if i == index else v for i, v in enumerate(self.base())])
            if len(self.floats) > 1:
                whole = self.pick([2, 3])
                rows.append([whole if i == index else -v for i, v in enumerate(self.base())])
        return rows

    def remote_ties(self, count: float) -> list[Row]:
        """Two subtracted inputs close together, and a third of another size."""
        if len(self.arrays) < 3:
            return []
        differences = [set(leaves_of(node)) for node in self.nodes if node.op == "sub"]
        pairs = [
            pair
            for pair in itertools.combinations(self.arrays, 2)
            if {self.leaves[index] for index in pair} in differences
        ]
        if not pairs:
            return []
        rows = list(itertools.islice(self.stretched(3, 26), math.ceil(count)))
        for row in rows:
            a, b = pairs[int(self.uniform() * len(pairs))]
            row[a] = self.offset(row[b], int(self.pick(_OFFSET_BITS[:6])))
        return list(itertools.compress(rows, self.holds(self.domain + self.reality, rows)))

    def infinite(self) -> list[Row]:
        extremes = [math.inf, -math.inf] * (
            4 if 1 < len(self.floats) < 4 and self.density > 0.6 else 1
        )
        if len(self.arrays) == 1:
            extremes += [sign * 1.75 * 2.0**e for sign in (1, -1) for e in (127, 1023, -126, -1022)]
        return [
            [value if i == index else v for i, v in enumerate(self.base())]
            for index in self.arrays
            for value in extremes
        ]

    def offset(self, value: float, bits: int) -> float:
        moved = value + self.scaled(_exponent(value or 1) - bits - 1)
        return _short(moved) if bits < 23 else moved

    def landmarks(self) -> list[Row]:
        """Points at and around the zeros of subexpressions, and at overflow thresholds."""
        rows: list[Row] = []
        seen = set()
        subjects = list(probes(self.nodes, self.plain).items())[:_MAX_PROBES]
        share = min(1, self.density * 6 / max(len(subjects), 1))
        for node, marks in subjects:
            choices = [i for i in self.floats if self.leaves[i] in leaves_of(node)]
            choices = [i for i in choices if i in self.arrays] or choices
            if not choices:
                continue
            goals = [
                (mark, bits) for mark in marks if abs(mark) in (0, 1) for bits in (0, *_OFFSET_BITS)
            ]
            goals += [(mark, 0) for mark in marks if abs(mark) not in (0, 1)]
            goals = [goal for goal in goals if goal[1] == 0 or self.uniform() < max(share, 0.4)]
            goals = [
                goal for goal in goals if goal[0] in (0, 1) or self.uniform() < max(share, 0.5)
            ]
            moved = [int(self.pick(choices)) for _ in goals]
            bases = np.array([self.base() for _ in goals])
            solved = solve(node, [mark for mark, _ in goals], bases, moved, self.model)
            for (mark, bits), index, row in zip(goals, moved, solved, strict=True):
                if row is None or (key := (index, row[index], bits)) in seen:
                    continue
                seen.add(key)
                if bits:
                    row[index] = self.offset(row[index], bits)
                elif abs(mark) not in (0, 1):
                    row[index] = self.offset(row[index], 10 if abs(mark) in (89.3, 712) else 5)
                rows.append(row)
                if bits and len(self.floats) == 1:
                    rows.append([2 * key[1] - v if i == index else v for i, v in enumerate(row)])
        return rows


def _short(value: float) -> float:
    """The nearest number with a float32 mantissa, whatever its exponent."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(float(np.float32(mantissa)), min(exponent, 1023))


def _exponent(value: float) -> int:
    return math.frexp(value)[1]
