"""Leaves out of a sum the terms that fade with the shares of masked logits, but give NaN there.

With p and q softmaxes, `(p - q)**2 / (p + q)` is 0/0 at a class that both have masked.
"""

from __future__ import annotations

import functools
import itertools
import operator
import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import mpmath

from opgen.derive.unseen import is_operand, operands_of, where_it_holds
from opgen.graph.axes import Axes
from opgen.graph.exact import value_at
from opgen.graph.node import FALSE, Node, equal, where
from opgen.graph.walk import any_of, rebuild, rewrite, topological

_MOST_NODES, _MOST_LOGITS = 100, 3
_MASK = -600
# Such a term is out of range about where its shares are.
_FADED = mpmath.exp(0.9 * _MASK)
_GROWN = mpmath.exp(-0.1 * _MASK)


def with_masked_terms_dropped(roots: Sequence[Node]) -> list[Node]:
    def visit(node: Node) -> Node:
        if node.op not in ("sum", "mean", "cumsum"):
            return node
        masked = any_of(_faded(node.args[0], node.attr))
        return rebuild(node, [where(masked, 0, node.args[0]), *node.args[1:]])

    return rewrite(roots, visit)


def outgrows_share(factor: Node, logits: Collection[Node]) -> bool:
    """Whether it grows exponentially as one of the logits falls, as `q / p` does."""
    order = topological([factor], is_operand)
    own = [logit for logit in order if logit in logits] if len(order) <= _MOST_NODES else []
    return any(abs(x) > _GROWN for logit in own for x in _values(factor, [logit], [_MASK]))


def _faded(term: Node, axes: Axes) -> Iterator[Node]:
    order = topological([term], is_operand)
    totals = (n for n in order if n.op == "sum" and n.attr == axes and n.args[0].op == "exp")
    shares = {logit: n.args[0] / n for n in totals if (logit := n.args[0].args[0]) in order}
    if len(shares) > _MOST_LOGITS or len(order) > _MOST_NODES:
        return
    for count in range(1, len(shares) + 1):
        for logits in itertools.combinations(shares, count):
            if not all(map(mpmath.isnan, _values(term, logits, [-mpmath.inf] * count))):
                continue
            tests = [equal(shares[logit], 0) for logit in logits]
            rates = itertools.product([_MASK, 3 * _MASK], repeat=count)
            alike, *others = (_fading(term, logits, own) for own in rates)
            # `p**2 / q` fades only if both have the same mask.
            if any(other is not alike for other in others):
                tests += [equal(logits[0], other) for other in logits[1:]]
            if alike is not FALSE:
                yield functools.reduce(operator.and_, tests) & alike


def _fading(term: Node, logits: Sequence[Node], levels: Sequence[float]) -> Node:
    """The condition on which it fades."""
    points = list(_points(term, logits, levels))

    def fades(form: Node) -> bool:
        return all(abs(value_at(form, point)) < _FADED for point in points)

    return where_it_holds(fades, term, points, logits) if fades(term) else FALSE


def _values(term: Node, logits: Sequence[Node], levels: Sequence[float]) -> Iterator[float]:
    return (value_at(term, point) for point in _points(term, logits, levels))


def _points(term: Node, logits: Sequence[Node], levels: Sequence[float]) -> Iterator[Any]:
    """With the logits about there, at some values of all else that it reads."""
    operands, uniform = operands_of(term), random.Random(0).uniform
    for trial in range(4):
        given = {
            node: trial % 2 == 0 if node.kind == "bool" else mpmath.mpf(uniform(0.25, 2))
            for node in operands
        }
        yield given | {
            x: mpmath.mpf(at) + uniform(-1, 1) for x, at in zip(logits, levels, strict=True)
        }
