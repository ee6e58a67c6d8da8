"""The examples in an op's spec."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opgen.testing.calls import invoke, unpacked
from opgen.testing.dtypes import FLOAT32, distance, ulp
from opgen.testing.judge import describe
from opgen.testing.trial import Trial

_RELATIVE_ERROR, _ULPS = 1e-6, 4


def examples(trial: Trial) -> None:
    declaration = trial.plan.declaration
    params = {param.name for param in declaration.params}
    for example in declaration.examples:
        given, caller = example.arguments, trial.caller
        arrays = {name: np.array(value) for name, value in given.items() if name not in params}
        # Rounded to a half type, the arguments would be another example.
        if trial.dtype.itemsize == 2 and not all(
            np.array_equal(caller.receive(caller.send(array)).astype(float), array, equal_nan=True)
            for array in arrays.values()
        ):
            caller = replace(caller, dtype=FLOAT32)
        arguments = {**given, **{name: caller.send(array) for name, array in arrays.items()}}
        with caller.configured():
            found = unpacked(invoke(caller.op, caller.op, arguments))
        for output, result in zip(declaration.outputs, map(caller.receive, found), strict=True):
            if output.name not in example.expected:
                continue
            actual, expected = result.astype(float), np.array(example.expected[output.name], float)
            right = actual.shape == expected.shape
            if right:
                size = np.where(np.isfinite(expected), abs(expected), 0)
                allowed = np.maximum(_RELATIVE_ERROR * size, _ULPS * ulp(size, result.dtype))
                close = distance(actual, expected, 0 * size, result.dtype) <= allowed
                right = bool((close | (np.isnan(actual) & np.isnan(expected))).all())
            trial.require(
                right,
                f"{output.name} differs from the spec's example\n"
                f"  point:    {describe(example.arguments)}\n"
                f"  expected: {expected.tolist()!r}\n"
                f"  actual:   {actual.tolist()!r}",
            )
