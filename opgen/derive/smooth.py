"""Takes out the guards and kinks across which a whole formula is smooth, for its derivatives.

A guard's branch is flat and a tie shares its slope, which is right for the part, but need not be
for the whole: `maximum(x, 0) + log(1 + exp(-abs(x)))` has no kink. Smoothness is measured, by
differences in high precision, at several values of all else that the formula reads.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mpmath
import numpy as np

from opgen.derive.norms import is_square, is_sum_of_squares
from opgen.derive.unseen import drawn, is_operand, where_it_holds
from opgen.graph.custom import as_variable, with_fences
from opgen.graph.exact import value_at
from opgen.graph.indexing import pieces_of
from opgen.graph.node import FALSE, INF, ONE, TRUE, ZERO, Node, Varies, apply, equal, where
from opgen.graph.terms import PRODUCTS
from opgen.graph.walk import (
    any_of,
    arrays_in,
    conjuncts,
    rebuild,
    rewritten,
    substitute,
    topological,
)

_BITS, _STEP = 400, 2.0**-60
_TRIALS, _LEAST_TRIALS = 12, 2
_MOST_NODES, _MOST_SEAMS = 200, 8
_KINKS, _ORDERS = ("abs", "sign", "maximum", "minimum"), ("lt", "le", "gt", "ge")
Seam = tuple[Node, Node]
"""The place where two values are equal."""


def smoothed(roots: Sequence[Node], domain: Sequence[Node], orders: int) -> list[Node]:
    order = topological(roots)
    regions = {*roots, *(arg for node in order if _is_operand(node) for arg in node.args)}
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node in regions and node.kind == "float":
            guarded = rewritten([new[node]], _as_guard, stop=_is_operand)[new[node]]
            bare = _without_seams(guarded, domain)
            new[node] = new[node] if bare is guarded else bare
            new[node] = _by_squared_radii(new[node]) if orders > 1 else new[node]
    found = _flat_under_floors([new[root] for root in roots])
    return with_fences(found, _gaps_under_roots(found)) if orders > 1 else found


def _gaps_under_roots(roots: Sequence[Node]) -> set[Node]:
    """Where a point meets itself, its two tangents must cancel before the norm's tip meets them."""
    totals = (node.args[0] for node in topological(roots) if node.op == "sqrt")
    squares = (total.args[0] for total in totals if total.op == "sum" and is_square(*total.args))
    gaps = (part for square in squares for part in PRODUCTS.nodes(square.args[0]))
    return {gap for gap in gaps if gap.op == "sub"}


def _by_squared_radii(root: Node) -> Node:
    """An even function of `sqrt(x**2 + z**2)` has no tip at 0. Its curvature there is a limit in
    many inputs, but in one if the sum is a variable."""
    order = topological([root], _is_operand)
    radii = [n for n in order if n.op == "sqrt" and n.args[0].op == "add" and arrays_in(n)]
    radii = [n for n in radii if is_sum_of_squares(n.args[0]) and len(order) <= _MOST_NODES]
    even = {n.args[0]: as_variable(n.args[0]) for n in radii if _is_even(root, n)}
    return rewritten([root], replacements=even, stop=_is_operand)[root]


def _is_even(root: Node, radius: Node) -> bool:
    uniform, operands = (
        random.Random(0).random,
        filter(_is_operand, topological([root], _is_operand)),
    )
    given = {node: drawn(node, uniform()) for node in operands}
    with mpmath.workprec(_BITS):
        a, b = (value_at(root, given | {radius: side * mpmath.mpf(2) ** -7}) for side in (1, -1))
        return bool(abs(a - b) < abs(a) * _STEP**2)


def _as_guard(node: Node) -> Node:
    """`abs(x) > 0` is `x != 0`, and likewise for a square or a norm."""
    if node.op not in _ORDERS:
        return node
    size, zero = node.args if node.op in ("gt", "le") else node.args[::-1]
    total = size.args[0] if size.op == "sqrt" else size
    if total.op in ("sum", "mean") and is_square(total.args[0]):
        base = apply("sqrt", total)
    elif any(size in (abs(x), x * x, x**2) for x in size.args[:1]):
        base = size.args[0]
    else:
        return node
    return apply("ne" if node.op in ("gt", "lt") else "eq", base, ZERO) if zero is ZERO else node


def _flat_under_floors(roots: Sequence[Node]) -> list[Node]:
    """Beside an `eps`, a norm whose squares have all underflowed has no slope that counts."""
    order = topological(roots)
    norms = [node for node in order if node.op == "sqrt" and _is_norms_total(node.args[0])]
    bare = {arg for node in order if not _adds_floor(node) for arg in node.args}.union(roots)
    return substitute(roots, {n: where(equal(n.args[0], 0), 0, n) for n in norms if n not in bare})


def _is_norms_total(total: Node) -> bool:
    """A sum, or else squares that pile up along an axis, as an optimiser's second moment does."""

    def joins(node: Node) -> bool:
        return node.op in ("add", "mul", "div", "cumsum") and not is_square(node)

    def parts_of(root: Node) -> list[Node]:
        return topological([root], lambda node: not joins(node))

    if total.op in ("sum", "mean"):
        return True
    parts = parts_of(total)
    piles_up = any(node.op in ("cumsum", "part", "previous") for node in parts)
    steps = (pieces_of(node.args[0])[1][node.attr] for node in parts if node.op == "part")
    terms = [n for n in [*parts, *(x for step in steps for x in parts_of(step))] if not joins(n)]
    given = [n for n in terms if n.op not in ("part", "previous") and arrays_in(n)]
    return piles_up and bool(given) and all(map(is_square, given))


def _adds_floor(node: Node) -> bool:
    return node.op == "add" and any(arg.varies != Varies.PER_ELEMENT for arg in node.args)


def _is_operand(node: Node) -> bool:
    return is_operand(node) or node.op == "stop_gradient"


def _without_seams(root: Node, domain: Sequence[Node]) -> Node:
    order = topological([root], _is_operand)
    if len(order) > _MOST_NODES:
        return root
    for guards, seam in list(dict.fromkeys(_seams(order)))[:_MOST_SEAMS]:
        trial = _decided(root, seam, FALSE) if guards else _one_sided(root, seam)
        if trial is root:
            continue
        # Kinks alone share their slopes evenly. Beside a jump, they may get even the first wrong.
        changed = {node.op for node in set(order) - set(topological([trial], _is_operand))}
        has_jump = not guards and not changed.isdisjoint(("sign", *_ORDERS))
        is_smooth = _smoothness(root, seam, trial if guards else None, order=1 if has_jump else 2)
        if is_smooth is not FALSE:
            needed = _needs_guard(order, seam, domain) if guards else FALSE
            root = where(is_smooth, where(needed, _decided(root, seam, TRUE), trial), root)
    return root


def _seams(order: Sequence[Node]) -> Iterator[tuple[bool, Seam]]:
    """Each with whether it is a guard's. A comparison by itself already takes one side."""
    compared = set[Seam]()
    for node in order:
        if node.op in ("eq", "ne", *_KINKS, *_ORDERS) and (operands := _operands(node)):
            a, b = sorted(operands, key=lambda arg: -arg.varies)
            seam = (a.args[0] if a.op == "neg" and b is ZERO else a, b)
            # The test of smoothness moves one side and holds the other.
            if (node.op not in _ORDERS or seam in compared) and seam[0] not in topological([b]):
                yield node.op in ("eq", "ne"), seam
            compared.add(seam)


def _operands(node: Node) -> Seam | None:
    """The two values that it compares."""
    if node.varies != Varies.PER_ELEMENT or any(arg.kind != "float" for arg in node.args):
        return None
    first, second, *_ = *node.args, ZERO
    return first, second


def _decided(root: Node, seam: Seam, is_on_seam: Node) -> Node:
    tests = (n for n in topological([root]) if n.op in ("eq", "ne") and set(n.args) == set(seam))
    known = {test: is_on_seam if test.op == "eq" else ~is_on_seam for test in tests}
    return rewritten([root], replacements=known, stop=_is_operand)[root]


def _needs_guard(order: Sequence[Node], seam: Seam, domain: Sequence[Node]) -> Node:
    """No limit is found on the seam where another input is infinite, or is outside the domain."""
    inputs = {node for node in order if node.op == "array" and node.kind == "float"}
    others = inputs if arrays_in(seam[1]) else inputs.difference(arrays_in(seam[0]))
    tests = [equal(abs(node), INF) for node in order if node in others]
    tests += [~part for part in conjuncts(domain) if set() < set(arrays_in(part)) <= others]
    return equal(*seam) & any_of(tests)


def _one_sided(root: Node, seam: Seam) -> Node:
    """With every kink and comparison on the seam following the same side of it."""
    (a, b), forms = seam, dict[Node, Node]()
    rising = [(a, b), (a - b, ZERO), (ZERO, b - a if b is not ZERO else -a)]
    for node in topological([root], _is_operand):
        if node.op not in (*_KINKS, *_ORDERS) or not (operands := _operands(node)):
            continue
        if operands in rising or operands[::-1] in rising:
            (first, second), is_above = operands, a >= b if operands in rising else a < b
            sides = {"abs": (first, -first), "sign": (ONE, -ONE), "maximum": (first, second)}
            sides["minimum"] = (second, first)
            is_held = is_above if node.op in ("gt", "ge") else ~is_above
            forms[node] = where(is_above, *sides[node.op]) if node.op in _KINKS else is_held
    return rewritten([root], replacements=forms, stop=_is_operand)[root]


def _smoothness(root: Node, seam: Seam, singular: Node | None, order: int) -> Node:
    """Where that derivative is the same on the seam and on both sides, if it is real.

    `singular` must have no value on the seam. If it has, its guard is there for other points.
    """
    uniform, passed = random.Random(0).random, []
    operands = [n for n in topological([root, *seam], _is_operand) if _is_operand(n)]
    with mpmath.workprec(_BITS):
        for trial in range(_TRIALS):
            scale, offset = 4.0 ** (trial % 3), 0.5 * (trial % 2)
            given = {node: drawn(node, (uniform() - offset) * scale) for node in operands}
            level = value_at(seam[1], given)
            points = [given | {seam[0]: level + k * mpmath.mpf(_STEP)} for k in range(-2, 3)]
            values = [value_at(root, point) for point in points]
            if not all(map(mpmath.isfinite, values)):
                if any(map(mpmath.isfinite, values[:2] + values[3:])):
                    return FALSE
                continue
            if _has_break(values, order):
                return FALSE
            if singular is not None and not _has_no_value(singular, points[2]):
                return FALSE
            passed.append(points)
        if len(passed) < _LEAST_TRIALS:
            return FALSE
        return where_it_holds(
            lambda form: (
                not any(_has_break([value_at(form, p) for p in own], order) for own in passed)
            ),
            root,
            [point for own in passed for point in own],
        )


def _has_break(values: Sequence[Any], order: int) -> bool:
    slopes = np.diff(values, order) / mpmath.mpf(_STEP) ** order
    return bool(max(slopes) - min(slopes) > 2.0**-30 * (1 + abs(slopes[1])))


def _has_no_value(root: Node, point: Mapping[Node, Any]) -> bool:
    """IEEE gives 1 for a power of 1, even where its exponent has a pole."""
    powers = (node.args for node in topological([root], point.__contains__) if node.op == "pow")
    return mpmath.isnan(value_at(root, point)) or any(
        value_at(base, point) == 1 and not mpmath.isfinite(value_at(power, point))
        for base, power in powers
    )
