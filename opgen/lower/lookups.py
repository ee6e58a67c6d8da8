"""Hands the stabiliser the functions of a few looked-up entries, such as a stencil's neighbours.

Unlike a sum, an entry is exact, so `(x[i] - x[i + 1]) / log(x[i] / x[i + 1])` can be repaired as a
function of two inputs. Plain arithmetic stays as written, and a function of one value is a curve.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.derive.fences import MOST_VARIABLES
from opgen.derive.frame import is_picked_in_passing
from opgen.derive.lookups import EXPONENTIALS, MAGNIFYING
from opgen.graph.custom import as_variable
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.terms import SUMS
from opgen.graph.walk import arrays_in, dependents, rebuild, topological
from opgen.lower.curves import curves_of

_MOST_NODES = 24


def with_lookups_as_variables(roots: Sequence[Node]) -> Sequence[Node]:
    """`roots` are framed."""
    order = topological(roots)
    lookups = set(filter(_is_lookup, order))
    if not lookups or not (risky := _risky(roots, order, lookups)):
        return roots
    new, with_variables = dict[Node, Node](), dict[Node, Node]()
    for node in order:
        own = with_variables if node in risky else new
        new[node] = rebuild(node, [own[arg] for arg in node.args])
        if node.op in PRIMITIVES and node not in lookups:
            with_variables[node] = rebuild(node, [with_variables[arg] for arg in node.args])
        else:
            with_variables[node] = as_variable(new[node]) if node in lookups else new[node]
    return [new[root] for root in roots]


def _is_lookup(node: Node) -> bool:
    """Not one of sums, which have been rounded."""
    return _looks_up(node) and all(_looks_up(n) for n in topological(node.args) if n.op == "reduce")


def _looks_up(node: Node) -> bool:
    if node.op == "where":
        # An input's `outside`.
        inside, entry, outside = node.args
        is_by_place = all(part.kind != "float" for part in arrays_in(inside))
        return outside.varies != Varies.PER_ELEMENT and _looks_up(entry) and is_by_place
    return node.op == "reduce" and (node.attr.how == "load" or is_picked_in_passing(node))


def _risky(roots: Sequence[Node], order: Sequence[Node], lookups: set[Node]) -> set[Node]:
    """The functions of a few lookups and inputs in which something may overflow or cancel."""
    operands: dict[Node, frozenset[Node]] = {}
    few = []
    for node in order:
        if node.op not in PRIMITIVES or node in lookups:
            operands[node] = frozenset([node] if node.varies == Varies.PER_ELEMENT else [])
            continue
        operands[node] = own = frozenset().union(*map(operands.__getitem__, node.args))
        are_exact = all(part.op == "array" for part in own - lookups)
        if node.kind == "float" and len(own) <= MOST_VARIABLES and are_exact and own & lookups:
            few.append(node)
    curves = curves_of(roots)
    variables = set(curves.values())
    inside = set(topological(curves, variables.__contains__)) - variables
    steep = dependents(order, lambda n: n.op in EXPONENTIALS and n.varies == Varies.PER_ELEMENT)
    risky: set[Node] = set()
    for node in few:
        region = topological([node], operands[node].__contains__)
        if len(region) > _MOST_NODES:
            continue
        # A rational function of more takes a long search, to little gain.
        is_plain = len(operands[node]) > 2 and not any(map(_is_irrational, region))
        is_new = node not in inside and len(operands[node]) > 1 and not is_plain
        goes_on = any(arg in risky and operands[arg] == operands[node] for arg in node.args)
        if goes_on or (is_new and _may_fail(node, steep)):
            risky.add(node)
    return risky


def _is_irrational(node: Node) -> bool:
    return node.op == "sqrt" or is_transcendental(node)


def _may_fail(node: Node, steep: Collection[Node]) -> bool:
    if node.op == "mul":
        return all(arg.op == "exp" for arg in node.args)
    if node.op in ("sub", "logaddexp"):
        return all(arg.op in EXPONENTIALS for arg in node.args)
    last = node.args[-1]
    is_singular = node.op in (*MAGNIFYING, "sqrt") and last.varies == Varies.PER_ELEMENT
    return is_singular and (last in steep or not _has_floor(last))


def _has_floor(node: Node) -> bool:
    """Whether its author has added an `eps`."""
    while node.op in ("pow", "sqrt"):
        node = node.args[0]
    terms = node.args if node.op == "maximum" else SUMS.nodes(node)
    return any(term.varies != Varies.PER_ELEMENT for term in terms)
