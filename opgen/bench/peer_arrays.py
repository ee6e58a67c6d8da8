"""A job's arrays in the layout that suits the peers best."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgen.bench.job import Job


def inputs_and_seeds(job: Job) -> tuple[list[Any], list[Any]]:
    """Time is the first axis, and a layer has one matrix on its input and one on its state."""
    inputs, seeds = job.stored_inputs(), job.seeds()
    if job.layered:
        *states, ws, bs, xs = inputs
        merged = [[list(layer.reshape(2, -1, *w.shape[3:])) for layer in w] for w in (ws, bs)]
        return [*states, *merged, xs], seeds
    if loop := job.loop:
        inputs, seeds = (
            [np.ascontiguousarray(_moved(x, loop.axis, 0)) for x in arrays]
            for arrays in (inputs, seeds)
        )
    return inputs, seeds


def restored(job: Job, result: Any) -> Any:
    """A peer's result, with its entries in opgen's order."""
    return _moved(result, 0, job.loop.axis) if job.loop else result


def _moved(array: Any, source: int, destination: int) -> Any:
    """The benchmark's plain scans have three axes, and their other arrays fewer."""
    return np.moveaxis(array, source, destination) if array.ndim == 3 else array
