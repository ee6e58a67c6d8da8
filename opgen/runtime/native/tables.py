"""Looks up the costly values of a body that depend on one 16-bit array alone.

Such an array has only 65,536 values. The body's own statements fill each table when their library
is loaded, so the results are those of computing them.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgen.runtime.native.bodies import CHEAP_CALLS, is_tried
from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage

_LEAST_ENTRIES = 2**14  # Fewer would not pay for bringing a table into the caches.
# In multiplications. float16 has more values in use than fit the first-level cache.
_LOOKUP_COSTS = {"bfloat16": 32, "float16": 48}
_COSTS = dict.fromkeys(["cos", "erf", "exp", "exp2", "expm1", "log", "log1p", "sin", "tanh"], 16)
_COSTS |= dict.fromkeys([*CHEAP_CALLS, "+", "-", "*", "gate", "rarely", "trunc", "where"], 1)
_COSTS |= {"/": 6, "sqrt": 6}
_OTHER_COST = 56
_CHEAP, _MOST_LEFT = 12, 24
_GATED = re.compile(r"(const T |)\b(\w+) = og_gate\((\w+), ([^;]+)\);")
_STATEMENT = re.compile(r"\s*(?:const (\w+) )?(\w+) = ([^;{}]*);")


class _Statement(NamedTuple):
    formula: str
    type: str
    is_write: bool
    reads: set[str]
    cost: int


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
            statements[name] = statements[name]._replace(formula=lookup, reads={variable}, cost=0)
    rest = _behind(statements, results)
    # Some compilers cannot vectorise a lookup, and then leave all its loop scalar.
    if not tables or sum(statements[name].cost for name in rest) > _MOST_LEFT:
        return "", stage
    code = _code(statements, rest, alone=False)
    calls = tuple(call for call in stage.calls if f"og_{call}(" in code)
    lighter = stage._replace(code=code, calls=calls)
    if is_tried(lighter) and not is_tried(stage):  # The schedule counts on one pass.
        return "", stage
    head = '#include "routines/table.h"\n#define T float\n'
    return f"{head}{''.join(tables)}#undef T\n", lighter


def _statements(stage: Stage) -> dict[str, _Statement]:
    """A body sets each variable once, before any statement reads it."""
    types, found = {variable: kind for kind, variable in stage.variables}, {}
    for kind, name, formula in _STATEMENT.findall(_with_slopes_named(stage.code)):
        words = re.findall(r"(?<![\w.])\w+", formula)
        calls = re.findall(r"\b(?:og|OG)_(\w+)\(", formula)
        cost = sum(_COSTS.get(each, _OTHER_COST) for each in calls + re.findall("[-+*/]", formula))
        types[name] = kind or types[name]
        found[name] = _Statement(formula, types[name], not kind, types.keys() & words, cost)
    return found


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


def _behind(statements: Mapping[str, _Statement], names: Collection[str]) -> list[str]:
    """The statements that `names` need, in order."""
    needed = set(names)
    for name in reversed(list(statements)):
        needed.update(statements[name].reads if name in needed else ())
    return [name for name in statements if name in needed]


def _worth_tables(
    statements: Mapping[str, _Statement], results: Sequence[str], variable: str, dtype: str
) -> dict[str, str]:
    """The last costly values that depend on `variable` alone, each with the C that leads to it."""
    live, own = _behind(statements, results), {variable}
    for name in live:
        own.update([name] if statements[name].reads <= own else ())
    used = set(results).union(*(statements[name].reads for name in live if name not in own))

    def cost(names: Collection[str]) -> int:
        return sum(statements[name].cost for name in _behind(statements, names))

    last = [name for name in live if name in own & used and cost([name]) > _CHEAP]
    is_gain = cost(last) > _LOOKUP_COSTS[dtype] * len(last)
    if not is_gain or any(statements[name].type != "T" for name in last):
        return {}
    return {name: _code(statements, _behind(statements, [name]), alone=True) for name in last}


def _code(statements: Mapping[str, _Statement], names: Sequence[str], *, alone: bool) -> str:
    """Inside its body, the writes are declared already."""
    return "".join(
        f"\n    {'' if is_write and not alone else f'const {kind} '}{name} = {formula};"
        for name in names
        for formula, kind, is_write, *_ in [statements[name]]
    )
