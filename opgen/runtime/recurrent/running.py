"""The running sums and maxima of `opgen.runtime.running`, as a time loop in C."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from opgen.runtime.arguments import DType
from opgen.runtime.cuda.headers import template
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent import native
from opgen.runtime.steps import Target


def prepared(
    how: str, has_levels: bool, shape: Shape, axis: int, dtype: DType, target: Target
) -> Callable[..., Any]:
    """A function of the terms and perhaps their levels, all of one shape and dtype."""
    kind = "MAXIMA" if how == "cummax" else "WEIGHED_SUMS" if has_levels else "SUMS"
    entry = native.kernels(f"#define KIND {kind}\n{template('scan/running.h')}", dtype).og_running
    sizes = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]

    def run(*operands: Any) -> Any:
        dense = [a if a.flags.c_contiguous and a.flags.aligned else a.copy() for a in operands]
        result = native.launcher(target).empty(shape, dtype)
        addresses = map(native.address, (dense[0], dense[-1], result))
        native.run(entry, target, [*sizes, how == "suffix_sum", *addresses])
        return result

    return run
