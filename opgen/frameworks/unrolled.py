"""Scans and ops with products, one step at a time, so that a framework differentiates them itself.

The products and views are the framework's. Everything between them is still a generated op.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgen.frameworks.adapter import Adapter, Values
from opgen.frameworks.operators import Operators
from opgen.runtime.arguments import DType
from opgen.runtime.frame import Place
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent.arguments import Nest
from opgen.runtime.recurrent.calls import Call
from opgen.runtime.recurrent.layers import LayeredCall
from opgen.runtime.streams import DISTRIBUTIONS, Stream

Sampler = Callable[[Stream, str, Place], Any]
"""From a draw's distribution, kind and place to its values, by the framework's own generator."""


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
        return self._like(self._library.xp.moveaxis(self.array, axes, axes[::-1]))

    def astype(self, dtype: DType, copy: bool = False) -> _Array:
        return self._like(self._library.cast(self.array, dtype))

    def reshape(self, *shape: Any) -> _Array:
        return self._like(self.array.reshape(shape[0] if isinstance(shape[0], tuple) else shape))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> _Array:
        owner = self._library if function is np.broadcast_to else self._library.xp
        return self._like(getattr(owner, function.__name__)(*_plain(args), **options))

    def __opgen_op__(self, op: Any, inputs: Values, params: Values, options: Any) -> Any:
        results = op._value(_plain(inputs), params, None, options["keepdims"])
        return tuple(map(self._like, results if isinstance(results, tuple) else (results,)))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value.array if isinstance(value, _Array) else value


class Stepped:
    """A call whose `arrays` are a framework's. `call` itself sees only NumPy arrays."""

    def __init__(
        self, adapter: Adapter, op: Any, inputs: Values, params: Values, library: Operators
    ) -> None:
        self._adapter, self._library = adapter, library
        self.call: Call = op.call(inputs, params)
        leaves, self._op = self.call.leaves, op.record.name
        self._context = adapter.context(self._op, leaves.arrays)
        described = zip(leaves.labels, leaves.arrays, leaves.kinds, strict=True)
        self.arrays = [adapter.array(self._op, *leaf, *self._context) for leaf in described]
        self._adopted = False

    def bind(self, keepdims: bool, rng: Any, draws: Values) -> None:
        stand_ins = tuple(map(self._stand_in, draws))
        seed = rng if isinstance(rng, int | np.integer | np.random.Generator | None) else 0
        self.call.bind(list(map(self._stand_in, self.arrays)), keepdims, seed, stand_ins)

    def adopt_draws(self, draws: Values, sampler: Callable[[], Sampler | None]) -> None:
        """Replace the call's draws by the framework's arrays.

        `sampler` gives None if `rng` is a seed. Only a call that draws asks it.
        """
        if self._adopted:
            return
        self._adopted = True
        call, declared = self.call, self.call.record.signature.draws
        given = {d.name: x for d, x in zip(declared, draws, strict=True) if x is not None}
        streams = itertools.count()

        def own(name: str, values: Any, sweep: int | None) -> Any:
            draw = next((draw for draw in declared if draw.name == name), None)
            kind, like = "float" if draw is None else draw.kind, self._context[1]
            if name in given:
                value = given[name] if sweep is None else given[name][sweep]
                return self._adapter.array(self._op, name, value, [kind], *self._context)
            if (sample := sampler()) is None:
                return self._adapter.constant(values, like)
            if draw is None:
                kept = 1 - call.params["dropout_ratio"]
                distribution, numbers = "bernoulli", (kept, 0.0, 1 / kept)
            else:
                distribution, numbers = draw.distribution, draw.parameters(*call.params.values())
            stream = Stream(
                0, next(streams), DISTRIBUTIONS.index(distribution), *map(float, numbers)
            )
            return sample(stream, kind, Place(values.shape, tuple(range(values.ndim)), call.dtype))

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

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and value and hasattr(value[0], "shape"):
            return list(map(self._stand_in, value))
        if not hasattr(value, "shape"):
            return value
        form = self._adapter.form(value)
        shape: Shape = tuple(map(int, form.shape))
        return np.broadcast_to(np.zeros((), form.dtype), shape)

    def results(self, arrays: Sequence[Any]) -> list[Any]:
        call, like = self.call, self._context[1]
        wrapped = [_Array(self._library, array) for array in arrays]
        found, _ = call.evaluate(wrapped, frozenset(), call.machine._replace(target=None))
        # A scan of no steps emits NumPy zeros.
        own = [x.array if isinstance(x, _Array) else self._adapter.constant(x, like) for x in found]
        return list(map(self._library.cast, own, call.dtypes))

    def packed(self, results: Sequence[Any], draws: Sequence[Any] = ()) -> Any:
        outputs = [
            part.kind(results[index] for index in part.items)
            if isinstance(part, Nest)
            else results[part]
            for part in self.call.results
        ]
        outputs += draws
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def value(
        self,
        sampler: Callable[[], Sampler | None],
        *,
        keepdims: bool,
        rng: Any,
        draws: Values,
        returned: Sequence[bool],
    ) -> Any:
        self.bind(keepdims, rng, draws)
        self.adopt_draws(draws, sampler)
        pairs = zip(self.call.record.signature.draws, returned, strict=False)
        drawn = [_plain(self.call.draws.get(draw.name)) for draw, asked in pairs if asked]
        return self.packed(self.results(self.arrays), drawn)
