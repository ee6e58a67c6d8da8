"""Gives its limit to a product that vanishes with a row, though it divides by the row's norm.

`sum(x**2) / sum(x)` and `x * log(sum(x**2))` fade to 0 along every ray. At a row of zeros the sum
counts as 1, which leaves the factors that vanish.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from fractions import Fraction

from opgen.graph.node import Node, as_float, equal, reduction
from opgen.graph.terms import PRODUCTS, Part
from opgen.graph.walk import arrays_in, dependents, rewrite, substitute, topological

_SUMS = ("sum", "mean")
_ENTIRE = ("exp", "cos", "cosh", "sigmoid", "erfc")
_LINEAR = (*_SUMS, "max", "min", "cumsum")


def with_vanishing_limits(roots: Sequence[Node], moving: Collection[Node]) -> list[Node]:
    """`moving` are the inputs that have gradients. A limit holds the others fixed."""

    def visit(node: Node) -> Node:
        factors = PRODUCTS.parts(node) if node.op in ("mul", "div") else []
        for number, (factor, divides) in enumerate(factors):
            is_log = factor.op == "log" and not divides
            total = _beneath_powers(factor.args[0] if is_log else factor)
            if not (divides or is_log) or total.op not in _SUMS:
                continue
            row = _beneath_powers(total.args[0])
            others = [*factors[:number], *factors[number + is_log :]]
            others = [other for other in others if not _is_bounded(other)]
            if any(x in moving for x in arrays_in(row)) and _vanishes(others, row, total):
                is_zero = equal(reduction("sum", abs(row), total.attr), 0)
                (safe,) = substitute([factor], {total: total + as_float(is_zero)})
                factors[number] = Part(safe, divides)
                return PRODUCTS.joined(factors)
        return node

    has_sums = any(node.op in _SUMS for node in topological(roots))
    return rewrite(roots, visit) if has_sums else list(roots)


def _is_bounded(factor: Part) -> bool:
    """Near a row of zeros."""
    parts = topological([factor.node], lambda node: node.op in _SUMS)
    divisors = (part.args[1] for part in parts if part.op == "div")
    has_pole = any(x.op in _SUMS for x in topological(divisors)) or any(
        part.op in ("log", "pow") and not (_power_of(part) or 0) > 0 for part in parts
    )
    return factor.node.op in _ENTIRE and not (factor.is_inverse or has_pole)


def _power_of(node: Node) -> Fraction | None:
    """Of its first operand's size."""
    if node.op == "pow" and node.args[1].op == "number":
        return node.args[1].attr
    if node.op == "mul" and node.args[0] is node.args[1]:
        return Fraction(2)
    return {"sqrt": Fraction(1, 2), "abs": Fraction(1), "neg": Fraction(1)}.get(node.op)


def _beneath_powers(node: Node) -> Node:
    while (_power_of(node) or 0) > 0:
        node = node.args[0]
    return node


def _vanishes(factors: Sequence[Part], row: Node, total: Node) -> bool:
    """Whether their product has a positive degree in `row`. Functions of `total` alone are curves,
    whose limits the stabiliser finds."""
    product = PRODUCTS.joined(factors)
    if row not in topological([product], lambda node: node in (row, total)):
        return False
    order = topological([product], lambda node: node is row)
    inside, degrees = dependents(order, lambda node: node is row), {row: Fraction(1)}
    for node in (node for node in order if node in inside and node is not row):
        a, b = (degrees.get(arg, Fraction(0)) for arg in (node.args[0], node.args[-1]))
        if (power := _power_of(node)) is not None:
            degrees[node] = a * power
        elif node.op in ("mul", "div"):
            degrees[node] = a + b if node.op == "mul" else a - b
        elif a == b and (
            node.op in ("add", "sub") or (node.op in _LINEAR and node.attr == total.attr)
        ):
            degrees[node] = a
        else:
            return False
    return degrees[product] > 0
