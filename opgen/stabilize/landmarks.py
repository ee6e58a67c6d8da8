"""Where something happens in a formula: zeros, kinks, overflow, and the edges of its domain."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from opgen.graph.exact import constant_value
from opgen.graph.node import COMPARISONS, Node, Varies, apply
from opgen.stabilize.library import Floats
from opgen.stabilize.model import Model

_EXPONENTIALS = frozenset(["exp", "exp2", "expm1", "sinh", "cosh", "tanh"])
# Where functions saturate, underflow or overflow, in float32 and in float64.
_EXPONENTIAL_MARKS = (
    0.7, 1.5, 3, 6, 10, 15, 19, 30, 39, 47, 70, 86, 89.3, 93, 110, 300, 380, 700, 712, 730, 900,
)  # fmt: skip
_GAUSSIAN_MARKS = (0.7, 1.5, 2.5, 4, 5.5, 7, 9, 10.5, 15, 25, 28)


def probes(nodes: Sequence[Node], plain: set[Node]) -> dict[Node, list[float]]:
    """Subexpressions of plain arithmetic, each with the values at which something happens."""
    found: dict[Node, list[float]] = {}

    def note(node: Node, *marks: float) -> None:
        if node in plain and node.varies != Varies.NEVER and node.kind == "float":
            found[node] = list(dict.fromkeys([*found.get(node, []), *marks]))

    for node in nodes:
        argument = node.args[0] if node.args else node
        while argument.op in ("neg", "abs"):
            argument = argument.args[0]
        if node.op in _EXPONENTIALS or node.op in ("erf", "erfc"):
            marks = _EXPONENTIAL_MARKS if node.op in _EXPONENTIALS else _GAUSSIAN_MARKS
            note(argument, 0, *marks, *(-mark for mark in marks))
        elif node.op in ("log", "log2", "log10", "pow", "acosh", "lgamma"):
            note(node.args[0], 0, 1)
        elif node.op in ("asin", "acos", "atanh", "log1p"):
            note(argument, 0, 1, -1)
        elif node.op in ("sqrt", "abs", "sin", "cos", "tan", "cbrt"):
            note(argument, 0)
        elif node.op == "div":
            note(node.args[1], 0)
        elif node.op in (*COMPARISONS, "maximum", "minimum") and node.args[1].op != "inf":
            gap = node.args[0] - node.args[1]
            if plain.issuperset(node.args):
                plain.add(gap)
                note(gap, 0)
    return found


def solve(
    node: Node, marks: list[float], rows: Floats, moved: list[int], model: Callable[[Floats], Model]
) -> list[list[float] | None]:
    """For each mark, a row in which `node` has that value, by moving one input of its row."""
    if not marks:
        return []
    each = np.arange(len(marks))
    # Brackets close in over the float32 numbers in their order, 64 ways at a time.
    low = np.full(len(marks), -0x7F000000, np.int64)
    high, found = -low, np.ones(len(marks), bool)
    start = _ordinal(rows[each, moved])
    for _ in range(6):
        grid = low[:, None] + (high - low)[:, None] * np.arange(65) // 64
        trial = np.repeat(rows[:, None, :], 65, axis=1)
        trial[each, :, moved] = _from_ordinal(grid)
        values = model(trial.reshape(-1, rows.shape[1])).value(node).reshape(-1, 65)
        gaps = values - np.array(marks)[:, None]
        crosses = np.sign(gaps[:, :-1]) * np.sign(gaps[:, 1:]) <= 0
        found &= crosses.any(axis=1)
        nearest = np.where(crosses, abs(grid[:, :-1] - start[:, None]), 2**40).argmin(axis=1)
        low, high = grid[each, nearest], grid[each, nearest + 1]
    closer = abs(gaps[each, nearest]) <= abs(gaps[each, nearest + 1])
    roots = _from_ordinal(np.where(closer, low, high))
    rows[each, moved] = np.where(abs(roots) < 2.0**-60, 0, roots)
    return [row if ok else None for row, ok in zip(rows.tolist(), found, strict=True)]


def _ordinal(values: Floats) -> np.ndarray:
    bits = np.minimum(abs(values), 1e38).astype(np.float32).view(np.int32).astype(np.int64)
    return np.where(values < 0, -bits, bits)


def _from_ordinal(ordinals: np.ndarray) -> Floats:
    return np.sign(ordinals) * abs(ordinals).astype(np.int32).view(np.float32).astype(np.float64)


def bounds(leaf: Node, domain: Sequence[Node]) -> tuple[float, float, float, float]:
    """The least and greatest value that the domain plainly allows, then the same for |leaf|."""
    edges = {leaf: [-math.inf, math.inf], apply("abs", leaf): [0.0, math.inf]}
    for condition in domain:
        if condition.op in ("lt", "le", "gt", "ge"):
            below, above = condition.args if condition.op[0] == "l" else condition.args[::-1]
            if above in edges and below.varies == Varies.NEVER:
                edges[above][0] = max(edges[above][0], float(constant_value(below)))
            if below in edges and above.varies == Varies.NEVER:
                edges[below][1] = min(edges[below][1], float(constant_value(above)))
    (low, high), (least, most) = edges.values()
    return low, high, max(least, low, -high), min(most, max(-low, high))


def real_domain(node: Node) -> list[Node]:
    if node.varies == Varies.NEVER:
        return []
    if node.op in ("sqrt", "log", "log2", "log10"):
        return [node.args[0] >= 0]
    if node.op == "pow" and not (node.args[1].op == "number" and node.args[1].attr % 1 == 0):
        return [node.args[0] >= 0]
    if node.op in ("asin", "acos", "atanh"):
        return [abs(node.args[0]) <= 1]
    if node.op in ("log1p", "acosh"):
        return [node.args[0] >= (1 if node.op == "acosh" else -1)]
    return []
