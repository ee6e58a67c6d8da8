"""Changes the inputs that a spec lists under `updates`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opgen.runtime.call import Call


def apply_updates(call: Call, given: Sequence[Any], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """Write into the caller's arrays, and return `arrays` with copies of what they held.

    The call and its derivatives read those copies, so later updates do not reach them.
    """
    program = call.variant.update
    assert program is not None
    named = dict(zip(call.names, arrays, strict=True))
    targets = {}
    for output in program.outputs:
        name = str(program.like[output])
        target = targets[name] = given[call.names.index(name)]
        label = f"{call.op}: {name} is updated in place, so it"
        if not isinstance(target, call.xp.ndarray):
            kind = type(target).__name__
            raise TypeError(f"{label} must be a {call.xp.__name__} array, not {kind}")
        if not getattr(target.flags, "writeable", True):
            raise ValueError(f"{label} cannot be read-only")
        if call.frame.places[name].aligned != call.frame.without(program.over.get(output, ())):
            raise ValueError(f"{label} cannot be broadcast, but has shape {target.shape}")
    values = call.run(program, named, tuple(program.outputs))
    named |= {name: named[name].copy() for name in targets}
    for target, value in zip(targets.values(), values, strict=True):
        target[...] = value
    return tuple(named.values())
