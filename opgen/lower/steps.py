"""Orders a program's work as steps: fused kernels, and operations on whole arrays between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from opgen.derive import Value
from opgen.derive.fences import chain_links
from opgen.derive.functions import Like
from opgen.derive.loops import is_array_step
from opgen.derive.recurrences import is_part, is_scan, parts_of
from opgen.graph.node import Node, Varies, array, make
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import rewritten, topological
from opgen.lower.fusion import Fused, fuse
from opgen.lower.narrow import narrow_values
from opgen.lower.programs import Lowered
from opgen.lower.scatters import with_scatters_joined
from opgen.names import Namer

_EXACT_FLOAT32 = 2**24
_LOOKUPS = ("load", "padded", "scatter")


class ArrayWork(NamedTuple):
    node: Node
    """One of the program's own, with this work's loop."""
    reads: tuple[Node, ...]
    """Arrays, or positions."""
    results: tuple[str, ...]


class Steps(NamedTuple):
    steps: list[Fused | ArrayWork]
    scratch: list[Value]
    """The arrays that pass from one step to another."""


def steps_of(lowered: Lowered, namer: Namer) -> Steps:
    order = topological(terms := [output.term for output in lowered.outputs])
    if any(map(is_scan, order)):
        return _Waves(lowered, namer).steps()
    joined = zip(lowered.outputs, with_scatters_joined(terms), strict=True)
    outputs = tuple(output._replace(term=term) for output, term in joined)
    steps, scratch = _Waves(lowered._replace(outputs=outputs), namer).steps()
    by_loop = {node.attr: node for node in order if is_array_step(node)}
    return Steps(
        [s if isinstance(s, Fused) else s._replace(node=by_loop[s.node.attr]) for s in steps],
        scratch,
    )


class _Waves:
    """A node's wave counts the array steps and links of chains that lie below it, one upon another.

    Each wave makes its array steps, and then the kernels for all that needs no later wave. A link
    is stored, or every kernel would compute the chain from its start.
    """

    def __init__(self, lowered: Lowered, namer: Namer) -> None:
        self._lowered, self._namer = lowered, namer
        self._found = Steps([], [])
        self._stored: dict[Node, Node] = {}
        roots = [output.term for output in lowered.outputs]
        self._order = topological(roots)
        self._uses = Counter([*roots, *(arg for node in self._order for arg in node.args)])
        self._of_positions = _of_positions(self._order)
        self._links = {*chain_links(self._order), *narrow_values(self._order, lowered.rows)}
        self._links.difference_update(topological(self._of_positions))
        self._wave: dict[Node, int] = {}
        for node in self._order:
            below = max((self._wave[arg] + (arg in self._links) for arg in node.args), default=0)
            self._wave[node] = below + (is_array_step(node) and not is_part(node))

    def steps(self) -> Steps:
        outputs = self._lowered.outputs
        direct = {o.term: o for o in outputs if self._uses[o.term] == 1 and is_array_step(o.term)}
        direct = {term: output for term, output in direct.items() if output.over == term.collapsed}
        fixed = [self._scratch(node, "terms") for node in self._of_positions]
        self._add_kernels(fixed)
        self._keep(fixed)
        handed_on = self._handed_on()
        shared = self._serving_as_scratch()
        direct |= {term: output for term, output in shared.items() if is_array_step(term)}
        for wave in range(max(self._wave.values(), default=0) + 1):
            for node in self._order:
                if self._wave[node] == wave and is_array_step(node) and not is_part(node):
                    made = parts_of(node) if is_scan(node) else [node]
                    results = [direct.get(n) or self._scratch(n, node.attr.how) for n in made]
                    reads = tuple(self._stored.get(arg, arg) for arg in node.args)
                    self._found.steps.append(ArrayWork(node, reads, tuple(r.name for r in results)))
                    self._keep(results)
            due = (node for node in handed_on if self._wave[node] == wave)
            kept = [shared.get(node) or self._scratch(node, "terms") for node in due]
            own = [o for o in outputs if self._wave[o.term] == wave]
            own = [o for o in own if o is not direct.get(o.term) and o not in kept]
            self._add_kernels([*own, *kept])
            self._keep(kept)
        return self._found

    def _serving_as_scratch(self) -> dict[Node, Value]:
        """The caches and states that an array step makes or reads. They need no second array."""
        touched = {n for node in self._order if is_array_step(node) for n in (node, *node.args)}
        return {
            term: output
            for output in self._lowered.outputs
            if (term := output.term) in touched and term.kind == "float" and term.args
            if output.like == Like("", term.collapsed) and output.over == term.collapsed
        }

    def _handed_on(self) -> list[Node]:
        """Links, the operands of array steps, and the reductions that a later wave reads."""
        operands = {arg for node in self._order if is_array_step(node) for arg in node.args}
        operands |= self._links
        last_read = {output.term: self._wave[output.term] for output in self._lowered.outputs}
        found = []
        for node in reversed(self._order):
            wave, read = self._wave[node], last_read.get(node, 0)
            is_stored = node in operands or (node.op == "reduce" and read > wave)
            if is_stored and not self._is_in_memory(node):
                found.append(node)
            if is_stored and node.varies == Varies.PER_ELEMENT or node.op == "reduce":
                read = wave - is_array_step(node)
            for arg in node.args:
                last_read[arg] = max(last_read.get(arg, 0), read)
        return found[::-1]

    def _is_in_memory(self, node: Node) -> bool:
        if node.op == "array":
            return node.attr.name not in self._lowered.draws
        return is_array_step(node) or node.op == "position" or node in self._stored

    def _scratch(self, node: Node, stem: str) -> Value:
        # A constant may be an index, which float32 would round.
        is_large = node.op == "number" and abs(node.attr) > _EXACT_FLOAT32
        term = make("widen", (node,), kind="wide") if is_large else node
        value = Value(self._namer.numbered(stem), term, node.collapsed, Like("", node.collapsed))
        self._found.scratch.append(value)
        return value

    def _keep(self, values: Sequence[Value]) -> None:
        for name, term, over, _ in values:
            node = term.args[0] if term.varies == Varies.NEVER and term.kind == "wide" else term
            self._stored[node] = array(name, term.kind, over)

    def _add_kernels(self, outputs: Sequence[Value]) -> None:
        stored = {n: leaf for n, leaf in self._stored.items() if n.varies == Varies.PER_ELEMENT}
        new = rewritten([output.term for output in outputs], replacements=stored)
        ready = [output._replace(term=new[output.term]) for output in outputs]
        self._found.steps.extend(fuse(ready, self._lowered.rows))


def _of_positions(order: Sequence[Node]) -> list[Node]:
    """The indices of lookups that read no array, and the conditions on one of them or one position.

    They come first, in kernels of their own, so that a call can work them out once.
    """
    lookups = [node for node in order if node.op == "reduce" and node.attr.how in _LOOKUPS]
    if not lookups or any(map(is_scan, order)):
        return []
    indices = [arg for n in lookups for k, arg in enumerate(n.args) if k % (1 + len(n.attr.axes))]
    sources: dict[Node, frozenset[Node]] = {}
    for node in order:
        if node.op == "position":
            sources[node] = frozenset([node])
        elif node.varies != Varies.PER_ELEMENT:
            sources[node] = frozenset()
        elif node.op in PRIMITIVES and all(arg in sources for arg in node.args):
            own = frozenset[Node]().union(*map(sources.__getitem__, node.args))
            sources[node] = frozenset([node]) if len(own) > 1 and node in indices else own
    found = [index for index in indices if sources.get(index)]
    wider = (node for node in order if node not in sources or len(sources[node]) > 1)
    read = (arg for node in wider for arg in node.args)
    found += [arg for arg in read if arg.kind == "bool" and len(sources.get(arg, ())) == 1]
    return [node for node in dict.fromkeys(found) if node.op != "position"]
