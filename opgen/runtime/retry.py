"""Runs a call again in a wider type, if its kernels doubt their results.

Float32 goes to float64 on the same back end, and float64 to NumPy's `longdouble`. The forward pass
hands its doubt to backward as a cache, so ordinary gradients pay nothing for it.

A device cannot tell of its doubt unless the call waits. So there float32 arrays are always
computed in float64, and no others ever are.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import FLOAT32, FLOAT64, is_array
from opgen.runtime.config import Settings
from opgen.runtime.executor import Executor, Values
from opgen.runtime.frame import Frame
from opgen.runtime.library import Library, picker, remember
from opgen.runtime.record import Program, Variant
from opgen.runtime.steps import Runner


class _Job(NamedTuple):
    """What a runner is for."""

    program: Program
    names: tuple[str, ...]
    wanted: tuple[str, ...]
    unrounded: bool


class RetryingExecutor(Executor):
    """For a variant that has a `doubt`. `when` is the setting that chose it."""

    def __init__(
        self,
        library: Library,
        settings: Settings,
        xp: Any,
        frame: Frame,
        params: Mapping[str, Any],
        variant: Variant,
        when: Mapping[str, Any],
    ) -> None:
        super().__init__(library, settings, xp, frame, params, variant)
        assert variant.doubt is not None
        self._library, self._settings, self._xp = library, settings, xp
        self._doubt, self._wide_when = variant.doubt.name, {**when, "_bits": 64}
        self._quick = Executor(library, settings, xp, frame, params, variant)
        self._own = {output.name for output in library.record.signature.outputs}
        self.paths: dict[int, tuple[str, ...]] = {id(variant.value): ()}
        """By the `id` of each program to which the doubt applies."""
        if self._doubt in variant.vjp.caches:
            self.paths[id(variant.vjp)] = ("vjp",)

    def wider(self, program: Program) -> tuple[Frame, Variant, Program]:
        """Where and how one of `paths` is run again."""
        frame, variant = copy.copy(self._frame), self._library.variant(self._wide_when)
        frame.compute = FLOAT64 if frame.compute == FLOAT32 else np.dtype(np.longdouble)
        path = self.paths[id(program)]
        return frame, variant, self._library.program(self._wide_when, variant, path)

    @functools.cached_property
    def _wide(self) -> Executor:
        frame, variant, _ = self.wider(self._variant.value)
        settings = self._settings
        settings = settings if frame.compute == FLOAT64 else settings._replace(backend="numpy")
        return Executor(self._library, settings, self._xp, frame, self._params, variant)

    @property
    def _is_set(self) -> Callable[[Any], Any]:
        """Under `vmap` there is a doubt for each member of the batch."""
        return bool if set(self.place(self._variant.value, self._doubt).shape) <= {1} else np.any

    def runner(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: Values,
        unrounded: bool = False,
    ) -> Runner:
        path = self.paths.get(id(program))
        if path is None or (not path and self._own.isdisjoint(wanted)):
            return self._quick.runner(program, arrays, wanted, outs, unrounded)
        job = _Job(program, tuple(arrays), wanted, unrounded)
        key = (id(program), *job[1:], layouts.key((*arrays.values(), *outs)))
        if (runner := self._runners.get(key)) is None:
            on_host = self._derived if path else self._forward
            make = on_host if self._xp is np else self._on_device
            runner = remember(self._runners, key, make(job, arrays, outs))
        return runner

    def _on_device(self, job: _Job, arrays: Mapping[str, Any], outs: Values) -> Runner:
        if self._frame.dtype == self._frame.compute == FLOAT32:
            return functools.partial(self._widened, job)
        if self._doubt not in job.wanted:
            return self._quick.runner(job.program, arrays, job.wanted, outs, job.unrounded)
        # Gathering a doubt that nothing will read would cost a launch.
        needed = tuple(name for name in job.wanted if name != self._doubt)
        return functools.partial(self._in_part, self._quick, job.program, needed, job)

    def _forward(self, job: _Job, arrays: Mapping[str, Any], outs: Values) -> Runner:
        more = () if self._doubt in job.wanted else (self._doubt,)
        wanted, absent, count = job.wanted + more, (None,) * len(more), len(job.wanted)
        quick = self._quick.runner(job.program, arrays, wanted, outs + absent, job.unrounded)
        index, is_set = wanted.index(self._doubt), self._is_set

        def runner(given: Values) -> Values:
            results = quick(given + absent)
            if is_set(results[index]) and self._may_gain(given):
                return self._widened(job, given, results)
            return results[:count]

        return runner

    def _derived(self, job: _Job, arrays: Mapping[str, Any], outs: Values) -> Runner:
        quick = self._quick.runner(job.program, arrays, job.wanted, outs, job.unrounded)
        value, is_set = self._variant.value, self._is_set
        if self._doubt in arrays:
            find: Runner = picker([job.names.index(self._doubt)])
        elif set(reads := value.outputs[self._doubt]) <= set(arrays):
            read = picker(list(map(job.names.index, reads)))
            named = {name: arrays[name] for name in reads}
            doubt = self._quick.runner(value, named, (self._doubt,), (None,))
            find = lambda given: doubt((*read(given), None))  # noqa: E731
        else:
            return quick

        def runner(given: Values) -> Values:
            if is_set(find(given)[0]) and self._may_gain(given):
                return self._widened(job, given)
            return quick(given)

        return runner

    def _may_gain(self, given: Values) -> bool:
        """Missing data is common, and `longdouble` is slow."""
        arrays = filter(is_array, given) if self._frame.compute == FLOAT64 else ()
        return not any(np.isnan(array).any() for array in arrays)

    def _widened(self, job: _Job, given: Values, first: Values = ()) -> Values:
        """Row statistics stay as they are, since no gradient will read them."""
        path, program = self.paths[id(job.program)], self.wider(job.program)[2]
        redone = tuple(name for name in job.wanted if path or name in self._own)
        return self._in_part(self._wide, program, redone, job, given, first)

    def _in_part(
        self,
        executor: Executor,
        program: Program,
        part: tuple[str, ...],
        job: _Job,
        given: Values,
        first: Values = (),
    ) -> Values:
        """The results outside `part` are those of `first`, or else empty."""
        arrays = {
            n: a for n, a in zip(job.names, given, strict=False) if n not in job.program.caches
        }
        outs = dict(zip(job.wanted, given[len(job.names) :], strict=True))
        found = executor.run(
            program, arrays, part, (*map(outs.get, part),), unrounded=job.unrounded
        )
        if job.unrounded:
            with np.errstate(over="ignore"):
                found = tuple(array.astype(self._frame.compute, copy=False) for array in found)
        results = dict(zip(job.wanted, first, strict=False)) | dict(zip(part, found, strict=True))
        for name in (name for name in job.wanted if name not in results):
            place = self.place(job.program, name)
            results[name] = self._xp.empty(place.shape, place.dtype)
        return tuple(results[name] for name in job.wanted)
