"""Measures the error of real kernels against the exact value, across all exponents."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from opgen.spec.declaration import Declaration
from opgen.testing import hard_rows
from opgen.testing.calls import Caller
from opgen.testing.cases import Case, Geometry, array_case
from opgen.testing.dtypes import FLOAT32, FLOAT64, DType, bits_of, distance, float_info, ulp
from opgen.testing.frames import Array
from opgen.testing.judge import Result
from opgen.testing.labels import name_of
from opgen.testing.never_worse import Comparison, compare, written_op
from opgen.testing.oracle import ORDER, Quantity
from opgen.testing.plan import Plan, frame_shape, scalar_problems, usable_cases
from opgen.testing.points import Generator, between, moderate, seeded
from opgen.testing.render import reduces_stably
from opgen.testing.settings import Setting
from opgen.testing.step_plan import plan_for
from opgen.testing.truth import Problem, Truth

LIMITS = (4, 8, math.inf)
"""The ULP that an elementwise op may be off by in a value, a first derivative and a second."""

_ROW_SCALES = (1, 2**-10, 8)


class Sample(NamedTuple):
    """Errors in ULP, after allowing for conditioning. A wrong NaN or infinity counts as inf."""

    point: dict[str, Any]
    """The arrays, and the params that do not have their defaults."""
    written: float
    generated: float


@dataclass
class Measurement:
    dtype: DType
    order: int
    samples: list[Sample] = field(default_factory=list)

    def worst(self, form: str) -> Sample | None:
        return max(self.samples, key=lambda sample: getattr(sample, form), default=None)


@dataclass
class Accuracy:
    declaration: Declaration
    is_elementwise: bool
    measurements: list[Measurement]
    comparisons: dict[DType, Comparison]
    """With the formula as written, at structured points."""

    def exceeds(self, measurement: Measurement) -> bool:
        worst = measurement.worst("generated")
        return worst is not None and worst.generated > self.limit(measurement)

    def limit(self, measurement: Measurement) -> float:
        if self.is_elementwise or measurement.order == 2:
            return LIMITS[measurement.order]
        is_promised = reduces_stably(self.declaration)
        return hard_rows.LIMIT[bits_of(measurement.dtype)] if is_promised else math.inf

    @property
    def passes(self) -> bool:
        """An op that could not be measured at all does not pass."""
        measured = any(measurement.samples for measurement in self.measurements)
        worse = any(comparison.regression for comparison in self.comparisons.values())
        return measured and not worse and not any(map(self.exceeds, self.measurements))


def measure(declaration: Declaration, op: Any, backend: str, points: int, seed: int) -> Accuracy:
    """Compare `op`, and the same declaration compiled as written, with the exact values."""
    plan = plan_for(declaration, op, full=not declaration.scan)
    written = written_op(plan) if declaration.stabilize else op
    settings = list(itertools.chain(*plan.settings))
    orders = range(3 if any(setting.moving for setting in settings) else 1)
    measurements, comparisons = [], {}
    for dtype in (FLOAT32, FLOAT64):
        by_order = [Measurement(dtype, order) for order in orders]
        callers = [Caller(each, backend, dtype, declaration.name) for each in (written, op)]
        for number, setting in enumerate(settings):
            rng = seeded("accuracy", declaration.name, dtype.name, number, seed)
            count = max(points // len(settings), 1)
            find = _elementwise if setting.is_elementwise else functools.partial(_rows, plan)
            for case, quantity in find(setting, dtype, rng, count):
                by_order[ORDER[quantity]].samples += _samples(case, quantity, callers)
        measurements += by_order
        if declaration.stabilize:
            comparisons[dtype] = compare(plan, callers[1], points // 8 + 1)
    is_elementwise = all(each.is_elementwise for each in settings)
    return Accuracy(declaration, is_elementwise, measurements, comparisons)


def _elementwise(
    setting: Setting, dtype: DType, rng: Generator, count: int
) -> Iterator[tuple[Case, Quantity]]:
    """Each partial derivative by itself, so that none hides behind a larger one."""
    search, top = setting.search(dtype), math.log2(float_info(dtype).max) - 0.01
    ranges = [moderate, between(-30, 0), between(0, 10), between(2 - top, top)]

    def anywhere(rng: Generator) -> float:
        return ranges[int(rng.integers(len(ranges)))](rng)

    points = [search.sample(rng, anywhere) for _ in range(count)]
    points += itertools.chain(*(search.around(each, dtype) for each in search.brackets(rng)))
    problems = scalar_problems(setting, points, dtype)
    inputs, outputs = (np.eye(len(x)).tolist() for x in (setting.moving, setting.variant.outputs))
    for j, cotangents in enumerate(outputs):
        for k, tangents in enumerate(inputs or [[]]):
            single = [replace(problem, seeds=(tangents, cotangents)) for problem in problems]
            for case in usable_cases(setting, single, dtype) if k == 0 else ():
                if j == 0:
                    yield case, "value"
                if inputs:
                    yield case, "vjp"
            # Second derivatives cost the oracle most, and have no limit to meet.
            for case in usable_cases(setting, single[k % 2 :: 2], dtype) if inputs else ():
                yield case, "hvp"


def _rows(
    plan: Plan, setting: Setting, dtype: DType, rng: Generator, count: int
) -> Iterator[tuple[Case, Quantity]]:
    bits = bits_of(dtype)
    quantities: list[Quantity] = ["value", "vjp", "hvp"] if setting.moving else ["value"]
    for scale in itertools.islice(itertools.cycle(_ROW_SCALES), max(count // 48, 2)):
        geometry = Geometry(frame_shape(setting, 4), scale=scale)
        if (problem := plan.find(setting, geometry, rng, dtype)) is not None:
            yield from itertools.product([array_case(setting, problem, geometry, bits)], quantities)
    for _, case in hard_rows.cases_of(plan, setting, dtype):
        yield from itertools.product([case], quantities[:2])


def _samples(case: Case, quantity: Quantity, callers: list[Caller]) -> Iterator[Sample]:
    dtype, count = callers[0].dtype, len(case.problems)
    usual = {param.name: param.default for param in case.setting.declaration.params}
    results = [caller.results(case, quantity) for caller in callers]
    forms = [_flattened(each, count) for each in results if case.pointwise]
    for number, problem in enumerate(case.problems):
        errors = [_error(problem, quantity, a[number], b[number], dtype) for a, b in forms] or [
            float(np.fmax.reduce([hard_rows.error_of(case, quantity, r, dtype) for r in each]))
            for each in results
        ]
        if not any(map(math.isnan, errors)):
            names = [*case.arrays, *(n for n, v in case.setting.numbers.items() if v != usual[n])]
            point = {name: np.asarray(problem.values[name]).tolist() for name in names}
            yield Sample(point, *errors)


def _flattened(results: list[Result], count: int) -> tuple[Array, Array]:
    """A row for each problem: its results, and the dtype that each is stored in."""
    size = max(int(result.places.max()) for result in results) + 1
    values, types = np.empty(size), np.empty(size, object)
    for _, array, places in results:
        values[places], types[places] = array, array.dtype
    return values.reshape(count, -1), types.reshape(count, -1)


def _error(
    problem: Problem, quantity: Quantity, actual: Array, types: Array, dtype: DType
) -> float:
    """The worst error among a problem's results; NaN if none of them is defined."""
    dtypes = [min(stored, dtype, key=lambda each: each.itemsize) for stored in types]

    def worst(truth: Truth) -> float:
        ulps = functools.partial(_ulps, truth, quantity)
        return np.fmax.reduce(list(map(ulps, itertools.count(), actual, dtypes)))

    return problem.least_error(bits_of(dtype), worst)


def _ulps(truth: Truth, quantity: Quantity, entry: int, actual: Any, dtype: DType) -> float:
    high, low = (part[entry] for part in truth.exact(quantity))
    if math.isnan(high):
        return math.nan
    info, unit = float_info(dtype), float(ulp(high, dtype))
    gap = float(distance(actual, high, low, dtype))
    if gap <= info.tiny:
        return 0.0
    if gap <= unit / 2:
        return gap / unit
    size = min(max(abs(float(high)), info.tiny), info.max)
    moved = float(truth.conditioning(quantity)[entry])
    if not math.isfinite(actual) and abs(high) < info.max / 2:
        return math.inf
    return min(gap / (unit / size) / max(moved, size), info.max) if moved < math.inf else 0.0


def format_error(error: float) -> str:
    if math.isinf(error):
        return "NaN or inf"
    return f"{error:.1f}" if error < 1000 else f"{error:.0e}".replace("e+0", "e").replace("+", "")


def format_point(point: dict[str, Any]) -> str:
    def short(value: Any) -> str:
        if isinstance(value, list):
            return f"[{np.min(value) + 0:.3g}..{np.max(value) + 0:.3g}]"
        return f"{value:.9g}" if isinstance(value, float) else str(value)

    lists: dict[str, Any] = {}
    for label, value in point.items():
        name = name_of(label)
        lists[name] = value if name == label else [*lists.get(name, ()), *np.ravel(value)]
    return ", ".join(f"{name}={short(value)}" for name, value in lists.items())


class Row(NamedTuple):
    """One line of an op's table of errors."""

    dtype: str
    result: str
    written: str
    written_at: str
    generated: str
    generated_at: str
    exceeds: bool


def table_of(accuracy: Accuracy) -> list[Row]:
    rows = []
    for measurement in accuracy.measurements:
        cells = []
        for form in ("written", "generated"):
            worst = measurement.worst(form)
            error = 0.0 if worst is None else getattr(worst, form)
            cells.append("no usable point" if worst is None else format_error(error))
            cells.append(format_point(worst.point) if worst and error else "")
        name = ("value", "1st derivative", "2nd derivative")[measurement.order]
        rows.append(
            Row._make([measurement.dtype.name, name, *cells, accuracy.exceeds(measurement)])
        )
    return rows + [_comparison_row(*pair) for pair in accuracy.comparisons.items()]


def _comparison_row(dtype: DType, comparison: Comparison) -> Row:
    points, found = comparison
    verdict, place = "no worse", f"{points} points"
    if found is not None:
        verdict = "worse"
        place = (
            f"{format_point(found.point)}: {found.label} is {found.generated:.9g} "
            f"for {found.exact:.9g}, and {found.written:.9g} as written"
        )
    return Row(dtype.name, "structured", "", "", verdict, place, found is not None)
