"""Moves the work for absent caches into the kernel that reads them.

An output that was rounded to half is never reused. Computing it again as an array of its own would
more than double the memory traffic of a backward pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from opgen.runtime.frame import Frame
from opgen.runtime.planner import prune, row_results, written_by
from opgen.runtime.record import Kernel, Program, Reduce, Stage


def computing_caches(
    program: Program, value: Program, caches: Collection[str], frame: Frame, shared: Collection[str]
) -> Program | None:
    """`program` as steps that compute `caches` as `value` does, or None if their loops differ.

    `shared` are the names that mean the same in both: the op's inputs, draws and params.
    """
    if len(program.steps) != 1 or len(value.steps) != 1:
        return None
    (first,), (second,) = value.steps, program.steps
    if not isinstance(first, Kernel) or not isinstance(second, Kernel):
        return None
    if not _can_join(first, second, shared) or any(name in value.kinds for name in caches):
        return None
    loop, per_row = frame.without(first.over), row_results(first.stages)
    for name in caches:
        varies = frame.without(first.axes, loop) if name in per_row else loop
        is_whole = math.prod(frame.place(value.like.get(name, name)).shape) == math.prod(varies)
        if not is_whole or (name in per_row) != (name in second.row_inputs):
            return None

    def own(name: str) -> str:
        return name if name in shared or name in caches else f"_value_{name}"

    def scalars(*arguments: Any) -> Mapping[str, Any]:
        count = len(program.scalar_arguments)
        theirs = value.scalars(*arguments[count:]) if value.scalars else {}
        ours = program.scalars(*arguments[:count]) if program.scalars else {}
        return {**_renamed_keys(theirs, own), **ours}

    stages = [_renamed(stage, own) for stage in prune(first, caches)[0]]
    row_inputs = {*second.row_inputs, *map(own, first.row_inputs)}.difference(caches)
    kernel = second._replace(stages=(*stages, *second.stages), row_inputs=tuple(sorted(row_inputs)))
    return program._replace(
        steps=(kernel,),
        kinds={**_renamed_keys(value.kinds, own), **program.kinds},
        scalars=scalars,
        scalar_arguments=(*program.scalar_arguments, *map(own, value.scalar_arguments)),
        from_frame={**_renamed_keys(value.from_frame, own), **program.from_frame},
    )


def _can_join(first: Kernel, second: Kernel, shared: Collection[str]) -> bool:
    if (first.axes, first.over) != (second.axes, second.over):
        return False
    both = _reads(first) & _reads(second) & set(shared)
    return all((name in first.row_inputs) == (name in second.row_inputs) for name in both)


def _reads(kernel: Kernel) -> set[str]:
    return {name for stage in kernel.stages for of in written_by(stage).values() for name in of}


def _renamed(stage: Stage | Reduce, own: Callable[[str], str]) -> Stage | Reduce:
    if isinstance(stage, Reduce):
        return stage._replace(term=own(stage.term), result=own(stage.result))
    writes = {own(name): tuple(map(own, reads)) for name, reads in stage.writes.items()}
    return stage._replace(reads=tuple(map(own, stage.reads)), writes=writes)


def _renamed_keys(mapping: Mapping[str, Any], own: Callable[[str], str]) -> dict[str, Any]:
    return {own(name): item for name, item in mapping.items()}
