"""Carries an exponent beside each value, for Bessel functions and slices of the bell curve.

Their logarithms and ratios are ordinary numbers long after they have left the range themselves.
A search over several inputs takes a minute to find that, or fails, so these forms are built.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from fractions import Fraction
from math import comb
from typing import NamedTuple

from opgen.graph.node import ONE, PI, ZERO, Node, Varies, apply, equal, is_whole, number, where
from opgen.graph.primitives import PRIMITIVES, TRANSCENDENTAL
from opgen.graph.walk import dependents, rebuild, topological
from opgen.stabilize.bessels import FAR, far_form
from opgen.stabilize.machine import leaves_of
from opgen.stabilize.pieces import Solver
from opgen.stabilize.truth import is_decision

_HALF = Fraction(1, 2)
_SERIES_TERMS = 16
_MAX_TERMS = 12
_HARMLESS = ("log", "sin", "cos", "pow")
_Exponent = Mapping[Node, Fraction]


class _Scaled(NamedTuple):
    """`factor * exp(exponent)`. The exponent is kept by terms, so that they cancel exactly."""

    factor: Node
    exponent: _Exponent

    def whole(self) -> Node:
        if not self.exponent:
            return self.factor
        # In halves, as the factor may bring the result back into range.
        half = apply("exp", _total(self.exponent) / 2)
        return apply("gate", half, self.factor) * half


class _Slice(NamedTuple):
    """`weight * (erfc(start) - erfc(end))`."""

    weight: Fraction
    start: Node
    end: Node


def _total(exponent: _Exponent) -> Node:
    return sum((number(k) * term for term, k in exponent.items()), ZERO)


def _joined(a: _Exponent, b: _Exponent, times: Fraction | int) -> _Exponent:
    sums = {term: a.get(term, 0) + times * b.get(term, Fraction(0)) for term in {**a, **b}}
    return {term: k for term, k in sums.items() if k}


def _slice_of(root: Node) -> _Slice | None:
    weights: dict[Node, Fraction] = {}
    pending, constant = [(root, Fraction(1))] if root.op in ("add", "sub") else [], Fraction(0)
    for count, (node, weight) in enumerate(pending):
        match node.op, node.args:
            case _ if count > 2 * _MAX_TERMS:
                return None
            case "number", _:
                constant += weight * node.attr
            case "add" | "sub", (a, b):
                pending += [(a, weight), (b, weight if node.op == "add" else -weight)]
            case "neg", (a,):
                pending.append((a, -weight))
            case ("mul", (a, b)) | ("mul", (b, a)) if "number" in (a.op, b.op):
                a, b = (b, a) if a.op == "number" else (a, b)
                pending.append((a, weight * b.attr))
            case "div", (a, b) if b.op == "number" and b.attr:
                pending.append((a, weight / b.attr))
            case "erf" | "erfc", (a,):
                constant += weight * (node.op == "erf")
                weights[a] = weights.get(a, 0) + (weight if node.op == "erfc" else -weight)
            case _:
                return None
    if constant or len(weights) != 2 or sum(weights.values()) or not all(weights.values()):
        return None
    start, end = weights
    return _Slice(weights[start], start, end)


def _is_bessel(node: Node) -> bool:
    return node.op == "i0_derivative" and is_whole(node.args[1])


def needs_exponents(unit: Node) -> bool:
    """The search does well on a slice of one input, and on a Bessel function by itself."""
    order = [node for node in topological([unit], is_decision) if not is_decision(node)]
    if len(leaves_of(unit)) > 1 and any(map(_slice_of, order)):
        return True
    growing = dependents(order, _is_bessel)
    is_tamed = any(n.op in ("log", "div") and n.args[-1] in growing for n in order)
    return is_tamed or (bool(growing) and any(node.op == "exp" for node in order))


def with_exponents_apart(unit: Node, solve: Solver) -> Node:
    """For float64, as float32 would blur a large exponent. `solve` stabilises the other parts."""
    return _Tracker(unit, solve).scaled(unit).whole()


def _bessel(x: Node, order: int) -> _Scaled:
    """The derivative of I0 of that order."""
    size = abs(x)
    terms = (comb(order - 1, k) * apply("i1e_derivative", size, k) for k in range(order))
    factor = sum(terms, ZERO) if order else apply("i0e_derivative", size, 0)
    return _Scaled(where(x < 0, -factor, factor) if order % 2 else factor, {size: Fraction(1)})


def _log_of_small_i0(x: Node) -> Node:
    total = ZERO
    for k in range(_SERIES_TERMS // 2, 0, -1):
        total = (1 + total) * (x * x) * Fraction(1, 4 * k * k)
    return apply("log1p", total)


def _mean_height(middle: Node, half: Node) -> Node:
    """Of exp(middle**2 - t**2) within `half` of the middle, by Hermite's recurrence."""
    slope, bend = 2 * middle * half, 2 * half * half
    before, term, total = ZERO, ONE, ZERO
    for k in range(1, _SERIES_TERMS + 1):
        before, term = term, (slope * term - bend * before if k > 1 else slope) * Fraction(1, k)
        total = total + term * Fraction(1, k + 1) if k % 2 == 0 else total
    return 1 + total


class _Tracker:
    def __init__(self, unit: Node, solve: Solver) -> None:
        self._solve = solve
        order = topological([unit], is_decision)
        self._special = dependents(order, lambda n: _is_bessel(n) or bool(_slice_of(n)))
        self._logs: dict[Node, tuple[Node, Node]] = {}
        """Where a function is so near 1 that its logarithm needs another form, and that form."""
        self.scaled = functools.cache(self._scale)

    def _plain(self, node: Node) -> Node:
        rows = (PRIMITIVES.get(n.op) for n in topological([node]) if n.op not in _HARMLESS)
        may_fail = any(row and row.cost >= TRANSCENDENTAL for row in rows)
        return self._solve(node) if may_fail and not is_decision(node) else node

    def _has_exponent(self, node: Node) -> bool:
        match node.op, node.args:
            case "mul" | "gate" | "div" | "neg", args:
                return any(map(self._has_exponent, args))
            case "add" | "sub", args:
                return all(map(self._has_exponent, args))
            case "pow", (base, power):
                return power.op == "number" and self._has_exponent(base)
        return node.op == "exp" and node.varies != Varies.NEVER

    def _scale(self, node: Node) -> _Scaled:
        found = self._carried(node)
        sums = [node] if node.op in ("add", "sub") and node in self._special else []
        for x in dict.fromkeys(part.args[0] for part in topological(sums) if _is_bessel(part)):
            if (far := far_form(node, x)) is not None:
                return _Scaled(where(x > FAR, far, found.whole()), {})
        return found

    def _carried(self, node: Node) -> _Scaled:
        if is_decision(node) or not (node in self._special or self._has_exponent(node)):
            return _Scaled(self._plain(node), {})
        if found := _slice_of(node):
            return self._slice(node, found)
        parts = list(map(self.scaled, node.args))
        a, b = parts[0], parts[-1]
        match node.op:
            case "i0_derivative" if _is_bessel(node):
                if node.args[1] is ZERO:
                    self._logs[node] = (abs(a.whole()) < _HALF, _log_of_small_i0(a.whole()))
                return _bessel(a.whole(), int(node.args[1].attr))
            case "exp":
                term = a.whole()
                return _Scaled(
                    ONE, {-term: Fraction(-1)} if term.op == "neg" else {term: Fraction(1)}
                )
            case "neg":
                return a._replace(factor=-a.factor)
            case "mul" | "gate" | "div":
                exponent = _joined(a.exponent, b.exponent, -1 if node.op == "div" else 1)
                return _Scaled(apply(node.op, a.factor, b.factor), exponent)
            case "pow" | "sqrt" if node.op == "sqrt" or node.args[1].op == "number":
                power = _HALF if node.op == "sqrt" else node.args[1].attr
                return _Scaled(a.factor**power, _joined({}, a.exponent, power))
            case "add" | "sub" if a.exponent and b.exponent:
                return _sum(a, b if node.op == "add" else b._replace(factor=-b.factor))
            case "log":
                log = apply("log", a.factor) + _total(a.exponent)
                near = self._logs.get(node.args[0])
                return _Scaled(where(*near, log) if near else log, {})
        return _Scaled(rebuild(node, [part.whole() for part in parts]), {})

    def _slice(self, node: Node, found: _Slice) -> _Scaled:
        """Mirrored to lie mostly on the right, and over the height at its point nearest to 0."""
        a, b = (self.scaled(end).whole() for end in found[1:])
        is_plain = self._special.isdisjoint(found[1:])
        signed = self._solve(found.end - found.start) if is_plain else b - a
        width, weight = abs(signed), where(signed < 0, -found.weight, found.weight)
        least, most = apply("minimum", a, b), apply("maximum", a, b)
        low, high = where(a < -b, -most, least), where(a < -b, -least, most)
        near, middle = apply("maximum", low, 0), low + width / 2

        def height(t: Node) -> Node:
            return apply("exp", (near - t) * (near + t))

        drop = apply("exp", -where(low > 0, width * (low + high), high * high))
        beyond = apply("gate", drop, apply("erfcx", high))
        edge = apply("erfcx", abs(low))
        outside = edge * height(low) + beyond
        is_narrow = width * (2 + abs(middle)) < _HALF
        narrow = 2 / apply("sqrt", PI) * width * height(middle) * _mean_height(middle, width / 2)
        area = where(is_narrow, narrow, where(low > 0, edge - beyond, 2 - outside))
        log = apply("log", 2 * weight) + apply("log1p", -outside / 2)
        self._logs[node] = ((low < 0) & (outside < 1), log)
        return _Scaled(weight * area, {near**2: Fraction(-1)})


def _sum(a: _Scaled, b: _Scaled) -> _Scaled:
    shared = {term: k for term, k in a.exponent.items() if b.exponent.get(term) == k}
    if a.exponent == b.exponent:
        return _Scaled(a.factor + b.factor, shared)
    x, z = (_total(_joined(part.exponent, shared, -1)) for part in (a, b))
    large, small = where(x > z, a.factor, b.factor), where(x > z, b.factor, a.factor)
    gap = where(equal(x, z), 0, -abs(x - z))
    close = (large + small) + small * apply("expm1", gap)
    factor = where(gap > -_HALF, close, large + apply("gate", apply("exp", gap), small))
    return _Scaled(factor, _joined(shared, {apply("maximum", x, z): Fraction(1)}, 1))
