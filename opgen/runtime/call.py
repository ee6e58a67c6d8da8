"""One way of calling an op: its settings, params and layouts, with all that follows from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import indices, layouts
from opgen.runtime.chain import Runner
from opgen.runtime.config import Settings
from opgen.runtime.copier import COPY, copier
from opgen.runtime.executor import Executor
from opgen.runtime.frame import Frame
from opgen.runtime.framing import frame_for
from opgen.runtime.library import Library, picker, remember
from opgen.runtime.pullback import Backward
from opgen.runtime.record import Count, Draw, Pick, Position, Program, Requirement
from opgen.runtime.retry import RetryingExecutor, is_widened_on_device
from opgen.runtime.seeds import are_same, checked_outs, checked_wrt
from opgen.runtime.streams import DISTRIBUTIONS, Stream, next_call

Values = tuple[Any, ...]

_EXACT_FLOAT32 = 2**24
_INDEXED = (Position, Pick)
_new_tuple: Callable[..., Any] = tuple.__new__  # Half the cost of a NamedTuple's own constructor.


class Call:
    """It holds none of the caller's arrays, so every call with the same layouts can share it.

    `names` are the op's inputs, then its draws; the methods take arrays in that order.
    """

    def __init__(
        self,
        library: Library,
        settings: Settings,
        xp: Any,
        arrays: Sequence[Any],
        params: Mapping[str, Any],
        keepdims: bool,
        reframe: Callable[[Frame], Frame] | None = None,
        is_for_device: bool = False,
    ) -> None:
        """`reframe` gives the frame to run in, from the one in which the arrays were checked.

        A call that only describes one on CuPy's arrays `is_for_device`.
        """
        self.library, self.xp, self.params = library, xp, params
        self.op, self.settings = library.record.name, settings
        signature = library.record.signature
        self.names = (*(i.name for i in signature.inputs), *(d.name for d in signature.draws))
        self.outputs = tuple(output.name for output in signature.outputs)
        given = {name: a for name, a in zip(self.names, arrays, strict=True) if a is not None}
        inputs = {item.name: given[item.name] for item in signature.inputs if item.name in given}
        self.frame, self.when = frame_for(library, inputs, params, settings.train)
        # `when` is what the library and the compiler find this call's variant by.
        self.when["_bits"] = (
            0 if self.frame.compute.kind == "c" else 8 * self.frame.compute.itemsize
        )
        self.variant = library.variant(self.when)
        constants = (*self.variant.value.from_frame.values(), *self.variant.vjp.from_frame.values())
        indices.require_countable(self.frame, constants)
        indexed = [each for each in (*constants, *self.variant.picks) if type(each) in _INDEXED]
        # Positions along an axis are compared in the compute type.
        is_wide = any(self.frame.count(Count(i.axes, i.over)) > _EXACT_FLOAT32 for i in indexed)
        is_for_device |= xp is not np
        if is_wide or (is_for_device and is_widened_on_device(self.frame, self.variant)):
            self.frame.compute = np.promote_types(self.frame.compute, np.float64)
            self.when["_bits"] = self.when["_bits"] and 64
            self.variant = library.variant(self.when)
        if (fixed := self.frame.fixed_inputs(self.variant)) is not None:
            self.when["_fixed"], usual = fixed, self.variant
            special = library.variant(self.when)
            kept = ("results", "reduces", "requirements", "counted")
            self.variant = special._replace(**{field: getattr(usual, field) for field in kept})
        if self._averages_nothing(self.variant.update):
            self.variant = self.variant._replace(update=None)
        self.frame.place_outputs(self.variant, keepdims)
        self.differentiable = tuple(
            item.name
            for item in signature.inputs
            if item.name in inputs and not item.const and inputs[item.name].dtype.kind not in "biu"
        )
        self._distributions = [self._distribution(d, given.get(d.name)) for d in signature.draws]
        for names, axis in self.variant.counted:
            self.frame.require_same_count(names, axis)
        for pick in self.variant.picks:
            indices.require_one_per_row(self.frame, pick)
        if reframe is not None:
            self.frame = reframe(self.frame)
        if is_for_device:
            self.variant = self.variant._replace(doubt=None)
        self.variant = library.with_doubt_saved(self.variant)
        job = (library, settings, xp, self.frame, params, self.variant)
        executor = RetryingExecutor(*job, self.when) if self.variant.doubt else Executor(*job)
        self.retry = executor if isinstance(executor, RetryingExecutor) else None
        self.place, self.run, self.plan = executor.place, executor.run, executor.plan
        self.runner, self.writer = executor.runner, executor.writer
        self.is_native = executor.is_native
        self.checks: list[Callable[[Values], None]] = []
        """Each raises on bad entries in the call's arrays. A device gives NaN instead."""
        picks = [p for p in self.variant.picks if indices.needs_entries(self.frame, p, params)]
        if not executor.on_device:
            self.checks += map(self._range_check, picks)
            self.checks += map(self._requirement_check, self.variant.requirements)
        self.has_preliminaries = bool(self.checks or self.variant.update)
        """Whether there are entries to check or inputs to update before a program runs."""
        self.plain: tuple[Runner, Values] | None = None
        """What `whole` gave for the op's outputs."""
        self.plain_vjps: dict[Any, tuple[Runner, Values, Backward]] = {}
        """The same for the forward pass of each `Backward`, by `wrt`."""
        self.shortcuts: dict[Any, Any] = {}
        """What the tape and the adapters have prepared for exactly this call's arrays."""
        self._forwards: dict[Any, tuple[Runner, Values]] = {}
        self._backwards: dict[Any, Backward] = {}
        self._seeded: dict[Any, tuple[Runner, Callable[[Values], Values], Values]] = {}

    def _averages_nothing(self, program: Program | None) -> bool:
        counts = (c for c in program.from_frame.values() if isinstance(c, Count)) if program else ()
        # A tracer warns if its extents are compared.
        return any(type(n) is int and n == 0 for n in map(self.frame.count, counts))

    def _counter(self, program: Program) -> Callable[[Values], Any]:
        """From the call's arrays to whether `program` finds any entry broken."""
        reads = program.outputs["broken"]
        select, runners = picker(list(map(self.names.index, reads))), dict[Any, Runner]()

        def count(arrays: Values) -> Any:
            read = select(arrays)
            if (runner := runners.get(key := layouts.key(read))) is None:
                named = dict(zip(reads, read, strict=True))
                runner = runners[key] = self.runner(program, named, ("broken",), (None,))
            # Under `vmap` there is a count for each member of the batch.
            return np.count_nonzero(runner((*read, None))[0])

        return count

    def _requirement_check(self, requirement: Requirement) -> Callable[[Values], None]:
        count = self._counter(requirement.program)

        def check(arrays: Values) -> None:
            if count(arrays):
                raise ValueError(f"{self.op}: every entry must satisfy {requirement.text}")

        return check

    def _range_check(self, pick: Pick) -> Callable[[Values], None]:
        screen = pick.screen and self._counter(pick.screen)
        return indices.range_check(self.frame, pick, self.params, self.names, screen or None)

    def _distribution(self, draw: Draw, given: Any) -> tuple[Any, ...] | None:
        """The last fields of the draw's `Stream`, or None if this call does not read it."""
        if draw.name not in self.variant.draws:
            return None
        self.frame.place_draw(draw.name, given, draw.kind)
        with np.errstate(all="ignore"):
            p, shift, scale = map(float, draw.parameters(*self.params.values()))
        if draw.distribution == "bernoulli" and not 0 <= p <= 1:
            raise ValueError(f"{self.op}: the probability of {draw.name} is {p}")
        return DISTRIBUTIONS.index(draw.distribution), p, shift, scale

    def program(self, path: tuple[str, ...]) -> Program:
        """A derivative such as ("vjp",) or ("hvp", "vjp"); () is the op's value."""
        program = self.library.program(self.when, self.variant, path)
        if self.retry and program is not self.variant.vjp:
            self.retry.paths[id(program)] = path
        return program

    def streams(self, rng: Any, given: Sequence[Any]) -> Values:
        """For each draw: the array given, a new stream, or None if this call does not read it."""
        draws: list[Any] = []
        key = first = None
        for index, distribution in enumerate(self._distributions):
            if distribution is None or given[index] is not None:
                draws.append(distribution and given[index])
                continue
            if first is None:
                key, first = next_call(rng, self.op)
            draws.append(_new_tuple(Stream, (key, first + index, *distribution)))
        return tuple(draws)

    def materialized(self, name: str, draw: Any) -> Any:
        """The values that the kernels see for a draw."""
        if not isinstance(draw, Stream):
            return draw
        kind = next(d.kind for d in self.library.record.signature.draws if d.name == name)
        over = self.frame.lacked_by(name)
        (values,) = self.run(copier(name, over), {name: draw}, (COPY,))
        return values != 0 if kind == "bool" else values

    def check_entries(self, arrays: Values) -> None:
        for check in self.checks:
            check(arrays)

    def forward(self, arrays: Values, wanted: tuple[str, ...], out: Any = None) -> Values:
        """Outputs of the value program: the op's own, which `out` is for, then row statistics."""
        if out is not None:
            return self._forward_into(arrays, wanted, out)
        if (known := self._forwards.get(wanted)) is None:
            named, outs = dict(zip(self.names, arrays, strict=True)), (None,) * len(wanted)
            known = self.runner(self.variant.value, named, wanted, outs), outs
            self._forwards[wanted] = known
        return known[0](arrays + known[1])

    def whole(self, wanted: tuple[str, ...]) -> tuple[Runner, Values] | None:
        """After `forward` has run: one function that does all of a later call, given the inputs and
        the absent `outs` that come with it. None if a call must draw, or update its inputs."""
        if self._distributions or self.variant.update:
            return None
        (runner, no_outs), checks = self._forwards[wanted], self.checks

        def checked(arrays: Values) -> Values:
            for check in checks:
                check(arrays)
            return runner(arrays)

        return checked if checks else runner, no_outs

    def _forward_into(self, arrays: Values, wanted: tuple[str, ...], out: Any) -> Values:
        given = out if type(out) is tuple else (out,)
        apart = layouts.out_key(arrays, given)
        if known := self._forwards.get((wanted, apart)):
            return known[0](arrays + given + known[1])
        program, named = self.variant.value, dict(zip(self.names, arrays, strict=True))
        others = (None,) * (len(wanted) - len(self.outputs))
        outs = checked_outs(self, out, self.outputs) + others
        if apart is not None and (runner := self.writer(program, named, wanted, outs)):
            remember(self._forwards, (wanted, apart), (runner, others))
        return self.run(program, named, wanted, outs)

    def backward(self, wrt: Any = None) -> Backward:
        """The gradients that `wrt` names."""
        key = wrt if wrt is None or isinstance(wrt, str) else tuple(wrt)
        if (backward := self._backwards.get(key)) is None:
            backward = Backward(self, checked_wrt(self.op, key, self.differentiable))
            self._backwards[key] = backward
        return backward

    def derivative(
        self, path: tuple[str, ...], arrays: Values, given: Values, check: Callable[[], Values]
    ) -> Values:
        """All the outputs of a derivative. `check` makes its seeds out of those `given`, and is
        skipped once others of their layouts have come through it unchanged."""
        key = (path, layouts.key(given))
        if known := self._seeded.get(key):
            runner, present, outs = known
            return runner(arrays + present(given) + outs)
        program, seeds = self.program(path), check()
        named = dict(zip((*self.names, *program.seeds), arrays + seeds, strict=True))
        outs = (None,) * len(program.outputs)
        runner = self.runner(program, named, tuple(program.outputs), outs)
        present = picker([index for index, seed in enumerate(given) if seed is not None])
        if are_same(seeds, present(given)):
            remember(self._seeded, key, (runner, present, outs))
        return runner(arrays + seeds + outs)
