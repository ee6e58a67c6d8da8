"""Runs a job with `cupy.fuse`: a kernel for the written formula, and one for its gradients."""

from __future__ import annotations

from typing import Any

import cupy
from cupyx.scipy import special

from opgen.bench.job import Formula, Job, Prepared, Unsupported, compose
from opgen.runtime.nests import mapped

_SPECIAL = {
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfcx", "erfinv", "gamma")},
    **{f"a{name}": getattr(cupy, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "lgamma": special.gammaln,
    "sigmoid": special.expit,
    "sigmoid_slope": lambda x: special.expit(x) * special.expit(-x),
    "log1pexp": lambda x: cupy.logaddexp(x, 0),
}


def fused(formula: Formula | str) -> Any:
    function = compose(formula, cupy, _SPECIAL)
    return cupy.fuse(kernel_name="formula")(lambda *arrays: tuple(function(*arrays)))


def prepare(job: Job) -> Prepared:
    if job.case.order == 2:
        raise Unsupported("it does not differentiate")
    stored, seeds = mapped(cupy.asarray, [job.stored_inputs(), job.seeds()])
    inputs, forward = job.viewed(stored), fused(job.formula)
    backward = fused(job.gradients) if job.case.order else None

    def step() -> Any:
        return (forward(*inputs), backward(*inputs, *seeds)) if backward else forward(*inputs)

    return Prepared(step, "formula", cupy.asnumpy, cupy.cuda.runtime.deviceSynchronize)
