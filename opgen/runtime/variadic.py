"""The base class of generated ops that take any number of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgen.frameworks import is_being_compiled
from opgen.runtime.op import Op, Values
from opgen.runtime.record import Record
from opgen.runtime.seeds import checked_wrt, one_each

MOST_ARRAYS = 256


class VariadicOp(Op):
    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._count = len(record.signature.inputs)

    def _for(self, inputs: Any) -> Any:
        """What serves a call with this many inputs."""
        if isinstance(inputs, tuple | list) and len(inputs) == self._count:
            return self
        name, signature = self.record.name, self.record.signature
        assert signature.variadic is not None
        if not isinstance(inputs, tuple | list):
            raise TypeError(f"{name}: expected a tuple of primals, not {type(inputs).__name__}")
        others = [i.name for i in signature.inputs if i.name not in signature.variadic.members]
        count = len(inputs) - len(others)
        if signature.variadic.separate and count > 0:
            return _Separately(self, signature.variadic.name, count)
        if not 1 <= count <= MOST_ARRAYS:
            besides = f", besides {', '.join(others)}" if others else ""
            raise TypeError(
                f"{name}: {signature.variadic.name} must be 1 to {MOST_ARRAYS} arrays{besides}, "
                f"but the call has {len(inputs)} in all"
            )
        return _Resized(self, count)


class _Resized:
    """The op for another count, which is compiled on first use."""

    def __init__(self, op: Op, count: int) -> None:
        self._op, self._count = op, count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._op._library.resized(self._count), name)

    def _value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        # Dynamo cannot trace the compiler, so the adapter comes back here out of its sight.
        op = self._op if is_being_compiled(inputs) else self._op._library.resized(self._count)
        return op._value(inputs, params, out, **options)


class _Separately:
    """An op of one input and one output, applied to each of several arrays."""

    def __init__(self, op: Op, name: str, count: int) -> None:
        self._op, self._names = op, [f"{name}_{index}" for index in range(count)]

    def _each(self, given: Any, what: str) -> Sequence[Any]:
        return one_each(self._op.record.name, given, self._names, what)

    def _outs(self, out: Any) -> Sequence[Any]:
        return [None] * len(self._names) if out is None else self._each(out, "`out` entry")

    def _value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Values:
        pairs = zip(_apart(inputs, out), self._outs(out), strict=True)
        return tuple(self._op._value((x,), params, o, **options) for x, o in pairs)

    def _vjp(
        self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any
    ) -> tuple[Values, Any]:
        wanted = checked_wrt(self._op.record.name, wrt, self._names)
        pairs = [
            self._op._vjp((x,), params, o, None if name in wanted else (), **options)
            for name, x, o in zip(self._names, _apart(inputs, out), self._outs(out), strict=True)
        ]

        def pullback(*cotangents: Any, out: Any = None) -> Values:
            given = self._each(cotangents[0] if len(cotangents) == 1 else cotangents, "cotangent")
            columns = zip(pairs, _apart(given, out), self._outs(out), strict=True)
            return tuple(pull(seed, out=o)[0] for (_, pull), seed, o in columns)

        return tuple(result for result, _ in pairs), pullback

    def _jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> Values:
        pairs = zip(primals, self._each(tangents, "tangent"), strict=True)
        return tuple(
            zip(*(self._op._jvp((x,), (t,), params, **options) for x, t in pairs), strict=True)
        )

    def _hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Values:
        seeds = self._each(cotangents, "cotangent"), self._each(tangents, "tangent")
        return tuple(
            self._op._hvp((x,), c, (t,), params, **options)[0]
            for x, c, t in zip(primals, *seeds, strict=True)
        )


def _apart(arrays: Sequence[Any], out: Any) -> Sequence[Any]:
    """Copies, if there is an `out`: an early entry of it may be one of the later `arrays`."""
    return [a.copy() if out is not None and hasattr(a, "copy") else a for a in arrays]
