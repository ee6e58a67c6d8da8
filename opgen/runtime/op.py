"""The base class of generated ops. They add typed signatures; the work is here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

from numpy import ndarray

from opgen.frameworks import adapter_for, torch_module
from opgen.runtime import layouts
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
from opgen.runtime.modes import InMode, chosen_mode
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
from opgen.runtime.updates import apply_updates

if TYPE_CHECKING:
    from opgen.runtime.call import Call

__all__ = ["Op", "Pullback"]

Values = tuple[Any, ...]
_settings = current.get


class NamedOp:
    """How a generated op or scan prints, pickles and appears in errors."""

    by_id: ClassVar[WeakValueDictionary[int, NamedOp]] = WeakValueDictionary()

    def __init__(self, record: Any) -> None:
        NamedOp.by_id[id(self)] = self
        self.record = record
        self.__name__ = record.name
        # So that Python's own errors about arguments name the op.
        for name in ("__call__", "vjp", "jvp", "hvp"):
            if (method := vars(type(self)).get(name)) is not None:
                method.__qualname__ = f"{record.name}.{name}".removesuffix(".__call__")

    def module(self, **arguments: Any) -> Any:
        """A `torch.nn.Module` that calls the op with these keywords, and follows `.eval()`.

        It registers the parameters among them, and the other tensors as buffers.
        """
        return torch_module(self, arguments)

    def _in_mode(self, train: Any, training: Any) -> Any:
        if train is None and training is None:
            return self
        return InMode(self, bool(chosen_mode(self.__name__, train, training)))

    def _for(self, inputs: Any) -> Any:
        """What serves a call with these inputs."""
        return self

    def __repr__(self) -> str:
        return f"<op {self.record.name}>"

    def __reduce__(self) -> Any:
        module = type(self).__module__
        if module == "opgen.compiler":
            return _recompiled, (self.record.spec, self.record.name)
        return _imported, (module,)


class Op(NamedOp):
    """A generated op: call it, or use `vjp`, `jvp` and `hvp`.

    An input whose type has a method `__opgen_op__(self, op, inputs, params, options)` takes over
    the plain call, as `__array_ufunc__` does in NumPy. A framework's arrays go to its adapter.
    """

    record: Record

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._library = Library(record)
        self._calls: dict[Any, Call] = {}
        self._single = len(record.signature.outputs) == 1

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
            call, arrays = self._new_call(inputs, params, keepdims, draws)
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

    def _new_call(
        self, inputs: Values, params: Values, keepdims: bool, draws: Values
    ) -> tuple[Call, Values]:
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
        call = self._calls.get(key) or Call(self._library, key[0], xp, arrays, checked, key[2])
        return remember(self._calls, key, call), arrays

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
        # Dynamo can trace nothing below this.
        if type(inputs[0]) is not ndarray and (adapter := adapter_for(self.__name__, inputs)):
            return adapter.value(self, inputs, params, out, keepdims, rng, draws, returned)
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
        for value in inputs:
            if hasattr(type(value), "__opgen_op__"):
                options = {"keepdims": keepdims, "rng": rng, "draws": draws}
                return value.__opgen_op__(
                    self, inputs, params, options | {"out": out, "returned": returned}
                )
        if device := other_device(inputs):
            with device:
                return Op._value(self, inputs, params, out, keepdims, rng, draws, returned)
        adapter = None
        try:
            call, arrays = self.bind(inputs, params, keepdims, rng, draws, out)
        except TypeError as error:
            adapter = self._adapter(error, inputs)
        if adapter:
            return adapter.value(self, inputs, params, out, keepdims, rng, draws, returned)
        results = call.forward(arrays, call.outputs, out)
        if out is None:
            call.plain = call.whole(call.outputs)
        return self.packed(call, results, arrays, returned)

    def _adapter(self, error: TypeError, inputs: Values) -> Any:
        """Looking only once `bind` has refused the inputs costs NumPy arrays nothing."""
        if (adapter := adapter_for(self.__name__, inputs)) is None:
            raise error
        return adapter

    def packed(self, call: Call, results: Values, arrays: Values, returned: Sequence[bool]) -> Any:
        """The outputs as the caller sees them, followed by the draws that it asked for."""
        if any(returned):
            first = len(arrays) - len(returned)
            draws = zip(call.names[first:], arrays[first:], returned, strict=True)
            return results + tuple(call.materialized(name, d) for name, d, asked in draws if asked)
        return results[0] if self._single else results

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
        guarded: bool = True,
    ) -> tuple[Any, Pullback]:
        if out is None and not draws:
            try:
                call = self._calls[_settings(), params, keepdims, layouts.key(inputs)]
                runner, no_outs, backward = call.plain_vjps[wrt]
            except (KeyError, TypeError, ValueError):
                pass
            else:
                results = runner(inputs + no_outs)
                pullback = Pullback(backward, backward.select(inputs + results), guarded)
                return results[0] if self._single else results[: len(call.outputs)], pullback
        if device := other_device(inputs):
            with device:
                return Op._vjp(self, inputs, params, out, wrt, keepdims, rng, draws, returned)
        adapter = None
        try:
            call, arrays = self.bind(inputs, params, keepdims, rng, draws, out, wrt)
        except TypeError as error:
            adapter = self._adapter(error, inputs)
        if adapter:
            return adapter.vjp(self, inputs, params, out, wrt, keepdims, rng, draws, returned)
        wrt = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
        backward = call.backward(wrt)
        kept = arrays if out is None else _apart_from(call, arrays, out)
        results = call.forward(arrays, backward.forward, out)
        pullback = Pullback(backward, backward.select(kept + results), guarded)
        if out is None and not draws and (whole := call.whole(backward.forward)):
            call.plain_vjps[wrt] = (*whole, backward)
        return self.packed(call, results[: len(call.outputs)], arrays, returned), pullback

    @on_device_of_inputs
    def _jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        inputs = self._entries(primals, "primal")
        if adapter := adapter_for(self.__name__, inputs):
            return adapter.jvp(self, inputs, tangents, params, **options)
        call, arrays = self.bind(inputs, params, **options)
        given = self._entries(tangents, "tangent")
        changes = call.derivative(("jvp",), arrays, given, lambda: checked_tangents(call, given))
        results = call.forward(arrays, call.outputs)
        return (results[0], changes[0]) if self._single else (results, changes)

    @on_device_of_inputs
    def _hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        inputs = self._entries(primals, "primal")
        if adapter := adapter_for(self.__name__, inputs):
            return adapter.hvp(self, inputs, cotangents, tangents, params, **options)
        call, arrays = self.bind(inputs, params, update=False, **options)
        cotangents = tuple(one_per_output(call, cotangents, "cotangent"))
        tangents = self._entries(tangents, "tangent")

        def check() -> Values:
            seeds = checked_seeds(call, cotangents, call.outputs, "cotangent")
            return seeds + checked_tangents(call, tangents)

        results = call.derivative(("hvp",), arrays, cotangents + tangents, check)
        if len(results) == len(inputs):
            return results
        named = dict(zip(call.differentiable, results, strict=True))
        return tuple(map(named.get, call.names[: len(inputs)]))

    def _entries(self, given: Any, what: str) -> Values:
        declared = self.record.signature.inputs
        if type(given) is tuple and len(given) == len(declared):
            return given
        return one_per_input(self.record.name, declared, given, what)


def _apart_from(call: Call, arrays: Values, out: Any) -> Values:
    """`arrays`, with a copy of each that `out` is about to overwrite."""
    if layouts.out_key(arrays, out if type(out) is tuple else (out,)) is not None:
        return arrays
    outs = [array for array in checked_outs(call, out, call.outputs) if array is not None]
    return tuple(
        array.copy() if is_array(array) and any(may_overlap(array, o) for o in outs) else array
        for array in arrays
    )


def _imported(module: str) -> Op:
    import importlib

    loaded = importlib.import_module(module)
    return getattr(loaded, loaded.__all__[0])


_compiled: dict[tuple[str, str], Op] = {}


def _recompiled(spec: str, name: str) -> Op:
    if (spec, name) not in _compiled:
        from opgen.compiler import compile_text

        _compiled[spec, name] = getattr(compile_text(spec), name)
    return _compiled[spec, name]
