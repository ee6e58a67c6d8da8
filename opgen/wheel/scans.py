"""Calls a scan as most programs do, so that its time loops get compiled."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any
from unittest import SkipTest

import numpy as np

import opgen
from opgen.runtime.recurrent.record import Scan
from opgen.spec import load_text
from opgen.spec.declaration import TRAIN
from opgen.testing.scans_cases import Case, mapped


def call_typically(op: Any) -> None:
    """Each variant, for values and for all gradients. A call that this misses runs step by step."""
    scan: Scan = op.record.scan
    declaration = next(each for each in load_text(op.record.spec) if each.name == op.record.name)
    for index in range(len(declaration.variants)):
        try:
            case = Case(declaration, op.record, index)
        except SkipTest:
            continue
        inputs = next(case.candidates())
        changes = (0,) if scan.layers else (0, -1, 1)
        for dtype, change in itertools.product((np.float32, np.float64), changes):
            # Not every cell takes another number of axes.
            refusals = (ValueError, IndexError) if change else ()
            train = case.variant.when.get(TRAIN, True)
            with contextlib.suppress(*refusals), opgen.config(train=train):
                given = {n: _like(n, value, scan, dtype, change) for n, value in inputs.items()}
                op(**given, **case.params)
                op.vjp(**given, **case.params)


def _like(name: str, value: Any, scan: Scan, dtype: Any, change: int) -> Any:
    """`value` in `dtype`, with its batch axis dropped if `change` is -1, and split if it is 1."""
    is_timed = name in scan.over

    def changed(array: Any) -> Any:
        if change and array.ndim - is_timed > 1:
            batch = int(is_timed and scan.axis == 0)
            array = array.take(0, batch) if change < 0 else np.stack([array] * 2, batch)
            if is_timed and scan.axis > 0:
                array = np.moveaxis(array, scan.axis + change, scan.axis)
        return array.astype(dtype) if array.dtype.kind == "f" else array

    return mapped(changed, value)
