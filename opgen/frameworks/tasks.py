"""One run of one of an op's programs, as plain data: what a framework treats as a primitive."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts, updates
from opgen.runtime.arguments import DType, array_module, checked_values, named_dtype
from opgen.runtime.call import Call
from opgen.runtime.config import Settings, thread_count
from opgen.runtime.frame import Frame, Place
from opgen.runtime.library import picker, remember
from opgen.runtime.op import Op
from opgen.runtime.planner import Shape
from opgen.runtime.record import Axes
from opgen.runtime.seeds import zeros_like

Names = tuple[str, ...]
KEY = "_key"
"""A 0-d int64 array, from which the kernels make the draws that are not given."""
CARRIED = "_param_"
"""Before a param's name: a 0-d array with its value, which a compiled graph must not freeze."""
DRAWS = ("draws",)
"""The path of a task that gives the draws themselves."""


class Form(NamedTuple):
    """All that a `Call` needs of an array. Its extents may be symbolic."""

    shape: Shape
    dtype: DType


class Task(NamedTuple):
    op: Op
    params: tuple[Any, ...]
    keepdims: bool
    settings: Settings
    given: Names
    """Its arrays: the op's inputs and draws, then seeds and caches. An absent seed is zeros."""
    path: Names = ()
    wanted: Names = ()
    batch: int = 0
    """How many leading axes all its arrays and results have, that the op does not see."""
    is_for_device: bool = False
    """Whether CuPy's kernels will run it. They may compute in a wider type."""

    def call(self, arrays: Sequence[Any], xp: Any = None) -> Call:
        """Without an `xp` to run on, `arrays` may be forms."""
        named = dict(zip(self.given, arrays, strict=True))
        signature = self.op.record.signature
        own = [named.get(given.name) for given in signature.inputs]
        own += [named.get(draw.name) for draw in signature.draws]
        forms = tuple([None if array is None else (array.shape, array.dtype) for array in own])
        key: Any = (self.op, self.params, self.keepdims, self.settings, self.batch, xp, forms)
        key += (self.is_for_device,)
        symbolic = any(type(n) is not int for form in forms if form for n in form[0])
        return (_call.__wrapped__ if symbolic else _call)(*key)

    def updating(self, call: Call) -> Task:
        """The task that makes the updates of a call."""
        return self._replace(path=("update",), wanted=tuple(call.program(("update",)).outputs))

    def result_forms(self, forms: Sequence[Form]) -> list[Form]:
        return [Form(place.shape, place.dtype) for place in self.places(self.call(forms))]

    def places(self, call: Call) -> list[Place]:
        """Those of its results."""
        program = call.program(() if self.path == DRAWS else self.path)
        places = [call.place(program, name) for name in self.wanted]
        if self.path != DRAWS:
            return places
        bools = [draw.name for draw in self.op.record.signature.draws if draw.kind == "bool"]
        return [
            place.retyped(np.dtype(bool)) if name in bools else place
            for name, place in zip(self.wanted, places, strict=True)
        ]


def with_values(op: Any, params: Sequence[Any], carried: Mapping[str, Any]) -> tuple[Any, ...]:
    """`params`, checked, with the values of those that are carried in real arrays."""
    values = dict(zip((param.name for param in op.record.signature.params), params, strict=True))
    for name, array in carried.items():
        value, *others = set(array.reshape(-1).tolist())
        if others:
            raise ValueError(f"{op.record.name}: a param cannot differ between the samples")
        values[name.removeprefix(CARRIED)] = value
    return checked_values(op.record, list(values.values()))


def settled(task: Task, arrays: Sequence[Any]) -> tuple[Task, Sequence[Any]]:
    """The same task with no param carried."""
    if not any(name.startswith(CARRIED) for name in task.given):
        return task, arrays
    named = dict(zip(task.given, arrays, strict=True))
    carried = {name: named.pop(name) for name in task.given if name.startswith(CARRIED)}
    params = with_values(task.op, task.params, carried)
    return task._replace(params=params, given=tuple(named)), tuple(named.values())


def beside_arrays(task: Task) -> Names:
    """The names of its arrays that every task derived from it needs too."""
    return tuple(name for name in task.given if name == KEY or name.startswith(CARRIED))


def encoded(task: tuple[Any, ...]) -> str:
    """All of a task but its op, for a framework's graph to hold."""
    return json.dumps(task[1:], default=lambda dtype: {"dtype": np.dtype(dtype).name})


@functools.lru_cache(maxsize=1024)
def decoded(op: Any, text: str) -> Task:
    def frozen(value: Any) -> Any:
        if isinstance(value, dict):
            return named_dtype(value["dtype"]).type
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    params, keepdims, settings, *rest = frozen(json.loads(text))
    return Task(op, params, keepdims, Settings(*settings), *rest)


def within(settings: Settings, threads: int | None) -> Settings:
    """A framework's own limit on threads holds, unless the caller has set one."""
    if threads is None or settings.threads:
        return settings
    return settings._replace(threads=min(threads, thread_count(settings)))


@functools.lru_cache(maxsize=1024)
def _call(
    op: Op,
    params: Any,
    keepdims: bool,
    settings: Settings,
    batch: int,
    xp: Any,
    forms: Any,
    is_for_device: bool,
) -> Call:
    if xp is None:
        xp, settings = np, settings._replace(backend="numpy")
    named = dict(zip((param.name for param in op.record.signature.params), params, strict=True))
    samples = [form and Form(form[0][batch:], form[1]) for form in forms]
    leading = next(form[0][:batch] for form in forms if form)
    reframe = functools.partial(_Batched, batch=leading) if batch else None
    return Call(op.core.library, settings, xp, samples, named, keepdims, reframe, is_for_device)


class _Batched(Frame):
    """A frame behind leading axes that no axis of the op refers to. Kernels know no rank."""

    def __init__(self, sample: Frame, batch: Shape) -> None:
        vars(self).update(vars(sample))
        self._sample, self._leading = sample, len(batch)
        self.shape = (*batch, *sample.shape)
        self.places = {
            name: Place(
                (*batch, *place.aligned),
                (*range(len(batch)), *self._moved(place.axes)),
                place.dtype,
                place.joins and (1,) * len(batch) + place.joins,
            )
            for name, place in sample.places.items()
        }

    @property
    def sample(self) -> Frame:
        sample = copy.copy(self._sample)
        sample.compute = self.compute  # A call that is run again widens it.
        return sample

    def _moved(self, axes: Shape) -> Shape:
        return tuple(axis + self._leading for axis in axes)

    @property
    def key(self) -> Any:
        return (super().key, self._leading)

    def resolve(self, axes: Axes) -> Shape:
        return self._moved(self._sample.resolve(axes))


Runner = Callable[[tuple[Any, ...]], Sequence[Any]]
_runners: dict[Any, Runner] = {}


def execute(
    task: Task, arrays: tuple[Any, ...], xp: Any = np, threads: int | None = None
) -> Sequence[Any]:
    """Run a task on NumPy or CuPy arrays."""
    key = (task, layouts.key(arrays), threads)
    if (runner := _runners.get(key)) is None:
        task = task._replace(settings=within(task.settings, threads))
        runner = remember(_runners, key, _runner(task, arrays, xp))
    return runner(arrays)


def update(task: Task, arrays: tuple[Any, ...], threads: int | None = None) -> None:
    """Run an op's `updates` on NumPy or CuPy arrays, in place."""
    xp = array_module(arrays, task.op.record.name)
    call = task._replace(settings=within(task.settings, threads)).call(arrays, xp)
    named = dict.fromkeys(call.names) | dict(zip(task.given, arrays, strict=True))
    updates.overwrite(call, named, {name: named[name] for name in updates.updated_inputs(call)})


def _runner(task: Task, arrays: tuple[Any, ...], xp: Any) -> Runner:
    if task.batch and KEY in task.given:
        return functools.partial(_one_by_one, task, xp=xp)
    call = task.call(arrays, xp)
    if KEY not in task.given:
        return _program_runner(task, call, arrays)
    draws = tuple(draw.name for draw in task.op.record.signature.draws)
    given = [name if name in task.given else None for name in draws]
    fresh = picker([index for index, name in enumerate(given) if name is None])
    names, position = task.given + fresh(draws), task.given.index(KEY)

    def drawn(arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        if xp is np:
            return arrays + fresh(call.streams(int(arrays[position]) % 2**64, given))
        # The kernels read the key where it lies, so a CUDA graph draws anew on each replay.
        return arrays + tuple(s and s._replace(key=arrays[position]) for s in keyless)

    keyless = fresh(call.streams(0, given))
    run = _program_runner(task._replace(given=names), call, arrays + keyless)
    return lambda arrays: run(drawn(arrays))


def _program_runner(task: Task, call: Call, arrays: tuple[Any, ...]) -> Runner:
    if task.path == DRAWS:
        own = [(name, task.given.index(name)) for name in task.wanted]
        return lambda arrays: [call.materialized(name, arrays[index]) for name, index in own]
    program, xp, outs = call.program(task.path), call.xp, (None,) * len(task.wanted)
    reads = reads_of(task, call)
    positions = [index for index, name in enumerate(task.given) if name in reads]
    absent = {n: call.place(program, n) for n in program.seeds if n in reads - {*task.given}}

    def zeros() -> tuple[Any, ...]:
        if xp is np:
            return tuple(zeros_like(place, xp) for place in absent.values())
        from opgen.runtime.cuda import launching

        return tuple(
            xp.broadcast_to(launching.zeros((), p.dtype), p.shape) for p in absent.values()
        )

    kept = zeros()
    named = {task.given[index]: arrays[index] for index in positions}
    named |= dict(zip(absent, kept, strict=True))
    run, select = call.runner(program, named, task.wanted, outs), picker(positions)
    if absent and xp is not np:
        # On a device the framework lends the memory, and for one run alone.
        return lambda arrays: run(select(arrays) + zeros() + outs)
    rest = kept + outs
    if task.path or not call.checks:
        return lambda arrays: run(select(arrays) + rest)

    def checked(arrays: tuple[Any, ...]) -> Sequence[Any]:
        call.check_entries(tuple(map(dict(zip(task.given, arrays, strict=True)).get, call.names)))
        return run(select(arrays) + rest)

    return checked


def reads_of(task: Task, call: Call) -> set[str]:
    """The arrays whose entries a task needs. A cache that it is not given is computed again."""
    program = call.program(task.path)
    reads = {name for output in task.wanted for name in program.outputs[output]}
    absent = reads.intersection(program.caches).difference(task.given)
    return reads.union(*(call.variant.value.outputs[name] for name in absent))


def _one_by_one(task: Task, arrays: Sequence[Any], xp: Any) -> Sequence[Any]:
    """Each sample has its own key, and counts its draws from 0."""
    results = [xp.empty(place.shape, place.dtype) for place in task.places(task.call(arrays))]
    for index in np.ndindex(arrays[0].shape[: task.batch]):
        samples = execute(task._replace(batch=0), tuple(a[(*index, ...)] for a in arrays), xp)
        for result, sample in zip(results, samples, strict=True):
            result[index] = sample
    return results
