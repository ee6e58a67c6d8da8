"""The base class of generated ops in which one input's extra rows pass through to an output."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import array_module, is_device_array, require_kind, to_array
from opgen.runtime.devices import on_device_of_inputs, other_device
from opgen.runtime.op import Op, Values
from opgen.runtime.record import Record
from opgen.runtime.seeds import one_each

_LIBRARIES = {
    "torch": "torch",
    "jax": "jax.numpy",
    "jaxlib": "jax.numpy",
    "autograd": "autograd.numpy",
}


class ExtraRowsOp(Op):
    """The kernels see only the rows that all inputs have."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        signature = record.signature
        self._inputs = [given.name for given in signature.inputs]
        self._outputs = [output.name for output in signature.outputs]
        self._output, name = next(
            (index, output.extra_rows)
            for index, output in enumerate(signature.outputs)
            if output.extra_rows
        )
        self._input = self._inputs.index(name)
        self._measure = next(
            index
            for index, given in enumerate(signature.inputs)
            if index != self._input
            and not given.optional
            and all(axes and axes[0] == signature.frame[0] for axes in given.forms.values())
        )

    def _rows(self, inputs: Values) -> int | None:
        """How many rows the kernels see, if that is not all of them."""
        try:
            rows = len(inputs[self._measure])
            return rows if rows < len(inputs[self._input]) else None
        except TypeError:
            return None

    @on_device_of_inputs
    def _value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:  # type: ignore[override]
        if (rows := self._rows(inputs)) is None:
            return super()._value(inputs, params, out, **options)
        head, rest = self._cut(inputs, rows)
        return self._finished(super()._value(head, params, None, **options), rest, out)

    @on_device_of_inputs
    def _vjp(self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any) -> Any:  # type: ignore[override]
        if (rows := self._rows(inputs)) is None:
            return super()._vjp(inputs, params, out, wrt, **options)
        head, rest = self._cut(inputs, rows)
        if out is not None:
            # `out` may be one of the arrays that the pullback reads.
            head = tuple(x.copy() if hasattr(x, "copy") else x for x in head)
        results, pull = super()._vjp(head, params, None, wrt, **options)
        blank = _zeros_like(rest)

        def pullback(*cotangents: Any, out: Any = None) -> Values:
            given = cotangents[0] if len(cotangents) == 1 else cotangents
            with other_device(blank) or contextlib.nullcontext():
                seeds, passed = self._cut_cotangents(given, rows, blank)
                return self._stored(_extended(pull(seeds), self._input, passed), out, self._inputs)

        return self._finished(results, rest, out), pullback

    @on_device_of_inputs
    def _jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        inputs = self._entries(primals, "primal")
        if (rows := self._rows(inputs)) is None:
            return super()._jvp(inputs, tangents, params, **options)
        head, rest = self._cut(inputs, rows)
        seeds, passed = self._cut_tangents(tangents, rows, _zeros_like(rest))
        results, changes = super()._jvp(head, seeds, params, **options)
        return self._finished(results, rest), self._finished(changes, passed)

    @on_device_of_inputs
    def _hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        inputs = self._entries(primals, "primal")
        if (rows := self._rows(inputs)) is None:
            return super()._hvp(inputs, cotangents, tangents, params, **options)
        head, rest = self._cut(inputs, rows)
        blank = _zeros_like(rest)
        cotangents, _ = self._cut_cotangents(cotangents, rows, blank)
        tangents, _ = self._cut_tangents(tangents, rows, blank)
        found = super()._hvp(head, cotangents, tangents, params, **options)
        return _extended(found, self._input, blank)

    def _cut(self, inputs: Values, rows: int) -> tuple[Values, Any]:
        whole = inputs[self._input]
        head, rest = whole[:rows], whole[rows:]
        if isinstance(whole, list | tuple):
            xp = array_module(inputs, self.record.name)
            rest = to_array(rest, xp, self.record.name, self._inputs[self._input], np.dtype(float))
        return _replaced(inputs, self._input, head), rest

    def _cut_cotangents(self, given: Any, rows: int, blank: Any) -> tuple[Values, Any]:
        if self._single and not isinstance(given, tuple):
            given = (given,)
        seeds = one_each(self.record.name, given, self._outputs, "cotangent")
        label = f"the cotangent of {self._outputs[self._output]}"
        return self._cut_seeds(seeds, self._output, label, rows, blank)

    def _cut_tangents(self, given: Any, rows: int, blank: Any) -> tuple[Values, Any]:
        label = f"the tangent of {self._inputs[self._input]}"
        return self._cut_seeds(self._entries(given, "tangent"), self._input, label, rows, blank)

    def _cut_seeds(
        self, seeds: Sequence[Any], index: int, label: str, rows: int, blank: Any
    ) -> tuple[Values, Any]:
        """`blank` is zeros like the extra rows, and stands for a seed of None."""
        if seeds[index] is None:
            return tuple(seeds), blank
        op, shape = self.record.name, (rows + len(blank), *blank.shape[1:])
        seed = seeds[index]
        if isinstance(blank, np.ndarray) or is_device_array(blank):
            seed = to_array(seed, array_module([blank], op), op, label, blank.dtype)
            require_kind(seed, ["float"], op, label)
        if np.shape(seed) != shape:
            raise ValueError(f"{op}: {label} must have shape {shape}, not {np.shape(seed)}")
        return _replaced(seeds, index, seed[:rows]), seed[rows:]

    def _finished(self, results: Any, rest: Any, out: Any = None) -> Any:
        results = (results,) if self._single else results
        head = results[self._output]
        if tuple(head.shape[1:]) != tuple(rest.shape[1:]):
            raise ValueError(
                f"{self.record.name}: {self._inputs[self._input]} has extra rows, which must "
                f"have the shape {tuple(head.shape[1:])} of those of {self._outputs[self._output]}"
            )
        results = self._stored(_extended(results, self._output, rest), out, self._outputs)
        return results[0] if self._single else results

    def _stored(self, results: Values, out: Any, names: Sequence[str]) -> Values:
        """Copy `results` into `out`, once all of it is known to fit."""
        if out is None:
            return results
        op, alone = self.record.name, len(names) == 1 and not isinstance(out, tuple | list)
        outs = one_each(op, (out,) if alone else out, names, "`out` entry")
        copies = [(n, o, r) for n, o, r in zip(names, outs, results, strict=True) if o is not None]
        for name, target, result in copies:
            if type(target) is not type(result) or target.dtype != result.dtype:
                raise TypeError(f"{op}: out, for {name}, must be an array of the result's type")
            if target.shape != result.shape or not getattr(target.flags, "writeable", True):
                raise ValueError(
                    f"{op}: out, for {name}, must be writable, of shape {result.shape}"
                )
        for _, target, result in copies:
            target[...] = result
        return tuple(r if o is None else o for o, r in zip(outs, results, strict=True))


def _replaced(values: Sequence[Any], index: int, value: Any) -> Values:
    return (*values[:index], value, *values[index + 1 :])


def _library(array: Any) -> Any:
    """NumPy stands in for those that take over its functions: CuPy, Dask and `opgen.grad`."""
    owner = type(array).__module__.partition(".")[0]
    return sys.modules[_LIBRARIES.get(owner, "numpy")]


def _zeros_like(array: Any) -> Any:
    if not isinstance(array, np.ndarray) and not is_device_array(array):
        return _library(array).zeros_like(array)
    xp = array_module([array], "")
    return xp.broadcast_to(xp.zeros((), array.dtype), array.shape)


def _extended(values: Sequence[Any], index: int, rest: Any) -> Values:
    """`values`, with `rest` below the rows of one, in its dtype and by its own array library."""
    head = values[index]
    if head is None:
        return tuple(values)
    xp = _library(head)
    rest = xp.as_tensor(rest).to(head) if xp.__name__ == "torch" else rest.astype(head.dtype)
    return _replaced(values, index, xp.concatenate([head, rest]))
