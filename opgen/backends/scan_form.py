"""The loop form of a program's scans and the work around them: what one thread does at a step.

A scan's states, and whatever is delayed by a step, are `State`s. All else is an assignment, which
can be made again from the arrays and the states.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opgen.backends.c_family import Variables
from opgen.backends.loop_form import Assignment, Form
from opgen.runtime.planner import given_to
from opgen.runtime.record import ArrayStep, Axes, Kernel, Reduce

Step = Kernel | ArrayStep
_DELAYS, _ENDS = ("delay", "advance"), ("last", "earliest")


class Outline(NamedTuple):
    """A program, before its kernels have any text."""

    steps: Sequence[Step]
    forms: Mapping[int, Form]
    """By the `id` of the stages that outline each."""
    seeds: Sequence[str]
    outputs: Sequence[str]
    scalars: Collection[str]
    draws: Collection[str]
    scans: Mapping[str, Scanned]
    """By the name of each one's `Rows`."""


class Scanned(NamedTuple):
    step: Outline
    reverse: bool
    over: tuple[Axes, ...]
    """The axes that each state lacks."""


class State(NamedTuple):
    initial: str
    following: str
    reverse: bool


def groups_of(program: Outline) -> list[tuple[Axes, tuple[int, ...]]]:
    """Each time axis, with the numbers of steps that could run along it as one kernel.

    A row may prove too long for that, so groups with no reductions around their scans follow.
    """
    every = range(len(program.steps))
    found = [*_groups(program, every, reduces=True), *_groups(program, every, reduces=False)]
    return list(dict.fromkeys(found))


def _groups(
    program: Outline, numbers: Sequence[int], *, reduces: bool
) -> Iterator[tuple[Axes, tuple[int, ...]]]:
    for step in map(program.steps.__getitem__, numbers):
        if _is_plain_scan(program, step):
            before, inside, after = _divided(program, numbers, step.axes, reduces)
            if any(_is_plain_scan(program, program.steps[number]) for number in inside):
                yield from _groups(program, before, reduces=reduces)
                yield step.axes, tuple(inside)
                yield from _groups(program, after, reduces=reduces)
                return


def _is_plain_scan(program: Outline, step: Step) -> bool:
    if not isinstance(step, ArrayStep) or step.how != "scan":
        return False
    return all(isinstance(inner, Kernel) for inner in program.scans[step.rows].step.steps)


def _divided(
    program: Outline, numbers: Sequence[int], time: Axes, reduces: bool
) -> list[list[int]]:
    """The steps that run before the loop, inside it, and after it."""
    steps = {number: program.steps[number] for number in numbers}
    scans = [s for s in steps.values() if isinstance(s, ArrayStep) and _is_plain_scan(program, s)]
    lacking = [over for s in scans if s.axes == time for over in program.scans[s.rows].over]
    stages: dict[int, int] = {}
    early, timed, looped, late = set[str](), set[str](), set[str](), set[str]()
    for number, step in steps.items():
        reads, is_scan = _reads(step), _is_plain_scan(program, step)
        fits = any(_covers(step.over, over) for over in lacking) or is_scan
        if isinstance(step, Kernel):
            folds = any(isinstance(stage, Reduce) for stage in step.stages)
            fits &= not folds or (reduces and not _covers(step.axes, time))
            fits &= set(program.draws).isdisjoint(reads)
        else:
            fits &= step.axes == time and (is_scan or step.how in (*_DELAYS, *_ENDS))
            fits &= looped.isdisjoint(_initials(step))
            early |= timed.intersection(_initials(step))
        if not looped.isdisjoint(reads) or (fits and is_scan):
            stages[number] = 1 if fits and late.isdisjoint(reads) else 2
            looped.update(step.stores)
        else:
            stages[number] = int(fits)
        if stages[number] == 2 or (stages[number] and _is_end(step)):
            looped.update(step.stores)
            late.update(step.stores)
        elif stages[number] and not _covers(step.over, time):
            timed.update(step.stores)
    for number, step in reversed(steps.items()):
        if not stages[number] or not early.isdisjoint(step.stores):
            stages[number] = 0
            early.update(_reads(step))
    return [[number for number in steps if stages[number] == stage] for stage in range(3)]


def _covers(a: Axes, b: Axes) -> bool:
    return None in a or set(b) <= set(a)


def _is_end(step: Step) -> bool:
    return isinstance(step, ArrayStep) and step.how in _ENDS


def _reads(step: Step) -> Sequence[str]:
    return given_to(step.stages) if isinstance(step, Kernel) else step.reads


def _initials(step: ArrayStep) -> Sequence[str]:
    """They must be at hand before the first step."""
    return step.reads[: len(step.stores)] if step.how == "scan" else step.reads[1:]


class ScanForm:
    """Values go by their variables in CUDA."""

    def __init__(self, program: Outline, time: Axes, numbers: Sequence[int]) -> None:
        self._program, self._time = program, time
        self._variables = Variables(["loop", "t"])
        self.assignments: dict[str, Assignment] = {}
        self.fixed: set[str] = set()
        """The assignments that are the same at every step."""
        self.states: dict[str, State] = {}
        self.arrays: dict[str, str] = {}
        self.scalars: dict[str, tuple[str, str]] = {}
        self.joins: dict[str, tuple[Axes, Axes]] = {}
        self.kinds: dict[str, str] = {}
        self.calls: set[str] = set()
        self._ends: dict[str, str] = {}
        self._known: dict[str, str] = {}
        steps = [program.steps[number] for number in numbers]
        outside = (step for number, step in enumerate(program.steps) if number not in numbers)
        wanted = {*program.outputs, *(name for step in outside for name in _reads(step))}
        stored = dict.fromkeys(name for step in steps for name in step.stores if name in wanted)
        targets = {name: self.new(f"{name}_out") for name in stored}
        for step in steps:
            self._add(step)
        self.writes = {
            target: (name, self._known[name], self._ends.get(name, ""))
            for name, target in targets.items()
        }
        """For each array written: its name, its value, and whether only at one end of time."""

    def new(self, name: str) -> str:
        return self._variables.new(name)

    def needed_for(self, wanted: Iterable[str], known: Collection[str] = ()) -> set[str]:
        """All that goes into those values within one step."""
        found = set(wanted)
        for name, assignment in reversed(self.assignments.items()):
            if name in found and name not in known:
                found.update(assignment.reads)
        return found

    def _add(self, step: Step) -> None:
        if isinstance(step, Kernel):
            count = len(self.assignments)
            self._kernel(self._program, "", step, self._known)
            if _covers(step.over, self._time):
                self.fixed.update(list(self.assignments)[count:])
        elif step.how == "scan":
            self._scan(step, self._program.scans[step.rows])
        elif step.how in _ENDS:
            self._known[step.stores[0]] = self._given(step.reads[0])
            self._ends[step.stores[0]] = step.how
        else:
            term, edge = map(self._given, step.reads)
            state = State(edge, term, step.how == "advance")
            variable = next((name for name, each in self.states.items() if each == state), None)
            self._known[step.stores[0]] = variable = variable or self.new(step.stores[0])
            self.states[variable] = state

    def _scan(self, scan: ArrayStep, scanned: Scanned) -> None:
        step, given = scanned.step, list(map(self._given, scan.reads))
        states = [self.new(f"{name}_before") for name in scan.stores]
        known = dict(zip(step.seeds, [*states, *given[len(states) :]], strict=True))
        for kernel in step.steps:
            assert isinstance(kernel, Kernel)
            self._kernel(step, scan.rows, kernel, known)
        for state, initial, name, store in zip(
            states, given, step.outputs, scan.stores, strict=False
        ):
            self._known[store] = known[name]
            self.states[state] = State(initial, known[name], scanned.reverse)

    def _given(self, name: str, kind: str = "float") -> str:
        if name not in self._known:
            self._known[name] = variable = self.new(name)
            self.arrays[variable], self.kinds[variable] = name, kind
        return self._known[name]

    def _kernel(self, program: Outline, rows: str, kernel: Kernel, known: dict[str, str]) -> None:
        """`rows` names the scan whose step `program` is, if it is one."""
        own: dict[str, str] = {}

        def read(name: str, kind: str = "float") -> str:
            if name in program.scalars and name not in known:
                known[name] = variable = self.new(name)
                self.scalars[variable], self.kinds[variable] = (rows, name), kind
            return own.get(name) or known.get(name) or self._given(name, kind)

        def assign(name: str, kind: str, code: str) -> None:
            own[name] = variable = self.new(name)
            self.assignments[variable] = Assignment(variable, kind, code)
            self.kinds[variable] = kind

        for part in program.forms[id(kernel.stages)]:
            if isinstance(part, Reduce):
                row = (kernel.axes, (*kernel.over, *self._time) if rows else kernel.over)
                lanes = next((name for name, each in self.joins.items() if each == row), None)
                self.joins[lanes := lanes or self.new("row")] = row
                term = read(part.term)
                code = f"og_join<og_running_{part.how}>(t, {lanes}, {{{term}}})"
                assign(part.result, self.kinds.get(term, "float"), code)
                continue
            self.calls.update(part.calls)
            for assignment in part.assignments:
                fields = {n: f"{{{read(n, part.reads.get(n, ''))}}}" for n in assignment.reads}
                assign(assignment.name, assignment.kind, assignment.code.format_map(fields))
        known |= {name: own[name] for name in kernel.stores}
