"""The cases for an op with products, or for a scan. A batch shrinks, and dropout is on."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opgen.runtime.layer_calls import LayeredCall
from opgen.spec.declaration import Declaration, Scan
from opgen.testing.calls import Caller, invoke
from opgen.testing.cases import TYPES, Case, Geometry, attempts, index_inputs, problem_at, tells
from opgen.testing.draws import SEED
from opgen.testing.dtypes import FLOAT32, FLOAT64, DType
from opgen.testing.frames import Frame, dropped_axes
from opgen.testing.labels import labelled, name_of
from opgen.testing.plan import Plan
from opgen.testing.points import Generator
from opgen.testing.settings import Setting, settings_of
from opgen.testing.step_shapes import Fitter, Shapes
from opgen.testing.steps import SteppedSetting
from opgen.testing.truth import Problem

# The lengths that extents take in turn, the batch first. The oracle's work grows with each.
_LENGTHS, _FULL_LENGTHS, _MANY = (2, 3, 2), (3, 4, 2, 3), (200, 3, 2)
_LONG, _DROPOUT = 35, 0.375
_ANY = Geometry(())


def plan_for(declaration: Declaration, op: Any, *, full: bool) -> Plan:
    if declaration.leaves_frame:
        return SteppedPlan(declaration, op, full=full)
    return Plan(declaration, full=full)


class SteppedPlan(Plan):
    """A setting holds the shapes. The op is asked for those of its draws, and for its dropout."""

    def __init__(
        self, declaration: Declaration, op: Any, *, full: bool, of_updates: bool = False
    ) -> None:
        super().__init__(declaration, full=full)
        self._of_updates = of_updates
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
        self, setting: Setting, lengths: Sequence[int] = (), steps: int = 0
    ) -> SteppedSetting | None:
        """None if no shapes fit. See `Fitter.layers` for `lengths`."""
        if not (layers := Fitter(setting.cell, self._scan).layers(lengths or self._lengths)):
            return None
        return self._with_randomness(self._setting(setting.cell, layers, steps or self._steps))

    def _setting(self, cell: Setting, layers: list[Shapes], steps: int) -> SteppedSetting:
        scan, shapes = self._scan, layers[0]
        params, arrays = dict(cell.params), {name: (name, shapes[name]) for name in shapes}
        if scan and scan.layers:
            params |= {"n_layers": len(layers), "dropout_ratio": _DROPOUT, "rng": SEED}
            arrays = _in_layers(scan, layers, steps)
        elif scan:
            for name in filter(shapes.__contains__, scan.over):
                axis = scan.axis % (len(shapes[name]) + 1)
                arrays[name] = name, (*shapes[name][:axis], steps, *shapes[name][axis:])
        return SteppedSetting(
            self.declaration,
            cell.variant,
            params,
            leaves={label: cell.arrays[name] for label, (name, _) in arrays.items()},
            shapes={label: shape for label, (_, shape) in arrays.items()},
            keepdims=bool(scan and scan.layers),
            of_updates=self._of_updates,
        )

    def _with_randomness(self, setting: SteppedSetting) -> SteppedSetting:
        names, op, case = [draw.name for draw in setting.draws], self._op, _filled(setting)
        caller, kept = Caller(op, "numpy", FLOAT64, ""), {}
        given = caller.arguments(case) | {"rng": SEED} | {f"return_{n}": True for n in names}
        with caller.configured(case):
            if self._scan and self._scan.layers:
                inputs = [given[x.name] for x in self.declaration.inputs]
                params = tuple(given[p.name] for p in self.declaration.params)
                kept = _kept_by_dropout(op, tuple(inputs), params)
            drawn = labelled(names, invoke(op, op, given)[-len(names) :] if names else ())
        leaves = {**setting.leaves, **{n: setting.variant.leaves[name_of(n)] for n in drawn}}
        shapes = {**setting.shapes, **{label: array.shape for label, array in drawn.items()}}
        return replace(setting, leaves=leaves, shapes=shapes, kept=kept)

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
        count = 2 if self.full or settings is self.settings[0] else 1
        return self._cases(dtype, *settings[:count])

    def _long(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """The oracle can afford many steps only of a cell with no products."""
        if self._scan and not self._scan.cell.leaves_frame:
            yield from self._cases(dtype, self.shaped(settings[0], steps=_LONG))

    def _random(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        """Enough draws to show their distribution. That is too large for the oracle."""
        if settings[0].reads_draws and (large := self.shaped(settings[0], _MANY)):
            yield _filled(large)

    def _shapes(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        return self._cases(dtype, self.shaped(settings[0], (1, 1), steps=1))

    def _empty(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        if not any(node.op in ("max", "min", "pick") for node in settings[0].reductions):
            yield from self._cases(dtype, self.shaped(settings[0], (0, 2)))

    def _axes(self, settings: list[Setting], dtype: DType) -> Iterator[Case]:
        setting: Any = settings[0]
        yield from self._cases(dtype, setting)
        if not self._scan and any(map(dropped_axes, setting.variant.outputs)):
            keeping = replace(setting, keepdims=True)
            yield from self.array_cases(keeping, dtype, [replace(_ANY, keepdims=True)])
        for name in setting.cell.axis_params:
            other = replace(setting.cell, params={**setting.cell.params, name: -2})
            yield from self._cases(dtype, self.shaped(other))


def _kept_by_dropout(op: Any, inputs: tuple[Any, ...], params: tuple[Any, ...]) -> dict[int, Any]:
    """For each sweep that has dropout, what it leaves of an input of ones."""
    draws, kept = (None,) * len(op.record.signature.draws), {}
    call = LayeredCall(op._methods.outline, inputs, params, rng=SEED, draws=draws)

    def apply(part: Any, arrays: Any) -> Any:
        if part[1] is None:
            kept[part[0]] = call.run("value", part, [np.ones_like(arrays[0])], None) != 0
        return call.outputs(part, call.run("value", part, arrays, None))

    call.stack.forward(call.arrays, apply)
    return kept


def _filled(setting: SteppedSetting) -> Case:
    """Arrays that the op accepts, with nothing known of its results."""
    point = (setting.search(FLOAT32).anchor or {}) | dict.fromkeys(index_inputs(setting), 0)
    arrays: dict[str, Any] = {
        label: np.full(setting.shapes[label], point.get(leaf.attr.name, 1), TYPES[leaf.kind])
        for label, leaf in setting.leaves.items()
    }
    return Case(setting, [], arrays, {}, [], {}, [])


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
