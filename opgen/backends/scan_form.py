"""The loop form of a program's scans and the work around them: what one thread does at a step.

A scan's states, and whatever is delayed by a step, are `State`s. All else is an assignment, which
can be made again from the arrays and the states.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from opgen.backends.loop_form import assignment
from opgen.c_names import Variables
from opgen.runtime.loops.division import Division, is_scan
from opgen.runtime.planner import given_to, needed_for
from opgen.runtime.record import ArrayStep, Assignment, Axes, Kernel, Program, Reduce

Step = Kernel | ArrayStep
_DELAYS, _ENDS = ("delay", "advance"), ("last", "earliest")


class State(NamedTuple):
    initial: str
    following: str
    reverse: bool


def groups_of(program: Program, draws: Collection[str]) -> list[tuple[Axes, tuple[int, ...]]]:
    """Each time axis, with the numbers of steps that could run along it as one kernel.

    A row may prove too long for that, so groups with no reductions around their scans follow.
    """
    every = range(len(program.steps))
    found = (each for reduces in (True, False) for each in _groups(program, every, draws, reduces))
    return list(dict.fromkeys(found))


def _groups(
    program: Program, numbers: Sequence[int], draws: Collection[str], reduces: bool
) -> Iterator[tuple[Axes, tuple[int, ...]]]:
    for step in map(program.steps.__getitem__, numbers):
        if _is_plain_scan(program, step):
            before, inside, after = _divided(program, numbers, step.axes, draws, reduces)
            if any(_is_plain_scan(program, program.steps[number]) for number in inside):
                yield from _groups(program, before, draws, reduces)
                yield step.axes, tuple(inside)
                yield from _groups(program, after, draws, reduces)
                return


def _is_plain_scan(program: Program, step: Step) -> bool:
    return is_scan(step) and all(type(each) is Kernel for each in program.step_of(step.rows).steps)


def _divided(
    program: Program, numbers: Sequence[int], time: Axes, draws: Collection[str], reduces: bool
) -> list[list[int]]:
    steps = {number: program.steps[number] for number in numbers}
    plain = (s for s in steps.values() if is_scan(s) and s.axes == time)
    inner = (program.step_of(scan.rows) for scan in plain if _is_plain_scan(program, scan))
    lacking = [tuple(step.like[name]) for step in inner for name in step.outputs]
    division, timed = Division[int](), set[str]()
    for number, step in steps.items():
        reads, is_plain = _reads(step), _is_plain_scan(program, step)
        fits = any(_covers(step.over, over) for over in lacking) or is_plain
        if isinstance(step, Kernel):
            folds = any(isinstance(stage, Reduce) for stage in step.stages)
            fits &= not folds or (reduces and not _covers(step.axes, time))
            fits &= set(draws).isdisjoint(reads)
        else:
            fits &= step.axes == time and (is_plain or step.how in (*_DELAYS, *_ENDS))
            fits &= division.looped.isdisjoint(_initials(step))
            division.early |= timed.intersection(_initials(step))
        whole = step.stores if isinstance(step, ArrayStep) and step.how in _ENDS else ()
        is_inside = division.add(number, reads, step.stores, fits, fits and is_plain, fits, whole)
        if is_inside and not whole and not _covers(step.over, time):
            timed.update(step.stores)
    return division.parts()


def _covers(a: Axes, b: Axes) -> bool:
    return None in a or set(b) <= set(a)


def _reads(step: Step) -> Sequence[str]:
    return given_to(step.stages) if isinstance(step, Kernel) else step.reads


def _initials(step: ArrayStep) -> Sequence[str]:
    """They must be at hand before the first step."""
    return step.reads[: len(step.stores)] if step.how == "scan" else step.reads[1:]


class ScanForm:
    """Values go by their variables in CUDA."""

    def __init__(self, program: Program, time: Axes, numbers: Sequence[int]) -> None:
        self._program, self._time = program, time
        self._variables = Variables(["loop", "t"])
        self.assignments: dict[str, Assignment] = {}
        self.fixed: set[str] = set()
        """The assignments that are the same at every step."""
        self.states: dict[str, State] = {}
        self.arrays: dict[str, str] = {}
        self.scalars: dict[str, tuple[str, str]] = {}
        self.joins: dict[str, tuple[Axes, Axes]] = {}
        self.types: dict[str, str] = {}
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
        return set(needed_for(list(self.assignments.values()), wanted, known)[1])

    def _add(self, step: Step) -> None:
        if isinstance(step, Kernel):
            count = len(self.assignments)
            self._kernel("", step, self._known)
            if _covers(step.over, self._time):
                self.fixed.update(list(self.assignments)[count:])
        elif step.how == "scan":
            self._scan(step, self._program.from_frame[step.rows])
        elif step.how in _ENDS:
            self._known[step.stores[0]] = self._given(step.reads[0])
            self._ends[step.stores[0]] = step.how
        else:
            term, edge = map(self._given, step.reads)
            state = State(edge, term, step.how == "advance")
            variable = next((name for name, each in self.states.items() if each == state), None)
            self._known[step.stores[0]] = variable = variable or self.new(step.stores[0])
            self.states[variable] = state

    def _scan(self, scan: ArrayStep, rows: Any) -> None:
        step, given = rows.step, list(map(self._given, scan.reads))
        states = [self.new(f"{name}_before") for name in scan.stores]
        known = dict(zip(step.seeds, [*states, *given[len(states) :]], strict=True))
        for kernel in step.steps:
            self._kernel(scan.rows, kernel, known)
        for state, initial, name, store in zip(
            states, given, step.outputs, scan.stores, strict=False
        ):
            self._known[store] = known[name]
            self.states[state] = State(initial, known[name], rows.reverse)

    def _given(self, name: str, c_type: str = "T") -> str:
        if name not in self._known:
            self._known[name] = variable = self.new(name)
            self.arrays[variable], self.types[variable] = name, c_type
        return self._known[name]

    def _kernel(self, rows: str, kernel: Kernel, known: dict[str, str]) -> None:
        """`rows` names the scan whose step it is in, if it is in one."""
        own: dict[str, str] = {}

        def read(name: str, c_type: str = "T") -> str:
            if name in kernel.scalars and name not in known:
                known[name] = variable = self.new(name)
                self.scalars[variable], self.types[variable] = (rows, name), c_type
            return own.get(name) or known.get(name) or self._given(name, c_type)

        def assign(name: str, c_type: str, code: str) -> None:
            own[name] = variable = self.new(name)
            self.assignments[variable] = assignment(variable, c_type, code)
            self.types[variable] = c_type

        for part in kernel.stages:
            if isinstance(part, Reduce):
                row = (kernel.axes, (*kernel.over, *self._time) if rows else kernel.over)
                lanes = next((name for name, each in self.joins.items() if each == row), None)
                self.joins[lanes := lanes or self.new("row")] = row
                term = read(part.term)
                code = f"og_join<og_running_{part.how}>(t, {lanes}, {{{term}}})"
                assign(part.result, self.types.get(term, "T"), code)
                continue
            self.calls.update(part.calls)
            types = part.types
            for name, c_type, code, reads in part.assignments:
                fields = {n: f"{{{read(n, types.get(n, ''))}}}" for n in reads}
                assign(name, c_type, code.format_map(fields))
        known |= {name: own[name] for name in kernel.stores}
