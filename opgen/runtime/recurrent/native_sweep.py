"""Hands a sweep's arrays to the passes of the native time loop, and picks out the results."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.library import picker
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent.interpreter import sum_to
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.matrices import Matrices
from opgen.runtime.recurrent.passes import SUMS, Key
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.rows import stored
from opgen.runtime.recurrent.step_calls import StepCalls
from opgen.runtime.recurrent.timeline import Pull, Timeline

_TOTALS: Key = ("shared", "totals")
"""The sum of the rows of `SUMS`."""
_is_dense = operator.attrgetter("flags.carray")


class _Result(NamedTuple):
    """Where a result or a gradient lies, once a pass has run."""

    buffer: Key
    index: Any = ...
    shape: Shape | None = None
    """None if it has its shape already."""
    is_transposed: bool = False


class _Results:
    def __init__(self, results: Sequence[_Result], buffers: Sequence[Key]) -> None:
        self._pick = picker([buffers.index(result.buffer) for result in results])
        self._indices = [result.index for result in results]
        self._unfinished = [(n, r) for n, r in enumerate(results) if r.shape is not None]
        self._transposed = [n for n, result in enumerate(results) if result.is_transposed]

    def found_in(self, buffers: Sequence[Any]) -> list[Any]:
        found: list[Any] = list(map(operator.getitem, self._pick(buffers), self._indices))
        for number, result in self._unfinished:
            found[number] = found[number].reshape(result.shape)
        for number in self._transposed:
            found[number] = found[number].T
        return found


class NativeSweep:
    """A pass takes matrices, with a row for each sequence, or for each at each step.

    Small scans spend much of their time here, so all that it does is worked out beforehand.
    """

    def __init__(self, plan: Plan, active: frozenset[str]) -> None:
        matrices = Matrices(plan)
        self._plan, self._calls = plan, StepCalls(plan, matrices, active)
        forward, backward = self._calls.forward, self._calls.backward
        self.before = matrices.before
        emitted = [(name, plan.shapes[name]) for name in plan.emit]
        self.is_whole_sweep = not self.before and plan.emitted == emitted
        """Whether `sweep` stands for all of `sweeps.sweep`."""
        read = [*forward.given, *(backward.given if backward else ())]
        given = [key for key in dict.fromkeys(read) if key[0] in ("value", "matrix")]
        given = [key for key in given if key not in forward.made]
        self.inputs = list(dict.fromkeys([*plan.inputs, *(name for _, name in given)]))
        rows = [key for key in given if key[0] == "value"]
        states: list[Key] = [("state", name) for name in plan.carry]
        keys = [*rows, *states, *(key for key in given if key[0] == "matrix")]
        self._pick = picker([self.inputs.index(name) for _, name in keys])
        self._rows, self._states = len(rows), range(len(rows), len(rows) + len(states))
        self._are_rows = all(self._is_matrix(name, bias=True) for _, name in rows)
        self._forward_reads = picker(list(map(keys.index, forward.given)))
        keys += forward.made
        results = [self._result(key, key[1]) for key in states]
        results += [
            self._result(*pair) for pair in zip(self._calls.emitted, plan.emit, strict=True)
        ]
        self._results = _Results(results, keys)
        if backward is not None:
            kept = [key for key in backward.given if key[0] in ("value", "matrix")]
            self._keep = picker(list(map(keys.index, kept)))
            keys = [*kept, *states, *(("seed", name) for name in plan.emit)]
            self._backward_reads = picker(list(map(keys.index, backward.given)))
            keys += backward.made
            self._sums = keys.index(SUMS) if SUMS in keys else None
            self._place_gradients(list(self._gradients(matrices, active)), [*keys, _TOTALS])

    def _is_matrix(self, name: str, *, bias: bool = False) -> bool:
        """Whether it has two axes, or as a `bias` one, and holds floats."""
        plan, (shape, dtype) = self._plan, self._plan.shapes.forms[name]
        rank = len(shape) + (name in plan.timed and not plan.scan.layers)
        return dtype.kind == "f" and (rank == 2 or (bias and rank == 1 and name not in plan.timed))

    def _result(self, buffer: Key, name: str) -> _Result:
        shape, is_packed = self._plan.shapes[name], self._plan.scan.layers
        shape = shape if buffer[0] == "state" else (-1, *shape[is_packed:])
        return _Result(buffer, shape=None if len(shape) == 2 else shape)

    def _gradients(
        self, matrices: Matrices, active: frozenset[str]
    ) -> Iterator[tuple[str, _Result]]:
        calls, shapes = self._calls, self._plan.shapes
        for name in self._plan.carry:
            yield name, self._result(("state", name), name)
        for name in calls.external:
            buffer, width, _, start, _ = calls.gradients[name]
            columns, shape = slice(start, start + width), shapes[name]
            if buffer != SUMS:
                yield name, self._result(buffer, name)
            elif math.prod(shape) == width:
                yield name, _Result(_TOTALS, columns, None if len(shape) == 1 else shape)
            else:
                yield name, _Result(SUMS, (..., columns), shape)
        for (result,), (left, _) in matrices.lifted:
            if left in active:
                yield left, self._result(("left", result), left)
        for step in calls.weighted:
            key: Key = ("right", step.outputs[0])
            by_columns = calls.is_by_columns(step)
            for name, is_transposed, start, end in matrices.parts[step.inputs[1]]:
                if name in active:
                    index = slice(start, end) if by_columns else ...
                    yield name, _Result(key, index, is_transposed=by_columns != is_transposed)

    def _place_gradients(self, terms: list[tuple[str, _Result]], buffers: list[Key]) -> None:
        names = [name for name, _ in terms]
        self._terms = _Results([result for _, result in terms], buffers)
        self._repeats = [(names.index(n), i) for i, n in enumerate(names) if names.index(n) < i]
        self._in_order = picker([names.index(n) if n in names else -1 for n in self.inputs])

    def sweep(
        self, inputs: Sequence[Any], timeline: Timeline, machine: Machine
    ) -> tuple[list[Any], Pull]:
        """From `self.inputs` to the last states, and then what was emitted."""
        assert machine.target is not None
        buffers, rows = list(self._pick(inputs)), self._rows
        if not (self._are_rows and all(map(_is_dense, buffers[:rows]))):
            buffers[:rows] = [_as_rows(array, machine.dtype) for array in buffers[:rows]]
        for index in self._states:
            buffers[index] = _as_rows(buffers[index], machine.dtype).copy()
        buffers += self._calls.forward.run(self._forward_reads(buffers), timeline, machine.target)
        # Views, since the caller is free to give its own arrays another shape.
        kept = list(map(np.ndarray.view, self._keep(buffers))) if self._calls.backward else []
        return self._results.found_in(buffers), functools.partial(
            self._pull, kept, timeline, machine
        )

    def _pull(
        self, kept: list[Any], timeline: Timeline, machine: Machine, cotangents: Sequence[Any]
    ) -> Sequence[Any]:
        plan, backward, buffers = self._plan, self._calls.backward, list(kept)
        if backward is None or machine.target is None:
            return [None] * len(self.inputs)
        for name, seed in zip(plan.carry, cotangents, strict=False):
            whole = machine.zeros(plan.shapes[name]) if seed is None else seed.copy()
            buffers.append(_as_rows(whole, machine.dtype))
        for name, seed in zip(plan.emit, cotangents[len(plan.carry) :], strict=True):
            whole = machine.zeros(plan.shapes[name][-1:]) if seed is None else seed
            buffers.append(_as_rows(whole, machine.dtype))
        buffers += backward.run(self._backward_reads(buffers), timeline, machine.target)
        if self._sums is not None:
            sums = buffers[self._sums]
            buffers.append(sums[0] if len(sums) == 1 else sum_to(sums, sums.shape[1:]))
        terms = self._terms.found_in(buffers)
        for first, other in self._repeats:
            terms[first] = terms[first] + terms[other]
        return self._in_order([*terms, None])


def _as_rows(values: Any, dtype: DType) -> Any:
    if values.ndim > 2 or not values.ndim:
        values = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    return values if values.dtype == dtype and values.flags.carray else stored(values, dtype)
