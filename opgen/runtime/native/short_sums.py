"""Turns the short sums that undo broadcasting into reductions of rows.

Summed in passing, an output needs a copy in float64 for each task. Where it is nearly as large as
the loop, those cost more than the work, and leave threads idle.
"""

from __future__ import annotations

import math

from opgen.runtime.planner import Launch, Operand, merge_dimensions
from opgen.runtime.record import Reduce

_LONGEST_SUM = 32
_FEWEST_SUMS = 1024


def with_short_sums_as_rows(launch: Launch) -> Launch:
    """Only if it has no rows of its own. They are those of its largest summed output."""
    summed = [write for write in launch.writes if write.summed]
    if launch.row_values or not summed or not launch.size:
        return launch
    largest, extents = max(summed, key=_entries), launch.kept + launch.reduced
    if _entries(largest) < max(_FEWEST_SUMS, launch.size / _LONGEST_SUM):
        return launch
    along, strides = _summed_along(largest), [operand.strides for operand in launch.operands]
    others = [axis for axis in range(len(extents)) if axis not in along]
    kept, outer = merge_dimensions(extents, others, strides)
    reduced, inner = merge_dimensions(extents, along, strides)
    results = {w.name: f"{w.name} by rows" for w in summed if _summed_along(w) == along}
    operands = [
        operand._replace(strides=(*before, *after))
        for operand, before, after in zip(launch.operands, outer, inner, strict=True)
    ]
    writes = (
        w._replace(name=results[w.name], per_row=True, summed=False) if w.name in results else w
        for w in operands[len(launch.reads) :]
    )
    return launch._replace(
        stages=(*launch.stages, *(Reduce("sum", *pair) for pair in results.items())),
        live=launch.live.union(results.values()),
        kept=kept,
        reduced=reduced,
        reads=tuple(operands[: len(launch.reads)]),
        writes=tuple(writes),
    )


def _entries(write: Operand) -> int:
    return math.prod(write.layout.shape)


def _summed_along(write: Operand) -> list[int]:
    return [axis for axis, stride in enumerate(write.strides) if not stride]
