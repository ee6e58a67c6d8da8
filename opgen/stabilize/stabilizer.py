"""The entry point: one choice per unit and compute type, remembered by the unit's structure."""

from __future__ import annotations

import functools
import threading

import numpy as np

from opgen.graph.node import Node, Varies, array, param
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import substitute, topological
from opgen.stabilize import describe, lock
from opgen.stabilize.choice import Choice, Context
from opgen.stabilize.lock import Entry, parsed
from opgen.stabilize.machine import LEAVES, leaves_of
from opgen.stabilize.measure import Bench, Reference
from opgen.stabilize.sampling import Problem, conjuncts, sample
from opgen.stabilize.search import search

# mpmath's precision and the count of steps belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()
_MAX_NODES = 260
_DENSITY = (1.2, 1.1, 0.45)
# These round nothing, so they neither make an error nor magnify one.
_EXACT = frozenset(
    ["neg", "abs", "sign", "copysign", "maximum", "minimum", "where", "to_float", "stop_gradient"]
)


class Stabilizer:
    def __init__(self, lock: str = "") -> None:
        """`lock` is what `lock_text` gave in an earlier build."""
        self._locked = parsed(lock)
        self._used: dict[str, Entry] = {}

    def stabilize(self, unit: Node, context: Context) -> Choice:
        """The cheapest accurate form of `unit` that is found."""
        if is_trivial(unit):
            return Choice(unit)
        leaves = leaves_of(unit)
        problem = canonical(unit, context)
        key = _key(problem, context.bits)
        entry = self._used.get(key) or self._locked.get(key)
        form = entry and (lock.decoded(entry.form, leaves) if entry.form else unit)
        if entry is None or form is None or form.kind != unit.kind:
            with _ONE_AT_A_TIME:
                entry = _solved(problem, context.bits)
            form = lock.decoded(entry.form, leaves) if entry.form else unit
            assert form is not None
        self._used[key] = entry
        names = {f"${index}": leaf.attr[0] for index, leaf in enumerate(leaves)}
        return Choice(
            form, describe.renamed(entry.note, names), describe.renamed(entry.warning, names)
        )

    def lock_text(self) -> str:
        """The choices that this instance has given out."""
        return lock.printed(self._used)


def is_trivial(unit: Node) -> bool:
    """Whether at most one operation on any path rounds, so that nothing can go wrong."""
    if unit.kind != "float":
        return True
    depth: dict[Node, int] = {}
    for node in topological(
        [unit], lambda node: node.kind != "float" or node.varies == Varies.NEVER
    ):
        if node.kind != "float" or node.varies == Varies.NEVER or node.op in LEAVES:
            depth[node] = 0
        else:
            depth[node] = max(depth[arg] for arg in node.args) + (node.op not in _EXACT)
    return depth[unit] <= 1


def canonical(unit: Node, context: Context) -> Problem:
    """With the leaves renamed `$0`, `$1`, ..."""
    leaves = leaves_of(unit)
    new = {
        leaf: (array if leaf.op == "array" else param)(f"${index}", leaf.kind)
        for index, leaf in enumerate(leaves)
    }
    relevant = [
        condition
        for condition in conjuncts(context.domain)
        if all(
            node in new or node.op in PRIMITIVES or node.op == "number"
            for node in topological([condition])
        )
    ]
    renamed, *domain = substitute([unit, *relevant], new)
    defaults = tuple(
        (new[leaf], float(context.defaults[leaf])) for leaf in leaves if leaf in context.defaults
    )
    return Problem(
        renamed, tuple(sorted(domain, key=lock.encoded)), defaults, min(context.order, 2)
    )


def _key(problem: Problem, bits: int) -> str:
    kinds = [(leaf.op, leaf.kind) for leaf in leaves_of(problem.unit)]
    graphs = [lock.encoded(root) for root in (problem.unit, *problem.domain)]
    return f"{lock.digest(repr((graphs, kinds, problem.defaults, problem.order)), 20)}-{bits}"


@functools.lru_cache(maxsize=16)
def reference(problem: Problem) -> Reference:
    return Reference(problem, sample(problem, _DENSITY[problem.order]))


@functools.lru_cache(maxsize=4096)
def _solved(problem: Problem, bits: int) -> Entry:
    count = len(topological([problem.unit]))
    if count > _MAX_NODES:
        return Entry("", "", f"not measured, and left as written: it has {count} operations")
    points = reference(problem).sample
    numbers = ~np.isnan(list(points.points.values())).any(axis=0)
    if not (points.inside & numbers).any():
        return Entry("", "", "not measured, and left as written: no point of its domain was found")
    form, bench = search(Bench(reference(problem), bits))
    warning = describe.warning(bench, form)
    if form is problem.unit:
        return Entry("", "", warning)
    return Entry(lock.encoded(form), describe.note(bench, form), warning)
