"""The wrapper of a scan in layers. Its core makes one pass of the cell along padded sequences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime import hooks
from opgen.runtime.config import current, thread_count
from opgen.runtime.core import Core, Values
from opgen.runtime.devices import current_device, on_device_of_inputs
from opgen.runtime.layer_calls import LayeredCall, Outline
from opgen.runtime.nests import leaves, mapped
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.seeds import (
    apart_from_out,
    checked_wrt,
    named_tangents,
    one_per_input,
    one_per_output,
    stored,
)
from opgen.runtime.stack import Arrays, Part, added


class Layers:
    def __init__(self, op: Any, dropout: Core) -> None:
        self._op, self.outline = op, Outline(op.core, dropout)

    @on_device_of_inputs
    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        # Dynamo cannot trace what follows, so the adapter comes back here out of its sight.
        if type(inputs[0]) is not np.ndarray and hooks.is_being_compiled(arrays := leaves(inputs)):
            adapter = hooks.adapter_for(self.outline.op, arrays)
            return adapter.traced(self._op, None, inputs, params, out, **options)
        call = LayeredCall(self.outline, inputs, params, **options)

        def apply(part: Part, arrays: Sequence[Any]) -> Any:
            return call.outputs(part, call.run("value", part, arrays, None))

        return call.results(*call.stack.forward(call.arrays, apply), out)

    @on_device_of_inputs
    def vjp(self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any) -> Any:
        if out is not None:
            inputs = mapped(lambda x: apart_from_out([x], out)[0], inputs)
        call, op = LayeredCall(self.outline, inputs, params, **options), self.outline.op
        wanted = checked_wrt(op, wrt, call.differentiable)
        (last, rows), pulls = _recorded(call, wanted)
        results = call.results(last, rows, out)

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            seeds = call.seeds(one_per_output(op, self.outline.outputs, *cotangents), rows)
            found = call.stack.backward(*seeds, call.widths, pulls.pull) if wanted else None
            return stored(op, out, call.gradients(found, wanted), self.outline.names)

        labels, arrays = call.guarded(rows) if wanted else ((), ())
        rule = Rule(op, labels, gradients, current_device(call.xp), thread_count(current.get()))
        call.release()
        return results, Pullback(rule, arrays)

    @on_device_of_inputs
    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> Any:
        call = self._call(primals, params, options)
        found, pulls = _recorded(call, (), keeps_inputs=True)
        return call.results(*found), call.results(
            *call.stack.forward(self._moves(call, tangents), pulls.push)
        )

    @on_device_of_inputs
    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Any:
        """The pullback, taken forwards: each part adds its own curvature to what passes through."""
        call = self._call(primals, params, options)
        weights = [call.spared(own, len(self.outline.states)) for own in call.arrays.weights]
        call.arrays = call.arrays._replace(weights=weights)
        (_, rows), pulls = _recorded(call, call.differentiable, keeps_inputs=True)
        call.stack.forward(self._moves(call, tangents), pulls.push)
        given = one_per_output(self.outline.op, self.outline.outputs, cotangents)
        call.stack.backward(*call.seeds(given, rows), call.widths, pulls.pull)
        zeros = call.seeds([None] * len(given), rows)
        found = call.stack.backward(*zeros, call.widths, pulls.bend)
        return call.gradients(found, call.differentiable)

    def _call(self, primals: Any, params: Values, options: Any) -> LayeredCall:
        inputs = one_per_input(self.outline.record, primals, "primal")
        return LayeredCall(self.outline, inputs, params, **options)

    def _moves(self, call: LayeredCall, tangents: Any) -> Arrays:
        return call.tangents(named_tangents(self.outline.record, tangents, call.differentiable))


class _Derivatives:
    """Those of each part of a call."""

    def __init__(self, call: LayeredCall, keeps_inputs: bool) -> None:
        self._call, self._keeps = call, keeps_inputs
        self._pulls: dict[Part, Pullback] = {}
        self._primals: dict[Part, Any] = {}
        self._tangents: dict[Part, Any] = {}
        self._cotangents: dict[Part, Any] = {}

    def apply(self, wanted: Sequence[str], part: Part, arrays: Sequence[Any]) -> Any:
        call = self._call
        if self._keeps:
            self._primals[part] = call.spared(arrays)
        results, self._pulls[part] = call.run(
            "vjp", part, arrays, None, call.wrt(part, wanted), guarded=False
        )
        return call.outputs(part, results)

    def pull(self, part: Part, seeds: Sequence[Any]) -> Sequence[Any]:
        if self._keeps:
            self._cotangents[part] = tuple(seeds)
        return self._call.unmasked(part, self._pulls[part](*seeds))

    def push(self, part: Part, tangents: Sequence[Any]) -> Sequence[Any]:
        moves = self._tangents[part] = self._call.masked(part, tangents, None)
        changes = self._call.run("jvp", part, self._call.spared(self._primals[part]), moves)[1]
        return changes if part[1] else [changes]

    def bend(self, part: Part, seeds: Sequence[Any]) -> Sequence[Any]:
        own = self._cotangents[part], self._tangents[part]
        curvature = self._call.run("hvp", part, self._primals[part], *own)
        return self._call.unmasked(part, list(map(added, curvature, self._pulls[part](*seeds))))


def _recorded(
    call: LayeredCall, wanted: Sequence[str], *, keeps_inputs: bool = False
) -> tuple[Any, _Derivatives]:
    parts = _Derivatives(call, keeps_inputs)
    return call.stack.forward(call.arrays, functools.partial(parts.apply, wanted)), parts
