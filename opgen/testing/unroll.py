"""Writes a formula over small arrays on a tape, one entry for each element of each node.

Broadcasting is then only the sharing of a slot, so it needs no derivative rule.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
import numpy as np

from opgen.graph import indexing
from opgen.graph.axes import Axes
from opgen.graph.custom import depth_of
from opgen.graph.node import COMPARISONS, REDUCTIONS, Node
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import arrays_in, conditions_of_use, topological
from opgen.spec.declaration import Variant
from opgen.spec.indices import is_folded
from opgen.testing import equalities
from opgen.testing.frames import Array, Frame, Shape, Unaligned
from opgen.testing.tape import Slot, Tape

_LOGICAL: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "true": lambda: True,
    "false": lambda: False,
}
_ENTRYWISE = frozenset([*PRIMITIVES, "spread", "pick"])
_NOTHING = np.empty(())


class Call(NamedTuple):
    """One use of an op that declares its `backward`."""

    unroller: Unroller
    custom: Node
    results: dict[int, Array]
    """The slots of each output in use. Each adds a slot of zero, whose slope is the cotangent."""


class Unrolled(NamedTuple):
    """A whole call of an op."""

    inputs: list[Array]
    """The slots of those that get a gradient."""
    outputs: list[Array]
    calls: list[Call]
    in_domain: bool


Formula = Callable[[Tape, Mapping[str, Any], tuple[str, ...]], Unrolled]
"""From the values of the arrays, and the labels of those that get a gradient."""


@functools.lru_cache(maxsize=512)
def _order(roots: tuple[Node, ...], given: frozenset[Node]) -> list[Node]:
    return topological(roots, stop=lambda node: node.op in ("custom", "scan") or node in given)


@functools.lru_cache(maxsize=64)
def _unbound(roots: tuple[Node, ...]) -> dict[Node, frozenset[Node]]:
    """The states and cotangents that each node reads, and that only a node above it supplies."""
    found: dict[Node, frozenset[Node]] = {}
    for node in topological(roots):
        own = frozenset([node] if node.op in ("previous", "grad") else [])
        found[node] = own.union(*(found[arg] for arg in node.args))
        if node.op == "scan":
            found[node] -= set(indexing.pieces_of(node)[0])
        elif node.op == "custom":
            found[node] = frozenset(leaf for leaf in found[node] if leaf.op != "grad")
    return found


def range_conditions(variant: Variant) -> list[Node]:
    """What a call must meet for its subscripts to be accepted. No expected value rests on it."""
    roots = (*variant.outputs, *variant.updates.values())
    return [*_range_conditions(roots, (*variant.subscripts,)), *_folded_onto_entries(roots)]


@functools.lru_cache(maxsize=64)
def _folded_onto_entries(roots: tuple[Node, ...]) -> list[Node]:
    """Nothing can wrap, clamp or reflect onto an empty axis."""
    loads = (node for node in topological(roots) if node.op == "load")
    pairs = (pair for node in loads for pair in indexing.indices_of(node).items())
    lengths = ((indexing.length(frozenset([axis])), index) for axis, index in pairs)
    return [
        n > 0
        for n, index in lengths
        if is_folded(index, n) and (arrays_in(index) or n.attr <= index.collapsed)
    ]


@functools.lru_cache(maxsize=64)
def _range_conditions(roots: tuple[Node, ...], subscripts: tuple[Node, ...]) -> list[Node]:
    if not subscripts:
        return []
    # A call checks the subscripts of declared gradients too.
    rules = (n.args[1::2] for n in topological(roots) if n.op == "custom")
    roots += tuple(rule for own in rules for rule in own)
    unbound = _unbound(roots)
    used = conditions_of_use(roots, lambda node: node.op == "custom", lambda c: not unbound[c])
    return [
        ~used[node] | ((index >= 0) & (index < indexing.length(frozenset([axis]))))
        for node in subscripts
        for axis, index in (indexing.indices_of(node).items() if node in used else ())
        if not unbound[index]
    ]


class Unroller:
    """Maps nodes to arrays of the frame's rank: of truth values for a bool, or else of slots."""

    def __init__(
        self,
        tape: Tape,
        frame: Frame,
        values: Mapping[str, Any],
        moving: Sequence[str] = (),
        slots: Mapping[str, Array] | None = None,
    ) -> None:
        """`slots` are for the leaves that are on the tape already, as the state of a scan is."""
        self.tape, self.frame = tape, frame
        self.calls: list[Call] = []
        self._values, self._moving, self._slots = values, moving, slots or {}
        self._arrays: dict[Node, Array] = {}
        self._given: frozenset[Node] = frozenset()
        self._loose: dict[Node, Shape] = {}
        """The values that wait for a position's length, each with the shape of its arrays."""
        self._histories: dict[Node, list[Array]] = {}

    def unroll(self, *roots: Node) -> list[Array]:
        for node in _order(roots, self._given):
            if node in self._arrays or node.op in ("custom", "scan") or self._is_loose(node):
                continue
            self._place(node.args)
            self._arrays[node] = self._node(node)
        self._place(roots)
        return [self._arrays[root] for root in roots]

    def _is_loose(self, node: Node) -> bool:
        """With no frame, a position waits for a use in which the shape around it matters."""
        if not isinstance(self.frame, Unaligned):
            return False
        is_first = node.op in ("position", "length")
        if is_first or (node.op in _ENTRYWISE and any(arg in self._loose for arg in node.args)):
            shapes = (self._loose.get(x) or self._arrays.get(x, _NOTHING).shape for x in node.args)
            self._loose[node] = np.broadcast_shapes(*shapes)
        if node.op == "pick" and self._loose.get(node.args[0]) != ():
            self._loose.pop(node, None)
        return node in self._loose

    def _place(self, nodes: Sequence[Node]) -> None:
        for node in filter(self._loose.__contains__, nodes):
            assert isinstance(self.frame, Unaligned)
            inside = topological([node], lambda part: part not in self._loose)
            frame = Frame.of((), self._loose.pop(node), self.frame.axis_params)
            framed = Unroller(self.tape, frame, self._values)
            known = (part for part in inside if part in self._arrays)
            framed._arrays = {x: np.array(self._arrays[x], ndmin=frame.rank) for x in known}
            framed._given = frozenset(framed._arrays)
            self._arrays[node] = np.broadcast_to(framed.unroll(node)[0], frame.shape)

    def holds(self, conditions: Sequence[Node]) -> bool:
        return all(array.all() for array in self.unroll(*conditions))

    def formula(self, variant: Variant) -> Unrolled:
        """Each output fills the frame, but for the axes that it reduces or is said to lack."""
        inputs = self.unroll(*(variant.leaves[name] for name in self._moving))
        outputs = self.unroll(*variant.outputs)
        for i, node in enumerate(variant.outputs if self.frame.rank else ()):
            reduced = self.frame.reduced_by(node)
            whole = self.frame.without(node.collapsed) if variant.axes else self.frame.shape
            own = enumerate(zip(outputs[i].shape, whole, strict=True))
            outputs[i] = np.broadcast_to(
                outputs[i], [a if k in reduced else b for k, (a, b) in own]
            )
        in_domain = self._holds_apart([*variant.domain, *range_conditions(variant)])
        return Unrolled(inputs, outputs, self.calls, in_domain)

    def _holds_apart(self, domain: Sequence[Node]) -> bool:
        """On a tape of its own, since its branches are not the formula's."""
        values = dict(self._values)
        for name, slots in self._slots.items() if domain else ():
            numbers = np.frompyfunc(self.tape.values.__getitem__, 1, 1)
            values[name] = slots if slots.dtype == bool else numbers(slots)
        apart = Unroller(Tape(self.tape.bits), self.frame, values)
        return apart.holds(equalities.split(domain)[1])

    def leaf(self, name: str, kind: str) -> Array:
        if name in self._slots:
            return self._slots[name]
        numbers = np.array(self._values[name], ndmin=self.frame.rank)
        if kind == "bool":
            return numbers.astype(bool)
        if kind == "int":
            return self._map(lambda number: self.tape.constant(Fraction(int(number))), [numbers])
        op = "input" if name in self._moving else "scalar"
        return self._map(lambda number: self.tape.write(op, data=number), [numbers])

    def rules(self, call: Call, cotangents: Mapping[int, Array]) -> list[tuple[Slot, Slot, int]]:
        """(argument, its declared gradient, copies), given the slots of each cotangent."""
        stale: set[Node] = set()
        for node in topological(call.custom.args, lambda node: node.op == "custom"):
            if node.op == "grad":
                self._arrays[node] = cotangents.get(node.attr, self._scalar(self.tape.constant(0)))
                stale.add(node)
            elif node.op != "custom" and stale.intersection(node.args):
                self._arrays.pop(node, None)
                self._histories.pop(node, None)
                stale.add(node)
        arrays = self.unroll(*call.custom.args)
        found: list[tuple[Slot, Slot, int]] = []
        for pair in zip(arrays[::2], arrays[1::2], strict=True):
            argument, rule = np.broadcast_arrays(*pair)
            columns = (argument, rule, self.frame.counts(rule.shape))
            found += zip(*(column.ravel().tolist() for column in columns), strict=True)
        return found

    def _node(self, node: Node) -> Array:
        tape, op = self.tape, node.op
        if op in ("array", "param"):
            return self.leaf(node.attr[0], node.kind)
        if op in ("number", "axes"):
            return self._scalar(tape.constant(node.attr if op == "number" else 0))
        if op == "result":
            return self._result(node)
        if op == "position":
            return self._position(node)
        if op == "part":
            return self._history(node.args[0])[node.attr]
        args = [self._arrays[arg] for arg in node.args]
        if op in ("size", "length"):
            shape = args[0].shape if args else self.frame.shape
            axes = self.frame.resolve(node.attr, len(shape))
            return self._scalar(tape.constant(int(self.frame.counts(shape, axes).sum())))
        if op == "spread" and args[1:]:
            return args[0][
                tuple(map(slice, ((1,) * args[0].ndim + args[1].shape)[-args[0].ndim :]))
            ]
        if op == "spread":
            return self._spread(args[0], node.attr)
        if op == "matmul":
            return self._product(*args)
        if op == "transpose":
            return args[0].T
        if op == "reshape":
            return args[0].reshape([_whole(tape.values[extent.item()]) for extent in args[1:]])
        if op == "cumsum":
            return self._cumsum(node, *args)
        if op in ("pick", "load"):
            return self._gather(node, *args)
        if op in REDUCTIONS:
            return self._reduce(node, *args)
        if op == "hold":
            return self._map(
                lambda a: tape.write(op, (a,), node.attr) if tape.varies[a] else a, args
            )
        if op == "where":
            return np.where(*args)
        if op in _LOGICAL:
            return self._map(_LOGICAL[op], args, bool)
        if op in COMPARISONS:
            whole = any(arg.kind == "int" for arg in node.args)
            return self._map(functools.partial(tape.compare, op, whole=whole), args, bool)
        if op in ("to_float", "widen"):
            is_flag = node.args[0].kind == "bool"
            return np.where(args[0], tape.constant(1), tape.constant(0)) if is_flag else args[0]
        return self._map(functools.partial(tape.apply, op), args)

    def _scalar(self, slot: Slot) -> Array:
        return np.full((1,) * self.frame.rank, slot)

    def _map(self, function: Callable[..., Any], args: Sequence[Array], kind: type = int) -> Array:
        if not args:
            return self._scalar(function())
        if any(arg.shape != args[0].shape for arg in args):
            args = np.broadcast_arrays(*args)
        columns = [arg.ravel().tolist() for arg in args]
        return np.array(list(map(function, *columns)), kind).reshape(args[0].shape)

    def _position(self, node: Node) -> Array:
        shape = self.frame.without(node.attr[1])
        places = np.indices(shape)[self.frame.one_of(node.attr[0], shape)]
        return self._map(lambda index: self.tape.constant(index), [places])

    def _spread(self, array: Array, lacking: Axes) -> Array:
        return np.broadcast_to(array, np.broadcast_shapes(array.shape, self.frame.without(lacking)))

    def _history(self, scan: Node) -> list[Array]:
        """Each state at all steps. A step is written like any formula, on one slab of the frame."""
        if scan in self._histories:
            return self._histories[scan]
        leaves, formulas, initial = indexing.pieces_of(scan)
        unbound, time = _unbound((scan,)), scan.attr.axes

        def is_outside(node: Node) -> bool:
            return node.op not in ("custom", "scan") and unbound[node] <= unbound[scan]

        outside = list(filter(is_outside, topological(formulas, is_outside)))
        arrays = dict(zip(outside, self.unroll(*outside), strict=True))
        histories = [np.empty(self.frame.without(leaf.collapsed), int) for leaf in leaves]
        axis, states = self.frame.one_of(time, histories[0].shape), self.unroll(*initial)
        slab = replace(self.frame, shape=self.frame.without(time))
        for now in range(self.frame.shape[axis])[:: -1 if scan.attr.reverse else 1]:
            step = Unroller(self.tape, slab, self._values)
            step._arrays = {n: a.take([now], axis, mode="clip") for n, a in arrays.items()}
            for leaf, state in zip(leaves, states, strict=True):
                step._arrays[leaf] = step._spread(state, leaf.collapsed)
            step.calls, step._given = self.calls, frozenset(step._arrays)
            states = step.unroll(*formulas)
            for history, state in zip(histories, states, strict=True):
                history.swapaxes(0, axis)[now] = state.swapaxes(0, axis)[0]
        self._histories[scan] = histories
        return histories

    def _result(self, node: Node) -> Array:
        tape, custom = self.tape, node.args[1]
        self.unroll(*custom.args[::2])
        # A cotangent has the shape of all the call's arguments, where the output does not reduce.
        shape = np.broadcast_shapes(*(self._arrays[arg].shape for arg in custom.args[::2]))
        value = self._arrays[node.args[0]]
        reduced = self.frame.reduced_by(node.args[0], len(shape))
        reduced = self.frame.resolve(node.args[2].attr) if node.args[2:] else reduced
        kept = tuple(1 if axis in reduced else extent for axis, extent in enumerate(shape))
        value = np.broadcast_to(value, np.broadcast_shapes(value.shape, kept))
        slots = self._map(
            lambda a: tape.write("result", (a, tape.write("input", data=0)), depth_of(custom)),
            [value],
        )
        # Calls whose rules are the same share a `custom`.
        alike = (c for c in self.calls if c.custom is custom and c.unroller is self)
        free = [c for c in alike if node.attr not in c.results]
        if not free:
            self.calls.append(Call(self, custom, {}))
        (free[0] if free else self.calls[-1]).results[node.attr] = slots
        return slots

    def _reduce(self, node: Node, operand: Array) -> Array:
        axes = self.frame.resolve(node.attr, operand.ndim)
        counts = self.frame.counts(operand.shape, axes).ravel().tolist()
        shape = [1 if axis in axes else extent for axis, extent in enumerate(operand.shape)]
        last = range(operand.ndim - len(axes), operand.ndim)
        rows = np.moveaxis(operand, axes, last).reshape(math.prod(shape), len(counts))
        slots = [self._row(node.op, row, counts) for row in rows.tolist()]
        return np.array(slots, int).reshape(shape)

    def _product(self, a: Array, b: Array) -> Array:
        shape = (np.zeros(a.shape) @ np.zeros(b.shape)).shape
        left = np.atleast_2d(a)[..., None, :]
        right = (b if b.ndim > 1 else b[:, None]).swapaxes(-1, -2)[..., None, :, :]
        terms = self._map(functools.partial(self.tape.apply, "mul"), [left, right])
        rows = terms.reshape(math.prod(shape), a.shape[-1]).tolist()
        return np.array([self.tape.linear(row, [1] * len(row)) for row in rows], int).reshape(shape)

    def _cumsum(self, node: Node, operand: Array) -> Array:
        axis = self.frame.one_of(node.attr, operand.shape)
        sums = np.empty_like(operand)
        for place in np.ndindex(operand.shape):
            row: Any = (*place[:axis], slice(place[axis] + 1), *place[axis + 1 :])
            sums[place] = self.tape.linear(operand[row].tolist(), [1] * (place[axis] + 1))
        return sums

    def _row(self, op: str, slots: list[Slot], counts: list[int]) -> Slot:
        tape = self.tape
        if op in ("max", "min"):
            return tape.extreme(op, slots, counts)
        if op != "prod":
            return tape.linear(slots, counts, sum(counts) if op == "mean" else 1)
        product = tape.constant(1)
        for slot, count in zip(slots, counts, strict=True):
            factor = slot if count == 1 else tape.write("pow", (slot, tape.constant(count)))
            product = tape.write("mul", (product, factor))
        return product

    def _gather(self, node: Node, table: Array, *indices: Array) -> Array:
        """A `pick` or a `load` shares the table's slots. Off its ends it finds NaN."""
        table = np.array(table, ndmin=indices[0].ndim)
        places: list[Array] = list(np.indices(table.shape, sparse=True))
        missed = np.zeros((), bool)
        for name, index in zip(indexing.indices_of(node), indices, strict=True):
            axis = self.frame.one_of(frozenset([name]), table.shape)
            extent = (table if node.op == "pick" else self.frame).shape[axis]
            numbers = self._map(lambda slot: float(self.tape.values[slot]), [index], float)
            entries = self.frame.entries_at(axis, extent, numbers)
            places[axis], missed = entries.clip(0, table.shape[axis] - 1), missed | (entries < 0)
        if not table.size:
            return np.full(np.broadcast(missed, *places).shape, self.tape.constant(math.nan))
        found = table[tuple(places)]
        return np.where(missed, self.tape.constant(math.nan), found) if missed.any() else found


def _whole(extent: Any) -> int:
    if not mpmath.isint(extent):
        raise ValueError(f"an extent of {extent} is not whole")
    return int(extent)
