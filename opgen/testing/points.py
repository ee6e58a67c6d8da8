"""Finds seeded points inside a domain, and the kinks and singular points of a formula."""

from __future__ import annotations

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
import numpy as np

from opgen.graph.node import COMPARISONS, Node, Varies, as_float
from opgen.graph.walk import dependents, topological
from opgen.testing.frames import Frame, row_dependent
from opgen.testing.tape import Tape
from opgen.testing.unroll import Unroller

Point = dict[str, Any]
Generator = np.random.Generator
Magnitudes = Callable[[Generator], float]

_SEARCH_BITS = 128
_POWERS = [2.0**k for k in (-30, -10, -3, 0, 1, 3, 6, 12, 30)]
_GRID = [*(-x for x in reversed(_POWERS)), 0.0, *_POWERS]
_WALK_STEPS = 60
_MOST_GAPS = 16
_HALF = Fraction(1, 2)


def seeded(*labels: object) -> Generator:
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def moderate(rng: Generator) -> float:
    return 1.5 * rng.standard_normal()


def between(low: float, high: float) -> Magnitudes:
    """Either sign, with an exponent spread evenly from `low` to `high`."""
    return lambda rng: (-1) ** int(rng.integers(2)) * 2.0 ** rng.uniform(low, high)


def rounded(number: float, dtype: np.dtype[Any]) -> float:
    with np.errstate(over="ignore"):
        return float(dtype.type(number))


class Bracket(NamedTuple):
    """`gap` changes sign as `name` goes from `low` to `high`, the rest of `point` staying put."""

    point: Point
    name: str
    gap: Node
    low: float
    high: float


class Search:
    """Values for `free` leaves at which all `conditions` hold and all `formulas` are defined.

    It looks at one element at a time, so it leaves out whatever depends on a whole row.
    """

    def __init__(
        self,
        free: Mapping[str, Node],
        fixed: Mapping[str, Any],
        conditions: Sequence[Node],
        formulas: Sequence[Node],
        dtype: np.dtype[Any],
        special: Mapping[str, Callable[[Generator], Any]] | None = None,
    ) -> None:
        """`special` draws the leaves that have a distribution of their own."""
        self.free, self.fixed, self.dtype, self._special = free, fixed, dtype, special or {}
        self._roots = [*conditions, *formulas]
        self._unreachable = row_dependent(self._roots)
        self._unreachable |= dependents(
            topological(self._roots), lambda node: node.op == "grad"
        ) - _outside_rules(self._roots)
        split = topological(conditions, stop=lambda node: node.op != "and")
        self._conditions = [n for n in split if n.op != "and" and n not in self._unreachable]
        parts = topological(formulas, lambda n: n not in self._unreachable or n.op == "custom")
        self._formulas = [n for n in parts if n not in self._unreachable and n.op != "custom"]
        self._floats = [
            name
            for name, leaf in free.items()
            if leaf.kind == "float" and name not in self._special
        ]
        bounds = (n.attr for n in topological(conditions) if n.op == "number")
        nearby = {int(bound) + k for bound in bounds if abs(bound) < 2**31 for k in (-1, 0, 1)}
        self._wholes = sorted(nearby.union(range(-1, 4)))

    def propose(self, rng: Generator, magnitudes: Magnitudes) -> Point:
        point = dict(self.fixed)
        for name, leaf in self.free.items():
            if name in self._special:
                value = self._special[name](rng)
            elif leaf.kind == "float":
                value = magnitudes(rng)
            else:
                value = rng.random() < 0.5 if leaf.kind == "bool" else int(rng.choice(self._wholes))
            point[name] = rounded(value, self.dtype) if leaf.kind == "float" else value
        return point

    def accepts(self, point: Point) -> bool:
        return self._score(point) > len(self._conditions)

    @functools.cached_property
    def anchor(self) -> Point | None:
        """One acceptable point, if any can be found."""
        rng = seeded("anchor")
        styles = [moderate] * 24 + [between(-12, 12)] * 24 + [between(-100, 100)] * 12
        for magnitudes in [*styles, *[lambda rng: float(rng.integers(-2, 6))] * 12]:
            if self.accepts(point := self.propose(rng, magnitudes)):
                return point
        return self._walk(rng)

    def sample(self, rng: Generator, magnitudes: Magnitudes) -> Point | None:
        for _ in range(4):
            if self.accepts(point := self.propose(rng, magnitudes)):
                return point
        if self.anchor is None:
            return None
        # In a narrow domain, go from the anchor towards a proposal as far as it allows.
        for shrink in (1, 2, 3, 4, 6, 8, 11, 14, 18, 22, 40, 80):
            target = self.propose(rng, moderate)
            point = {**self.anchor, **{n: target[n] for n in self._special if shrink < 4}}
            for name in self._floats:
                scale = max(abs(point[name]), 1) if shrink < 40 else abs(point[name]) * 2.0**36
                point[name] = rounded(point[name] + target[name] * scale / 2**shrink, self.dtype)
            if self.accepts(point):
                return point
        return self.anchor

    def brackets(self, rng: Generator) -> list[Bracket]:
        """Where each kink, edge of the domain and singular point lies, one leaf at a time."""
        pairs = self._gaps
        chosen = sorted(rng.permutation(len(pairs))[:_MOST_GAPS])
        starts = {name: self.sample(rng, moderate) for name in self._floats}
        found: list[Bracket] = []
        for gap, name in (pairs[i] for i in chosen):
            if (point := starts[name]) is not None:
                found += itertools.islice(self._scan(point, name, gap), 4)
        return found

    def root(self, bracket: Bracket, dtype: np.dtype[Any]) -> float:
        """The number of `dtype` that is nearest to a root, by secants and halvings in turn."""
        point, name, gap, low, high = bracket
        ends = [(x, self._gap_at(point, name, gap, x)) for x in (low, high)]
        for step in range(200):
            (a, fa), (b, fb) = ends
            if fa == 0 or fb == 0:
                break
            guess = rounded(float(a - fa * (b - a) / (fb - fa)), dtype)
            if guess in (a, b):
                guess = _next(guess, a + b - guess, dtype)
            if step % 3 == 2 or not a < guess < b:
                geometric = math.copysign(math.sqrt(abs(a)) * math.sqrt(abs(b)), a + b)
                guess = rounded(geometric if a * b > 0 else (a + b) / 2, dtype)
            if not a < guess < b:
                break
            value = self._gap_at(point, name, gap, guess)
            ends[int(value * fa < 0)] = guess, value
        return rounded(min(ends, key=lambda end: abs(end[1]))[0], dtype)

    def around(self, bracket: Bracket, dtype: np.dtype[Any]) -> list[Point]:
        """A root, its two neighbours, and a point a little way off on each side."""
        root = self.root(bracket, dtype)
        places = [root]
        for side in (-1, 1):
            closest = _next(root, side * math.inf, dtype) if root else side * 2.0**-22
            places += [closest, root + side * (abs(root) or 1) * 0.003]
        places = [rounded(x, dtype) for x in places]
        return [{**bracket.point, bracket.name: x} for x in places if math.isfinite(x)]

    def _score(self, point: Point) -> int:
        """How many conditions hold, plus one if all do and the formulas are defined."""
        if not all(math.isfinite(point[name]) for name in self._floats):
            return -1
        tape = Tape(64 if self.dtype.itemsize == 8 else 32)
        unroller = Unroller(tape, Frame(), point, self._floats)
        with mpmath.workprec(_SEARCH_BITS):
            score = sum(bool(holds) for holds in unroller.unroll(*self._conditions))
            if score < len(self._conditions):
                return score
            arrays = unroller.unroll(*self._formulas)
        live = tape.ancestors(int(array) for array in arrays if array.dtype != bool)
        return score + (not any(map(tape.is_singular, live)))

    def _walk(self, rng: Generator) -> Point | None:
        """Hop between the edges of the domain, keeping whatever satisfies the most conditions."""
        point = self.propose(rng, moderate)
        for step in range(_WALK_STEPS if self._gaps else 0):
            gap, name = self._gaps[int(rng.integers(len(self._gaps)))]
            fresh = self.propose(rng, moderate)
            options = [point, fresh | {n: point[n] for n in self._floats}] if step % 10 else [fresh]
            for bracket in itertools.islice(self._scan(point, name, gap), 2):
                root = self.root(bracket, self.dtype)
                for shrink, side in itertools.product((0, 2, 5, 9, 13, 17, 21), (-1, 1)):
                    offset = side * rng.uniform(0.5, 1) * (abs(root) or 1) / 2**shrink
                    options.append({**point, name: rounded(root + offset, self.dtype)})
            scores = [self._score(option) for option in options]
            best = [o for o, score in zip(options, scores, strict=True) if score == max(scores)]
            if max(scores) > len(self._conditions):
                return best[0]
            # The last is the closest to a root, which is where a narrow domain is likeliest.
            point = best[-1] if step % 2 else best[int(rng.integers(len(best)))]
        return None

    @functools.cached_property
    def _gaps(self) -> list[tuple[Node, str]]:
        """Pairs of an expression whose zero is special and a leaf that it depends on."""
        order = topological(self._roots)
        uses: dict[Node, frozenset[str]] = {}
        pairs: dict[tuple[Node, str], None] = {}
        for node in order:
            own = [node.attr[0]] if node.op in ("array", "param") else []
            uses[node] = frozenset(own).union(*(uses[arg] for arg in node.args))
            if self._unreachable.isdisjoint(node.args):
                for gap, operands in _gaps_of(node):
                    names = frozenset().union(*(uses[operand] for operand in operands))
                    pairs |= {(gap, name): None for name in self._floats if name in names}
        return list(pairs)

    def _gap_at(self, point: Point, name: str, gap: Node, x: float) -> Any:
        tape = Tape(64)
        with mpmath.workprec(_SEARCH_BITS):
            (slot,) = Unroller(tape, Frame(), {**point, name: x}).unroll(gap)
        return tape.values[int(slot)]

    def _scan(self, point: Point, name: str, gap: Node) -> Iterator[Bracket]:
        grid = sorted(
            {rounded(x, self.dtype) for x in (*_GRID, point[name])} - {math.inf, -math.inf}
        )
        values = [self._gap_at(point, name, gap, x) for x in grid]
        for i, (x, value) in enumerate(zip(grid, values, strict=True)):
            if value == 0 and all(other != 0 for other in values[max(i - 1, 0) : i + 2 : 2]):
                yield Bracket(point, name, gap, x, x)
            elif i and value * values[i - 1] < 0:
                yield Bracket(point, name, gap, grid[i - 1], x)


def _outside_rules(roots: Sequence[Node]) -> set[Node]:
    return set(topological(roots, stop=lambda node: node.op == "custom"))


def _gaps_of(node: Node) -> list[tuple[Node, tuple[Node, ...]]]:
    op, args = node.op, node.args
    if op == "array":
        return [(as_float(node), (node,))]
    if op in (*COMPARISONS, "maximum", "minimum"):
        return [(as_float(args[0]) - args[1], args)]
    if op in ("mod", "fmod"):
        return [(args[0] - k * args[1], args) for k in (1, -2)]
    if op in ("div", "copysign"):
        return [(args[1], args[1:])]
    if op == "pow" and args[1].varies != Varies.NEVER:
        return [(args[0], args[:1]), (args[1], args[1:])]
    special: Sequence[int | Fraction] = ()
    if op in ("abs", "sign", "sqrt", "cbrt", "pow", "log", "log2", "log10"):
        special = [0]
    elif op in ("floor", "ceil", "trunc"):
        special = [0, 1, -2]
    elif op == "round":
        special = [_HALF, 3 * _HALF, -5 * _HALF]
    elif op in ("asin", "acos", "atanh", "acosh", "log1p"):
        special = [1, -1]
    return [(args[0] - place, args[:1]) for place in special]


def _next(number: float, towards: float, dtype: np.dtype[Any]) -> float:
    with np.errstate(over="ignore"):
        return float(np.nextafter(dtype.type(number), dtype.type(towards)))
