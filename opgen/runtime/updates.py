"""Changes the inputs that a spec lists under `updates`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opgen.runtime import layouts
from opgen.runtime.arguments import is_array
from opgen.runtime.record import Kernel, Program, Stage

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
    is_read = not call.library.record.signature.only_updates
    before = named | {name: named[name].copy() for name in targets if is_read}
    overwrite(call, named, targets)
    return tuple(before.values())


def overwrite(call: Call, named: Mapping[str, Any], targets: Mapping[str, Any]) -> None:
    """Run the update on `named` arrays, into the `targets`, by the names of their inputs."""
    program = call.variant.update
    assert program is not None
    wanted, outs = tuple(program.outputs), tuple(targets.values())
    others = tuple(a for name, a in named.items() if name not in targets and is_array(a))
    if (
        call.is_native
        and _is_one_pass(program)
        and all(named[name] is x and x.flags.forc for name, x in targets.items())
        and all(call.frame.places[name].aligned == call.frame.shape for name in targets)
        and layouts.out_key(others, outs) is not None
    ):
        call.runner(program, named, wanted, outs)((*named.values(), *outs))
        return
    for target, value in zip(outs, call.run(program, named, wanted), strict=True):
        target[...] = value


def _is_one_pass(program: Program) -> bool:
    """Whether each entry is read for the last time where it is written."""
    match program.steps:
        case (Kernel(stages=(Stage(per_row=False),)),):
            return True
    return False
