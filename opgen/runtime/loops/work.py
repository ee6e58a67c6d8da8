"""Restates a program's steps as operations on the values of one time step."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opgen.runtime.arrays.rows import PRODUCTS
from opgen.runtime.planner import live_kernels, prune
from opgen.runtime.record import ArrayStep, Axes, Kernel, Program, Reduce, Rows, Stage
from opgen.runtime.scene import AxisSet, Scene

_ALONG_TIME = ("delay", "advance", "last", "earliest")
RUNNING_SUMS = ("cumsum", "suffix_sum")
_FEWEST_LANES = 8
_PAIRS_OF_ONE_THREAD = 2**16  # With more, threads do better to share each step of a chain.


class Unfit(Exception):
    """The loop cannot take this step."""


@dataclass(eq=False)
class Value:
    axes: AxisSet
    """Those of the frame along which it varies. Only time may have a length of 1."""
    type: str = "T"
    array: str = ""
    """The program's array in which it lies, if the loop is given it or must give it."""


class Scalar(NamedTuple):
    program: Program
    name: str


@dataclass(eq=False)
class BodyCall:
    """A kernel's scalar body. It has an operation for each of its results."""

    stage: Stage
    arguments: dict[str, Value | Scalar]
    results: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False)
class Operation:
    """
    | kind | gives | detail |
    | --- | --- | --- |
    | body | one result of a body | its `BodyCall` |
    | copy | its operand, or the sum of two | |
    | fold | a reduction within the step | sum, max, min or prod |
    | flip | its operand's lanes as lines, or its lines as lanes | |
    | shift | an array one step before, or else the edge | whether time runs backwards |
    | product | rows times a fixed matrix | its guard, and the axes that it sums |
    | outer | the product of two operands' rows, summed over time | its guard, the first's axes |
    | total | a running sum for each entry | the value that is the sum of those |
    | start, load, save, end | a state: at first, before and after a step, at last | its scan |
    """

    kind: Literal[
        "body",
        "copy",
        "fold",
        "flip",
        "shift",
        "product",
        "outer",
        "total",
        "start",
        "load",
        "save",
        "end",
    ]
    result: Value
    reads: tuple[Value, ...]
    detail: Any = None


class Roles(NamedTuple):
    """A step's value is a matrix of lines and lanes, for each index along the outer axes."""

    time: int
    outer: AxisSet
    lines: AxisSet
    lanes: AxisSet
    """A value has at most one of these."""
    has_products: bool
    turns: bool = False
    """Whether the arrays lie along time or a short axis, so that each stretch is copied to lie
    along the lanes."""

    @property
    def apart(self) -> AxisSet:
        """The axes that threads may always divide among them."""
        return self.lines if self.has_products else self.outer


def roles_of(leader: ArrayStep, scene: Scene, around: Sequence[str]) -> Roles:
    """For a scan or a running sum. `around` are arrays whose order in memory is worth following."""
    rows, shape = scene.rows_of(leader), scene.frame.shape
    time = scene.frame.one_axis(rows.axes)
    every = scene.loop((), time) - {time}
    if rows.step is not None and (roles := _roles_in_step(leader, rows.step, scene, time)):
        return roles
    own = sorted(
        every & frozenset().union(*(scene.axes_in_loop(name, time) for name in leader.stores))
    )
    timed = (scene.place(name) for name in around if time in scene.axes_in_loop(name, time))
    innermost = {a for p in timed for a in [a for a in p.axes if p.aligned[a] > 1][-1:]}
    # Lanes must lie side by side. Sums are cheaper across lines, so the longest axis gets them.
    turns = bool(own) and time in innermost and innermost.isdisjoint(own)
    inner = max((shape[axis] for axis in innermost.intersection(own)), default=_FEWEST_LANES)
    turns |= inner < _FEWEST_LANES and any(shape[axis] >= 4 * _FEWEST_LANES for axis in own)
    own.sort(key=lambda axis: (turns or axis in innermost) * shape[axis])
    return Roles(
        time, frozenset(own[:-2]), frozenset(own[-2:-1]), frozenset(own[-1:]), False, turns
    )


def _roles_in_step(scan: ArrayStep, step: Program, scene: Scene, time: int) -> Roles | None:
    """If it has products by fixed matrices, or work on pairs of states, those decide."""
    every = scene.loop((), time) - {time}
    operands = dict(list(zip(step.seeds, scan.reads, strict=True))[len(step.outputs) :])
    axes = {seed: scene.axes_in_loop(name, time) for seed, name in operands.items()}
    for dot in (s for s in step.steps if isinstance(s, ArrayStep) and s.how in PRODUCTS):
        for matrix in (axes[name] for name in dot.reads if time not in axes.get(name, {time})):
            lines = scene.loop((*dot.over, *dot.axes), time) - matrix - {time}
            return Roles(time, frozenset(), lines, every - lines, True)
    if (chain := _chain_of(step, operands, scene)) is None:
        return None
    others = every - chain[0] - chain[1]
    pairs, chains = (
        math.prod(scene.frame.shape[a] for a in own) for own in (every - others, others)
    )
    return Roles(time, others, *chain, False) if pairs <= _PAIRS_OF_ONE_THREAD * chains else None


def _chain_of(
    step: Program, operands: Mapping[str, str], scene: Scene
) -> tuple[AxisSet, AxisSet] | None:
    """The lines and lanes of a step over pairs of states, as of a hidden Markov model: the axis
    along which it reads or scatters a state, and the state's own."""
    lookups = (s for s in step.steps if isinstance(s, ArrayStep) and s.how in ("load", "scatter"))
    for lookup in lookups:
        index, lanes = operands.get(lookup.reads[-1]), frozenset(scene.frame.resolve(lookup.axes))
        if index is None or (index, *lanes) not in scene.renamings():
            continue
        lines = scene.axes(index)
        has_pairs = any(scene.axes(name) >= lines | lanes for name in operands.values())
        if lines and lines != lanes and has_pairs:
            return lines, lanes
    return None


class _State(NamedTuple):
    reverse: bool
    initial: Value
    axes: AxisSet
    memory: Value
    scan: Rows
    before: Value


class Work:
    """`add` takes steps in their order, and raises `Unfit` at one that the loop cannot run."""

    def __init__(self, scene: Scene, roles: Roles) -> None:
        self._scene, self._roles, self._time = scene, roles, roles.time
        self.operations: list[Operation] = []
        self.given: dict[str, Value] = {}
        self.stored: dict[str, Value] = {}
        self._states: dict[str, _State] = {}

    def add(self, step: Kernel | ArrayStep, stores: Collection[str]) -> None:
        found = self._step(self._scene.program, step, stores, self._read)
        for name in stores:
            self.stored[name] = self._summed(
                *found[name], self._scene.axes_in_loop(name, self._time)
            )

    def _read(self, name: str) -> Value | None:
        """None for a scalar."""
        scene = self._scene
        if name in scene.drawn:
            raise Unfit
        if name in scene.names and name not in self.stored and name not in self.given:
            self.given[name] = Value(scene.axes_in_loop(name, self._time), scene.type(name), name)
        return self.stored.get(name) or self.given.get(name)

    def _new(self, kind: Any, axes: AxisSet, reads: Any, detail: Any, type: str = "T") -> Value:
        self.operations.append(Operation(kind, Value(axes, type), tuple(reads), detail))
        return self.operations[-1].result

    def _checked(self, axes: AxisSet) -> AxisSet:
        time, outer, lines, lanes, *_ = roles = self._roles
        is_whole = axes >= roles.apart | {time} and axes <= outer | lines | lanes | {time}
        if not is_whole or len(axes & lanes) > 1:
            raise Unfit
        return axes

    def _step(
        self, program: Program, step: Any, stores: Collection[str], read: Callable[[str], Any]
    ) -> dict[str, tuple[Value, AxisSet]]:
        """Each result, with its axes as this step names them."""
        if isinstance(step, Kernel):
            return self._kernel(program, step, stores, read)
        rows, reads = self._scene.rows_of(step, program), list(map(read, step.reads))
        if step.how == "scan":
            # Scans may share a record, but its identity must tell their operations apart.
            return self._scan(step, rows._replace(), reads)
        loop, axes = self._scene.loop(rows.over, self._time), self._scene.frame.resolve(rows.axes)
        if step.how in PRODUCTS:
            is_inner = program is not self._scene.program
            named = [
                frozenset() if is_inner else self._scene.axes_in_loop(n, self._time)
                for n in step.reads
            ]
            guard, summed = PRODUCTS.index(step.how), loop.intersection(axes)
            value = self._product(guard, loop, summed, reads, named)
        elif step.how in _ALONG_TIME and axes == (self._time,) and self._time not in reads[1].axes:
            rows = rows._replace(reverse=step.how in ("advance", "earliest"))
            value = self._along_time(step, rows, self._checked(loop), *reads)
        elif step.how in RUNNING_SUMS and axes == (self._time,) and len(reads) == 1:
            rows = rows._replace(reverse=step.how == "suffix_sum")
            value = self._running_sum(rows, self._checked(loop), reads[0], *step.stores)
        elif step.how == "view" and self._roles.has_products:
            source, target = (self._scene.loop((), self._time) & self._all(a) for a in rows.renamed)
            if not source | target <= self._roles.lanes:
                raise Unfit
            renamed = self._checked(self._checked(loop) - source | target)
            return {step.stores[0]: (self._filled(reads[0], loop), renamed)}
        elif step.how in ("load", "scatter") and len(reads) == 2:
            return {step.stores[0]: self._along_another(step, rows, loop, *reads)}
        else:
            raise Unfit
        return {step.stores[0]: (value, value.axes)}

    def _along_another(
        self, step: ArrayStep, rows: Rows, loop: AxisSet, term: Value, index: Value
    ) -> tuple[Value, AxisSet]:
        """A lookup at the positions along an axis of the table's length, as in `h[t - 1, j]`, only
        renames the lanes, or makes lines of them. So does its transpose."""
        indexed = self._all(rows.axes)
        if (index.array, *indexed) not in self._scene.renamings() or not indexed.isdisjoint(loop):
            raise Unfit
        table = self._checked(self._checked(loop) - index.axes | indexed)
        if step.how == "scatter" and table != self._scene.loop(rows.onto, self._time):
            raise Unfit
        source, target = (table, loop) if step.how == "load" else (loop, table)
        _, _, lines, lanes, has_products, turns = self._roles
        if not has_products and not turns and (index.axes, indexed) == (lines, lanes):
            return self._new("flip", target, [self._filled(term, source)], None), target
        is_of_lanes = len(index.axes) == 1 and index.axes | indexed <= lanes
        if not (has_products and is_of_lanes and term.type == "T"):
            raise Unfit
        return self._filled(term, source), target

    def _along_time(
        self, step: ArrayStep, rows: Rows, loop: AxisSet, term: Value, edge: Value
    ) -> Value:
        """A state has these at hand, if they go its own way."""
        is_end, known = step.how in ("last", "earliest"), self._states.get(step.reads[0])
        if known and known[:3] == (rows.reverse, edge, loop):
            memory, rows, before = known[3:]
            return self._new("end", memory.axes, [memory], rows) if is_end else before
        if term.array and not is_end:
            return self._new("shift", loop, [term, edge], rows.reverse)
        memory = self._new("start", loop - {self._time}, [edge], rows)
        before = self._new("load", loop, [memory], rows)
        self.operations.append(Operation("save", memory, (term,), rows))
        return self._new("end", memory.axes, [memory], rows) if is_end else before

    def _running_sum(self, rows: Rows, loop: AxisSet, term: Value, name: str) -> Value:
        """As a state in double. In float64 it would lose its compensation."""
        if self._roles.has_products or self._scene.frame.compute.itemsize == 8:
            raise Unfit
        memory = self._new("start", loop - {self._time}, [], rows, "double")
        before = self._new("load", loop, [memory], rows, "double")
        total = self._new("copy", loop, [before, term], None, "double")
        self.operations.append(Operation("save", memory, (total,), rows))
        return self._new("copy", loop, [total], None, self._scene.type(name))

    def _all(self, axes: Axes) -> AxisSet:
        return frozenset(self._scene.frame.resolve(axes))

    def _filled(self, value: Value, axes: AxisSet) -> Value:
        """In the compute type, and with an entry for each of `axes`."""
        is_full = len(value.axes) == len(axes) and value.type == "T"
        return value if is_full else self._new("copy", axes, [value], None)

    def _kernel(
        self, program: Program, kernel: Kernel, stores: Collection[str], read: Callable[[str], Any]
    ) -> dict[str, tuple[Value, AxisSet]]:
        loop = self._checked(self._scene.loop(kernel.over, self._time))
        row = self._checked(loop - self._all(kernel.axes))
        (stages, live), own = prune(kernel, stores), dict[str, Value]()
        for stage in stages:
            if isinstance(stage, Reduce):
                term = own.get(stage.term) or read(stage.term)
                own[stage.result] = self._folded(stage.how, self._filled(term, loop), loop, row)
                continue
            if stage.outlined:
                raise Unfit
            wanted = {name: needs for name, needs in stage.writes.items() if name in live}
            names = dict.fromkeys(name for needs in wanted.values() for name in needs)
            call = BodyCall(stage, {n: own.get(n) or read(n) or Scalar(program, n) for n in names})
            types = stage.types
            for name, needs in wanted.items():
                reads = [v for n in needs if isinstance(v := call.arguments[n], Value)]
                kind = "T" if types[name] in ("T", "bool") else "double"
                value = self._new("body", row if stage.per_row else loop, reads, call, kind)
                own[name] = call.results[name] = value
        return {name: (own[name], own[name].axes) for name in stores}

    def _folded(self, how: str, term: Value, loop: AxisSet, kept: AxisSet) -> Value:
        return term if loop == kept else self._new("fold", kept, [term], how, "double")

    def _summed(self, value: Value, axes: AxisSet, kept: AxisSet) -> Value:
        """To the shape of the array that stores it, but for axes that tasks divide among them.

        Those are summed once the loop has ended.
        """
        if self._time not in axes:
            if axes != kept:
                raise Unfit
            return value
        if self._time in kept:
            return self._folded("sum", value, axes, self._checked(kept | self._roles.outer))
        for group in (self._roles.outer, self._roles.lines):
            if group & kept and not group <= kept:
                if self._roles.has_products:
                    raise Unfit
                kept |= group
        self._new("total", axes - {self._time}, [value], total := Value(kept), "double")
        return total

    def _product(
        self, guard: int, loop: AxisSet, summed: AxisSet, reads: list[Value], named: list[AxisSet]
    ) -> Value:
        """`named` are the operands' axes. A view has other names for those of its value."""
        time, _, lines, lanes, has_products, _ = self._roles
        if not has_products:
            raise Unfit
        if summed == lines | {time}:
            if not all(len(self._checked(axes) - summed) <= 1 for axes in named):
                raise Unfit
            if named[0] & named[1] != summed or named[0] | named[1] != loop:
                raise Unfit
            return self._new(
                "outer", loop - summed, map(self._filled, reads, named), (guard, named[0])
            )
        left, matrix = reads if guard or time in reads[0].axes else reads[::-1]
        columns = self._checked(loop - summed) & lanes
        is_fixed = matrix.array and matrix.type == "T" and matrix.axes == summed | columns
        if not is_fixed or not summed <= lanes or len(summed) > 1:
            raise Unfit
        operands = [self._filled(left, self._checked(loop - columns)), matrix]
        return self._new("product", loop - summed, operands, (guard, summed))

    def _scan(self, scan: ArrayStep, rows: Rows, reads: list[Value]) -> dict[str, Any]:
        step, time = rows.step, self._time
        if step is None or self._scene.frame.resolve(rows.axes) != (time,):
            raise Unfit
        known, states = dict(zip(step.seeds, reads, strict=True)), []
        for seed, initial, store in zip(step.seeds, reads, scan.stores, strict=False):
            axes = self._checked(self._scene.loop(tuple(step.like[seed]), time))
            if time in initial.axes and not initial.array:
                raise Unfit
            states.append(self._new("start", axes - {time}, [initial], rows))
            known[seed] = self._new("load", axes, states[-1:], rows)
            self._states[store] = _State(rows.reverse, initial, axes, states[-1], rows, known[seed])
        for inner, stores in live_kernels(step, step.outputs):
            found = self._step(step, inner, stores, known.get)
            known |= {name: value for name, (value, _) in found.items()}
        for state, name in zip(states, step.outputs, strict=True):
            self.operations.append(Operation("save", state, (known[name],), rows))
        pairs = zip(scan.stores, step.outputs, states, strict=True)
        return {store: (known[name], state.axes | {time}) for store, name, state in pairs}
