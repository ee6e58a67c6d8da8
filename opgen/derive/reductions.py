"""The derivatives of the `reduce` nodes: their tangents, and their operands' cotangents."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from opgen.derive import loops
from opgen.derive.loops import FOLDS, PRODUCTS, TRANSPOSED, reduce
from opgen.graph.axes import Axes, union
from opgen.graph.custom import as_variable
from opgen.graph.indexing import Time
from opgen.graph.node import ONE, ZERO, Node, as_float, equal, where
from opgen.graph.partials import Slope, add
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rebuild

_DELAYS, _ENDS = ("delay", "advance"), ("last", "earliest")


def tangent(node: Node, tangent_of: Callable[[Node], Node], later_orders: int) -> Node:
    """`later_orders` is how many more times the result will be differentiated."""
    how, axes, over = node.attr[:3]
    if how in PRODUCTS:
        a, b = node.args
        pairs = [(tangent_of(a), b), (tangent_of(b), a)]
        return add(*(loops.contract("gated_dot", *pair, axes, over) for pair in pairs))
    if how in _DELAYS + _ENDS:
        inner, edge = map(tangent_of, node.args)
        return inner if inner is edge is ZERO else rebuild(node, [inner, edge])
    if how == "cummax" or (inner := tangent_of(node.args[0])) is ZERO:
        return ZERO
    if how in FOLDS:
        return reduce("sum", _entry_slope(node, later_orders).times(inner), axes, over)
    if how == "scatter_max":
        term = _entry_slope(node, later_orders).times(inner)
        return loops.scatter(term, node.args[1:], *node.attr[1:])
    return rebuild(node, [inner, *node.args[1:]])


def cotangents(
    node: Node, seed: Node, later_orders: int, *, steep: bool
) -> Iterator[tuple[Node, Node, Axes]]:
    """Each operand, with its cotangent at each point of the frame less some axes."""
    how, axes, over = node.attr[:3]
    first, *others = node.args
    if how in FOLDS:
        yield first, _entry_slope(node, later_orders).times(seed, steep=steep), over
    elif how in PRODUCTS:
        guarded = "steep_dot" if steep else "gated_dot"
        for own, other in (node.args, node.args[::-1]):
            lacking = union(own.collapsed, over)
            yield own, loops.contract(guarded, seed, other, lacking, over), lacking
    elif how in _DELAYS:
        yield first, loops.delay(seed, ZERO, Time(axes, how == "delay"), over), over
        edge = loops.at_end(seed, ZERO, Time(axes, how == "delay"), over)
        yield others[0], edge, edge.collapsed
    elif how in _ENDS:
        yield first, loops.at_start(seed, Time(axes, how == "last"), over), over
        yield others[0], where(equal(loops.count(axes), 0), seed, 0), node.collapsed
    elif how == "view":
        source, target = node.attr.renamed
        yield first, loops.view(seed, target, source, node.collapsed), over
    elif how == "load":
        onto = first.collapsed - axes
        yield first, loops.scatter(seed, others, axes, over, onto), onto
    elif how == "scatter":
        yield (
            first,
            where(loops.on_axes(others, axes), loops.load(seed, others, axes, over), 0),
            over,
        )
    elif how == "scatter_max":
        own = loops.load(seed, others, axes, over)
        yield first, _entry_slope(node, later_orders).times(own, steep=steep), over
    else:
        yield first, loops.accumulate(TRANSPOSED[how], [seed, *others], axes, over), over


def _entry_slope(node: Node, later_orders: int) -> Slope:
    how, axes, over = node.attr[:3]
    term, *indices = node.args
    if how == "scatter_max":
        tied = equal(term, loops.load(node, indices, axes, over))
        ties = loops.scatter(as_float(tied), indices, *node.attr[1:])
        return Slope(1 / loops.load(ties, indices, axes, over), tied)
    if how == "sum":
        return Slope(ONE)
    if how == "prod":
        return Slope(product_of_others(node, later_orders))
    tied = equal(term, node)
    return Slope(1 / reduce("sum", as_float(tied), axes, over), tied)


def product_of_others(node: Node, later_orders: int) -> Node:
    """Divides the entry out of the nonzero entries' product, and treats the zeros apart.

    The product of k zeros is 0, but its k-th derivative is not. Newton's identities give it from
    sums of powers, from which one entry can be subtracted.
    """
    _, axes, over = node.attr
    # Behind a fence, the value that is tested is the stabilised one that is multiplied.
    term = as_variable(node.args[0]) if node.args[0].op in PRIMITIVES else node.args[0]
    apart = equal(term, 0)
    if later_orders:
        # Dividing out the smallest entry would make its second derivative cancel.
        least = equal(abs(term), reduce("min", abs(term), axes, over))
        apart |= least & equal(reduce("sum", as_float(least), axes, over), 1)
    divisor = where(apart, 1, term)

    def sum_of_others_apart(power: int) -> Node:
        own = where(apart, term**power if power else 1, 0)
        return reduce("sum", own, axes, over) - own

    sums = [sum_of_others_apart(power) for power in range(later_orders + 1)]
    products = [ONE]
    for k in range(1, later_orders + 1):
        terms = ((-1) ** (i - 1) * products[k - i] * sums[i] for i in range(1, k + 1))
        products.append(sum(terms, ZERO) / k)
    rest, result = reduce("prod", divisor, axes, over) / divisor, ZERO
    for k, product in enumerate(products):
        result = where(equal(sums[0], k), rest * product, result)
    return result
