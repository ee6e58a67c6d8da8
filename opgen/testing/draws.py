"""Random ops: a returned draw replays the call, and has the distribution declared."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opgen.spec.declaration import Draw
from opgen.testing.calls import Caller, invoke, unpacked
from opgen.testing.cases import Case
from opgen.testing.dtypes import compute_type, float_info, ulp
from opgen.testing.frames import Array
from opgen.testing.labels import flattened, labelled, name_of, nested
from opgen.testing.trial import Trial

SEED = 7
# In standard deviations, and its like for the Kolmogorov statistic: under one chance in a million.
_SIGMAS, _KOLMOGOROV = 5.5, 2.8
_CUMULATIVE: Mapping[str, Callable[[Array], Array]] = {
    "normal": lambda x: np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "uniform": lambda x: np.clip(x, 0, 1),
    "gumbel": lambda x: np.exp(-np.exp(-x)),
}


def draws(trial: Trial) -> None:
    """Random draws: their replay, their distribution, and their use in the gradient."""
    for case in trial.cases("random"):
        caller, names = trial.caller, [draw.name for draw in case.setting.draws]
        outputs, drawn = _call(caller, case, names, rng=SEED)
        for label, keywords in [("its draws", _sent(caller, drawn)), ("its seed", {"rng": SEED})]:
            again, _ = _call(caller, case, [], **keywords)
            same = all(a.tobytes() == b.tobytes() for a, b in zip(outputs, again, strict=True))
            trial.require(same, f"a call with rng={SEED} is not replayed exactly by {label}")
        if case.setting.moving:
            _check_gradient(trial, case, drawn)
        if trial.is_dry:
            continue
        _, reference = _call(replace(caller, backend="numpy"), case, names, rng=SEED)
        _, others = _call(caller, case, names, rng=SEED + 1)
        for label in drawn:
            mine, theirs = drawn[label].astype(float), reference[label].astype(float)
            trial.require(_agree(trial, mine, theirs), f"{label} differs from the NumPy back end's")
            _check_distribution(
                trial, case, case.setting.draws[names.index(name_of(label))], mine.ravel()
            )
            _check_independent(trial, f"neighbours in {label}", mine.flat[1:], mine.flat[:-1])
            _check_independent(trial, f"two seeds' {label}", mine, others[label])
        for a, b in itertools.combinations(drawn, 2):
            _check_independent(trial, f"{a} and {b}", drawn[a], drawn[b])


def _sent(caller: Caller, drawn: Mapping[str, Array]) -> dict[str, Any]:
    return nested(
        {n: caller.send(a if a.dtype == bool else a.astype(float)) for n, a in drawn.items()}
    )


def _arguments(caller: Caller, case: Case) -> dict[str, Any]:
    drawn = {draw.name for draw in case.setting.draws}
    return {name: value for name, value in caller.arguments(case).items() if name not in drawn}


def _call(
    caller: Caller, case: Case, returned: list[str], **keywords: Any
) -> tuple[list[Array], dict[str, Array]]:
    flags = {f"return_{name}": True for name in returned}
    with caller.configured(case):
        found = unpacked(invoke(caller.op, caller.op, _arguments(caller, case) | flags | keywords))
    count = len(case.setting.declaration.outputs)
    drawn = {label: caller.receive(a) for label, a in labelled(returned, found[count:]).items()}
    return list(map(caller.receive, flattened(found[:count]))), drawn


def _agree(trial: Trial, a: Array, b: Array) -> bool:
    """Equal but for rounding. Other draws would differ in the first digit."""
    typical = np.median(abs(b[np.isfinite(b)])) if np.isfinite(b).any() else 0
    eps = math.sqrt(float_info(compute_type(trial.dtype)).eps) + float_info(trial.dtype).eps
    return a.shape == b.shape and np.allclose(a, b, eps, eps * typical, equal_nan=True)


def _check_gradient(trial: Trial, case: Case, drawn: Mapping[str, Array]) -> None:
    caller, found = trial.caller, []
    for keywords in ({"rng": SEED}, _sent(caller, drawn)):
        with caller.configured(case):
            outputs, pullback = invoke(
                caller.op, caller.op.vjp, _arguments(caller, case) | keywords
            )
            gradients = pullback(outputs)
        found.append([caller.receive(g).astype(float) for g in flattened(gradients)])
    same = all(_agree(trial, a, b) for a, b in zip(*found, strict=True))
    trial.require(same, f"with rng={SEED}, the gradient does not use the draws that the value did")


def _check_distribution(trial: Trial, case: Case, draw: Draw, sample: Array) -> None:
    p, shift, scale = case.setting.distribution(draw)
    count, margin = len(sample), 2 * ulp(sample, trial.dtype)
    if scale == 0 or draw.distribution == "bernoulli":
        ones = abs(sample - (shift + scale)) <= margin
        possible = ones | (abs(sample - shift) <= margin)
        trial.require(possible.all(), f"{draw.name} takes the value {sample[possible.argmin()]!r}")
        spread = _SIGMAS * (math.sqrt(p * (1 - p) / count) + (0 < p < 1) / count)
        trial.require(
            scale == 0 or abs(ones.mean() - p) <= spread,
            f"{draw.name} is {draw.text}, with p={p!r}, but {ones.mean():.4f} of it is drawn",
        )
        return
    standard, blur = np.sort((sample - shift) / scale), margin.max() / abs(scale)
    below, above = (_CUMULATIVE[draw.distribution](standard + side * blur) for side in (-1, 1))
    ranks = np.arange(count) / count
    gap = max((below - ranks).max(), (ranks + 1 / count - above).max())
    trial.require(
        gap <= _KOLMOGOROV / math.sqrt(count),
        f"{draw.name} is not {draw.text}: the Kolmogorov distance of {count} draws is {gap:.4f}",
    )


def _check_independent(trial: Trial, what: str, first: Array, second: Array) -> None:
    a, b = (x.astype(float).ravel()[: min(first.size, second.size)] for x in (first, second))
    a, b = a - a.mean(), b - b.mean()
    # Draws that are nearly constant have too few events for a correlation to be near normal.
    if min(np.count_nonzero(x * side > 0) for x in (a, b) for side in (1, -1)) > len(a) / 20:
        correlation = a @ b / math.sqrt(a @ a) / math.sqrt(b @ b)
        trial.require(
            abs(correlation) <= _SIGMAS / math.sqrt(len(a)),
            f"{what} have a correlation of {correlation:.4f}",
        )
