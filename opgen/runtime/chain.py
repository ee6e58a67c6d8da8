"""Joins prepared steps into one function, which frees each array when nothing more needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opgen.runtime.arguments import is_device_array
from opgen.runtime.engines import Engine, Run, prepared_together
from opgen.runtime.library import picker
from opgen.runtime.planner import Launch

Runner = Callable[[tuple[Any, ...]], tuple[Any, ...]]
"""From the arrays read, then an array or None for each output, to the outputs."""


def filled(outs: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
    """Each result, in its `out` if it has one."""
    for out, result in zip(outs, results, strict=True):
        if out is None or out is result:
            continue
        if is_device_array(out):
            from opgen.runtime.cuda import entrywise  # A replay would miss CuPy's own assignment.

            entrywise.copied(result, out.dtype, out)
        else:
            out[...] = result
    return tuple(r if out is None else out for out, r in zip(outs, results, strict=True))


class Unbound(NamedTuple):
    for_params: Callable[..., Run]
    takes_fixed: bool = False
    """Whether it is given, after the params, the arrays that are the same in every call."""


class _Step(NamedTuple):
    run: Any
    """A `Run`, or the `Launch` or `Unbound` that it is made from."""
    scalars: tuple[str, ...]
    operands: tuple[int, ...]
    """Where its reads and writes are, among the arrays."""
    writes: tuple[int, ...]


class Chain:
    def __init__(self, reads: Iterable[str], results: Collection[str]) -> None:
        self.index = {name: index for index, name in enumerate([*reads, *results])}
        """The place of each array: those of the caller, and then its own."""
        self._results = [self.index[name] for name in results]
        self._own: list[Any] = []
        self._steps: list[_Step] = []
        self._takes_one_tuple = False

    @property
    def scalars(self) -> set[str]:
        return {name for step in self._steps for name in step.scalars}

    def reserve(self, name: str, constant: Any = None) -> None:
        """Give an array a place, unless it has one."""
        if name not in self.index:
            self.index[name] = len(self.index)
            self._own.append(constant)

    def append(
        self, run: Run | Launch | Unbound, reads: Sequence[str], writes: Sequence[str]
    ) -> None:
        for name in writes:
            self.reserve(name)
        operands = tuple(self.index[name] for name in (*reads, *writes))
        scalars = run.scalars if isinstance(run, Launch) else ()
        self._steps.append(_Step(run, scalars, operands, operands[len(reads) :]))

    def append_maker(self, name: str, make: Callable[[], Any]) -> None:
        self.reserve(name)
        self._steps.append(_Step(lambda scalars: (make(),), (), (), (self.index[name],)))

    def compile(self, engine: Engine) -> None:
        launches = {n: step.run for n, step in enumerate(self._steps) if type(step.run) is Launch}
        is_one_kernel = len(launches) == len(self._steps) == 1
        self._takes_one_tuple = is_one_kernel and getattr(engine, "takes_one_tuple", False)
        runs = prepared_together(engine, list(launches.values()))
        for number, run in zip(launches, runs, strict=True):
            self._steps[number] = self._steps[number]._replace(run=run)

    def runner(
        self, params: Mapping[str, Any], values: Mapping[str, Any], small: Iterable[str]
    ) -> Runner:
        """Steps that make only `small` arrays from constants, as most indices are, run now."""
        given = len(self.index) - len(self._own)
        known = [*[None] * given, *self._own]
        may_keep = {self.index[name] for name in small}.difference(self._results)
        pending, steps = [], []
        for step in self._steps:
            run = step.run
            if type(run) is Unbound and run.takes_fixed:
                fixed = {name: known[n] for name, n in self.index.items() if known[n] is not None}
                run = run.for_params(params, fixed)
            elif type(run) is Unbound:
                run = run.for_params(params)
            scalars, operands = tuple(float(values[n]) for n in step.scalars), picker(step.operands)
            reads = step.operands[: -len(step.writes)]
            if may_keep.issuperset(step.writes) and all(known[n] is not None for n in reads):
                for index, array in zip(step.writes, run(scalars, *operands(known)), strict=True):
                    known[index], array.flags.writeable = array, False
            else:
                pending.append(step)
                steps.append((run, scalars, operands, step.writes))
        extras, results = tuple(known[given:]), picker(self._results)
        if len(steps) == 1 and list(pending[0].writes) == self._results:
            ((run, scalars, operands, _),) = steps
            if not extras and pending[0].operands == tuple(range(len(self.index))):
                if self._takes_one_tuple:
                    return functools.partial(run, scalars)
                return lambda arrays: run(scalars, *arrays)
            return lambda arrays: run(scalars, *operands(arrays + extras))
        if len(steps) == 1 and set(pending[0].writes) >= set(self._results):
            ((run, scalars, operands, writes),) = steps
            results = picker([writes.index(index) for index in self._results])
            return lambda arrays: results(run(scalars, *operands(arrays + extras)))

        releases = self._releases(pending)

        def run_steps(arrays: tuple[Any, ...]) -> tuple[Any, ...]:
            known = [*arrays, *extras]
            for (run, scalars, operands, writes), spent in zip(steps, releases, strict=True):
                for index, array in zip(writes, run(scalars, *operands(known)), strict=True):
                    known[index] = array
                for index in spent:
                    known[index] = None
            return results(tuple(known))

        return run_steps

    def _releases(self, steps: Sequence[_Step]) -> list[list[int]]:
        """For each step, the arrays that nothing needs after it."""
        last_use = {index: n for n, step in enumerate(steps) for index in step.operands}
        releases: list[list[int]] = [[] for _ in steps]
        for index in last_use.keys() - self._results:
            releases[last_use[index]].append(index)
        return releases
