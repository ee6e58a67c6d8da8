"""Marks the branches of a form that usual inputs never take, so that a kernel can skip them.

Both sides of a `where` are computed. A native loop first runs a tile as if nothing `rarely` true
held, which leaves those branches dead, and runs it again only if one did.
"""

from __future__ import annotations

import random

import numpy as np

from opgen.graph.node import Node, Varies, apply, where
from opgen.graph.walk import rebuild, topological
from opgen.stabilize.machine import cost_of, leaves_of, own_cost
from opgen.stabilize.model import Model
from opgen.stabilize.sampling import Problem

_POINTS, _LEAST_POINTS = 256, 24
_USUAL_EXPONENTS = (-9, 4)
# The loop is compiled twice and some tiles run twice, so the gain must be large.
_LEAST_SHARE, _LEAST_COST = 0.35, 30


def with_rare_branches(form: Node, problem: Problem, bits: int) -> Node | None:
    """None if too little would be skipped. `form` is expanded."""
    model = Model({leaf: _usual(leaf, problem) for leaf in leaves_of(problem.unit)}, bits)
    usual = np.isfinite(model.value(form))
    for condition in problem.domain:
        usual &= model.value(condition)
    if usual.sum() < _LEAST_POINTS:
        return None
    order, live, outcomes = topological([form]), {form}, dict[Node, bool]()
    for node in (node for node in reversed(order) if node in live):
        live.update(node.args[:1])
        if node.op == "where" and node.args[0].varies == Varies.PER_ELEMENT:
            holds = model.value(node.args[0])[usual]
            taken, other = node.args[1:] if holds[0] else node.args[:0:-1]
            if (holds == holds[0]).all() and cost_of([taken, other]) > cost_of([taken]):
                outcomes[node] = bool(holds[0])
                live.add(taken)
                continue
        live.update(node.args)
    saved = sum(own_cost(node) for node in order if node not in live)
    if saved < max(_LEAST_COST, _LEAST_SHARE * cost_of([form])):
        return None
    new: dict[Node, Node] = {}
    for node in order:
        args = [new[arg] for arg in node.args]
        if node not in outcomes:
            new[node] = rebuild(node, args)
        elif outcomes[node]:
            new[node] = where(apply("rarely", ~args[0]), args[2], args[1])
        else:
            new[node] = where(apply("rarely", args[0]), *args[1:])
    return new[form]


def _usual(leaf: Node, problem: Problem) -> np.ndarray:
    if leaf in (defaults := dict(problem.defaults)):
        return np.full(_POINTS, defaults[leaf])
    # Python keeps the sequence of its generator the same across versions.
    draw = random.Random(leaf.attr[0])
    shares = np.array([[draw.random() for _ in range(3)] for _ in range(_POINTS)]).T
    if leaf.kind != "float":
        return np.floor(shares[0] * (2 if leaf.kind == "bool" else 8))
    low, high = _USUAL_EXPONENTS
    sizes = np.ldexp(1 + shares[0], (low + np.floor(shares[1] * (high - low))).astype(int))
    return np.where(shares[2] < 0.5, -sizes, sizes).astype(np.float32).astype(np.float64)
