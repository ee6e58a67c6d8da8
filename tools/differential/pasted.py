"""Draws NumPy formulas, and checks that each gives what NumPy gives, or is refused.

python -m tools.differential.pasted FIRST_SEED COUNT
"""

from __future__ import annotations

import collections
import random
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.special

import opgen
from opgen.compiler import compile_op
from opgen.runtime.extra import run_module
from opgen.spec import load_text
from opgen.stabilize import Stabilizer

Verdict = Literal["agrees", "spec error", "call error", "misread", "crash"]
Arrays = Mapping[str, Any]

_CALLS = 6
_ITEMS = (":", ":", "1:", ":-1", "::-1", "::2", "0", "-1", "None")
_FORMS = (
    *("{0}.{fold}({axis})", "{0}.{fold}({axis}, keepdims=True)") * 3,
    *("({0} * {1})", "({0} - {1})") * 4,
    *("{0}[{items}]",) * 6,
    *("{0}.sum()", "{0}.sum(({axis}, {other}))", "np.sin({0})", "({0} * {1} / {1}.shape[{axis}])"),
    *("np.where({0} > 0, {1}, 1)", "scipy.special.softmax({0}, {axis})"),
    *("np.cumsum({0}, {axis})", "np.cumprod({0}, {axis})", "np.argmax({0}, {axis})"),
    *("scipy.special.logsumexp({0}, {axis})", "np.roll({0}, 1, {axis})", "np.flip({0}, {axis})"),
    *("np.concatenate(({0}, {1}), {axis})", "np.stack(({0}, {1}), {axis})"),
    *("np.split({0}, (1,), {axis})[1]", "np.swapaxes({0}, {axis}, {other})", "{0}.mT", "{0}.T"),
    *("({0} @ {1})", "({0} @ {1})", "np.einsum('{equation}', {0}, {1})"),
    "np.take_along_axis({0}, np.argmax({1}, {axis}, keepdims=True), {axis})",
)
_EQUATIONS = ("ij,kj->ik", "ij,jk->ki", "...i,...i->...", "...ij,...j->...i", "i...,i...->...")


class Outcome(NamedTuple):
    verdict: Verdict
    spec: str
    detail: str = ""


def _formula(rng: random.Random, depth: int) -> str:
    if depth == 0:
        return rng.choice("aabbc")
    items = rng.choices(_ITEMS, k=rng.choice([1, 1, 2]))
    axis, other = rng.sample([0, 0, 1, 1, 2, -1, -1, -1, -2, -2, -3], 2)
    operands = [_formula(rng, depth - 1), _formula(rng, rng.randrange(depth))]
    form = rng.choice(_FORMS)
    return form.format(
        *(rng.sample(operands, 2) if "{1}" in form else operands),
        fold=rng.choice(["sum", "mean", "max"]),
        axis=axis,
        other=other,
        items=", ".join(["..."] * rng.randrange(2) + items),
        equation=rng.choice(_EQUATIONS),
    )


def _arrays(rng: random.Random, names: list[str]) -> Arrays:
    """Equal lengths hide a wrong axis from every check of shapes, so they are the most frequent."""
    lengths = rng.choice([[3], [3], [2], [2, 3, 4]])
    shape, arrays = rng.choices(lengths, k=rng.choice([1, 2, 2, 3, 3, 4])), {}
    is_alike, values = rng.random() < 0.5, np.random.default_rng(rng.randrange(2**32))
    for name in names:
        own = [1 if rng.random() < 0.1 else n for n in shape[rng.randrange(len(shape)) :]]
        arrays[name] = values.normal(size=shape if is_alike else own)
    return arrays


def _calls(rng: random.Random, text: str, names: list[str]) -> Iterator[tuple[Arrays, Any]]:
    """Those that NumPy accepts, each with its result, unless rounding decides that."""
    for _ in range(_CALLS):
        arrays = _arrays(rng, names)
        nearby = ({name: x * (1 + n * 1e-13) for name, x in arrays.items()} for n in range(4))
        try:
            with warnings.catch_warnings(action="ignore"):
                result, *others = (eval(text, {"np": np, "scipy": scipy}, x) for x in nearby)
        except (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError):
            continue
        if np.size(result) and all(_is_alike(result, other) for other in others):
            yield arrays, result


def _is_alike(found: Any, expected: Any) -> bool:
    """An output's axes of length 1 follow rules of their own."""
    found, expected = np.squeeze(found), np.squeeze(expected)
    return found.shape == expected.shape and np.allclose(found, expected, 1e-9, 1e-9)


def _judged(spec: str, calls: list[tuple[Arrays, Any]]) -> Outcome:
    try:
        source = compile_op(load_text(spec)[0], Stabilizer(), lazy=True).source
    except opgen.SpecError as error:
        return Outcome("spec error", spec, str(error))
    op, outcome = run_module("f", source), Outcome("call error", spec)
    for arrays, expected in calls:
        shapes = str({name: array.shape for name, array in arrays.items()})
        try:
            with opgen.config(backend="numpy"):
                found = op(**arrays)
        except ValueError as error:
            if not str(error).startswith("f: "):
                return Outcome("crash", spec, f"{shapes}: {error!r}")
            continue
        if not _is_alike(found, expected):
            return Outcome("misread", spec, f"{shapes}: {found.shape}, not {np.shape(expected)}")
        outcome = Outcome("agrees", spec)
    return outcome


def trial(seed: int) -> Outcome:
    rng = random.Random(seed)
    while True:
        text = _formula(rng, rng.choice([2, 2, 3, 3, 4]))
        names = sorted(set(re.findall(r"\b[abc]\b", text)))
        if calls := list(_calls(rng, text, names)):
            break
    kind = rng.choice(["float"] * 7 + ["float[...]"])
    inputs = ", ".join(f'{name}: "{kind}"' for name in names)
    spec = f'f: {{inputs: {{{inputs}}}, stabilize: false, outputs: {{y: "{text}"}}}}'
    try:
        return _judged(spec, calls)
    except Exception as error:
        return Outcome("crash", spec, repr(error))


def main(first: int, count: int) -> int:
    tally = collections.Counter[Verdict]()
    for seed in range(first, first + count):
        outcome = trial(seed)
        tally[outcome.verdict] += 1
        if outcome.verdict in ("misread", "crash"):
            print(seed, *outcome, flush=True)
    print(dict(tally))
    return int(tally["misread"] + tally["crash"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
