"""Scans and ops with products, step by step, so that a framework differentiates them itself.

The products and views are the framework's. Everything between them is still a generated op.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opgen.frameworks.operators import Operators, sampled
from opgen.frameworks.tasks import Form
from opgen.runtime.arguments import DType
from opgen.runtime.nests import mapped
from opgen.runtime.recurrent.calls import Call
from opgen.runtime.recurrent.layers import LayeredCall
from opgen.runtime.recurrent.loop import run_loop
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.timeline import Looped, Timeline
from opgen.runtime.streams import DISTRIBUTIONS, Stream

if TYPE_CHECKING:
    from opgen.frameworks.adapter import Adapter, Values


class _Array:
    """What the steps ask of a NumPy array."""

    __array_ufunc__ = None

    def __init__(self, library: Operators, array: Any) -> None:
        self._library, self.array = library, array
        self.shape, self.dtype = library.form(array)
        self.ndim = len(self.shape)

    def _like(self, array: Any) -> _Array:
        return _Array(self._library, array)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> _Array:
        return self._like(self.array[index])

    def __mul__(self, other: _Array) -> _Array:
        return self._like(self.array * other.array)

    def __matmul__(self, other: _Array) -> _Array:
        return self._like(self.array @ other.array)

    @property
    def T(self) -> _Array:
        axes = tuple(range(self.ndim))
        return self._like(self._library.function("moveaxis")(self.array, axes, axes[::-1]))

    def astype(self, dtype: DType, copy: bool = False) -> _Array:
        return self._like(self._library.cast(self.array, dtype))

    def reshape(self, *shape: Any) -> _Array:
        return self._like(self.array.reshape(shape[0] if isinstance(shape[0], tuple) else shape))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> _Array:
        library, name = self._library, function.__name__
        own = library.broadcast_to if function is np.broadcast_to else library.function(name)
        return self._like(own(*_plain(args), **options))

    def __opgen_op__(self, op: Any, inputs: Values, params: Values, options: Any) -> Any:
        results = op.core.value(_plain(inputs), params, None, options["keepdims"])
        return tuple(map(self._like, results if isinstance(results, tuple) else (results,)))


def _plain(value: Any) -> Any:
    return mapped(lambda x: x.array if isinstance(x, _Array) else x, value)


def stand_in(form: Form) -> Any:
    """A NumPy array that takes no memory."""
    return np.broadcast_to(np.zeros((), form.dtype), tuple(map(int, form.shape)))


def _graph_loop(
    library: Operators, plan: Plan, values: Any, timeline: Timeline, _: Any, machine: Machine
) -> Looped:
    """The time loop as one loop of the library's for each run of steps with the same batch."""
    timed = [name for name in plan.external if name in plan.timed]

    def slices(name: str, times: Sequence[int], batch: int | None) -> Any:
        """Each step's part has the layout of a sequence of that one step."""
        array, start, end = values[name].array, times[0], times[-1] + 1
        if batch is None or (name in plan.draws and name not in plan.in_rows):
            return array[start:end, None]
        rows = array[timeline.offsets[start] : timeline.offsets[end]]
        return rows.reshape(len(times), batch, *rows.shape[1:])

    def step(alone: Timeline, states: list[Any], parts: list[Any]) -> tuple[Any, Any]:
        pairs = zip((*plan.carry, *timed), (*states, *parts), strict=True)
        own = values | {name: _Array(library, array) for name, array in pairs}
        looped = run_loop(plan, own, alone, (), machine)
        return _plain(list(looped.states)), _plain(list(looped.emitted))

    states, emitted = [values[state].array for state in plan.carry], list[Any]()
    batches: Sequence[Any] = timeline.batches or [None] * timeline.length
    for batch, run in itertools.groupby(timeline.order, batches.__getitem__):
        times, alone = sorted(run), Timeline(1) if batch is None else Timeline.packed([batch])
        parts = [slices(name, times, batch) for name in timed]
        assert library.scan is not None
        states, stacks = library.scan(
            functools.partial(step, alone), states, parts, len(times), timeline.reverse
        )
        rows = [x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for x in stacks]
        emitted.insert(0 if timeline.reverse else len(emitted), rows)
    whole = [library.xp.concatenate(parts) for parts in zip(*emitted, strict=True)]
    wrap = functools.partial(_Array, library)
    return Looped(mapped(wrap, states), mapped(wrap, whole), None)


class Stepped:
    """A call whose `arrays` are a framework's. `call` itself sees only NumPy arrays."""

    def __init__(self, adapter: Adapter, op: Any, inputs: Values, params: Values) -> None:
        self.call: Call = op.core.call(inputs, params)
        leaves, self._op = self.call.leaves, op.record.name
        self._context = adapter.context(self._op, leaves.arrays)
        self._adapter, self._library = adapter, adapter.operators(self._context[1])
        described = zip(leaves.labels, leaves.arrays, leaves.kinds, strict=True)
        self.arrays = [adapter.array(self._op, *leaf, *self._context) for leaf in described]

    def value(self, keepdims: bool, rng: Any, draws: Values, returned: Sequence[bool]) -> Any:
        pairs = zip(self.call.record.signature.draws, returned, strict=False)
        results = self.results(keepdims, rng, draws)
        drawn = [_plain(self.call.draws.get(draw.name)) for draw, asked in pairs if asked]
        return self.packed(results, drawn)

    def results(self, keepdims: bool, rng: Any, draws: Values) -> list[Any]:
        """As a flat list."""
        call, library, like = self.call, self._library, self._context[1]
        seed = rng if isinstance(rng, int | np.integer | np.random.Generator | None) else 0
        arrays, stand_ins = mapped(self._stand_in, (self.arrays, draws))
        call.bind(arrays, keepdims, seed, stand_ins)
        self._adopt_draws(draws, rng)
        loop = library.scan and functools.partial(_graph_loop, library)
        wrapped = [_Array(library, array) for array in self.arrays]
        found, _ = call.evaluate(
            wrapped, frozenset(), call.machine._replace(target=None, loop=loop)
        )
        # A scan of no steps emits NumPy zeros.
        own = [x.array if isinstance(x, _Array) else self._adapter.constant(x, like) for x in found]
        return list(map(library.cast, own, call.dtypes))

    def packed(self, results: Sequence[Any], draws: Sequence[Any] = ()) -> Any:
        """The outputs as the caller sees them."""
        outputs = list(results)
        if isinstance(self.call, LayeredCall):
            last = len(self.call.record.signature.outputs) - 1
            outputs[last:] = [tuple(outputs[last:])]
        outputs += draws
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _stand_in(self, value: Any) -> Any:
        return stand_in(self._adapter.form(value)) if hasattr(value, "shape") else value

    def _adopt_draws(self, draws: Values, rng: Any) -> None:
        """Replace the call's draws by the framework's arrays."""
        call, declared = self.call, self.call.record.signature.draws
        given = {d.name: x for d, x in zip(declared, draws, strict=True) if x is not None}
        streams = itertools.count()

        def own(name: str, values: Any, sweep: int | None) -> Any:
            draw = next((draw for draw in declared if draw.name == name), None)
            kind, like = "float" if draw is None else draw.kind, self._context[1]
            if name in given:
                value = given[name] if sweep is None else given[name][sweep]
                return self._adapter.array(self._op, name, value, [kind], *self._context)
            if (sample := self._adapter.generator(self._op, rng, like)) is None:
                return self._adapter.constant(values, like)
            if draw is None:
                kept = 1 - call.params["dropout_ratio"]
                distribution, numbers = "bernoulli", (kept, 0.0, 1 / kept)
            else:
                distribution, numbers = draw.distribution, draw.parameters(*call.params.values())
            stream = Stream(
                0, next(streams), DISTRIBUTIONS.index(distribution), *map(float, numbers)
            )
            return sampled(self._library, sample, stream, kind, Form(values.shape, call.dtype))

        def wrapped(name: str, values: Any, sweep: int | None = None) -> Any:
            return None if values is None else _Array(self._library, own(name, values, sweep))

        if not isinstance(call, LayeredCall):
            call.draws = {name: wrapped(name, values) for name, values in call.draws.items()}
            return
        for number, sweep in enumerate(call.sweeps):
            random = {name: wrapped(name, values, number) for name, values in sweep.draws.items()}
            mask = wrapped("", sweep.mask)
            mask = None if mask is None else mask.astype(call.machine.dtype)
            call.sweeps[number] = sweep._replace(draws=random, mask=mask)
        call.draws = {name: [sweep.draws[name] for sweep in call.sweeps] for name in call.draws}
