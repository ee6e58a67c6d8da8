"""Runs a call again in a wider type, if its kernels doubt their results.

Float32 goes to float64 on the same back end, and float64 to `opgen.runtime.mending`. The forward
pass hands its doubt to backward as a cache, so ordinary gradients pay nothing for it.

A device cannot tell of its doubt unless the call waits. So there float32 arrays are always
computed in float64, and no others ever are.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import FLOAT32, FLOAT64, is_array
from opgen.runtime.chain import Runner, filled
from opgen.runtime.config import Settings
from opgen.runtime.executor import Executor, Values
from opgen.runtime.frame import Frame
from opgen.runtime.library import Library, picker, remember
from opgen.runtime.record import RANGE_DOUBT, SURE_DOUBT, Program, Variant

_FEW_ENTRIES = 128
"""A call of no more takes every means. A larger one is mended only where it is surely wrong."""
_FREE_ON_DEVICE = 2**14
"""Up to so many entries, float64 takes no longer than the launch."""


def is_widened_on_device(frame: Frame, variant: Variant) -> bool:
    if variant.doubt is None or not frame.dtype == frame.compute == FLOAT32:
        return False
    return not variant.doubt.is_vote or math.prod(frame.shape) <= _FREE_ON_DEVICE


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
        self._library, self._settings = library, settings
        self._doubt, self._wide_when = variant.doubt.name, {**when, "_bits": 64}
        self._quick = Executor(library, settings, xp, frame, params, variant)
        self._own = {output.name for output in library.record.signature.outputs}
        self.paths: dict[int, tuple[str, ...]] = {id(variant.value): ()}
        """By the `id` of each program to which the doubt applies."""
        if self._doubt in variant.vjp.caches:
            self.paths[id(variant.vjp)] = ("vjp",)

    def wider(self, program: Program) -> tuple[Frame, Variant, Program]:
        """Where and how one of `paths` is run in float64."""
        frame, variant = copy.copy(self._frame), self._library.variant(self._wide_when)
        frame.compute = FLOAT64
        path = self.paths[id(program)]
        return frame, variant, self._library.program(self._wide_when, variant, path)

    @functools.cached_property
    def _wide(self) -> Executor:
        frame, variant, _ = self.wider(self._variant.value)
        return Executor(self._library, self._settings, np, frame, self._params, variant)

    @property
    def _level(self) -> Callable[[Any], Any]:
        """Under `vmap` there is a doubt for each member of the batch."""
        if set(self.place(self._variant.value, self._doubt).shape) <= {1}:
            return np.ndarray.item
        return functools.partial(np.max, initial=0)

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
            make = self._derived if path else self._forward
            runner = remember(self._runners, key, make(job, arrays, outs))
        return runner

    def _forward(self, job: _Job, arrays: Mapping[str, Any], outs: Values) -> Runner:
        more = () if self._doubt in job.wanted else (self._doubt,)
        wanted, absent, count = job.wanted + more, (None,) * len(more), len(job.wanted)
        quick = self._quick.runner(job.program, arrays, wanted, outs + absent, job.unrounded)
        index, level_of = wanted.index(self._doubt), self._level

        def runner(given: Values) -> Values:
            results = quick(given + absent)
            if (level := level_of(results[index])) > 0 and self._may_gain(job, level, given):
                return self._again(job, level, given, results)
            return results[:count]

        return runner

    def _derived(self, job: _Job, arrays: Mapping[str, Any], outs: Values) -> Runner:
        quick = self._quick.runner(job.program, arrays, job.wanted, outs, job.unrounded)
        value, level_of = self._variant.value, self._level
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
            if (level := level_of(find(given)[0])) > 0 and self._may_gain(job, level, given):
                return self._again(job, level, given)
            return quick(given)

        return runner

    @property
    def _is_small(self) -> bool:
        return math.prod(self._frame.shape) <= _FEW_ENTRIES

    def _may_gain(self, job: _Job, level: float, given: Values) -> bool:
        is_sure = level > SURE_DOUBT / 2
        return self._frame.compute == FLOAT32 or (
            (is_sure or self._is_small) and _has_no_nan(job, given)
        )

    def _again(self, job: _Job, level: float, given: Values, first: Values = ()) -> Values:
        if self._frame.compute == FLOAT32:
            results = self._widened(job, given, first)
            if not self._needs_mending(job, level, given, results):
                return results
        program = self.wider(job.program)[2]
        return self._in_part(self._mended, program, self._names_redone(job), job, given, first)

    def _needs_mending(self, job: _Job, level: float, given: Values, results: Values) -> bool:
        """For the `results` in float64 of a call that had so much doubt in float32."""
        variant = self._library.variant(self._wide_when)
        is_finite = all(np.isfinite(result).all() for result in self._redone(job, results))
        # Float64 has 29 bits to lose before float32 would show it, but its range may be lost.
        least = 0 if self._is_small else (RANGE_DOUBT if is_finite else SURE_DOUBT) / 2
        if variant.doubt is None or (is_finite and level <= least) or not _has_no_nan(job, given):
            return False
        name, arrays = variant.doubt.name, dict(zip(job.names, given, strict=False))
        if not arrays.keys() >= {*(reads := variant.value.outputs[name])}:
            return self._is_small or not is_finite
        (doubt,) = self._wide.run(variant.value, {read: arrays[read] for read in reads}, (name,))
        return bool(self._level(doubt) > least)

    def _names_redone(self, job: _Job) -> tuple[str, ...]:
        """Row statistics stay as they are, since no gradient will read them."""
        return tuple(n for n in job.wanted if self.paths[id(job.program)] or n in self._own)

    def _redone(self, job: _Job, results: Values) -> Values:
        return tuple(results[job.wanted.index(name)] for name in self._names_redone(job))

    def _widened(self, job: _Job, given: Values, first: Values = ()) -> Values:
        program = self.wider(job.program)[2]
        return self._in_part(self._wide.run, program, self._names_redone(job), job, given, first)

    def _mended(
        self, program: Program, arrays: Any, wanted: tuple[str, ...], outs: Values, unrounded: bool
    ) -> Values:
        """As `Executor.run`."""
        from opgen.runtime.mending import Mender

        frame, variant, _ = self.wider(self._variant.value)
        frame.compute = np.dtype(np.longdouble)
        places = {name: self.place(program, name) for name in wanted}
        places = {n: p.retyped(frame.compute) if unrounded else p for n, p in places.items()}
        mender = Mender(self._library.record.signature, variant, program, frame, self._params)
        return filled(outs, mender.run(arrays, places))

    def _in_part(
        self,
        run: Callable[..., Values],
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
        with np.errstate(over="ignore"):
            found = run(program, arrays, part, (*map(outs.get, part),), unrounded=job.unrounded)
            if job.unrounded:
                found = tuple(array.astype(self._frame.compute, copy=False) for array in found)
        results = dict(zip(job.wanted, first, strict=False)) | dict(zip(part, found, strict=True))
        for name in (name for name in job.wanted if name not in results):
            place = self.place(job.program, name)
            results[name] = np.empty(place.shape, place.dtype)
        return tuple(results[name] for name in job.wanted)


def _has_no_nan(job: _Job, given: Values) -> bool:
    """Missing data is common, and mending is slow. A NaN in a cache may be what needs mending."""
    named = zip(job.names, given, strict=False)
    arrays = (array for name, array in named if name not in job.program.caches and is_array(array))
    return not any(np.isnan(array).any() for array in arrays)
