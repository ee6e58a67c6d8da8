"""Writes an op with products, or a scan, on a tape: its cell's formula, once for each step.

It shares nothing with `opgen.unfold`: no inferred axis, no recurrence and no padding.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opgen.graph.node import Node, apply
from opgen.spec.declaration import Scan
from opgen.testing.fitting import derived, ties
from opgen.testing.frames import Array, BadAxes, Frame, Shape, Unaligned
from opgen.testing.labels import labelled, name_of, nested
from opgen.testing.settings import Setting
from opgen.testing.tape import Tape
from opgen.testing.unroll import Call, Formula, Unrolled, Unroller

_SPARE_AXES = 7


@dataclass(frozen=True, eq=False)
class SteppedSetting(Setting):
    """Its arrays share no frame. Each has a label, and the shape in which it is passed."""

    leaves: Mapping[str, Node] = field(default_factory=dict)
    """For each array, the cell's leaf that it feeds."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    kept: Mapping[int, Array] = field(default_factory=dict)
    """For each sweep that has dropout, the entries of its input that stay."""
    keepdims: bool = False
    of_updates: bool = False
    """Whether its outputs are the inputs that a call updates, as it leaves them."""

    @functools.cached_property
    def cell(self) -> Setting:
        scan = self.declaration.scan
        return Setting(scan.cell if scan else self.declaration, self.variant, self.params)

    @property
    def steps(self) -> Formula:
        return self._unroll

    @property
    def key(self) -> str:
        return repr((self.params, self.shapes, self.keepdims, self.of_updates))

    @property
    def arrays(self) -> dict[str, Node]:
        return dict(self.leaves)

    @property
    def updated(self) -> list[str]:
        own = self.variant.updates
        return [label for name in own for label, x in self.leaves.items() if x.attr.name == name]

    @property
    def outputs(self) -> list[str]:
        scan, names = self.declaration.scan, super().outputs
        if self.of_updates or scan is None or not scan.layers:
            return self.updated if self.of_updates else names
        steps = nested(self.shapes)[f"{scan.over[0]}s"]
        return [*names[:-1], *(f"{names[-1]}[{time}]" for time in range(len(steps)))]

    def axes_of(self, name: str, frame: Frame) -> tuple[int, ...]:
        return tuple(range(len(self.shapes[name])))

    def joined_in(self, name: str) -> tuple[tuple[str, ...], ...]:
        return ()

    def _unroll(self, tape: Tape, values: Mapping[str, Any], moving: tuple[str, ...]) -> Unrolled:
        source = Unroller(tape, Frame(), values, moving)
        slots = {label: source.leaf(label, leaf.kind) for label, leaf in self.leaves.items()}
        scan = self.declaration.scan
        steps = Steps(self.cell, tape, self.keepdims, scan)
        if scan is None:
            outputs = list(steps.take(slots).values())
            outputs = list(steps.updated.values()) if self.of_updates else outputs
        else:
            outputs = (self._layered if scan.layers else self._plain)(scan, steps, slots)
        return Unrolled([slots[label] for label in moving], outputs, steps.calls, steps.in_domain)

    def _plain(self, scan: Scan, steps: Steps, slots: Mapping[str, Array]) -> list[Array]:
        timed = [*filter(slots.__contains__, scan.over), *(draw.name for draw in self.draws)]
        emitted = []
        states, written = {name: slots[name] for name, _ in scan.carry}, []
        for time in range(slots[scan.over[0]].shape[scan.axis]):
            now = {name: np.asarray(slots[name].take(time, scan.axis)) for name in timed}
            outputs = steps.take({**slots, **now, **states})
            kept = ((s, following) for s, following in scan.carry if s not in steps.grown)
            states |= {s: outputs[following].reshape(slots[s].shape) for s, following in kept}
            emitted.append([outputs[name] for name in scan.emit])
            slots = {**slots, **{n: x for n, x in steps.updated.items() if n not in timed}}
            written.append(steps.updated)
        if self.of_updates:
            return [
                np.stack([each[name] for each in written], scan.axis) if name in timed else last
                for name, last in steps.updated.items()
            ]
        states |= {s: outputs[following] for s, following in scan.carry if s in steps.grown}
        return [*states.values(), *(np.stack(y, scan.axis) for y in zip(*emitted, strict=True))]

    def _layered(self, scan: Scan, steps: Steps, slots: Mapping[str, Array]) -> list[Array]:
        given, directions = nested(slots), 1 + scan.bidirectional
        states = {name: given[f"{name}x"].copy() for name, _ in scan.carry}
        weights = [x.name for x in scan.cell.inputs if x.name not in (*states, *scan.over)]
        xs = given[f"{scan.over[0]}s"]
        edges = list(itertools.accumulate(map(len, xs), initial=0))
        left: dict[str, Array] = {}
        for layer in range(self.params["n_layers"]):
            ys: list[list[Array]] = [[] for _ in xs]
            for sweep in range(layer * directions, (layer + 1) * directions):
                own = [
                    given[f"{name}s"][sweep] if f"{name}s" in given else None for name in weights
                ]
                for time in range(len(xs))[:: -1 if sweep % directions else 1]:
                    x, rows = xs[time], slice(*edges[time : time + 2])
                    if layer and self.train:
                        factors = self.kept[sweep][rows] / (1 - self.params["dropout_ratio"])
                        x = steps.scaled(x, factors)
                    now = labelled(weights, own) | {scan.over[0]: x}
                    now |= {name: state[sweep, : len(x)].copy() for name, state in states.items()}
                    for draw in self.draws:
                        drawn = given[draw.name][sweep]
                        now[draw.name] = drawn[rows] if len(drawn) == edges[-1] else drawn[time]
                    outputs = steps.take(now)
                    own = [steps.updated.get(*pair) for pair in zip(weights, own, strict=True)]
                    for name, following in scan.carry:
                        outputs[following] = outputs[following].reshape(now[name].shape)
                        states[name][sweep, : len(x)] = outputs[following]
                    ys[time].append(outputs[scan.emit[0]])
                left |= {f"{name}s[{sweep}]": x for name, x in steps.updated.items()}
            xs = [np.concatenate(parts, -1) for parts in ys]
        return [left[x] for x in self.updated] if self.of_updates else [*states.values(), *xs]


class Steps:
    """Applies a cell to arrays of slots, and collects what all those steps come to."""

    def __init__(self, cell: Setting, tape: Tape, keepdims: bool, scan: Scan | None) -> None:
        self._cell, self._tape, self._keepdims = cell, tape, keepdims
        self._carry = scan.carry if scan and not scan.layers else ()
        self.grown: dict[str, Array] = {}
        """The states that a step gives more axes than they declare, as they lie in the frame."""
        self.calls: list[Call] = []
        self.in_domain = True
        self.updated: dict[str, Array] = {}
        """What the latest step leaves in the inputs that it updates."""

    def take(self, slots: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs of one step. Arrays are in the shapes that a caller of the cell sees."""
        cell, given = self._cell, slots
        if cell.declaration.leaves_frame:
            frame: Frame = Unaligned(axis_params=cell.axis_params)
        else:
            frame, slots = self._aligned(slots)
        unroller = Unroller(self._tape, frame, cell.numbers, slots={**slots, **self.grown})
        step, self.updated = unroller.formula(cell.variant), {}
        for state, following in () if cell.declaration.leaves_frame else self._carry:
            index = cell.outputs.index(following)
            if {*cell.axes_of(state, frame)} < {*cell.output_axes(index, frame)}:
                self.grown[state] = step.outputs[index]
        for name, node in cell.variant.updates.items():
            (own,) = unroller.unroll(apply("stop_gradient", node))
            own = np.broadcast_to(own, slots[name].shape)
            if not cell.declaration.leaves_frame:
                own = frame.public(own, cell.axes_of(name, frame), cell.joined_in(name))
            self.updated[name] = own.reshape(given[name].shape)
        self.calls += step.calls
        self.in_domain &= step.in_domain
        if cell.variant.axes or frame.joined:
            axes = (cell.output_axes(index, frame) for index in itertools.count())
            return dict(zip(cell.outputs, map(frame.public, step.outputs, axes), strict=True))
        outputs = zip(cell.outputs, cell.variant.outputs, step.outputs, strict=True)
        return {
            name: array if self._keepdims else array.squeeze(frame.dropped_by(node, array.ndim))
            for name, node, array in outputs
        }

    def scaled(self, slots: Array, factors: Array) -> Array:
        def product(slot: int, factor: float) -> int:
            return self._tape.write("mul", (slot, self._tape.constant(factor)))

        return np.vectorize(product, [int])(slots, factors)

    def _aligned(self, slots: Mapping[str, Array]) -> tuple[Frame, dict[str, Array]]:
        """The smallest frame that holds these arrays, and each of them in it."""
        cell = self._cell
        for rank in range(cell.least_rank, cell.least_rank + 1 + _SPARE_AXES * cell.has_free_rank):
            frame = cell.frame((1,) * rank)
            owned = {name: cell.runs_of(name, frame) for name in slots}
            if all(slots[name].ndim <= len(runs) for name, runs in owned.items()):
                break
        else:
            raise BadAxes([name_of(label) for label in slots])
        placed, known = {}, {a: n for a, n in cell.exact_axes(frame).items() if n}
        fixed = [known.get(axis, 1) for axis in range(rank)]
        # An array with joined axes is split by the lengths of the others.
        for name in sorted(owned, key=lambda name: max(map(len, owned[name]), default=0)):
            array, axes = np.array(slots[name], ndmin=len(owned[name])), sum(owned[name], ())
            runs = zip(owned[name], array.shape, strict=True)
            array = array.reshape([n for run, whole in runs for n in _split(run, whole, known)])
            known = dict(zip(axes, array.shape, strict=True)) | known
            lacking = tuple(set(range(rank)) - set(axes))
            placed[name] = np.expand_dims(array.transpose(np.argsort(axes)), lacking)
        shape = np.broadcast_shapes(fixed, *(array.shape for array in placed.values()))
        tied = (np.broadcast_shapes(*(shape[axis] for axis in own)) for own in ties(cell, frame))
        found = derived(cell, sum(tied, ()))
        if found is None or np.broadcast_shapes(shape, found) != found:
            raise BadAxes(shape)
        return replace(frame, shape=found), placed


def _split(run: Shape, whole: int, known: Mapping[int, int]) -> list[int]:
    """The lengths of the axes that an array has as one."""
    rest = whole // (math.prod(known.get(axis, 1) for axis in run) or 1)
    return [known.get(axis, rest) for axis in run] if run[1:] else [whole]
