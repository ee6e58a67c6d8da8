"""The rule that no result is further from the exact value than the formula as written gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opgen.compiler import load_op
from opgen.testing.bounds import RunningError
from opgen.testing.calls import Caller
from opgen.testing.dtypes import (
    FLOAT32,
    FLOAT64,
    DType,
    bits_of,
    compute_type,
    distance,
    float_info,
    narrowest,
    ulp,
)
from opgen.testing.frames import Array
from opgen.testing.judge import RUNNING_ERRORS, ULPS, Result, describe
from opgen.testing.oracle import ORDER, Quantity
from opgen.testing.plan import Plan
from opgen.testing.structured import Batch, structured_batches
from opgen.testing.trial import Trial
from opgen.testing.truth import Problem, Truth

_MOST_JUDGED = 8
# Beyond this, the bell curve has no tail left in any float type.
_SATURATING, _HUGE = 64, 2.0**60
# A result that is off by this share of its rounding error stands in for the exact one.
_CLOSE = 1 / 16
# Twice the factor that the stabiliser allows itself.
_WRITTEN_ERRORS = 4


class Regression(NamedTuple):
    label: str
    point: dict[str, Any]
    exact: float
    written: float
    generated: float


class Comparison(NamedTuple):
    points: int
    regression: Regression | None


class _Suspect(NamedTuple):
    trust: float
    """Near 0 if the written result is the same in another precision, and so is likely right."""
    batch: Batch
    quantity: Quantity
    label: str
    place: int
    written: Any
    generated: Any


def never_worse(trial: Trial) -> None:
    """At round numbers, equal inputs, masks and zero rows, against the formula as written."""
    points, found = compare(trial.plan, trial.caller, 0 if trial.is_dry else _MOST_JUDGED)
    trial.judged += points
    if found is not None:
        raise AssertionError(
            f"{trial.where}: {found.label} is worse than the formula as written\n"
            f"  point:      {describe(found.point)}\n"
            f"  exact:      {found.exact!r}\n"
            f"  as written: {found.written!r}\n"
            f"  actual:     {found.generated!r}"
        )


def compare(plan: Plan, caller: Caller, most: int) -> Comparison:
    """Where the two forms differ, the oracle judges the `most` likeliest faults of each order."""
    suspects: dict[Quantity, list[_Suspect]] = {"value": [], "vjp": []}
    points = 0
    batches = _as_written(plan, caller.dtype)
    for number, (batch, quantity, written, other) in enumerate(batches):
        # The calls of a simulated device are slow, and small arrays take many.
        if caller.backend == "cupy" and not plan.full and batch.points == 1 and number % 6 > 1:
            continue
        generated = caller.results(batch.case, quantity)
        points += batch.points if quantity == "value" else 0
        for forms in zip(written, other, generated, strict=True):
            suspects[quantity] += _suspects(batch, quantity, forms, caller.dtype, most)
    for found in suspects.values():
        for suspect in sorted(found, key=lambda each: each.trust)[:most]:
            if _judged(suspect, caller.dtype) and (
                regression := _judged(_on_same_backend(suspect, plan, caller), caller.dtype)
            ):
                return Comparison(points, regression)
    return Comparison(points, None)


def _on_same_backend(suspect: _Suspect, plan: Plan, caller: Caller) -> _Suspect:
    """Back ends sum in orders of their own. This compiles kernels, so it is left until last."""
    results = replace(caller, op=written_op(plan)).results(suspect.batch.case, suspect.quantity)
    _, array, places = next(result for result in results if result.label == suspect.label)
    return suspect._replace(written=array[places == suspect.place][0].astype(suspect.written.dtype))


@functools.lru_cache(maxsize=1)
def written_op(plan: Plan) -> Any:
    scan = plan.declaration.scan
    scan = scan and replace(scan, cell=replace(scan.cell, stabilize=False))
    return load_op(replace(plan.declaration, stabilize=False, scan=scan))


@functools.lru_cache(maxsize=4)
def _as_written(plan: Plan, dtype: DType) -> list[tuple[Batch, Quantity, Any, Any]]:
    """The results on the NumPy back end, in `dtype` and in another precision."""
    own = Caller(written_op(plan), "numpy", dtype, plan.declaration.name)
    other = replace(own, dtype=FLOAT32 if dtype == FLOAT64 else FLOAT64)
    quantities: list[Quantity] = ["value", "vjp"]
    return [
        (batch, quantity, own.results(batch.case, quantity), other.results(batch.case, quantity))
        for batch in structured_batches(plan, dtype)
        for quantity in quantities[: 2 if batch.case.setting.moving else 1]
    ]


def _suspects(
    batch: Batch, quantity: Quantity, forms: Sequence[Result], dtype: DType, most: int
) -> Iterator[_Suspect]:
    label, stored, places = forms[0]
    held = narrowest(stored.dtype, dtype)
    written, other, generated = (form.array.astype(np.float64).ravel() for form in forms)
    gap = distance(generated, written, np.zeros(()), held)
    differ = np.flatnonzero((gap > _allowance(written, quantity, held)) & ~np.isnan(written))
    with np.errstate(all="ignore"):
        trust = np.nan_to_num(abs(written - other)[differ] / gap[differ], nan=np.inf)
    # The faults of one kind lie side by side.
    trust = np.maximum(trust, (1 + np.arange(len(differ)) * 0.6180339887 % 1) / 64)
    for i in np.argsort(trust)[:most]:
        at = differ[i]
        pair = held.type(written[at]), held.type(generated[at])
        yield _Suspect(trust[i], batch, quantity, label, int(places.flat[at]), *pair)


def _allowance(values: Array, quantity: Quantity, dtype: DType) -> Array:
    """A few units of rounding; one in a half type, which is rounded only when it is stored."""
    units = ULPS[ORDER[quantity]] if dtype.itemsize > 2 else 1
    return units * (ulp(values, dtype) + float_info(compute_type(dtype)).tiny)


def _judged(suspect: _Suspect, dtype: DType) -> Regression | None:
    case, problem_of, count = suspect.batch
    width = len(case.by_output if suspect.quantity == "value" else case.by_input)
    number, entry = divmod(suspect.place, width) if count > 1 else (0, suspect.place)
    problem, bits = problem_of(number), bits_of(dtype)
    truths = list(problem.truths(bits)) if problem.is_decided(bits) else []
    truths = [truth for truth in truths if not math.isnan(truth.exact(suspect.quantity)[0][entry])]
    if not truths or not all(_is_worse(suspect, problem, truth, entry, dtype) for truth in truths):
        return None
    point = {
        name: np.asarray(array.flat[number] if count > 1 else array).tolist()
        for name, array in case.arrays.items()
    }
    numbers = truths[0].exact(suspect.quantity)[0][entry], suspect.written, suspect.generated
    return Regression(suspect.label, point | case.setting.numbers, *map(float, numbers))


def _is_worse(suspect: _Suspect, problem: Problem, truth: Truth, entry: int, dtype: DType) -> bool:
    quantity, stored, case = suspect.quantity, suspect.written.dtype, suspect.batch.case
    info = float_info(compute_type(dtype))
    high, low = (part[entry] for part in truth.exact(quantity))
    forms = np.array([suspect.written, suspect.generated]).astype(np.float64)
    old, new = distance(forms, high, low, stored).tolist()
    allowed = float(_allowance(high, quantity, stored)) + _WRITTEN_ERRORS * old
    if new <= allowed:
        return False
    reduces = not case.setting.is_elementwise
    if not np.isfinite(forms[1]):
        # A gradient's sums are scaled once they are complete, which needs a little headroom.
        sizes = np.concatenate([abs(array.ravel() * 1.0) for array in case.arrays.values()])
        return not (reduces and quantity == "vjp" and (sizes[sizes < np.inf] > info.max / 2).any())
    # Roundings that happen to cancel are luck, which no other form need match.
    luck = RunningError(truth.oracle, bits_of(dtype), uncertain=False).bound(quantity)[entry]
    for size in (1, _SATURATING, _HUGE) if not reduces else ():
        if not math.isinf(luck):
            break
        # An input at the end of the range spoils the bounds even of results that ignore it.
        tame = {
            n: min(max(x, -size), size) if abs(x) >= info.max else x
            for n, x in problem.values.items()
        }
        twin = replace(problem, values=tame).trace(bits_of(dtype))
        if not twin.singular:
            own = RunningError(twin.oracle, bits_of(dtype), uncertain=False).bound(quantity)[entry]
            luck = own if abs(twin.exact(quantity)[0][entry] - high) <= own * _CLOSE else luck
    if math.isinf(luck):
        luck = float(truth.conditioning(quantity)[entry]) * info.eps
        luck += reduces * math.sqrt(info.eps) * max(1, np.nanmax(abs(truth.exact(quantity)[0])))
    return new > allowed + RUNNING_ERRORS * luck
