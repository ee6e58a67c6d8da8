"""Stabilises a region piece by piece: each function of one or two values on its own.

A cell adds up many terms, each of which carries the rounding of a product or of earlier steps. No
rewriting can restore what cancels among those, and a search over so many variables takes minutes.
What overflows or cancels inside a gate, such as `1/(1 + exp(-a))`, is repaired as in any op.
"""

from __future__ import annotations

from collections.abc import Sequence

from opgen.graph import custom
from opgen.graph.node import REDUCTIONS, Node, Varies, array
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rebuild, substitute, topological
from opgen.stabilize import Choice, Context, Stabilizer

_MOST_SOURCES = 2
_COMBINING = frozenset(["add", "sub", "mul", "neg", "gate", "where", "maximum", "minimum"])
_EXPONENTIALS = frozenset(["exp", "exp2"])


def pieces_of(roots: Sequence[Node]) -> dict[Node, tuple[Node, ...]]:
    """The largest functions of few values, each with those values."""
    order = topological(roots)
    sources: dict[Node, tuple[Node, ...]] = {}
    for node in order:
        varying = [arg for arg in node.args if sources[arg]]
        found = tuple(dict.fromkeys(source for arg in varying for source in sources[arg]))
        adds_sources = node.op in ("add", "sub") and len(found) > 1
        adds_sources = adds_sources and any(sources[arg] == (arg,) for arg in varying)
        if node.varies != Varies.PER_ELEMENT:
            found = ()
        elif node.op not in PRIMITIVES or len(found) > _MOST_SOURCES or adds_sources:
            found = (node,)
        sources[node] = found
    pieces, reached = {}, set(roots)
    for node in reversed(order):
        if node not in reached or node.kind != "float" or node.op == "custom":
            continue
        own = sources[node]
        if own in ((), (node,)) or (len(own) > 1 and node.op in _COMBINING):
            reached.update(node.args)
        else:
            pieces[node] = own
            reached.update(own)
    return pieces


class PieceStabilizer(Stabilizer):
    def __init__(self, whole: Stabilizer) -> None:
        self._whole = whole

    def stabilize(self, unit: Node, context: Context) -> Choice:
        if unit.varies != Varies.PER_ELEMENT:
            return self._whole.stabilize(unit, context)
        pieces, new, choices = pieces_of([unit]), dict[Node, Node](), []
        for node in topological([unit]):
            if node not in pieces:
                # A condition keeps its written operands.
                kept = node.kind != "float"
                new[node] = node if kept else rebuild(node, [new[arg] for arg in node.args])
                continue
            leaves = {
                source: array(f"${index}", source.kind) if source.args else source
                for index, source in enumerate(pieces[node])
            }
            choice = self._whole.stabilize(substitute([node], leaves)[0], context)
            back = {leaf: new[source] for source, leaf in leaves.items()}
            new[node] = substitute([choice.node], back)[0]
            choices.append(choice)
        return Choice(
            new[unit],
            _listed([choice.note for choice in choices]),
            _listed([choice.warning for choice in choices]),
        )


def _listed(texts: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts))).replace("$0", "u").replace("$1", "v")


def fenced(outputs: Sequence[Node]) -> tuple[Node, ...]:
    """`outputs`, in which the derivative of each compound piece stays one factor: a piece."""
    order = topological(outputs)
    reduced = set(topological(arg for n in order if n.op in REDUCTIONS for arg in n.args))
    fences = set()
    for piece, sources in pieces_of(outputs).items():
        inner = [n for n in topological([piece], sources.__contains__) if n not in sources]
        curved = [n for n in inner if n.varies == Varies.PER_ELEMENT and n.op not in _COMBINING]
        # A reduction must see its exponentials, to shift them.
        shifted = any(node.op in _EXPONENTIALS and node in reduced for node in curved)
        if len(curved) > 1 and not shifted:
            fences |= {piece, *(s for s in sources if s.op in PRIMITIVES and s.kind == "float")}
    return tuple(custom.with_fences(outputs, fences))
