"""Compiles a loop, writes the tables that `templates/scan/driver.h` describes, and runs it."""

from __future__ import annotations

import array
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.chain import filled
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import scalar_values
from opgen.runtime.library import remember
from opgen.runtime.loops import compiled, copies
from opgen.runtime.loops.buffers import CACHE_LINE, Buffer, Buffers
from opgen.runtime.loops.schedule import Pass, Schedule
from opgen.runtime.loops.source import STAGES, Source
from opgen.runtime.loops.work import Operation, Value
from opgen.runtime.planner import Shape, dense_strides
from opgen.runtime.scene import Scene

_WIDEST_PANEL = 64
_WORK_PER_ENTRY = 20
"""What one operation costs, in multiplications of a product."""
_is_aligned = operator.attrgetter("flags.aligned")


class _Tables(NamedTuple):
    """For one layout of the arrays that a loop is given."""

    buffers: array.array[int]
    copied: list[int]


class NativeLoop:
    """It stands among a program's steps: from the arrays `reads` to the arrays `stores`."""

    def __init__(self, schedule: Schedule, source: Source, scene: Scene, target: Target) -> None:
        self._scene, self._target, self._compute = scene, target, scene.frame.compute
        self._schedule, self._source, roles = schedule, source, schedule.roles
        self.reads = tuple(value.array for value in schedule.given)
        self.stores = tuple(value.array for value in schedule.results)
        self._library, self._entry = compiled.time_loop(
            source.text, self._compute, roles.has_products
        )
        self._memory = memory = Buffers(schedule, scene, target)
        self._matrices = {o.reads[1] for o in source.products}
        self._own = len(self.reads) + len(self.stores)
        self._forms: list[tuple[Shape, Any]] = []
        self._finishers: list[tuple[int, Callable[[Any], Any]]] = []
        totals = [operation for operation in schedule.operations if operation.kind == "total"]
        sums = {operation.result for operation in totals}
        self._made = [self._result(value) for value in schedule.results] + [
            memory.own(value, self._own, is_total=value in sums)
            for value in list(source.buffers)[self._own :]
        ]
        self._staged = {
            number: memory.staged(value, self._own)
            for number, value in enumerate([*schedule.given, *schedule.results])
            if memory.is_turned(value)
        }
        self._lists: list[array.array[int]] = []
        lists = [
            *self._listed(list(itertools.starmap(self._pass, enumerate(schedule.passes)))),
            *self._listed(list(map(self._product, source.products))),
            *self._listed(list(map(self._total, totals))),
            *self._listed([self._series(v) for v in schedule.results if roles.time in v.axes]),
            self._listed([[memory.extent([lane])] for lane in source.lanes])[0],
            len(source.buffers),
            *self._mask(),
        ]
        sizes = [memory.steps, memory.outers, memory.lines, memory.width, memory.stretch]
        tiling = [memory.tile_lines, memory.tile_width, memory.divides_lanes, memory.tasks]
        first, each = memory.arenas()
        self._head = _table(
            [lists, sizes, tiling, [memory.slots, first, each, compiled.ARRAY_HEAD]]
        )
        self._forms.append(((first + memory.slots * each + CACHE_LINE,), np.dtype(np.uint8)))
        self._tables: dict[Any, _Tables] = {}

    def _result(self, value: Value) -> Buffer:
        """It is written where it belongs, or else in the usual layout and then copied."""
        memory, place, number = self._memory, self._scene.place(value.array), len(self._forms)
        index, dtype = len(self.reads) + number, memory.dtype(value)
        strides = self._scene.strides_of(value.array, dense_strides(place.shape, dtype.itemsize))
        is_matrix = len(value.axes & self._schedule.roles.lanes) > 1
        buffer = Buffer(index) if is_matrix else memory.in_array(value, index, strides)
        if buffer and not memory.unsummed(value):
            self._forms.append((place.shape, dtype))
            if dtype != place.dtype:
                rounded = functools.partial(copies.copied, dtype=place.dtype, target=self._target)
                self._finishers.append((number, rounded))
            return buffer
        shape, order = memory.usual(value)
        self._forms.append((tuple(shape[axis] for axis in order), dtype))
        self._finishers.append((number, functools.partial(memory.from_usual, value)))
        buffer = memory.in_array(value, index, memory.usual_strides(value))
        assert buffer is not None
        return buffer

    def _width(self, value: Value) -> int:
        return self._memory.extent(value.axes & self._schedule.roles.lanes)

    def _series(self, value: Value) -> list[int]:
        size = self._width(value) * self._memory.dtype(value).itemsize
        return [self._source.buffers[value], size]

    def _mask(self) -> tuple[int, int]:
        """Its buffer, and room for two counts a step and for the numbers of a stretch's rows."""
        memory, roles = self._memory, self._schedule.roles
        for value in self._schedule.given if roles.has_products else ():
            if value.array in self._scene.frame.masks and value.axes & roles.lines:
                words = 2 * memory.steps + memory.stretch * memory.lines
                return self._source.buffers[value], memory.reserved(8 * words)
        return -1, 0

    def _pass(self, number: int, each: Pass) -> list[int]:
        def work(operations: Iterable[Operation]) -> int:
            return sum(
                self._width(o.result)
                * (self._width(o.reads[0]) if o.kind == "product" else _WORK_PER_ENTRY)
                for o in operations
            )

        stages = (each.before, each.steps, each.after)
        functions = [
            compiled.function_address(self._library, f"{name}{number}")
            if blocks or name == "steps"
            else 0
            for name, blocks in zip(STAGES, stages, strict=True)
        ]
        works = [work(itertools.chain(*blocks)) for blocks in stages]
        outers, turns = list(map(self._outer, each.outers)), self._turns(each)
        return [*functions, *works, each.reverse, *self._listed(outers), *self._listed(turns)]

    def _listed(self, rows: Sequence[Sequence[int]]) -> tuple[int, int]:
        """The address of a table that is kept, and its length."""
        self._lists.append(_table(rows))
        return self._lists[-1].buffer_info()[0], len(rows)

    def _turns(self, each: Pass) -> list[list[int]]:
        operations, buffers = list(itertools.chain(*each.steps)), self._source.buffers
        made = {operation.result for operation in operations}
        used = made.union(*(operation.reads for operation in operations))
        shifted = {operation.reads[0] for operation in operations if operation.kind == "shift"}
        return [
            [len(buffers) + place, number, self._memory.dtype(value).itemsize]
            + [self._schedule.pattern(value)[0], value in made, value in shifted]
            for place, number in enumerate(self._staged)
            if (value := list(buffers)[number]) in used
        ]

    def _product(self, product: Operation) -> list[int]:
        (guard, summed), matrix = product.detail, product.reads[1]
        depth, width = self._memory.extent(summed), self._width(product.result)
        size = depth * (width + -width % _WIDEST_PANEL) * self._compute.itemsize
        is_transposed = bool(matrix.axes) and min(matrix.axes) not in summed
        packed = self._memory.reserved(CACHE_LINE + size)
        return [self._source.buffers[matrix], is_transposed, packed, depth, width, guard]

    def _outer(self, outer: Operation) -> list[int]:
        """The operand on the left is the one whose lanes are the rows of the result."""
        place, (seed, other) = self._scene.place(outer.result.array), outer.reads
        rows = [axis for axis in place.axes if axis in outer.result.axes][:-1]
        left, right = (other, seed) if rows and rows[0] not in outer.detail[1] else (seed, other)
        numbers = [self._source.buffers[value] for value in (left, right, outer.result)]
        return [*numbers, self._width(left), self._width(right), outer.detail[0], left is seed]

    def _total(self, total: Operation) -> list[int]:
        _, outer, lines, lanes, *_ = self._schedule.roles
        own, kept = total.result.axes, total.detail.axes
        numbers = [self._source.buffers[value] for value in (total.result, total.detail)]
        extents = [self._memory.extent(own & group) for group in (outer, lines, lanes)]
        return [*numbers, *extents, *(bool(kept & group) for group in (outer, lines, lanes))]

    def _tables_for(self, given: Sequence[Any], *, copies_all: bool) -> _Tables:
        memory, buffers, copied = self._memory, [], []
        for index, (value, own) in enumerate(zip(self._schedule.given, given, strict=True)):
            strides = self._scene.strides_of(value.array, own.strides)
            buffer = self._given(value, index, strides)
            if buffer is None or copies_all or own.dtype != memory.dtype(value):
                buffer = self._given(value, index, memory.usual_strides(value))
                copied.append(index)
            assert buffer is not None
            buffers.append(buffer)
        buffers += self._made
        turned = [buffers[number] for number in self._staged]
        return _Tables(
            _table([*map(self._staged.get, range(len(buffers)), buffers), *turned]), copied
        )

    def _given(self, value: Value, index: int, strides: Shape) -> Buffer | None:
        if value in self._matrices and len(value.axes) > 1:
            return Buffer(index, 0, *(strides[axis] for axis in sorted(value.axes)))
        buffer = self._memory.in_array(value, index, strides)
        if buffer and value in self._matrices:
            return buffer._replace(step=buffer.by_column, line=0)
        return buffer

    def for_params(self, params: Mapping[str, Any]) -> Run:
        programs = {id(program): program for program, _ in self._source.scalars}
        values = {key: scalar_values(p, self._scene.frame, params) for key, p in programs.items()}
        numbers = [float(values[id(program)][name]) for program, name in self._source.scalars]
        scalars, count = array.array("d", [*numbers, 0]), len(self.reads)
        return lambda _, *arrays: self._run(scalars, arrays[:count], arrays[count:])

    def _run(self, scalars: Any, given: Sequence[Any], outs: Sequence[Any]) -> tuple[Any, ...]:
        key = (layouts.key(given), all(map(_is_aligned, given)))
        if (tables := self._tables.get(key)) is None:
            tables = remember(self._tables, key, self._tables_for(given, copies_all=not key[1]))
        arrays = list(given)
        for index in tables.copied:
            arrays[index] = self._memory.made_usual(self._schedule.given[index], given[index])
        made = list(itertools.starmap(layouts.empty, self._forms))
        words = [table.buffer_info()[0] for table in (self._head, tables.buffers, scalars)]
        compiled.run(self._entry, self._target, [*words, self._own, *map(id, arrays + made)])
        del made[-1]  # The loop's own.
        for number, finish in self._finishers:
            made[number] = finish(made[number])
        return filled(outs, made)


def _table(rows: Iterable[Sequence[int]]) -> array.array[int]:
    return array.array("q", [*itertools.chain.from_iterable(rows), 0])
