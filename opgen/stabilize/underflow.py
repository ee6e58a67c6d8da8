"""A last resort for ratios and logarithms in which several exponentials leave the range at once.

Each such corner would need a form of its own, and the search finds only the likeliest. One form
with every exponent carried apart serves them all, but costs too much to run at each entry.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from opgen.graph.node import INF, ONE, ZERO, Node, Varies, apply, equal, number, where
from opgen.graph.walk import dependents, topological
from opgen.stabilize.audit import Audit, far_out
from opgen.stabilize.measure import Bench, ulps
from opgen.stabilize.model import FORMATS, Model
from opgen.stabilize.sampling import extremes
from opgen.stabilize.scaled import Scaled, applied, is_normal, is_steep, values_of
from opgen.stabilize.truth import is_decision

_MOST_JUDGED = 48
_MOST_CANCELLED = 16
# Of the inputs. A huge exponent can absorb the others that it is added to.
_BOUNDS = (INF, number(2**16))
_ONCE = Fraction(1)


def with_last_resort(form: Node, bench: Bench) -> tuple[Node, Bench]:
    """The form, backed up if it is far off in such a corner, and the points that show it."""
    unit, bits = bench.unit, bench.bits
    order = values_of(unit)
    steep = dependents(order, _has_exponent)
    divisors = [n.args[-1] for n in order if n.op in ("div", "log") and n.args[-1] in steep]
    if bench.order == 2 or len(bench.points) < 2 or not divisors:
        return form, bench
    resort, holds = _exponents_apart(unit, steep)
    far_off = 2.0 ** (FORMATS[bits].digits // 2)
    corners = far_out(bench.reference.problem, list(bench.points), bits)
    model = Model(corners.points, bits, bench.expand)
    found = model.value(resort)
    differ = np.flatnonzero(np.isfinite(found) & (ulps(model.value(form), found, bits) > far_off))
    if not len(differ):
        return form, bench
    judge = bench.joined(corners, differ[:: len(differ) // _MOST_JUDGED + 1])
    errors = judge.errors(form)
    audit = Audit(judge, extremes(bench.reference.problem, bits))
    best, most = form, 0
    for bound, is_lost in itertools.product(_BOUNDS, _signs_of_loss(form, divisors, bits)):
        within = (abs(leaf) < bound for leaf in bench.points if leaf.kind == "float")
        applies = functools.reduce(operator.and_, within, is_lost)
        backed = where(apply("rarely", applies), where(holds, resort, form), form)
        left = judge.errors(backed)
        mended = ((errors > far_off) & (left <= far_off))[len(bench.indices) :].sum()
        if mended > most and not (audit.loses_ground(backed, form) or len(audit.worse(backed))):
            best, most = backed, mended
    return (best, judge) if most else (form, bench)


def _signs_of_loss(form: Node, divisors: Sequence[Node], bits: int) -> list[Node]:
    """From the rarest on."""
    result, *others = (~is_normal(node, bits) for node in [form, *divisors])
    return [~(abs(form) < INF), result, functools.reduce(operator.or_, others, result)]


def _has_exponent(node: Node) -> bool:
    is_curve = node.op in ("sigmoid", "sigmoid_slope", "sinh", "cosh")
    return is_steep(node) or (is_curve and node.varies != Varies.NEVER)


def _exponents_apart(unit: Node, steep: set[Node]) -> tuple[Node, Node]:
    """The form, and the condition that it is a number and that none of its sums cancels."""
    scaled: dict[Node, Scaled] = {}
    holds = []
    for node in topological([unit], is_decision):
        if node.op == "sub" and node.args[0] is ONE and node.args[1].op == "sigmoid":
            scaled[node] = _sigmoid(-scaled[node.args[1].args[0]].whole())
        elif node in steep:
            scaled[node] = _scaled(node, [scaled[arg] for arg in node.args])
            if node.op in ("add", "sub") and scaled[node].exponent:
                least = apply("minimum", *(abs(scaled[arg].factor) for arg in node.args))
                holds.append(abs(scaled[node].factor) * _MOST_CANCELLED >= least)
        else:
            scaled[node] = Scaled(node, {})
    whole = scaled[unit].whole()
    return whole, functools.reduce(operator.and_, holds, equal(whole, whole))


def _sigmoid(x: Node) -> Scaled:
    return Scaled(apply("sigmoid", abs(x)), {apply("minimum", x, 0): _ONCE})


def _scaled(node: Node, parts: Sequence[Scaled]) -> Scaled:
    x = parts[0].whole()
    match node.op:
        case "sigmoid":
            return _sigmoid(x)
        case "sigmoid_slope":
            return applied(node * node, [_sigmoid(x), _sigmoid(-x)])
        case "cosh":
            return Scaled((1 + apply("exp", -2 * abs(x))) / 2, {abs(x): _ONCE})
        case "sinh":
            return Scaled(apply("copysign", apply("expm1", -2 * abs(x)), x) / 2, {abs(x): _ONCE})
        case "pow" if is_steep(node):
            return Scaled(ONE, {apply("gate", parts[1].whole(), parts[0].log()): _ONCE})
        case "add" | "sub" if any(part.exponent for part in parts):
            parts = [part._replace(exponent=part.exponent or {ZERO: _ONCE}) for part in parts]
    return applied(node, parts)
