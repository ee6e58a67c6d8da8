"""Searches arrays for those that an op gets most wrong, without the oracle's cost.

A result may cancel only where its entries lie in a certain order, which one random array misses.
The op's own float64 shows where its float32 does.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opgen.testing.calls import Caller
from opgen.testing.cases import Case
from opgen.testing.dtypes import FLOAT32, FLOAT64, float_info, ulp
from opgen.testing.frames import Array


def disagreement(caller: Caller, case: Case, values: Mapping[str, Array]) -> float:
    """Between float32 and float64, with these values for the moving inputs of `case`. It is in ULP
    of an array's largest entry, for the worst output or gradient."""
    entries = np.concatenate([values[name].ravel() for name in case.setting.moving])
    arrays = {name: entries[places] for name, places in case.by_input.items()}
    case = replace(case, arrays={**case.arrays, **arrays})
    try:
        narrow, wide = (sum(replace(caller, dtype=d).vjp(case), []) for d in (FLOAT32, FLOAT64))
    except ValueError:  # The op may refuse these entries, or compute a bad index from them.
        return 0.0
    return max(_gap(a.array, b.array) for a, b in zip(narrow, wide, strict=True))


def _gap(narrow: Array, wide: Array) -> float:
    largest, info = abs(wide).max(initial=0), float_info(FLOAT32)
    if not info.tiny < largest < info.max:
        return 0.0
    gap = abs(narrow - wide).max()
    return math.inf if np.isnan(gap) else float(gap / ulp(largest, FLOAT32))
