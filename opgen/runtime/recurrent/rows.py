"""Prints a region's kernels as statements that work on one row: the last axis of its frame.

The statements are both C and CUDA. They call the scalar bodies that the module holds, and expect
`T`, `width` and `scalars` to be defined.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.frame import Frame, scalar_values
from opgen.runtime.planner import prune, row_results, written_by
from opgen.runtime.record import (
    Axes,
    First,
    Kernel,
    Position,
    Program,
    Reduce,
    Stage,
    Variant,
)

_TYPES = {"float": "T", "wide": "double", "int": "og_int", "bool": "T"}


class Slot(NamedTuple):
    """Where a value's row is."""

    pointer: str
    wide: bool
    """False if it has one entry for the whole row."""
    adds: bool = False
    """Whether a result is added to what is there."""

    def __str__(self) -> str:
        return f"{self.pointer}[{'i' if self.wide else 0}]"


def axes_used(variant: Variant) -> list[Axes]:
    """Those along which the value or the gradients reduce or count."""
    programs = (variant.value, variant.vjp)
    found = [axes for p in programs for kernel in p.steps for axes in (kernel.axes, kernel.over)]
    found += [constant.axes for program in programs for constant in program.from_frame.values()]
    return [axes for axes in (*variant.reduces, *found) if axes]


def works_by_rows(variant: Variant, frame: Frame) -> bool:
    """Whether the value and the gradients reduce along no axis but the last."""
    kernels = (*variant.value.steps, *variant.vjp.steps)
    reduced = axes_used(variant)
    others = {axis for axes in reduced for axis in frame.resolve(axes)} - {len(frame.shape) - 1}
    if not all(isinstance(kernel, Kernel) for kernel in kernels):
        return False
    rows = bool(frame.shape) and all(frame.shape) and not (variant.picks or variant.requirements)
    return rows and all(frame.shape[axis] == 1 for axis in others)


def stored_type(dtype: Any) -> str:
    return "double" if dtype.kind in "iu" else "T"


def stored(array: Any, compute: Any) -> Any:
    """As a row kernel reads it: ints as doubles, bools as floats, and rows without gaps."""
    dtype = np.dtype(np.float64) if array.dtype.kind in "iu" else compute
    if array.dtype != dtype:
        return array.astype(dtype, order="C")
    gaps = array.ndim and array.shape[-1] > 1 and array.strides[-1] != dtype.itemsize
    return array.copy("C") if gaps or not getattr(array.flags, "aligned", True) else array


def arrays_read(program: Program, wanted: Collection[str]) -> list[str]:
    return list(dict.fromkeys(name for output in wanted for name in program.outputs[output]))


class RowPrinter:
    """Collects the bodies and the scalars of all the statements that it prints."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params = params
        self._bodies: dict[str, tuple[str, Stage]] = {}
        self.scalars: list[float] = []

    @property
    def definitions(self) -> str:
        bodies = self._bodies.values()
        return "\n".join(stage.function(f"OG_INLINE void {name}(") for name, stage in bodies)

    @property
    def calls(self) -> set[str]:
        return {call for _, stage in self._bodies.values() for call in stage.calls}

    def statements(
        self, program: Program, frame: Frame, reads: Mapping[str, Slot], writes: Mapping[str, Slot]
    ) -> list[str]:
        needed, kernels = set(writes), []
        for kernel in reversed(program.steps):
            if needed.intersection(kernel.stores):
                assert isinstance(kernel, Kernel)
                kernels.append((kernel, needed.intersection(kernel.stores)))
                needed.update(prune(kernel, needed)[1])
        places: dict[str, Slot | str] = {**reads}
        for name, value in self._scalar_values(program, frame).items():
            if name in needed:
                places[name] = f"scalars[{len(self.scalars)}]"
                self.scalars.append(float(value))
        for name, constant in program.from_frame.items():
            if isinstance(constant, First | Position) and name in needed:
                varies = math.prod(frame.constant(constant, np).shape) > 1
                place = "OG_FIRST + i" if varies else "0"
                places[name] = place + " == 0" * isinstance(constant, First)
        lines: list[str] = []
        for kernel, stores in reversed(kernels):
            lines += self._kernel(program, frame, kernel, stores, places, writes, len(lines))
        return ["{", *lines, "}"]

    def _scalar_values(self, program: Program, frame: Frame) -> dict[str, Any]:
        values = {n: v for n, v in self._params.items() if isinstance(v, int | float)}
        values = {name: values[name] for name in values if name in program.arguments}
        return scalar_values(program, frame, values)

    def _kernel(
        self,
        program: Program,
        frame: Frame,
        kernel: Kernel,
        stores: Collection[str],
        places: dict[str, Slot | str],
        writes: Mapping[str, Slot],
        number: int,
    ) -> list[str]:
        def has_row(axes: Axes) -> bool:
            return len(frame.shape) - 1 in frame.resolve(axes)

        stages, live = prune(kernel, stores)
        length = "1" if has_row(kernel.over) else "width"
        per_row = row_results(stages)
        read = {n for stage in stages for names in written_by(stage).values() for n in names}
        lines, totals = [], []
        targets: dict[str, list[Slot]] = {}
        for index, name in enumerate(n for s in stages for n in written_by(s) if n in live):
            # Rows along an axis of length 1 are single entries.
            wide = length != "1" and (name not in per_row or not has_row(kernel.axes))
            target = writes.get(name) if name in stores else None
            summed = target is not None and wide and not target.wide
            targets[name] = [] if target is None or summed else [target]
            if name in read or summed or target is None:
                places[name] = local = Slot(f"t{number}_{index}", wide)
                kind = _TYPES[program.kinds.get(name, "float")]
                lines.append(f"{kind} {local.pointer}[{'OG_HELD' if wide else 1}];")
                targets[name].append(local)
                if target is not None and summed:
                    totals.append(f"OG_ROW_sum({_assigning(target)}, {local.pointer}, width)")

        def loop(once: bool) -> str:
            return f"OG_ALONG({1 if once and has_row(kernel.axes) else length})"

        for stage in stages:
            if isinstance(stage, Reduce):
                term, (result,) = places[stage.term], targets[stage.result]
                if length == "1" or not has_row(kernel.axes):
                    lines.append(f"{loop(True)} {result} = {term};")
                    continue
                assert isinstance(term, Slot)
                terms = term.pointer if term.wide else f"{result.pointer}_terms"
                if not term.wide:
                    lines.append(f"T {terms}[OG_HELD]; {loop(False)} {terms}[i] = {term};")
                lines.append(f"OG_ROW_{stage.how}({result} =, {terms}, {length})")
                continue
            wanted = [name for name in stage.writes if name in targets]
            used = {name for write in wanted for name in stage.writes[write]}
            arguments = [str(places[name]) if name in used else "0" for name in stage.reads]
            results = {name: f"w{index}" for index, name in enumerate(stage.writes)}
            new = (f"body{len(self._bodies)}", stage)
            body, _ = self._bodies.setdefault(stage.function(""), new)
            lines.append(f"{loop(stage.per_row)} {{")
            for name, result_name in results.items():
                kind = program.kinds.get(name, "float")
                lines.append(f"{'bool' if kind == 'bool' else _TYPES[kind]} {result_name};")
            lines.append(
                f"{body}({', '.join([*arguments, *(f'&{r}' for r in results.values())])});"
            )
            lines += [f"{_assigning(s)} {results[name]};" for name in wanted for s in targets[name]]
            lines.append("}")
        return lines + totals


def _assigning(slot: Slot) -> str:
    return f"{slot} {'+=' if slot.adds else '='}"
