"""One loop per scalar body and type that serves every layout and every set of wanted outputs.

A wheel cannot hold every loop that `loops.instantiate` may write, so it holds these as well. A
general loop takes a full tile for each of the body's reads and writes. Small loops first fill the
tiles of params, of row values, and of reads that nothing wanted depends on.
"""

from __future__ import annotations

from collections.abc import Mapping

from opgen.runtime.native.bodies import call_of, loop_around
from opgen.runtime.native.loops import Loop, Writes, is_double
from opgen.runtime.native.tiling import Tiling
from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage

_TYPES = ("float", "double")


def loops(launch: Launch, tiling: Tiling, stage: Stage, writes: Writes) -> list[Loop]:
    """Those that fill tiles, then the body's own."""
    needed = {read for name in writes.kept for read in stage.writes[name]}
    row_values = frozenset() if stage.per_row else launch.row_values
    fills: dict[str, Loop] = {}
    slots = []
    for index, name in enumerate(stage.reads):
        kind = _TYPES[is_double(launch, name)]
        slot = f"{kind} {index} spare"
        if name not in needed:
            slot = f"{kind} ones spare"
            fills[slot] = Loop(_fill(kind, "1"), (slot,))
        elif name in launch.scalars:
            fills[slot] = Loop(_fill(kind, _scalar(launch.scalars.index(name))), (slot,))
        elif name in row_values:
            fills[slot] = Loop(_fill(kind, _row_value(kind, tiling.rows_across)), (slot, name))
        else:
            slot = name
        slots.append(slot)
    slots += [name if name in writes.kept else "double unwanted spare" for name in stage.writes]
    source = body_loop(stage, launch.kinds, _TYPES[launch.compute.itemsize == 8])
    return [*fills.values(), Loop(source, tuple(slots))]


def with_spares(launch: Launch) -> Launch:
    """`launch`, knowing which of the tiles that `loops` adds hold doubles."""
    most = max((len(s.reads) for s in launch.bodies), default=0)
    spares = {f"double {name} spare": "wide" for name in ("ones", "unwanted", *range(most))}
    return launch._replace(kinds={**launch.kinds, **spares})


def body_loop(stage: Stage, kinds: Mapping[str, str], compute: str) -> str:
    pointers, results, arguments, stores = [], [], [], []
    for index, name in enumerate((*stage.reads, *stage.writes)):
        stored = "double" if kinds.get(name) in ("wide", "int") else compute
        pointers.append(f"{stored} *const p{index} = OG_LINE({stored}, tiles[{index}], line);")
        if index < len(stage.reads):
            arguments.append(f"p{index}[i]")
            continue
        is_bool = kinds.get(name) == "bool"
        results.append(f"{'bool' if is_bool else stored} w{index};")
        arguments.append(f"&w{index}")
        value = f"og_where(w{index}, (T)1, (T)0)" if is_bool else f"w{index}"
        stores.append(f"p{index}[i] = {value};")
    element = " ".join([*results, call_of(stage, arguments), *stores])
    return loop_around(stage, compute, _lines(" ".join(pointers), element))


def every_fill(scalars: int) -> list[str]:
    """All that `loops` can ask for beside the bodies, in launches with at most so many scalars."""
    return [
        _fill(kind, value)
        for kind in _TYPES
        for value in (
            *("1", _row_value(kind, True), _row_value(kind, False)),
            *map(_scalar, range(scalars)),
        )
    ]


def _scalar(index: int) -> str:
    return f"scalars[{index}]"


def _row_value(kind: str, rows_across: bool) -> str:
    return f"OG_LINE({kind}, tiles[1], 0)[{'i' if rows_across else 'line'}]"


def _fill(kind: str, value: str) -> str:
    work = _lines(f"{kind} *const to = OG_LINE({kind}, tiles[0], line);", f"to[i] = {value};")
    return f"OG_LOOP_HEAD {{ {work} }}"


def _lines(per_line: str, element: str) -> str:
    return f"OG_EACH_LINE {{ {per_line}\nOG_EACH_ENTRY({element}) }}"
