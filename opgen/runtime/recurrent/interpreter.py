"""Runs steps on arrays, and pulls gradients back through them.

Going forward it only calls ops and NumPy functions, and never writes to an array, so that
`opgen.grad` can trace it to any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgen.runtime.planner import Shape
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.record import Names, Product, Reshape, Size, Transpose

if TYPE_CHECKING:
    from opgen.runtime.op import Op

Values = dict[str, Any]
Pull = Callable[..., Sequence[Any]]
"""From a cotangent or None per output to a gradient or None per input."""


class Call(NamedTuple):
    outputs: Names
    inputs: Names
    op: Op


class Squeeze(NamedTuple):
    outputs: Names
    inputs: Names
    axes: Shape


class Join(NamedTuple):
    """Stacks matrices, whose rows start at `edges`, and transposes the result."""

    outputs: Names
    inputs: Names
    edges: Shape


class Split(NamedTuple):
    """Cuts the last axis at `edges`, which start at 0 and end at its length."""

    outputs: Names
    inputs: Names
    edges: Shape


Step = Call | Product | Transpose | Reshape | Size | Squeeze | Join | Split
Trace = list[tuple[Step, Pull]]


class Outer(NamedTuple):
    """The gradient `left.T @ right`, not yet multiplied out."""

    left: Any
    right: Any
    transposed: bool
    """Whether the matrix that it belongs to lies in memory column by column."""


class Totals:
    """Sums the gradients of named values. All the `Outer` terms of one become a single product."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._sums: Values = {}
        self._outers: dict[str, list[Outer]] = {}

    def add(self, name: str, term: Any) -> None:
        if isinstance(term, Outer):
            self._outers.setdefault(name, []).append(term)
        elif term is not None:
            self._sums[name] = self._sums[name] + term if name in self._sums else term

    def take(self, name: str) -> Any:
        """None stands for zeros."""
        if outers := self._outers.pop(name, None):
            left, right = (joined([outer[side] for outer in outers]) for side in (0, 1))
            multiply = self._machine.matmul
            self.add(name, multiply(right.T, left).T if outers[0][2] else multiply(left.T, right))
        return self._sums.pop(name, None)


def joined(arrays: Sequence[Any], axis: int = 0) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)


def sum_to(array: Any, shape: Shape) -> Any:
    """Undo broadcasting."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent != array.shape[axis])
    total = array.sum(axes, dtype=np.float64, keepdims=True) if axes else array
    return total.reshape(shape).astype(array.dtype, copy=False)


def extents_of(step: Reshape, values: Mapping[str, Any]) -> Shape:
    found = step.extents(*(values[name] for name in step.arguments))
    extents = found if isinstance(found, tuple) else (found,)
    if not all(float(extent).is_integer() for extent in extents):
        raise ValueError(f"the extents of a reshape are {extents}, but must be whole numbers")
    return tuple(map(int, extents))


def size_of(step: Size, shape: Shape, params: Mapping[str, Any]) -> int:
    return math.prod(shape[axis] for axis in numbered(step.axes, len(shape), params))


def numbered(axes: Sequence[Any], rank: int, params: Mapping[str, Any]) -> Shape:
    """Numbers for axes that are numbers, names of `axis` params, or None for all."""
    given = [params[axis] if isinstance(axis, str) else axis for axis in axes]
    if None in given:
        return tuple(range(rank))
    listed = [n for axis in given for n in (axis if isinstance(axis, tuple) else (axis,))]
    return tuple(np.lib.array_utils.normalize_axis_tuple(listed, rank))


def run(steps: Sequence[Step], values: Values, active: Collection[str], machine: Machine) -> Trace:
    """Add each step's outputs to `values`. Only the `active` values will be asked for gradients."""
    trace = []
    for step in steps:
        needed = [name in active for name in step.inputs]
        inputs = [values[name] for name in step.inputs]
        if isinstance(step, Call):
            outputs, pull = _call(step.op, inputs, values, needed, machine)
        elif isinstance(step, Product):
            outputs, pull = _product(inputs[0], inputs[1], needed, machine)
        else:
            outputs, pull = _view(step, inputs, values, machine)
        values.update(zip(step.outputs, outputs, strict=True))
        if step.outputs[0] in active:
            trace.append((step, pull))
    return trace


def pull_back(trace: Trace, totals: Totals, active: Collection[str]) -> None:
    for step, pull in reversed(trace):
        cotangents = [totals.take(name) for name in step.outputs]
        if any(cotangent is not None for cotangent in cotangents):
            for name, gradient in zip(step.inputs, pull(*cotangents), strict=True):
                if name in active:
                    totals.add(name, gradient)


def _call(
    op: Op, inputs: list[Any], values: Values, needed: list[bool], machine: Machine
) -> tuple[Sequence[Any], Any]:
    signature = op.record.signature
    params = tuple(values[param.name] for param in signature.params)
    wrt = [given.name for given, wanted in zip(signature.inputs, needed, strict=True) if wanted]
    if wrt:
        results, pull = op.core.vjp(tuple(inputs), params, None, wrt, True, guarded=False)
    else:
        results, pull = op.core.value(tuple(inputs), params, None, True), None
    outputs = results if isinstance(results, tuple) else (results,)
    # A region that reads no float array works in float64.
    return [machine.cast(output) for output in outputs], pull


def _product(a: Any, b: Any, needed: list[bool], machine: Machine) -> tuple[Sequence[Any], Pull]:
    if b.ndim == 2:
        # One product of many rows, where NumPy would make one for each matrix in a stack.
        left, shape = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), (*a.shape[:-1], b.shape[1])
        right, result = b, machine.matmul(left, b)
    else:
        left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        result = machine.matmul(left, right)
        rows, columns = result.shape[-2:-1] * (a.ndim > 1), result.shape[-1:] * (b.ndim > 1)
        shape = (*result.shape[:-2], *rows, *columns)
    whole = result.shape

    def pull(cotangent: Any) -> Sequence[Any]:
        g = cotangent.reshape(whole)
        to_a = to_b = None
        if needed[0] and a.ndim == g.ndim == 2:
            to_a = Outer(g.T, right.T, not a.flags.c_contiguous and a.flags.f_contiguous)
        elif needed[0]:
            to_a = sum_to(machine.matmul(g, right.swapaxes(-1, -2)), left.shape).reshape(a.shape)
        if needed[1] and b.ndim == 2:
            to_b = Outer(left, g, not b.flags.c_contiguous)
        elif needed[1]:
            to_b = sum_to(machine.matmul(left.swapaxes(-1, -2), g), right.shape).reshape(b.shape)
        return to_a, to_b

    return [result.reshape(shape)], pull


def _view(
    step: Step, inputs: list[Any], values: Values, machine: Machine
) -> tuple[Sequence[Any], Pull]:
    first, shape = inputs[0], inputs[0].shape
    match step:
        case Transpose():
            return [first.T], lambda g: [g.T]
        case Reshape():
            return [first.reshape(extents_of(step, values))], lambda g: [g.reshape(shape)]
        case Squeeze(axes=axes):
            kept = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
            return [first.reshape(kept)], lambda g: [g.reshape(shape)]
        case Size():
            return [size_of(step, shape, values)], lambda _: [None]
        case Join(edges=edges):
            return [np.concatenate(inputs).T], lambda g: [p.T for p in _columns(g, edges)]
    assert isinstance(step, Split)

    def pull(*parts: Any) -> Sequence[Any]:
        widths = np.diff(step.edges).tolist()
        filled = [
            machine.zeros((*shape[:-1], width)) if part is None else part
            for part, width in zip(parts, widths, strict=True)
        ]
        return [np.concatenate(filled, -1)]

    return _columns(first, step.edges), pull


def _columns(array: Any, edges: Sequence[int]) -> list[Any]:
    return [array[..., start:end] for start, end in zip(edges, edges[1:], strict=False)]
