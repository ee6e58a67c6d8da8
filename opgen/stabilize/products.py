"""Rearranges products so that no step leaves the range of a float where the whole is inside it.

A witness suits one point. Here many points vote, so that one form can serve with no regimes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from operator import mul
from typing import NamedTuple

import numpy as np

from opgen.graph.node import INF, ONE, Node, Varies, apply, equal, is_whole, where
from opgen.graph.primitives import MAX_UNROLLED_POWER
from opgen.graph.walk import rebuild, rewritten, topological
from opgen.stabilize.library import Floats, Mask
from opgen.stabilize.measure import rough_log2
from opgen.stabilize.model import FORMATS, Model
from opgen.stabilize.truth import is_decision

_MAX_FACTORS = 9
# What one point out of range is worth, in the units of `Primitive.cost`.
_PRICE_OF_A_POINT = 8
_DIVISION = 5


class _Factor(NamedTuple):
    node: Node
    above: bool = True
    is_half: bool = False


class Products:
    def __init__(self, model: Model, wanted: Mask) -> None:
        """`wanted` are the points of the model that vote."""
        self._model, self._wanted = model, wanted
        self._reach = FORMATS[model.bits].max_exponent - 2
        self._size = functools.cache(self._exponents)
        self._visit = functools.cache(self._visited)

    def rearranged(self, form: Node, shared: frozenset[Node]) -> Node:
        """`shared` is what the kernel computes anyway, expanded."""
        form, expand = self._visit(form), self._model.expand
        known = shared.union(topological([expand(form)]))

        def from_halves(node: Node) -> Node:
            # An exponential that is halved in one place is not computed whole in another.
            half = _half_exponential(node)
            return node if half is None or expand(half) not in known else mul(*_halvings(node)[0])

        return rewritten([form], from_halves, stop=is_decision)[form]

    def is_out_of_range(self, node: Node) -> Mask:
        return self._strays(self._size(node))

    def _visited(self, node: Node) -> Node:
        if node.varies != Varies.PER_ELEMENT or not node.args or is_decision(node):
            return node
        if node.op == "sqrt" and (rescaled := self._rescaled_root(node)) is not None:
            return rescaled
        factors = list(_factors(node))
        if len(factors) > 1 and self._strays_inside(node):
            return self._product(factors, self._wanted & ~self.is_out_of_range(node))
        return rebuild(node, list(map(self._visit, node.args)))

    def _strays(self, size: Floats) -> Mask:
        return (abs(size) > self._reach) & np.isfinite(size)

    def _strays_inside(self, product: Node) -> bool:
        steps = topological([product], lambda node: node.op not in ("mul", "div", "neg", "pow"))
        lost = functools.reduce(np.logical_or, (self.is_out_of_range(n) for n in steps))
        return bool((lost & self._wanted & (abs(self._size(product)) <= self._reach)).any())

    def _product(self, factors: list[_Factor], voting: Mask) -> Node:
        """A factor that is out of range by itself is first taken apart."""
        for index, (node, above, is_half) in enumerate(factors):
            if is_half or not (self.is_out_of_range(node) & voting).any():
                continue
            others = factors[:index] + factors[index + 1 :]
            for halves in _halvings(node) if len(factors) < _MAX_FACTORS else ():
                return self._product(others + [_Factor(h, above, True) for h in halves], voting)
            if above and node.op in ("add", "sub") and len(others) < _MAX_FACTORS:
                terms = [_plain([*others, *_factors(term)]) for term in node.args]
                return apply(node.op, *map(self._visit, terms))
            if above and node.op == "where":
                sides = [_plain([*others, *_factors(side)]) for side in node.args[1:]]
                return where(node.args[0], *map(self._visit, sides))
        steady = _plain([f for f in factors if f.node.varies != Varies.PER_ELEMENT])
        factors = [
            _Factor(node if is_half else self._visit(node), above)
            for node, above, is_half in factors
            if node.varies == Varies.PER_ELEMENT
        ]
        factors += [] if steady is ONE else [_Factor(steady)]
        return _plain(factors) if len(factors) > _MAX_FACTORS else self._ordered(factors, voting)

    def _ordered(self, factors: list[_Factor], voting: Mask) -> Node:
        """The best of all bracketings, found for each subset of the factors in turn."""
        signed = [self._size(node)[voting] * (1 if above else -1) for node, above, _ in factors]
        best = {1 << index: (0, factor) for index, factor in enumerate(factors)}
        for subset in (s for s in range(1, 2 ** len(factors)) if s not in best):
            with np.errstate(all="ignore"):
                size = sum(own for index, own in enumerate(signed) if subset >> index & 1)
            cost, part = min(
                (_cost(best[part], best[subset ^ part]), part) for part in _parts_of(subset)
            )
            cost += _PRICE_OF_A_POINT * int(self._strays(np.asarray(size)).sum())
            best[subset] = cost, _joined(best[part][1], best[subset ^ part][1])
        node, above, _ = best[2 ** len(factors) - 1][1]
        return node if above else 1 / node

    def _rescaled_root(self, root: Node) -> Node | None:
        """The root of a sum that is out of range. Scaling by a power of two rounds nothing."""
        (total,) = root.args
        lost = self.is_out_of_range(total) & ~self.is_out_of_range(root) & self._wanted
        if total.op not in ("add", "sub") or not lost.any():
            return None
        step, size = Fraction(2) ** (self._reach * 3 // 4), self._size(total)[lost]
        scale = inverse = ONE
        for needed, strays, factor in [
            (size < 0, _unsigned(total) < Fraction(2) ** -self._reach, step),
            (size > 0, equal(_unsigned(total), INF), 1 / step),
        ]:
            if needed.any():
                scale, inverse = where(strays, factor, scale), where(strays, 1 / factor, inverse)
        return apply("sqrt", _times_square(total, scale)) * inverse

    def _exponents(self, node: Node) -> Floats:
        """The binary logarithm of the value's size, even where no float could hold the value."""
        with np.errstate(all="ignore"):
            value = abs(self._model.value(node))
            own = np.where(value == 0, -np.inf, rough_log2(value))
            if node.varies != Varies.PER_ELEMENT or not node.args:
                return own
            return np.where(abs(own) <= self._reach, own, self._from_operands(node, own))

    def _from_operands(self, node: Node, own: Floats) -> Floats:
        size, value = self._size, self._model.value
        match node.op, node.args:
            case "mul" | "gate", (a, b):
                return size(a) + size(b)
            case "div", (a, b):
                return size(a) - size(b)
            case "neg" | "abs", (a,):
                return size(a)
            case "sqrt", (a,):
                return size(a) / 2
            case "pow", (a, b):
                return size(a) * value(b)
            case "add" | "sub" | "hypot", (a, b):
                largest = np.maximum(size(a), size(b))
                return np.where(abs(largest) <= self._reach, own, largest)
            case "where", (condition, a, b):
                return np.where(value(condition), size(a), size(b))
            case "exp", (a,):
                return value(a) / math.log(2)
            case "sigmoid" | "sigmoid_slope", (a,):
                return -abs(value(a)) / math.log(2)
        return own


def _factors(node: Node, above: bool = True) -> Iterator[_Factor]:
    match (node.op if node.varies == Varies.PER_ELEMENT else None), node.args:
        case "mul" | "div", (a, b):
            yield from _factors(a, above)
            yield from _factors(b, above == (node.op == "mul"))
        case "neg", (a,):
            yield from (_Factor(-ONE), *_factors(a, above))
        case "pow", (a, b) if is_whole(b) and abs(b.attr) <= MAX_UNROLLED_POWER:
            yield from list(_factors(a, above == (b.attr > 0))) * abs(int(b.attr))
        case _:
            yield _Factor(node, above)


def _halvings(node: Node) -> list[tuple[Node, Node]]:
    """Ways to write an exponential as two factors, each of which is in range twice as far."""
    if node.op in ("add", "sub"):
        left, right = (dict(_halvings(term)) for term in node.args)
        return [(half, apply(node.op, left[half], right[half])) for half in left if half in right]
    if len(factors := list(_factors(node))) > 1:
        return [
            (half, _plain([_Factor(rest), *factors[:index], *factors[index + 1 :]]))
            for index, (factor, above, _) in enumerate(factors)
            for half, rest in (_halvings(factor) if above else ())
        ]
    if (half := _half_exponential(node)) is None:
        return []
    if node.op == "exp":
        return [(half, half)]
    upper, rising = 1 / (1 + half * half), node.args[0] >= 0
    lower = where(rising, 1, half)
    if node.op == "sigmoid":
        return [(lower, lower * upper)]
    return [(half * upper, half * upper), (lower, half * where(rising, half, 1) * upper * upper)]


def _half_exponential(node: Node) -> Node | None:
    if node.op in ("sigmoid", "sigmoid_slope"):
        return apply("exp", -abs(node.args[0]) / 2)
    return apply("exp", node.args[0] / 2) if node.op == "exp" else None


def _unsigned(node: Node) -> Node:
    """The sum of its terms' sizes. Terms that cancel must not be scaled up."""
    is_sum = node.op in ("add", "sub") and node.varies == Varies.PER_ELEMENT
    return _unsigned(node.args[0]) + _unsigned(node.args[1]) if is_sum else abs(node)


def _times_square(node: Node, scale: Node) -> Node:
    """With the scale applied to factors, before their product can leave the range."""
    if node.op in ("add", "sub") and node.varies == Varies.PER_ELEMENT:
        return apply(node.op, *(_times_square(term, scale) for term in node.args))
    factors = sorted(_factors(node), key=lambda f: f.above and f.node.varies == Varies.PER_ELEMENT)
    *rest, a, b = _Factor(ONE), *factors
    if not (a.above and b.above and a.node.varies == Varies.PER_ELEMENT):
        return node * scale * scale
    return _plain([*rest, _Factor(a.node * scale * (b.node * scale))])


def _plain(factors: list[_Factor]) -> Node:
    return functools.reduce(_joined, factors, _Factor(ONE)).node


def _joined(a: _Factor, b: _Factor) -> _Factor:
    if a.above == b.above:
        return _Factor(a.node * b.node, a.above)
    return _Factor(a.node / b.node if a.above else b.node / a.node)


def _cost(a: tuple[int, _Factor], b: tuple[int, _Factor]) -> int:
    return a[0] + b[0] + (1 if a[1].above == b[1].above else _DIVISION)


def _parts_of(subset: int) -> Iterator[int]:
    """One side of each way to cut a set of bits in two."""
    part = subset
    while part := (part - 1) & subset:
        if part < subset ^ part:
            yield part
