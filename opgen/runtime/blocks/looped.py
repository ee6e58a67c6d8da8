"""Runs a phase on a device, as a loop of Python, with a plan for each shape of block."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arrays.cuda import CUDA
from opgen.runtime.blocks.grid import Grid, Window
from opgen.runtime.blocks.phases import Phase
from opgen.runtime.blocks.work import Arrays
from opgen.runtime.cuda import launching
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import Place
from opgen.runtime.planner import Layout, Shape
from opgen.runtime.record import First, Position


class _Result(NamedTuple):
    place: Place
    """With the type in which blocks leave it."""
    layout: Layout
    is_added: bool
    """Whether blocks add to it. Otherwise each writes its own part."""

    def begun(self, out: Any) -> Any:
        if self.is_added:
            return launching.zeros(self.place.shape, self.place.dtype)
        if self.place.dtype != self.layout.dtype:
            return launching.empty(self.place.shape, self.place.dtype)
        return launching.laid_out(self.layout) if out is None else out

    def finished(self, total: Any, out: Any) -> Any:
        is_there = (total.dtype, total.shape, total.strides) == self.layout
        if total is out or (is_there and out is None):
            return total
        out = launching.laid_out(self.layout) if out is None else out
        return CUDA.copied(total, out.dtype, out)


class LoopedPhase:
    def __init__(
        self,
        phase: Phase,
        arrays: Arrays,
        target: Target,
        made: Mapping[str, Layout],
        plan: Callable[..., Any],
    ):
        """`made` has the layouts of its results, and `plan` makes a `Plan`."""
        self._phase, self._arrays, self._target, self._plan = phase, arrays, target, plan
        self._grid, self._plans = Grid(phase, arrays), dict[Any, Any]()
        constants = arrays.program.from_frame.items()
        self._program = arrays.program._replace(
            from_frame={n: each for n, each in constants if not isinstance(each, Position | First)},
        )
        self._results = {name: self._result(name, made[name]) for name in phase.results}

    def _result(self, name: str, layout: Layout) -> _Result:
        phase, arrays = self._phase, self._arrays
        own, narrowed = arrays.axes(name), self._grid.masked[1:]
        is_added = bool(phase.results[name] or phase.sizes.keys() - own or own & {*narrowed})
        is_rounded = not is_added and all(name not in work.reads for work in phase.works)
        dtype = layout.dtype if is_rounded else np.promote_types(layout.dtype, arrays.frame.compute)
        return _Result(arrays.place(name).retyped(dtype), layout, is_added)

    def for_params(self, params: Mapping[str, Any]) -> Run:
        arrays, results = self._arrays, list(self._results.values())
        blocks, runners = self._grid.blocks(params), dict[Any, Any]()
        reads = list(map(arrays.place, self._phase.reads))

        def run(scalars: Any, *given: Any) -> tuple[Any, ...]:
            whole = [place.align(array) for place, array in zip(reads, given, strict=False)]
            outs = given[len(reads) :]
            totals = list(map(_Result.begun, results, outs))
            aligned = [own.place.align(total) for own, total in zip(results, totals, strict=True)]
            for starts, extents in zip(
                blocks.starts.tolist(), blocks.extents.tolist(), strict=True
            ):
                box = {
                    a: slice(s, s + n) for a, s, n in zip(blocks.axes, starts, extents, strict=True)
                }
                parts, own = ([_part(array, box) for array in each] for each in (whole, aligned))
                parts += [None if r.is_added else x for r, x in zip(results, own, strict=True)]
                if (key := (*extents, layouts.key(tuple(parts)))) not in runners:
                    shape = blocks.shape(arrays.frame.shape, extents)
                    runners[key] = self._plan_for(key, shape, parts).runner(params)
                for result, part, found in zip(results, own, runners[key]((*parts,)), strict=True):
                    if result.is_added:
                        CUDA.added(part, found)
            return tuple(map(_Result.finished, results, totals, outs))

        return run

    def _plan_for(self, key: Any, shape: Shape, parts: Sequence[Any]) -> Any:
        if key not in self._plans:
            phase, arrays, window = self._phase, self._arrays, Window(self._arrays.frame, shape)
            window.places |= {name: window.part(arrays.place(name)) for name in phase.reads}
            places = {name: window.part(own.place) for name, own in self._results.items()}
            named, outs = dict(zip(phase.reads, parts, strict=False)), parts[len(phase.reads) :]
            block = [(work.step, list(work.stores)) for work in phase.works]
            given = (self._program, window, self._target, named, places, outs)
            self._plans[key] = self._plan(*given, block=block, order=phase.order)
        return self._plans[key]


def _part(array: Any, box: Mapping[int, slice]) -> Any:
    every = slice(None)
    return array[tuple(every if n == 1 else box.get(a, every) for a, n in enumerate(array.shape))]
