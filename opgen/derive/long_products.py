"""Goes through its terms' logarithms where a product is out of range, but its log or root is not.

A likelihood or a geometric mean of a few thousand ordinary terms leaves even float64's range.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from opgen.derive.loops import accumulate, reduce
from opgen.derive.recurrences import Accumulation, accumulation_of
from opgen.graph.axes import covers
from opgen.graph.node import INF, ONE, Node, apply, is_whole, where
from opgen.graph.terms import PRODUCTS, SUMS, Part
from opgen.graph.walk import rebuild, topological

# A product that keeps shrinking may come to rest among the subnormal numbers.
_LEAST = Fraction(1, 2**1000)
_ROOTS = {"sqrt": ONE / 2, "cbrt": ONE / 3}
_LOGS = {"log": ONE, "log2": apply("log", 2), "log10": apply("log", 10)}


def with_long_products_logged(roots: Sequence[Node]) -> list[Node]:
    """`roots` are framed, and in float64."""
    order, new = topological(roots), dict[Node, Node]()
    inner = {arg for n in order if _is_log_or_root(n) or n.op in ("mul", "div") for arg in n.args}
    for node in order:
        new[node] = own = rebuild(node, [new[arg] for arg in node.args])
        if _is_log_or_root(own) and _long_factors(own.args[0]):
            new[node] = _logged(own, own.args[0])
        elif node not in inner and len({x.is_inverse for x in _long_factors(own)}) == 2:
            new[node] = _logged(own, own)
    return [new[root] for root in roots]


def _is_log_or_root(node: Node) -> bool:
    return node.op in (*_LOGS, *_ROOTS) or (node.op == "pow" and not is_whole(node.args[1]))


def _is_product(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how == "prod"


def _running_product(node: Node) -> Accumulation | None:
    found = accumulation_of(node)
    return found if found and found.op == "mul" and not found.time.reverse else None


def _long_factors(product: Node) -> list[Part]:
    parts = PRODUCTS.parts(product)
    return [part for part in parts if _is_product(part.node) or _running_product(part.node)]


def _logged(node: Node, product: Node) -> Node:
    """`node` is a function of `product`, or else that itself."""
    in_range = (abs(product) > _LEAST) & (abs(product) < INF)
    for factor in _long_factors(product):
        in_range &= abs(factor.node) > _LEAST
    is_lost = apply("rarely", ~in_range)
    log, sign = _log_of_size(product, is_lost), apply("stop_gradient", _sign(product))
    if node is product:
        far = sign * apply("exp", log)
    elif node.op in _LOGS:
        far = rebuild(node, [sign]) + log / _LOGS[node.op]
    else:
        power = _ROOTS.get(node.op, node.args[-1])
        far = rebuild(node, [sign, *node.args[1:]]) * apply("exp", log * power)
    # Where a term is 0 or infinite, the product is right as it is.
    return where(apply("rarely", is_lost & (abs(log) < INF)), far, node)


def _log_of_size(product: Node, is_lost: Node) -> Node:
    def log_of(factor: Node) -> Node:
        if _is_product(factor):
            terms = _log_of_size(factor.args[0], is_lost)
            is_by_rows = covers(is_lost.collapsed, factor.collapsed)
            return reduce(
                "sum", where(is_lost, terms, 0) if is_by_rows else terms, *factor.attr[1:3]
            )
        if found := _running_product(factor):
            terms, start = (_log_of_size(x, is_lost) for x in (found.entry, found.initial))
            return accumulate("cumsum", [terms], found.time.axes, factor.collapsed) + start
        return factor.args[0] if factor.op == "exp" else apply("log", abs(factor))

    return SUMS.joined(Part(log_of(x), is_inverse) for x, is_inverse in PRODUCTS.parts(product))


def _sign(product: Node) -> Node:
    def sign_of(factor: Node) -> Node:
        if _is_product(factor):
            # It is NaN if one stretch of it overflows and another underflows.
            return reduce("prod", _sign(factor.args[0]), *factor.attr[1:3])
        return ONE if factor.op == "exp" else apply("copysign", 1, factor)

    return math.prod(map(sign_of, PRODUCTS.nodes(product)), start=ONE)
