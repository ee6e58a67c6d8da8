"""Runs a phase in one call of the launcher, whose threads each take whole blocks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arrays.rows import PRODUCTS
from opgen.runtime.blocks.calls import Block
from opgen.runtime.blocks.grid import Blocks, Grid
from opgen.runtime.blocks.phases import ENOUGH_TASKS, Phase, copied_bytes, shared_axis
from opgen.runtime.blocks.results import Repeats, Result, Sum
from opgen.runtime.blocks.slices import Slice, slices_of
from opgen.runtime.blocks.work import LEAST_BLOCK, Arrays, View
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import scalar_values
from opgen.runtime.library import remember
from opgen.runtime.native.pieces import LAUNCHER, Piece
from opgen.runtime.planner import Launch, Layout, divide_up
from opgen.runtime.record import ArrayStep

_KERNEL, _ROUTINE, _CLEAR = range(3)
_COPY = -1
"""In place of an axis: the number of the copy that a block adds to."""
_MOST_TASKS = 256


class _Encoded(NamedTuple):
    code: Any
    scalars: dict[int, str]
    """The words of `code` that stand for a scalar."""
    blocks: Any
    tasks: Any
    launches: tuple[Any, ...]
    scratch_bytes: int


class NativePhase:
    def __init__(
        self, phase: Phase, arrays: Arrays, target: Target, layouts: Mapping[str, Layout]
    ) -> None:
        self._phase, self._arrays = phase, arrays
        self._engine: Any = target.engine
        self._threads, self._grid = target.threads, Grid(phase, arrays)
        self._encoded: dict[Any, _Encoded] = {}
        counts = phase.counts(arrays.frame.shape)
        summed = frozenset[int]().union(*phase.results.values())
        self._apart = {axis: count for axis, count in counts.items() if axis not in summed}
        self._shared = shared_axis(phase, counts, arrays)
        self._copies = 1 if self._shared is None else self._copies_along(self._shared, counts)
        self._views = {
            name: self._view(number, name, layouts[name]) for number, name in enumerate(phase.reads)
        }
        self._excess: dict[str, View] = {}
        self._results = [self._result(name, layouts[name], counts) for name in phase.results]
        for name, result in zip(phase.results, self._results, strict=True):
            number = len(self._views) + len(self._excess)
            view = self._view(number, name, result.layout)
            if self._shared in phase.results[name]:
                view = view._replace(moves=(*view.moves, (_COPY, view.bytes)))
            self._views[name], self._excess[name] = view, view._replace(array=number + 1)

    def _result(self, name: str, layout: Layout, counts: Mapping[int, int]) -> Result:
        phase, arrays = self._phase, self._arrays
        if not (along := phase.results[name]):
            has_gaps = not arrays.axes(name).isdisjoint(self._grid.masked[1:])
            return Result(layout, has_gaps=has_gaps)
        work = next(work for work in phase.works if name in work.stores)
        repeats = Repeats(math.prod(counts.get(axis, 1) for axis in along))
        if name == work.table and isinstance(work.step, ArrayStep):
            indices, summed = [own[0] for _, own in work.lookups], arrays.summed(work, name)
            repeats = Repeats(len(indices) * math.prod(work.loop[axis] for axis in summed))
            are_given = all(
                n in phase.reads and arrays.place(n).dtype.kind in "iu" for n in indices
            )
            # Counting an index costs as much as compensating a few sums does.
            spared = math.prod(work.loop) + arrays.size(name)
            pays = spared >= LEAST_BLOCK * max(map(arrays.size, indices))
            if are_given and pays and work.indexed[0] in arrays.axes(name):
                each = max(
                    math.prod(work.loop[a] for a in summed - arrays.axes(n)) for n in indices
                )
                places = tuple(map(phase.reads.index, indices))
                repeats = Repeats(each, places, arrays.frame.shape[work.indexed[0]])
        elif work.how in PRODUCTS:
            repeats = Repeats(1)  # As in BLAS, partial products are simply added.
        copies = self._copies if self._shared in along else 1
        return Sum(layout, arrays.frame.compute, copies, repeats)

    def _copies_along(self, axis: int, counts: Mapping[int, int]) -> int:
        """Together they take no more memory than the phase's arrays do, unless they are two. One
        that would take longer to clear and add up than all the blocks do is not worth a thread."""
        phase, arrays = self._phase, self._arrays
        entries = copied_bytes(phase, axis, arrays) // arrays.frame.compute.itemsize
        if entries > sum(math.prod(work.loop) * max(len(work.lookups), 1) for work in phase.works):
            return 1
        room = sum(map(arrays.bytes, (*phase.reads, *phase.results)))
        most = max(2, room // (2 * copied_bytes(phase, axis, arrays)))
        wanted = divide_up(2 * ENOUGH_TASKS, math.prod(self._apart.values()))
        return min(counts[axis], 1 << min(wanted, most).bit_length() - 1)

    def _view(self, number: int, name: str, layout: Layout) -> View:
        strides = self._arrays.place(name).aligned_strides(layout.strides)
        moves = tuple((axis, strides[axis]) for axis in self._grid.axes)
        return View(number, layout.dtype, self._arrays.place(name).aligned, strides, 0, moves)

    def for_params(self, params: Mapping[str, Any], known: Mapping[str, Any]) -> Run:
        """`known` has the arrays that are the same in every call."""
        slices = slices_of(self._phase, self._arrays, known)
        if (encoded := self._encoded.get(key := (self._grid.key(params), *slices.items()))) is None:
            encoded = remember(self._encoded, key, self._encode(self._grid.blocks(params), slices))
        values = scalar_values(self._arrays.program, self._arrays.frame, params)
        code = encoded.code.copy()
        code.view(np.float64)[list(encoded.scalars)] = [values[n] for n in encoded.scalars.values()]
        plan = (code, encoded.blocks, encoded.tasks, encoded.launches, encoded.scratch_bytes)
        run_blocks, count = self._engine.launcher.run_blocks, len(self._phase.reads)

        def run(scalars: Any, *given: Any) -> tuple[Any, ...]:
            reads, pairs = given[:count], list(zip(self._results, given[count:], strict=True))
            buffers = [each for result, out in pairs for each in result.buffers(out, reads)]
            run_blocks(*plan, self._threads, (*reads, *buffers))
            written = zip(pairs, buffers[::2], strict=True)
            return tuple([result.finished(out, array) for (result, out), array in written])

        return run

    def _encode(self, blocks: Blocks, slices: Mapping[str, Sequence[Slice]]) -> _Encoded:
        shapes, kinds = np.unique(blocks.extents, axis=0, return_inverse=True)
        phase, arrays = self._phase, self._arrays
        variants = [
            Block(phase, arrays, shape, blocks.axes, self._views, self._excess, slices)
            for shape in (blocks.shape(arrays.frame.shape, own) for own in shapes.tolist())
        ]
        targets = [call.target for variant in variants for call in variant.calls]
        named = (w for variant in variants for c in variant.calls for w in (c.target, *c.words))
        self._engine.store.load([LAUNCHER, *(each for each in named if isinstance(each, Piece))])
        loaded = self._engine.store.loaded
        runs = self._engine.prepare_all([each for each in targets if isinstance(each, Launch)])
        code, scalars, entries, launched = list[int](), dict[int, str](), [], 0
        for variant in variants:
            entries.append(len(code))
            code.append(len(variant.calls))
            for target, views, words, names in variant.calls:
                if isinstance(target, Launch):
                    code += [_KERNEL, launched]
                    launched += 1
                else:
                    code += [_ROUTINE, loaded[target]] if target else [_CLEAR, 0]
                code += [len(views), len(words) + len(names)]
                for view in views:
                    moves = dict(view.moves)
                    code += [view.array, view.offset]
                    code += [moves.get(axis, 0) for axis in (*blocks.axes, _COPY)]
                code += [loaded[word] if isinstance(word, Piece) else word for word in words]
                scalars |= dict(enumerate(names, start=len(code)))
                code += [0] * len(names)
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
