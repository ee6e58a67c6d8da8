"""The conditions that may separate regimes, as ladders of thresholds over the points."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opgen.graph.node import INF, Node, Varies, apply, equal
from opgen.graph.walk import topological
from opgen.stabilize.library import Floats
from opgen.stabilize.machine import LEAVES, is_tip, leaves_of
from opgen.stabilize.measure import Bench
from opgen.stabilize.model import FORMATS

_FAR = (12, 16, 20, 26, 32, 44, 60, 80, 100, 120, 160, 240, 330, 400, 500, 700, 900, 1000)
_NEAR = (
    1 / 256, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40,
    64, 80, 128, 256, 512, 700,
)  # fmt: skip
_SIGNED = (
    1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 4, 8, 12, 16, 20, 32, 40, 64, 80, 128, 256, 512, 700,
    2**12, 2**30, 2**60,
)  # fmt: skip
_RATIOS = (2**-60, 2**-20, 2**-8, 1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 16, 2**8, 2**20, 2**60)
EXPONENTIAL_RANGE = {32: (-103.25, 88.71875), 64: (-744.375, 709.78125)}
"""Just inside the arguments at which exp is the least number above 0, and at which it overflows."""
_MAX_FEATURES = 48
_SCALINGS = ("neg", "abs", "widen", "narrow")


class Ladder(NamedTuple):
    """Tests of one quantity against rising thresholds."""

    test: str
    subjects: tuple[Node, ...]
    thresholds: tuple[float, ...]
    passed: np.ndarray
    """At each point, how many of the tests hold. Each implies those that are more lenient."""

    @property
    def loosens(self) -> bool:
        """Whether the tests are listed from the strictest on."""
        return self.test in ("lt", "size lt", "ratio")

    def condition(self, rung: int) -> Node:
        subject, threshold = self.subjects[0], Fraction(self.thresholds[rung])
        match self.test:
            case "zero":
                return equal(subject, 0)
            case "infinite":
                return equal(abs(subject), INF)
            case "undefined":
                return apply("ne", subject, subject)
            case "far below" | "far above":
                return subject < threshold if self.test == "far below" else subject > threshold
            case "given":
                return subject if threshold else ~subject
            case "size lt" | "size gt":
                return apply(self.test[-2:], abs(subject), threshold)
            case "ratio":
                return abs(subject) < threshold * abs(self.subjects[1])
        return apply(self.test, subject, threshold)

    def domain_edge(self) -> Ladder | None:
        """The one rung, if any, at which a real domain can end."""
        edge = {"undefined": 0, "lt": 0, "gt": 0, "size gt": 1}.get(self.test)
        if edge is None:
            return None
        rung = self.thresholds.index(edge)
        needed = len(self.thresholds) - rung if self.loosens else rung + 1
        return self._replace(thresholds=(edge,), passed=(self.passed >= needed).astype(np.uint8))

    @property
    def is_pointwise(self) -> bool:
        return self.test in ("zero", "infinite", "far below", "far above")


class Conditions:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        reach = FORMATS[bench.bits].max_exponent - 4
        far = [2.0**e for e in _FAR if e < reach]
        self._sizes = (*(1 / size for size in reversed(far)), *_NEAR, *far)
        self._signed = (*(-size for size in reversed(_SIGNED)), 0, *_SIGNED)
        self._known: dict[tuple[Node, ...], list[Ladder]] = {}

    def ladders(self, forms: Iterable[Node]) -> list[Ladder]:
        """Tests of what these forms compute anyway, the simplest first."""
        roots = [self._bench.expand(form) for form in forms]
        leaves = [leaf for leaf in leaves_of(self._bench.unit) if leaf.kind == "float"]
        subjects: dict[tuple[Node, ...], None] = {(leaf,): None for leaf in leaves}
        pairs = list(itertools.combinations(leaves, 2))[:10]
        for node in topological(roots):
            if node.varies == Varies.NEVER:
                continue
            if node.op == "where":
                parts = [] if is_tip(node.args[0]) else [node.args[0]]
            elif node.op in ("add", "sub"):
                parts = [node]
                if len(leaves) > 1 and all(arg.varies != Varies.NEVER for arg in node.args):
                    pairs += [(node.args[0], node.args[1]), (node, node.args[0])]
                    parts += node.args
            elif node.op in ("mul", *LEAVES, *_SCALINGS) or node.kind == "bool":
                parts = []
            else:
                parts = [*node.args[node.op == "div" :], node]
            for part in parts:
                while part.op in _SCALINGS:
                    part = part.args[0]
                if part.varies != Varies.NEVER and part.kind in ("float", "bool"):
                    subjects[part,] = None
        chosen = [
            *list(subjects)[:_MAX_FEATURES],
            *(p[::way] for p in pairs[: _MAX_FEATURES // 2] for way in (1, -1)),
        ]
        chosen += [(root,) for root in roots if root.varies != Varies.NEVER]
        chosen = [key for key in dict.fromkeys(chosen) if all(part.kind != "wide" for part in key)]
        return [ladder for key in chosen for ladder in self._ladders(key)]

    def _ladders(self, subjects: tuple[Node, ...]) -> list[Ladder]:
        if subjects not in self._known and [subject.op for subject in subjects] == ["exp"]:
            self._known[subjects] = self._exponential_ladders(subjects[0].args[0])
        if subjects not in self._known:
            values = [self._bench.model.value(subject) for subject in subjects]
            with np.errstate(all="ignore"):
                tests = self._tests(subjects[0], *values)
            self._known[subjects] = [
                Ladder(test, subjects, thresholds, np.atleast_2d(holds).sum(0, np.uint8))
                for test, thresholds, holds in tests
                if holds.any()
            ]
        return self._known[subjects]

    def _exponential_ladders(self, power: Node) -> list[Ladder]:
        """A test of the result would keep two regimes from sharing one call."""
        low, high = EXPONENTIAL_RANGE[self._bench.bits]
        tests = [("far below", power, low), ("far above", power, high)]
        if power.op == "neg" and power.args[0].op == "abs":
            signed = power.args[0].args[0]
            tests += [("far below", signed, low), ("far above", signed, -low)]
        ladders = []
        for test, subject, edge in tests:
            value = self._bench.model.value(subject)
            holds = value < edge if test == "far below" else value > edge
            ladders.append(Ladder(test, (subject,), (edge,), holds.astype(np.uint8)))
        return [ladder for ladder in ladders if ladder.passed.any()]

    def _tests(
        self, subject: Node, value: Floats, other: Floats | None = None
    ) -> list[tuple[str, tuple[float, ...], np.ndarray]]:
        if subject.kind == "bool":
            return [("given", (1,), value), ("given", (0,), np.logical_not(value))]
        size = np.abs(value)
        if other is not None:
            limits = np.array(_RATIOS)[:, None]
            return [("ratio", _RATIOS, size < limits * np.abs(other))]
        sizes, signed = np.array(self._sizes)[:, None], np.array(self._signed)[:, None]
        tests = [
            ("zero", (0.0,), value == 0),
            ("infinite", (0.0,), size == np.inf),
            ("undefined", (0.0,), value != value),
            ("size lt", self._sizes, size < sizes),
            ("size gt", self._sizes, size > sizes),
        ]
        # Just before a sum underflows to 0, its sign is that of whichever term is left.
        fades = subject.op in ("add", "sub") and self._underflows(subject, size)
        if (value < 0).any() and (value > 0).any() and not fades:
            tests += [("lt", self._signed, value < signed), ("gt", self._signed, value > signed)]
        return tests

    def _underflows(self, subject: Node, size: Floats) -> bool:
        model, tiny = self._bench.model, FORMATS[self._bench.bits].tiny
        faint = np.logical_and.reduce([abs(model.value(term)) < tiny for term in subject.args])
        factors = [node for node in topological([subject]) if node.op == "exp"]
        return any((faint & (size < tiny) & (model.value(f) < tiny)).any() for f in factors)
