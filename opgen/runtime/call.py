"""One way of calling an op: its settings, params and layouts, with all that follows from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts, reference
from opgen.runtime.arguments import is_array
from opgen.runtime.config import Settings
from opgen.runtime.dispatch import target_for
from opgen.runtime.frame import Frame, Place
from opgen.runtime.library import Library, remember
from opgen.runtime.record import Count, Kernel, Pick, Position, Program, Stage
from opgen.runtime.steps import Plan, Runner
from opgen.runtime.streams import DISTRIBUTIONS, Stream, next_call

_EXACT_FLOAT32 = 2**24


class BadIndex(IndexError, ValueError):
    """An index of `pick` is not on its axis."""


class Call:
    """It holds none of the caller's arrays, so every call with the same layouts can share it.

    `names` are the op's inputs, then its draws; the methods take arrays in that order.
    """

    def __init__(
        self,
        library: Library,
        settings: Settings,
        xp: Any,
        arrays: Sequence[Any],
        params: Mapping[str, Any],
        keepdims: bool,
    ) -> None:
        self.library, self.xp, self.params = library, xp, params
        self.op = library.record.name
        signature = library.record.signature
        self.names = (*(i.name for i in signature.inputs), *(d.name for d in signature.draws))
        self.outputs = tuple(output.name for output in signature.outputs)
        given = {name: a for name, a in zip(self.names, arrays, strict=True) if a is not None}
        inputs = {item.name: given[item.name] for item in signature.inputs if item.name in given}
        self.frame = Frame(library.record, inputs, params)
        self._when = library.setting(inputs, params, settings.train, self.frame.compute)
        self.variant = library.variant(self._when)
        positions = (c for c in self.variant.value.from_frame.values() if isinstance(c, Position))
        if any(self.frame.count(Count(*position)) > _EXACT_FLOAT32 for position in positions):
            # Positions along the axis are compared in the compute type.
            self.frame.compute = np.promote_types(self.frame.compute, np.float64)
            self._when = library.setting(inputs, params, settings.train, self.frame.compute)
            self.variant = library.variant(self._when)
        self.frame.place_outputs(self.variant, keepdims)
        self.differentiable = tuple(
            item.name
            for item in signature.inputs
            if item.name in inputs and not item.const and inputs[item.name].dtype.kind not in "biu"
        )
        self._distributions = {}
        for draw in signature.draws:
            if draw.name in self.variant.draws:
                self.frame.place_draw(draw.name, given.get(draw.name), draw.kind)
                with np.errstate(all="ignore"):
                    p, shift, scale = map(float, draw.parameters(*params.values()))
                if draw.distribution == "bernoulli" and not 0 <= p <= 1:
                    raise ValueError(f"{self.op}: the probability of {draw.name} is {p}")
                kind = DISTRIBUTIONS.index(draw.distribution)
                self._distributions[draw.name] = (kind, p, shift, scale)
        for pick in self.variant.picks:
            self._require_one_index_per_row(pick)
        self._target = target_for(self.op, settings, xp, self.frame.compute)
        on_device = self._target is not None and self._target.engine.on_device
        self.picks = () if on_device else self.variant.picks
        self.has_preliminaries = bool(self.picks or self.variant.update)
        """Whether there are indices to check or inputs to update before a program runs."""
        self._runners: dict[Any, Runner] = {}
        self.shortcuts: dict[Any, Any] = {}
        """What `Op` has prepared for exactly this call's arrays."""

    def program(self, path: tuple[str, ...]) -> Program:
        """A derivative such as ("vjp",) or ("hvp", "vjp"); () is the op's value."""
        return self.library.program(self._when, self.variant, path)

    def place(self, program: Program, name: str) -> Place:
        return self.frame.place(program.like.get(name, name))

    def streams(self, rng: Any, given: Sequence[Any]) -> tuple[Any, ...]:
        """For each draw: the array given, a new stream, or None if this call does not read it."""
        names = self.names[len(self.names) - len(given) :]
        used = [name in self._distributions for name in names]
        fresh = any(u and array is None for u, array in zip(used, given, strict=True))
        key, first = next_call(rng, self.op) if fresh else (0, 0)
        return tuple(
            None
            if not used[index]
            else Stream(key, first + index, *self._distributions[names[index]])
            if array is None
            else array
            for index, array in enumerate(given)
        )

    def materialized(self, name: str, draw: Any) -> Any:
        """The values that the kernels see for a draw."""
        if not isinstance(draw, Stream):
            return draw
        kind = next(d.kind for d in self.library.record.signature.draws if d.name == name)
        (values,) = self.run(_copier(name), {name: draw}, ("_copy",))
        return values != 0 if kind == "bool" else values

    def check_indices(self, arrays: Sequence[Any]) -> None:
        named = dict(zip(self.names, arrays, strict=True))
        for pick in self.picks:
            self._check_index(pick, named)

    def _require_one_index_per_row(self, pick: Pick) -> None:
        axes = self.frame.resolve(pick.axes)
        for name in pick.program.outputs["index"]:
            place = self.frame.places[name]
            if place.dtype.kind in "iu" and any(place.aligned[axis] != 1 for axis in axes):
                raise ValueError(
                    f"{self.op}: {name} of shape {place.shape} varies along the axis that it picks "
                    "from; give it length 1 there, or name the inputs' axes in the spec"
                )

    def _check_index(self, pick: Pick, arrays: Mapping[str, Any]) -> None:
        length = self.frame.count(Count(pick.axes, pick.over))
        if pick.source:
            index = arrays[pick.source]
            # Seen as unsigned, a negative index is huge, so one pass finds both faults.
            unsigned = index.astype(np.int64, copy=False).view(np.uint64)
            if np.maximum.reduce(unsigned, None, initial=0) < length:
                return
        found = reference.evaluate(pick.program, self.frame, self.params, arrays, ("index", "bad"))
        index, bad = np.broadcast_arrays(found["index"], found["bad"])
        if bad.any():
            raise BadIndex(
                f"{self.op}: {pick.source or 'an index'} has the value {int(index[bad][0])}, "
                f"which is out of range for an axis of length {length}"
            )

    def run(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: tuple[Any, ...] | None = None,
        *,
        unrounded: bool = False,
    ) -> tuple[Any, ...]:
        """Run a program on arrays of the right shapes. Caches that are absent are computed first.

        With `unrounded`, the outputs have the compute type.
        """
        reads = dict.fromkeys(name for output in wanted for name in program.outputs[output])
        if missing := tuple(n for n in program.caches if n in reads and n not in arrays):
            caches = self.run(self.variant.value, arrays, missing, unrounded=True)
            arrays = {**arrays, **dict(zip(missing, caches, strict=True))}
        read = {name: arrays[name] for name in reads}
        direct = tuple(self._direct(program, read, wanted, outs)) if outs else (None,) * len(wanted)
        results = self.runner(program, read, wanted, direct, unrounded)((*read.values(), *direct))
        if outs is None:
            return results
        for out, result in zip(outs, results, strict=True):
            if out is not None and out is not result:
                out[...] = result
        return tuple(r if out is None else out for out, r in zip(outs, results, strict=True))

    def _direct(
        self, program: Program, read: Mapping[str, Any], wanted: Sequence[str], outs: Sequence[Any]
    ) -> list[Any]:
        """The `outs` that a kernel may write while it reads. Others get a copy afterwards."""
        if self._target is None:
            return [None] * len(wanted)
        direct = []
        others = [array for array in read.values() if is_array(array)]
        for name, out in zip(wanted, outs, strict=True):
            safe = out is not None and not any(self.xp.may_share_memory(out, a) for a in others)
            if safe and not out.flags.c_contiguous:
                # A sum is written densely.
                safe = self.place(program, name).aligned == self.frame.shape
            direct.append(out if safe else None)
            if out is not None:
                others.append(out)
        return direct

    def runner(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        wanted: tuple[str, ...],
        outs: tuple[Any, ...],
        unrounded: bool = False,
    ) -> Runner:
        """A function for arrays and outs laid out like these."""
        key = (
            id(program),
            tuple(arrays),
            wanted,
            unrounded,
            layouts.key((*arrays.values(), *outs)),
        )
        runner = self._runners.get(key)
        if runner is not None:
            return runner
        frame, params, names = self.frame, self.params, tuple(arrays)
        places = {name: self.place(program, name) for name in wanted}
        if unrounded:
            places = {name: place.retyped(frame.compute) for name, place in places.items()}
        if self._target is None:

            def runner(given: tuple[Any, ...]) -> tuple[Any, ...]:
                named = dict(zip(names, given, strict=False))
                return reference.run(program, frame, params, named, places)

        else:
            device = self.xp.cuda.runtime.getDevice() if self.xp is not np else None
            plan_key = (key, frame.key, self._target, device)
            plan = self.library.plans.get(plan_key)
            if plan is None:
                plan = Plan(program, frame, self._target, arrays, places, outs)
                remember(self.library.plans, plan_key, plan)
            runner = plan.runner(params)
        return remember(self._runners, key, runner)


_copiers: dict[str, Program] = {}


def _copier(name: str) -> Program:
    if name not in _copiers:
        stage = Stage("OG_BODY(const T x, T *y) { *y = x; }", (name,), {"_copy": (name,)})
        steps = (Kernel((stage,), ("_copy",)),)
        _copiers[name] = Program(
            lambda x: {"_copy": x}, (name,), {"_copy": (name,)}, steps, like={"_copy": name}
        )
    return _copiers[name]
