"""What must hold of an op's values and derivatives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from opgen.testing.calls import Caller, gapped, shifted, transposed
from opgen.testing.cases import Case, index_inputs
from opgen.testing.dtypes import FLOAT64, ulp
from opgen.testing.frames import Array
from opgen.testing.judge import RUNNING_ERRORS, Result, describe
from opgen.testing.labels import name_of
from opgen.testing.oracle import Quantity
from opgen.testing.trial import Trial

# Small enough that a step crosses no kink which a float32 point lies clear of.
_RELATIVE_STEP = 2.0**-27


def values(trial: Trial) -> None:
    """Every variant's outputs, at seeded points of its domain."""
    for case in trial.cases("ordinary") + trial.cases("long"):
        for each in (case, *trial.plan.aliases(case)):
            trial.expect(each, "value", trial.caller.value(each))
    trial.require_every_variant()


def gradients(trial: Trial) -> None:
    """`vjp`, against the numerical derivative or the declared `backward`."""
    for case in _differentiable(trial.cases("ordinary") + trial.cases("long")):
        _reverse(trial, trial.caller, case)


def second_derivatives(trial: Trial) -> None:
    for case in _differentiable(trial.cases("ordinary")):
        _second(trial, trial.caller, case)


def forward_mode(trial: Trial) -> None:
    """`jvp`, against the numerical derivative and against `vjp`."""
    for case in _differentiable(trial.cases("ordinary")):
        _forward(trial, trial.caller, case)
    for case in _differentiable(trial.cases("plain")):
        if changes := _forward(trial, trial.caller, case):
            slopes = trial.caller.vjp(case)[1]
            forward, slack = _product(trial, case, "jvp", changes, case.cotangents)
            reverse, more = _product(trial, case, "vjp", slopes, list(case.tangents.values()))
            trial.require(
                abs(forward - reverse) <= slack + more,
                f"forward mode gives {forward!r} and reverse mode {reverse!r}\n{_point(case)}",
            )


def finite_differences(trial: Trial) -> None:
    """`vjp`, against differences of the op's own float64 values."""
    precise = replace(trial.caller, dtype=FLOAT64)
    for case in _differentiable(trial.cases("plain")):
        if not case.setting.variant.has_true_gradient or not case.problems[0].trace(64).is_smooth:
            # Differences do not show the gradient there, so the oracle must.
            _reverse(trial, trial.caller, case)
            continue
        steps = {n: _RELATIVE_STEP * t * case.arrays[n] for n, t in case.tangents.items()}
        totals, noise = {}, 0.0
        for count in (-2, -1, 1, 2):
            moved = {name: case.arrays[name] + count * step for name, step in steps.items()}
            found = precise.value(replace(case, arrays={**case.arrays, **moved}))
            totals[count], noise = _product(trial, case, "value", found, case.cotangents, bits=64)
        near, far = (totals[1] - totals[-1]) / 2, (totals[2] - totals[-2]) / 4
        slopes = trial.caller.vjp(case)[1]
        actual, slack = _product(trial, case, "vjp", slopes, list(steps.values()))
        trial.require(
            abs(actual - near) <= slack + noise + 2 * abs(far - near),
            f"the gradient disagrees with finite differences\n{_point(case)}\n"
            f"  expected: {near / _RELATIVE_STEP!r}\n  actual:   {actual / _RELATIVE_STEP!r}",
        )


def kinks(trial: Trial) -> None:
    """On and around each kink, tie, edge of the domain and removable singularity."""
    for case in trial.cases("kinks") or trial.cases("plain"):
        _everything(trial, trial.caller, case)


def gradient_subsets(trial: Trial) -> None:
    for case in trial.cases("plain"):
        moving = tuple(dict.fromkeys(map(name_of, case.setting.moving)))
        subsets = [(name,) for name in moving] + ([moving[1:]] if len(moving) > 2 else [])
        for wrt in subsets if len(moving) > 1 else ():
            _reverse(trial, trial.caller, case, wrt)


def shapes(trial: Trial) -> None:
    """Broadcasting, strides, 0-d and empty arrays, and `out=`."""
    for case in trial.cases("block"):
        for layout in (trial.caller.layout, gapped, transposed, shifted):
            caller = replace(trial.caller, layout=layout, where=f"{trial.where}, {layout.__name__}")
            trial.expect(case, "value", caller.value(case, out=True))
            if case.setting.moving:
                _reverse(trial, caller, case, out=True)
            if layout is gapped:
                _everything(trial, caller, case)
    for case in trial.cases("shapes"):
        _everything(trial, trial.caller, case)
    for case in trial.cases("empty"):
        if has_empty_extreme(case):
            _refuses(trial, case, ValueError, "the max or min of an empty row")
        else:
            _everything(trial, trial.caller, case)


def axes(trial: Trial) -> None:
    """Other axes, several at once, `keepdims`, long rows, and indices out of range."""
    for case in trial.cases("axes"):
        _everything(trial, trial.caller, case)
    for case in trial.cases("plain"):
        _bad_index(trial, case)


def _differentiable(cases: Iterable[Case]) -> list[Case]:
    return [case for case in cases if case.setting.moving]


def _everything(trial: Trial, caller: Caller, case: Case) -> None:
    trial.expect(case, "value", caller.value(case))
    if case.setting.moving:
        _reverse(trial, caller, case)
        _forward(trial, caller, case)
        _second(trial, caller, case)


def _reverse(
    trial: Trial, caller: Caller, case: Case, wrt: tuple[str, ...] | None = None, out: bool = False
) -> None:
    outputs, slopes = caller.vjp(case, wrt, out=out)
    trial.expect(case, "value", outputs)
    trial.expect(case, "vjp", slopes)


def _forward(trial: Trial, caller: Caller, case: Case) -> list[Result]:
    try:
        outputs, changes = caller.jvp(case)
    except TypeError as error:
        if "not linear" not in str(error) or not any(n.op == "custom" for n in case.setting.nodes):
            raise
        trial.judged += 1  # Refusing is right, where a declared gradient is not linear.
        return []
    trial.expect(case, "value", outputs)
    trial.expect(case, "jvp", changes)
    return changes


def _second(trial: Trial, caller: Caller, case: Case) -> None:
    found, setting = caller.hvp(case), case.setting
    is_cut_up = setting.declaration.leaves_frame and not setting.variant.has_true_gradient
    if is_cut_up and not _forward(trial, caller, case):
        # A `backward` that is not linear meets the second cotangent in parts, one from each
        # region. No formula says what those are, so only the results' shapes and dtypes count.
        return
    trial.expect(case, "hvp", found)


def _product(
    trial: Trial,
    case: Case,
    quantity: Quantity,
    results: Sequence[Result],
    weights: Sequence[Array],
    bits: int | None = None,
) -> tuple[float, float]:
    """A weighted sum of results, and how far rounding may have moved it."""
    if trial.is_dry:
        return 0, 0
    bounds = case.problems[0].trace(trial.bits).running_error(quantity, bits or trial.bits)
    terms: list[float] = []
    slack = 0.0
    for (_, array, places), weight in zip(results, weights, strict=True):
        used = weight != 0
        found = array.astype(np.float64)[used]
        if array.itemsize == 2 and np.isinf(found).any():
            return 0, math.inf  # Whether it should overflow is for the oracle to say.
        terms += (found * weight[used]).tolist()
        errors = RUNNING_ERRORS * bounds[places][used] + ulp(found, array.dtype)
        slack += float((errors * abs(weight[used])).sum())
    return math.fsum(terms) if np.isfinite(terms).all() else math.nan, slack


def _point(case: Case) -> str:
    return f"  point:    {describe({**case.problems[0].values, **case.setting.params})}"


def has_empty_extreme(case: Case) -> bool:
    frame = case.problems[0].frame
    extremes = (node for node in case.setting.reductions if node.op in ("max", "min"))
    return any(frame.shape[axis] == 0 for node in extremes for axis in frame.resolve(node.attr))


def _refuses(trial: Trial, case: Case, error: type[Exception], what: str) -> None:
    try:
        trial.caller.value(case)
    except error:
        trial.judged += 1
    else:
        trial.require(False, f"{what} raised no {error.__name__}")


def _bad_index(trial: Trial, case: Case) -> None:
    """An index far out of range is refused, or on a device gives NaN, wherever it is used."""
    (problem,) = case.problems
    for name in index_inputs(case.setting, checked=True).keys() & case.arrays.keys():
        far = 10**9
        bad = replace(problem, values={**problem.values, name: 0 * problem.values[name] + far})
        if problem.trace(trial.bits).singular or not bad.trace(trial.bits).singular:
            continue
        arrays = {**case.arrays, name: np.full_like(case.arrays[name], far)}
        try:
            results = trial.caller.value(replace(case, arrays=arrays))
        except (IndexError, ValueError):
            trial.judged += 1
        else:
            spoilt = any(np.isnan(result.array.astype(np.float64)).any() for result in results)
            trial.require(spoilt, f"{name}={far} is out of range, but gave no error and no NaN")
