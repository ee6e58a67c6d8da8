"""Holds reductions and recurrences to the exact value, at rows where their formulas tend to fail.

An entry may be the small difference of large terms, so it is judged beside its array's largest.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opgen.spec.declaration import Declaration
from opgen.testing.calls import Caller
from opgen.testing.cases import Case, Geometry, array_case, floor_of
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
from opgen.testing.judge import Result, describe
from opgen.testing.oracle import Quantity
from opgen.testing.plan import Plan, frame_shape
from opgen.testing.settings import Setting
from opgen.testing.step_plan import plan_for
from opgen.testing.trial import Trial
from opgen.testing.truth import Limit, Trace, Truth
from opgen.testing.unlucky import disagreement

LIMIT = {32: 2**10, 64: 2**20}
"""In ULP. A call is run again once 7 bits of a float32 cancel, or 17 of a float64."""
# The share of the limit that is added for each ULP by which the inputs' last bits move the result.
_PER_CONDITION = 16
_ROW, _SHORT_ROW, _ROWS_SEARCHED = 5, 3, 16

Values = Mapping[str, Any]

KINDS: dict[str, Callable[[Array, int], Array]] = {
    "zero": lambda x, bits: x * 0,
    "constant": lambda x, bits: np.full_like(x, x.flat[0] if x.size else 0),
    "offset": lambda x, bits: x + 2.0 ** (14 if bits == 32 else 30),
    "large": lambda x, bits: x * (64 if bits == 32 else 512),
    "tiny": lambda x, bits: x * 2.0 ** (-80 if bits == 32 else -560),
    "huge": lambda x, bits: x * 2.0 ** (70 if bits == 32 else 530),
}
"""From an ordinary array and the compute type. Exponentials of large rows leave the range, and so
do the squares of tiny and huge ones."""
_EXACT = ("zero", "constant")
# In float64 these take thousands of bits, and so a minute for an unrolled iteration.
_SCALED, _MOST_CALLS = ("large", "tiny", "huge"), 500
_ROWS = {
    "zero": "a row of zeros",
    "constant": "a constant row",
    "offset": "a row that is far from 0 beside its spread",
    "large": "entries in the hundreds",
}
"""The kinds that are ordinary enough to be warned of."""


class Inexact(NamedTuple):
    names: tuple[str, ...]
    """Of the kinds of rows at which an op is wrong."""
    warning: str


class Fault(NamedTuple):
    kind: str
    label: str
    error: float
    point: str
    is_gross: bool
    """Whether the error shows beside 1 too, and not only beside a result that is near 0."""


def cases_of(
    plan: Plan, setting: Setting, dtype: DType, kinds: Collection[str] = KINDS, length: int = _ROW
) -> Iterator[tuple[str, Case]]:
    """For each kind: the first input that has a gradient changed to it, or else all of them."""
    geometry = Geometry(frame_shape(setting, length))
    for ordinary in plan.array_cases(setting, dtype, [geometry]) if setting.moving else ():
        for kind in kinds:
            groups = dict.fromkeys(
                [setting.moving[:1], setting.moving][: 1 if kind == "zero" else 2]
            )
            (usual,) = ordinary.problems
            changed = (_changed(usual.values, names, kind, dtype) for names in groups)
            cases = (_case_at(ordinary, geometry, values, kind, dtype) for values in changed)
            found = itertools.islice(filter(None, cases), None if plan.full else 1)
            yield from ((kind, case) for case in found)


def _changed(values: Values, names: Collection[str], kind: str, dtype: DType) -> Values:
    with np.errstate(over="ignore"):
        changed = {n: KINDS[kind](values[n], bits_of(dtype)).astype(dtype) for n in names}
    return {**values, **{name: array.astype(float) for name, array in changed.items()}}


def _case_at(
    ordinary: Case, geometry: Geometry, values: Values, kind: str, dtype: DType
) -> Case | None:
    if not all(np.isfinite(values[name]).all() for name in ordinary.setting.moving):
        return None
    # Ordinary rows are found in float32, whose floor would hide a tiny result.
    problem = replace(ordinary.problems[0], values=values, floor=floor_of(dtype), is_by_array=True)
    if not problem.is_usable(bits := bits_of(dtype)) or not _tells(
        problem.trace(bits), kind, dtype
    ):
        return None
    return array_case(ordinary.setting, problem, geometry, bits)


def _tells(trace: Trace, kind: str, dtype: DType) -> bool:
    """Not if a result is out of range, or if the trace is singular only for lack of digits."""
    entries = trace.oracle.tape.entries
    calls = sum(entries[slot].op in ("exp", "log", "tanh", "sigmoid") for slot in trace.oracle.live)
    if dtype == FLOAT64 and kind in _SCALED and calls > _MOST_CALLS:
        return False
    sizes = (abs(trace.oracle.tape.values[output.slot]) for output in trace.oracle.outputs)
    overflows = any(size >= float_info(dtype).max for size in sizes)
    return not overflows and (kind in _EXACT or not trace.singular)


@functools.lru_cache(maxsize=4)
def _cases(plan: Plan, dtype: DType, kinds: tuple[str, ...], length: int) -> list[tuple[str, Case]]:
    """Unless the plan is full, of the first formula that reduces."""
    settings = _reducing(plan)[: None if plan.full else 1]
    return [
        found for setting in settings for found in cases_of(plan, setting, dtype, kinds, length)
    ]


def _reducing(plan: Plan) -> list[Setting]:
    return [each[0] for each in plan.settings if each and not each[0].is_elementwise]


def _unlucky_cases(
    plan: Plan, caller: Caller, kinds: Collection[str]
) -> Iterator[tuple[DType, str, Case | None]]:
    """For each kind, the short row, of many, at which float32 seems to do worst."""
    for setting in (each for each in _reducing(plan)[:1] if each.moving):
        shapes = frame_shape(setting, _SHORT_ROW, across=1), frame_shape(setting, _ROW)
        geometry, rng = Geometry(shapes[0]), np.random.default_rng(0)
        found = list(plan.array_cases(setting, FLOAT32, map(Geometry, shapes)))
        if len(found) < len(shapes):
            return
        short, pool = (case.problems[0].values for case in found)
        rows = [
            {**short, **{n: rng.choice(pool[n].ravel(), short[n].shape) for n in setting.moving}}
            for _ in range(_ROWS_SEARCHED)
        ]
        first = setting.moving[:1]
        for kind in kinds:
            gaps = [disagreement(caller, found[0], _changed(x, first, kind, FLOAT32)) for x in rows]
            for dtype in (FLOAT32, FLOAT64):
                values = _changed(rows[np.argmax(gaps)], first, kind, dtype)
                yield dtype, kind, _case_at(found[0], geometry, values, kind, dtype)


def error_of(case: Case, quantity: Quantity, result: Result, dtype: DType, fine: int = 1) -> float:
    """In ULP of the array's largest entry. NaN if unknown.

    Above `fine`, it allows for conditioning, which is dear to find.
    """
    return case.problems[0].least_error(
        bits_of(dtype), lambda t: _error(t, quantity, result, dtype, fine), fine
    )


def _error(truth: Truth, quantity: Quantity, result: Result, dtype: DType, fine: int) -> float:
    places, stored, compute = result.places.ravel(), result.array.dtype, compute_type(dtype)
    high, low = (part[places] for part in truth.exact(quantity))
    if stored.kind in "biu" or not (known := ~np.isnan(high)).any():
        return math.nan
    if isinstance(truth, Limit) and np.isnan(truth.exact("value")[0]).any():
        return math.nan
    held, info = narrowest(stored, dtype), float_info(compute)
    gaps = distance(result.array.astype(np.float64).ravel(), high, low, held)[known]
    largest = abs(high[known]).max()
    if largest > float_info(held).max:
        return math.nan
    # Of a result that is 0 whatever the inputs are, only rounding is left.
    if not largest and np.isfinite(gaps).all():
        return 0.0
    rounding = ulp(largest, stored) if stored.itemsize < compute.itemsize else 0
    gap, unit = max(gaps.max() - rounding - info.tiny, 0), ulp(largest, compute)
    if gap > fine * unit and math.isfinite(gap):
        moved = np.fmax.reduce(truth.conditioning(quantity)[places][known], initial=0) * info.eps
        unit = unit + moved * _PER_CONDITION / LIMIT[bits_of(dtype)]
    with np.errstate(over="ignore"):
        return float(gap / unit) if math.isfinite(unit) else math.nan


def _is_gross(case: Case, quantity: Quantity, result: Result, dtype: DType) -> bool:
    exact = next(case.problems[0].truths(bits_of(dtype))).exact(quantity)[0][result.places]
    gaps = distance(result.array.astype(np.float64), exact, np.zeros(()), dtype)
    return bool((gaps[~np.isnan(exact)] > math.sqrt(float_info(dtype).eps)).any())


def faults(
    plan: Plan, caller: Caller, kinds: Collection[str] = KINDS, length: int = _ROW
) -> Iterator[Fault]:
    for kind, case in _cases(plan, caller.dtype, tuple(kinds), length):
        yield from _faults_at(caller, kind, case)


def _faults_at(caller: Caller, kind: str, case: Case) -> Iterator[Fault]:
    dtype, limit = caller.dtype, LIMIT[bits_of(caller.dtype)]
    outputs, gradients = caller.vjp(case)
    found: dict[Quantity, list[Result]] = {"value": outputs, "vjp": gradients}
    for quantity, results in found.items():
        for result in results:
            if (error := error_of(case, quantity, result, dtype, limit)) > limit:
                is_gross = _is_gross(case, quantity, result, dtype)
                yield Fault(kind, result.label, error, describe(case.arrays), is_gross)


def name_of(bits: int, kind: str) -> str:
    """As `Checks` takes it in `inexact`."""
    return f"float{bits} {kind} rows"


def inexact_rows(declaration: Declaration, op: Any) -> Inexact:
    """What a build finds, on the NumPy back end."""
    plan, found = plan_for(declaration, op, full=False), []
    usual: int | None = None
    # If no arguments are found, the generated tests say so.
    with contextlib.suppress(AssertionError):
        callers = {d: Caller(op, "numpy", d, declaration.name) for d in (FLOAT32, FLOAT64)}
        for dtype, caller in callers.items():
            found += [(bits_of(dtype), each) for each in faults(plan, caller)]
        usual = len(found)
        kinds = [kind for kind in KINDS if kind not in _EXACT]
        for dtype, kind, case in _unlucky_cases(plan, callers[FLOAT32], kinds):
            more = _faults_at(callers[dtype], kind, case) if case else ()
            found += [(bits_of(dtype), each) for each in more]
    warnings = (
        f"{declaration.name}: in float{bits}, {_subject(fault.label)} is wrong "
        f"for {_ROWS[fault.kind]}. See `opgen check`."
        for bits, fault in found
        if fault.kind in _ROWS and fault.is_gross
    )
    names = [name_of(bits, fault.kind) for bits, fault in found]
    # The generated tests leave out only the kinds whose usual rows fail.
    names = [name if name in names[:usual] else rarely(name) for name in names]
    return Inexact(tuple(dict.fromkeys(names)), next(warnings, ""))


def rarely(name: str) -> str:
    return f"unluckiest {name}"


def _subject(label: str) -> str:
    return label.replace(" by ", " of ") if " " in label else f"the output {label}"


def hard_rows(trial: Trial) -> None:
    """Reductions and recurrences at zero, constant, offset, large, tiny and huge rows."""
    kinds = [kind for kind in KINDS if name_of(trial.bits, kind) not in trial.inexact]
    if trial.caller.backend == "cupy" and trial.dtype.itemsize != 4:
        # A device runs only float32 in a wider type.
        kinds = [kind for kind in kinds if kind in _EXACT]
    # An op may have no such rows in its domain.
    trial.judged += 1
    if fault := next(faults(trial.plan, trial.caller, kinds), None):
        raise AssertionError(
            f"{trial.where}: {fault.label} is wrong at {fault.kind} rows\n  point: {fault.point}\n"
            f"  error: {fault.error:.3g} ULP, where {LIMIT[trial.bits]} are allowed"
        )
