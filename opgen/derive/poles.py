"""Gives a series to a formula whose pole in one input cancels only through a reduction.

`log(mean(exp(b * x))) / b` is 0/0 at b = 0, as Renyi's entropy is at order 1, and its slope by b
cancels far around that. Near the pole it becomes a polynomial in b, with moments for coefficients.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.axes import covers
from opgen.graph.exact import constant_value
from opgen.graph.laurent import Laurent, NoSeries
from opgen.graph.node import FALSE, ONE, TRUE, ZERO, Node, Varies, equal, number, reduction, where
from opgen.graph.terms import PRODUCTS
from opgen.graph.walk import dependents, rebuild, reduced_axes, substitute, topological

_MORE_TERMS, _MOST_TERMS = 2, 7
_NEAR = number(Fraction(1, 2**7))
# Here the written slope has lost about as many digits as the terms left out would give.
_DRIFT = number(Fraction(1, 2**11))
_MOST_NODES = 300
_SUMS = ("sum", "mean")


class Poles(NamedTuple):
    roots: Sequence[Node]
    """With their series."""
    is_near: Node


def removable_poles(roots: Sequence[Node]) -> Poles | None:
    """`roots` are written, and not yet framed."""
    order, found = topological(roots), Poles(roots, FALSE)
    for variable, centre, divisions in _poles(order) if len(order) <= _MOST_NODES else ():
        with contextlib.suppress(NoSeries):
            if mended := _Series(order, variable, centre).of_singular(divisions):
                is_near = found.is_near | (abs(variable - centre) <= _NEAR)
                found = Poles(_with_series(found.roots, mended), is_near)
    return None if found.is_near is FALSE else found


def _poles(order: Sequence[Node]) -> Iterator[tuple[Node, Node, set[Node]]]:
    """Inputs that are fixed along a sum which reads them, each with a value at which it makes some
    divisors 0, and the divisions."""
    for leaf in (n for n in order if n.op in ("array", "param") and n.kind == "float"):
        reading = dependents(order, functools.partial(operator.is_, leaf))
        if any(node.op in _SUMS and covers(leaf.collapsed, node.attr) for node in reading):
            for centre in (ZERO, ONE, -ONE):
                if found := {n for n in reading if _divides_by_zero(n, leaf, centre)}:
                    yield leaf, centre, found


def _divides_by_zero(node: Node, variable: Node, centre: Node) -> bool:
    if node.op != "div":
        return False
    factors = PRODUCTS.nodes(node.args[1])
    values = substitute(factors, {variable: centre})
    return any(x.varies == Varies.NEVER and constant_value(x) == 0 for x in values)


class _Series:
    def __init__(self, order: Sequence[Node], variable: Node, centre: Node) -> None:
        self._order, self._seam = order, {variable, centre}
        self._laurent = Laurent(order, variable, centre)
        reading = dependents(order, lambda node: node is variable)
        self._summing = dependents(order, lambda node: node.op in _SUMS and node in reading)
        self._deciding = dependents(order, lambda node: node.kind != "float" and node in reading)

    def of_singular(self, divisions: set[Node]) -> dict[Node, tuple[Node, Node]]:
        """For each least part in which a pole has cancelled: where its series holds, and that."""
        unsettled, mended = set[Node](), dict[Node, tuple[Node, Node]]()
        for node in self._order:
            if (node in divisions or not unsettled.isdisjoint(node.args)) and node.kind == "float":
                if self._laurent.has_pole(node):
                    unsettled.add(node)
                elif node in self._summing - self._deciding:
                    mended[node] = self._of(node)
            elif node.op == "where" and (found := self._across_guard(node, mended)):
                mended[node] = found
        return mended

    def _terms(self, node: Node) -> list[Node]:
        """Some more go past the first that has a slope, which comes later in an even function."""
        terms = self._laurent.terms(node, 2 + _MORE_TERMS)
        with contextlib.suppress(NoSeries):
            while terms[-1 - _MORE_TERMS] is ZERO and len(terms) < _MOST_TERMS:
                terms = self._laurent.terms(node, len(terms) + 1)
        return terms

    def _of(self, node: Node) -> tuple[Node, Node]:
        terms, gap = self._terms(node), self._laurent.gap
        series = functools.reduce(lambda rest, term: term + rest * gap, reversed(terms))
        sizes = [abs(term * gap**k) for k, term in enumerate(terms)]
        first, last = sizes[:-_MORE_TERMS], sizes[-_MORE_TERMS:]
        holds = (abs(gap) <= _NEAR) & (sum(last, ZERO) <= _DRIFT * sum(first, ZERO))
        if {*terms[:-_MORE_TERMS]} == {ZERO}:  # All of it may lie in the terms left out.
            holds = equal(gap, 0)
        drifts = dict.fromkeys(self._laurent.drifts(node))
        is_close = functools.reduce(operator.and_, (drift <= _DRIFT for drift in drifts), TRUE)
        holds &= equal(reduction("sum", ~is_close, reduced_axes(node)), 0)
        return holds, series

    def _across_guard(self, choice: Node, mended: Collection[Node]) -> tuple[Node, Node] | None:
        """A guard that gives the limit lacks its slope."""
        test, limit, other = choice.args
        limit, other = (other, limit) if test.op == "ne" else (limit, other)
        is_guard = test.op in ("eq", "ne") and {*test.args} == self._seam
        is_mended = any(node in mended for node in topological([other]))
        if not (is_guard and is_mended) or other in self._deciding:
            return None
        return self._of(other) if self._laurent.terms(other - limit, 1) == [ZERO] else None


def _with_series(roots: Sequence[Node], mended: dict[Node, tuple[Node, Node]]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in topological(roots):
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node in mended:
            new[node] = where(*mended[node], new[node])
    return [new[root] for root in roots]
