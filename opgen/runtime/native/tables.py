"""Looks up the costly values of a body that depend on one 16-bit array alone.

Such an array has only 65,536 values. The body's own statements fill each table when their library
is loaded, so the results are those of computing them.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping, Sequence

from opgen.runtime.native.bodies import CHEAP_CALLS, is_tried
from opgen.runtime.planner import Launch, needed_for
from opgen.runtime.record import Assignment, Stage

_LEAST_ENTRIES = 2**14  # Fewer would not pay for bringing a table into the caches.
# In multiplications. float16 has more values in use than fit the first-level cache.
_LOOKUP_COSTS = {"bfloat16": 32, "float16": 48}
_COSTS = dict.fromkeys(["cos", "erf", "exp", "exp2", "expm1", "log", "log1p", "sin", "tanh"], 16)
_COSTS |= dict.fromkeys([*CHEAP_CALLS, "+", "-", "*", "gate", "rarely", "trunc", "where"], 1)
_COSTS |= {"/": 6, "sqrt": 6, "LOOK_UP": 0}
_OTHER_COST = 56
_CHEAP, _MOST_LEFT = 12, 24
_GATED = re.compile(r"(const T |)\b(\w+) = og_gate\((\w+), ([^;]+)\);")
_STATEMENT = re.compile(r"\s*(?:const (\w+) )?(\w+) = ([^;{}]*);")


def tabulated(launch: Launch, stage: Stage, wanted: Collection[str]) -> tuple[str, Stage]:
    """C that defines any tables, and the stage that reads them."""
    stored = {o.name: o.layout.dtype.name for o in launch.reads if not (o.drawn or o.per_row)}
    halves = {
        variable: stored[name]
        for name, (_, variable) in zip(stage.reads, stage.variables, strict=False)
        if stored.get(name) in _LOOKUP_COSTS
    }
    is_worth_it = halves and launch.size >= _LEAST_ENTRIES and launch.compute.itemsize == 4
    if not is_worth_it or stage.outlined or _STATEMENT.sub("", stage.code).strip():
        return "", stage
    statements = _statements(stage)
    written = zip(stage.writes, stage.variables[len(stage.reads) :], strict=True)
    results = [variable for name, (_, variable) in written if name in wanted]
    tables: list[str] = []
    for variable, dtype in halves.items():
        for name, behind in _worth_tables(statements, results, variable, dtype).items():
            lookup = f"OG_LOOK_UP({len(tables)}, {dtype}, {variable})"
            tables.append(f"OG_TABLE({len(tables)}, {dtype}, {variable}, {name}, {behind})\n")
            statements[name] = statements[name]._replace(code=lookup, reads=(variable,))
    rest = _behind(statements, results)
    # Some compilers cannot vectorise a lookup, and then leave all its loop scalar.
    if not tables or _cost(rest) > _MOST_LEFT:
        return "", stage
    code = _code(rest, {variable for _, variable in stage.variables})
    calls = tuple(call for call in stage.calls if f"og_{call}(" in code)
    lighter = stage._replace(code=code, calls=calls)
    if is_tried(lighter) and not is_tried(stage):  # The schedule counts on one pass.
        return "", stage
    head = '#include "routines/table.h"\n#define T float\n'
    return f"{head}{''.join(tables)}#undef T\n", lighter


def _statements(stage: Stage) -> dict[str, Assignment]:
    """A body sets each variable once, before any statement reads it."""
    types, found = {variable: kind for kind, variable in stage.variables}, {}
    for kind, name, formula in _STATEMENT.findall(_with_slopes_named(stage.code)):
        reads = types.keys() & re.findall(r"(?<![\w.])\w+", formula)
        found[name] = Assignment(name, types.setdefault(name, kind), formula, tuple(reads))
    return found


def _cost(statements: Sequence[Assignment]) -> int:
    code = " ".join(each.code for each in statements)
    work = re.findall(r"\b(?:og|OG)_(\w+)\(", code) + re.findall("[-+*/]", code)
    return sum(_COSTS.get(each, _OTHER_COST) for each in work)


def _with_slopes_named(code: str) -> str:
    """The slope that a cotangent multiplies is the value most worth a table."""

    def split(match: re.Match[str]) -> str:
        start, name, seed, slope = match.groups()
        depths = itertools.accumulate((c == "(") - (c == ")") for c in slope)
        if min(depths) < 0 or "double" in code:
            return match[0]
        own = f"og_slope_{name}"
        return f"const T {own} = {slope}; {start}{name} = og_gate({seed}, {own});"

    return _GATED.sub(split, code)


def _behind(statements: Mapping[str, Assignment], names: Collection[str]) -> list[Assignment]:
    return needed_for(list(statements.values()), names)[0]


def _worth_tables(
    statements: Mapping[str, Assignment], results: Sequence[str], variable: str, dtype: str
) -> dict[str, str]:
    """The last costly values that depend on `variable` alone, each with the C that leads to it."""
    live, own = _behind(statements, results), {variable}
    for each in live:
        own.update([each.name] if own.issuperset(each.reads) else ())
    used = set(results).union(*(each.reads for each in live if each.name not in own))
    behind = {name: _behind(statements, [name]) for name in statements if name in own & used}
    last = [name for name in behind if _cost(behind[name]) > _CHEAP]
    is_gain = _cost(_behind(statements, last)) > _LOOKUP_COSTS[dtype] * len(last)
    if not is_gain or any(statements[name].type != "T" for name in last):
        return {}
    return {name: _code(behind[name]) for name in last}


def _code(statements: Sequence[Assignment], declared: Collection[str] = ()) -> str:
    return "".join(
        f"\n    {'' if name in declared else f'const {kind} '}{name} = {formula};"
        for name, kind, formula, _ in statements
    )
