"""Carries an exponent beside each value, for Bessel functions and slices of the bell curve.

Their logarithms and ratios are ordinary numbers long after they have left the range themselves.
A search over several inputs takes a minute to find that, or fails, so these forms are built.
"""

from __future__ import annotations

import functools
import operator
from fractions import Fraction
from math import comb
from typing import NamedTuple

from opgen.graph.node import ONE, PI, ZERO, Node, Varies, apply, equal, is_whole, where
from opgen.graph.primitives import is_transcendental
from opgen.graph.walk import dependents, rebuild, substitute, topological
from opgen.stabilize.bessels import FAR, far_parts, first_terms_cancel, near_zero
from opgen.stabilize.machine import leaves_of
from opgen.stabilize.pieces import Solver
from opgen.stabilize.scaled import Scaled, applied, total_of, values_of
from opgen.stabilize.truth import is_decision

_HALF = Fraction(1, 2)
_SERIES_TERMS = 16
_MAX_TERMS = 12
# A sum of squares at which a function of their root has its limit at 0, to the last bit.
_BESIDE_ZERO = Fraction(1, 2**120)
_HARMLESS = ("log", "sin", "cos")


class _Slice(NamedTuple):
    """`weight * (erfc(start) - erfc(end))`."""

    weight: Fraction
    start: Node
    end: Node


def _tails_of(root: Node) -> dict[Node, Fraction] | None:
    """If it is a sum of multiples of `erfc`, with no constant: the weight of each argument."""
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
    # erfc(x) - 2 is -erfc(-x).
    for x in [x for x, weight in weights.items() if constant == -2 * weight][-1:]:
        weights[-x], constant = weights.get(-x, 0) - weights.pop(x), Fraction(0)
    return None if constant or not all(weights.values()) else weights


def _slice_of(root: Node) -> _Slice | None:
    weights = _tails_of(root) or {}
    if len(weights) != 2 or sum(weights.values()) != 0:
        return None
    start, end = weights
    return _Slice(weights[start], start, end)


def _tail_of(root: Node) -> tuple[Node, Fraction] | None:
    weights = {root.args[0]: Fraction(1)} if root.op == "erfc" else _tails_of(root) or {}
    return weights.popitem() if len(weights) == 1 else None


def _is_bessel(node: Node) -> bool:
    return node.op == "i0_derivative" and is_whole(node.args[1])


def _arguments(node: Node) -> list[Node]:
    """Those of the Bessel functions in it."""
    return list(dict.fromkeys(part.args[0] for part in topological([node]) if _is_bessel(part)))


def _is_far(node: Node) -> Node:
    return functools.reduce(operator.and_, (x > FAR for x in _arguments(node)))


def _far_exponent(scaled: Scaled, node: Node) -> Node:
    return substitute([total_of(scaled.exponent)], {abs(x): x for x in _arguments(node)})[0]


def needs_exponents(unit: Node) -> bool:
    """The search does well on a slice of one input, and on a Bessel function by itself."""
    order = values_of(unit)
    if len(leaves_of(unit)) > 1 and any(map(_slice_of, order)):
        return True
    growing = dependents(order, _is_bessel)
    is_tamed = any(n.op in ("log", "div") and n.args[-1] in growing for n in order)
    return is_tamed or (bool(growing) and any(node.op == "exp" for node in order))


def with_exponents_apart(unit: Node, solve: Solver) -> Node:
    """For float64, as float32 would blur a large exponent. `solve` stabilises the other parts."""
    form, order = _Tracker(unit, solve).whole(unit), values_of(unit)
    roots = [node for node in topological(_arguments(unit)) if node.op == "sqrt"]
    divisors = topological(node.args[1] for node in order if node.op == "div")
    radicands = [root.args[0] for root in roots if root in divisors]
    # A difference is 0 where its inputs are not.
    squares = [x for r in radicands for x in ([r] if r.op == "sub" else leaves_of(r))]
    beside = {
        square: where(equal(square, 0), _BESIDE_ZERO, square)
        for square in squares
        if square.kind == "float"
    }
    return where(equal(form, form), form, substitute([form], beside)[0]) if beside else form


def _bessel(x: Node, order: int) -> Scaled:
    """The derivative of I0 of that order."""
    # At infinity the factor would be 0, and its logarithm would cancel the exponent.
    size, finite = abs(x), apply("minimum", abs(x), 2**1023)
    terms = (comb(order - 1, k) * apply("i1e_derivative", finite, k) for k in range(order))
    factor = sum(terms, ZERO) if order else apply("i0e_derivative", finite, 0)
    return Scaled(where(x < 0, -factor, factor) if order % 2 else factor, {size: Fraction(1)})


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
        divisors = set(topological(node.args[1] for node in order if node.op == "div"))
        self._tails = {node: tail for node in divisors if (tail := _tail_of(node))}
        """Those that divide, as a slope then squares them."""
        self._special |= dependents(order, self._tails.__contains__)
        sums = [node for node in order if node.op in ("add", "sub", "neg")]
        others = {arg for node in order if node not in sums for arg in node.args}
        self._terms = {arg for node in sums for arg in node.args} - others
        """The nodes that are only added to others."""
        self._logs: dict[Node, tuple[Node, Node]] = {}
        """Where a function is so near 1 that its logarithm needs another form, and that form."""
        limits = {n: near for n in order for x in _arguments(n) if (near := near_zero(n, x))}
        outer = topological([unit], lambda node: node in limits or is_decision(node))
        self._limits = {node: limits[node] for node in outer if node in limits}
        self.scaled = functools.cache(self._with_limit)

    def _plain(self, node: Node) -> Node:
        may_fail = any(is_transcendental(n) for n in topological([node]) if n.op not in _HARMLESS)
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

    def whole(self, unit: Node) -> Node:
        found = self.scaled(unit)
        if len(found.exponent) < 2 or not _arguments(unit):
            return found.whole()
        far = self._solve(_far_exponent(found, unit))
        exponent = where(_is_far(unit), far, total_of(found.exponent))
        return found._replace(exponent={exponent: Fraction(1)}).whole()

    def _with_limit(self, node: Node) -> Scaled:
        found = self._scale(node)
        if node not in self._limits:
            return found
        is_near, series = self._limits[node]
        series = series * apply("exp", -total_of(found.exponent)) if found.exponent else series
        return found._replace(factor=where(is_near, series, found.factor))

    def _scale(self, node: Node) -> Scaled:
        found = self._carried(node)
        if node.op not in ("add", "sub", "log") or not _arguments(node):
            return found
        lead, rest = self._far(node)
        is_sum = (lead if node.op == "log" else node).op in ("add", "sub")
        is_whole_sum = is_sum and node not in self._terms and not found.exponent
        if not (is_whole_sum or any(first_terms_cancel(node, x) for x in _arguments(node))):
            return found
        return Scaled(where(_is_far(node), self._solve(lead) + rest, found.whole()), {})

    def _far(self, node: Node) -> tuple[Node, Node]:
        """Far out: the large terms, which may cancel and hold no Bessel function, and the rest."""
        if node not in self._special:
            return (ZERO, node) if node.op == "log" else (node, ZERO)
        for x in _arguments(node):
            if parts := far_parts(node, x):
                return parts
        inner = [arg for arg in node.args if arg in self._special]
        match node.op:
            case "add" | "sub" | "neg":
                leads, rests = zip(*map(self._far, node.args), strict=True)
                return rebuild(node, leads), rebuild(node, rests)
            case "mul" | "gate" | "div" if len(inner) == 1:
                lead, rest = self._far(inner[0])
                if lead is not ZERO and (node.op != "div" or inner[0] is node.args[0]):
                    lead, rest = (substitute([node], {inner[0]: own})[0] for own in (lead, rest))
                    return lead, rest
            case "log" if (scaled := self.scaled(node.args[0])).exponent:
                return _far_exponent(scaled, node), apply("log", scaled.factor)
        return ZERO, self._carried(node).whole()

    def _carried(self, node: Node) -> Scaled:
        if is_decision(node) or not (node in self._special or self._has_exponent(node)):
            return Scaled(self._plain(node), {})
        if found := _slice_of(node):
            return self._slice(node, found)
        if node in self._tails:
            start, weight = self._tails[node]
            x = self.scaled(start).whole()
            factor = where(x > 0, apply("erfcx", abs(x)), apply("erfc", x))
            return Scaled(weight * factor, {apply("maximum", x, 0) ** 2: Fraction(-1)})
        parts = list(map(self.scaled, node.args))
        if _is_bessel(node):
            x = parts[0].whole()
            if node.args[1] is ZERO:
                self._logs[node] = (abs(x) < _HALF, _log_of_small_i0(x))
            return _bessel(x, int(node.args[1].attr))
        result = applied(node, parts)
        if node.op == "log" and (near := self._logs.get(node.args[0])):
            return Scaled(where(*near, result.factor), {})
        return result

    def _slice(self, node: Node, found: _Slice) -> Scaled:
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
        return Scaled(weight * area, {near**2: Fraction(-1)})
