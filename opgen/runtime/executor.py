"""Runs an op's programs in one frame and on one back end, on arrays of any layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts, reference
from opgen.runtime.arguments import is_array
from opgen.runtime.chain import Runner, filled
from opgen.runtime.config import Settings, chosen_backend
from opgen.runtime.devices import may_overlap
from opgen.runtime.dispatch import target_for, warn_of_numpy
from opgen.runtime.engines import BackendUnavailable, CompileError, is_native
from opgen.runtime.frame import Frame, Place
from opgen.runtime.library import Library, picker, remember
from opgen.runtime.record import Program, Variant
from opgen.runtime.seeds import are_same
from opgen.runtime.steps import Plan

Values = tuple[Any, ...]


def _key(
    program: Program, arrays: Mapping[str, Any], wanted: Values, outs: Values, unrounded: bool
) -> Values:
    return id(program), tuple(arrays), wanted, unrounded, layouts.key((*arrays.values(), *outs))


class Executor:
    def __init__(
        self,
        library: Library,
        settings: Settings,
        xp: Any,
        frame: Frame,
        params: Mapping[str, Any],
        variant: Variant,
    ) -> None:
        self._plans, self._frame = library.plans, frame
        self._params, self._variant = params, variant
        self._target = target_for(frame.op, settings, xp, frame.compute, fully=False)
        self._may_use_numpy = xp is np and chosen_backend(settings) is None
        self._runners: dict[Any, Runner] = {}
        self.on_device = self._target is not None and self._target.engine.on_device
        self.is_native = self._target is not None and is_native(self._target.engine)

    def place(self, program: Program, name: str) -> Place:
        return self._frame.place(program.like.get(name, name))

    def run(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: Values | None = None,
        *,
        unrounded: bool = False,
    ) -> Values:
        """Run a program on arrays of the right shapes.

        With `unrounded`, the outputs have the compute type.
        """
        direct = self._direct(program, arrays, wanted, outs) if outs else (None,) * len(wanted)
        runner = self.runner(program, arrays, wanted, direct, unrounded)
        results = runner((*arrays.values(), *direct))
        return results if outs is None else filled(outs, results)

    def writer(
        self, program: Program, arrays: Mapping[str, Any], wanted: tuple[str, ...], outs: Values
    ) -> Runner | None:
        """The runner for these `outs`, unless one of them must be filled by a copy."""
        if not are_same(self._direct(program, arrays, wanted, outs), outs):
            return None
        return self.runner(program, arrays, wanted, outs)

    def _direct(
        self, program: Program, read: Mapping[str, Any], wanted: Sequence[str], outs: Sequence[Any]
    ) -> Values:
        """The `outs` that a kernel may write while it reads. Others get a copy afterwards."""
        if self._target is None:
            return (None,) * len(wanted)
        direct = []
        others = [array for array in read.values() if is_array(array)]
        for name, out in zip(wanted, outs, strict=True):
            safe = out is not None and not any(may_overlap(out, a) for a in others)
            if safe and not out.flags.c_contiguous:
                # A sum is written densely.
                safe = self.place(program, name).aligned == self._frame.shape
            direct.append(out if safe else None)
            if out is not None:
                others.append(out)
        return tuple(direct)

    def runner(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: Values,
        unrounded: bool = False,
    ) -> Runner:
        """A function for arrays and outs laid out like these. It computes absent caches too."""
        key = _key(program, arrays, wanted, outs, unrounded)
        if (runner := self._runners.get(key)) is not None:
            return runner
        frame, params, names = self._frame, self._params, tuple(arrays)
        reads = {name for output in wanted for name in program.outputs[output]}
        if missing := tuple(n for n in program.caches if n in reads and n not in arrays):
            runner = self._without_caches(missing, program, arrays, wanted, outs, unrounded)
            return remember(self._runners, key, runner)

        if plan := self.plan(program, arrays, wanted, outs, unrounded):
            try:
                return remember(self._runners, key, plan.runner(params))
            except (BackendUnavailable, CompileError) as error:
                self._fall_back(error)
        places = self._places(program, wanted, unrounded)

        def on_numpy(given: Values) -> Values:
            named = dict(zip(names, given, strict=False))
            return filled(given[len(names) :], reference.run(program, frame, params, named, places))

        return remember(self._runners, key, on_numpy)

    def plan(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: Values,
        unrounded: bool = False,
    ) -> Plan | None:
        """None if NumPy must do the work."""
        frame, target, params = self._frame, self._target, self._params
        if target is None:
            return None
        key = (_key(program, arrays, wanted, outs, unrounded), frame.key, frame.compute, target)
        if (plan := self._plans.get(key)) is not None and plan.suits(params):
            return plan
        places = self._places(program, wanted, unrounded)
        try:
            plan = Plan(program, frame, target, arrays, places, outs, params=params)
        except (BackendUnavailable, CompileError) as error:
            self._fall_back(error)
            return None
        return remember(self._plans, key, plan)

    def _fall_back(self, error: Exception) -> None:
        if not self._may_use_numpy:
            raise error
        warn_of_numpy(error, self._frame.op)

    def _places(self, program: Program, wanted: Sequence[str], unrounded: bool) -> dict[str, Place]:
        places, compute = {name: self.place(program, name) for name in wanted}, self._frame.compute
        return {name: own.retyped(compute) if unrounded else own for name, own in places.items()}

    def _without_caches(
        self,
        caches: tuple[str, ...],
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: Values,
        unrounded: bool,
    ) -> Runner:
        whole = self._variant.further().recomputing_vjp
        if whole and all(name in arrays for output in wanted for name in whole.outputs[output]):
            return self.runner(whole, arrays, wanted, outs, unrounded)
        count, names, absent = len(arrays), (*arrays, *caches), (None,) * len(caches)
        inputs = {n: a for n, a in arrays.items() if n not in (*program.seeds, *program.caches)}
        read = picker(list(map(names.index, inputs)))
        first = self.runner(self._variant.value, inputs, caches, absent, unrounded=True)
        second: Runner | None = None

        def runner(given: Values) -> Values:
            nonlocal second
            known, outs = given[:count], given[count:]
            known += first(read(known) + absent)
            if second is None:
                named = dict(zip(names, known, strict=True))
                second = self.runner(program, named, wanted, outs, unrounded)
            return second(known + outs)

        return runner
