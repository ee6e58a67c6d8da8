"""Partial derivatives inside an elementwise region, with no cotangent in them.

SymPy differentiates one primitive at a time, and the chain rule runs on the graph, so the cost is
linear and shared subexpressions stay shared.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from opgen.graph.node import INF, ONE, TRUE, ZERO, Node, Varies, apply, equal, number, where
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.symbolic import partials_of
from opgen.graph.terms import PRODUCTS, SUMS
from opgen.graph.walk import dependents, topological

_SOURCES = frozenset(["array", "reduce", "result", "grad"])
_BARRIERS = frozenset(["stop_gradient", "hold"])


class Slope(NamedTuple):
    """A derivative that is `value` where `live` holds, and exactly 0 elsewhere.

    Keeping the two apart is what stops an untaken branch's inf or NaN from reaching a product.
    """

    value: Node
    live: Node = TRUE
    steep: bool = False
    """Whether it can be infinite where the function is finite."""

    def masked(self) -> Node:
        return where(self.live, self.value, 0)

    def times(self, seed: Node, *, steep: bool = False) -> Node:
        """The product with a cotangent or a tangent, in which a seed of 0 always gives 0."""
        if steep and self.value.varies == Varies.PER_ELEMENT:
            return where(self.live, steep_product(seed, self.value), 0)
        if self.value.op == "number":
            return where(self.live, _product(self.value, seed), 0)
        return where(self.live, apply("gate", seed, self.value), 0)


def steep_product(seed: Node, slope: Node) -> Node:
    """`gate(seed, slope)`, in which a slope of 0 also wins against an infinite seed."""
    return apply("gate", where(equal(slope, 0), where(_is_infinite(seed), 0, seed), seed), slope)


def steep_seed(node: Node) -> Node | None:
    """The seed, if `node` is a `steep_product`."""
    if node.op != "gate" or node.args[0].op != "where":
        return None
    seed = node.args[0].args[2]
    return seed if steep_product(seed, node.args[1]) is node else None


def _weighted(weight: Node, slope: Node) -> Node:
    """With a weight of 0 a product is constant, however steep its other factor."""
    return where(equal(weight, 0) & _is_infinite(slope), 0, _product(weight, slope))


def weight_and_slope(node: Node) -> tuple[Node, Node] | None:
    """The factors, if `node` is a steep slope times a weight that wins where it is 0."""
    tests = node.args[0].args if node.op == "where" and node.args[0].op == "and" else ()
    if [test.op for test in tests] != ["eq", "eq"] or tests[1].args[0].op != "abs":
        return None
    weight, (size,) = tests[0].args[0], tests[1].args[0].args
    return next(((weight, s) for s in (size, -size) if _weighted(weight, s) is node), None)


def is_source(node: Node) -> bool:
    """Whether an elementwise region starts at this node."""
    return node.op in _SOURCES


def _ends_region(node: Node) -> bool:
    return is_source(node) or node.op in _BARRIERS or node.kind in ("int", "bool")


def sources_of(root: Node) -> list[Node]:
    order = topological([root], _ends_region)
    return [node for node in order if is_source(node) and node.kind == "float"]


def partial(root: Node, leaf: Node) -> Node:
    """The written derivative of an elementwise formula."""
    slope = Partials().slope(root, leaf)
    return ZERO if slope is None else slope.masked()


def first_obstacle(root: Node, leaf: Node) -> Node | None:
    """A node that is not elementwise, through which `root` depends on `leaf`."""

    def is_constant(node: Node) -> bool:
        return node is not leaf and (node.op == "stop_gradient" or node.kind in ("int", "bool"))

    order = [n for n in topological([root], is_constant) if not is_constant(n)]
    moving = dependents(order, lambda node: node is leaf)
    return next((n for n in order if n in moving and n.args and n.op not in PRIMITIVES), None)


class Partials:
    """Remembers the derivatives taken, so that formulas with common parts cost their union."""

    def __init__(self) -> None:
        self._known: dict[Node, dict[Node, Slope | None]] = {}

    def slope(self, root: Node, source: Node) -> Slope | None:
        """None if `root` does not depend on `source`."""
        known = self._known.setdefault(source, {source: Slope(ONE)})
        for node in topological([root], lambda node: node in known or _ends_region(node)):
            if node not in known:
                inner = [] if _ends_region(node) else [known[arg] for arg in node.args]
                share = self._of_share(node, source) if node.op == "div" and all(inner) else None
                known[node] = share or (_chain(node, inner) if any(inner) else None)
        return known[root]

    def _of_share(self, node: Node, source: Node) -> Slope | None:
        """For c * a / (d * a + b), whose slope by the quotient rule cancels where a is large."""
        (above, total), known = node.args, self._known[source]
        terms = SUMS.parts(total, [above])
        factors = PRODUCTS.parts(above, [term.node for term in terms])
        moving = [factor for factor in factors if known[factor.node] and not factor.is_inverse]
        pairs = ((x, t) for t in terms for x in moving if x in PRODUCTS.parts(t.node, [x.node]))
        if len(terms) == 1 or (pair := next(pairs, None)) is None:
            return None
        own, term = pair
        scale, rest = PRODUCTS.without(factors, own), SUMS.without(terms, term)
        weight = PRODUCTS.without(PRODUCTS.parts(term.node, [own.node]), own)
        by_total = -(node / total)
        by_weight = _product(by_total, -own.node if term.is_inverse else own.node)
        outer = [(rest, by_total), (scale, own.node / total), (weight, by_weight)]
        found = ((self.slope(part, source), by) for part, by in outer)
        slopes = (s._replace(value=_product(by, s.value)) for s, by in found if s is not None)
        # The total's square may leave the range, and an infinite rest leaves no slope.
        slope = known[own.node]
        assert slope is not None
        value = _product(scale, apply("gate", slope.value / total, rest / total))
        return functools.reduce(_add, slopes, slope._replace(value=value))


def _chain(node: Node, inner: Sequence[Slope | None]) -> Slope | None:
    if node.op == "where":
        return _select(node.args[0], inner[1], inner[2])
    outer = partials_of(node)
    if node.op == "mul" and not all(inner):
        weight, slope = next((w, s) for w, s in zip(outer, inner, strict=True) if s)
        if slope.steep and weight.varies != Varies.NEVER:
            return slope._replace(value=_weighted(weight, slope.value))
    terms = [
        _term(node, index, outer[index], slope)
        for index, slope in enumerate(inner)
        if slope is not None and outer[index] is not ZERO
    ]
    return functools.reduce(_add, terms) if terms else None


def _term(node: Node, index: int, outer: Node, inner: Slope) -> Slope:
    live = inner.live
    if node.op in ("maximum", "minimum"):
        a, b = node.args[::-1] if index else node.args
        live &= a >= b if node.op == "maximum" else a <= b
        outer = where(equal(a, b), number(1) / 2, 1)
    if node.op == "abs" and inner.steep:
        live &= ~equal(node.args[0], 0)
    if index == 0 and inner.steep and steep_seed(node) is not None:
        # At the zero vector, a curve can have a finite slope and an infinite bend.
        return Slope(steep_product(inner.value, outer), live, steep=True)
    if node.op == "gate":
        factors = (outer, inner.value) if index else (inner.value, outer)
        return Slope(apply("gate", *factors), live, inner.steep)
    if node.op == "div" and index == 0:
        return Slope(inner.value / node.args[1], live, inner.steep)
    value, steep = _product(outer, inner.value), index == 0 and _is_steep(node)
    if steep and inner.value.varies == Varies.PER_ELEMENT:
        # The tip of a cone, such as a norm at zero.
        value = where(equal(inner.value, 0) & _is_infinite(outer), 0, value)
    return Slope(value, live, steep or inner.steep)


def _select(condition: Node, a: Slope | None, b: Slope | None) -> Slope | None:
    if a is None:
        return b and b._replace(live=~condition & b.live)
    if b is None:
        return a._replace(live=condition & a.live)
    live = where(condition, a.live, b.live)
    return Slope(where(condition, a.value, b.value), live, a.steep or b.steep)


def _add(a: Slope, b: Slope) -> Slope:
    steep = a.steep or b.steep
    if a.live is b.live:
        return Slope(add(a.value, b.value), a.live, steep)
    return Slope(add(a.masked(), b.masked()), a.live | b.live, steep)


def add(a: Node, b: Node) -> Node:
    if a is ZERO or b is ZERO:
        return a + b
    if b.op == "neg":
        return a - b.args[0]
    return b - a.args[0] if a.op == "neg" else a + b


def _product(a: Node, b: Node) -> Node:
    """a * b, with signs moved outwards, where they cancel or turn a sum into a difference."""
    negative = False
    factors = []
    for factor in (a, b):
        if factor.op == "neg" or (factor.op == "number" and factor.attr < 0):
            negative, factor = not negative, -factor
        factors.append(factor)
    a, b = factors
    if a.op == "div" and a.args[0] is ONE:
        product = b / a.args[1]
    else:
        product = b * a if b.varies < a.varies else a * b
    return -product if negative else product


def _is_infinite(node: Node) -> Node:
    return equal(abs(node), INF)


def _is_steep(node: Node) -> bool:
    if node.op == "pow" and node.args[1].op == "number":
        return 0 < node.args[1].attr < 1
    return PRIMITIVES[node.op].steep
