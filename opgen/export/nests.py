"""Arranges a program as loop nests, each of which is one kernel.

A nest computes the folds that have one value for each of its rows. Any other is stored first, by a
nest of its own, and so is the table of a lookup. Lookups themselves are never stored.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opgen.backends.statements import replaced
from opgen.derive.loops import FOLDS, PRODUCTS, SCATTERS
from opgen.derive.recurrences import is_part, is_scan
from opgen.export import terms
from opgen.export.space import Space
from opgen.export.terms import ONE, ZERO, Axes, Buffer, Fold, converted, exactly, test
from opgen.graph import node as graph
from opgen.graph.axes import ordered
from opgen.graph.node import Node, Varies, make
from opgen.graph.walk import topological
from opgen.lower.programs import Lowered

_READS = ("entry", "guarded")


class Store(NamedTuple):
    entry: Node
    value: Node
    adds_if: Node | None = None
    """For a scatter: where the value is added to the entry."""
    keeps_larger: bool = False
    """Whether, instead of their sum, the entry becomes the larger of the two."""


class Nest(NamedTuple):
    """Each row, one for each point of `parallel`, is independent of the others."""

    parallel: Axes
    stores: Sequence[Store]
    serial: Axes = ()
    """The axes along which a row makes its stores in turn."""
    reverse: bool = False

    @property
    def roots(self) -> list[Node]:
        return [node for store in self.stores for node in store[:3] if node is not None]

    @property
    def folds(self) -> list[Node]:
        return [node for node in topological(self.roots) if node.op == "fold"]


class TimeLoop(NamedTuple):
    axis: int
    reverse: bool
    body: Sequence[Nest | TimeLoop]


def nests_in(body: Iterable[Nest | TimeLoop]) -> Iterator[Nest]:
    for part in body:
        yield from nests_in(part.body) if isinstance(part, TimeLoop) else [part]


def buffers_in(roots: Sequence[Node]) -> list[Buffer]:
    return list(dict.fromkeys(node.attr for node in topological(roots) if node.op in _READS))


class Arranger:
    def __init__(self, space: Space, given: Mapping[str, Buffer]) -> None:
        self._space, self._given = space, given
        self._body: list[Nest | TimeLoop] = []
        self._kept: dict[Node, Node] = {}
        """For each value that is in memory, its entry."""
        self._times: frozenset[int] = frozenset()
        """The axes of the recurrences whose step is being arranged."""
        self._free: dict[Node, frozenset[int]] = {}
        self._lets: dict[Node, str] = {}
        self._outputs: dict[Node, Buffer] = {}
        self.names: dict[Node, str] = {}
        """The spec's names for the nests' values."""

    def arrange(self, program: Lowered, outputs: Mapping[str, Buffer]) -> list[Nest | TimeLoop]:
        space, values = self._space, [o for o in program.outputs if o.name in outputs]
        self._lets = {node: name for name, node in program.lets}
        self._outputs = {o.term: outputs[o.name] for o in values if o.over == o.term.collapsed}
        found, stores = self._terms([value.term for value in values], {}), []
        for value, term in zip(values, found, strict=True):
            buffer = outputs[value.name]
            copies = [axis for axis in space.without(value.over) if axis not in buffer.axes]
            stores.append(Store(space.entry(buffer), self._fold("sum", term, copies)))
        self._add([store for store in stores if store.entry is not store.value])
        return _pruned(self._body, set(outputs.values()))

    def _terms(self, roots: Sequence[Node], leaves: Mapping[Node, Node]) -> list[Node]:
        new, states = dict(leaves), dict[Node, list[Node]]()
        for node in (node for node in topological(roots) if node not in new):
            if node.varies == Varies.NEVER:
                new[node] = node
            elif node.op == "array":
                new[node] = self._space.entry(self._given[node.attr.name])
            elif is_part(node):
                new[node] = states[node.args[0]][node.attr.number]
            elif is_scan(node):
                states[node] = self._scan(node, [new[arg] for arg in node.args])
            elif node.op == "reduce":
                new[node] = self._along_axes(node, [new[arg] for arg in node.args])
            else:
                new[node] = self._space.term(node, [new[arg] for arg in node.args])
            if node in self._lets and node in new and node.varies != Varies.NEVER:
                self.names[new[node]] = self._lets[node]
        return [new[root] for root in roots]

    def _axes(self, node: Node) -> frozenset[int]:
        return terms.free_axes(node, self._free) - self._times

    def _along_axes(self, node: Node, args: list[Node]) -> Node:
        space, (how, axes, over) = self._space, node.attr[:3]
        along = [axis for axis in space.resolve(axes) if axis in space.without(over)]
        first = converted(args[0], "float")
        if how in FOLDS:
            return self._fold(how, first, along)
        if how in PRODUCTS:
            factors = (self._at_hand(converted(arg, "float")) for arg in args)
            return self._fold("sum", PRODUCTS[how](*factors), along, is_product=True)
        if how in ("load", "padded"):
            at, inside = self._indexed(axes, args[1:])
            other = graph.NAN if how == "load" else graph.ZERO
            return space.guarded(self._table(first), at, inside, other)
        if how in SCATTERS:
            return self._scatter(node, first, args[1:])
        if how.endswith("_bits"):
            return terms.digits(args[0])[how]
        if how == "view":
            return self._view(first, *node.attr.renamed)
        axis, rest = space.one_axis(axes, over), [converted(arg, "float") for arg in args[1:]]
        if how in ("delay", "advance"):
            return self._before(self._table(first), axis, how == "advance", *rest)
        if how in ("last", "earliest"):
            length = space.lengths[axis]
            end = ZERO if how == "earliest" else exactly("sub", length, ONE)
            return space.guarded(self._table(first), {axis: end}, test("gt", length, ZERO), *rest)
        assert how in ("cumsum", "suffix_sum", "cummax"), how
        return self._running(how, axis, first, *rest)

    def _fold(self, how: str, term: Node, along: Iterable[int], is_product: bool = False) -> Node:
        if not (axes := tuple(axis for axis in along if axis not in self._times)):
            return term
        fold = Fold(how, axes, is_product)
        if term.op == "fold" and term.attr.how == how and set(axes).isdisjoint(term.attr.axes):
            fold, (term,) = term.attr._replace(axes=(*axes, *term.attr.axes)), term.args
        return make("fold", (term,), fold, varies=Varies.PER_ELEMENT)

    def _indexed(
        self, axes: frozenset[int | str | None], indices: Sequence[Node]
    ) -> tuple[dict[int, Node], Node]:
        """The index along each axis, and the condition that all are in range."""
        at, inside = {}, []
        for name, index in zip(ordered(axes), indices, strict=True):
            axis, whole = self._space.one_axis(frozenset([name])), terms.whole(index)
            at[axis] = converted(index, "int") if whole is None else whole
            tested = index if whole is None else whole
            inside += [test("ge", tested, ZERO), test("lt", tested, self._space.lengths[axis])]
        return at, terms.all_of(inside)

    def _before(self, buffer: Buffer, axis: int, reverse: bool, edge: Node) -> Node:
        """The entry one step earlier, or `edge` at the start."""
        space = self._space
        index = exactly("add" if reverse else "sub", space.indices[axis], ONE)
        inside = test("lt", index, space.lengths[axis]) if reverse else test("ge", index, ZERO)
        return space.guarded(buffer, {axis: index}, inside, converted(edge, buffer.kind))

    def _view(self, term: Node, source: Sequence[str], target: Sequence[str]) -> Node:
        space, table = self._space, self._table(term)
        old, new = (
            tuple(a for name in own for a in space.resolve([name])) for own in (source, target)
        )
        if [space.lengths[axis] for axis in old] == [space.lengths[axis] for axis in new]:
            return space.entry(table, {a: space.indices[b] for a, b in zip(old, new, strict=True)})
        at, rest = {}, space.offset(new)
        for axis in reversed(old):
            at[axis] = exactly("remainder", rest, space.lengths[axis])
            rest = exactly("div", rest, space.lengths[axis])
        return space.entry(table, at)

    def _running(self, how: str, axis: int, term: Node, level: Node | None = None) -> Node:
        space, reverse = self._space, how == "suffix_sum"
        axes = self._axes(term) | {axis} | (set() if level is None else self._axes(level))
        buffer = space.scratch(how, "wide", axes)
        start = -graph.INF if how == "cummax" else graph.ZERO
        so_far = self._before(buffer, axis, reverse, start)
        if level is not None:
            other = self._before(self._table(level), axis, reverse, level)
            gap = level - other if reverse else other - level
            weight = graph.apply("exp", graph.apply("minimum", gap, 0))
            so_far = make("mul", (so_far, converted(weight, "wide")), kind="wide")
        args = (so_far, converted(term, "wide"))
        value = make("maximum" if how == "cummax" else "add", args, kind="wide")
        self._add_serial([Store(space.entry(buffer), value)], axes - {axis}, [axis], reverse)
        return converted(space.entry(buffer), "float")

    def _scatter(self, node: Node, term: Node, indices: Sequence[Node]) -> Node:
        """One thread makes all the additions to an entry, so their order is fixed."""
        space, (at, inside) = self._space, self._indexed(node.attr.axes, indices)
        table = self._result(node, "scattered", set(space.without(node.attr.onto)) - self._times)
        is_max = node.attr.how == "scatter_max"
        self._add([Store(space.entry(table), -graph.INF if is_max else graph.ZERO)])
        parallel = set(table.axes).difference(at)
        serial = set(space.without(node.attr.over)) - parallel - self._times
        store = Store(space.entry(table, at), term, inside, is_max)
        self._add_serial([store], parallel, serial, False)
        return space.entry(table)

    def _scan(self, node: Node, args: Sequence[Node]) -> list[Node]:
        """Each state at every step."""
        space, loop, axis = self._space, node.attr, self._space.one_axis(node.attr.axes)
        parts = {part.attr.number: part for part in self._outputs if part.args == (node,)}
        buffers = [
            self._result(parts.get(n), "state", {axis, *space.without(s.collapsed)} - self._times)
            for n, s in enumerate(loop.states)
        ]
        leaves, widest = {}, max(len(buffer.axes) for buffer in buffers)
        self._store_folds(args)
        for state, buffer, start in zip(loop.states, buffers, args, strict=False):
            leaves[state] = self._before(buffer, axis, loop.reverse, start)
        for leaf, operand in zip(loop.inputs, args[len(buffers) :], strict=True):
            operand = converted(operand, leaf.kind)
            leaves[leaf] = self._at_hand(operand) if len(self._axes(operand)) < widest else operand

        outside = self._body, self._kept, self._times
        self._body, self._kept, self._times = [], dict(self._kept), self._times | {axis}
        entries = [space.entry(buffer) for buffer in buffers]
        self._add(list(map(Store, entries, self._terms(loop.steps, leaves))))
        step, (self._body, self._kept, self._times) = self._body, outside
        match step:
            case [Nest(serial=()) as only] if not only.folds:
                self._body.append(only._replace(serial=(axis,), reverse=loop.reverse))
            case _:
                self._body.append(TimeLoop(axis, loop.reverse, step))
        return entries

    def _result(self, node: Node | None, stem: str, axes: Iterable[int]) -> Buffer:
        """The output that is just `node`, if it can hold that unrounded. Or else a new array."""
        own = self._space.scratch(stem, "float", axes)
        output = self._outputs.get(node) if node is not None and not self._times else None
        fits = output and (output.c_type, set(output.axes)) == (own.c_type, set(own.axes))
        return output if output and fits else own

    def _at_hand(self, node: Node) -> Node:
        """A value that is read many times is stored, unless it is only moved or converted."""
        if node.varies == Varies.PER_ELEMENT and node.op not in (*_READS, "to_float", "widen"):
            self._table(node)
        return node

    def _table(self, node: Node) -> Buffer:
        """An array that holds a value at the loops' own indices."""
        space = self._space
        if node.op == "entry" and node is space.entry(node.attr):
            return node.attr
        if node not in self._kept:
            buffer = self._scratch(node)
            self._add([Store(space.entry(buffer), node)])
            self._kept[node] = space.entry(buffer)
        return self._kept[node].attr

    def _scratch(self, node: Node) -> Buffer:
        stem = node.attr.how if node.op == "fold" else "terms"
        return self._space.scratch(self.names.get(node, stem), node.kind, self._axes(node))

    def _folds(self, roots: Sequence[Node], within: frozenset[int] | None = None) -> list[Node]:
        """Those still to compute, innermost first. It looks inside those with the axes `within`."""

        def is_closed(node: Node) -> bool:
            return node in self._kept or (node.op == "fold" and self._axes(node) != within)

        order = topological(roots, is_closed)
        return [node for node in order if node.op == "fold" and node not in self._kept]

    def _store_folds(self, roots: Sequence[Node]) -> None:
        for fold in self._folds(roots):
            self._table(fold)

    def _rows(self, store: Store) -> frozenset[int]:
        own = self._axes(store.entry)
        found = [axes for fold in self._folds([store.value]) if (axes := self._axes(fold)) <= own]
        return max(found, key=len, default=None) or own

    def _add(self, stores: Sequence[Store]) -> None:
        """The widest come first, as the others are often sums of what those compute."""
        pending = sorted(stores, key=lambda store: -len(self._axes(store.entry)))
        while pending:
            rows = self._rows(pending[0])
            group = [store for store in pending if self._rows(store) == rows]
            pending = [store for store in pending if store not in group]
            values = [store.value for store in group]
            for fold in self._folds(values, rows):
                if self._axes(fold) != rows:
                    self._table(fold)
            # Every fold is stored, and `_pruned` drops those that no later nest reads.
            folds = [fold for fold in self._folds(values, rows) if fold not in values]
            kept = [Store(self._space.entry(self._scratch(fold)), fold) for fold in folds]
            self._append(Nest(tuple(sorted(rows)), [*group, *kept]))
            for entry, value, *_ in [*kept, *group]:
                is_exact = entry.attr.c_type == self._space.dialect.types[value.kind]
                if value.op == "fold" and is_exact and self._axes(entry) == rows:
                    self._kept.setdefault(value, entry)

    def _add_serial(
        self, stores: list[Store], parallel: Iterable[int], serial: Iterable[int], reverse: bool
    ) -> None:
        nest = Nest(tuple(sorted(parallel)), stores, tuple(sorted(serial)), reverse)
        self._store_folds(nest.roots)
        self._append(nest)

    def _append(self, nest: Nest) -> None:
        new = replaced(nest.roots, self._kept)
        self.names |= {
            new[n]: self.names[n] for n in new if n in self.names and n not in self._kept
        }
        stores = [
            Store(new[e], new[v], c if c is None else new[c], k) for e, v, c, k in nest.stores
        ]
        self._body.append(nest._replace(stores=stores))


def _pruned(body: Sequence[Nest | TimeLoop], outputs: set[Buffer]) -> list[Nest | TimeLoop]:
    reads: dict[Buffer, list[Buffer]] = {}
    for store in (store for nest in nests_in(body) for store in nest.stores):
        reads.setdefault(store.entry.attr, []).extend(buffers_in(Nest((), [store]).roots))
    live, unvisited = set(outputs), list(outputs)
    while unvisited:
        new = set(reads.get(unvisited.pop(), ())) - live
        live |= new
        unvisited += new

    def kept(parts: Sequence[Nest | TimeLoop]) -> Iterator[Nest | TimeLoop]:
        for part in parts:
            if isinstance(part, TimeLoop):
                if inner := list(kept(part.body)):
                    yield part._replace(body=inner)
            elif stores := [store for store in part.stores if store.entry.attr in live]:
                yield part._replace(stores=stores)

    return list(kept(body))
