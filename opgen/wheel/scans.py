"""Calls a scan as most programs do, so that its time loops get compiled."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np

import opgen
from opgen.compiler import declaration_of
from opgen.spec.declaration import Scan
from opgen.testing.dtypes import FLOAT32
from opgen.testing.labels import nested
from opgen.testing.step_plan import plan_for


def call_typically(op: Any) -> None:
    """Each variant, for values and for all gradients. A call that this misses runs step by step."""
    declaration = declaration_of(op.record)
    plan, scan = plan_for(declaration, op, full=False), declaration.scan
    assert scan is not None
    cases = [each for case in plan.cases("plain", FLOAT32) for each in (case, *plan.aliases(case))]
    changes = (0,) if scan.layers or scan.cell.leaves_frame else (0, -1, 1)
    for case, dtype, change in itertools.product(cases, (np.float32, np.float64), changes):
        # Not every cell takes another number of axes.
        refusals = (ValueError, IndexError) if change else ()
        with contextlib.suppress(*refusals), opgen.config(train=case.setting.train):
            arrays = nested({n: _like(n, a, scan, dtype, change) for n, a in case.arrays.items()})
            given = {x.name: arrays.get(x.name) for x in declaration.inputs} | {
                **case.setting.params
            }
            op(**given)
            results, pullback = op.vjp(**given)
            pullback(results)


def _like(name: str, array: Any, scan: Scan, dtype: Any, change: int) -> Any:
    """`array` in `dtype`, with its batch axis dropped if `change` is -1, and split if it is 1."""
    is_timed = name in scan.over
    if change and array.ndim - is_timed > 1:
        batch = int(is_timed and scan.axis == 0)
        array = array.take(0, batch) if change < 0 else np.stack([array] * 2, batch)
        if is_timed and scan.axis > 0:
            array = np.moveaxis(array, scan.axis + change, scan.axis)
    return array.astype(dtype) if array.dtype.kind == "f" else array
