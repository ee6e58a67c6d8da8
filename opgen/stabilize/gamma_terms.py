"""Reads a sum as weighted gammas, weighted logarithms, and other terms."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from opgen.graph.node import ONE, TRUE, ZERO, Node, Varies, apply, is_whole, where
from opgen.graph.walk import topological
from opgen.stabilize.rationals import LINEAR, MAX_POWER, TooLarge

_MAX_TERMS = 32


class Term(NamedTuple):
    weight: Node
    function: Node
    """A member of the gamma family, a logarithm, or else 1."""
    written: Node
    holds: Node
    """Where a guard lets the term be `weight * function`."""


def order_of(node: Node) -> int | None:
    """That of a polygamma, where -1 is `lgamma`."""
    if node.varies != Varies.PER_ELEMENT:
        return None
    if node.op == "polygamma" and is_whole(node.args[1]) and 0 <= node.args[1].attr <= MAX_POWER:
        return int(node.args[1].attr)
    return -1 if node.op == "lgamma" else None


def _in_gammas(node: Node) -> Node:
    """`betaln` and its derivatives as the sums that they stand for."""
    match node.op, node.args:
        case "betaln", (a, b):
            return apply("lgamma", a) + apply("lgamma", b) - apply("lgamma", a + b)
        case "polygamma_drop", (a, b, order):
            return apply("polygamma", a, order) - apply("polygamma", a + b, order)
    return node


def is_beta(node: Node) -> bool:
    return node.varies == Varies.PER_ELEMENT and _in_gammas(node) is not node


def is_gamma(node: Node) -> bool:
    return order_of(node) is not None or is_beta(node)


def with_betas_opened(terms: Iterable[Term]) -> list[Term]:
    opened = []
    for term in terms:
        parts = terms_of(_in_gammas(term.function)) if is_beta(term.function) else []
        own = (term._replace(weight=term.weight * p.weight, function=p.function) for p in parts)
        opened += list(own) or [term]
    return opened


def _is_function(node: Node) -> bool:
    return is_gamma(node) or (node.op in ("log", "log1p") and node.varies != Varies.NEVER)


def terms_of(node: Node) -> list[Term]:
    """A product is multiplied out only if one factor holds all of its functions."""

    def has_function(part: Node) -> bool:
        return any(map(_is_function, topological([part], lambda n: n.op not in LINEAR)))

    def mapped(part: Node, change: Any) -> list[Term]:
        return [
            t._replace(weight=change(t.weight), written=change(t.written)) for t in terms_of(part)
        ]

    match node.op, node.args:
        case "add" | "sub", (a, b):
            found = terms_of(a) + (terms_of(b) if node.op == "add" else mapped(b, operator.neg))
            if len(found) > _MAX_TERMS:
                raise TooLarge
            return found
        case "neg", (a,):
            return mapped(a, operator.neg)
        case "mul" | "gate" | "div", (a, b) if has_function(a) and not has_function(b):
            return mapped(a, lambda x: apply(node.op, x, b))
        case "mul" | "gate", (a, b) if has_function(b) and not has_function(a):
            return mapped(b, lambda x: apply(node.op, a, x))
        case "where", (guard, a, b) if a is ZERO and guard.op == "and":
            return [
                t._replace(written=where(guard, 0, t.written), holds=t.holds & ~guard)
                for t in terms_of(b)
            ]
    return [Term(ONE, node, node, TRUE) if _is_function(node) else Term(node, ONE, node, TRUE)]
