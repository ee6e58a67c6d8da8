"""One pass of the native time loop: the tables that `scan/driver.c` reads, and its buffers."""

from __future__ import annotations

import array
import enum
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from opgen.runtime.arrays import compiled as native
from opgen.runtime.engines import Target
from opgen.runtime.planner import Shape
from opgen.runtime.record import Program
from opgen.runtime.recurrent.interpreter import Call
from opgen.runtime.recurrent.matrices import Part
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.rows import RowPrinter, Slot
from opgen.runtime.recurrent.timeline import Timeline

Role = Literal["value", "matrix", "state", "seed", "emitted", "gradient", "left", "right", "shared"]
Key = tuple[Role, str]
"""`left` and `right` are the gradients of a product's operands, under the name of its result."""
Stage = Literal["before", "steps", "after"]

PACKED: Key = ("shared", "packed")
SCRATCH: Key = ("shared", "scratch")
SUMS: Key = ("shared", "sums")

# Enough rows for a product to run at full speed, and few enough to stay in the cache.
_STRETCH_ROWS = 1024
_ENTRIES_PER_LINE = 16
_WIDEST_PANEL = 64
_WORK_PER_ENTRY = 200


class Span(enum.IntEnum):
    """The rows that a buffer has."""

    SEQUENCES = 0
    """One for each sequence, which every step uses."""
    STEPS = 1
    STRETCH = 2
    """Those of the steps that the driver has in hand."""


class Tile(NamedTuple):
    """Some columns of a buffer."""

    buffer: Key
    width: int
    span: Span
    column: int = 0
    type: str = "T"


class _Call(NamedTuple):
    function: str
    width: int
    scalar: int
    tiles: Sequence[Tile]


class Pass:
    """Collects calls, and then `finish` makes the tables."""

    def __init__(self, plan: Plan, *, is_backward: bool) -> None:
        self._plan, self._dtype, self._is_backward = plan, plan.problem.compute, is_backward
        self.batch = math.prod(plan.shapes[next(iter(plan.carry))][:-1])
        self._printer = RowPrinter(plan.constants)
        self._functions: list[str] = []
        self._calls: dict[Stage, list[_Call]] = {"before": [], "steps": [], "after": []}
        self._work = dict.fromkeys(self._calls, 0)
        self._matrices: dict[str, tuple[Tile, Sequence[Part]]] = {}
        self._outers: list[tuple[Tile, Tile, Key]] = []
        self.buffers: dict[Key, Tile] = {}
        """Those that the pass fills. Each tile has all the columns."""
        self._matrix_gradients: dict[Key, tuple[int, int]] = {}

    def buffer(self, key: Key, width: int, span: Span) -> Tile:
        return self.buffers.setdefault(key, Tile(key, width, span))

    def columns(self, key: Key, width: int) -> Tile:
        """New columns of a buffer that several values share."""
        whole = self.buffers.get(key, Tile(key, 0, Span.SEQUENCES))
        self.buffers[key] = whole._replace(width=whole.width + width + -width % _ENTRIES_PER_LINE)
        return whole._replace(width=width, column=whole.width)

    def add(
        self, function: str, tiles: list[Tile], width: int, *scalars: float, stage: Stage = "steps"
    ) -> None:
        first = len(self._printer.scalars) if scalars else 0
        self._calls[stage].append(_Call(function, width, first, tiles))
        self._printer.scalars += scalars
        self._work[stage] += width * int(scalars[0] if scalars else 1)

    def add_product(
        self, left: Tile, matrix: str, parts: Sequence[Part], to: Tile, adds: bool, stage: Stage
    ) -> None:
        if matrix not in self._matrices:
            size = left.width * (to.width + -to.width % _WIDEST_PANEL) + _ENTRIES_PER_LINE
            self._matrices[matrix] = self.columns(PACKED, size), parts
        tiles = [left, self._matrices[matrix][0], to]
        self.add("og_product", tiles, to.width, left.width, adds, stage=stage)

    def add_outer(self, left: Tile, right: Tile, key: Key) -> None:
        """The buffer `key` gets `left.T @ right`, over all steps."""
        self._outers.append((left, right, key))
        self._matrix_gradients[key] = (left.width, right.width)

    def add_region(
        self,
        step: Call,
        program: Program,
        reads: Mapping[str, Tile],
        writes: Mapping[str, tuple[Tile, bool]],
    ) -> None:
        """`writes` also say whether to add to their tile."""
        frame = self._plan.shapes.frames[step.outputs[0]]
        width, tiles = frame.shape[-1], [*reads.values(), *(tile for tile, _ in writes.values())]
        slots = [Slot(f"p{index}", tile.width == width) for index, tile in enumerate(tiles)]
        targets = {
            name: slot._replace(adds=adds)
            for (name, (_, adds)), slot in zip(writes.items(), slots[len(reads) :], strict=True)
        }
        lines = self._printer.statements(
            program, frame, dict(zip(reads, slots, strict=False)), targets
        )
        pointers = [
            f"{tile.type} *const p{index} = OG_ROW_OF({tile.type}, tiles[{index}], line);"
            for index, tile in enumerate(tiles)
        ]
        name = f"region{len(self._functions)}"
        head = [f"OG_STEP_CALL({name}) {{", "for (ptrdiff_t line = 0; line < lines; line++) {"]
        self._functions.append("\n".join([*head, *pointers, *lines, "}}"]))
        self.add(name, tiles, width)
        self._work["steps"] += _WORK_PER_ENTRY * width

    @property
    def source(self) -> str:
        return "\n".join([self._printer.definitions, *self._functions])

    def finish(self) -> None:
        self.made = [*self.buffers, *self._matrix_gradients]
        self.given: list[Key] = []
        """The buffers that the pass does not allocate. The tables number them after the others."""
        self._sized: tuple[int, int, list[Shape]] = (0, 0, [])
        parts = [self._part(m, part) for m, (_, own) in self._matrices.items() for part in own]
        outers = [[*self._use(a), *self._use(b), self._number(key)] for a, b, key in self._outers]
        calls = ([*map(self._call, listed), [0]] for listed in self._calls.values())
        self._tables: list[array.array[Any]] = [*map(_table, (*calls, parts, outers))]
        self._tables.append(array.array("d", [*self._printer.scalars, 0]))
        work = self._work["steps"], self._work["before"] + self._work["after"]
        packed = sum(tile.width for tile, _ in self._matrices.values())
        counts = [len(parts), len(outers), packed, *work, self._is_backward, native.ARRAY_HEAD]
        counts.append(len(self.made) + len(self.given))
        self._head = _table([[table.buffer_info()[0] for table in self._tables], counts])
        self._entry = native.driver(self._dtype).og_pass

    def run(self, given: Sequence[Any], timeline: Timeline, target: Target) -> list[Any]:
        """From the `given` buffers to those `made`."""
        offsets = timeline.offsets or array.array("q", range(timeline.length + 1))
        scale = self.batch // offsets[1]
        rows, stretch, shapes = self._sized
        if rows != offsets[-1] * scale:
            rows, stretch, shapes = self._sized = self._sizes(offsets[-1] * scale)
        made = list(map(native.launcher(target).empty, shapes, itertools.repeat(self._dtype)))
        if SUMS in self.buffers:
            made[self.made.index(SUMS)].fill(0)
        time = [offsets.buffer_info()[0], timeline.length, scale, timeline.reverse, stretch]
        arrays = [*map(id, made), *map(id, given)]
        native.run(self._entry, target, [self._head.buffer_info()[0], *time, *arrays])
        return made

    def _sizes(self, rows: int) -> tuple[int, int, list[Shape]]:
        """The rows of all steps and of a stretch, and the shapes of what is made."""
        stretch = max(self.batch, min(rows, _STRETCH_ROWS))
        heights = {Span.SEQUENCES: self.batch, Span.STEPS: rows, Span.STRETCH: stretch}
        shapes: list[Shape] = [
            (tile.width,) if key == PACKED else (heights[tile.span], tile.width)
            for key, tile in self.buffers.items()
        ]
        return rows, stretch, [*shapes, *self._matrix_gradients.values()]

    def _number(self, key: Key) -> int:
        if key not in (*self.made, *self.given):
            self.given.append(key)
        return [*self.made, *self.given].index(key)

    def _use(self, tile: Tile) -> list[int]:
        return [self._number(tile.buffer), tile.column * self._dtype.itemsize, tile.span]

    def _call(self, call: _Call) -> list[int]:
        is_own = not call.function.startswith("og_")
        library = native.kernels(self.source, self._dtype) if is_own else native.driver(self._dtype)
        head = [native.function_address(library, call.function), call.width, call.scalar]
        return [*head, len(call.tiles), *(word for tile in call.tiles for word in self._use(tile))]

    def _part(self, matrix: str, part: Part) -> list[int]:
        depth, width = self._plan.shapes[matrix]
        window = [0, depth, part.start, part.end, depth, width]
        if self._is_backward:
            window = [part.start, part.end, 0, depth, width, depth]
        source = [self._number(("matrix", part.name)), part.is_transposed != self._is_backward]
        return [*source, *window, *self._use(self._matrices[matrix][0])]


def _table(rows: Iterable[Sequence[int]]) -> array.array[int]:
    return array.array("q", itertools.chain.from_iterable(rows))
