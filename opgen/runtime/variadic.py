"""The wrapper of an op that takes any number of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgen.runtime import hooks
from opgen.runtime.core import Methods, Values
from opgen.runtime.library import Library
from opgen.runtime.lists import outer_inputs
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.seeds import apart_from_out, checked_wrt, one_each, one_per_output

MOST_ARRAYS = 256


class Variadic:
    """`inner` serves the count that the module holds. Others are compiled on first use."""

    def __init__(self, library: Library, inner: Methods) -> None:
        self._library, self._inner = library, inner
        self._inputs = list(outer_inputs(library.record.signature))
        self._count = len(self._inputs)

    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        if len(inputs) == self._count and not options:  # Passing `**options` takes a tenth longer.
            return self._inner.value(inputs, params, out)
        return self._for(inputs).value(inputs, params, out, **options)

    def vjp(self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any) -> Any:
        if len(inputs) == self._count and not options:
            return self._inner.vjp(inputs, params, out, wrt)
        return self._for(inputs).vjp(inputs, params, out, wrt, **options)

    def jvp(self, primals: Any, *arguments: Any, **options: Any) -> Any:
        return self._for(primals).jvp(primals, *arguments, **options)

    def hvp(self, primals: Any, *arguments: Any, **options: Any) -> Any:
        return self._for(primals).hvp(primals, *arguments, **options)

    def _for(self, inputs: Any) -> Methods:
        name, signature = self._library.record.name, self._library.record.signature
        assert signature.variadic is not None
        if not isinstance(inputs, tuple | list):
            raise TypeError(f"{name}: expected a tuple of primals, not {type(inputs).__name__}")
        if len(inputs) == self._count:
            return self._inner
        others = [own for own in self._inputs if own not in signature.variadic.members]
        count = len(inputs) - len(others)
        if signature.variadic.separate and count > 0:
            return _Separately(name, self._inner, signature.variadic.name, count)
        if not 1 <= count <= MOST_ARRAYS:
            besides = f", besides {', '.join(others)}" if others else ""
            raise TypeError(
                f"{name}: {signature.variadic.name} must be 1 to {MOST_ARRAYS} arrays{besides}, "
                f"but the call has {len(inputs)} in all"
            )
        # Dynamo cannot trace the compiler, so the adapter comes back here out of its sight.
        if hooks.is_being_compiled(inputs):
            return self._inner
        return self._library.resized(count)._methods


class _Separately:
    """An op of one input and one output, applied to each of several arrays."""

    def __init__(self, op: str, inner: Methods, name: str, count: int) -> None:
        self._op, self._inner = op, inner
        self._names = [f"{name}_{index}" for index in range(count)]

    def _each(self, given: Any, what: str) -> Sequence[Any]:
        return one_each(self._op, given, self._names, what)

    def _outs(self, out: Any) -> Sequence[Any]:
        return [None] * len(self._names) if out is None else self._each(out, "`out` entry")

    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Values:
        pairs = zip(apart_from_out(inputs, out), self._outs(out), strict=True)
        return tuple(self._inner.value((x,), params, o, **options) for x, o in pairs)

    def vjp(
        self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any
    ) -> tuple[Values, Pullback]:
        wanted = checked_wrt(self._op, wrt, self._names)
        columns = zip(self._names, apart_from_out(inputs, out), self._outs(out), strict=True)
        pairs = [
            self._inner.vjp((x,), params, o, None if name in wanted else (), **options)
            for name, x, o in columns
        ]
        results, pulls = zip(*pairs, strict=True)

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            seeds = apart_from_out(one_per_output(self._op, self._names, *cotangents), out)
            columns = zip(pulls, seeds, self._outs(out), strict=True)
            return tuple(pull(seed, out=o)[0] for pull, seed, o in columns)

        saved = tuple(name for pull in pulls for name in pull.saved)
        return results, Pullback(Rule(self._op, saved, gradients), (), guarded=False)

    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> Values:
        pairs = zip(primals, self._each(tangents, "tangent"), strict=True)
        return tuple(
            zip(*(self._inner.jvp((x,), (t,), params, **options) for x, t in pairs), strict=True)
        )

    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        seeds = self._each(cotangents, "cotangent"), self._each(tangents, "tangent")
        return tuple(
            self._inner.hvp((x,), c, (t,), params, **options)[0]
            for x, c, t in zip(primals, *seeds, strict=True)
        )
