"""Finds arguments for an op with products or for a scan, whose spec need give no shapes."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opgen.runtime.arguments import checked_params
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent import blame, record
from opgen.runtime.recurrent.loop import INTERVAL
from opgen.spec.declaration import ELLIPSIS, Declaration, Variant
from opgen.testing.scans_oracle import Formula, results_of

_BATCHES = (3, 3, 2, 1)
_WIDTHS = (4, 6, 8, 12, 16)
_INPUT_WIDTH = 5
_TRIES = 300
_RANGES = ((-1.0, 1.0), (0.1, 0.9), (-0.9, -0.1), (1.1, 2.0))
_PARAM_VALUES = {"float": (0.5, 2.0, -0.5), "int": (2, 1, 0), "axis": (-1,)}
_MISFITS = (ValueError, IndexError, ZeroDivisionError)


def mapped(function: Any, value: Any, *others: Any) -> Any:
    """Apply `function` to each array in nested lists. None stays None."""
    if isinstance(value, list | tuple):
        return [mapped(function, *items) for items in zip(value, *others, strict=True)]
    return None if value is None else function(value, *others)


def flattened(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [array for item in value for array in flattened(item)]
    return [] if value is None else [value]


class Case:
    """Seeded arguments in float64 for one variant. A batch shrinks, and dropout is on."""

    def __init__(self, op: Declaration, stepped: record.Stepped, index: int) -> None:
        self._op, self._record, self._steps = op, stepped, stepped.variants[index]
        self.cell = op.scan.cell if op.scan else op
        self.variant: Variant = op.variants[index]
        self._random = np.random.default_rng(index)
        self._kinds = {
            member: self.variant.leaves[member].kind
            for given in self.cell.inputs
            for member in given.members
            if member in self.variant.leaves
        }
        self._over = op.scan.over if op.scan else ()
        self._states = [state for state, _ in op.scan.carry] if op.scan else []
        self._layered = op.scan is not None and op.scan.layers
        self.params = self._params()
        self._layers = self._shapes()
        if self._layered:
            self.params["n_layers"] = len(self._layers)

    def formula(self) -> Formula:
        return Formula(self.cell, self.variant, self.params)

    def candidates(self) -> Iterator[dict[str, Any]]:
        """Inputs from ever other ranges, until the caller finds some inside the domain."""
        ranges = {given.name: _RANGES[0] for given in self.cell.inputs}
        for _ in range(_TRIES):
            yield self._inputs(ranges)
            ranges = {name: _RANGES[self._random.integers(len(_RANGES))] for name in ranges}
        raise AssertionError(f"found no arguments inside the domain of {self._op.name}")

    def _params(self) -> dict[str, Any]:
        when, options = self.variant.when, {}
        for param in self._op.params:
            if param.type in ("choice", "bool"):
                options[param.name] = [when[param.name]]
            elif param.optional and not when[param.name]:
                options[param.name] = [None]
            elif param.required or param.optional:
                options[param.name] = list(_PARAM_VALUES[param.type])
            else:
                options[param.name] = [param.default]
        for values in itertools.islice(itertools.product(*options.values()), _TRIES):
            try:
                return checked_params(self._record, values)  # type: ignore[arg-type]
            except ValueError:
                continue
        raise AssertionError(f"found no params in range for {self._op.name}; give them defaults")

    def _shapes(self) -> list[dict[str, Shape]]:
        """The shapes of the cell's inputs, in each layer."""
        for first in self._proposals(_INPUT_WIDTH):
            if (emitted := self._emitted(first)) is None:
                continue
            if self._op.scan is None or not self._layered:
                return [first]
            width = emitted[-1] * (1 + self._op.scan.bidirectional)
            upper = self._fitted(first | {self._over[0]: (*emitted[:-1], width)})
            return [first] if self._emitted(upper) is None else [first, upper]
        raise AssertionError(f"found no shapes that fit {self._op.name}; give its cell an example")

    def _proposals(self, input_width: int) -> Iterator[dict[str, Shape]]:
        batch, cell = _BATCHES[0], self.cell
        if cell.frame and not self._layered:
            lengths = dict(zip(cell.frame, itertools.cycle((3, 5, 4, 2))))
            yield {name: self._declared(name, lengths) for name in self._kinds}
        matrices = {n for n in blame.matrices_of(self._steps, 0) if self._is_weight(n)}
        matrices |= blame.matrices_of(self._steps)
        for width in _WIDTHS:
            plain: dict[str, Shape] = {
                name: (width, width)
                if name in matrices
                else (width,)
                if self._is_weight(name)
                else (batch, width)
                for name in self._kinds
            }
            plain |= {
                n: (batch, 1) for n, k in self._kinds.items() if k == "int" and cell.has_steps
            }
            yield self._fitted(plain | dict.fromkeys(self._over[:1], (batch, input_width)))
            yield plain
        for example in cell.examples:
            given = {i.name: i for i in cell.inputs if i.name in example.arguments}
            shapes = {
                member: np.shape(value)
                for name, item in given.items()
                for member, value in zip(
                    item.members,
                    example.arguments[name] if item.count else [example.arguments[name]],
                    strict=False,
                )
            }
            if shapes.keys() == self._kinds.keys():
                yield {n: (batch, *s[1:]) if self._is_rows(n) else s for n, s in shapes.items()}
        for width in itertools.islice(itertools.cycle(_WIDTHS[:2]), _TRIES):
            ranks = {name: int(self._random.integers(1, 4)) for name in self._kinds}
            ranks |= {name: 2 for name in matrices if self._is_weight(name) and name in ranks}
            yield {
                name: (batch if self._is_rows(name) else width, *[width] * (rank - 1))
                for name, rank in ranks.items()
            }

    def _declared(self, name: str, lengths: Mapping[str, int]) -> Shape:
        forms = next(given.forms for given in self.cell.inputs if given.name == name)
        axes = next(form.axes for form in forms if form.kind == self._kinds[name])
        return tuple(
            lengths.get(a, lengths.get(ELLIPSIS, 1)) for a in (lengths if axes is None else axes)
        )

    def _is_rows(self, name: str) -> bool:
        return self._layered and name in (*self._over, *self._states)

    def _is_weight(self, name: str) -> bool:
        return name not in (*self._over, *self._states) and (
            self._op.scan is not None or "[" in name
        )

    def _fitted(self, shapes: dict[str, Shape]) -> dict[str, Shape]:
        weights = [name for name in shapes if self._is_weight(name)]
        carry = self._record.scan.carry if self._record.scan else {}
        return shapes | blame.misshapen(self._record.regions, self._steps, shapes, weights, carry)

    def _emitted(self, shapes: Mapping[str, Shape]) -> Shape | None:
        """The shape of the first output to be emitted, or None if `shapes` do not fit the cell."""
        scan, arrays = self._op.scan, self._grouped({n: np.zeros(s) for n, s in shapes.items()})
        arrays |= {draw.name: np.zeros(()) for draw in self.cell.draws}
        try:
            with warnings.catch_warnings(action="ignore"):
                results = self.formula()(arrays)
        except _MISFITS:
            return None
        found = {o.name: r.shape for o, r in zip(self.cell.outputs, results, strict=True)}
        if scan is None:
            return ()
        if any(found[following] != shapes[state] for state, following in scan.carry):
            return None
        emitted = found[scan.emit[0]] if scan.emit else ()
        return None if scan.layers and len(emitted) < 2 else emitted

    def _grouped(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {
            given.name: [arrays[m] for m in given.members] if given.count else arrays[given.name]
            for given in self.cell.inputs
            if given.members[0] in arrays
        }

    def _inputs(self, ranges: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
        scan = self._op.scan

        def sample(name: str, shape: Shape) -> Any:
            if self._kinds[name] != "float":
                return self._random.integers(2, size=shape).astype(self._kinds[name])
            return self._random.uniform(*ranges[name.partition("[")[0]], shape)

        if scan is None or not scan.layers:
            shapes = dict(self._layers[0])
            # Past the first checkpoint, unless products make so many steps slow or chaotic.
            steps = len(_BATCHES) if self.cell.has_steps else INTERVAL + 3
            for name in self._over:
                axis = scan.axis % (len(shapes[name]) + 1) if scan else 0
                shapes[name] = (*shapes[name][:axis], steps, *shapes[name][axis:])
            found = self._grouped({name: sample(name, shape) for name, shape in shapes.items()})
            return {given.name: found.get(given.name) for given in self._op.inputs}
        sweeps = [
            self._grouped({name: sample(name, shape) for name, shape in shapes.items()})
            for shapes in self._layers
            for _ in range(1 + scan.bidirectional)
        ]
        found = {f"{name}s": [each[name] for each in sweeps] for name in sweeps[0]}
        found |= {f"{name}x": np.stack(found.pop(f"{name}s")) for name in self._states}
        row = self._layers[0][scan.over[0]][1:]
        found[f"{scan.over[0]}s"] = [sample(scan.over[0], (batch, *row)) for batch in _BATCHES]
        return {given.name: found.get(given.name) for given in self._op.inputs}

    def truth(self, formula: Formula, arguments: Mapping[str, Any]) -> list[Any]:
        return results_of(self._op, formula, {**self.params, **arguments})
