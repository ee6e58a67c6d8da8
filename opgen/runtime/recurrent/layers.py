"""One call of a scan in layers, over packed sequences, in one direction or in both."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.config import current
from opgen.runtime.library import remember
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent import record
from opgen.runtime.recurrent.arguments import Counts, Nest, positions
from opgen.runtime.recurrent.calls import Call, Shared, as_computed
from opgen.runtime.recurrent.draws import drawn
from opgen.runtime.recurrent.interpreter import Values, joined
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.sweeps import sweep
from opgen.runtime.recurrent.timeline import Pull, Timeline


class Sweep(NamedTuple):
    """One direction of one layer."""

    plan: Plan
    weights: dict[str, int]
    """For each of the cell's other inputs, its position among the call's arrays."""
    draws: Values
    mask: Any
    """Dropout's factors, or None."""


class LayeredCall(Call):
    """Its arrays are the states, the weights, and then `xs`: whole if it is stacked."""

    _FITTED = (*Call._FITTED, "_undrawn", "_names", "_first", "_is_listed")

    def __init__(self, shared: Shared, inputs: Sequence[Any], params: Sequence[Any]) -> None:
        assert shared.record.scan is not None
        self._scan, self._directions = shared.record.scan, 1 + shared.record.scan.bidirectional
        super().__init__(shared, inputs, params)

    def _counts(self, given: record.Input, value: Any) -> Counts:
        name = given.name[:-1]
        if name in self._scan.carry:
            return ()
        if name in self._scan.over:
            return () if getattr(value, "ndim", 0) else (None,)
        return (self.params["n_layers"] * self._directions, *super()._counts(given, value))

    def _prepare(self, keepdims: bool) -> None:
        scan, count = self._scan, self.params["n_layers"] * self._directions
        self.timeline = timeline = self._timeline()
        assert timeline.batches is not None
        batch, ragged = timeline.batches[0], timeline.batches[0] != timeline.batches[-1]
        forms = {}
        for state, (shape, dtype) in zip(scan.carry, self.forms, strict=False):
            if len(shape) < 3 or shape[:2] != (count, batch):
                rest = ", ".join(map(str, shape[2:] or shape[-1:] or ["hidden"]))
                raise ValueError(
                    f"{self.op}: {state}x must have shape ({count}, {batch}, {rest}), for "
                    f"n_layers={self.params['n_layers']} and a batch of {batch}, "
                    f"but has shape {shape}"
                )
            forms[state] = (shape[1:], dtype)
        self._undrawn: list[Sweep] = []
        self._names: dict[frozenset[int], list[frozenset[str]]] = {}
        self._first = positions(self.structures[-1]).start
        """The position of the first array of `xs`."""
        self._is_listed = isinstance(self.structures[-1], Nest)
        row: Shape = self.forms[-1][0][1 if self._is_listed else 2 :]
        for number in range(count):
            if number and number % self._directions == 0:
                row = self._row_of(self._undrawn[-self._directions :])
            weights = self._weights(number)
            own = {scan.over[0]: ((batch, *row), self.dtype)} | forms
            own |= {name: self.forms[position] for name, position in weights.items()}
            plan = self._planned(own, functools.partial(self._label, number), ragged=ragged)
            self._undrawn.append(Sweep(plan, weights, {}, None))
        self._plan = plan
        states = len(scan.carry)
        self.results = [*range(states), Nest(tuple, range(states, states + timeline.length))]
        self.dtypes = [self.dtype] * (states + timeline.length)

    def _draw_all(self, draws: Values) -> None:
        self.sweeps = list(self._undrawn)
        if not draws and not self.params["dropout_ratio"]:
            return
        count, timeline = len(self.sweeps), self.timeline
        assert timeline is not None
        for name, given in draws.items():
            if given is not None and (not isinstance(given, list | tuple) or len(given) != count):
                raise ValueError(f"{self.op}: {name} must be a list of {count} arrays")
        for number, (plan, weights, *_) in enumerate(self._undrawn):
            random = {}
            for name in plan.draws:
                shape, given = plan.shapes[name], draws[name] and draws[name][number]
                rows = (timeline.offsets[-1], *shape[1:])
                shape = rows if name in plan.in_rows else (timeline.length, *shape)
                random[name] = self._draw(name, f"{name}[{number}]", shape, given, number)
            mask = self._mask(number, (timeline.offsets[-1], *plan.shapes[self._scan.over[0]][1:]))
            self.sweeps[number] = Sweep(plan, weights, random, mask)
        self.draws = {name: [s.draws[name] for s in self.sweeps] for name in self._plan.draws}

    def result_shapes(self) -> list[Shape]:
        assert self.timeline is not None and self.timeline.batches is not None
        row = self._row_of(self.sweeps[-self._directions :])
        states = [shape for shape, _ in self.forms[: len(self._scan.carry)]]
        return states + [(batch, *row) for batch in self.timeline.batches]

    def _timeline(self) -> Timeline:
        name, structure = self.record.signature.inputs[-1].name, self.structures[-1]
        if not isinstance(structure, Nest):
            shape = self.forms[-1][0]
            if not shape[0]:
                raise ValueError(f"{self.op}: {name} is empty, but needs at least one time step")
            if len(shape) < 3:
                raise ValueError(
                    f"{self.op}: {name} must be a list of (batch, inputs) or have the shape "
                    f"(time, batch, inputs), but has shape {shape}"
                )
            return Timeline.packed([shape[1]] * shape[0])
        shapes = [shape for shape, _ in self.forms[structure.items[0] :]]
        before = shapes[0]
        if len(before) < 2:
            raise ValueError(
                f"{self.op}: {name}[0] must have shape (batch, inputs), but has shape {before}"
            )
        for time, shape in enumerate(shapes):
            if shape == before:
                continue
            if shape[1:] != before[1:]:
                expected = (*(shape[:1] if len(shape) == len(before) else before[:1]), *before[1:])
                raise ValueError(
                    f"{self.op}: {name}[{time}] must have shape {expected}, but has shape {shape}"
                )
            if shape[0] > before[0]:
                raise ValueError(
                    f"{self.op}: the batch must never grow, but {name}[{time}] has shape {shape} "
                    f"after {name}[{time - 1}] of shape {before}; put the longest sequences first"
                )
            before = shape
        return Timeline.packed([shape[0] for shape in shapes])

    def _weights(self, number: int) -> dict[str, int]:
        found: dict[str, int] = {}
        states = len(self._scan.carry)
        for name, nest in zip(self._scan.inputs[states:-1], self.structures[states:], strict=False):
            item = None if nest is None else nest.items[number]
            if isinstance(item, Nest):
                found |= {f"{name}[{index}]": position for index, position in enumerate(item.items)}
            elif item is not None:
                found[name] = item
        return found

    def _label(self, number: int, name: str) -> str:
        if name in self._scan.carry:
            return f"{name}x[{number}]"
        if name not in self._scan.over:
            return self.leaves.labels[self._weights(number)[name]]
        layer = number // self._directions
        return f"the input of layer {layer}" if layer else f"{name}s[0]"

    def _row_of(self, sweeps: Sequence[Sweep]) -> Shape:
        """The shape of one row of what a layer emits."""
        shapes = [each.plan.shapes[each.plan.emit[0]] for each in sweeps]
        return (*shapes[0][1:-1], sum(shape[-1] for shape in shapes))

    def _mask(self, number: int, shape: Shape) -> Any:
        kept = 1 - self.params["dropout_ratio"]
        if number < self._directions or kept == 1 or not current.get().train:
            return None
        index = len(self.record.signature.draws)
        stream = self._stream(number, index, "bernoulli", kept, 0.0, 1 / kept)
        return drawn(stream, "float", shape, self.machine.dtype, self.machine)

    def evaluate(
        self, arrays: Sequence[Any], needed: frozenset[int], machine: Machine
    ) -> tuple[list[Any], Pull]:
        timeline, forms, directions = self.timeline, self.forms, self._directions
        assert timeline is not None
        states, first, listed = len(self._scan.carry), self._first, self._is_listed
        if listed and machine.is_native:
            below = _joined(arrays[first:], (timeline.offsets[-1], *forms[-1][0][1:]), machine)
        elif listed:
            below = machine.cast(joined(arrays[first:]))
        else:
            below = machine.cast(arrays[-1]).reshape(timeline.offsets[-1], *forms[-1][0][2:])
        if self.dtype != machine.dtype:
            arrays = [as_computed(array, machine) for array in arrays[:first]]
        timelines = (timeline, timeline._replace(reverse=True)) if directions > 1 else (timeline,)
        last, pulls, emitted = [], [], []
        pairs = zip(self.sweeps, self._needed_names(needed), strict=True)
        for number, ((plan, weights, draws, mask), names) in enumerate(pairs):
            inputs = [below if mask is None else below * mask]
            inputs += [state[number] for state in arrays[:states]]
            inputs += map(arrays.__getitem__, weights.values())
            inputs += map(as_computed, draws.values(), itertools.repeat(machine))
            (*ends, ys), pull = sweep(plan, inputs, timelines[number % directions], names, machine)
            last.append(ends)
            emitted.append(ys)
            pulls.append((pull, weights.values(), mask, ys.shape[-1]))
            if len(emitted) == directions:
                below, emitted = joined(emitted, -1), []
        stack = np.array if machine.is_native else np.stack
        results, row = list(map(stack, zip(*last, strict=True))), below.shape[1:]

        def pull_arrays(cotangents: Sequence[Any]) -> list[Any]:
            gradients: list[Any] = [None] * len(forms)
            moving = needed.intersection(range(states))
            for index in moving:
                gradients[index] = machine.zeros(forms[index][0])
            above = _packed(cotangents[states:], timeline, row, machine)
            for start in range(len(pulls) - directions, -1, -directions):
                column, total = 0, None
                for number in range(start, start + directions):
                    pull, places, mask, width = pulls[number]
                    seeds = [c if c is None else c[number] for c in cotangents[:states]]
                    seeds.append(None if above is None else above[..., column : column + width])
                    part, *found = pull(seeds)
                    column += width
                    for index in moving:
                        if found[index] is not None:
                            gradients[index][number] = found[index]
                    for position, gradient in zip(places, found[states:], strict=False):
                        gradients[position] = gradient
                    if part is not None:
                        part = part if mask is None else part * mask
                        total = part if total is None else total + part
                above = total
            if above is not None:
                whole = _unpacked(above, timeline) if listed else [above.reshape(forms[-1][0])]
                gradients[first:] = whole
            return gradients

        return results + _unpacked(below.astype(self.dtype, copy=False), timeline), pull_arrays

    def _needed_names(self, needed: frozenset[int]) -> list[frozenset[str]]:
        """For each sweep, the cell's inputs that need a gradient."""
        if (found := self._names.get(needed)) is None:
            found, scan = [], self._scan
            for number, each in enumerate(self._undrawn):
                names = [name for name, position in each.weights.items() if position in needed]
                names += [state for index, state in enumerate(scan.carry) if index in needed]
                below = found[: number - number % self._directions]
                if any(below) or max(needed, default=-1) >= self._first:
                    names += scan.over
                found.append(frozenset(names))
            remember(self._names, needed, found)
        return found


def _unpacked(array: Any, timeline: Timeline) -> list[Any]:
    offsets = timeline.offsets
    if type(array) is np.ndarray and offsets[1] * timeline.length == offsets[-1]:
        return list(array.reshape(timeline.length, offsets[1], *array.shape[1:]))
    return [array[start:end] for start, end in zip(offsets, offsets[1:], strict=False)]


def _packed(parts: Sequence[Any], timeline: Timeline, row: Shape, machine: Machine) -> Any:
    if type(None) in set(map(type, parts)):
        if all(part is None for part in parts):
            return None
        pairs = zip(parts, timeline.batches or (), strict=True)
        parts = [machine.zeros((batch, *row)) if part is None else part for part, batch in pairs]
    return _joined(parts, (timeline.offsets[-1], *row), machine)


def _joined(parts: Sequence[Any], shape: Shape, machine: Machine) -> Any:
    return machine.xp.concatenate(parts, out=machine.empty(shape))
