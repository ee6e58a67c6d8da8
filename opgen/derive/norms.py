"""Gathers the factors of a product that are functions of one norm, wherever its brackets stand.

`w * sin(n) / n` becomes `w * (sin(n) / n)`, a curve whose limit at 0 the stabiliser finds. Powers
of a norm become one power of the sum beneath it, so `sqrt(s)**2` is `s`. These are identities, and
so they are applied before differentiation.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.axes import covers
from opgen.graph.node import ONE, ZERO, Node, Varies, apply, array, equal, is_whole, number, where
from opgen.graph.partials import partial
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.terms import SUMS
from opgen.graph.walk import rebuild, rewrite, substitute, topological

_LINEAR = ("sum", "mean", "load", "pick")
_MAX_FACTORS, _MAX_ORDER = 12, 4


class _Factor(NamedTuple):
    base: Node
    power: Fraction


class _Product(NamedTuple):
    """`rest` times the `factors`, each a function of one sum of squares."""

    rest: Node
    factors: tuple[_Factor, ...] = ()

    def to_power(self, power: Fraction) -> _Product:
        return _Product(self.rest**power, tuple(_Factor(b, p * power) for b, p in self.factors))


def with_norms_gathered(roots: Sequence[Node]) -> list[Node]:
    order = topological(roots)
    if not any(map(is_sum_of_squares, order)):
        return list(roots)
    arguments = {arg for node in order if is_transcendental(node) for arg in node.args}
    return rewrite(roots, _Gatherer(arguments).visit)


def is_square(term: Node) -> bool:
    """Or any other term that is plainly not negative."""
    if term.op == "pow":
        base, power = term.args
        return base.op == "abs" or (is_whole(power) and power.attr % 2 == 0)
    return term.op == "mul" and term.args[0] is term.args[1]


def is_squared_norm(node: Node) -> bool:
    """In a framed graph."""
    return node.op == "reduce" and node.attr.how == "sum" and is_square(node.args[0])


def is_sum_of_squares(node: Node) -> bool:
    """Along an axis, or written out."""
    if node.op == "add":
        return all(is_square(term) and not is_inverse for term, is_inverse in SUMS.parts(node))
    return node.op in ("sum", "mean") and is_square(node.args[0])


def _is_fixed_beside(node: Node, total: Node) -> bool:
    if total.op == "add":
        return node.varies != Varies.PER_ELEMENT
    return covers(node.collapsed, total.attr)


def _raised(base: Node, power: Fraction) -> Node:
    return apply("sqrt", base) if power == Fraction(1, 2) else base ** number(power)


def _quotient(above: Node, below: Node, total: Node) -> Node:
    """With its limit at the zero vector, by l'Hôpital's rule, unless it is a curve."""
    norm, variable = apply("sqrt", total), array("norm'")
    parts = topological([above], lambda part: part is total or part.op not in PRIMITIVES)
    variables = {p for p in parts if p.op not in PRIMITIVES and p.varies == Varies.PER_ELEMENT}
    is_curve = all(x.op == "array" for x in variables - {total}) and any(
        map(is_transcendental, parts)
    )
    powers = {_raised(total, Fraction(k, 2)): k for k in range(1, _MAX_ORDER + 1)}
    if below not in powers or norm not in parts or is_curve or total.op == "add":
        return above / below
    if total in topological(variables - {total}):  # The rule would take those for constants.
        return above / below
    slope, vanishes = substitute([above], {norm: variable, total: variable**2})[0], equal(total, 0)
    for order in range(1, powers[below] + 1):
        vanishes &= equal(substitute([slope], {variable: ZERO})[0], 0)
        slope = partial(slope, variable) / order
    return where(vanishes, substitute([slope], {variable: ZERO})[0], above / below)


class _Gatherer:
    def __init__(self, arguments: Collection[Node]) -> None:
        self._arguments = arguments
        """Those of transcendental functions."""
        self._sum_of: dict[Node, Node] = {}
        """For each function of one sum of squares and of its row's constants, that sum."""
        self._products: dict[Node, _Product] = {}

    def visit(self, node: Node) -> Node:
        self._note(node)
        product = None if self._is_scaled_argument(node) else self._factorised(node)
        if product is None or not 0 < len(product.factors) <= _MAX_FACTORS:
            product = _Product(ONE, (_Factor(node, Fraction(1)),)) if node in self._sum_of else None
        elif self._is_worth_gathering(node, product):
            node = self._gathered(product)
            for part in topological([node], self._sum_of.__contains__):
                self._note(part)
        if product is not None:
            self._products[node] = product
        return node

    def _is_scaled_argument(self, node: Node) -> bool:
        """In `sin(q*n) / (q*n)` the scale belongs to the curve, or else its slopes would cancel."""
        scales = (arg for arg in node.args if arg not in self._sum_of)
        is_scaled = any(arg.varies == Varies.PER_ELEMENT for arg in scales)
        return node in self._arguments and node in self._sum_of and is_scaled

    def _note(self, node: Node) -> None:
        sums = {self._sum_of[arg] for arg in node.args if arg in self._sum_of}
        if is_sum_of_squares(node):
            self._sum_of[node] = node
        elif node.op in PRIMITIVES and len(sums) == 1:
            (total,) = sums
            others = (arg for arg in node.args if arg not in self._sum_of)
            if all(_is_fixed_beside(arg, total) for arg in others):
                self._sum_of[node] = total

    def _factorised(self, node: Node) -> _Product | None:
        if is_sum_of_squares(node) or not any(arg in self._products for arg in node.args):
            return None
        a, b = (self._products.get(arg) or _Product(arg) for arg in (node.args * 2)[:2])
        match node.op:
            case "mul":
                return _Product(a.rest * b.rest, a.factors + b.factors)
            case "div":
                return _Product(a.rest / b.rest, a.factors + b.to_power(Fraction(-1)).factors)
            case "neg":
                return a._replace(rest=-a.rest)
            case "pow" if is_whole(node.args[1]):
                return a.to_power(node.args[1].attr)
            case "pow" | "sqrt" if a.rest is ONE and self._are_powers(a.factors):
                power = Fraction(1, 2) if node.op == "sqrt" else node.args[1].attr
                return a.to_power(power) if isinstance(power, Fraction) else None
            case "add" | "sub" if Counter(a.factors) == Counter(b.factors):
                return a._replace(rest=apply(node.op, a.rest, b.rest))
            case op if op in _LINEAR and all(
                covers(f.base.collapsed, node.attr) for f in a.factors
            ):
                inner = rebuild(node, [a.rest, *node.args[1:]])
                return (
                    a._replace(rest=inner) if a.rest.collapsed == node.args[0].collapsed else None
                )
        return None

    def _are_powers(self, factors: Sequence[_Factor]) -> bool:
        return len(factors) == 1 and self._sum_of[factors[0].base] is factors[0].base

    def _is_worth_gathering(self, node: Node, product: _Product) -> bool:
        """Whether this very operation could make 0/0 at the zero vector, or in a derivative."""
        if node.op not in ("mul", "div", "pow"):
            return False
        if node.op == "pow":
            if not self._are_powers(product.factors):
                return False
            inner = self._products[node.args[0]].factors[0].power
            return node.args[0].op in ("sqrt", "pow") or 0 < inner < 1 <= product.factors[0].power
        sides = [self._products.get(arg) or _Product(arg) for arg in node.args]
        left, right = ({self._sum_of[f.base] for f in side.factors} for side in sides)
        own = [f for f in product.factors if self._sum_of[f.base] in left & right]
        powers = [f.power for f in own if f.base is self._sum_of[f.base]]
        if len(powers) > 1 and not all(power < 0 for power in powers):
            return True
        return any(f.power < 0 for f in own) and any(f.power > 0 for f in own)

    def _gathered(self, product: _Product) -> Node:
        groups: dict[Node, dict[Node, Fraction]] = {}
        for base, power in product.factors:
            powers = groups.setdefault(self._sum_of[base], {})
            powers[base] = powers.get(base, Fraction(0)) + power
        result = product.rest
        for total, powers in groups.items():
            above, below = (
                functools.reduce(
                    operator.mul, (_raised(b, s * p) for b, p in powers.items() if s * p > 0), ONE
                )
                for s in (1, -1)
            )
            result = result / below if above is ONE else result * _quotient(above, below, total)
            # What cancels must still lend its axes to a sum around it.
            for base in (base for base, power in powers.items() if not power):
                if base is not total or above is below:
                    result = result * apply("stop_gradient", base) ** 0
        return result
