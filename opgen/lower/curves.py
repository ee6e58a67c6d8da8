"""Finds the curves of a graph: its functions of one value that a reduction went into.

The stabiliser's units stop at reductions. A curve such as `log(1 + exp(u))` can still overflow or
cancel whatever `u` is, so it is stabilised as if `u` were an input. What cancels between two such
values is left alone: each already carries the rounding of a sum. A curve of a norm may also read
inputs that are fixed along its row, such as a length scale, since its limit at 0 depends on them.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import mpmath

from opgen.derive.norms import is_squared_norm
from opgen.graph import custom
from opgen.graph.axes import covers
from opgen.graph.exact import value_at
from opgen.graph.node import ONE, ZERO, Node, Varies, array, is_whole, param
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.walk import dependents, substitute, topological
from opgen.stabilize import is_trivial
from opgen.stabilize.stabilizer import SPECIAL_FUNCTIONS, is_built_by_rule

FROM_FRAME = frozenset(["reduce", "count", "position", "first", "size", "pick", "length"])


def curves_of(roots: Sequence[Node], seeds: Collection[Node] = ()) -> dict[Node, Node]:
    """The largest curves, each with the value that it is a function of."""
    order = topological(roots)
    own = itertools.filterfalse(custom.is_variable, order)
    reduced = dependents(own, lambda node: node.op in FROM_FRAME)
    seeded = dependents(order, seeds.__contains__)
    norms = set(filter(is_squared_norm, map(_singular_at_zero, order)))
    variables: dict[Node, Node] = {}
    risky, rooted, fading = set[Node](), set[Node](), set[Node]()
    for node in (node for node in order if node.varies == Varies.PER_ELEMENT):
        found = {variables[arg] for arg in node.args if arg in variables}
        for norm in found & norms:
            found -= {x for x in found - reduced - seeded if covers(x.collapsed, norm.attr.axes)}
        if node.op in PRIMITIVES and node in reduced and node not in seeded and len(found) == 1:
            variables[node] = found.pop()
            if not rooted.isdisjoint(node.args) or _is_root_of(node, norms):
                rooted.add(node)
            # At the zero vector, their infinite slopes may cancel each other or meet a 0.
            has_tips = len(node.args) == 2 and rooted.issuperset(node.args)
            if not fading.isdisjoint(node.args) or (node.op == "div" and node.args[1] in reduced):
                fading.add(node)
            # Far out, two quotients differ only in their last digits.
            is_gap = node.op in ("add", "sub") and fading.issuperset(node.args)
            if has_tips or is_gap or _may_fail(node) or not risky.isdisjoint(node.args):
                risky.add(node)
        else:
            variables[node] = node
    curves, reached = {}, set(roots)
    # A condition that tests a curve reads its form, which need not be searched a second time.
    values = set(topological(roots, lambda node: node.kind == "bool"))
    tests = dependents(order, (risky & values).__contains__) - values
    for node in (node for node in reversed(order) if node in reached):
        is_curve = node in risky and node not in tests and node.kind == "float" and node.op != "abs"
        if is_curve and not _is_one_step(node, variables[node]):
            curves[node] = variables[node]
            reached.add(variables[node])
        else:
            reached.update(node.args)
    return curves


def _singular_at_zero(node: Node) -> Node:
    """The operand that it divides by or takes a root or a logarithm of, or else ZERO."""
    is_root = node.op == "pow" and not (is_whole(node.args[1]) and node.args[1].attr > 0)
    return node.args[node.op == "div"] if is_root or node.op in ("sqrt", "log", "div") else ZERO


def _is_root_of(node: Node, norms: Collection[Node]) -> bool:
    return node.op == "sqrt" and node.args[0] in norms


def _may_fail(node: Node) -> bool:
    """Other algebra, such as a norm's, stays as written, so that it can be moved out of loops."""
    if node.op == "pow" and node.args[1].op == "number":
        return False
    if node.op == "sub":
        return any(arg.op in ("sqrt", "pow") and _is_offset(arg.args[0], node) for arg in node.args)
    return is_transcendental(node, powers=True)


def _is_offset(base: Node, difference: Node) -> bool:
    """Whether a root or power of `base` may be near the other term, as in `1 - (1 - u)**3`."""
    is_root = any(arg.op == "sqrt" for arg in difference.args)
    return base.op in ("add", "sub") and (is_root or ONE in difference.args)


def _is_one_step(curve: Node, variable: Node) -> bool:
    return is_trivial(substitute([curve], stand_ins(curve, variable))[0])


def stand_ins(curve: Node, variable: Node) -> dict[Node, Node]:
    """Leaves that make a curve into a unit: for its variable, and for the lengths of axes."""
    counts = (n for n in topological([curve], lambda n: n is variable) if n.op == "count")
    leaves = {count: param(f"size {index}", "int") for index, count in enumerate(counts)}
    # No input can have these names, so none lends them its domain.
    return leaves | {variable: array("u'", variable.kind)}


def _with_variables_for_rules(roots: Sequence[Node]) -> Sequence[Node]:
    """Forms that are built by rule cost no search, so they may read any number of reductions."""
    special = dependents(topological(roots), lambda node: node.op in SPECIAL_FUNCTIONS)
    if not special:
        return roots
    curves, variables = curves_of(roots), dict[Node, Node]()
    inside = set(topological(curves, {*curves.values()}.__contains__))
    for node in (node for node in special - inside if node.op in ("log", "div", "sub", "add")):
        region = topological([node], lambda part: part.op not in PRIMITIVES)
        own = {part: array(f"u{n}'") for n, part in enumerate(region) if part.op == "reduce"}
        if own and is_built_by_rule(*substitute([node], own)):
            variables |= {part: custom.as_variable(part) for part in own}
    return substitute(roots, variables) if variables else roots


def _with_variables_in_quotients(roots: Sequence[Node]) -> Sequence[Node]:
    """A quotient such as `(exp(a * sum(x)) - 1) / a` has a limit only as a whole."""
    variables = dict[Node, Node]()
    for node in (node for node in topological(roots) if node.op == "div"):
        region = topological([node], lambda part: part.op not in PRIMITIVES)
        summed = dependents(region, lambda part: part.op == "reduce")
        given = dependents(region, lambda part: part.op == "array" and part.kind == "float")
        is_rooted = any(part.op == "sqrt" for part in summed)
        if node in summed & given and not is_rooted and _is_ever_void(node):
            own = {arg for part in region if part in given for arg in part.args} & (summed - given)
            variables |= {part: custom.as_variable(part) for part in own if part.kind == "float"}
    return substitute(roots, variables) if variables else roots


def _is_ever_void(quotient: Node) -> bool:
    """Whether it is 0/0 wherever one operand is 0. At a norm's zero it is a curve already."""
    regions = [topological([side], lambda n: n.op not in PRIMITIVES) for side in quotient.args]
    above, below = ([n for n in own if n.op not in (*PRIMITIVES, "number")] for own in regions)
    point = {n: n.kind == "bool" or mpmath.sqrt(k) for k, n in enumerate([*above, *below], 2)}
    return any(map(is_transcendental, itertools.chain(*regions))) and any(
        all(value_at(side, point | {operand: mpmath.mpf(0)}) == 0 for side in quotient.args)
        for operand in below
        if operand in above and operand.op in ("array", "reduce") and operand.kind == "float"
        if not is_squared_norm(operand)
    )


def fenced(roots: Sequence[Node]) -> list[Node]:
    """`roots`, in which the derivative of each curve is a factor by itself, and so a curve too."""
    roots = _with_variables_for_rules(_with_variables_in_quotients(roots))
    variables = curves_of(roots).values()
    fences = {node for node in variables if node.op in PRIMITIVES and node.kind == "float"}
    return custom.with_fences(roots, fences)
