"""Traversal and rewriting. Nothing here recurses, so a graph may be of any depth."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from opgen.graph import indexing
from opgen.graph.axes import ALL_AXES, NO_AXES, Axes, common, covers, ordered, union
from opgen.graph.node import (
    FALSE,
    REDUCTIONS,
    RUNNING,
    TRUE,
    Node,
    Varies,
    apply,
    make,
    position,
    reduction,
    running,
    size,
)
from opgen.graph.products import STRUCTURAL, structural


def topological(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under `roots`, arguments first, in a deterministic order.

    A node for which `stop` is true is listed, but its arguments are not entered.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, entered = pending.pop()
        if entered:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if stop is None or not stop(node):
                pending.extend((arg, False) for arg in reversed(node.args))
    return order


def arrays_in(root: Node) -> list[Node]:
    return [node for node in topological([root]) if node.op == "array"]


def reduced_axes(root: Node) -> Axes:
    """The axes of the reductions that go into a value."""
    axes = NO_AXES
    for node in topological([root], stop=lambda node: node.op in ("custom", "size")):
        if node.op in (*REDUCTIONS, "reduce"):
            axes = union(axes, node.attr if node.op in REDUCTIONS else node.attr.axes)
    return axes


def result(value: Node, custom: Node, index: int, written: Node | None = None) -> Node:
    """See `opgen.graph.custom`. It varies as the arguments of `custom` do, unless reduced.

    `written` holds the axes that the value reduces, once it no longer shows them all.
    """
    fixed = functools.reduce(common, (given.collapsed for given in custom.args[::2]), ALL_AXES)
    if not covers(fixed, value.collapsed):
        fixed = union(fixed, reduced_axes(value) if written is None else written.attr)
    args = (value, custom) if written is None else (value, custom, written)
    collapsed = common(value.collapsed, fixed)
    return make("result", args, index, varies=Varies.PER_ELEMENT, collapsed=collapsed)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    args = tuple(args)
    if args == node.args:
        return node
    if node.op in REDUCTIONS:
        return reduction(node.op, args[0], node.attr, *args[1:])
    if node.op in STRUCTURAL:
        return structural(node.op, args)
    if node.op in RUNNING:
        return running(node.op, node.attr, *args)
    if node.op == "size":
        return size(args[0], node.attr)
    if node.op == "load":
        return indexing.load(args[0], dict(zip(ordered(node.attr), args[1:], strict=True)))
    if node.op == "spread":
        return indexing.shaped_like(*args) if args[1:] else indexing.spread(args[0], node.attr)
    if node.op == "scan":
        return indexing.scan(args, node.attr)
    if node.op == "part":
        return indexing.part(args[0], node.attr)
    if node.op == "reduce":
        return make(node.op, args, node.attr, varies=node.varies, collapsed=node.collapsed)
    if node.op == "result":
        return result(args[0], args[1], node.attr, *args[2:])
    if node.op in ("custom", "hold", "cotangent"):
        return make(node.op, args, node.attr)
    return apply(node.op, *args)


def with_axes(
    node: Node, args: Sequence[Node], along: Callable[[Axes], Axes], lacking: Callable[[Axes], Axes]
) -> Node:
    """`rebuild`, with other names for the axes that a written node acts `along` or is `lacking`."""
    match node.op:
        case op if op in REDUCTIONS:
            return reduction(op, args[0], along(node.attr), *args[1:])
        case op if op in RUNNING:
            return running(op, along(node.attr), *args)
        case "size":
            return size(args[0], along(node.attr))
        case "length":
            return indexing.length(along(node.attr))
        case "position":
            return position(along(node.attr[0]), lacking(node.attr[1]))
        case "load":
            axes = (next(iter(along(frozenset([axis])))) for axis in ordered(node.attr))
            return indexing.load(args[0], dict(zip(axes, args[1:], strict=True)))
        case "spread" if args[0] is args[-1]:
            return indexing.spread(args[0], lacking(node.attr))
        case "axes":
            return make("axes", attr=lacking(node.attr))
        case "previous":
            return indexing.previous(node.attr[0], lacking(node.attr[1]))
        case "scan":
            return indexing.scan(args, node.attr._replace(axes=along(node.attr.axes)))
        case "reduce":
            loop = node.attr._replace(axes=along(node.attr.axes), over=lacking(node.attr.over))
            collapsed = lacking(node.collapsed)
            return make("reduce", tuple(args), loop, varies=node.varies, collapsed=collapsed)
    return rebuild(node, args)


def rewritten(
    roots: Iterable[Node],
    rule: Callable[[Node], Node] = lambda node: node,
    replacements: Mapping[Node, Node] | None = None,
    stop: Callable[[Node], bool] | None = None,
) -> dict[Node, Node]:
    """Map each node to its new form, bottom up.

    `rule` sees a node whose arguments are already rewritten. Nodes in `replacements` are swapped
    whole, and those for which `stop` is true are kept whole.
    """
    fixed = replacements or {}
    new: dict[Node, Node] = {}

    def is_whole(node: Node) -> bool:
        return node in fixed or (stop is not None and stop(node))

    for node in topological(roots, is_whole):
        if is_whole(node):
            new[node] = fixed.get(node, node)
        else:
            new[node] = rule(rebuild(node, [new[arg] for arg in node.args]))
    return new


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    new = rewritten(roots, rule)
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new = rewritten(roots, replacements=replacements)
    return [new[root] for root in roots]


def dependents(order: Iterable[Node], is_source: Callable[[Node], bool]) -> set[Node]:
    """The nodes of a topological `order` that are a source or are computed from one."""
    found: set[Node] = set()
    for node in order:
        if is_source(node) or any(arg in found for arg in node.args):
            found.add(node)
    return found


def conditions_of_use(
    roots: Sequence[Node], stop: Callable[[Node], bool], is_usable: Callable[[Node], bool]
) -> dict[Node, Node]:
    """For each node, a condition outside which every `where` above it discards its value.

    Only conditions that are `is_usable` count, and a reduction uses its whole row.
    """
    used = dict.fromkeys(roots, TRUE)
    for node in reversed(topological(roots, stop)):
        if stop(node):
            continue
        own = TRUE if node.op in ("reduce", "load", "scan", *REDUCTIONS, *RUNNING) else used[node]
        conditions = [own] * len(node.args)
        if node.op == "load":
            conditions[1:] = [used[node]] * len(node.args[1:])
        if node.op == "where" and is_usable(node.args[0]):
            conditions[1:] = [own & node.args[0], own & ~node.args[0]]
        for arg, condition in zip(node.args, conditions, strict=True):
            used[arg] = _either(used.get(arg, FALSE), condition)
    return used


def _either(a: Node, b: Node) -> Node:
    """What both sides of a `where` use is used wherever it is."""
    (own, test), (other, opposite) = (x.args if x.op == "and" else (TRUE, x) for x in (a, b))
    return own if own is other and test is ~opposite else a | b


def any_of(conditions: Iterable[Node]) -> Node:
    return functools.reduce(operator.or_, dict.fromkeys(conditions), FALSE)


def conjuncts(conditions: Sequence[Node]) -> list[Node]:
    order = topological(conditions, lambda node: node.op != "and")
    return [node for node in order if node.op not in ("and", "true")]
