"""Drops what a whole row adds to its exponents or entries, where the result is the same without it.

`softmax(x + c)` and `var(x + c)` would round x to c's last place, and give c a gradient made of
rounding errors.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.axes import Axes, covers
from opgen.graph.node import INF, NAN, Node, Varies, equal, reduction, where
from opgen.graph.terms import PRODUCTS
from opgen.graph.walk import rebuild, substitute, topological

_SUMS = ("sum", "mean", "cumsum")


class _Response(NamedTuple):
    """As each entry grows by d, a value gains `gain * d`, or else a factor of `exp(rate * d)`."""

    gain: Fraction = Fraction(0)
    rate: Fraction = Fraction(0)


_NONE = _Response()


def with_offsets_dropped(roots: Sequence[Node]) -> list[Node]:
    totals = (node for node in topological(roots) if node.op in _SUMS)
    found = [(entry, total.attr) for total in totals for entry in _entries_of(total)]
    # Outermost first, as a change rebuilds all that lies above it.
    for entry, axes in reversed(dict.fromkeys(found)):
        if (bare := _without_offsets(entry, axes)) is not entry:
            roots = _replaced_where_invariant(roots, entry, bare, axes)
    return list(roots)


def _entries_of(total: Node) -> list[Node]:
    exponents = [factor.args[0] for factor in PRODUCTS.nodes(total.args[0]) if factor.op == "exp"]
    return [*exponents, *total.args] if total.op == "mean" else exponents


def _without_offsets(entry: Node, axes: Axes) -> Node:
    """It is NaN where they are, and keeps their axes.

    Only those that are added last go: in `(x - c) / t`, c may be what keeps the quotient exact.
    """
    if entry.op == "where" and entry.args[2] is -INF:
        return where(entry.args[0], _without_offsets(entry.args[1], axes), -INF)
    bare, tests, is_negated = entry, list[Node](), False
    while bare.op in ("add", "sub"):
        is_first, is_second = (covers(arg.collapsed, axes) for arg in bare.args)
        offset, rest = bare.args if is_first else bare.args[::-1]
        if is_first == is_second or offset.varies == Varies.NEVER:
            break
        tests += [] if offset is reduction("max", rest, axes) else [equal(offset, offset)]
        bare, is_negated = rest, is_negated != (is_first and bare.op == "sub")
    bare = -bare if is_negated else bare
    return bare + where(functools.reduce(operator.and_, tests), 0, NAN) if tests else bare


def _replaced_where_invariant(
    roots: Sequence[Node], entry: Node, bare: Node, axes: Axes
) -> list[Node]:
    responses: dict[Node, _Response | None] = {entry: _Response(gain=Fraction(1))}
    new: dict[Node, Node] = {}
    for node in topological(roots):
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        given = [responses.get(arg, _NONE) for arg in node.args]
        if any(each != _NONE for each in given):
            known = [each for each in given if each is not None]
            responses[node] = _response(node, known, axes) if known == given else None
            if responses[node] == _NONE:
                (new[node],) = substitute([new[node]], {entry: bare})
    return [new[root] for root in roots]


def _response(node: Node, given: Sequence[_Response], axes: Axes) -> _Response | None:
    """None if it is of neither kind."""
    a, b = given[0], given[-1]
    gains, scales = (any(each) for each in zip(*given, strict=True))
    sign = -1 if node.op in ("sub", "div") else 1
    match node.op:
        case "add" | "sub" if not scales:
            return _Response(gain=a.gain + sign * b.gain)
        case "add" | "sub" if a == b:
            return a
        case "mul" | "div" if not gains:
            return _Response(rate=a.rate + sign * b.rate)
        case "neg":
            return a._replace(gain=-a.gain)
        case "exp" if not scales:
            return _Response(rate=a.gain)
        case "log" if not gains:
            return _Response(gain=a.rate)
        case "sum" | "mean" | "cumsum" if not gains and covers(axes, node.attr):
            return a
        case "mean" | "max" | "pick" if covers(axes, node.attr) and not any(map(any, given[1:])):
            return a
    return None
