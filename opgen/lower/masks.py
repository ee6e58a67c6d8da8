"""Finds the pairs of positions that cannot reach a program's outputs, such as masked scores.

A branch that is not taken reaches nothing. So here 0 wins a product and an infinity wins a sum,
whatever the other operand holds.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from opgen.derive import Value
from opgen.derive.loops import PRODUCTS
from opgen.graph.axes import Axes, covers
from opgen.graph.exact import constant_value
from opgen.graph.node import Node, Varies
from opgen.graph.walk import topological

_IDENTITIES = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}
_ARITHMETIC = {"gate": "mul", "and": "mul", "or": "add"}
_MOST_TRIED = 16


class Mask(NamedTuple):
    axes: Axes
    """Exactly two."""
    live: Node
    """A condition on positions and params."""


def mask_of(outputs: Sequence[Value]) -> Mask | None:
    order = topological(output.term for output in outputs)
    if not any(node.op == "reduce" for node in order):
        return None
    found = [
        Mask(axes, ~condition if outcome else condition)
        for condition, axes in _conditions_on_pairs(order)[:_MOST_TRIED]
        for outcome in (False, True)
        if _is_idle(order, outputs, axes, _known(order, condition, outcome))
    ]
    if not found:
        return None
    conditions = (mask.live for mask in found if mask.axes == found[0].axes)
    return Mask(found[0].axes, functools.reduce(operator.and_, conditions))


def _conditions_on_pairs(order: Sequence[Node]) -> list[tuple[Node, Axes]]:
    """The largest conditions that read no array, and positions along two axes."""
    axes: dict[Node, Axes] = {}
    for node in order:
        if node.op == "position":
            axes[node] = node.attr[0]
        elif node.op not in ("array", "reduce", "first") and all(a in axes for a in node.args):
            axes[node] = frozenset().union(*(axes[arg] for arg in node.args))
    users = (node for node in order if node not in axes or node.kind != "bool")
    read = (arg for node in users for arg in node.args if arg in axes)
    return [(n, axes[n]) for n in dict.fromkeys(read) if n.kind == "bool" and len(axes[n]) == 2]


def _is_idle(
    order: Sequence[Node], outputs: Sequence[Value], axes: Axes, known: dict[Node, float]
) -> bool:
    """Whether each loop over both `axes` adds nothing, where the `known` values hold."""

    def spans(lacking: Axes) -> bool:
        return not any(covers(lacking, frozenset([axis])) for axis in axes)

    for node in (node for node in order if node.op == "reduce"):
        how, _, over = node.attr[:3]
        values = [known.get(arg) for arg in node.args]
        if how in ("load", "padded"):
            is_harmless = not spans(node.args[0].collapsed)
        elif how in _IDENTITIES or how in PRODUCTS:
            is_identity = 0 in values if how in PRODUCTS else values[0] == _IDENTITIES[how]
            is_harmless = not spans(over) or spans(node.collapsed) or is_identity
        elif how in ("cumsum", "suffix_sum"):
            is_harmless = not spans(over) or values == [0]
        elif how == "scatter":
            is_harmless = not spans(over) or (values[0] == 0 and not spans(node.collapsed))
        elif how == "scatter_max":
            is_harmless = not spans(over) and not spans(node.collapsed)
        else:
            is_harmless = not spans(node.collapsed)
        if not is_harmless:
            return False
    return all(known.get(output.term) == 0 for output in outputs if spans(output.over))


def _known(order: Sequence[Node], condition: Node, outcome: bool) -> dict[Node, float]:
    known: dict[Node, float] = {}
    for node in order:
        if node is condition:
            known[node] = outcome
        elif node.varies == Varies.NEVER:
            known[node] = float(constant_value(node))
        elif (value := _value(node.op, [known.get(arg) for arg in node.args])) is not None:
            known[node] = value
    return known


def _value(op: str, args: Sequence[float | None]) -> float | None:
    match op, args:
        case "where", (None, a, b):
            return a if a == b else None
        case "where", (condition, a, b):
            return a if condition else b
        case ("gate", (0, _)) | ("and" | "mul" | "gate", (0, None) | (None, 0)):
            return 0
        case "or", _ if 1 in args:
            return 1
        case "div", (0, divisor) if divisor != 0:
            return 0
        case ("add" | "sub", (a, None)) | ("add", (None, a)) if a is not None and math.isinf(a):
            return a
        case "exp", (a,) if a == -math.inf:
            return 0
        case _ if None in args:
            return None
        case "to_float" | "widen" | "narrow", (a,):
            return a
        case "not", (a,):
            return not a
        case ("lt" | "le" | "gt" | "ge" | "eq" | "ne", (a, b)):
            return getattr(operator, op)(a, b)
        case ("neg" | "add" | "sub" | "mul" | "gate" | "and" | "or", _):
            return float(getattr(operator, _ARITHMETIC.get(op, op))(*args))
    return None
