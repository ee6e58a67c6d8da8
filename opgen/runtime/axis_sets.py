"""Works out the sets of axes that a spec names under `axes`.

| rule | its axes |
| --- | --- |
| ("listed", a, b, ...) | those numbers, axis params and earlier sets |
| ("aligned", input, start) | as many as the input has, from `start` on |
| ("others", rule) | all that the rule leaves out |
| ("stretched", shape) | those along which that shape param would broadcast to the frame |
| ("if_none", param, rule, rule) | the first rule's if the param is None, or else the second's |
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opgen.runtime.planner import Shape

Rule = tuple[Any, ...]


def axis_numbers(op: str, label: str, value: int | Shape | None, rank: int) -> Shape:
    """The axes, counted from the front, that the value of an axis param stands for."""
    if value is None:
        return tuple(range(rank))
    listed = value if isinstance(value, tuple) else (value,)
    for number in listed:
        if not -rank <= number < rank:
            raise np.exceptions.AxisError(
                f"{op}: {label} {number} is out of range for {rank} dimensions"
            )
    return tuple(number % rank for number in listed)


def single_axis(op: str, label: str, value: Any, rank: int) -> int:
    if not isinstance(value, int):
        raise TypeError(f"{op}: {label} must be one int, not {value!r}")
    return axis_numbers(op, label, value, rank)[0]


class AxisSets:
    """The sets of one call, whose frame has `shape` and whose inputs have `shapes`."""

    def __init__(
        self,
        op: str,
        rules: Mapping[str, Rule],
        shape: Shape,
        shapes: Mapping[str, Shape],
        params: Mapping[str, Any],
    ) -> None:
        self._op, self._shape, self._shapes, self._params = op, shape, shapes, params
        self.named: dict[str, Shape] = {}
        self.kept: set[int] = set()
        """The axes that a shape param has, and so a result keeps."""
        for name, rule in rules.items():
            self.named[name] = self._axes(rule)

    def _axes(self, rule: Rule) -> Shape:
        match rule:
            case ("aligned", name, start):
                return self._aligned(name, start)
            case ("others", inner):
                taken = self._axes(inner)
                return tuple(axis for axis in range(len(self._shape)) if axis not in taken)
            case ("stretched", param):
                return self._stretched(param)
            case ("if_none", param, absent, given):
                return self._axes(absent if self._params[param] is None else given)
        axes: Shape = ()
        for item in rule[1:]:
            label, value = self._labelled(item)
            axes += axis_numbers(self._op, label, value, len(self._shape))
            if len(set(axes)) < len(axes):
                raise ValueError(f"{self._op}: {label} {value} repeats an axis")
        return axes

    def _labelled(self, item: int | str) -> tuple[str, Any]:
        if isinstance(item, int):
            return "axis", item
        return item, self.named[item] if item in self.named else self._params[item]

    def _aligned(self, name: str, start: int | str) -> Shape:
        own, rank = self._shapes[name], len(self._shape)
        if not own:
            return ()
        first = single_axis(self._op, *self._labelled(start), rank)
        if first + len(own) > rank:
            raise ValueError(
                f"{self._op}: {name} of shape {own} has too many axes "
                f"to line up with shape {self._shape} from axis {first}"
            )
        return tuple(range(first, first + len(own)))

    def _stretched(self, param: str) -> Shape:
        target = self._params[param]
        leading = len(self._shape) - len(target)
        pairs = zip(target[::-1], self._shape[::-1], strict=False)
        if leading < 0 or any(extent not in (1, -1, full) for extent, full in pairs):
            raise ValueError(f"{self._op}: {param} {target} does not broadcast to {self._shape}")
        self.kept.update(range(leading, len(self._shape)))
        return tuple(axis for axis, extent in enumerate((1,) * leading + target) if extent == 1)
