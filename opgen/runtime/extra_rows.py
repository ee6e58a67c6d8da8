"""The wrapper of an op in which one input's extra rows pass through to an output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import array_module, is_device_array, library_of, to_array
from opgen.runtime.core import Methods, Values
from opgen.runtime.devices import on_device_of_inputs
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.record import Record
from opgen.runtime.seeds import (
    apart_from_out,
    checked_seed,
    one_per_input,
    one_per_output,
    stored,
    zeros_like,
)


class ExtraRows:
    """`inner` sees only the rows that all inputs have."""

    def __init__(self, record: Record, inner: Methods) -> None:
        self._record, self._inner = record, inner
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
    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        if (rows := self._rows(inputs)) is None:
            return self._inner.value(inputs, params, out, **options)
        head, rest = self._cut(inputs, rows)
        return self._finished(self._inner.value(head, params, None, **options), rest, out)

    @on_device_of_inputs
    def vjp(self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any) -> Any:
        if (rows := self._rows(inputs)) is None:
            return self._inner.vjp(inputs, params, out, wrt, **options)
        head, rest = self._cut(inputs, rows)
        results, pull = self._inner.vjp(apart_from_out(head, out), params, None, wrt, **options)
        op, blank = self._record.name, _zeros_like(rest)

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            seeds, passed = self._cut_cotangents(cotangents, rows, blank)
            return stored(op, out, _extended(pull(seeds), self._input, passed), self._inputs)

        rule = Rule(op, pull.saved, gradients, blank.device if is_device_array(blank) else None)
        return self._finished(results, rest, out), Pullback(rule, (), guarded=False)

    @on_device_of_inputs
    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        inputs = one_per_input(self._record, primals, "primal")
        if (rows := self._rows(inputs)) is None:
            return self._inner.jvp(inputs, tangents, params, **options)
        head, rest = self._cut(inputs, rows)
        seeds, passed = self._cut_tangents(tangents, rows, _zeros_like(rest))
        results, changes = self._inner.jvp(head, seeds, params, **options)
        return self._finished(results, rest), self._finished(changes, passed)

    @on_device_of_inputs
    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        inputs = one_per_input(self._record, primals, "primal")
        if (rows := self._rows(inputs)) is None:
            return self._inner.hvp(inputs, cotangents, tangents, params, **options)
        head, rest = self._cut(inputs, rows)
        blank = _zeros_like(rest)
        cotangents, _ = self._cut_cotangents((cotangents,), rows, blank)
        tangents, _ = self._cut_tangents(tangents, rows, blank)
        found = self._inner.hvp(head, cotangents, tangents, params, **options)
        return _extended(found, self._input, blank)

    def _cut(self, inputs: Values, rows: int) -> tuple[Values, Any]:
        whole = inputs[self._input]
        head, rest = whole[:rows], whole[rows:]
        if isinstance(whole, list | tuple):
            xp = array_module(inputs, self._record.name)
            rest = to_array(rest, xp, self._record.name, self._inputs[self._input], np.dtype(float))
        return _replaced(inputs, self._input, head), rest

    def _cut_cotangents(self, given: Any, rows: int, blank: Any) -> tuple[Values, Any]:
        seeds = one_per_output(self._record.name, self._outputs, *given)
        label = f"the cotangent of {self._outputs[self._output]}"
        return self._cut_seeds(seeds, self._output, label, rows, blank)

    def _cut_tangents(self, given: Any, rows: int, blank: Any) -> tuple[Values, Any]:
        label = f"the tangent of {self._inputs[self._input]}"
        seeds = one_per_input(self._record, given, "tangent")
        return self._cut_seeds(seeds, self._input, label, rows, blank)

    def _cut_seeds(
        self, seeds: Sequence[Any], index: int, label: str, rows: int, blank: Any
    ) -> tuple[Values, Any]:
        """`blank` is zeros like the extra rows, and stands for a seed of None."""
        if seeds[index] is None:
            return tuple(seeds), blank
        op, shape = self._record.name, (rows + len(blank), *blank.shape[1:])
        seed = seeds[index]
        if isinstance(blank, np.ndarray) or is_device_array(blank):
            seed = checked_seed(op, label, seed, array_module([blank], op), blank.dtype)
        if np.shape(seed) != shape:
            raise ValueError(f"{op}: {label} must have shape {shape}, not {np.shape(seed)}")
        return _replaced(seeds, index, seed[:rows]), seed[rows:]

    def _finished(self, results: Any, rest: Any, out: Any = None) -> Any:
        single = len(self._outputs) == 1
        results = (results,) if single else results
        head = results[self._output]
        if tuple(head.shape[1:]) != tuple(rest.shape[1:]):
            raise ValueError(
                f"{self._record.name}: {self._inputs[self._input]} has extra rows, which must "
                f"have the shape {tuple(head.shape[1:])} of those of {self._outputs[self._output]}"
            )
        results = _extended(results, self._output, rest)
        results = stored(self._record.name, out, results, self._outputs)
        return results[0] if single else results


def _replaced(values: Sequence[Any], index: int, value: Any) -> Values:
    return (*values[:index], value, *values[index + 1 :])


def _zeros_like(array: Any) -> Any:
    if not isinstance(array, np.ndarray) and not is_device_array(array):
        return library_of(array).zeros_like(array)
    return zeros_like(array, array_module([array], ""))


def _extended(values: Sequence[Any], index: int, rest: Any) -> Values:
    """`values`, with `rest` below the rows of one, in its dtype and by its own array library."""
    head = values[index]
    if head is None:
        return tuple(values)
    xp = library_of(head)
    rest = xp.as_tensor(rest).to(head) if xp.__name__ == "torch" else rest.astype(head.dtype)
    return _replaced(values, index, xp.concatenate([head, rest]))
