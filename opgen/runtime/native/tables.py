"""Looks up the costly values of a body that depend on one 16-bit array alone.

Such an array has only 65,536 values. The body's own statements fill each table when their library
is loaded, so the results are those of computing them.
"""

from __future__ import annotations

from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage

_LEAST_ENTRIES = 2**14  # Fewer would not pay for bringing a table into the caches.
LOOKUP_COSTS = {"bfloat16": 31, "float16": 39}
"""In vector instructions. float16 has more values in use than fit the first-level cache."""


def tabulated(launch: Launch, stage: Stage) -> tuple[str, Stage]:
    """C that defines any tables, and the stage that reads them."""
    if not stage.lookups or launch.size < _LEAST_ENTRIES or launch.compute.itemsize != 4:
        return "", stage
    stored = {o.name: o.layout.dtype.name for o in launch.reads if not (o.drawn or o.per_row)}
    names = {
        variable: name for (_, variable), name in zip(stage.variables, stage.types, strict=True)
    }
    lines, tables, left = stage.code.splitlines(keepends=True)[1:], list[str](), ["\n"]
    for variable, values, cost, (start, end), shared in stage.lookups:
        dtype = stored.get(names[variable], "")
        if cost <= LOOKUP_COSTS.get(dtype, cost):
            return "", stage
        filling = "".join([*(f"T {x};" for x in values if x in names), *lines[start:end]])
        for value in values:
            table = f"{len(tables)}, {dtype}, {variable}"
            tables.append(f"OG_TABLE({table}, {value}, {filling})\n")
            left.append(f"{'' if value in names else 'const T '}{value} = OG_LOOK_UP({table});\n")
        left += (lines[number] for number in shared)
    head = '#include "routines/table.h"\n#define T float\n'
    lighter = stage._replace(code="".join([*left, *lines[end:]]), calls=())
    return f"{head}{''.join(tables)}#undef T\n", lighter
