"""Recurrences as `reduce` nodes, and their derivatives, which are recurrences too.

A `scan` node takes the initial states, and then the operands: all that its steps read and that
needs no state, so that it is computed for every step at once. The steps are closed formulas in its
`attr`. They keep the frame's axes, and run in a frame whose time axis has length 1.

A step's products are too costly to compute again, so each, or the sum that alone reads it, is a
further state, which no step reads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opgen.derive.fences import MOST_VARIABLES
from opgen.derive.loops import FOLDS, PRODUCTS, at_end, delay, reduce
from opgen.graph.axes import NO_AXES, Axes, covers, ordered
from opgen.graph.custom import as_variable, released, unfinished_in
from opgen.graph.indexing import Time
from opgen.graph.node import ZERO, Node, Varies, apply, array, as_float, equal, make
from opgen.graph.partials import add
from opgen.graph.walk import dependents, substitute, topological
from opgen.names import Namer


class Recurrence(NamedTuple):
    how: str
    axes: Axes
    over: Axes
    reverse: bool
    states: tuple[Node, ...]
    """The leaves that stand, in `steps`, for the states one step before."""
    inputs: tuple[Node, ...]
    """Those that stand for the operands."""
    steps: tuple[Node, ...]
    is_linear: bool
    """Whether it is a derivative, in which there is nothing to stabilise."""
    carried: int
    """How many of the states a step may read. The others only keep a value of each step."""


class Part(NamedTuple):
    how: str
    axes: Axes
    over: Axes
    number: int


class Accumulation(NamedTuple):
    """A state that each step adds an entry to, or multiplies by one."""

    op: str
    entry: Node
    initial: Node
    time: Time


def is_scan(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how == "scan"


def is_part(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how == "part"


def accumulation_of(node: Node) -> Accumulation | None:
    if not is_part(node):
        return None
    (scan,), number = node.args, node.attr.number
    loop, step = scan.attr, scan.attr.steps[number]
    given = dict(zip(loop.inputs, scan.args[len(loop.states) :], strict=True))
    entries = [given[arg] for arg in step.args if arg in given]
    if step.op not in ("add", "mul") or not entries or loop.states[number] not in step.args:
        return None
    return Accumulation(step.op, entries[0], scan.args[number], Time(loop.axes, loop.reverse))


def _is_product(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how in PRODUCTS


def has_products(scan: Node) -> bool:
    return any(map(_is_product, topological(scan.attr.steps)))


def is_costly(scan: Node) -> bool:
    """Whether a step does far more work than its states have entries."""
    return has_products(scan) or bool(_folds_of_pairs(scan.attr.steps, scan.attr.states))


def _folds_of_pairs(steps: Sequence[Node], states: Sequence[Node]) -> list[Node]:
    """Those that take many terms for each entry of a state, as the transitions of a chain do."""
    folds = (n for n in topological(steps) if n.op == "reduce" and n.attr.how in FOLDS)
    shapes = {state.collapsed for state in states}
    return [
        fold
        for fold in folds
        if fold.collapsed in shapes and not any(covers(fold.attr.over, own) for own in shapes)
    ]


def parts_of(scan: Node) -> list[Node]:
    """Each state at every step."""
    return [
        make(
            "reduce",
            (scan,),
            Part("part", scan.attr.axes, state.collapsed, number),
            varies=Varies.PER_ELEMENT,
            collapsed=state.collapsed,
        )
        for number, state in enumerate(scan.attr.states)
    ]


def recurrence(
    states: Sequence[Node],
    steps: Sequence[Node],
    initial: Sequence[Node],
    time: Time,
    *,
    is_linear: bool = False,
) -> Node:
    """`steps` are the next values of `states`, which are leaves, and then any values to keep."""
    order, carried = topological(steps), len(states)
    inside = dependents(order, set(states).__contains__)
    unfinished: set[Node] = set()
    for node in reversed(order):
        if node.op == "result" and (node in inside or node in unfinished):
            unfinished |= unfinished_in(node)
    inside |= unfinished
    if not is_linear:
        folds = [n for n in _folds_of_pairs(steps, states) if n in inside - unfinished]
        steps = [
            *steps,
            *_sums_of_products(steps, inside - unfinished),
            *(n for n in folds if n not in steps),
        ]
        inside |= _tamed_exponentials([node for node in order if node in inside])
    kept = (array(f"kept {n}", collapsed=step.collapsed) for n, step in enumerate(steps[carried:]))
    states, initial = [*states, *kept], [*initial, *[ZERO] * (len(steps) - carried)]
    edge = [n for n in topological(steps, lambda n: n not in inside) if n not in inside]
    namer = Namer(node.attr[0] for node in order if node.op == "param")
    leaves = {state: array(namer.numbered("state"), collapsed=state.collapsed) for state in states}
    operands, read = {}, dict(leaves)
    for node in (node for node in edge if node.varies == Varies.PER_ELEMENT):
        stored = apply("widen", node) if node.kind == "int" else as_float(node)
        leaf = array(namer.numbered("given"), stored.kind, node.collapsed)
        operands[leaf], read[node] = stored, ~equal(leaf, 0) if node.kind == "bool" else leaf
    closed = tuple(substitute(steps, read))
    loop = Recurrence(
        "scan",
        time.axes,
        NO_AXES,
        time.reverse,
        (*leaves.values(),),
        (*operands,),
        closed,
        is_linear,
        carried,
    )
    args = (*initial, *operands.values())
    return make("reduce", args, loop, varies=Varies.PER_ELEMENT, collapsed=NO_AXES)


def _tamed_exponentials(inside: Sequence[Node]) -> set[Node]:
    """Those that a step logs or divides by, and what it makes of them. They may be out of range
    where the step is not, so the stabiliser must see them together."""

    def is_steep(node: Node) -> bool:
        return node.op in ("exp", "sigmoid") and node.varies == Varies.PER_ELEMENT

    def region(root: Node) -> list[Node]:
        return topological([root], lambda n: is_steep(n) or n.op == "reduce" or n.kind != "float")

    found: set[Node] = set()
    for node in inside:
        if node.op in ("div", "log", "log1p") and any(map(is_steep, region(node.args[-1]))):
            found |= dependents(region(node), is_steep)
    return found


def _sums_of_products(steps: Sequence[Node], inside: Collection[Node]) -> list[Node]:
    """Each product, with the operands and other products that are at once added to it.

    Backward then reads one array where it would read each term.
    """
    order = [node for node in topological(steps) if node in inside]
    uses = Counter([*steps, *(arg for node in order for arg in node.args)])
    found: dict[Node, None] = {}
    for node in order:
        terms = [arg for arg in node.args if arg in inside]
        is_sum = node.op in ("add", "sub") and all(
            term in found and uses[term] == 1 and term.collapsed == node.collapsed for term in terms
        )
        if is_sum and terms and node not in steps:
            found = dict.fromkeys([*(other for other in found if other not in terms), node])
        elif _is_product(node):
            found[node] = None
    return list(found)


def tangents(
    scan: Node, tangent_of: Callable[[Node], Node], push_forward: Callable[..., list[Node]]
) -> list[Node]:
    """Those of its parts."""
    loop, given = scan.attr, list(map(tangent_of, scan.args))
    if all(tangent is ZERO for tangent in given):
        return [ZERO] * len(loop.states)
    initial, moves = given[: len(loop.states)], given[len(loop.states) :]
    moving = {leaf: move for leaf, move in zip(loop.inputs, moves, strict=True) if move is not ZERO}
    carried, seeds = _stand_ins(loop, "carried"), _stand_ins(loop, "seed", list(moving))
    leaves = dict(zip((*loop.states, *moving), (*carried, *seeds), strict=True))
    outer = _at_every_step(scan) | dict(zip(seeds, moving.values(), strict=True))
    steps = substitute(released(push_forward(loop.steps, leaves)), outer)
    time = Time(loop.axes, loop.reverse)
    count = loop.carried
    return parts_of(recurrence(carried[:count], steps, initial[:count], time, is_linear=True))


def cotangents(
    scan: Node, seeds: Sequence[Node], pull_back: Callable[..., Sequence[Any]]
) -> Iterator[tuple[Node, Node, Axes]]:
    """From those of its parts to each operand's, as in `opgen.derive.reductions`.

    The recurrence that runs the other way carries the cotangent of the state before each step.
    """
    loop, outer, count = scan.attr, _at_every_step(scan), scan.attr.carried
    states, time = loop.states[:count], Time(loop.axes, not loop.reverse)
    totals, carried = _stand_ins(loop, "total"), _stand_ins(loop, "carried", states)
    seeded = [n for n, seed in enumerate(seeds) if n < count or seed is not ZERO]
    steps, leaves = [loop.steps[n] for n in seeded], [*states, *loop.inputs]
    found = pull_back(steps, [totals[n] for n in seeded], leaves)
    terms = released([term for term, _ in found])

    def given(later: Sequence[Node]) -> Mapping[Node, Node]:
        sums = map(add, seeds, [*later, *[ZERO] * (len(seeds) - count)])
        return {**outer, **dict(zip(totals, sums, strict=True))}

    summed = [
        reduce("sum", term, state.collapsed, over)
        for state, term, (_, over) in zip(states, terms, found, strict=False)
    ]
    kept = _worth_keeping(terms[count:], totals, loop.axes) if has_products(scan) else []
    steps, zeros = substitute([*summed, *kept], given(carried)), [ZERO] * count
    parts = parts_of(recurrence(carried, steps, zeros, time, is_linear=True))
    for initial, part in zip(scan.args, parts[:count], strict=False):
        first = at_end(part, ZERO, time, part.collapsed)
        yield initial, first, first.collapsed
    known = given([_step_before(part, ZERO, time) for part in parts[:count]])
    terms = substitute(terms[count:], {**known, **dict(zip(kept, parts[count:], strict=True))})
    operands = scan.args[len(loop.states) :]
    for operand, term, (_, over) in zip(operands, terms, found[count:], strict=True):
        yield operand, term, over


def _worth_keeping(terms: Sequence[Node], totals: Sequence[Node], time: Axes) -> list[Node]:
    """The operands' cotangents at each step, and what products sum over time for the weights."""
    order = topological(terms)
    summed = [arg for n in order if _is_product(n) and time <= n.attr.axes for arg in n.args]
    moving = dependents(order, set(totals).__contains__)
    return [n for n in dict.fromkeys([*summed, *terms]) if n in moving and not time <= n.collapsed]


def _stand_ins(loop: Recurrence, role: str, leaves: Sequence[Node] | None = None) -> list[Node]:
    # No input can have these names, nor can those of a recurrence along another axis around this.
    prefix, leaves = f"{role} {ordered(loop.axes)}", loop.states if leaves is None else leaves
    return [array(f"{prefix} {leaf.attr.name}", collapsed=leaf.collapsed) for leaf in leaves]


def _at_every_step(scan: Node) -> dict[Node, Node]:
    """What each leaf of the steps stands for, and each value that they keep."""
    loop, time = scan.attr, Time(scan.attr.axes, scan.attr.reverse)
    before = map(_step_before, parts_of(scan), scan.args, [time] * len(loop.states))
    values = (*before, *scan.args[len(loop.states) :])
    if _has_steep_slopes(loop):
        values = tuple(as_variable(x) if x.args and x.kind == "float" else x for x in values)
    kept = list(zip(loop.steps, parts_of(scan), strict=True))[loop.carried :]
    return dict([*kept, *zip((*loop.states, *loop.inputs), values, strict=True)])


def _has_steep_slopes(loop: Recurrence) -> bool:
    """Whether they are worth a search as functions of the states and operands together."""
    is_small = len(loop.states) + len(loop.inputs) <= MOST_VARIABLES
    return is_small and not loop.is_linear and bool(_tamed_exponentials(topological(loop.steps)))


def _step_before(part: Node, initial: Node, time: Time) -> Node:
    return delay(part, initial, time, part.collapsed)
