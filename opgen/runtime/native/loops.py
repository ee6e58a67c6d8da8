"""Instantiates a scalar body as a loop over one tile: for one type, one mask and one layout."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from opgen.runtime.native.bodies import is_tried, joins_tests, loop_around
from opgen.runtime.native.tables import tabulated
from opgen.runtime.native.tiling import BLOCK, Tiling
from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage

_LONGEST_BLOCKED = 3200  # Characters. Four copies of a longer body take too long to compile.


class Loop(NamedTuple):
    source: str
    """C that defines the function `OG_LOOP`, once that and `OG_SCALAR_BODY` are given names."""
    slots: tuple[str, ...]
    """The values that it takes tiles of."""


class Writes(NamedTuple):
    """What a loop does with the values that its body writes."""

    kept: Collection[str]
    """Written to a tile."""
    stacked: Collection[str] = ()
    """Added, line upon line, into a tile's first line."""
    folded: Collection[str] = ()
    """Added, block upon block of each line, into the tile called `lanes_of(name)`."""
    prefetches: tuple[int, int] = (0, 0)
    """How many arrays it asks for, and the size of their items."""
    streamed: Collection[str] = ()
    """Those of `kept` that go to memory, past the caches."""
    totals: Mapping[str, str] = MappingProxyType({})
    """Added, line upon line, into the row value of this name."""

    @property
    def every(self) -> set[str]:
        return {*self.kept, *self.stacked, *self.folded, *self.totals}


def lanes_of(name: str) -> str:
    return f"{name} in lanes"


def storage(dtype: str) -> str:
    """Its name in `storage.h`. `bool` is a macro in C."""
    return "bool8" if dtype == "bool" else dtype


def is_double(launch: Launch, name: str) -> bool:
    """In a tile, an int is a double, and a bool is 0 or 1 in the compute type."""
    return launch.compute.itemsize == 8 or launch.kinds.get(name) in ("wide", "int")


def goes_by_blocks(tiling: Tiling, stage: Stage) -> bool:
    """Across rows, the values of the rows make a long line too."""
    is_along_line = not stage.per_row or (tiling.rows_across and bool(stage.calls))
    return tiling.long_lines and is_along_line and len(stage.code) < _LONGEST_BLOCKED


def instantiate(
    launch: Launch,
    tiling: Tiling,
    stage: Stage,
    writes: Writes,
    halves: Mapping[str, str],
    singles: Mapping[str, str],
) -> Loop:
    """`halves` gives the type of each tile that is not of floats, and is converted by blocks.

    `singles` gives that of each array that has one value for each line.
    """
    wanted, by_blocks = writes.every, goes_by_blocks(tiling, stage)
    tables, stage = tabulated(launch, stage) if tiling.converts else ("", stage)
    reads = {read for name in wanted for read in stage.writes[name]}
    row_values = frozenset() if stage.per_row else launch.row_values
    fills_lanes = len(reads.intersection(singles)) > 1 and joins_tests(stage)
    slots: list[str] = []
    per_call: list[str] = []
    per_line: list[str] = []
    before: list[str] = []
    after: list[str] = []

    def tile_of(name: str) -> str:
        slots.append(name)
        return f"tiles[{len(slots) - 1}]"

    def types_of(name: str) -> tuple[str, str]:
        stored = "double" if is_double(launch, name) else "float"
        return stored, "bool" if launch.kinds.get(name) == "bool" else stored

    def read(local: str, name: str) -> str:
        stored, kind = types_of(name)
        if name not in reads:
            return "1"  # Unlike 0, it fails no trial.
        fixed = f"OG_FLAG({local})" if kind == "bool" else local
        if name in launch.scalars:
            per_call.append(f"const {stored} {local} = scalars[{launch.scalars.index(name)}];")
            return fixed
        if name in halves:
            per_call.append(f"_Alignas(64) float {local}[OG_BLOCK];")
            per_line.append(f"const char *const h{local} = OG_LINE(char, {tile_of(name)}, line);")
            before.append(f"OG_WIDEN({halves[name]}, {local}, h{local})")
            return f"{local}[j]"
        if name in singles:
            per_line.append(
                f"OG_SINGLE({storage(singles[name])}, {stored}, {local}, {tile_of(name)})"
            )
            return f"{local} - og_zero" if fills_lanes else local
        line = f"OG_LINE({stored}, {tile_of(name)}, {'0' if name in row_values else 'line'})"
        if name in row_values and not tiling.rows_across:
            per_line.append(f"const {stored} {local} = {line}[line];")
            return fixed
        per_line.append(f"const {stored} *const {local} = {line};")
        return f"{local}[i]"

    arguments = [read(f"r{index}", name) for index, name in enumerate(stage.reads)]
    results, stores, after_blocks = [], [], []
    for index, name in enumerate(stage.writes):
        (stored, kind), value = types_of(name), f"w{index}"
        results.append(f"{kind} {value};")
        arguments.append(f"&{value}")
        if kind == "bool":
            value = f"og_where({value}, (T)1, (T)0)"
        term = value if tiling.whole_blocks else f"OG_ONCE({value})"
        if name in writes.kept:
            item = "char" if name in halves else stored
            per_line.append(f"{item} *const t{index} = OG_LINE({item}, {tile_of(name)}, line);")
        if name in writes.streamed or (name in writes.kept and name in halves):
            per_call.append(f"_Alignas(64) {stored} block{index}[OG_BLOCK];")
            stores.append(f"block{index}[j] = {value};")
            write = f"OG_NARROW({halves[name]}, " if name in halves else "OG_STREAM("
            after.append(f"{write}t{index}, block{index})")
        elif name in writes.kept:
            stores.append(f"t{index}[i] = {value};")
        if name in writes.stacked:
            per_call.append(f"OG_STACK(t{index}, {tile_of(name)})")
            stores.append(f"t{index}[i] += {term};")
        if name in writes.totals:
            per_call.append(f"OG_STACK(total{index}, {tile_of(writes.totals[name])})")
            stores.append(f"total{index}[i] += {term};")
        if name in writes.folded:
            per_line.append(f"OG_PARTIAL_SUMS(lanes{index})")
            stores.append(f"lanes{index}[j] += {term};")
            after_blocks.append(f"OG_SPILL(f{index}, lanes{index}, {tile_of(lanes_of(name))})")
    call = f"OG_SCALAR_BODY({'og_on_trial, ' * is_tried(stage)}{', '.join(arguments)});"
    element = " ".join([*results, call, *stores])
    loops, ending = [f"OG_EACH_ENTRY({element})"], ""
    if by_blocks:
        per_call, ending = [*per_call, "OG_BEFORE_BLOCKS"], "OG_AFTER_BLOCKS"
        count, size = writes.prefetches
        loops = [
            f"OG_EACH_BLOCK({count}, {size}, {' '.join(before)}, {' '.join(after)}, {element})"
        ]
        loops += after_blocks
        if tiling.whole_blocks and tiling.tile_reduced == BLOCK and not tiling.rows_across:
            # On the shortest lines, starting a loop costs as much as running it.
            per_call.insert(0, "width = OG_BLOCK;")
    work = "\n".join([*per_call, "OG_EACH_LINE {", *per_line, *loops, "}"])
    include = '#include "routines/convert.h"\n' * any(n in halves or n in singles for n in slots)
    return Loop(include + tables + loop_around(stage, types_of("")[0], work, ending), tuple(slots))
