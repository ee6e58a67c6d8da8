"""Runs a phase in one call of the launcher, whose threads each take whole blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.blocks.calls import Block, View
from opgen.runtime.blocks.grid import Blocks, Grid
from opgen.runtime.blocks.phases import ENOUGH_TASKS, Phase, copied_bytes, shared_axis
from opgen.runtime.blocks.work import Arrays
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import scalar_values
from opgen.runtime.library import remember
from opgen.runtime.native.pieces import LAUNCHER, Piece
from opgen.runtime.planner import Launch, Layout, Shape, dense_strides

_KERNEL, _ROUTINE, _CLEAR = range(3)
_COPY = -1
"""In place of an axis: the number of the copy that a block adds to."""
_MOST_TASKS = 256


class _Sum(NamedTuple):
    """A result that blocks add to. Its totals lie as it does, in so many copies."""

    result: int
    copies: int
    order: Shape


class _Encoded(NamedTuple):
    code: Any
    scalars: dict[int, str]
    """The words of `code` that stand for a scalar."""
    blocks: Any
    tasks: Any
    launches: tuple[Any, ...]
    scratch_bytes: int
    used: frozenset[int]
    """The arrays of the call that some block reads or writes."""


class NativePhase:
    def __init__(
        self,
        phase: Phase,
        arrays: Arrays,
        target: Target,
        layouts: Mapping[str, Layout],
        aligned: Callable[[str, Layout], Shape],
        drawn: Collection[str],
    ) -> None:
        """`aligned` gives an array's strides along the frame's axes, if it had that layout."""
        self._phase, self._arrays, self._drawn = phase, arrays, drawn
        self._engine: Any = target.engine
        self._threads, self._grid = target.threads, Grid(phase, arrays)
        self._layouts = [layouts[name] for name in phase.results]
        self._encoded: dict[Any, _Encoded] = {}
        shape = arrays.frame.shape
        counts = {axis: -(-shape[axis] // size) for axis, size in phase.sizes.items()}
        summed = frozenset[int]().union(*phase.results.values())
        self._apart = {axis: count for axis, count in counts.items() if axis not in summed}
        self._shared = shared_axis(phase, counts, arrays)
        self._copies = 1 if self._shared is None else self._copies_along(self._shared, counts)
        names = [*phase.reads, *phase.results]
        self._views = {
            name: self._view(number, name, layouts[name], aligned(name, layouts[name]))
            for number, name in enumerate(names)
        }
        self._excess: dict[str, View] = {}
        self._sums: list[_Sum] = []
        for number, (name, along) in enumerate(phase.results.items()):
            if along:
                self._add_sum(number, name, len(names) + 2 * len(self._sums), aligned)
        self._zeroed = [
            number
            for number, (name, along) in enumerate(phase.results.items())
            if not along and self._grid.masked and self._grid.masked[1] in arrays.axes(name)
        ]

    def _copies_along(self, axis: int, counts: Mapping[int, int]) -> int:
        """Together they take no more memory than the phase's arrays do, unless they are two."""
        phase, arrays = self._phase, self._arrays
        room = sum(map(arrays.bytes, (*phase.reads, *phase.results)))
        most = max(2, room // (2 * copied_bytes(phase, axis, arrays)))
        wanted = -(-2 * ENOUGH_TASKS // math.prod(self._apart.values()))
        return min(counts[axis], 1 << min(wanted, most).bit_length() - 1)

    def _view(self, number: int, name: str, layout: Layout, strides: Shape) -> View:
        moves = tuple((axis, strides[axis]) for axis in self._grid.axes)
        return View(number, layout.dtype, self._arrays.place(name).aligned, strides, 0, moves)

    def _add_sum(
        self, result: int, name: str, number: int, aligned: Callable[[str, Layout], Shape]
    ) -> None:
        layout, compute = self._layouts[result], self._arrays.frame.compute
        order = _order_of(layout)
        layout = Layout(compute, layout.shape, dense_strides(layout.shape, compute.itemsize, order))
        view = self._view(number, name, layout, aligned(name, layout))
        copies = self._copies if self._shared in self._phase.results[name] else 1
        view = view._replace(moves=(*view.moves, (_COPY, view.bytes * (copies > 1))))
        self._views[name], self._excess[name] = view, view._replace(array=number + 1)
        self._sums.append(_Sum(result, copies, order))

    def for_params(self, params: Mapping[str, Any]) -> Run:
        if (encoded := self._encoded.get(key := self._grid.key(params))) is None:
            encoded = remember(self._encoded, key, self._encode(self._grid.blocks(params)))
        values = scalar_values(self._arrays.program, self._arrays.frame, params)
        code = encoded.code.copy()
        code.view(np.float64)[list(encoded.scalars)] = [values[n] for n in encoded.scalars.values()]
        launcher, compute = self._engine.launcher, self._arrays.frame.compute
        plan = (code, encoded.blocks, encoded.tasks, encoded.launches, encoded.scratch_bytes)
        orders, count = list(map(_order_of, self._layouts)), len(self._phase.reads)

        def run(scalars: Any, *given: Any) -> tuple[Any, ...]:
            results = list(given[count:])
            buffers = []
            for number, copies, order in self._sums:
                shape = (copies, *(self._layouts[number].shape[axis] for axis in order))
                buffers += [launcher.empty(shape, compute), None]
                buffers[-2].fill(0)
                if len(given) + len(buffers) - 1 in encoded.used:
                    buffers[-1] = launcher.empty(shape, compute)
                    buffers[-1].fill(0)
            summed = {each.result for each in self._sums}
            for number, (layout, order) in enumerate(zip(self._layouts, orders, strict=True)):
                if results[number] is None and number not in summed:
                    memory = launcher.empty(tuple(layout.shape[a] for a in order), layout.dtype)
                    results[number] = _in_own_order(memory, order)
            for number in self._zeroed:
                results[number].fill(0)
            launcher.run_blocks(*plan, self._threads, (*given[:count], *results, *buffers))
            with np.errstate(all="ignore"):
                for (number, _, order), totals in zip(self._sums, buffers[::2], strict=True):
                    total = _in_own_order(_added_up(totals, launcher), order)
                    if results[number] is None:
                        results[number] = total.astype(self._layouts[number].dtype, copy=False)
                    else:
                        results[number][...] = total
            return tuple(results)

        return run

    def _encode(self, blocks: Blocks) -> _Encoded:
        shapes, kinds = np.unique(blocks.extents, axis=0, return_inverse=True)
        phase, arrays = self._phase, self._arrays
        variants = [
            Block(phase, arrays, shape, self._views, self._excess, self._drawn)
            for shape in (blocks.shape(arrays.frame.shape, own) for own in shapes.tolist())
        ]
        targets = [call.target for variant in variants for call in variant.calls]
        self._engine.store.load([LAUNCHER, *(each for each in targets if isinstance(each, Piece))])
        runs = self._engine.prepare_all([each for each in targets if isinstance(each, Launch)])
        code, scalars, entries, launched = list[int](), dict[int, str](), [], 0
        for variant in variants:
            entries.append(len(code))
            code.append(len(variant.calls))
            for target, views, words in variant.calls:
                names = target.scalars if isinstance(target, Launch) else ()
                if isinstance(target, Launch):
                    code += [_KERNEL, launched]
                    launched += 1
                else:
                    code += [_ROUTINE, self._engine.store.loaded[target]] if target else [_CLEAR, 0]
                code += [len(views), len(words) + len(names)]
                for view in views:
                    moves = dict(view.moves)
                    code += [view.array, view.offset]
                    code += [moves.get(axis, 0) for axis in (*blocks.axes, _COPY)]
                scalars |= dict(enumerate(names, start=len(code)))
                code += [*words, *[0] * len(names)]
        tasks, copies = self._tasks(blocks)
        order = np.argsort(tasks, kind="stable")
        table = np.column_stack([np.array(entries, np.int64)[kinds.ravel()], blocks.starts, copies])
        firsts = np.flatnonzero(np.diff(tasks[order], prepend=-1, append=-1))
        return _Encoded(
            np.array(code, np.int64),
            scalars,
            np.ascontiguousarray(table[order], np.int64),
            firsts,
            tuple(run.__self__ for run in runs),
            max((variant.scratch_bytes for variant in variants), default=0),
            frozenset(v.array for variant in variants for call in variant.calls for v in call.views),
        )

    def _tasks(self, blocks: Blocks) -> tuple[Any, Any]:
        """For each block, its task and the copy that it adds to. A task's blocks run in order."""

        def numbers(axis: int) -> Any:
            return blocks.starts[:, blocks.axes.index(axis)] // self._phase.sizes[axis]

        cells = np.zeros(len(blocks.starts), np.int64)
        copies = cells if self._shared is None else numbers(self._shared) % self._copies
        for axis, count in self._apart.items():
            cells = cells * count + numbers(axis)
        count = math.prod(self._apart.values())
        return cells * min(count, _MOST_TASKS) // count * self._copies + copies, copies


def _order_of(layout: Layout) -> Shape:
    return tuple(sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis])))


def _in_own_order(memory: Any, order: Shape) -> Any:
    """`memory` has an array's axes in `order`."""
    return memory.transpose(sorted(range(len(order)), key=order.__getitem__))


def _added_up(copies: Any, launcher: Any) -> Any:
    if len(copies) == 1:
        return copies[0, ...]
    return np.add.reduce(copies, 0, out=launcher.empty(copies.shape[1:], copies.dtype))
