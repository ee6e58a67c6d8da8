"""A whole scan, or op with products, as one primitive: its own time loop, and its own pullback."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opgen.frameworks.stepped import Stepped, stand_in
from opgen.frameworks.tasks import CARRIED, Form, with_values, within
from opgen.runtime.arguments import Placeholder
from opgen.runtime.config import Settings, config, current
from opgen.runtime.nests import mapped
from opgen.runtime.recurrent.arguments import Nest
from opgen.runtime.recurrent.calls import Call
from opgen.runtime.recurrent.op import forward

if TYPE_CHECKING:
    from opgen.frameworks.adapter import Adapter

Pullback = Callable[["ScanTask", Sequence[Any], int], list[Any]]
"""From a `transposed` task, its cotangents and a number of threads to its results."""


class ScanTask(NamedTuple):
    """Its arrays are the call's, those `carried`, a key if it draws, and `seeded`'s cotangents."""

    op: Any
    params: tuple[Any, ...]
    keepdims: bool
    settings: Settings
    layout: tuple[Any, ...]
    """The op's inputs, with its position in place of each array."""
    draws: bool
    carried: tuple[str, ...] = ()
    wanted: tuple[int, ...] = ()
    """The arrays whose gradients it gives. With none, it gives the op's results."""
    seeded: tuple[int, ...] = ()

    @classmethod
    def of(cls, op: Any, call: Call, keepdims: bool, carried: tuple[str, ...]) -> ScanTask:
        def layout(structure: Any) -> Any:
            return tuple(map(layout, structure.items)) if isinstance(structure, Nest) else structure

        scan, settings = call.record.scan, current.get()
        drops = scan and scan.layers and call.params["dropout_ratio"] and settings.train
        draws = bool(drops or call.record.signature.draws)
        params, inputs = tuple(call.params.values()), tuple(map(layout, call.structures))
        return cls(op, params, bool(keepdims), settings, inputs, draws, carried)

    def transposed(self, needed: Sequence[bool], cotangents: Sequence[Any]) -> ScanTask:
        return self._replace(
            wanted=tuple(index for index, wanted in enumerate(needed) if wanted),
            seeded=tuple(index for index, seed in enumerate(cotangents) if seed is not None),
        )

    def split(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """Those of the op's value, and the cotangents."""
        count = len(arrays) - len(self.seeded)
        return arrays[:count], arrays[count:]

    def result_forms(self, forms: Sequence[Form]) -> list[Form]:
        if self.wanted:
            return [forms[position] for position in self.wanted]
        call, _ = self._bound(list(map(stand_in, forms)), None, real=False)
        return list(map(Form, call.result_shapes(), call.dtypes))

    def execute(self, arrays: Sequence[Any], threads: int) -> list[Any]:
        """On NumPy arrays. For gradients, the forward pass runs again."""
        own, cotangents = self.split(arrays)
        results, pullback = self.forward(own, self.wanted, threads)
        return pullback(self, cotangents, threads) if self.wanted else results

    def forward(
        self, arrays: Sequence[Any], needed: Sequence[int], threads: int
    ) -> tuple[list[Any], Pullback]:
        call, checked = self._bound(arrays, threads)
        moving = call.moving.intersection(needed)
        results, pullback = forward(call, checked, sorted(moving))
        count, forms, machine = len(results), call.forms, call.machine

        def pull(task: ScanTask, cotangents: Sequence[Any], threads: int) -> list[Any]:
            seeds = dict(zip(task.seeded, map(machine.cast, cotangents), strict=True))
            with self._settings(threads):
                found = pullback.flat(list(map(seeds.get, range(count))))
            return [found[p] if p in moving else machine.xp.zeros(*forms[p]) for p in task.wanted]

        # The pullback may read a result, which the caller is free to overwrite.
        return [x.copy() for x in results] if moving and not self.wanted else results, pull

    def stepwise(self, adapter: Adapter, arrays: Sequence[Any]) -> list[Any]:
        """The op's results from a framework's arrays, with the same draws, differentiably."""
        with self._settings(None):
            inputs = mapped(arrays.__getitem__, self.layout)
            stepped = Stepped(adapter, self.op, inputs, self._params(arrays))
            return stepped.results(self.keepdims, *self._random(arrays))

    def _params(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        end = len(arrays) - self.draws
        carried = dict(zip(self.carried, arrays[end - len(self.carried) : end], strict=True))
        return with_values(self.op, self.params, carried) if carried else self.params

    def _placeholders(self) -> tuple[Any, ...]:
        pairs = zip(self.op.record.signature.params, self.params, strict=True)
        return tuple(Placeholder() if CARRIED + p.name in self.carried else x for p, x in pairs)

    def _bound(
        self, arrays: Sequence[Any], threads: int | None, *, real: bool = True
    ) -> tuple[Call, list[Any]]:
        with self._settings(threads):
            params = self._params(arrays) if real else self._placeholders()
            call = self.op.core.call(mapped(arrays.__getitem__, self.layout), params)
            return call, call.bind(call.leaves.arrays, self.keepdims, *self._random(arrays))

    def _random(self, arrays: Sequence[Any]) -> tuple[int, tuple[None, ...]]:
        seed = int(arrays[-1]) % 2**64 if self.draws else 0
        return seed, (None,) * len(self.op.record.signature.draws)

    def _settings(self, threads: int | None) -> contextlib.AbstractContextManager[None]:
        """Backward may run in another thread, or after the caller's `config` block."""
        return config(**within(self.settings, threads)._asdict())


def following_symbols(
    result_forms: Callable[[Sequence[Form]], list[Form]],
    forms: Sequence[Form],
    example: Callable[[Any], int],
) -> list[Form]:
    """`result_forms`, which takes only numbers, for extents that may be symbols.

    Each symbol is tried at its `example` and one above. If the extents that then move are equal to
    it, they become it. Otherwise it is turned into an int, which a tracer takes as a guard.
    """

    def at(raised: int | None) -> list[Form]:
        def number(n: Any) -> int:
            return n if type(n) is int else example(n) + (example(n) == raised)

        return result_forms([Form(tuple(map(number, shape)), dtype) for shape, dtype in forms])

    equal: dict[int, list[Any]] = {}
    for extent in (n for shape, _ in forms for n in shape if type(n) is not int):
        equal.setdefault(example(extent), []).append(extent)
    results = at(None)
    shapes = [list(shape) for shape, _ in results]
    for value, symbols in equal.items():
        try:
            moved = {
                (index, axis): extents
                for index, pair in enumerate(zip(results, at(value), strict=True))
                for axis, extents in enumerate(zip(*(form.shape for form in pair), strict=True))
                if extents[0] != extents[1]
            }
            follows = set(moved.values()) <= {(value, value + 1)}
        except ValueError:
            follows = False
        if follows and all(symbol == symbols[0] for symbol in symbols):
            for index, axis in moved:
                shapes[index][axis] = symbols[0]
        else:
            list(map(int, symbols))
    return [Form(tuple(shape), form.dtype) for shape, form in zip(shapes, results, strict=True)]
