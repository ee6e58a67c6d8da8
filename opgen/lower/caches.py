"""Chooses what backward reads from the forward pass instead of computing it again."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opgen.derive import Value
from opgen.derive.fences import chain_links
from opgen.derive.loops import FOLDS, PRODUCTS
from opgen.derive.recurrences import is_costly, is_part, is_scan, parts_of
from opgen.graph.node import ONE, Node, Varies, array
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import substitute, topological
from opgen.lower.hoist import is_moderate
from opgen.lower.pairs import Sizes

# Reading one more array from memory, in the units of `Primitive.cost`.
_READ_COST = 25


def row_statistics(forward: Sequence[Node], backward: Sequence[Node], sizes: Sizes) -> list[Node]:
    """The forward reductions that backward reads. Keeping one costs a value per row."""
    found = [node for node in topological(forward) if node.op == "reduce"]
    # A costly loop keeps its states, and products that feed it. Others are quicker to run again.
    loops = [scan for scan in found if is_scan(scan) and is_costly(scan)]
    known = {n for n in found if not (is_scan(n) or is_part(n)) and sizes.is_worth_keeping(n)}
    if chain_links(topological(forward)):
        # With these kept, nothing would cut the chain, and each kernel would run it from its start.
        known = {node for node in known if node.attr.how not in FOLDS}
    known.update(part for scan in loops for part in parts_of(scan))
    known.update(n for n in topological(loops) if n.op == "reduce" and n.attr.how in PRODUCTS)
    return [node for node in topological(backward, known.__contains__) if node in known]


def repeats_products(forward: Sequence[Node], gradients: Sequence[Value], sizes: Sizes) -> bool:
    """Whether backward would compute products again, for gradients small enough to keep."""
    terms = [gradient.term for gradient in gradients]
    kept = set(row_statistics(forward, terms, sizes))
    repeated = set(topological(terms, kept.__contains__)).intersection(topological(forward)) - kept
    has_product = any(node.op == "reduce" and node.attr.how in PRODUCTS for node in repeated)
    return has_product and not any(map(sizes.is_of_pairs, terms))


def reuse_outputs(outputs: Sequence[Value], backward: list[Node]) -> tuple[list[Value], list[Node]]:
    """The outputs that make backward cheaper, and backward reading them."""
    forward = topological(output.term for output in outputs)
    statistics = {node: node for node in forward if node.op == "reduce"}
    chosen: list[Value] = []
    known, best = statistics, backward
    for output in outputs:
        # An output fills the frame, so it cannot stand for a term that lacks some of its axes.
        if output.over or output.term.collapsed:
            continue
        if any(node.op == "first" for node in topological([output.term])):
            continue
        forms = known | _recoverable(output.term, array(output.name))
        trial = substitute(backward, forms)
        if _cost(trial, statistics) < _cost(best, statistics):
            chosen, known, best = [*chosen, output], forms, trial
    return chosen, best


def _recoverable(term: Node, saved: Node) -> dict[Node, Node]:
    """A saved output has the very bits of its formula. One that is a share of its row's sum of
    exponentials also gives back the exponential."""
    found = {term: saved}
    if term.op == "mul":
        for part, factor in (term.args, term.args[::-1]):
            total = factor.args[1] if factor.op == "div" and factor.args[0] is ONE else None
            if total is not None and total.op == "reduce" and total.args[0] is part:
                found |= {part: saved * total} if is_moderate(total) else {}
    return found


def _cost(roots: Sequence[Node], statistics: Collection[Node]) -> float:
    """Roughly, the instructions and memory reads per element."""
    return sum(
        PRIMITIVES[node.op].cost if node.op in PRIMITIVES else _READ_COST
        for node in topological(roots, statistics.__contains__)
        if node.varies == Varies.PER_ELEMENT and node.op != "reduce"
    )
