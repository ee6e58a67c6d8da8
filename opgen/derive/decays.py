"""Writes a running sum that a running product scales down and up again as the recurrence it solves.

`P * cumsum(v / P)` leaves the range as P decays, and its gradient cancels. With P's ratio r from
one step to the next, it is `h[t] = r[t] * h[t - 1] + v[t]`.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence

from opgen.derive.recurrences import accumulation_of, parts_of, recurrence
from opgen.derive.unseen import drawn, operands_of, where_it_holds
from opgen.graph.axes import Axes, covers
from opgen.graph.exact import value_at
from opgen.graph.indexing import Time
from opgen.graph.node import TRUE, ZERO, Node, apply, array
from opgen.graph.terms import PRODUCTS, SUMS, Part
from opgen.graph.walk import rewrite, topological

_TRIALS = 8


def with_decays_as_recurrences(roots: Sequence[Node]) -> list[Node]:
    """`roots` are framed."""
    has_sums = any(map(_is_running_sum, topological(roots)))
    return rewrite(roots, _as_recurrence) if has_sums else list(roots)


def _is_running_sum(node: Node) -> bool:
    return node.op == "reduce" and node.attr.how == "cumsum" and len(node.args) == 1


def _as_recurrence(node: Node) -> Node:
    factors = PRODUCTS.parts(node) if node.op in ("mul", "div") else []
    for decay, total in itertools.permutations(factors, 2):
        terms = [] if total.is_inverse else SUMS.parts(total.node)
        for term in terms:
            if (history := _history(decay, term.node)) is not None:
                found = [term._replace(node=history)]
                if len(terms) > 1:
                    found.append(Part(PRODUCTS.joined([Part(SUMS.without(terms, term)), decay])))
                factors[factors.index(total)] = Part(SUMS.joined(found))
                return PRODUCTS.without(factors, decay)
    return node


def _history(decay: Part, total: Node) -> Node | None:
    """Their product, if `total` is a running sum of terms over `decay`."""
    if not _is_running_sum(total) or (ratio := _ratio(decay, axes := total.attr.axes)) is None:
        return None
    factors = PRODUCTS.parts(total.args[0])
    for factor in factors:
        if _ratio(factor.inverse(), axes) is ratio:
            state = array("previous sum'", collapsed=total.collapsed)
            step = ratio * state + PRODUCTS.without(factors, factor)
            return parts_of(recurrence([state], [step], [ZERO], Time(axes, False)))[0]
    return None


def _is_never_positive(rate: Node) -> bool:
    """At some values of all that it reads, of both signs and many sizes."""
    operands, uniform = operands_of(rate), random.Random(0).uniform

    def holds(form: Node) -> bool:
        return not any(value_at(form, point) > 0 for point in points)

    points = [{x: drawn(x, uniform(-top, top)) for x in operands} for top in [1, 8, 64] * _TRIALS]
    return holds(rate) and where_it_holds(holds, rate, points) is TRUE


def _ratio(factor: Part, axes: Axes) -> Node | None:
    """To itself one step before, if it is a running product."""
    node, is_inverse = factor
    if node.op == "exp":
        (total, is_negated), *others = SUMS.parts(node.args[0])
        if others or not _is_running_sum(total) or total.attr.axes != axes:
            return None
        rate = SUMS.joined([Part(total.args[0], is_inverse != is_negated)])
        # As written, a sum of rates comes back from any height. A state would stay infinite.
        return apply("exp", rate) if _is_never_positive(rate) else None
    if node.op == "pow" and covers(node.args[0].collapsed, axes):
        (steps, is_negated), *others = SUMS.parts(node.args[1])
        is_along = not others and steps.op == "position" and steps.attr[0] == axes
        return PRODUCTS.joined([Part(node.args[0], is_inverse != is_negated)]) if is_along else None
    found = accumulation_of(node)
    if found is None or found.op != "mul" or found.time != Time(axes, False):
        return None
    return PRODUCTS.joined([Part(found.entry, is_inverse)])
