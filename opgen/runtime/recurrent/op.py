"""The core of a scan, or of an op with products or lists."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opgen.runtime import hooks, layouts
from opgen.runtime.config import current, thread_count
from opgen.runtime.devices import current_device, may_overlap, on_device_of_inputs
from opgen.runtime.nests import leaves
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.recurrent.arguments import Nest, aligned, nested
from opgen.runtime.recurrent.calls import Call, Shared
from opgen.runtime.recurrent.layers import LayeredCall
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.seeds import (
    apart_from_out,
    checked_seed,
    checked_wrt,
    named_tangents,
    one_per_input,
    one_per_output,
    require_fit,
    stored,
)

Values = tuple[Any, ...]
_shape_of = operator.attrgetter("shape")


class SteppedCore:
    """It has the methods of `Core`. Gradients are nested like inputs."""

    def __init__(self, op: Any, regions: Sequence[Any]) -> None:
        """`regions` are the ops that run between its products."""
        self.record, self._op = op.record, op
        self.shared = Shared(op.record, regions)
        self._call_type = LayeredCall if op.record.scan and op.record.scan.layers else Call

    def call(self, inputs: Values, params: Values) -> Call:
        return self._call_type(self.shared, inputs, params)

    @on_device_of_inputs
    def value(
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
        if not is_plain and (adapter := hooks.adapter_for(self.record.name, leaves(inputs))):
            return adapter.value(self._op, inputs, params, out, keepdims, rng, draws, returned)
        call = call or self.call(inputs, params)
        if not is_plain and any(hasattr(type(x), "__opgen_op__") for x in call.leaves.arrays):
            results = hooks.scan_derivatives().traced_call(call, out, keepdims, rng, draws)
        else:
            results, _ = forward(call, call.bind(call.leaves.arrays, keepdims, rng, draws), ())
        return _packed(call, results, out, returned)

    @on_device_of_inputs
    def vjp(
        self,
        inputs: Values,
        params: Values,
        out: Any,
        wrt: Any,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        returned: Sequence[bool] = (),
    ) -> tuple[Any, Pullback]:
        call = self.call(inputs, params)
        arrays = call.bind(call.leaves.arrays, keepdims, rng, draws)
        needed = call.moving
        if wrt is not None:
            names = checked_wrt(call.op, wrt, call.differentiable)
            needed = frozenset(position for n in names for position in call.differentiable[n])
        if out is not None:
            arrays = list(apart_from_out(arrays, out))
        results, backward = forward(call, arrays, needed)
        names = (*call.leaves.labels, *call.draws, *["an output"] * len(results))
        device, threads = current_device(call.machine.xp), thread_count(current.get())
        rule = Rule(call.op, names, backward.gradients, device, threads)
        pullback = Pullback(rule, (*arrays, *call.draws.values(), *results))
        return _packed(call, results, out, returned), pullback

    @on_device_of_inputs
    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        call, arrays, moves = self._moving(primals, tangents, params, **options)
        changes = hooks.scan_derivatives().jvp(call, arrays, moves)
        return _packed(call, forward(call, arrays, ())[0]), _packed(call, changes)

    @on_device_of_inputs
    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        call, arrays, moves = self._moving(primals, tangents, params, **options)
        seeds = forward(call, arrays, ())[1].seeds(cotangents)
        found = hooks.scan_derivatives().hvp(call, arrays, seeds, moves)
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
        call = self.call(one_per_input(self.record, primals, "primal"), params)
        arrays = call.bind(call.leaves.arrays, keepdims, rng, draws)
        moves: list[Any] = [None] * len(arrays)
        named = named_tangents(self.record, tangents, call.differentiable)
        for (name, tangent), structure in zip(named.items(), call.structures, strict=True):
            aligned(call.op, f"the tangent of {name}", structure, tangent, moves)
        for index, (label, (shape, _)) in enumerate(
            zip(call.leaves.labels, call.forms, strict=True)
        ):
            moves[index] = _seed(
                call.op, f"the tangent of {label}", moves[index], shape, call.machine
            )
        return call, arrays, moves


class SteppedBackward:
    """The gradients asked of one call, with what its forward pass has kept for them."""

    def __init__(self, call: Call, pull: Any, results: list[Any], needed: Collection[int]) -> None:
        self._op, self._machine, self._signature = call.op, call.machine, call.record.signature
        self._inputs, self._outputs, self._forms = call.structures, call.results, call.forms
        self._pull, self._needed = pull if needed else None, needed
        self._shapes = list(map(_shape_of, results))
        self._is_uniform = _is_uniform(call)
        self._usual = layouts.key(results) if self._is_uniform else None
        self._may_alias = not isinstance(call, LayeredCall)

    def gradients(self, _: Values, cotangents: Values, out: Any) -> Values:
        gradients = self.flat(self.seeds(*cotangents))
        found = [nested(structure, gradients) for structure in self._inputs]
        return stored(self._op, out, found, [given.name for given in self._signature.inputs])

    def seeds(self, *cotangents: Any) -> list[Any]:
        """A checked cotangent, or None, for each array of the results."""
        names = [output.name for output in self._signature.outputs]
        given = one_per_output(self._op, names, *cotangents)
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
) -> tuple[list[Any], SteppedBackward]:
    """The results of a bound call on plain arrays, as a flat list."""
    with np.errstate(all="ignore"):
        results, pull = call.evaluate(arrays, frozenset(needed), call.machine)
        if not _is_uniform(call):
            results = list(map(_as_array, results, call.dtypes))
    if not isinstance(call, LayeredCall):
        results = _apart(results, arrays)
    return results, SteppedBackward(call, pull, results, needed)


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
    array = checked_seed(op, label, value, machine.xp, machine.dtype)
    require_fit(op, label, array, shape, machine.dtype)
    return machine.cast(array)


def _packed(call: Call, results: list[Any], out: Any = None, returned: Sequence[bool] = ()) -> Any:
    """The outputs as the caller sees them, followed by the draws that it asked for."""
    signature = call.record.signature
    outputs = [nested(structure, results) for structure in call.results]
    if out is not None:
        outputs = [*stored(call.op, out, outputs, [output.name for output in signature.outputs])]
    outputs += [
        call.draws.get(d.name) for d, ask in zip(signature.draws, returned, strict=False) if ask
    ]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
