"""Takes raw moments about the mean, where the formula is the same about any point.

`mean(x**2) - mean(x)**2` does not change if a constant is taken from x, and cancels least if that
is the mean. Whether a difference is such is found by computing it exactly, at two random rows.
"""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from opgen.graph.axes import Axes, covers
from opgen.graph.node import TRUE, Node, apply, equal, is_whole, reduction, size, where
from opgen.graph.walk import rewrite, rewritten, topological

_SUMS = ("sum", "mean")
_ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")}
_ARITHMETIC |= {"div": operator.truediv, "pow": operator.pow, "to_float": lambda x: x}
_LENGTH, _MAX_NODES, _MAX_POWER = 7, 80, 8


def with_moments_centred(roots: Sequence[Node]) -> list[Node]:
    centred: set[Node] = set()

    def visit(node: Node) -> Node:
        if node.op not in ("add", "sub") or (found := _centred(node, centred)) is None:
            return node
        centred.add(found)
        return found

    return rewrite(roots, visit)


def _is_arithmetic(node: Node) -> bool:
    if node.op == "pow":
        return is_whole(node.args[1]) and abs(node.args[1].attr) <= _MAX_POWER
    return node.op in _ARITHMETIC


def _centred(root: Node, done: set[Node]) -> Node | None:
    def is_edge(node: Node) -> bool:
        return node in done or not _is_arithmetic(node)

    outside = topological([root], is_edge)
    sums = [node for node in outside if node.op in _SUMS]
    if len(sums) < 2 or len({total.attr for total in sums}) > 1:
        return None
    axes = sums[0].attr
    inside = topological((total.args[0] for total in sums), is_edge)
    rows = [node for node in inside if is_edge(node) and not covers(node.collapsed, axes)]
    order = topological([root], lambda node: is_edge(node) and node not in sums)
    computed = {node for node in order if node in sums or not is_edge(node)}
    if not rows or len(order) > _MAX_NODES or any(row.kind != "float" for row in rows):
        return None
    try:
        is_invariant = _is_invariant(order, computed, rows, axes)
    except ZeroDivisionError:
        return None
    # With a weight beside it, a row's mean could be that of the entries which do not count.
    if not is_invariant or not any(node.op in ("mul", "pow") for node in inside):
        return None
    # It was tried on rows of one length, which a broadcast row does not have.
    whole = size(functools.reduce(operator.add, rows), axes)
    lengths = dict.fromkeys([*(size(row, axes) for row in rows), *_lengths(order, axes)])
    alike = functools.reduce(
        operator.and_, (equal(n, whole) for n in lengths if n is not whole), TRUE
    )
    means = {row: where(alike, reduction("mean", row, axes), 0) for row in rows}
    centred = {row: row - apply("stop_gradient", means[row]) for row in rows}
    # All else was tried as a constant, though it may read a row too.
    return rewritten([root], replacements=centred, stop=lambda node: node not in computed)[root]


def _lengths(order: Sequence[Node], axes: Axes) -> list[Node]:
    return [node for node in order if node.op in ("size", "length") and node.attr == axes]


def _is_invariant(order: list[Node], computed: set[Node], rows: list[Node], axes: Axes) -> bool:
    rng = random.Random(0)

    def drawn(count: int) -> Any:
        return np.array([Fraction(int(rng.random() * 2**30) + 1) for _ in range(count)])

    given = {n: drawn(_LENGTH if n in rows else 1) for n in order if n not in computed}
    given |= {n: np.array([n.attr]) for n in given if n.op == "number"}
    given |= {n: np.array([Fraction(_LENGTH)]) for n in _lengths(order, axes)}
    moved = given | {row: given[row] + drawn(1) for row in rows}
    # About its mean a row adds up to 0, which may be a divisor.
    centred = given | {row: given[row] - given[row].sum() / _LENGTH for row in rows}
    return all((_value(order, given) == _value(order, each)).all() for each in (moved, centred))


def _value(order: list[Node], given: Mapping[Node, Any]) -> Any:
    values = dict(given)
    for node in (node for node in order if node not in given):
        args = [values[arg] for arg in node.args]
        if node.op in _SUMS:
            total = args[0].sum(keepdims=True)
            values[node] = total / len(args[0]) if node.op == "mean" else total
        else:
            values[node] = _ARITHMETIC[node.op](*args)
    return values[order[-1]]
