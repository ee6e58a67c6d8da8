"""Lets a weight of 0 win against an infinite factor, as a count of 0 does in a likelihood.

A limit holds params, int inputs and `const` inputs fixed, and along n = 0, `n * log(p)` is 0.
A softmax is such a weight too: where its logit is masked by -inf, it fades faster than any
logarithm grows.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence

import mpmath

from opgen.derive.masked import outgrows_share
from opgen.graph.exact import value_at
from opgen.graph.node import INF, ZERO, Node, Varies, equal, where
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.walk import any_of, arrays_in, rewrite, substitute, topological

_POLES = {"log": 0, "log2": 0, "log10": 0, "log1p": -1, "lgamma": 0}
_ARITHMETIC = ("add", "sub", "neg", "mul", "div")
_SUMS = ("sum", "mean", "cumsum")
_MOST_OPERANDS = 128


def with_zero_weights(
    roots: Sequence[Node], moving: Collection[Node], *, differentiated: bool
) -> list[Node]:
    """`moving` are the inputs that have gradients."""
    return rewrite(roots, _Guards(moving, differentiated).visit)


class _Guards:
    def __init__(self, moving: Collection[Node], differentiated: bool) -> None:
        self._moving, self._differentiated = moving, differentiated
        self._guarded: set[Node] = set()
        self._moves: dict[Node, bool] = {}

    def visit(self, node: Node) -> Node:
        if node.op == "div" and node.args[0].varies == Varies.PER_ELEMENT:
            above, below = node.args
            if self._is_fixed(above) and not self._is_fixed(below) and _is_ever(below, 0):
                return self._with_guard(node, [above], [equal(below, 0)])
            return self._with_counts_at_zero(node)
        for first, other in (node.args, node.args[::-1]) if node.op == "mul" else ():
            terms = _operands(other, _ARITHMETIC, self._guarded)
            logits = _maskable_logits(first) if self._is_flat_at_zero(first) else set()
            is_logged = any(term.op in _POLES or is_in_logit(term, logits) for term in terms)
            if logits and is_logged and not outgrows_share(other, logits):
                return first * where(equal(first, 0), 0, other)
            if self._differentiated and self._is_fixed(first) and self._has_finite_slopes(other):
                return node
            has_logs = any(term.op in _POLES for term in terms)
            if has_logs and (weights := self._weights(first)) and (poles := [*_poles(terms)]):
                return self._with_guard(node, weights, poles)
        return node

    def _weights(self, product: Node) -> list[Node]:
        factors = topological([product], lambda part: part.op != "mul" or self._is_fixed(part))
        return list(filter(self._is_fixed, factors))

    def _is_fixed(self, node: Node) -> bool:
        moves = self._moves
        for part in topological([node], moves.__contains__):
            if part not in moves:
                is_source = part in self._moving or part.op == "grad"
                moves[part] = is_source or any(map(moves.__getitem__, part.args))
        return node.varies != Varies.NEVER and not moves[node]

    def _with_counts_at_zero(self, quotient: Node) -> Node:
        """`(n - m)**2 / m` has no limit at (0, 0), but has one along n = 0."""
        above, below = quotient.args
        counts = list(filter(self._is_fixed, inputs := arrays_in(above)))
        if not set() < {*counts} < {*inputs} <= {*counts, *arrays_in(below)}:
            return quotient
        if not all(_is_ever(side, 0, at=[0]) for side in quotient.args):
            return quotient
        (along,) = substitute([quotient], dict.fromkeys(counts, ZERO))
        is_there = functools.reduce(operator.and_, (equal(x, 0) for x in (*counts, below)))
        return where(is_there, along, quotient)

    def _has_finite_slopes(self, node: Node) -> bool:
        """As a log-softmax has, even where it is infinite."""
        terms = _operands(node, ("add", "sub", "neg"))
        return all(_is_log_total(x) or x.op == "array" or self._is_fixed(x) for x in terms)

    def _is_flat_at_zero(self, node: Node) -> bool:
        """Whether it is 0 only where an exponential or a fixed factor is, so that its slope is."""
        factors = _operands(node, ("mul", "div"))
        return all(_is_mixture(x) or x.op == "number" or self._is_fixed(x) for x in factors)

    def _with_guard(self, node: Node, weights: Iterable[Node], poles: Iterable[Node]) -> Node:
        guarded = where(any_of(equal(weight, 0) for weight in weights) & any_of(poles), 0, node)
        self._guarded.add(guarded)
        return guarded


def _operands(root: Node, ops: Collection[str], guarded: Collection[Node] = ()) -> list[Node]:
    """What `ops` make it of, but for divisors. It looks through the guards in `guarded`."""
    found, seen = [root], {root}
    for node in itertools.islice(found, _MOST_OPERANDS):
        inner = node.args[-1:] if node in guarded else ()
        if node.op in ops:
            inner = node.args[:1] if node.op == "div" else node.args
        found += [part for part in dict.fromkeys(inner) if part not in seen]
        seen.update(inner)
    return [n for n in found if n.op not in ops and n not in guarded] + found[_MOST_OPERANDS:]


def _is_mixture(node: Node) -> bool:
    """Of exponentials, with positive weights."""
    parts = _operands(node, ("add", "mul", "div", *_SUMS))
    return all(x.op == "exp" or (x.op == "number" and x.attr > 0) for x in parts)


def _is_log_total(node: Node) -> bool:
    return node.op == "log" and node.args[0].op == "sum" and bool(_exponents(*node.args[0].args))


def _poles(terms: Sequence[Node]) -> Iterator[Node]:
    """Where a logarithm's argument vanishes or has a divisor that does, or a logit is masked."""
    for log in (term for term in terms if term.op in _POLES):
        (argument,) = log.args
        if _can_be(argument, _POLES[log.op]):
            factors = topological([argument], lambda part: part.op not in ("mul", "div"))
            divisors = (part.args[1] for part in factors if part.op == "div")
            yield equal(argument, _POLES[log.op])
            yield from (equal(each, 0) for each in divisors if each.varies != Varies.NEVER)
        elif logits := _maskable_logits(argument):
            yield from (equal(abs(term), INF) for term in terms if is_in_logit(term, logits))
            yield from [equal(abs(log), INF)] if argument.op != "sum" else ()


def _can_be(node: Node, level: int) -> bool:
    """A sigmoid or an exponential only underflows, which the stabiliser repairs."""
    is_algebraic = not any(map(is_transcendental, topological([node])))
    return node.varies != Varies.NEVER and (is_algebraic or _is_ever(node, level))


def _is_ever(node: Node, level: int, at: Iterable[int] = (0, 1)) -> bool:
    """Whether an elementwise formula has that value where all its inputs are one of `at`."""
    order = topological([node], lambda part: part.op not in PRIMITIVES)
    leaves = [part for part in order if part.op not in (*PRIMITIVES, "number")]
    if any(leaf.args or leaf.kind == "bool" for leaf in leaves):
        return False
    return any(value_at(node, dict.fromkeys(leaves, mpmath.mpf(x))) == level for x in at)


def _maskable_logits(root: Node) -> set[Node]:
    """The exponents of its sums of exponentials, if they come from an input or a mask."""
    terms = (node.args[0] for node in topological([root]) if node.op in _SUMS)
    return {logit for term in terms for logit in _exponents(term) if _may_be_masked(logit)}


def _may_be_masked(logit: Node) -> bool:
    parts = topological([logit], _ends_logit)
    return INF in parts or any((part.op, part.kind) == ("array", "float") for part in parts)


def _exponents(product: Node) -> list[Node]:
    """Those of its factors."""
    factors = topological([product], lambda node: node.op not in ("mul", "div"))
    return [factor.args[0] for factor in factors if factor.op == "exp"]


def is_in_logit(term: Node, logits: Collection[Node]) -> bool:
    return term.varies == Varies.PER_ELEMENT and term in topological(logits, _ends_logit)


def _ends_logit(node: Node) -> bool:
    return node.op not in (*_ARITHMETIC, "where")
