"""Drops what a whole row adds to its exponents, where the result is the same without it.

`softmax(x + c)` would round x to c's last place, and give c a gradient made of rounding errors.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Container, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.axes import Axes, covers
from opgen.graph.node import INF, NAN, ZERO, Node, Varies, equal, where
from opgen.graph.terms import PRODUCTS, with_terms_changed
from opgen.graph.walk import rebuild, substitute, topological

_SUMS = ("sum", "mean", "cumsum")


class _Response(NamedTuple):
    """As the exponent grows by d, a value gains `gain * d`, or else a factor of `exp(rate * d)`."""

    gain: Fraction = Fraction(0)
    rate: Fraction = Fraction(0)


_NONE = _Response()


def with_offsets_dropped(roots: Sequence[Node]) -> list[Node]:
    order = topological(roots)
    totals = (node for node in order if node.op in _SUMS)
    # Taken apart, the values that an iteration hands on would each be computed anew.
    shared = {node for node, n in Counter(x for user in order for x in user.args).items() if n > 1}
    found = [(x, t.attr) for t in totals for x in PRODUCTS.nodes(t.args[0]) if x.op == "exp"]
    # Outermost first, as a change rebuilds all that lies above it.
    for power, axes in reversed(dict.fromkeys(found)):
        (exponent,) = power.args
        if (bare := _without_offsets(exponent, axes, shared - {exponent})) is not exponent:
            roots = _replaced_where_invariant(roots, exponent, bare, axes)
    return list(roots)


def _without_offsets(exponent: Node, axes: Axes, shared: Container[Node]) -> Node:
    """It is NaN where they are, and keeps their axes."""
    if exponent.op == "where" and exponent.args[2] is -INF:
        return where(exponent.args[0], _without_offsets(exponent.args[1], axes, shared), -INF)
    offsets: list[Node] = []

    def dropped(term: Node) -> Node:
        if not covers(term.collapsed, axes) or term.varies == Varies.NEVER:
            return term
        offsets.append(term)
        return ZERO

    bare = with_terms_changed(exponent, axes, dropped, shared)
    if not offsets or covers(bare.collapsed, axes):
        return exponent
    tests = [equal(x, x) for x in offsets if not (x.op == "max" and x.args[0] is bare)]
    return bare + where(functools.reduce(operator.and_, tests), 0, NAN) if tests else bare


def _replaced_where_invariant(
    roots: Sequence[Node], exponent: Node, bare: Node, axes: Axes
) -> list[Node]:
    responses: dict[Node, _Response | None] = {exponent: _Response(gain=Fraction(1))}
    new: dict[Node, Node] = {}
    for node in topological(roots):
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        given = [responses.get(arg, _NONE) for arg in node.args]
        if any(each != _NONE for each in given):
            known = [each for each in given if each is not None]
            responses[node] = _response(node, known, axes) if known == given else None
            if responses[node] == _NONE:
                (new[node],) = substitute([new[node]], {exponent: bare})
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
        case "max" | "pick" if covers(axes, node.attr) and not any(map(any, given[1:])):
            return a
    return None
