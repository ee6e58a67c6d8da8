"""Evaluation of primitives and constants over the reals, at mpmath's current precision."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import mpmath

from opgen.graph.node import COMPARISONS, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.reals import saturated
from opgen.graph.walk import topological

_CONSTANT_BITS = 1024
_UNBOUNDED_WORK = frozenset(
    ["exp", "exp2", "expm1", "sinh", "cosh", "tanh", "sin", "cos", "tan", "erf", "erfc", "gamma"]
    + ["sigmoid", "sigmoid_slope"]
)
# At a jump, the last of many bits would decide: floor(log(8)/log(2)) could be 2.
_ON_ROUNDED_OPERANDS = frozenset(["floor", "ceil", "trunc", "round", "mod", "fmod", *COMPARISONS])


def from_fraction(value: Fraction) -> Any:
    return mpmath.mpf(value.numerator) / value.denominator


def evaluate_primitive(op: str, *args: Any) -> Any:
    """An `mpf` or a bool. Outside the real domain the result is NaN."""
    if op in _UNBOUNDED_WORK:
        args = (saturated(args[0]),)
    try:
        value = PRIMITIVES[op].exact(*args)
    except (ValueError, ZeroDivisionError, OverflowError):
        return mpmath.nan
    if isinstance(value, mpmath.mpc):
        return value.real if value.imag == 0 else mpmath.nan
    return value


def value_at(root: Node, given: Mapping[Node, Any]) -> Any:
    values = dict(given)
    for node in topological([root], given.__contains__):
        if node.op == "number":
            values[node] = from_fraction(node.attr)
        elif node not in given:
            values[node] = evaluate_primitive(node.op, *(values[arg] for arg in node.args))
    return values[root]


@functools.lru_cache(maxsize=4096)
def constant_value(node: Node) -> Any:
    """The value of a node that never varies, far more precise than a float64."""
    values: dict[Node, Any] = {}
    with mpmath.workprec(_CONSTANT_BITS):
        for part in topological([node]):
            if part.op == "number":
                values[part] = from_fraction(part.attr)
                continue
            args = [values[arg] for arg in part.args]
            if part.op in _ON_ROUNDED_OPERANDS:
                args = [arg if isinstance(arg, bool) else mpmath.mpf(arg, prec=53) for arg in args]
            values[part] = args[0] if part.op == "hold" else evaluate_primitive(part.op, *args)
    return values[node]
