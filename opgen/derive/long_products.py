"""Goes through its terms' logarithms where a product is out of range, but its log or root is not.

A likelihood or a geometric mean of a few thousand ordinary terms leaves even float64's range.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from opgen.derive.loops import accumulate, reduce
from opgen.derive.recurrences import Accumulation, accumulation_of
from opgen.graph.axes import covers
from opgen.graph.node import INF, ONE, TRUE, Node, apply, is_whole, where
from opgen.graph.walk import rebuild, topological

# A product that keeps shrinking may come to rest among the subnormal numbers.
_LEAST = Fraction(1, 2**1000)
_MOST_FACTORS = 64
_ROOTS = {"sqrt": 2, "cbrt": 3}
_MONOMIAL = ("mul", "div", "neg", "abs", "pow", *_ROOTS)
_LOGS = {"log": ONE, "log2": apply("log", 2), "log10": apply("log", 10)}


def with_long_products_logged(roots: Sequence[Node]) -> list[Node]:
    """`roots` are framed, and in float64."""
    order, new = topological(roots), dict[Node, Node]()
    if not any(map(_is_long, order)):
        return list(roots)
    users = (node for node in order if node.op not in (*_MONOMIAL, *_LOGS))
    outermost = {*roots, *(arg for node in users for arg in node.args)}
    for node in order:
        new[node] = own = rebuild(node, [new[arg] for arg in node.args])
        if own.op in _LOGS and any(map(_is_long, _factors(own.args[0]))):
            new[node] = _logged(own, own.args[0])
        elif node in outermost and _may_come_back(own):
            new[node] = _logged(own, own)
    return [new[root] for root in roots]


def _running_product(node: Node) -> Accumulation | None:
    found = accumulation_of(node)
    return found if found and found.op == "mul" and not found.time.reverse else None


def _is_product(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how == "prod"


def _is_long(node: Node) -> bool:
    return _is_product(node) or _running_product(node) is not None


def _factors(monomial: Node) -> list[Node]:
    """With the operations that join them. A longer chain counts as having none."""
    found = topological([monomial], lambda node: node.op not in _MONOMIAL)
    return found if len(found) <= _MOST_FACTORS else []


def _may_come_back(monomial: Node) -> bool:
    """Whether it takes a root of a long product, or divides one by another."""

    def has_long(part: Node) -> bool:
        return any(map(_is_long, _factors(part)))

    def shrinks(node: Node) -> bool:
        if node.op == "div":
            return all(map(has_long, node.args))
        is_root = node.op in _ROOTS or (node.op == "pow" and not is_whole(node.args[1]))
        return is_root and has_long(node.args[0])

    return any(map(shrinks, _factors(monomial)))


def _logged(node: Node, monomial: Node) -> Node:
    """`node` is a logarithm of `monomial`, or else that itself."""
    in_range = TRUE
    for value in (monomial, *filter(_is_long, _factors(monomial))):
        in_range &= (abs(value) > _LEAST) & (abs(value) < INF)
    is_lost = ~in_range
    log, sign = _log_of_size(monomial, is_lost), apply("stop_gradient", _sign(monomial))
    if node is monomial:
        far = sign * apply("exp", log)
    else:
        far = rebuild(node, [sign]) + log / _LOGS[node.op]
    # Where a term is 0 or infinite, the product is right as it is.
    return where(apply("rarely", is_lost & (abs(log) < INF)), far, node)


def _log_of_size(root: Node, is_lost: Node) -> Node:
    logs: dict[Node, Node] = {}
    for node in _factors(root) or [root]:
        match node.op, [logs.get(arg) for arg in node.args]:
            case "mul" | "div", [Node() as a, Node() as b]:
                logs[node] = a + b if node.op == "mul" else a - b
            case "neg" | "abs" | "sqrt" | "cbrt", [Node() as a]:
                logs[node] = a / _ROOTS.get(node.op, 1)
            case "pow", [Node() as a, _]:
                logs[node] = apply("gate", node.args[1], a)
            case _:
                logs[node] = _log_of_factor(node, is_lost)
    return logs[root]


def _log_of_factor(node: Node, is_lost: Node) -> Node:
    if _is_product(node):
        terms = _log_of_size(node.args[0], is_lost)
        if covers(is_lost.collapsed, node.collapsed):
            # A loop skips a rare branch only if each entry has a test of its own.
            terms = where(apply("rarely", is_lost & ~(abs(node.args[0]) < 0)), terms, 0)
        return reduce("sum", terms, node.attr.axes, node.attr.over)
    if found := _running_product(node):
        terms, start = (_log_of_size(part, is_lost) for part in (found.entry, found.initial))
        return accumulate("cumsum", [terms], found.time.axes, node.collapsed) + start
    if node.op == "where":
        return where(node.args[0], *(apply("log", abs(branch)) for branch in node.args[1:]))
    return node.args[0] if node.op == "exp" else apply("log", abs(node))


def _sign(root: Node) -> Node:
    """NaN where it takes a root of a negative number."""
    signs: dict[Node, Node] = {}
    for node in _factors(root) or [root]:
        if node.op in _MONOMIAL and node.args[0] in signs:
            last = node.args[1:] if node.op == "pow" else map(signs.__getitem__, node.args[1:])
            signs[node] = rebuild(node, [signs[node.args[0]], *last])
        elif _is_product(node):
            # Its own is lost if one stretch of it overflows and another underflows.
            signs[node] = reduce("prod", _sign(node.args[0]), node.attr.axes, node.attr.over)
        else:
            signs[node] = ONE if node.op == "exp" else apply("copysign", 1, node)
    return signs[root]
