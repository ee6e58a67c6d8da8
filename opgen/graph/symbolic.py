"""Conversion of small elementwise graphs to and from SymPy.

SymPy reorders sums and folds `x/x`, and its trees do not share, so hand it bounded pieces only.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import sympy

from opgen.graph.node import EULER, INF, NAN, ONE, PI, Node, apply, number
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological

_CONSTANTS = {sympy.pi: PI, sympy.E: EULER, sympy.oo: INF, -sympy.oo: -INF, sympy.nan: NAN}
_FUNCTIONS = {
    row.symbolic: name
    for name, row in PRIMITIVES.items()
    if isinstance(row.symbolic, sympy.FunctionClass)
}


def to_sympy(root: Node, symbols: Mapping[Node, Any]) -> Any:
    """`symbols` must give an expression for every leaf, and may give one for any other node."""
    values = dict(symbols)
    for node in topological([root], stop=symbols.__contains__):
        if node in values:
            continue
        if node.op == "number":
            values[node] = sympy.Rational(node.attr.numerator, node.attr.denominator)
        else:
            values[node] = PRIMITIVES[node.op].symbolic(*(values[arg] for arg in node.args))
    return values[root]


def from_sympy(expression: Any, nodes: Mapping[Any, Node]) -> Node:
    """The graph of `expression`, whose symbols are in `nodes`. ValueError if there is none."""

    def convert(part: Any) -> Node:
        if part in nodes:
            return nodes[part]
        if part.is_Rational:
            return number(Fraction(part.p, part.q))
        if part in _CONSTANTS:
            return _CONSTANTS[part]
        if part.is_Add:
            return _sum(part.as_ordered_terms())
        if part.is_Mul or part.is_Pow:
            return _product(part)
        if part.func is sympy.polygamma:
            return apply("polygamma", convert(part.args[1]), convert(part.args[0]))
        if part.func in _FUNCTIONS and len(part.args) == PRIMITIVES[_FUNCTIONS[part.func]].arity:
            return apply(_FUNCTIONS[part.func], *map(convert, part.args))
        raise ValueError(f"no primitive for {part}")

    def _sum(terms: list[Any]) -> Node:
        first, *rest = sorted(terms, key=lambda term: term.could_extract_minus_sign())
        total = convert(first)
        for term in rest:
            negative = term.could_extract_minus_sign()
            total = total - convert(-term) if negative else total + convert(term)
        return total

    def _product(product: Any) -> Node:
        if product.is_Mul and product.args[0] == -1:
            return -convert(-product)
        above, below = [], []
        # Constants come first, so that they make one subexpression and fold into one literal.
        for factor in sorted(product.as_ordered_factors(), key=lambda f: not f.is_number):
            base, exponent = factor.args if factor.is_Pow else (factor, sympy.S.One)
            if exponent.is_negative and not factor.is_number:
                below.append(_power(base, -exponent))
            else:
                above.append(_power(base, exponent))
        numerator = functools.reduce(Node.__mul__, above, ONE)
        return numerator / functools.reduce(Node.__mul__, below, ONE)

    def _power(base: Any, exponent: Any) -> Node:
        if exponent == sympy.S.Half:
            return apply("sqrt", convert(base))
        return convert(base) ** convert(exponent)

    return convert(expression)


def partials_of(node: Node) -> Sequence[Node]:
    """The derivative of a primitive by each of its operands."""
    declared = PRIMITIVES[node.op].partials
    if declared is not None:
        return declared(*node.args)
    symbols, derivatives = _symbolic_partials(node.op)
    operands = dict(zip(symbols, node.args, strict=True))
    return [from_sympy(derivative, operands) for derivative in derivatives]


@functools.cache
def _symbolic_partials(op: str) -> tuple[list[sympy.Symbol], list[sympy.Expr]]:
    row = PRIMITIVES[op]
    symbols = [sympy.Symbol(f"x{index}", real=True) for index in range(row.arity)]
    return symbols, [sympy.diff(row.symbolic(*symbols), symbol) for symbol in symbols]
