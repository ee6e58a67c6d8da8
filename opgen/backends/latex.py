"""Typesets written formulas with SymPy."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import sympy

from opgen.graph.axes import ordered
from opgen.graph.node import REDUCTIONS, RUNNING, Node
from opgen.graph.symbolic import to_sympy
from opgen.graph.walk import topological
from opgen.lower.units import values_only
from opgen.spec.declaration import Declaration

# SymPy's trees do not share, and nobody reads a longer formula.
_MAX_TREE_SIZE = 150
_MAX_EQUATIONS = 30
_SMALL = 100


def equations(declaration: Declaration) -> list[tuple[str, Any]]:
    """(name, SymPy expression) for the default variant's lets and outputs that fit on a page."""
    variant = declaration.variants[0]
    names = [*variant.lets, *(output.name for output in declaration.outputs)]
    known: dict[Node, Any] = {}
    found = []
    for name, node in zip(
        names, values_only([*variant.lets.values(), *variant.outputs]), strict=True
    ):
        if len(names) <= _MAX_EQUATIONS and (expression := symbolic(node, known)) is not None:
            found.append((name, expression))
        if node.args:
            known.setdefault(node, _symbol(name))
    return found


def latex_lines(declaration: Declaration) -> list[str]:
    return [
        f"{sympy.latex(sympy.Symbol(name))} = {sympy.latex(expression)}"
        for name, expression in equations(declaration)
    ]


def symbolic(root: Node, named: Mapping[Node, Any]) -> Any:
    """`root` for display, or None if it is too large or SymPy cannot represent it."""
    values = dict(named)
    sizes: dict[Node, int] = {}
    order = topological([root], named.__contains__)
    for node in order:
        sizes[node] = 1 if node in named else 1 + sum(sizes[arg] for arg in node.args)
        if sizes[node] > _MAX_TREE_SIZE:
            return None
    try:
        for node in order:
            if node not in values:
                values[node] = _display(node, values)
    except (TypeError, ValueError, ZeroDivisionError, NotImplementedError):
        return None
    return values[root]


def _symbol(name: str) -> Any:
    return sympy.Symbol(name.removesuffix("_"))


def _has_hard_cases(condition: Any) -> bool:
    """Whether it holds a choice that depends on a function."""
    cases = (case for choice in condition.atoms(sympy.Piecewise) for case in choice.args)
    return any(case.cond.has(sympy.Function) for case in cases)


def _display(node: Node, values: Mapping[Node, Any]) -> Any:
    if node.op in ("array", "param"):
        return _symbol(node.attr[0])
    if node.op == "length":
        return sympy.Function("len")(*(sympy.Symbol(str(axis)) for axis in ordered(node.attr)))
    if node.op in ("load", "spread", "previous", "scan", "part"):
        raise NotImplementedError
    if node.op == "position":
        return sympy.Function(node.op)(*(sympy.Symbol(str(axis)) for axis in node.attr[0]))
    if node.op in (*REDUCTIONS, *RUNNING, "size"):
        axes = [sympy.Symbol(str(axis)) for axis in ordered(node.attr) if axis is not None]
        return sympy.Function(node.op)(*(values[arg] for arg in node.args), *axes)
    if node.op == "number" and max(abs(node.attr.numerator), node.attr.denominator) > _SMALL:
        # As a symbol it keeps its decimal form, and SymPy does not try to evaluate with it.
        digits = f"{Decimal(abs(node.attr.numerator)) / node.attr.denominator:.17g}"
        return sympy.Symbol(digits, positive=True) * sympy.sign(node.attr.numerator)
    if node.op == "to_float" and values[node.args[0]].is_Symbol:
        return values[node.args[0]]
    if node.op == "where" and _has_hard_cases(values[node.args[0]]):
        # SymPy would solve the condition to merge the cases, which need not end.
        return sympy.Function(node.op)(*(values[arg] for arg in node.args))
    return to_sympy(node, {arg: values[arg] for arg in node.args})
