"""Cuts a kernel with long rows into parts that nests can take.

A nest can add up a long row, but not go on from there as a mean does.
"""

from __future__ import annotations

import itertools

from opgen.runtime.blocks.work import SHORT, Arrays, Work
from opgen.runtime.native.bodies import CHEAP_CALLS
from opgen.runtime.planner import needed_for, prune, row_results
from opgen.runtime.record import Kernel, Reduce, Stage
from opgen.runtime.scene import long_axes


def is_like_a_product(work: Work, arrays: Arrays) -> bool:
    """Whether it does cheap work on every pair of rows from two arrays, as distances take. Its
    sums can then stay in registers, as those of a matrix product do."""
    if not isinstance(work.step, Kernel) or not arrays.is_over_pairs(work):
        return False
    rows, stages = arrays.rows(work), prune(work.step, work.stores)[0]
    if len(rows) != 1 or work.loop[min(rows)] <= SHORT or set(work.reads) & set(arrays.drawn):
        return False
    bodies = [stage for stage in stages if isinstance(stage, Stage) and not stage.per_row]
    sums = {stage.result for stage in stages if isinstance(stage, Reduce) and stage.how == "sum"}
    terms = [stage.term for stage in stages if isinstance(stage, Reduce)]
    if len(sums) < len(terms) or not sums.isdisjoint(needed_for(stages, terms)[1]):
        return False
    long = {axis for axis in long_axes(work.loop) if work.loop[axis] >= SHORT}
    sides = [long & arrays.axes(name) for name in work.reads if rows <= arrays.axes(name)]
    has_two = any(a - b and b - a for a, b in itertools.combinations(sides, 2))
    is_cheap = all(CHEAP_CALLS.issuperset(body.calls) for body in bodies)
    return has_two and long not in sides and is_cheap


def cut_after_sums(work: Work, arrays: Arrays, *, wholly: bool) -> list[Work]:
    """Its sums, then its work for each row. If `wholly`, the work on entries that reads either is
    a third part; otherwise it stays with the sums."""
    kernel = work.step
    assert isinstance(kernel, Kernel)
    stages, per_row = prune(kernel, work.stores)[0], row_results(kernel.stages)
    sums = tuple(stage.result for stage in stages if isinstance(stage, Reduce))
    entries = tuple(name for name in work.stores if name not in per_row)
    rest, live = needed_for(stages, entries, per_row)
    handed = tuple(name for name in live if name in per_row and wholly)
    later = tuple(
        n for n in dict.fromkeys((*work.stores, *handed)) if n in per_row and n not in sums
    )
    if not (wholly or (later and sums)) or arrays.program.kinds.keys() & {*sums, *handed}:
        return [work]
    over = (*kernel.over, *kernel.axes)
    for name in (*sums, *handed):
        arrays.names.setdefault(name, arrays.frame.place(over))
    ending, read = needed_for(stages, later, sums)
    parts = [
        kernel._replace(stores=sums if wholly else (*sums, *entries)),
        kernel._replace(stages=tuple(ending), stores=later, over=over, row_inputs=tuple(read)),
    ]
    if wholly:
        given = (*kernel.row_inputs, *handed)
        parts.append(kernel._replace(stages=tuple(rest), stores=entries, row_inputs=given))
    return [arrays.work(part, part.stores) for part in parts if part.stores]
