"""One run of one of an op's programs, as plain data: what a framework treats as a primitive."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import DType
from opgen.runtime.call import Call
from opgen.runtime.config import Settings
from opgen.runtime.frame import Frame, Place
from opgen.runtime.library import remember
from opgen.runtime.op import Op
from opgen.runtime.planner import Shape
from opgen.runtime.record import Axes

Names = tuple[str, ...]
KEY = "_key"
"""A 0-d int64 array, from which the kernels make the draws that are not given."""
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

    def call(self, arrays: Sequence[Any], xp: Any = None) -> Call:
        """Without an `xp` to run on, `arrays` may be forms."""
        named = dict(zip(self.given, arrays, strict=True))
        signature = self.op.record.signature
        own = [named.get(given.name) for given in signature.inputs]
        own += [named.get(draw.name) for draw in signature.draws]
        forms = tuple([None if array is None else (array.shape, array.dtype) for array in own])
        key = (self.op, self.params, self.keepdims, self.settings, self.batch, xp, forms)
        symbolic = any(type(n) is not int for form in forms if form for n in form[0])
        return (_call.__wrapped__ if symbolic else _call)(*key)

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


@functools.lru_cache(maxsize=1024)
def _call(
    op: Op, params: Any, keepdims: bool, settings: Settings, batch: int, xp: Any, forms: Any
) -> Call:
    if xp is None:
        xp, settings = np, settings._replace(backend="numpy")
    named = dict(zip((param.name for param in op.record.signature.params), params, strict=True))
    samples = [form and Form(form[0][batch:], form[1]) for form in forms]
    call = Call(op._library, settings, xp, samples, named, keepdims)
    if batch:
        call.frame = _Batched(call.frame, next(form[0][:batch] for form in forms if form))
    return call


def joins_of(place: Place) -> Shape:
    return getattr(place, "joins", ())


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
            ).joining(joins_of(place) and (1,) * len(batch) + joins_of(place))
            for name, place in sample.places.items()
        }

    def _moved(self, axes: Shape) -> Shape:
        return tuple(axis + self._leading for axis in axes)

    @property
    def key(self) -> Any:
        return (super().key, self._leading)

    def resolve(self, axes: Axes) -> Shape:
        return self._moved(self._sample.resolve(axes))


_runners: dict[Any, Any] = {}


def execute(task: Task, arrays: Sequence[Any], xp: Any = np) -> Sequence[Any]:
    """Run a task on NumPy or CuPy arrays."""
    key = (task, layouts.key(arrays))
    if (runner := _runners.get(key)) is not None:
        return runner(arrays)
    if task.batch and KEY in task.given:
        return _one_by_one(task, arrays, xp)
    call, named = task.call(arrays, xp), dict(zip(task.given, arrays, strict=True))
    if KEY in named:
        draws = [draw.name for draw in task.op.record.signature.draws]
        streams = call.streams(int(named[KEY]) % 2**64, [named.get(name) for name in draws])
        named.update(zip(draws, streams, strict=True))
    if task.path == DRAWS:
        return [call.materialized(name, named[name]) for name in task.wanted]
    program = call.program(task.path)
    for name in program.seeds:
        if name not in named:
            place = call.place(program, name)
            named[name] = xp.broadcast_to(xp.zeros((), place.dtype), place.shape)
    reads = {name for output in task.wanted for name in program.outputs[output]}
    if call.picks and not task.path:
        call.check_indices([named.get(name) for name in call.names])
    elif xp is np and reads.issubset(task.given):
        positions = [index for index, name in enumerate(task.given) if name in reads]
        read, no_outs = {task.given[i]: arrays[i] for i in positions}, (None,) * len(task.wanted)
        run = call.runner(program, read, task.wanted, no_outs)
        runner = remember(_runners, key, lambda a: run((*[a[i] for i in positions], *no_outs)))
        return runner(arrays)
    return call.run(program, named, task.wanted)


def _one_by_one(task: Task, arrays: Sequence[Any], xp: Any) -> Sequence[Any]:
    """Each sample has its own key, and counts its draws from 0."""
    results = [xp.empty(place.shape, place.dtype) for place in task.places(task.call(arrays))]
    for index in np.ndindex(arrays[0].shape[: task.batch]):
        samples = execute(task._replace(batch=0), [a[(*index, ...)] for a in arrays], xp)
        for result, sample in zip(results, samples, strict=True):
            result[index] = sample
    return results
