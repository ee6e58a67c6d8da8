"""The examples in an op's spec."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opgen.spec.declaration import Declaration
from opgen.testing.calls import invoke, unpacked
from opgen.testing.dtypes import FLOAT32, distance, ulp
from opgen.testing.judge import describe
from opgen.testing.labels import labelled, nested
from opgen.testing.trial import Trial

_RELATIVE_ERROR, _ULPS = 1e-6, 4


def _arrays(declaration: Declaration, name: str, value: Any, depth: int | None = None) -> Any:
    """An example's nested lists, of which the outer ones may be lists of arrays."""
    if depth is None:
        scan = declaration.scan
        depth = any(x.name == name and x.count for x in declaration.inputs)
        if scan and scan.layers:
            depth += not any(name in (f"{state}x", f"{state}y") for state, _ in scan.carry)
    if depth and value is not None:
        return [_arrays(declaration, name, item, depth - 1) for item in value]
    return None if value is None else np.array(value)


def examples(trial: Trial) -> None:
    declaration = trial.plan.declaration
    params = {param.name for param in declaration.params}
    for example in declaration.examples:
        given, caller = example.arguments, trial.caller
        inputs = {
            n: _arrays(declaration, n, value) for n, value in given.items() if n not in params
        }
        arrays = labelled(inputs, inputs.values())
        # Rounded to a half type, the arguments would be another example.
        if trial.dtype.itemsize == 2 and not all(
            np.array_equal(caller.receive(caller.send(array)).astype(float), array, equal_nan=True)
            for array in arrays.values()
        ):
            caller = replace(caller, dtype=FLOAT32)
        arguments = {**given, **nested({n: caller.send(array) for n, array in arrays.items()})}
        with caller.configured():
            found = unpacked(invoke(caller.op, caller.op, arguments))
        results = labelled((output.name for output in declaration.outputs), found)
        known = [_arrays(declaration, name, value) for name, value in example.expected.items()]
        for label, expected in labelled(example.expected, known).items():
            result = caller.receive(results[label])
            actual, expected = result.astype(float), expected.astype(float)
            right = actual.shape == expected.shape
            if right:
                size = np.where(np.isfinite(expected), abs(expected), 0)
                allowed = np.maximum(_RELATIVE_ERROR * size, _ULPS * ulp(size, result.dtype))
                close = distance(actual, expected, 0 * size, result.dtype) <= allowed
                right = bool((close | (np.isnan(actual) & np.isnan(expected))).all())
            trial.require(
                right,
                f"{label} differs from the spec's example\n"
                f"  point:    {describe(example.arguments)}\n"
                f"  expected: {expected.tolist()!r}\n"
                f"  actual:   {actual.tolist()!r}",
            )
