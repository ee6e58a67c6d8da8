"""The base class of generated scans, and of ops with products or lists."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opgen.frameworks import adapter_for, leaves
from opgen.runtime import layouts
from opgen.runtime.arguments import array_module, require_kind, to_array
from opgen.runtime.checksums import Guard, spoil
from opgen.runtime.config import current, thread_count
from opgen.runtime.devices import current_device, may_overlap, on_device_of_inputs
from opgen.runtime.op import NamedOp
from opgen.runtime.recurrent.arguments import Nest, aligned, nested
from opgen.runtime.recurrent.calls import Call, Shared
from opgen.runtime.recurrent.layers import LayeredCall
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.record import Stepped
from opgen.runtime.seeds import checked_wrt, named_tangents, one_each, one_per_input

Values = tuple[Any, ...]
_shape_of = operator.attrgetter("shape")


class SteppedOp(NamedOp):
    """Call it, or use `vjp`, `jvp` and `hvp`, as with an `Op`. Gradients are nested like inputs."""

    record: Stepped

    def __init__(self, op: Stepped) -> None:
        super().__init__(op)
        self._shared = Shared(op)
        self._call_type = LayeredCall if op.scan and op.scan.layers else Call

    def call(self, inputs: Values, params: Values) -> Call:
        return self._call_type(self._shared, inputs, params)

    @on_device_of_inputs
    def _value(
        self,
        inputs: Values,
        params: Values,
        out: Any,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        returned: Sequence[bool] = (),
    ) -> Any:
        # Dynamo can trace nothing below the adapter.
        call = None
        if type(inputs[0]) is np.ndarray:
            # A later input may be a framework's own kind of list. If not, the error comes again.
            with contextlib.suppress(TypeError):
                call = self.call(inputs, params)
        is_plain = call is not None and set(map(type, call.leaves.arrays)) == {np.ndarray}
        if not is_plain and (adapter := adapter_for(self.__name__, leaves(inputs))):
            return adapter.value(self, inputs, params, out, keepdims, rng, draws, returned)
        call = call or self.call(inputs, params)
        if not is_plain and any(hasattr(type(x), "__opgen_op__") for x in call.leaves.arrays):
            from opgen.runtime.recurrent import derivatives

            results = derivatives.traced_call(call, out, keepdims, rng, draws)
        else:
            results, _ = forward(call, call.bind(call.leaves.arrays, keepdims, rng, draws), ())
        return _packed(call, results, out, returned)

    @on_device_of_inputs
    def _vjp(
        self,
        inputs: Values,
        params: Values,
        out: Any,
        wrt: Any,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        returned: Sequence[bool] = (),
    ) -> tuple[Any, SteppedPullback]:
        call = self.call(inputs, params)
        arrays = call.bind(call.leaves.arrays, keepdims, rng, draws)
        needed = call.moving
        if wrt is not None:
            names = checked_wrt(call.op, wrt, call.differentiable)
            needed = frozenset(position for n in names for position in call.differentiable[n])
        if out is not None:
            # `out` may be one of the arrays that the pullback reads.
            arrays = [array.copy() for array in arrays]
        results, pullback = forward(call, arrays, needed)
        pullback.guard(call, arrays, results)
        return _packed(call, results, out, returned), pullback

    @on_device_of_inputs
    def _jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        from opgen.runtime.recurrent import derivatives

        call, arrays, moves = self._moving(primals, tangents, params, **options)
        changes = derivatives.jvp(call, arrays, moves)
        return _packed(call, forward(call, arrays, ())[0]), _packed(call, changes)

    @on_device_of_inputs
    def _hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        from opgen.runtime.recurrent import derivatives

        call, arrays, moves = self._moving(primals, tangents, params, **options)
        seeds = forward(call, arrays, ())[1].seeds(cotangents)
        found = derivatives.hvp(call, arrays, seeds, moves)
        return tuple(nested(structure, found) for structure in call.structures)

    def _moving(
        self,
        primals: Any,
        tangents: Any,
        params: Values,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
    ) -> tuple[Call, list[Any], list[Any]]:
        """The call, its arrays, and a tangent or None for each."""
        call = self.call(self._entries(primals, "primal"), params)
        arrays = call.bind(call.leaves.arrays, keepdims, rng, draws)
        moves: list[Any] = [None] * len(arrays)
        named = named_tangents(call.op, self.record.signature.inputs, tangents, call.differentiable)
        for (name, tangent), structure in zip(named.items(), call.structures, strict=True):
            aligned(call.op, f"the tangent of {name}", structure, tangent, moves)
        for index, (label, (shape, _)) in enumerate(
            zip(call.leaves.labels, call.forms, strict=True)
        ):
            moves[index] = _seed(
                call.op, f"the tangent of {label}", moves[index], shape, call.machine
            )
        return call, arrays, moves

    def _entries(self, given: Any, what: str) -> Values:
        return one_per_input(self.record.name, self.record.signature.inputs, given, what)


class SteppedPullback:
    """From the outputs' cotangents to one gradient per input, None where there is none."""

    def __init__(self, call: Call, pull: Any, results: list[Any], needed: Collection[int]) -> None:
        self._op, self._machine, self._signature = call.op, call.machine, call.record.signature
        self._inputs, self._outputs, self._forms = call.structures, call.results, call.forms
        self._pull, self._needed = pull if needed else None, needed
        self._shapes = list(map(_shape_of, results))
        self._is_uniform = _is_uniform(call)
        self._usual = layouts.key(results) if self._is_uniform else None
        self._may_alias = not isinstance(call, LayeredCall)
        self._guard: Guard | None = None
        self._device = current_device(call.machine.xp)

    def guard(self, call: Call, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        """Refuse to run once the caller has written to an array that this may read."""
        self._guarded = [*call.leaves.labels, *call.draws, *["an output"] * len(results)]
        self._guard = Guard((*arrays, *call.draws.values(), *results), thread_count(current.get()))

    def __call__(self, *cotangents: Any, out: Any = None) -> Values:
        if self._device and self._device != current_device(self._machine.xp):
            with self._device:
                return self(*cotangents, out=out)
        changed = self._guard and self._guard.check(self._op, self._guarded)
        gradients = self.flat(self.seeds(cotangents[0] if len(cotangents) == 1 else cotangents))
        if changed is not None:
            spoil(gradients, changed)
        found = [nested(structure, gradients) for structure in self._inputs]
        names = [given.name for given in self._signature.inputs]
        return tuple(found if out is None else _written(self._op, out, found, names))

    def seeds(self, cotangents: Any) -> list[Any]:
        """A checked cotangent, or None, for each array of the results."""
        names = [output.name for output in self._signature.outputs]
        wrapped = isinstance(cotangents, tuple) and len(cotangents) == 1
        given = (cotangents,) if len(names) == 1 and not wrapped else cotangents
        given = one_each(self._op, given, names, "cotangent")
        seeds: list[Any] = [None] * len(self._shapes)
        for name, structure, value in zip(names, self._outputs, given, strict=True):
            aligned(self._op, f"the cotangent of {name}", structure, value, seeds)
        if layouts.key(seeds) == self._usual:
            return seeds
        dtype, plain = self._machine.dtype, self._machine.xp.ndarray
        for index, (seed, shape) in enumerate(zip(seeds, self._shapes, strict=True)):
            if type(seed) is not plain or seed.shape != shape or seed.dtype != dtype:
                last = len(names) - 1
                listed = index >= last and isinstance(self._outputs[-1], Nest)
                name = f"{names[-1]}[{index - last}]" if listed else names[index]
                seeds[index] = _seed(
                    self._op, f"the cotangent of {name}", seed, shape, self._machine
                )
        return seeds

    def flat(self, seeds: Sequence[Any]) -> list[Any]:
        """A gradient for each of the call's arrays that is needed, and None for the others."""
        gradients: list[Any] = [None] * len(self._forms)
        if self._pull is None:
            return gradients
        with np.errstate(all="ignore"):
            found = self._pull(seeds)
            is_whole = len(self._needed) == len(found) and set(map(type, found)) == {np.ndarray}
            if self._is_uniform and is_whole:
                return found
            for position in self._needed:
                gradient, (shape, dtype) = found[position], self._forms[position]
                if gradient is None:
                    gradient = self._machine.xp.zeros(shape, dtype)
                elif type(gradient) is not np.ndarray or gradient.dtype != dtype:
                    gradient = _as_array(gradient, dtype)
                gradients[position] = gradient
        return _apart(gradients, seeds) if self._may_alias else gradients


def forward(
    call: Call, arrays: Sequence[Any], needed: Collection[int]
) -> tuple[list[Any], SteppedPullback]:
    """The results of a bound call on plain arrays, as a flat list."""
    with np.errstate(all="ignore"):
        results, pull = call.evaluate(arrays, frozenset(needed), call.machine)
        if not _is_uniform(call):
            results = list(map(_as_array, results, call.dtypes))
    if not isinstance(call, LayeredCall):
        results = _apart(results, arrays)
    return results, SteppedPullback(call, pull, results, needed)


def _is_uniform(call: Call) -> bool:
    """Whether its results and gradients are arrays of the one type that it computes in."""
    return isinstance(call, LayeredCall) and call.dtype == call.machine.dtype


def _as_array(value: Any, dtype: Any) -> Any:
    if isinstance(value, np.generic):
        return np.asarray(value, dtype)
    return value if value.dtype == dtype else value.astype(dtype)


def _apart(results: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """`results`, with a copy of each that is a view of a `given` array or of another result."""
    seen = [array for array in given if array is not None]
    found = []
    for result in results:
        if result is not None:
            if any(may_overlap(result, other) for other in seen):
                result = result.copy()
            seen.append(result)
        found.append(result)
    return found


def _seed(op: str, label: str, value: Any, shape: tuple[int, ...], machine: Machine) -> Any:
    if value is None:
        return None
    if array_module([value], op) is not machine.xp and getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{op}: {label} must be a {machine.xp.__name__} array")
    array = to_array(value, machine.xp, op, label, machine.dtype)
    require_kind(array, ["float"], op, label)
    if array.dtype.kind == "c":
        raise TypeError(f"{op}: {label} is complex, but the inputs are real")
    if array.shape != shape:
        raise ValueError(f"{op}: {label} must have shape {shape}, but has shape {array.shape}")
    return machine.cast(array)


def _packed(call: Call, results: list[Any], out: Any = None, returned: Sequence[bool] = ()) -> Any:
    """The outputs as the caller sees them, followed by the draws that it asked for."""
    signature = call.record.signature
    outputs = [nested(structure, results) for structure in call.results]
    if out is not None:
        outputs = _written(call.op, out, outputs, [output.name for output in signature.outputs])
    outputs += [
        call.draws.get(d.name) for d, ask in zip(signature.draws, returned, strict=False) if ask
    ]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _written(op: str, out: Any, results: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Copy `results` into `out`, which is nested like them, once all of it is known to fit."""
    copies = []

    def match(target: Any, result: Any, name: str) -> Any:
        if target is None:
            return result
        if result is None:
            raise ValueError(f"{op}: out has an array for {name}, which gets no gradient")
        if isinstance(result, list | tuple):
            labels = [f"{name}[{index}]" for index in range(len(result))]
            return type(result)(
                map(match, one_each(op, target, labels, "`out` entry"), result, labels)
            )
        if type(target) is not type(result) or target.dtype != result.dtype:
            raise TypeError(f"{op}: out, for {name}, must be an array of {result.dtype}")
        if target.shape != result.shape or not getattr(target.flags, "writeable", True):
            raise ValueError(f"{op}: out, for {name}, must be writable and of shape {result.shape}")
        copies.append((target, result))
        return target

    alone = len(names) == 1 and not isinstance(out, tuple | list)
    found = list(
        map(match, one_each(op, (out,) if alone else out, names, "`out` entry"), results, names)
    )
    for target, result in copies:
        target[...] = result
    return found
