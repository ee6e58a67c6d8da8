"""The examples in an op's spec."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opgen.spec.declaration import Declaration
from opgen.testing.calls import invoke, unpacked
from opgen.testing.dtypes import FLOAT32, distance, ulp
from opgen.testing.frames import Array
from opgen.testing.judge import describe
from opgen.testing.labels import labelled, nested
from opgen.testing.trial import Trial

_RELATIVE_ERROR, _ULPS = 1e-6, 4


def arrays_of(declaration: Declaration, values: Mapping[str, Any]) -> dict[str, Array]:
    """From an example's nested lists, of which the outer ones may be lists of arrays."""
    scan, params = declaration.scan, {param.name for param in declaration.params}
    lists = {x.name for x in declaration.inputs if x.count}
    states = {f"{state}{end}" for state, _ in (scan.carry if scan else ()) for end in "xy"}

    def arrays(value: Any, depth: int) -> Any:
        return [arrays(item, depth - 1) for item in value] if depth else np.array(value)

    found = {
        name: arrays(value, (name in lists) + bool(scan and scan.layers and name not in states))
        for name, value in values.items()
        if name not in params and value is not None
    }
    return labelled(found, found.values())


def examples(trial: Trial) -> None:
    declaration = trial.plan.declaration
    for example in declaration.examples:
        given, caller = example.arguments, trial.caller
        arrays = arrays_of(declaration, given)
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
        for label, expected in arrays_of(declaration, example.expected).items():
            result = caller.receive(results[label])
            result = result.astype(float) if result.dtype.kind in "ib" else result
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
