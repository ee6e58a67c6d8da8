"""The derivative of each reduction with respect to one entry of its row."""

from __future__ import annotations

from opgen.derive.frame import reduce
from opgen.derive.partials import Slope
from opgen.graph.node import ONE, ZERO, Node, as_float, equal, where


def entry_slope(node: Node, later_orders: int) -> Slope:
    """`later_orders` is how many more times the result will be differentiated."""
    how, axes, over = node.attr
    (term,) = node.args
    if how == "sum":
        return Slope(ONE)
    if how == "prod":
        return Slope(_product_of_others(node, later_orders))
    tied = equal(term, node)
    return Slope(1 / reduce("sum", as_float(tied), axes, over), tied)


def _product_of_others(node: Node, later_orders: int) -> Node:
    """Divides the entry out of the nonzero entries' product, and treats the zeros apart.

    The product of k zeros is 0, but its k-th derivative is not. Newton's identities give it from
    sums of powers, from which one entry can be subtracted.
    """
    _, axes, over = node.attr
    (term,) = node.args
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
