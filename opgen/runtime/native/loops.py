"""Instantiates a scalar body as a loop over one tile: for one type, one mask and one layout."""

from __future__ import annotations

from typing import NamedTuple

from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage


class Loop(NamedTuple):
    source: str
    """C that defines the function `OG_LOOP`, once that and `OG_SCALAR_BODY` are given names."""
    slots: tuple[str, ...]
    """The values that it takes tiles of."""


def is_double(launch: Launch, name: str) -> bool:
    """In a tile, an int is a double, and a bool is 0 or 1 in the compute type."""
    return launch.compute.itemsize == 8 or launch.kinds.get(name) in ("wide", "int")


def instantiate(launch: Launch, stage: Stage, wanted: set[str], *, rows_across: bool) -> Loop:
    """With `rows_across`, each column of a tile belongs to one of the kernel's rows."""
    reads = {read for name in wanted for read in stage.writes[name]}
    row_values = frozenset() if stage.per_row else launch.row_values
    slots: list[str] = []
    per_call, per_line, before, after, arguments = [], [], [], [], []
    for index, name in enumerate([*stage.reads, *stage.writes]):
        local, is_read = f"a{index}", index < len(stage.reads)
        stored = "double" if is_double(launch, name) else "float"
        kind = "bool" if launch.kinds.get(name) == "bool" else stored
        if not is_read:
            before.append(f"{kind} w{index};")
        if name not in (reads if is_read else wanted):
            arguments.append("0" if is_read else f"&w{index}")
        elif name in launch.scalars:
            per_call.append(f"const {kind} {local} = scalars[{launch.scalars.index(name)}];")
            arguments.append(local)
        else:
            tile = f"tiles[{len(slots)}]"
            slots.append(name)
            if name in row_values and not rows_across:
                per_line.append(f"const {kind} {local} = OG_LINE({stored}, {tile}, 0)[line];")
                arguments.append(local)
                continue
            line = "0" if name in row_values else "line"
            per_line.append(f"{stored} *const {local} = OG_LINE({stored}, {tile}, {line});")
            arguments.append(f"{local}[i]" if is_read else f"&w{index}")
            if not is_read:
                after.append(f"{local}[i] = w{index};")
    element = [*before, f"OG_SCALAR_BODY({', '.join(arguments)});", *after]
    lines = [
        f"#define T {'double' if launch.compute.itemsize == 8 else 'float'}",
        stage.source,
        "OG_LOOP_HEAD {",
        *per_call,
        "OG_EACH_LINE {",
        *per_line,
        f"OG_EACH_ELEMENT {{ {' '.join(element)} }}",
        "}}",
        "#undef T",
    ]
    return Loop("\n".join(lines), tuple(slots))
