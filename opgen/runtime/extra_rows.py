"""The wrapper of an op in which an input's extra rows pass through to an output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import array_module, is_device_array, library_of, to_array
from opgen.runtime.core import Methods, Values
from opgen.runtime.devices import on_device_of_inputs
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.record import Input, Record
from opgen.runtime.seeds import (
    apart_from_out,
    checked_seed,
    one_per_input,
    one_per_output,
    stored,
    zeros_like,
)
from opgen.runtime.updates import ever_updated

Rest = dict[int, Any]
"""Extra rows, by the number of the input or output that they belong to."""


class ExtraRows:
    """`inner` sees only the rows that all inputs have."""

    def __init__(self, record: Record, inner: Methods) -> None:
        self._record, self._op, self._inner = record, record.name, inner
        signature = record.signature
        self._inputs = [given.name for given in signature.inputs]
        self._outputs = [output.name for output in signature.outputs]
        self._sources = {
            index: self._inputs.index(output.extra_rows)
            for index, output in enumerate(signature.outputs)
            if output.extra_rows
        }
        longer = signature.inputs[min(self._sources.values())]
        self._measure = next(
            index
            for index, given in enumerate(signature.inputs)
            if index not in self._sources.values()
            and not given.optional
            and _first_axes(given) == _first_axes(longer)
        )
        self._updated = list(map(self._inputs.index, ever_updated(record)))

    @on_device_of_inputs
    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        head, rest = self._cut(inputs)
        if not rest:
            return self._inner.value(inputs, params, out, **options)
        return self._finished(self._inner.value(head, params, None, **options), rest, out)

    @on_device_of_inputs
    def vjp(self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any) -> Any:
        head, rest = self._cut(inputs)
        if not rest:
            return self._inner.vjp(inputs, params, out, wrt, **options)
        kept = _replaced(apart_from_out(head, out), {n: head[n] for n in self._updated})
        results, pull = self._inner.vjp(kept, params, None, wrt, **options)
        rows, blanks = len(inputs[self._measure]), _blanks(rest)

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            seeds, passed = self._cut_cotangents(cotangents, rows, blanks)
            return stored(self._op, out, _extended(pull(seeds), passed), self._inputs)

        device = next((x.device for x in blanks.values() if is_device_array(x)), None)
        rule = Rule(self._op, pull.saved, gradients, device)
        return self._finished(results, rest, out), Pullback(rule, (), guarded=False)

    @on_device_of_inputs
    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> tuple[Any, Any]:
        head, rest = self._cut(one_per_input(self._record, primals, "primal"))
        if not rest:
            return self._inner.jvp(head, tangents, params, **options)
        seeds, passed = self._cut_tangents(tangents, len(head[self._measure]), _blanks(rest))
        results, changes = self._inner.jvp(head, seeds, params, **options)
        return self._finished(results, rest), self._finished(changes, passed)

    @on_device_of_inputs
    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        head, rest = self._cut(one_per_input(self._record, primals, "primal"))
        if not rest:
            return self._inner.hvp(head, cotangents, tangents, params, **options)
        rows, blanks = len(head[self._measure]), _blanks(rest)
        cotangents, _ = self._cut_cotangents((cotangents,), rows, blanks)
        tangents, _ = self._cut_tangents(tangents, rows, blanks)
        return _extended(self._inner.hvp(head, cotangents, tangents, params, **options), blanks)

    def _cut(self, inputs: Values) -> tuple[Values, Rest]:
        """The inputs as the kernels see them, and the rest of those that are longer."""
        head, rest = inputs, {}
        for index in self._sources.values():
            whole = inputs[index]
            try:
                if len(whole) <= (rows := len(inputs[self._measure])):
                    continue
            except TypeError:
                continue
            head, rest[index] = _replaced(head, {index: whole[:rows]}), whole[rows:]
            if isinstance(whole, list | tuple):
                xp, name = array_module(inputs, self._op), self._inputs[index]
                rest[index] = to_array(rest[index], xp, self._op, name, np.dtype(float))
        return head, rest

    def _cut_cotangents(self, given: Any, rows: int, blanks: Rest) -> tuple[Values, Rest]:
        """An input's extra rows get the sum of those of its outputs."""
        seeds, passed = list(one_per_output(self._op, self._outputs, *given)), Rest()
        for index, source in self._sources.items():
            if source in blanks:
                label = f"the cotangent of {self._outputs[index]}"
                seeds[index], own = self._cut_seed(seeds[index], label, rows, blanks[source])
                passed[source] = passed[source] + own if source in passed else own
        return tuple(seeds), passed

    def _cut_tangents(self, given: Any, rows: int, blanks: Rest) -> tuple[Values, Rest]:
        seeds, passed = list(one_per_input(self._record, given, "tangent")), Rest()
        for index, blank in blanks.items():
            label = f"the tangent of {self._inputs[index]}"
            seeds[index], passed[index] = self._cut_seed(seeds[index], label, rows, blank)
        return tuple(seeds), passed

    def _cut_seed(self, seed: Any, label: str, rows: int, blank: Any) -> tuple[Any, Any]:
        """`blank` is zeros like the extra rows, and stands for a seed of None."""
        if seed is None:
            return None, blank
        op, shape = self._op, (rows + len(blank), *blank.shape[1:])
        if isinstance(blank, np.ndarray) or is_device_array(blank):
            seed = checked_seed(op, label, seed, array_module([blank], op), blank.dtype)
        if np.shape(seed) != shape:
            raise ValueError(f"{op}: {label} must have shape {shape}, not {np.shape(seed)}")
        return seed[:rows], seed[rows:]

    def _finished(self, results: Any, rest: Rest, out: Any = None) -> Any:
        """Any draws that follow the outputs have only the shared rows."""
        results = results if isinstance(results, tuple) else (results,)
        below = {index: rest[source] for index, source in self._sources.items() if source in rest}
        for index, own in below.items():
            if (row := tuple(results[index].shape[1:])) != tuple(own.shape[1:]):
                raise ValueError(
                    f"{self._op}: {self._inputs[self._sources[index]]} has extra rows, which must "
                    f"have the shape {row} of those of {self._outputs[index]}"
                )
        count = len(self._outputs)
        outputs = stored(self._op, out, _extended(results[:count], below), self._outputs)
        return outputs + results[count:] if results[1:] else outputs[0]


def _first_axes(given: Input) -> set[tuple[str, ...]]:
    return {(axes or ())[:1] for axes in given.forms.values()}


def _replaced(values: Sequence[Any], new: Mapping[int, Any]) -> Values:
    return tuple([new.get(index, value) for index, value in enumerate(values)])


def _blanks(rest: Rest) -> Rest:
    return {index: _zeros_like(rows) for index, rows in rest.items()}


def _zeros_like(array: Any) -> Any:
    if not isinstance(array, np.ndarray) and not is_device_array(array):
        return library_of(array).zeros_like(array)
    return zeros_like(array, array_module([array], ""))


def _extended(values: Sequence[Any], rest: Rest) -> Values:
    longer = {n: _stacked(values[n], rows) for n, rows in rest.items() if values[n] is not None}
    return _replaced(values, longer)


def _stacked(head: Any, rest: Any) -> Any:
    """In the dtype of `head`, and by its own array library."""
    xp = library_of(head)
    rest = xp.as_tensor(rest).to(head) if xp.__name__ == "torch" else rest.astype(head.dtype)
    return xp.concatenate([head, rest])
