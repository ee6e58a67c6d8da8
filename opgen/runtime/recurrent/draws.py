"""Random arrays for all time steps at once, from the back end's own generator."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from opgen.runtime import record
from opgen.runtime.core import Core
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.streams import Stream


@functools.cache
def _drawer(kind: str) -> Core:
    """An op that is only ever asked for its draw, which has the shape of its input."""
    nothing = record.Program(dict, (), {})
    further = record.Further(None, nothing)
    variant = record.Variant(({},), nothing, nothing, lambda: further, draws=("draw",))
    draw = record.Draw("draw", "normal", kind, lambda: (1, 0, 1))
    signature = record.Signature((record.Input("like"),), (), (), (draw,))
    return Core(record.Record("draw", signature, (variant,), str))


def drawn(stream: Stream, kind: str, shape: Shape, dtype: Any, machine: Machine) -> Any:
    """Entry i, in C order, depends on `stream` and i alone. It is rounded to `dtype`."""
    like = machine.xp.broadcast_to(machine.xp.zeros((), dtype), shape)
    call, _ = _drawer(kind).bind((like,), (), rng=0, draws=(None,))
    values = call.materialized("draw", stream)
    return np.asarray(values) if isinstance(values, np.generic) else values
