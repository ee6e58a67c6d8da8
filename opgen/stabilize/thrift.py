"""Trades the divisions of a finished form for products, wherever measurement allows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from opgen.graph.node import ONE, Node, Varies
from opgen.graph.walk import rewritten, topological
from opgen.stabilize.measure import Bench
from opgen.stabilize.truth import is_decision

_MAX_TRIALS = 12
_LEAST_SAVING = 2


def economised(form: Node, bench: Bench, is_as_good: Callable[[Node, Node], bool]) -> Node:
    """`is_as_good(new, old)` judges each step."""
    refused: set[Node] = set()
    for _ in range(_MAX_TRIALS):
        budget = bench.cost(form) - _LEAST_SAVING
        trials = _trials(bench.expand(form), refused)
        cheaper = [(key, trial) for key, trial in trials if bench.cost(trial) <= budget]
        if not cheaper:
            break
        key, trial = min(cheaper, key=lambda pair: bench.cost(pair[1]))
        if is_as_good(trial, form):
            form = trial
        else:
            refused.add(key)
    return form


def _trials(form: Node, refused: set[Node]) -> Iterator[tuple[Node, Node]]:
    """Forms with fewer divisions, each with the node that it is about."""
    order = topological([form], is_decision)
    quotients = [n for n in order if n.op == "div" and n.varies == Varies.PER_ELEMENT]
    for divisor in dict.fromkeys(node.args[1] for node in quotients):
        if divisor not in refused and _has_reciprocal(divisor):
            yield divisor, _by_reciprocal(form, divisor)
    for node in quotients:
        above, divisor = node.args
        if above.op == "div" and node not in refused:
            joined = above.args[0] / (above.args[1] * divisor)
            yield node, rewritten([form], replacements={node: joined}, stop=is_decision)[form]


def _by_reciprocal(form: Node, divisor: Node) -> Node:
    def rule(node: Node) -> Node:
        divides = node.op == "div" and node.args[1] is divisor
        return node.args[0] * (ONE / divisor) if divides else node

    # A condition keeps its operands, whose rounding is part of its meaning.
    return rewritten([form], rule, stop=is_decision)[form]


def _has_reciprocal(node: Node) -> bool:
    """Whether the node is never so near 0 that 1/node overflows, where no sample would show it."""
    if node.varies != Varies.PER_ELEMENT or node.op in ("sqrt", "cbrt", "cosh"):
        return True
    return node.op in ("add", "sub", "hypot") and any(
        arg.varies == Varies.NEVER for arg in node.args
    )
