"""Calls at the values that real data is full of: round numbers, equal inputs, masks, zero rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from opgen.graph.structured import ROUND, WHOLE, combinations, structured_values
from opgen.testing.cases import TYPES, Case, Geometry, index_inputs, problem_at, tiling
from opgen.testing.dtypes import DType, compute_type, float_info
from opgen.testing.frames import Array, Frame, Shape
from opgen.testing.plan import Plan, frame_shape
from opgen.testing.points import Generator, seeded
from opgen.testing.settings import Setting
from opgen.testing.truth import Problem

_MOST_COMBINATIONS = 15**4
_ARRAY_CASES, _ROW = 48, 5


class Batch(NamedTuple):
    """One call. Exact values are dear, so each of its problems is set up only when asked for."""

    case: Case
    problem: Callable[[int], Problem]
    count: int


def structured_batches(plan: Plan, dtype: DType) -> Iterator[Batch]:
    for settings in plan.settings:
        for setting in settings if plan.full else settings[:1]:
            if setting.is_elementwise and tiling(setting, 1):
                yield from _combined(setting, dtype)
            else:
                yield from _patterned(plan, setting, dtype)


def _choices(setting: Setting, dtype: DType) -> dict[str, Any]:
    floats = structured_values(dtype, float_info(dtype).max)
    by_kind = {"float": floats, "int": WHOLE, "bool": (0, 1)}
    return {name: by_kind[leaf.kind] for name, leaf in setting.arrays.items()}


def _combined(setting: Setting, dtype: DType) -> Iterator[Batch]:
    """Every combination in one call, and a call for each output's gradient."""
    choices, moving = _choices(setting, dtype), setting.moving
    rows = combinations(list(choices.values()), _MOST_COMBINATIONS)
    columns = {
        name: column.astype(TYPES[setting.arrays[name].kind])
        for name, column in zip(choices, rows.T, strict=True)
    }
    frame, places = tiling(setting, len(rows)), np.arange(len(rows))

    def laid(column: Array, name: str | None = None) -> Array:
        assert frame is not None
        array = column.reshape(frame.shape)
        return array if name is None else frame.public(array, setting.axes_of(name, frame))

    def problem(cotangents: list[float], number: int) -> Problem:
        point = {name: column[number] for name, column in columns.items()}
        found = problem_at(setting, Frame(), _exact(setting, point, dtype), dtype, 0)
        return replace(found, seeds=([1] * len(moving), cotangents))

    outputs = len(setting.variant.outputs)
    for cotangents in np.eye(outputs).tolist():
        case = Case(
            setting,
            [],
            {name: laid(column, name) for name, column in columns.items()},
            {},
            [laid(np.full(len(rows), seed)) for seed in cotangents],
            {name: laid(places * len(moving) + i, name) for i, name in enumerate(moving)},
            [laid(places * outputs + j) for j in range(outputs)],
        )
        yield Batch(case, functools.cache(functools.partial(problem, cotangents)), len(rows))


def _patterned(plan: Plan, setting: Setting, dtype: DType) -> Iterator[Batch]:
    """Small arrays, in the shapes of an ordinary case."""
    geometry, choices = Geometry(frame_shape(setting, _ROW)), _choices(setting, dtype)
    rng, indices = seeded(plan.declaration.name, "structured"), index_inputs(setting)

    def batch(case: Case) -> Batch:
        (ordinary,) = case.problems
        frame, values = ordinary.frame, {name: ordinary.values[name] for name in choices}
        earlier: list[Array] = []
        for name in (name for name in choices if name not in indices):
            kind, shape = setting.arrays[name].kind, values[name].shape
            values[name] = _pattern(rng, choices[name], shape).astype(TYPES[kind])
            twins = [other for other in earlier if other.shape == shape and kind == "float"]
            if twins and rng.random() < 1 / 4:
                values[name] = twins[-1] * rng.choice([1, -1])
            earlier += [values[name]] if kind == "float" else []
        arrays = {
            name: frame.public(array, geometry.axes(setting, name, frame), setting.joined_in(name))
            for name, array in values.items()
        }
        problem = replace(ordinary, values=_exact(setting, values, dtype))
        return Batch(replace(case, arrays=arrays), lambda number: problem, 1)

    for case in plan.array_cases(setting, dtype, [geometry]):
        yield from (batch(case) for _ in range(_ARRAY_CASES * (4 if plan.full else 1)))


def _pattern(rng: Generator, choices: list[float], shape: Shape) -> Array:
    """Rows of zeros, of one value, of a value and its opposite, of round numbers with masks."""
    if len(choices) < len(ROUND):
        return rng.choice(choices, shape)
    one, signs = rng.choice(choices), rng.choice([1, -1], shape)
    plain = rng.choice(ROUND[: int(rng.choice([2, len(ROUND)]))], shape)
    masked = np.where(signs > 0, plain, rng.choice(choices[len(ROUND) :]))
    patterns = [np.zeros(shape), np.full(shape, one), one * signs, plain, plain, masked, masked]
    first, second = (patterns[i] for i in rng.integers(len(patterns), size=2))
    # An array of several rows gets two patterns.
    return np.where(np.indices(shape)[0] == 0, first, second) if len(shape) > 1 else first


def _exact(setting: Setting, arrays: Mapping[str, Any], dtype: DType) -> dict[str, Any]:
    """For the oracle, which has no infinite input: a number far out of range stands for one."""
    huge = Fraction(float_info(compute_type(dtype)).max) * 2**64

    def finite(number: Any) -> Any:
        return number if math.isfinite(number) else huge if number > 0 else -huge

    return setting.numbers | {
        name: np.frompyfunc(finite, 1, 1)(array) if np.isinf(array).any() else array
        for name, array in arrays.items()
    }
