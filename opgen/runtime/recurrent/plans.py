"""Fits the steps of an op to the shapes of one call: what merges, and what leaves the loop."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent import blame, record
from opgen.runtime.recurrent.interpreter import Call, Join, Split, Squeeze, Step, numbered
from opgen.runtime.recurrent.rows import axes_used
from opgen.runtime.recurrent.shapes import Form, Misfit, Shapes, variant_of

if TYPE_CHECKING:
    from opgen.runtime.op import Op


class Problem(NamedTuple):
    """What a plan depends on. Inputs have the cell's names, and their shapes at the first step."""

    op: record.Stepped
    regions: Sequence[Op]
    steps: record.Steps
    inputs: Mapping[str, Form]
    labels: Mapping[str, str]
    """What the caller knows each input as."""
    params: Mapping[str, Any]
    compute: DType
    keepdims: bool = False
    ragged: bool = False


class Plan:
    def __init__(self, problem: Problem) -> None:
        self.problem, steps = problem, problem.steps
        self.scan = scan = problem.op.scan or record.Scan((), (), {}, ())
        self._weights = [n for n in problem.inputs if n not in (*scan.over, *scan.carry)]
        self.shapes = self._settled_shapes()
        self.draws = [name for name in steps.draws if name in self.shapes.forms]
        self.inputs = [*problem.inputs, *self.draws]
        """The arrays that a sweep takes, in order."""
        self.constants = dict(self.shapes.scalars)
        self.in_rows = set(self.draws if scan.layers else ())
        """The draws that have a row for each running sequence."""
        if scan.layers:
            self._compare_batches()
        self.once: list[Step] = []
        self.ahead: list[Step] = []
        self.loop: list[Step] = []
        self.timed = {*scan.over, *self.draws} if scan.carry else set[str]()
        """The arrays that hold all time steps before the loop starts."""
        self._looped = set(scan.carry)
        for step in (*steps.once, *steps.ahead, *steps.loop):
            for part in self._parts(step):
                self._place(part)
        self.outputs = [] if scan.carry else list(map(self._output, range(len(steps.outputs))))
        self.carry = {state: self._output(index) for state, index in scan.carry.items()}
        self.emitted = [
            (self._output(i) if scan.layers else steps.outputs[i].value, self._shape(i))
            for i in scan.emit
        ]
        """Each emitted value, and the shape that the caller sees of one step."""
        self.emit = list(dict.fromkeys(name for name, _ in self.emitted))
        self._delay_splits()
        read = [*(n for step in self.loop for n in step.inputs), *self.carry.values(), *self.emit]
        self.external = [name for name in dict.fromkeys(read) if name not in self._looped]
        """What the loop reads and does not compute, less its states."""
        used = {*read, *self.outputs, *(n for s in (*self.once, *self.ahead) for n in s.inputs)}
        self.once = [
            step
            for step in self.once
            if not isinstance(step, record.Transpose) or step.outputs[0] in used
        ]
        self.prepared: dict[Any, Any] = {}
        """What the time loops have made of this plan."""

    def active(self, needed: frozenset[str]) -> frozenset[str]:
        """The values through which a gradient reaches the `needed` inputs."""
        if needed not in self.prepared:
            found = {*needed, *(self.carry if needed else ())}
            for step in (*self.once, *self.ahead, *self.loop):
                if not isinstance(step, record.Size) and found.intersection(step.inputs):
                    found.update(step.outputs)
            self.prepared[needed] = frozenset(found)
        return self.prepared[needed]

    def _infer(self, inputs: Mapping[str, Form]) -> Shapes:
        op, _, steps, _, labels, params, compute, *_ = self.problem
        kinds = {"bool": np.dtype(bool), "float": compute}
        draws = {draw.name: kinds[draw.kind] for draw in op.signature.draws}
        try:
            return Shapes(op.regions, steps, inputs, draws, params, compute)
        except Misfit as misfit:
            self._blame_a_weight()
            behind = blame.arguments_behind(steps, misfit.step.inputs)
            given = [f"{labels[n]} is {inputs[n].shape}" for n in inputs if n in behind]
            when = ", where at each step" if self.scan.carry else ", where"
            reason = str(misfit).removeprefix(": ")
            raise ValueError(f"{op.name}: {reason}{when} {', '.join(given)}") from None

    def _blame_a_weight(self, *, slips: bool = False) -> None:
        """Raise if a weight is not as expected. With `slips`, where all shapes fit, raise only if
        one array of a list broadcasts, unlike all its fellows."""
        op, _, steps, inputs, labels, *_ = self.problem
        if any(isinstance(s, record.Reshape) for s in (*steps.once, *steps.ahead, *steps.loop)):
            return
        matrices = blame.matrices_of(steps)
        weights = [n for n in self._weights if self.scan.layers or "[" in n or n in matrices]
        shapes = {name: form.shape for name, form in inputs.items()}
        wrong = blame.misshapen(op.regions, steps, shapes, weights, self.scan.carry)
        if wrong and not slips and self.scan.layers:
            self._blame_a_state(shapes, weights)
        names = [
            name
            for name, expected in wrong.items()
            if not slips or ("[" in name and math.prod(shapes[name]) < math.prod(expected))
        ]
        if slips and len(names) > 1:
            return
        if names and (self.scan.layers or len(shapes[names[0]]) <= 2):
            others = [f"{labels[n]} is {shapes[n]}" for n in inputs if n not in weights]
            raise ValueError(
                f"{op.name}: {labels[names[0]]} must have shape {wrong[names[0]]}, "
                f"but has shape {shapes[names[0]]}" + f" ({', '.join(others)})" * bool(others)
            )

    def _blame_a_state(self, shapes: Mapping[str, Shape], weights: Sequence[str]) -> None:
        """Raise if another width of one state would make every weight right."""
        op, _, steps, _, labels, params, *_ = self.problem
        widths = sorted({extent for name in weights for extent in shapes[name]})
        for state, width in itertools.product(self.scan.carry, widths):
            tried = {**shapes, state: (*shapes[state][:-1], width)}
            if width > 1 and not blame.misshapen(
                op.regions, steps, tried, weights, self.scan.carry
            ):
                count = params["n_layers"] * (1 + self.scan.bidirectional)
                raise ValueError(
                    f"{op.name}: {state}x must have shape {(count, *tried[state])}, but has shape "
                    f"{(count, *shapes[state])}, where {labels[weights[0]]} is {shapes[weights[0]]}"
                )

    def _settled_shapes(self) -> Shapes:
        """An initial state may be broadcast to the shape that the cell gives it."""
        op, _, _, inputs, labels, *_ = self.problem
        inputs = dict(inputs)
        while True:
            self.shapes = shapes = self._infer(inputs)
            changed = {}
            for state, index in self.scan.carry.items():
                new = self._shape(index)
                if new == (old := shapes[state]):
                    continue
                pairs = zip(old[::-1], new[::-1], strict=False)
                fits = len(old) <= len(new) and all(a in (1, b) for a, b in pairs)
                if not fits or self.scan.layers or old != self.problem.inputs[state].shape:
                    self._blame_a_weight()
                    raise ValueError(
                        f"{op.name}: {labels[state]} has shape {old}, "
                        f"but a step gives it the shape {new}"
                    )
                changed[state] = inputs[state]._replace(shape=new)
            if not changed:
                break
            inputs |= changed
        if self.scan.layers:
            self._blame_a_weight(slips=True)
        return shapes

    def _compare_batches(self) -> None:
        """Find what depends on the number of sequences that are still running."""
        problem, shapes = self.problem, self.shapes
        batch = shapes[self.scan.over[0]][0]
        emitted = shapes[problem.steps.outputs[self.scan.emit[0]].value]
        if len(emitted) < 2 or emitted[0] != batch:
            raise ValueError(
                f"{problem.op.name}: a step must emit one row for each of its {batch} sequences, "
                f"but emits the shape {emitted}"
            )
        if not problem.ragged:
            self.in_rows = {name for name in self.draws if shapes[name][:1] == (batch,)}
            return
        inputs = dict(problem.inputs)
        for name in (*self.scan.over, *self.scan.carry):
            inputs[name] = inputs[name]._replace(shape=(batch + 1, *shapes[name][1:]))
        other = self._infer(inputs)
        self.in_rows = {name for name in self.draws if other[name] != shapes[name]}
        self.constants = {k: v for k, v in shapes.scalars.items() if other.scalars[k] in (v,)}

    def _parts(self, step: record.Step) -> list[Step]:
        if isinstance(step, record.Region):
            return [Call(step.outputs, step.inputs, self.problem.regions[step.number])]
        if isinstance(step, record.Size) and step.outputs[0] in self.constants:
            return []
        if not isinstance(step, record.Product):
            return [step]
        left, *rights = step.inputs
        pairs = dict(zip(step.outputs, rights, strict=True))
        merged = {name: right for name, right in pairs.items() if len(self.shapes[right]) == 2}
        merged = merged if len(merged) > 1 else {}
        parts: list[Step] = [
            record.Product((name,), (left, right))
            for name, right in pairs.items()
            if name not in merged
        ]
        if merged:
            weight, product = "|".join(merged.values()), "|".join(merged)
            edges = (0, *itertools.accumulate(self.shapes[name][-1] for name in merged))
            *rows, inner = self.shapes[left]
            self.shapes.forms[weight] = Form((inner, edges[-1]), self.problem.compute)
            self.shapes.forms[product] = Form((*rows, edges[-1]), self.problem.compute)
            if not any(weight in earlier.outputs for earlier in self.once):
                rows_first = tuple(self._transposed(right, parts) for right in merged.values())
                parts.append(Join((weight,), rows_first, edges))
            parts.append(record.Product((product,), (left, weight)))
            parts.append(Split(tuple(merged), (product,), edges))
        return parts

    def _transposed(self, name: str, parts: list[Step]) -> str:
        """The value whose transpose is `name`. Where there is none yet, `parts` get its step."""
        for step in self.once:
            if isinstance(step, record.Transpose) and step.outputs == (name,):
                return step.inputs[0]
        fresh = f"{name}.T{len(self.once)}"
        parts.append(record.Transpose((fresh,), (name,)))
        return fresh

    def _place(self, step: Step) -> None:
        reads = set(step.inputs)
        if isinstance(step, Call):
            reads.update(param.name for param in step.op.record.signature.params)
        elif isinstance(step, record.Reshape):
            reads.update(step.arguments)
        if reads.isdisjoint(self._looped) and reads.isdisjoint(self.timed):
            self.once.append(step)
        elif reads.isdisjoint(self._looped) and self._takes_all_steps(step):
            self.ahead.append(step)
            self.timed.update(step.outputs)
        else:
            self.loop.append(step)
            self._looped.update(step.outputs)

    def _takes_all_steps(self, step: Step) -> bool:
        """Whether it treats the rows of all time steps, packed or stacked, as it does one step."""
        shapes, packed = self.shapes, self.scan.layers
        timed = [name for name in step.inputs if name in self.timed]
        if packed and not self.in_rows.issuperset(set(timed).intersection(self.draws)):
            return False
        if isinstance(step, record.Product):
            left, right = step.inputs
            return timed == [left] and len(shapes[right]) == 2 and len(shapes[left]) > packed
        if not isinstance(step, Call):
            return isinstance(step, Split)
        region, frame = step.op.record, shapes.frames[step.outputs[0]]
        rank = len(frame.shape)
        # A scan of one region is better off with all of it in the loop.
        if len(self.problem.steps.loop) == 1 and not self.problem.steps.ahead:
            return False
        if any(len(shapes[name]) != rank for name in timed):
            return False
        fixed = [shapes[name] for name in step.inputs if name not in timed]
        if packed and any(len(shape) == rank and shape[0] != 1 for shape in fixed):
            return False
        variant = variant_of(region, self.problem.compute)
        for axes in axes_used(variant):
            numbers = numbered(axes, rank, self.constants)
            if (
                0 in numbers
                if packed
                else numbered(axes, rank + 1, self.constants)
                != tuple(number + 1 for number in numbers)
            ):
                return False
        return True

    def _dropped(self, index: int) -> tuple[int, ...]:
        value, axes = self.problem.steps.outputs[index]
        scan, rank = self.scan, len(self.shapes[value])
        ranks = [len(self.shapes[state]) for state, i in scan.carry.items() if i == index]
        feeds_a_layer = scan.layers and index in scan.emit and not ranks
        if not axes or self.problem.keepdims or rank in ranks or feeds_a_layer:
            return ()
        return self.shapes.frames[value].resolve(axes)

    def _shape(self, index: int) -> Shape:
        full, gone = self.shapes[self.problem.steps.outputs[index].value], self._dropped(index)
        return tuple(extent for axis, extent in enumerate(full) if axis not in gone)

    def _output(self, index: int) -> str:
        value = self.problem.steps.outputs[index].value
        if not (axes := self._dropped(index)):
            return value
        name = f"{value} less {axes}"
        if name not in self.shapes.forms:
            self.shapes.forms[name] = Form(self._shape(index), self.problem.compute)
            self._place(Squeeze((name,), (value,), axes))
        return name

    def _delay_splits(self) -> None:
        """Split a lifted product inside the loop, which then writes its gradient in one piece."""
        read_ahead = {name for step in self.ahead for name in step.inputs}
        for step in [step for step in self.ahead if isinstance(step, Split)]:
            if read_ahead.isdisjoint(step.outputs):
                self.ahead.remove(step)
                self.loop.insert(0, step)
                self.timed.difference_update(step.outputs)
                self._looped.update(step.outputs)
