"""Changes the inputs that a spec lists under `updates`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import checked_params, is_device_array
from opgen.runtime.devices import byte_bounds
from opgen.runtime.library import Library, picker, remember
from opgen.runtime.record import Kernel, Program, Record, Stage

if TYPE_CHECKING:
    from opgen.runtime.call import Call
    from opgen.runtime.chain import Runner
    from opgen.runtime.config import Settings
    from opgen.runtime.steps import Plan

Values = tuple[Any, ...]
_IMMUTABLE = frozenset([bool, int, float, str, type(None)])


def ever_updated(record: Record) -> list[str]:
    programs = [variant.update for variant in record.variants if variant.update]
    written = {program.like[output] for program in programs for output in program.outputs}
    return [given.name for given in record.signature.inputs if given.name in written]


def updated_inputs(call: Call) -> list[str]:
    program = call.program(("update",))
    return [str(program.like[output]) for output in program.outputs]


def refusal(call: Call, name: str, reason: str) -> str:
    return f"{call.op}: {name} is updated in place, so it {reason}"


def require_unbroadcast(call: Call) -> None:
    program = call.program(("update",))
    for output, name in zip(program.outputs, updated_inputs(call), strict=True):
        place = call.frame.places[name]
        if place.aligned != call.frame.without(program.over.get(output, ())):
            reason = f"cannot be broadcast, but has shape {place.shape}"
            raise ValueError(refusal(call, name, reason))


def apply_updates(call: Call, given: Sequence[Any], arrays: Values) -> Values:
    """Write into the caller's arrays, and return `arrays` with copies of what they held.

    The call and its derivatives read those copies, so later updates do not reach them.
    """
    targets = {name: given[call.names.index(name)] for name in updated_inputs(call)}
    for name, target in targets.items():
        if not isinstance(target, call.xp.ndarray):
            reason = f"must be a {call.xp.__name__} array, not {type(target).__name__}"
            raise TypeError(refusal(call, name, reason))
        if not getattr(target.flags, "writeable", True):
            raise ValueError(refusal(call, name, "cannot be read-only"))
    require_unbroadcast(call)
    named = dict(zip(call.names, arrays, strict=True))
    is_read = not call.library.record.signature.only_updates
    before = named | {name: named[name].copy() for name in targets if is_read}
    overwrite(call, named, targets)
    return tuple(before.values())


def overwrite(call: Call, named: Mapping[str, Any], targets: Mapping[str, Any]) -> None:
    """Run the update into the `targets`. `named` has an entry for each of the call's names."""
    program = call.program(("update",))
    wanted, outs, arrays = tuple(program.outputs), tuple(targets.values()), tuple(named.values())
    others = tuple(array for name, array in named.items() if name not in targets)
    if (
        (call.is_native or call.xp is not np)
        and _is_one_pass(program)
        and all(named[name] is x and _is_dense(x) for name, x in targets.items())
        and all(call.frame.places[name].aligned == call.frame.shape for name in targets)
        and _are_apart(others, outs)
    ):
        call.runner(program, named, wanted, outs)(arrays + outs)
        if _suits_any_numbers(call) and (plan := call.plan(program, named, wanted, outs)):
            key = (call.settings, layouts.key(arrays))
            remember(call.library.passes, key, _Pass(call, plan))
        return
    for target, value in zip(outs, call.run(program, named, wanted), strict=True):
        target[...] = value


def repeated(
    library: Library, settings: Settings, rows: Sequence[Values], params: Values
) -> list[Sequence[int]] | None:
    """Make the call on each row of inputs, if `overwrite` has made ones that differed only in their
    numbers. Gives the positions written in each. Otherwise it does nothing.

    An optimiser's params change at every step, and to bind it anew would take longer than most of
    its kernels do. All the Python comes first, since each kernel evicts it from the caches.
    """
    kinds, checked, launches = tuple(map(type, params)), None, []
    token = (kinds, params) if _IMMUTABLE.issuperset(kinds) else object()
    for inputs in rows:
        if (known := library.passes.get((settings, layouts.key(inputs)))) is None:
            return None
        outs, (latest, runner) = known.targets(inputs), known.latest
        if not _are_apart(known.others(inputs), outs):
            return None
        if latest != token:
            checked = checked or checked_params(library.record, params)
            if (runner := known.runner(checked)) is None:
                return None
            known.latest = token, runner
        launches.append((runner, inputs + outs, known.positions))
    for runner, arrays, _ in launches:
        runner(arrays)
    return [positions for _, _, positions in launches]


def _is_dense(array: Any) -> bool:
    return bool(array.flags.c_contiguous or array.flags.f_contiguous)


def _are_apart(others: Values, outs: Values) -> bool:
    """Whether the `outs` can be written, and overlap neither each other nor the `others`."""
    if type(outs[0]) is np.ndarray:
        return layouts.out_key(others, outs) is not None
    written = sorted((out.data.ptr, out.data.ptr + out.nbytes) for out in outs)
    read = (byte_bounds(array) for array in others if is_device_array(array))
    return all(a[1] <= b[0] for a, b in itertools.pairwise(written)) and all(
        end <= first or last <= start for start, end in read for first, last in written
    )


def _is_one_pass(program: Program) -> bool:
    """Whether each entry is read for the last time where it is written."""
    match program.steps:
        case (Kernel(stages=(Stage(per_row=False),)),):
            return True
    return False


def _suits_any_numbers(call: Call) -> bool:
    """Whether the update is all of the call, and no number decides a shape or needs a check."""
    signature = call.library.record.signature
    has_shapes = signature.lengths or signature.derived or signature.lineups is not None
    has_checks = call.variant.picks or call.variant.requirements
    return signature.only_updates and not (has_shapes or has_checks or signature.draws)


class _Pass:
    def __init__(self, call: Call, plan: Plan) -> None:
        self._record, self._plan = call.library.record, plan
        self._choices = self._choices_in(call.params)
        self.positions = list(map(call.names.index, updated_inputs(call)))
        self.targets = picker(self.positions)
        self.others = picker([n for n in range(len(call.names)) if n not in self.positions])
        self.latest: tuple[Any, Any] = (None, None)
        """What stands for the last params, and their runner."""

    def _choices_in(self, params: Mapping[str, Any]) -> list[Any]:
        return [
            params[param.name] is None if param.type in ("float", "int") else params[param.name]
            for param in self._record.signature.params
        ]

    def runner(self, params: Mapping[str, Any]) -> Runner | None:
        is_fit = self._choices_in(params) == self._choices and self._plan.suits(params)
        return self._plan.runner(params) if is_fit else None
