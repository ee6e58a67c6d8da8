"""One call of an op with products, or of a plain scan, as a function of a flat list of arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import (
    FLOAT32,
    DType,
    checked_params,
    kind_of,
    named_dtype,
    promoted,
    require_kind,
    to_array,
)
from opgen.runtime.config import Settings, current
from opgen.runtime.dispatch import target_for
from opgen.runtime.library import remember
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent import record
from opgen.runtime.recurrent.arguments import Counts, Leaves, positions
from opgen.runtime.recurrent.draws import drawn
from opgen.runtime.recurrent.interpreter import Values, sum_to
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan, Problem
from opgen.runtime.recurrent.shapes import Form
from opgen.runtime.recurrent.sweeps import sweep
from opgen.runtime.recurrent.timeline import Pull, Timeline, moved
from opgen.runtime.streams import DISTRIBUTIONS, Stream, next_call

# Few, since each has entries for all time steps.
_REMEMBERED_FITS = 32


class Shared:
    """What all calls of one op have in common."""

    def __init__(self, op: record.Stepped, regions: Sequence[Any]) -> None:
        self.record, self.regions = op, regions
        self.plans: dict[Any, Plan] = {}
        self.fits: dict[Any, dict[str, Any]] = {}
        """For each layout of the arguments, the attributes that `Call._fit` gives a call."""


class Call:
    """Making one only takes the arguments apart. `bind` then checks their plain arrays."""

    _FITTED: tuple[str, ...] = (
        *("dtype", "dtypes", "forms", "differentiable", "moving", "steps"),
        *("machine", "timeline", "results", "_plan", "_converts"),
    )

    def __init__(self, shared: Shared, inputs: Sequence[Any], params: Sequence[Any]) -> None:
        self.shared, self.record, self.op = shared, shared.record, shared.record.name
        self.params = checked_params(self.record, params)  # type: ignore[arg-type]
        self.leaves = Leaves(self.op)
        self.structures = [
            None
            if value is None and given.optional
            else self.leaves.add(given.name, value, self._counts(given, value), tuple(given.forms))
            for given, value in zip(self.record.signature.inputs, inputs, strict=True)
        ]
        self.results: list[Any] = list(range(len(self.record.signature.outputs)))
        """The structure of each output."""
        self.draws: dict[str, Any] = {}

    def _counts(self, given: record.Input, value: Any) -> Counts:
        return (self.record.lists[given.name],) if given.name in self.record.lists else ()

    def bind(
        self, arrays: Sequence[Any], keepdims: bool, rng: Any, draws: Sequence[Any]
    ) -> list[Any]:
        """Check everything, and draw. Gives the arrays as `evaluate` takes them."""
        settings, fits = current.get(), self.shared.fits
        key = (
            settings,
            bool(keepdims),
            layouts.key(arrays),
            *self.structures,
            *self.params.values(),
        )
        if (fit := fits.get(key)) is not None:
            vars(self).update(fit)
            checked = self._checked(arrays)[2] if self._converts else list(arrays)
        else:
            checked = self._fit(arrays, keepdims, settings)
            # The key does not tell the shape of anything else.
            if set(map(type, arrays)) <= {np.ndarray, float, int}:
                if len(fits) >= _REMEMBERED_FITS:
                    fits.clear()
                fits[key] = {name: getattr(self, name) for name in self._FITTED}
        self._rng = rng
        self._streams: tuple[int, int] | None = None
        names = [draw.name for draw in self.record.signature.draws]
        self._draw_all(dict(zip(names, draws, strict=True)))
        return checked

    def _checked(self, arrays: Sequence[Any]) -> tuple[Any, DType, list[Any]]:
        scan = self.record.scan
        return self.leaves.checked(arrays, one_dtype=scan is not None and scan.layers)

    def _fit(self, arrays: Sequence[Any], keepdims: bool, settings: Settings) -> list[Any]:
        """Work out all that depends on the arrays' layouts, and on none of their entries."""
        op = self.record
        xp, self.dtype, checked = self._checked(arrays)
        self._converts, arrays = not all(map(operator.is_, checked, arrays)), checked
        self.forms = [(array.shape, array.dtype) for array in arrays]
        when: dict[str, Any] = {"train": settings.train}
        self.differentiable: dict[str, range] = {}
        dtypes: dict[str | None, DType] = {None: self.dtype}
        names = op.scan.inputs if op.scan else [given.name for given in op.signature.inputs]
        for given, name, structure in zip(op.signature.inputs, names, self.structures, strict=True):
            own = positions(structure)
            when[name] = kind_of(arrays[own[0]].dtype) if own else None
            if when[name] == "float":
                dtypes[given.name] = arrays[own[0]].dtype
                self.differentiable |= {} if given.const else {given.name: own}
        self.moving = frozenset(p for own in self.differentiable.values() for p in own)
        """The positions of the arrays that have a gradient."""
        for param in op.signature.params:
            value = self.params[param.name]
            when[param.name] = value is not None if param.optional else value
        self.steps = next(v for v in op.variants if v.when.items() <= when.items())
        self.dtypes = [
            dtypes.get(output.dtype) or named_dtype(str(output.dtype))
            for output in op.signature.outputs
        ]
        compute = promoted([FLOAT32, self.dtype, *self.dtypes])
        # The launcher can wait, to be compiled beside the time loop.
        self.machine = Machine(xp, compute, target_for(self.op, settings, xp, compute, fully=False))
        self._prepare(keepdims)
        return checked

    def _prepare(self, keepdims: bool) -> None:
        scan, labels = self.record.scan, self.leaves.labels
        forms = dict(zip(labels, self.forms, strict=True))
        self.timeline = None
        if scan is not None:
            lengths = {}
            for name in scan.over:
                shape, dtype = forms[name]
                if not -len(shape) <= scan.axis < len(shape):
                    raise ValueError(
                        f"{self.op}: {name} needs a time axis {scan.axis}, but has shape {shape}"
                    )
                axis = scan.axis % len(shape)
                lengths[name], forms[name] = shape[axis], (shape[:axis] + shape[axis + 1 :], dtype)
            if len(set(lengths.values())) > 1:
                found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
                raise ValueError(f"{self.op}: the numbers of time steps differ: {found}")
            self.timeline = Timeline(lengths[scan.over[0]])
        self._plan = plan = self._planned(forms, lambda name: name, keepdims=keepdims)
        for _, shape in plan.emitted:
            self._with_time(shape)

    def _draw_all(self, draws: Values) -> None:
        for name in self._plan.draws:
            shape = self._with_time(self._plan.shapes[name])
            self.draws[name] = self._draw(name, name, shape, draws[name])

    def result_shapes(self) -> list[Shape]:
        """Those of what `evaluate` gives, once the call is bound."""
        plan = self._plan
        whole = [plan.shapes[name] for name in (*plan.outputs, *plan.carry)]
        return whole + [self._with_time(shape) for _, shape in plan.emitted]

    def _with_time(self, shape: Shape) -> Shape:
        if self.record.scan is None or self.timeline is None:
            return shape
        axis = self.record.scan.axis
        if not -len(shape) - 1 <= axis <= len(shape):
            raise ValueError(f"{self.op}: a step's result of shape {shape} has no axis {axis}")
        axis %= len(shape) + 1
        return (*shape[:axis], self.timeline.length, *shape[axis:])

    def _planned(
        self,
        forms: Mapping[str, tuple[Shape, DType]],
        label: Callable[[str], str],
        *,
        keepdims: bool = False,
        ragged: bool = False,
    ) -> Plan:
        compute = self.machine.dtype
        key = (id(self.steps), keepdims, ragged, compute, *forms.values(), *self.params.values())
        if (plan := self.shared.plans.get(key)) is None:
            self._check_declared(forms)
            inputs = {
                name: Form(shape, compute if kind_of(dtype) == "float" else dtype)
                for name, (shape, dtype) in forms.items()
            }
            labels = {name: label(name) for name in forms}
            where = (self.record, self.shared.regions, self.steps, inputs, labels)
            plan = Plan(Problem(*where, self.params, compute, bool(keepdims), ragged))
            remember(self.shared.plans, key, plan)
        return plan

    def _check_declared(self, forms: Mapping[str, tuple[Shape, DType]]) -> None:
        """Named axes, and `broadcast: false`."""
        signature, lengths = self.record.signature, dict[str, tuple[int, str]]()
        if not signature.broadcast and len(set(forms.values())) > 1:
            found = ", ".join(f"{n} is {dtype}{list(shape)}" for n, (shape, dtype) in forms.items())
            raise ValueError(f"{self.op}: all inputs must have one shape and dtype, but {found}")
        for given in signature.inputs:
            if given.name not in forms:
                continue
            shape, dtype = forms[given.name]
            axes = given.forms[str(kind_of(dtype))]
            if axes is None or self.params.keys() & set(axes):
                continue
            extra = len(shape) - len(axes) + ("..." in axes)
            if extra < 0 or (extra and "..." not in axes):
                raise ValueError(
                    f"{self.op}: {given.name} must have the axes [{', '.join(axes)}], "
                    f"but has shape {shape}"
                )
            names = [name for axis in axes for name in ([""] * extra if axis == "..." else [axis])]
            for axis, length in zip(names, shape, strict=True):
                first, other = lengths.setdefault(axis, (length, given.name))
                if axis and first != length:
                    raise ValueError(
                        f"{self.op}: {other} of shape {forms[other][0]} and {given.name} of shape "
                        f"{shape} disagree on the length of {axis}"
                    )

    def _draw(self, name: str, label: str, shape: Shape, given: Any, sweep_number: int = 0) -> Any:
        declared = self.record.signature.draws
        index, draw = next((i, draw) for i, draw in enumerate(declared) if draw.name == name)
        if given is None:
            with np.errstate(all="ignore"):
                p, shift, scale = map(float, draw.parameters(*self.params.values()))
            if draw.distribution == "bernoulli" and not 0 <= p <= 1:
                raise ValueError(f"{self.op}: the probability of {name} is {p}")
            stream = self._stream(sweep_number, index, draw.distribution, p, shift, scale)
            return drawn(stream, draw.kind, shape, self.dtype, self.machine)
        array = to_array(given, self.machine.xp, self.op, label)
        require_kind(array, [draw.kind], self.op, label)
        if array.shape != shape:
            raise ValueError(
                f"{self.op}: {label} must have shape {shape}, but has shape {array.shape}"
            )
        return array

    def _stream(self, sweep_number: int, index: int, distribution: str, *values: float) -> Stream:
        """Each sweep has a stream for each of the cell's draws, and one more for dropout."""
        key, first = self._streams = self._streams or next_call(self._rng, self.op)
        number = first + sweep_number * (len(self.record.signature.draws) + 1) + index
        return Stream(key, number, DISTRIBUTIONS.index(distribution), *values)

    def evaluate(
        self, arrays: Sequence[Any], needed: frozenset[int], machine: Machine
    ) -> tuple[list[Any], Pull]:
        """The results, and the pullback to the arrays at the `needed` positions."""
        scan, plan, labels = self.record.scan, self._plan, self.leaves.labels
        given = map(as_computed, [*arrays, *self.draws.values()], itertools.repeat(machine))
        values = dict(zip(plan.inputs, given, strict=True))
        axis, over = (scan.axis, (*scan.over, *self.draws)) if scan else (0, ())
        for name in over:
            values[name] = moved(values[name], axis, 0)
        for state in plan.carry:
            if values[state].shape != plan.shapes[state]:
                whole = np.broadcast_to(values[state], plan.shapes[state])
                values[state] = whole.copy() if machine.is_native else whole
        names = frozenset(map(labels.__getitem__, needed))
        results, pull = sweep(plan, list(values.values()), self.timeline, names, machine)
        emitted, forms = range(len(plan.carry), len(results)) if scan else (), self.forms

        def pull_arrays(cotangents: Sequence[Any]) -> list[Any]:
            found = pull(
                [moved(c, axis, 0) if i in emitted else c for i, c in enumerate(cotangents)]
            )
            named = zip(labels, found, strict=False)
            gradients = [moved(g, 0, axis) if name in over else g for name, g in named]
            pairs = zip(gradients, forms, strict=True)
            return [None if g is None else sum_to(g, shape) for g, (shape, _) in pairs]

        return [
            moved(r, 0, axis) if i in emitted else r for i, r in enumerate(results)
        ], pull_arrays


def as_computed(array: Any, machine: Machine) -> Any:
    return (
        array if array.dtype == machine.dtype or array.dtype.kind in "biu" else machine.cast(array)
    )
