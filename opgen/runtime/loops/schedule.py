"""Orders a loop's operations in passes over time, and says how long each value must be kept."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opgen.runtime.loops.work import BodyCall, Operation, Roles, Value, Work
from opgen.runtime.native.bodies import is_tried
from opgen.runtime.scene import Scene

Block = list[Operation]
"""Operations that share one loop nest, or a single fold, flip or product."""

_ALONE = ("fold", "flip", "product")
_OF_STATES = ("start", "load", "save", "end")


class Life(enum.IntEnum):
    """How long a value that is no array of the program's is kept."""

    REGISTER = 0
    STEP = 1
    STRETCH = 2
    """While the driver has some steps in hand."""
    HISTORY = 3
    """From one pass to the next."""


class Pass(NamedTuple):
    reverse: bool
    start: list[Operation]
    before: list[Block]
    """These need no state, and `after` gives none, so both take a stretch of steps together."""
    steps: list[Block]
    after: list[Block]
    outers: list[Operation]
    end: list[Operation]


class Schedule:
    def __init__(self, work: Work, results: Sequence[str], scene: Scene, roles: Roles) -> None:
        self.roles, operations = roles, list(work.operations)
        self.results: list[Value] = []
        for name in results:
            value, axes = work.stored[name], scene.axes_in_loop(name, roles.time)
            if roles.time in axes and (value.array or value.type != scene.type(name)):
                copy = Value(axes | (value.axes & roles.outer), scene.type(name))
                operations.append(Operation("copy", copy, (value,)))
                value = operations[-1].result
            value.array = name
            self.results.append(value)
        self.operations = _needed(operations, self.results)
        self._makers = {o.result: o for o in self.operations if o.kind != "save"}
        self.given = [
            value
            for value in dict.fromkeys(v for o in self.operations for v in o.reads)
            if value not in self._makers
        ]
        self.lives: dict[Value, Life] = {}
        passes = self._in_passes()
        if not roles.has_products:
            passes = [(reverse, self._with_copies(own)) for reverse, own in passes]
            self.operations = [operation for _, own in passes for operation in own]
            self._makers = {o.result: o for o in self.operations if o.kind != "save"}
        self.passes = [self._staged(*each) for each in passes]
        self._find_lives()
        self.piecewise = self._piecewise()
        """The results that add up over the pieces into which the lanes are cut."""

    def loop_of(self, operation: Operation) -> tuple[bool, int | None]:
        """Whether it runs for each line, and its lane axis."""
        return self.pattern(operation.reads[0] if operation.kind == "fold" else operation.result)

    def pattern(self, value: Value) -> tuple[bool, int | None]:
        lines, lanes = self.roles.lines, self.roles.lanes
        return not lines or bool(value.axes & lines), min(value.axes & lanes, default=None)

    @property
    def folds_lanes(self) -> list[Operation]:
        folds = (operation for operation in self.operations if operation.kind == "fold")
        return [o for o in folds if self.loop_of(o)[1] != self.pattern(o.result)[1]]

    @property
    def needs_whole_lanes(self) -> bool:
        """Not if all that they are folded into is sums, which only results read."""
        folded = {operation.result: operation.detail for operation in self.folds_lanes}
        readers = [o for o in self.operations if not folded.keys().isdisjoint(o.reads)]
        totals = (operation for operation in self.operations if operation.kind == "total")
        read = {value for operation in self.operations for value in operation.reads}
        return (
            self.roles.has_products
            or any(operation.kind == "flip" for operation in self.operations)
            or any(how != "sum" or value.array for value, how in folded.items())
            or any(o.kind != "copy" or o.result in read for o in readers)
            or any(self.loop_of(operation)[1] is None for operation in totals)
        )

    def _piecewise(self) -> set[Value]:
        folded = set() if self.needs_whole_lanes else {o.result for o in self.folds_lanes}
        return {o.result for o in self.operations if not folded.isdisjoint(o.reads)}

    def _in_passes(self) -> list[tuple[bool, list[Operation]]]:
        """Passes take turns in direction."""
        operations, makers = self.operations, self._makers
        first = next((o.detail.reverse for o in operations if o.kind in _OF_STATES), False)
        number, of_scan = dict.fromkeys(operations, 0), dict[int, int]()
        known = None
        while known != (known := dict(of_scan)):
            for operation in operations:
                least = max((number[makers[v]] for v in operation.reads if v in makers), default=0)
                if operation.kind in _OF_STATES:
                    least = max(least, of_scan.get(id(operation.detail), 0))
                    least += (least + first + operation.detail.reverse) % 2
                    of_scan[id(operation.detail)] = least
                number[operation] = least
        # The rest waits for its first reader, so that no more than need be is kept between passes.
        latest: dict[Value, int] = {}
        for operation in reversed(operations):
            if operation.kind not in _OF_STATES:
                number[operation] = latest.get(operation.result, number[operation])
            for value in operation.reads:
                latest[value] = min(latest.get(value, number[operation]), number[operation])
        return [
            (bool((n + first) % 2), [o for o in operations if number[o] == n])
            for n in sorted(set(number.values()))
        ]

    def _with_copies(self, operations: list[Operation]) -> list[Operation]:
        """Those of a pass, and copies of earlier ones: of values as large as the states, only the
        states themselves are worth their trip through memory."""
        whole, wanted = self.roles.lines | self.roles.lanes, set(operations)
        copies: dict[Value, Value] = {}
        read = {value for operation in operations for value in operation.reads}
        for operation in reversed(self.operations):
            value = operation.result
            is_cheap = operation.kind in ("body", "copy", "shift") and value.axes >= whole
            if is_cheap and value in read and operation not in wanted:
                wanted.add(operation)
                read.update(operation.reads)
                copies[value] = Value(value.axes, value.type)
        calls = {
            call: BodyCall(
                call.stage, _renamed(call.arguments, copies), _renamed(call.results, copies)
            )
            for call in {operation.detail for operation in wanted if operation.kind == "body"}
        }
        return [
            Operation(
                o.kind,
                copies.get(o.result, o.result),
                tuple(copies.get(value, value) for value in o.reads),
                calls[o.detail] if o.kind == "body" else o.detail,
            )
            for o in self.operations
            if o in wanted
        ]

    def _staged(self, reverse: bool, operations: list[Operation]) -> Pass:
        def of_kind(kind: str) -> list[Operation]:
            return [operation for operation in operations if operation.kind == kind]

        made = {operation.result for operation in operations}
        before = [o for o in of_kind("product") if o.reads[0] not in made]
        rest = [o for o in operations if o.kind not in ("start", "end", "outer")]
        rest = [operation for operation in rest if operation not in before]
        in_order = _upstream(rest, (o for o in rest if o.kind in ("save", "total")))
        after, late = [], set[Value]()
        for operation in (operation for operation in rest if operation not in in_order):
            if operation.kind == "product" or not late.isdisjoint(operation.reads):
                after.append(operation)
                late.add(operation.result)
        steps = [operation for operation in rest if operation not in after]
        first, middle, last = map(self._blocks, (before, steps, after))
        start = of_kind("start") + of_kind("total")
        return Pass(reverse, start, first, middle, last, of_kind("outer"), of_kind("end"))

    def _blocks(self, operations: list[Operation]) -> list[Block]:
        """As few as may be: each takes all that is ready and has its loop."""

        def key(operation: Operation) -> Hashable:
            if is_on_trial(operation):
                return operation.detail, self.loop_of(operation)
            return operation if operation.kind in _ALONE else self.loop_of(operation)

        def is_wide(operation: Operation) -> bool:
            return operation.result.axes >= self.roles.lines | self.roles.lanes

        makers = {o.result: o for o in operations if o.kind != "save"}
        loads = {o.reads[0]: o for o in operations if o.kind == "load"}
        waiting = {o: {makers[v] for v in o.reads if v in makers} for o in operations}
        for body in (operation for operation in operations if operation.kind == "body"):
            waiting[body] = set().union(*(waiting[o] for o in waiting if o.detail is body.detail))
        for save in (o for o in operations if o.kind == "save" and o.result in loads):
            waiting[save].add(loads[save.result])
        blocks: list[Block] = []
        while waiting:
            urgent = {operation for operation in waiting if operation.kind == "product"}
            while more := set().union(*map(waiting.__getitem__, urgent)) & waiting.keys() - urgent:
                urgent |= more
            calls = {operation.detail for operation in urgent if operation.kind == "body"}
            ready = [
                operation for operation, needs in waiting.items() if not needs & waiting.keys()
            ]
            # Narrow work comes first, so that the wide work need not stop for it.
            leader = min(ready, key=lambda o: (o.kind != "product", o not in urgent, is_wide(o)))
            blocks.append([])
            for operation in list(waiting):
                # A body that reads only memory can stay in registers if it waits for its reader.
                is_idle = operation.kind == "body" and not waiting[operation]
                if urgent and is_idle and operation.detail not in calls:
                    continue
                if key(operation) == key(leader) and not waiting[operation] & waiting.keys():
                    blocks[-1].append(operation)
                    del waiting[operation]
        return blocks

    def _find_lives(self) -> None:
        spots: dict[Operation, tuple[int, int, int]] = {}
        for number, each in enumerate(self.passes):
            stages = (each.before, each.steps, each.after, [each.outers], [each.start, each.end])
            for stage, blocks in reversed(list(enumerate(stages))):
                spots |= {o: (number, stage, n) for n, block in enumerate(blocks) for o in block}
        for operation in self.operations:
            if not operation.result.array:
                is_kept = operation.kind in ("start", "save", "total", *_ALONE)
                self.lives[operation.result] = Life.STEP if is_kept else Life.REGISTER
        for operation in self.operations:
            for value in operation.reads:
                if value in self.lives and self.roles.time in value.axes:
                    made, read = spots[self._makers[value]], spots[operation]
                    life = Life(sum(made[:n] != read[:n] for n in (1, 2, 3)))
                    if life == Life.STEP and made[1] != 1:
                        life = Life.STRETCH
                    self.lives[value] = max(self.lives[value], life)


def is_on_trial(operation: Operation) -> bool:
    """Such a body has a nest to itself, which changes no state, and so can be run again."""
    return operation.kind == "body" and is_tried(operation.detail.stage)


def _renamed(named: Mapping[str, Any], copies: Mapping[Value, Value]) -> dict[str, Any]:
    return {name: copies.get(v, v) if isinstance(v, Value) else v for name, v in named.items()}


def _upstream(operations: Sequence[Operation], ends: Iterable[Operation]) -> set[Operation]:
    """`ends`, and those of `operations` that they read within one step."""
    found = set(ends)
    read = {value for operation in found for value in operation.reads}
    for operation in reversed(operations):
        if operation.result in read and operation.kind != "save":
            found.add(operation)
            read.update(operation.reads)
    return found


def _needed(operations: Sequence[Operation], results: Sequence[Value]) -> list[Operation]:
    """A state is needed at one step if it is read at the next, so this goes round."""
    needed, count = set(results), 0
    needed.update(o.result for o in operations if o.kind == "total" and o.detail in needed)
    while count < len(needed):
        count = len(needed)
        for operation in reversed(operations):
            if operation.result in needed:
                needed.update(operation.reads)
    return [operation for operation in operations if operation.result in needed]
