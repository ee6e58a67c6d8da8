"""Runs a phase on a device, as a loop of Python, with a plan for each shape of block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opgen.runtime import layouts
from opgen.runtime.arrays.cuda import CUDA
from opgen.runtime.blocks.grid import Grid, Window
from opgen.runtime.blocks.phases import Phase
from opgen.runtime.blocks.work import Arrays
from opgen.runtime.cuda import launching
from opgen.runtime.engines import Run, Target
from opgen.runtime.planner import Shape
from opgen.runtime.record import First, Position


class LoopedPhase:
    def __init__(self, phase: Phase, arrays: Arrays, target: Target, plan: Callable[..., Any]):
        """`plan` makes a `Plan`."""
        self._phase, self._arrays, self._target, self._plan = phase, arrays, target, plan
        self._grid, self._plans = Grid(phase, arrays), dict[Any, Any]()
        constants = arrays.program.from_frame.items()
        self._program = arrays.program._replace(
            from_frame={n: each for n, each in constants if not isinstance(each, Position | First)},
        )

    def for_params(self, params: Mapping[str, Any]) -> Run:
        phase, arrays, compute = self._phase, self._arrays, self._arrays.frame.compute
        blocks, runners = self._grid.blocks(params), dict[Any, Any]()
        reads, results = (list(map(arrays.place, each)) for each in (phase.reads, phase.results))
        outs = (None,) * len(results)

        def run(scalars: Any, *given: Any) -> tuple[Any, ...]:
            whole = [place.align(array) for place, array in zip(reads, given, strict=False)]
            totals = [launching.zeros(place.shape, compute) for place in results]
            aligned = [place.align(total) for place, total in zip(results, totals, strict=True)]
            for starts, extents in zip(
                blocks.starts.tolist(), blocks.extents.tolist(), strict=True
            ):
                box = {
                    a: slice(s, s + n) for a, s, n in zip(blocks.axes, starts, extents, strict=True)
                }
                parts = tuple(_part(array, box) for array in whole)
                if (key := (*extents, layouts.key(parts))) not in runners:
                    shape = blocks.shape(arrays.frame.shape, extents)
                    runners[key] = self._plan_for(key, shape, parts).runner(params)
                for total, found in zip(aligned, runners[key](parts + outs), strict=True):
                    CUDA.added(_part(total, box), found)
            return tuple(
                total
                if out is None and place.dtype == compute
                else CUDA.copied(total, place.dtype, out)
                for total, place, out in zip(totals, results, given[len(reads) :], strict=True)
            )

        return run

    def _plan_for(self, key: Any, shape: Shape, parts: tuple[Any, ...]) -> Any:
        if key not in self._plans:
            phase, arrays, window = self._phase, self._arrays, Window(self._arrays.frame, shape)
            window.places |= {name: window.part(arrays.place(name)) for name in phase.reads}
            places = {
                n: window.part(arrays.place(n)).retyped(window.compute) for n in phase.results
            }
            named, outs = dict(zip(phase.reads, parts, strict=True)), (None,) * len(places)
            block = [(work.step, list(work.stores)) for work in phase.works]
            self._plans[key] = self._plan(
                self._program, window, self._target, named, places, outs, block=block
            )
        return self._plans[key]


def _part(array: Any, box: Mapping[int, slice]) -> Any:
    every = slice(None)
    return array[tuple(every if n == 1 else box.get(a, every) for a, n in enumerate(array.shape))]
