"""One loop per scalar body and type that serves every layout and every set of wanted outputs.

A wheel cannot hold every loop that `loops.instantiate` may write, so it holds these as well. A
general loop takes a full tile for each of the body's reads and writes. Small loops first fill the
tiles of params, of row values, and of reads that nothing wanted depends on.
"""

from __future__ import annotations

from collections.abc import Mapping

from opgen.runtime.arguments import DType
from opgen.runtime.native.loops import Loop, Writes, instantiate, is_double
from opgen.runtime.native.tiling import Tiling, tile
from opgen.runtime.planner import Launch
from opgen.runtime.record import Kernel, Stage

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
    return [*fills.values(), Loop(body_loop(stage, launch.kinds, launch.compute), tuple(slots))]


def with_spares(launch: Launch) -> Launch:
    """`launch`, knowing which of the tiles that `loops` adds hold doubles."""
    most = max((len(s.reads) for s in launch.bodies), default=0)
    spares = {f"double {name} spare": "wide" for name in ("ones", "unwanted", *range(most))}
    return launch._replace(kinds={**launch.kinds, **spares})


def body_loop(stage: Stage, kinds: Mapping[str, str], compute: DType) -> str:
    """That of a launch of which nothing is known."""
    launch = Launch((), frozenset(), kinds, compute, (), (), (), (), (), Kernel((), None, ()))
    return instantiate(launch, tile(launch), stage, Writes(stage.writes), {}, {}).source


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
    line = f"{kind} *const to = OG_LINE({kind}, tiles[0], line);"
    return f"OG_LOOP_HEAD {{ OG_EACH_LINE {{ {line}\nOG_EACH_ENTRY(to[i] = {value};) }} }}"
