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
from opgen.graph.walk import arrays_in
from opgen.testing.cases import TYPES, Case, Geometry, index_inputs, laid_along, problem_at, tiling
from opgen.testing.dtypes import DType, compute_type, float_info
from opgen.testing.frames import Array, Frame, Shape, row_dependent
from opgen.testing.plan import Plan, frame_shape
from opgen.testing.points import Generator, seeded
from opgen.testing.settings import Setting
from opgen.testing.tape import Tape
from opgen.testing.truth import Problem
from opgen.testing.unroll import Unroller, range_conditions

_MOST_COMBINATIONS = 15**4
# A call with products has many arrays, and one of a scan takes its cell through many patterns.
_ARRAY_CASES, _PRODUCT_CASES, _SCAN_CASES, _ROW = 48, 16, 4, 5


class Batch(NamedTuple):
    """One call. Exact values are dear, so each of its problems is set up only when asked for."""

    case: Case
    problem: Callable[[int], Problem]
    points: int


def structured_batches(plan: Plan, dtype: DType) -> Iterator[Batch]:
    for settings in plan.settings:
        for setting in settings if plan.full else settings[:1]:
            if setting.is_elementwise and tiling(setting, 1):
                yield from _combined(setting, dtype)
            else:
                yield from _patterned(plan, setting, dtype)


def _choices(setting: Setting, dtype: DType) -> dict[str, Any]:
    floats, cell = structured_values(dtype, float_info(dtype).max), setting.cell
    by_kind = {"float": floats, "int": WHOLE, "bool": (0, 1)}
    choices = _accepted(cell, dtype, {name: by_kind[x.kind] for name, x in cell.arrays.items()})
    return {label: choices[leaf.attr.name] for label, leaf in setting.arrays.items()}


def _is_accepted(setting: Setting, frame: Frame, values: Mapping[str, Any]) -> bool:
    """Whether the op's `require`s, and its checks of subscripts, let these through."""
    conditions = [node.args[0] for node in setting.variant.required]
    return Unroller(Tape(64), frame, values).holds(conditions + range_conditions(setting.variant))


def _accepted(setting: Setting, dtype: DType, choices: dict[str, Any]) -> dict[str, Any]:
    """Without the values that a `require` on one input alone refuses."""
    for required in setting.variant.required:
        leaves = arrays_in(required.args[0])
        if len(leaves) == 1 and not row_dependent(required.args[:1]):
            variant = replace(setting.variant, required=(required,), subscripts={})
            alone = replace(setting, variant=variant)
            name = leaves[0].attr.name
            choices[name] = [
                x
                for x in choices[name]
                if _is_accepted(alone, Frame(), _exact(setting, {name: x}, dtype))
            ]
    return choices


def _combined(setting: Setting, dtype: DType) -> Iterator[Batch]:
    """Every combination in one call, and a call for each output's gradient."""
    choices, moving = _choices(setting, dtype), setting.moving
    rows = combinations(list(choices.values()), _MOST_COMBINATIONS)
    if setting.variant.required:
        points = (_exact(setting, dict(zip(choices, row, strict=True)), dtype) for row in rows)
        rows = rows[[_is_accepted(setting, Frame(), point) for point in points]]
    columns = {
        name: column.astype(TYPES[setting.arrays[name].kind])
        for name, column in zip(choices, rows.T, strict=True)
    }
    frame = tiling(setting, len(rows))
    assert frame is not None

    def problem(cotangents: list[float], number: int) -> Problem:
        point = {name: column[number] for name, column in columns.items()}
        found = problem_at(setting, Frame(), _exact(setting, point, dtype), dtype, 0)
        return replace(found, seeds=([1] * len(moving), cotangents))

    for cotangents in np.eye(len(setting.variant.outputs)).tolist():
        case = laid_along(setting, frame, columns, np.outer(cotangents, np.ones(len(rows))), ())
        yield Batch(case, functools.cache(functools.partial(problem, cotangents)), len(rows))


def _patterned(plan: Plan, setting: Setting, dtype: DType) -> Iterator[Batch]:
    """Small arrays, in the shapes of an ordinary case."""
    geometry, choices = Geometry(frame_shape(setting, _ROW)), _choices(setting, dtype)
    rng, indices = seeded(plan.declaration.name, "structured"), index_inputs(setting)

    def batch(case: Case) -> Batch:
        (ordinary,) = case.problems
        frame, values = ordinary.frame, {name: ordinary.values[name] for name in choices}
        earlier: list[Array] = []
        for name in (name for name in choices if setting.arrays[name].attr.name not in indices):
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
        count = _PRODUCT_CASES if plan.declaration.leaves_frame else _ARRAY_CASES
        count = _SCAN_CASES if plan.declaration.scan else count
        for each in (batch(case) for _ in range(count * (4 if plan.full else 1))):
            problem = each.problem(0)
            if problem.steps and (setting.variant.required or range_conditions(setting.variant)):
                yield from [each] if problem.trace(64).in_domain else []
            elif _is_accepted(setting, problem.frame, problem.values):
                yield each


def _pattern(rng: Generator, choices: list[float], shape: Shape) -> Array:
    """Rows of zeros, of one value, of a value and its opposite, of round numbers with masks."""
    if len(choices) <= len(ROUND):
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
