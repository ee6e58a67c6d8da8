"""The cases for an op with products, or for a scan. A batch shrinks, and dropout is on."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opgen.runtime.config import config
from opgen.runtime.recurrent.loop import INTERVAL
from opgen.spec.declaration import Declaration, Scan
from opgen.testing.cases import TYPES, Case, Geometry, attempts, index_inputs, problem_at, tells
from opgen.testing.draws import SEED
from opgen.testing.dtypes import FLOAT32, DType
from opgen.testing.frames import Array, Frame, dropped_axes
from opgen.testing.labels import labelled, name_of, nested
from opgen.testing.plan import Plan
from opgen.testing.points import Generator
from opgen.testing.settings import Setting, settings_of
from opgen.testing.step_shapes import Fitter, Shapes
from opgen.testing.steps import SteppedSetting
from opgen.testing.truth import Problem

# The lengths that extents take in turn, the batch first. The oracle's work grows with each.
_LENGTHS, _FULL_LENGTHS = (2, 3), (3, 4, 2)
_DROPOUT = 0.375
_LARGE_BATCH = 300
_ANY = Geometry(())


def plan_for(declaration: Declaration, op: Any, *, full: bool) -> Plan:
    if declaration.has_steps:
        return SteppedPlan(declaration, op, full=full)
    return Plan(declaration, full=full)


class SteppedPlan(Plan):
    """A setting holds the shapes. The op is asked for those of its draws, and for its dropout."""

    def __init__(self, declaration: Declaration, op: Any, *, full: bool) -> None:
        super().__init__(declaration, full=full)
        self._op, self._scan = op, declaration.scan
        self._lengths = _FULL_LENGTHS if full else _LENGTHS
        self._steps = 4 if full else 2 if self._scan and self._scan.layers else 3

    @functools.cached_property
    def settings(self) -> list[list[Setting]]:
        cell = self._scan.cell if self._scan else self.declaration
        found = [settings_of(cell, group[0]) for group in self._groups]
        return [[self.shaped(each) or self._misfit() for each in settings] for settings in found]

    def _misfit(self) -> Setting:
        raise AssertionError(f"found no shapes that fit {self.declaration.name}; add an example")

    def shaped(
        self,
        cell: Setting,
        lengths: Sequence[int] = (),
        steps: int = 0,
        batch: int | None = None,
    ) -> SteppedSetting | None:
        """None if no shapes fit, or none with this `batch`."""
        scan, lengths = self._scan, lengths or self._lengths
        cell = cell.cell if isinstance(cell, SteppedSetting) else cell
        fitter = Fitter(cell, scan)
        for dims, shapes in fitter.proposals(lengths):
            known = {d: n for x in dims for d, n in zip(dims[x], shapes[x], strict=False)}
            if batch is not None:
                known |= dict.fromkeys(dims[[*fitter.changing, *dims][0]][:1], batch)
                shapes = fitter.measured(dims, known, lengths)
                # Whether a large batch fits is left to the op.
                if batch < _LARGE_BATCH and fitter.settled(shapes) != shapes:
                    return None
            layers = [shapes]
            if scan and scan.layers and batch is None:
                emitted = (fitter.outputs(shapes) or {})[scan.emit[0]]
                if min(len(emitted), *(len(shapes[name]) for name in fitter.changing)) < 2:
                    continue
                row = (*emitted[:-1], emitted[-1] * (1 + scan.bidirectional))
                known |= zip(dims[scan.over[0]], row, strict=False)
                upper = fitter.measured(dims, known, lengths) | {scan.over[0]: row}
                upper |= {state: shapes[state] for state, _ in scan.carry}
                layers += [upper] if fitter.settled(upper) == upper else []
            return self._with_randomness(self._setting(cell, layers, steps or self._steps))
        return None

    def _setting(self, cell: Setting, layers: list[Shapes], steps: int) -> SteppedSetting:
        scan, shapes = self._scan, layers[0]
        states = {state: shapes[state] for state, _ in scan.carry} if scan else {}
        params, arrays = dict(cell.params), {name: (name, shapes[name]) for name in shapes}
        if scan and scan.layers:
            params |= {"n_layers": len(layers), "dropout_ratio": _DROPOUT, "rng": SEED}
            arrays = _in_layers(scan, layers, steps)
        elif scan:
            for name in scan.over:
                axis = scan.axis % (len(shapes[name]) + 1)
                arrays[name] = name, (*shapes[name][:axis], steps, *shapes[name][axis:])
        return SteppedSetting(
            self.declaration,
            cell.variant,
            params,
            leaves={label: cell.arrays[name] for label, (name, _) in arrays.items()},
            shapes={label: shape for label, (_, shape) in arrays.items()},
            states=states,
            keepdims=bool(scan and scan.layers),
        )

    def _with_randomness(self, setting: SteppedSetting) -> SteppedSetting:
        names, op = [draw.name for draw in setting.draws], self._op
        if not names and setting.params.get("n_layers", 1) == 1:
            return setting
        arguments = self._arguments(setting, self._filled(setting))
        with config(backend="numpy", train=setting.train):
            if "n_layers" in setting.params:
                inputs, params = (self.declaration.inputs, self.declaration.params)
                call = op.core.call(
                    *([arguments[x.name] for x in each] for each in (inputs, params))
                )
                call.bind(call.leaves.arrays, False, SEED, [None] * len(self.declaration.draws))
                masks = dict(enumerate(sweep.mask for sweep in call.sweeps))
                setting = replace(
                    setting, kept={n: m != 0 for n, m in masks.items() if m is not None}
                )
            flags = {f"return_{name}": True for name in names}
            drawn = op(**{**arguments, **flags, "rng": SEED})[-len(names) :] if names else ()
        for label, array in labelled(names, drawn).items():
            leaf = setting.variant.leaves[name_of(label)]
            setting = setting.with_array(label, leaf, array.shape)
        return setting

    def _filled(self, setting: SteppedSetting) -> dict[str, Array]:
        """Arrays that the op accepts."""
        point = setting.search(FLOAT32).anchor or {}
        point = point | dict.fromkeys(index_inputs(setting), 0)
        return {
            label: np.full(setting.shapes[label], point.get(leaf.attr.name, 1), TYPES[leaf.kind])
            for label, leaf in setting.leaves.items()
        }

    def _arguments(self, setting: Setting, arrays: dict[str, Array]) -> dict[str, Any]:
        return {x.name: None for x in self.declaration.inputs} | nested(arrays) | {**setting.params}

    def find(
        self, setting: Setting, geometry: Geometry, rng: Generator, dtype: DType
    ) -> Problem | None:
        assert isinstance(setting, SteppedSetting)
        starts, totals, indices = {}, dict.fromkeys(setting.cell.arrays, 0), index_inputs(setting)
        for label, leaf in setting.leaves.items():
            starts[label] = totals[leaf.attr.name]
            totals[leaf.attr.name] += math.prod(setting.shapes[label])
        line, search = Frame((max(totals.values()),)), self._search(setting, dtype)
        # Larger entries would saturate a gate, or grow from step to step.
        gentle = replace(geometry, scale=geometry.scale / 2)
        for entries in attempts(setting.cell, search, line, gentle, rng):
            entries |= {name: rng.integers(2, size=line.shape) for name in indices}
            values = dict(setting.numbers)
            for label, leaf in setting.leaves.items():
                own = entries[leaf.attr.name][starts[label] :]
                own = own.astype(dtype).astype(float) if leaf.kind == "float" else own
                values[label] = np.resize(own, setting.shapes[label])
            problem = problem_at(setting, Frame(), values, dtype, int(rng.integers(2**32)))
            if tells(problem, dtype, geometry):
                return problem
        return None

    def _cases(self, dtype: DType, *settings: Setting | None) -> Iterator[Case]:
        for setting in filter(None, settings):
            yield from self.array_cases(setting, dtype, [_ANY])

    def _ordinary(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        return self._cases(
            dtype, *settings[: 2 if self.full or settings is self.settings[0] else 1]
        )

    def _long(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """Past the first checkpoint. A cell with products has none."""
        if self._scan and not self._scan.cell.has_steps:
            yield from self._cases(dtype, self.shaped(settings[0], steps=INTERVAL + 3))

    def _random(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """Enough draws to show their distribution. That is too large for the oracle."""
        setting: Any = settings[0]
        if not setting.reads_draws:
            return
        with contextlib.suppress(ValueError):
            setting = self.shaped(setting, batch=_LARGE_BATCH)
        arrays = self._filled(setting)
        with config(backend="numpy", train=setting.train):
            found = self._op(**self._arguments(setting, arrays))
        names = [output.name for output in self.declaration.outputs]
        results = labelled(names, found if len(names) > 1 else [found]).values()
        ones = [np.ones(result.shape) for result in results]
        yield Case(setting, [], arrays, {}, ones, {}, ones)

    def _shapes(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting: Any = settings[0]
        if self._gets_matrix(settings):
            yield from self._cases(dtype, self.shaped(setting, lengths=(1,), steps=1, batch=1))
            # An initial state may be a number, where the first input has its shape.
            if self._scan and not (self._scan.layers or self._scan.cell.frame):
                scalars = dict.fromkeys(setting.states, ())
                full = {(self._steps * math.prod(shape)) for shape in setting.states.values()}
                if not self._scan.cell.has_steps and full == {
                    math.prod(setting.shapes[self._scan.over[0]])
                }:
                    yield from self._cases(dtype, replace(setting, shapes=setting.shapes | scalars))

    def _empty(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        refuses = any(node.op in ("max", "min", "pick") for node in settings[0].reductions)
        if self._gets_matrix(settings) and not refuses:
            yield from self._cases(dtype, self.shaped(settings[0], batch=0))

    def _axes(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting: Any = settings[0]
        yield from self._cases(dtype, setting)
        if not self._scan and any(map(dropped_axes, setting.variant.outputs)):
            keeping = replace(setting, keepdims=True)
            yield from self.array_cases(keeping, dtype, [replace(_ANY, keepdims=True)])
        for name in setting.cell.axis_params:
            other = replace(setting.cell, params={**setting.cell.params, name: -2})
            yield from self._cases(dtype, self.shaped(other))


def _in_layers(scan: Scan, layers: list[Shapes], steps: int) -> dict[str, tuple[str, Any]]:
    """For each label, the cell's name for the array, and its shape."""
    sweeps = [shapes for shapes in layers for _ in range(1 + scan.bidirectional)]
    (over,), states = scan.over, [state for state, _ in scan.carry]
    arrays = {f"{state}x": (state, (len(sweeps), *layers[0][state])) for state in states}
    for number, shapes in enumerate(sweeps):
        for member in (name for name in shapes if name not in (over, *states)):
            name, bracket, index = member.partition("[")
            arrays[f"{name}s[{number}]{bracket}{index}"] = member, shapes[member]
    batch, *row = layers[0][over]
    for time in range(steps):
        arrays[f"{over}s[{time}]"] = over, (min(batch, steps - time) if time else batch, *row)
    return arrays
