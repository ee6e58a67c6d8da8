"""Runs a written formula with an array library's own operators, as its users would."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opgen.bench.job import Formula, Step, Unsupported

_PYTHON = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow", "mod")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}
_REDUCERS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "prod": "prod"}


class Operators:
    """`xp` is shaped like NumPy. `special` has what `xp` lacks, or names in its own way."""

    def __init__(self, xp: Any, dtype: Any, special: Mapping[str, Callable[..., Any]]) -> None:
        self._xp, self._dtype, self._special = xp, dtype, special

    def compose(self, formula: Formula) -> Callable[..., list[Any]]:
        """A function of the inputs by name, and of `draw(distribution, shape)`."""
        functions = [self._function(step) for step in formula.steps]
        # A temporary is freed after its last use, as it is in an expression.
        last_use = {arg: index for index, step in enumerate(formula.steps) for arg in step.args}
        dead = [
            [arg for arg in step.args if last_use[arg] == index and arg not in formula.results]
            for index, step in enumerate(formula.steps)
        ]

        def run(inputs: Mapping[str, Any], draw: Callable[..., Any]) -> list[Any]:
            values: list[Any] = []
            for step, function, unused in zip(formula.steps, functions, dead, strict=True):
                args = [values[arg] for arg in step.args] if step.args else (inputs, draw)
                values.append(function(*args))
                for arg in unused:
                    values[arg] = None
            return [values[result] for result in formula.results]

        return run

    def _function(self, step: Step) -> Callable[..., Any]:
        op, attr = step.op, step.attr
        if op == "number":
            return lambda inputs, draw: attr
        if op == "to_float":
            return lambda x: self._special["cast"](x, self._dtype)
        if op in _REDUCERS:
            reducer = self._named(_REDUCERS[op])
            return lambda x: reducer(x, attr, keepdims=True) if attr else x
        if op in ("input", "output", "draw", "pick", "size"):
            return functools.partial(getattr(self, f"_{op}"), attr)
        return _PYTHON.get(op) or self._named(op)

    def _named(self, name: str) -> Callable[..., Any]:
        if (function := self._special.get(name) or getattr(self._xp, name, None)) is None:
            raise Unsupported(f"it has no `{name}`")
        return function

    def _input(self, attr: Any, inputs: Mapping[str, Any], draw: Any) -> Any:
        name, axes, aligned = attr
        array = inputs[name]
        if list(axes) != sorted(axes):
            array = self._named("permute_dims")(array, tuple(map(axes.index, sorted(axes))))
        return array if tuple(array.shape) == aligned else array.reshape(aligned)

    def _output(self, attr: Any, value: Any) -> Any:
        aligned, shape = attr
        if tuple(getattr(value, "shape", [None])) != aligned:
            value = self._xp.broadcast_to(self._special["cast"](value, self._dtype), aligned)
        return value if aligned == shape else value.reshape(shape)

    def _draw(self, attr: Any, inputs: Any, draw: Callable[..., Any]) -> Any:
        distribution, kind, shape, p, shift, scale = attr
        value = draw("normal" if distribution == "normal" else "uniform", shape)
        if distribution == "gumbel":
            value = -self._xp.log(-self._xp.log(value))
        if distribution == "bernoulli":
            value = value < p if kind == "bool" else self._special["cast"](value < p, self._dtype)
        value = value if scale == 1 else value * scale
        return value if shift == 0 else value + shift

    def _pick(self, axes: Sequence[int], value: Any, index: Any) -> Any:
        if not hasattr(index, "shape"):
            return value[(slice(None),) * axes[0] + (slice(index, index + 1),)]
        return self._named("take_along_axis")(value, index, axes[0])

    def _size(self, axes: Sequence[int], value: Any) -> int:
        return math.prod(value.shape[axis] for axis in axes)
