"""Runs an op whose programs are kernels: finds the `Call` for its arguments, or an adapter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from numpy import ndarray

from opgen.runtime import hooks, layouts
from opgen.runtime.arguments import (
    array_module,
    checked_params,
    input_arrays,
    is_array,
    require_kind,
    to_array,
)
from opgen.runtime.config import current
from opgen.runtime.devices import may_overlap, on_device_of_inputs, other_device
from opgen.runtime.library import Library, remember
from opgen.runtime.pullback import Pullback
from opgen.runtime.record import Record
from opgen.runtime.seeds import (
    checked_outs,
    checked_seeds,
    checked_tangents,
    checked_wrt,
    one_per_input,
    one_per_output,
)
from opgen.runtime.updates import apply_updates, repeated

if TYPE_CHECKING:
    from opgen.runtime.call import Call

Values = tuple[Any, ...]
_settings = current.get


class Methods(Protocol):
    """What a core offers, and each wrapper around one. The arguments are those of `Core`'s."""

    @property
    def value(self) -> Callable[..., Any]: ...

    @property
    def vjp(self) -> Callable[..., tuple[Any, Pullback]]: ...

    @property
    def jvp(self) -> Callable[..., Any]: ...

    @property
    def hvp(self) -> Callable[..., Any]: ...


class Core:
    def __init__(self, record: Record, op: Any = None) -> None:
        """`op` is what adapters and tracers are handed."""
        self.record, self.library, self._op = record, Library(record), op
        self._name, self._single = record.name, len(record.signature.outputs) == 1
        self._calls: dict[Any, Call] = {}

    def bind(
        self,
        inputs: Values,
        params: Values,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        out: Any = None,
        wrt: Any = None,
        update: bool = True,
    ) -> tuple[Call, Values]:
        """Check the arguments. Gives the `Call`, and its inputs and draws as it takes them.

        With `update`, this is where the inputs under the spec's `updates` change, unless the call
        is about to fail on its `out` or `wrt`.
        """
        arrays = inputs + draws
        try:
            call = self._calls[_settings(), params, keepdims, layouts.key(arrays)]
        except (KeyError, TypeError, ValueError):
            call = None
        if call is None:
            call, arrays = self.new_call(inputs, params, keepdims, draws)
        if draws:
            arrays = arrays[: len(inputs)] + call.streams(rng, arrays[len(inputs) :])
        if call.has_preliminaries:
            call.check_entries(arrays)
            if update and call.variant.update:
                if out is not None:
                    checked_outs(call, out, call.outputs)
                checked_wrt(call.op, wrt, call.differentiable)
                arrays = apply_updates(call, inputs, arrays)
        return call, arrays

    def new_call(
        self, inputs: Values, params: Values, keepdims: bool, draws: Values
    ) -> tuple[Call, Values]:
        """As `bind`, but it reads no entry of an array."""
        # Most of the runtime is below this module, and importing an op should not wait for it.
        from opgen.runtime.call import Call

        record = self.record
        xp = array_module(inputs + draws, record.name)
        arrays = input_arrays(record, inputs, xp)
        for draw, value in zip(record.signature.draws, draws, strict=True):
            if value is not None:
                value = to_array(value, xp, record.name, draw.name)
                require_kind(value, [draw.kind], record.name, draw.name)
            arrays += (value,)
        checked = checked_params(record, params)
        key = (_settings(), tuple(checked.values()), bool(keepdims), layouts.key(arrays))
        call = self._calls.get(key) or Call(self.library, key[0], xp, arrays, checked, key[2])
        return remember(self._calls, key, call), arrays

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
        # Dynamo can trace nothing below this.
        if type(inputs[0]) is not ndarray and (adapter := hooks.adapter_for(self._name, inputs)):
            return adapter.value(self._op, inputs, params, out, keepdims, rng, draws, returned)
        try:
            call = self._calls[_settings(), params, keepdims, layouts.key(inputs)]
        except (KeyError, TypeError, ValueError):
            pass
        else:
            if out is None and (plain := call.plain):
                results = plain[0](inputs + plain[1])
                return results[0] if self._single else results
            if out is not None and not call.has_preliminaries:
                results = call.forward(inputs, call.outputs, out)
                return results[0] if self._single else results
        if self.library.passes and repeated(self.library, _settings(), [inputs], params):
            return None
        for value in inputs:
            if hasattr(type(value), "__opgen_op__"):
                options = {"keepdims": keepdims, "rng": rng, "draws": draws}
                return value.__opgen_op__(
                    self._op, inputs, params, options | {"out": out, "returned": returned}
                )
        if device := other_device(inputs):
            with device:
                return self.value(inputs, params, out, keepdims, rng, draws, returned)
        adapter = None
        try:
            call, arrays = self.bind(inputs, params, keepdims, rng, draws, out)
        except TypeError as error:
            adapter = self._adapter(error, inputs)
        if adapter:
            return adapter.value(self._op, inputs, params, out, keepdims, rng, draws, returned)
        results = call.forward(arrays, call.outputs, out)
        if out is None:
            call.plain = call.whole(call.outputs)
        return self.packed(call, results, arrays, returned)

    def _adapter(self, error: TypeError, inputs: Values) -> Any:
        """Looking only once `bind` has refused the inputs costs NumPy arrays nothing."""
        if (adapter := hooks.adapter_for(self._name, inputs)) is None:
            raise error
        return adapter

    def packed(self, call: Call, results: Values, arrays: Values, returned: Sequence[bool]) -> Any:
        """The outputs as the caller sees them, followed by the draws that it asked for."""
        if any(returned):
            first = len(arrays) - len(returned)
            draws = zip(call.names[first:], arrays[first:], returned, strict=True)
            return results + tuple(call.materialized(name, d) for name, d, asked in draws if asked)
        return results[0] if self._single else results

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
        guarded: bool = True,
    ) -> tuple[Any, Pullback]:
        if out is None and not draws:
            try:
                call = self._calls[_settings(), params, keepdims, layouts.key(inputs)]
                runner, no_outs, backward = call.plain_vjps[wrt]
            except (KeyError, TypeError, ValueError):
                pass
            else:
                if backward.is_watched and guarded:
                    results, pullback = backward.watched_forward(runner, inputs, no_outs)
                else:
                    results = runner(inputs + no_outs)
                    pullback = Pullback(backward, backward.select(inputs + results), guarded)
                return results[0] if self._single else results[: len(call.outputs)], pullback
        if device := other_device(inputs):
            with device:
                return self.vjp(inputs, params, out, wrt, keepdims, rng, draws, returned, guarded)
        adapter = None
        try:
            call, arrays = self.bind(inputs, params, keepdims, rng, draws, out, wrt)
        except TypeError as error:
            adapter = self._adapter(error, inputs)
        if adapter:
            return adapter.vjp(self._op, inputs, params, out, wrt, keepdims, rng, draws, returned)
        wrt = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
        backward = call.backward(wrt)
        kept = arrays if out is None else _apart_from(call, arrays, out)
        if backward.device and guarded and out is None:
            forward = functools.partial(call.forward, wanted=backward.forward)
            results, pullback = backward.watched_forward(forward, arrays, ())
        else:
            results = call.forward(arrays, backward.forward, out)
            pullback = Pullback(backward, backward.select(kept + results), guarded)
        if out is None and not draws and (whole := call.whole(backward.forward)):
            call.plain_vjps[wrt] = (*whole, backward)
        return self.packed(call, results[: len(call.outputs)], arrays, returned), pullback

    @on_device_of_inputs
    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        inputs = one_per_input(self.record, primals, "primal")
        if adapter := hooks.adapter_for(self._name, inputs):
            return adapter.jvp(self._op, inputs, tangents, params, **options)
        call, arrays = self.bind(inputs, params, **options)
        given = one_per_input(self.record, tangents, "tangent")
        changes = call.derivative(("jvp",), arrays, given, lambda: checked_tangents(call, given))
        results = call.forward(arrays, call.outputs)
        return (results[0], changes[0]) if self._single else (results, changes)

    @on_device_of_inputs
    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        inputs = one_per_input(self.record, primals, "primal")
        if adapter := hooks.adapter_for(self._name, inputs):
            return adapter.hvp(self._op, inputs, cotangents, tangents, params, **options)
        call, arrays = self.bind(inputs, params, update=False, **options)
        cotangents = tuple(one_per_output(call.op, call.outputs, cotangents))
        tangents = one_per_input(self.record, tangents, "tangent")

        def check() -> Values:
            seeds = checked_seeds(call, cotangents, call.outputs, "cotangent")
            return seeds + checked_tangents(call, tangents)

        results = call.derivative(("hvp",), arrays, cotangents + tangents, check)
        if len(results) == len(inputs):
            return results
        named = dict(zip(call.differentiable, results, strict=True))
        return tuple(map(named.get, call.names[: len(inputs)]))


def _apart_from(call: Call, arrays: Values, out: Any) -> Values:
    """`arrays`, with a copy of each that `out` is about to overwrite."""
    if layouts.out_key(arrays, out if type(out) is tuple else (out,)) is not None:
        return arrays
    outs = [array for array in checked_outs(call, out, call.outputs) if array is not None]
    return tuple(
        array.copy() if is_array(array) and any(may_overlap(array, o) for o in outs) else array
        for array in arrays
    )
