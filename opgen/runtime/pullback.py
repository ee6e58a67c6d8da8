"""What `vjp` keeps of the forward pass, and the function that it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgen.runtime import checksums, layouts
from opgen.runtime.arguments import is_device_array
from opgen.runtime.config import thread_count
from opgen.runtime.devices import current_device, is_current
from opgen.runtime.library import picker, remember
from opgen.runtime.nests import leaves
from opgen.runtime.seeds import are_same, checked_outs, checked_seeds, one_per_output

if TYPE_CHECKING:
    from opgen.runtime.call import Call
    from opgen.runtime.chain import Runner

Values = tuple[Any, ...]
_WATCHED_ENTRIES = 2**15  # Fewer are read again from the nearest caches.


def _watch(read: Values, names: Sequence[str] = ()) -> Any:
    from opgen.runtime.cuda.checksums import Watch

    return Watch(read, names)


def _exposed(rule: Rule | Backward, saved: Values) -> Values:
    """The device arrays that the caller can write to."""
    pairs = zip(rule.saved, saved, strict=True)
    return tuple([x for name, x in pairs if name not in rule.private and is_device_array(x)])


class Rule(NamedTuple):
    """What a `Pullback` needs to know."""

    op: str
    saved: tuple[str, ...]
    gradients: Callable[[Values, Values, Any], Values]
    """From the saved arrays, the pullback's arguments and its `out` to an entry per input."""
    device: Any = None
    threads: int = 1
    is_watched: bool = False
    private: Collection[str] = ()
    """Those saved arrays that the caller never sees."""


class Backward:
    """The gradients asked of one `Call`, and the arrays that they read. It serves as a `Rule`."""

    def __init__(self, call: Call, wrt: Sequence[str]) -> None:
        self.op, self.call, self.program = call.op, call, call.variant.vjp
        value = call.variant.value
        gradient_of = dict(zip(call.differentiable, self.program.outputs, strict=True))
        self.inputs = [item.name for item in call.library.record.signature.inputs]
        self.wanted = tuple(gradient_of[name] for name in call.differentiable if name in wrt)
        self.slots = [
            self.wanted.index(gradient_of[name]) if name in wrt else None for name in self.inputs
        ]
        self.complete = self.slots == list(range(len(self.inputs)))
        self.spread = picker([-1 if slot is None else slot for slot in self.slots])
        """From the gradients wanted, then None, to an entry for each input."""
        reads = {name for output in self.wanted for name in self.program.outputs[output]}
        # An output that was rounded to a narrower type is computed again from what it read.
        rounded = {
            name
            for name in reads.intersection(self.program.caches)
            if call.place(value, name).dtype != call.frame.compute
        }
        reads = reads.union(*(value.outputs[name] for name in rounded)) - rounded
        self.forward = tuple(
            name for name in value.outputs if name in call.outputs or name in reads
        )
        """The outputs of the value program to compute: the op's own, then row statistics."""
        known = (*call.names, *self.forward)
        self.saved = tuple(name for name in known if name in reads)
        self.private = frozenset(self.forward).difference(call.outputs)
        self.saved_indices = [known.index(name) for name in self.saved]
        self.select = picker(self.saved_indices)
        """From the call's arrays, then the results of `forward`, to those that are saved."""
        self.device = current_device(call.xp)
        self.threads = thread_count(call.settings)
        sizes = (
            math.prod(call.frame.places[name].shape)
            for name in call.names
            if name in call.frame.places
        )
        is_large = max(sizes, default=0) >= _WATCHED_ENTRIES
        self.is_watched = self.device is not None or (call.is_native and is_large)
        """Whether its kernels take the checksums of the saved arrays."""
        self.no_outs = (None,) * len(self.wanted)
        first = call.frame.places[call.outputs[0]]
        is_loss = len(call.outputs) == 1 and first.shape == () and call.xp is np
        self.loss_types = (first.dtype.type, float, int) if is_loss else ()
        """If the only output is a NumPy scalar: its type, then others for its cotangent."""
        self.runners: dict[Any, Runner] = {}
        """By the layouts of the saved arrays and the cotangents."""
        self._writers: dict[Any, Runner] = {}

    def watched_forward(
        self, runner: Runner, inputs: Values, outs: Values
    ) -> tuple[Values, Pullback]:
        """The results of a guarded forward pass, and its pullback."""
        read = tuple(inputs[index] for index in self.saved_indices if index < len(inputs))
        if self.device:
            watch = _watch(read, [n for n in self.saved[len(read) :] if n not in self.private])
            results = watch.over(runner, inputs + outs)
            saved = self.select(inputs + results)
            return results, Pullback(self, saved, before=(watch.of(_exposed(self, saved)),))
        hasher = checksums.hasher
        before, results = hasher(read, self.threads, runner, inputs + outs)
        saved = self.select(inputs + results)
        return results, Pullback(
            self, saved, before=before + hasher(saved[len(read) :], self.threads)
        )

    def gradients(self, saved: Values, cotangents: Values, out: Any) -> Values:
        numbers = self.loss_types
        if numbers and len(cotangents) == 1 and type(cotangents[0]) in numbers:
            # `pullback(1.0)` is common enough to deserve the path that arrays take.
            cotangents = (np.asarray(cotangents[0], numbers[0]),)
        arrays = saved + cotangents
        if out is not None:
            found = self._run_into(saved, cotangents, out)
        elif runner := self.runners.get(layouts.key(arrays)):
            found = runner(arrays + self.no_outs)
        else:
            found = self.checked_run(saved, cotangents)
        return found if self.complete else self.spread((*found, None))

    def _run_into(self, saved: Values, cotangents: Values, out: Any) -> Values:
        arrays, given = saved + cotangents, out if type(out) is tuple else (out,)
        apart = layouts.out_key(arrays, given)
        if runner := self._writers.get((layouts.key(arrays), apart)):
            return runner(arrays + self._wanted_of(given))
        named = self._checked(saved, cotangents)
        names = [None if s is None else n for n, s in zip(self.inputs, self.slots, strict=True)]
        outs = self._wanted_of(checked_outs(self.call, out, names))
        if not self.wanted:
            return ()
        checked = tuple(named.values())
        reusable = apart is not None and are_same(checked, arrays)
        if reusable and (runner := self.call.writer(self.program, named, self.wanted, outs)):
            remember(self._writers, (layouts.key(arrays), apart), runner)
        return self.call.run(self.program, named, self.wanted, outs)

    def _wanted_of(self, outs: Values) -> Values:
        if self.complete:
            return outs
        return tuple([o for o, slot in zip(outs, self.slots, strict=True) if slot is not None])

    def checked_run(self, saved: Values, cotangents: Values) -> Values:
        named = self._checked(saved, cotangents)
        if not self.wanted:
            return ()
        arrays = tuple(named.values())
        runner = self.call.runner(self.program, named, self.wanted, self.no_outs)
        return remember(self.runners, layouts.key(arrays), runner)(arrays + self.no_outs)

    def _checked(self, saved: Values, cotangents: Values) -> dict[str, Any]:
        call, program = self.call, self.program
        for name, array in zip(self.saved, saved, strict=True):
            if getattr(array, "shape", None) not in (None, call.place(program, name).shape):
                raise ValueError(f"{call.op}: {name} was reshaped after the forward pass")
        seeds = one_per_output(call.op, call.outputs, *cotangents)
        seeds = checked_seeds(call, seeds, call.outputs, "cotangent")
        return dict(zip((*self.saved, *program.seeds), saved + seeds, strict=True))


class Pullback:
    """From the outputs' cotangents to one gradient per input, None where there is none.

    It holds, without copying them, only the arrays that those gradients read, and refuses to run
    if one has been written since.
    """

    __slots__ = ("_before", "_hasher", "_rule", "_saved")

    def __init__(
        self,
        rule: Rule | Backward,
        saved: Values,
        guarded: bool = True,
        before: Values | None = None,
    ) -> None:
        """It need not be `guarded` if its arrays are opgen's own, or have another guard.

        `before` are their checksums, if those are known.
        """
        self._rule, self._saved, self._before = rule, saved, before
        if guarded and rule.device:
            self._before = before or (_watch(()).of(_exposed(rule, saved)),)
        elif guarded:
            self._hasher = hasher = checksums.hasher
            self._before = before or hasher(saved, rule.threads) or self._checksums()

    def __call__(self, *cotangents: Any, out: Any = None) -> tuple[Any, ...]:
        rule, saved, before = self._rule, self._saved, self._before
        if rule.device and not is_current(rule.device):
            with rule.device:
                return self(*cotangents, out=out)
        if before and rule.device:
            return self._spoilt_if_written(before[0], cotangents, out)
        if before and rule.is_watched and out is None:
            now, gradients = self._hasher(
                saved, rule.threads, rule.gradients, saved, cotangents, None
            )
            if now == before:
                return gradients
        if not before or ((now := self._hasher(saved, rule.threads)) and now == before):
            return rule.gradients(saved, cotangents, out)
        labels = (f"{rule.op}: {name}" for name in rule.saved)
        checksums.compared(zip(labels, before, now or self._checksums(), strict=True))
        return rule.gradients(saved, cotangents, out)

    def _spoilt_if_written(self, before: Any, cotangents: Values, out: Any) -> Values:
        saved = _exposed(self._rule, self._saved)
        # The gradients may go into the saved arrays themselves.
        watch = _watch(saved if out is None else ())
        early = None if out is None else watch.of(saved)
        gradients = watch.over(self._rule.gradients, self._saved, cotangents, out)
        if saved:
            checksums.spoil(leaves(gradients), [(before, early or watch.of(saved))])
        return gradients

    def _checksums(self) -> Values:
        """One by one, for arrays that the hasher will not take together."""
        return tuple(checksums.checksum(x, self._rule.threads, self._hasher) for x in self._saved)

    @property
    def saved(self) -> tuple[str, ...]:
        """The names of the arrays and draws that it holds."""
        return self._rule.saved
