"""Where differentiation starts afresh, so that its cost stays in step with the formula.

Inside an elementwise region each source has a slope of its own through the whole region. A fence
makes one source of many: the gradient is gathered there first, and shared by all below.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opgen.graph.custom import with_fences
from opgen.graph.node import Node, Varies
from opgen.graph.primitives import PRIMITIVES, is_transcendental
from opgen.graph.terms import PRODUCTS, Part
from opgen.graph.walk import arrays_in, dependents, topological

# More than the second derivative of any shipped op has.
_MOST_DEPTHS = 6
_DEPTHS_PER_LINK = 2
# The stabiliser's search takes minutes over more variables than this.
MOST_VARIABLES = 4
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_SUMS = ("add", "sub")


def chain_links(order: Sequence[Node]) -> list[Node]:
    """Values at which to cut long chains of reductions, such as the steps of an iteration.

    Each reads, elementwise, reductions of many depths. Those above it then read it alone.
    """
    return _links(order, _MOST_DEPTHS) and _links(order, _DEPTHS_PER_LINK)


def _links(order: Iterable[Node], most: int) -> list[Node]:
    links: list[Node] = []
    depths: dict[Node, frozenset[int]] = {}
    for node in order:
        depths[node] = read = frozenset().union(*(depths[arg] for arg in node.args))
        is_link = len(read) > most and node.op in PRIMITIVES and node.kind == "float"
        if is_link or node.op == "reduce":
            depths[node] = frozenset([max(read, default=0) + (not is_link)])
            links += [node] if is_link else []
    return links


def with_chains_cut(roots: Sequence[Node]) -> list[Node]:
    return with_fences(roots, set(chain_links(topological(roots))))


def with_fractions_exact(roots: Sequence[Node]) -> list[Node]:
    """In an interpolation, `s - floor(s)` and the index must see the same rounded `s`, so that
    counts as one variable."""
    order = topological(roots)
    loads = (node for node in order if node.op == "reduce" and node.attr.how == "load")
    indices = topological(index for node in loads for index in node.args[1:])
    rounded = {node.args[0] for node in indices if node.op in _ROUNDINGS}
    terms = {arg for node in order if node.op == "sub" for arg in node.args}
    return with_fences(roots, set(filter(_is_computed, rounded & terms)))


def with_sums_shared(roots: Sequence[Node]) -> list[Node]:
    """In a formula of many variables, a sum that feeds a nonlinearity counts as one variable.

    Such a sum adds a bare input, as a gate adds its bias, so no rewriting could restore what
    cancels in it. Each of its other terms counts as one variable too, and so does a score.
    """
    order = topological(roots)
    if score := _scores(order):
        return with_fences(roots, score)
    if not _has_many_variables(order):
        return list(roots)
    adds_input, fed, fences = set[Node](), set[Node](), set[Node]()
    for node in order:
        varying = [arg for arg in node.args if arg.varies == Varies.PER_ELEMENT]
        if node.op in _SUMS and (
            not adds_input.isdisjoint(varying)
            or (len(varying) == 2 and any(arg.op == "array" for arg in varying))
        ):
            adds_input.add(node)
    for node in reversed(order):
        if node in fed and node in adds_input:
            fences.add(node)
            inside = topological([node], lambda part: part not in adds_input)
            terms = [part for part in inside if part not in adds_input and _is_computed(part)]
            fences.update(terms)
            fed.update(terms)
        elif node.op in PRIMITIVES and (node in fed or _is_nonlinear(node)):
            fed.update(node.args)
    return with_fences(roots, fences)


def _scores(order: Sequence[Node]) -> list[Node]:
    """The score `(x - mean) / scale` under a formula's one `erf` or `erfc`, if it has one.

    Not if an exponential reads its inputs some other way, as the two may have to be merged. Nor if
    the scale multiplies it again, as the two slopes by the scale then cancel.
    """
    arguments = {node.args[0] for node in order if node.op in ("erf", "erfc")}
    if len(arguments) != 1:
        return []
    (score,) = arguments
    while len(parts := [a for a in score.args if a.varies == Varies.PER_ELEMENT]) == 1:
        if score.op not in ("neg", "mul", "div"):
            break
        (score,) = parts
    inputs = {leaf for leaf in arrays_in(score) if leaf.kind == "float"}
    powers = (node.args[0] for node in order if node.op == "exp" and node.args[0].args)
    is_shared = not inputs.isdisjoint(topological(powers, lambda node: node is score))
    tails = dependents(order, lambda node: node.op in ("erf", "erfc"))
    products = (PRODUCTS.parts(node, score.args) for node in tails if node.op in ("mul", "div"))
    is_shared |= score.op == "div" and any(Part(score.args[1]) in parts for parts in products)
    return [score] if _is_computed(score) and len(inputs) > 2 and not is_shared else []


def _is_computed(node: Node) -> bool:
    return node.op in PRIMITIVES and node.varies == Varies.PER_ELEMENT


def _is_nonlinear(node: Node) -> bool:
    is_algebraic = node.op == "pow" and node.args[1].op == "number"
    return is_transcendental(node, powers=True) and not is_algebraic


def _has_many_variables(order: Iterable[Node]) -> bool:
    variables: dict[Node, frozenset[Node]] = {}
    for node in order:
        if node.op == "array":
            variables[node] = frozenset([node] if node.kind == "float" else [])
        elif node.op == "reduce":
            variables[node] = frozenset()
        else:
            variables[node] = frozenset().union(*(variables[arg] for arg in node.args))
        if len(variables[node]) > MOST_VARIABLES:
            return True
    return False
