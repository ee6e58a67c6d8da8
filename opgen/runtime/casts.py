"""The wrapper of an op with int or bool outputs, or none. Kernels make floats that cast exactly."""

from __future__ import annotations

from typing import Any

from opgen.runtime.core import Methods, Values
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.record import Record
from opgen.runtime.seeds import apart_from_out, one_per_output, stored


class Casts:
    """An int or bool output has no derivative: its tangent is None, and its cotangent is unread."""

    def __init__(self, record: Record, inner: Methods) -> None:
        self._op, self.inner = record.name, inner
        self._names = [output.name for output in record.signature.outputs]
        self._kinds = [output.kind for output in record.signature.outputs]

    def _results(self, found: Any, out: Any = None) -> Any:
        """Any draws that the caller asked for follow the outputs."""
        results = found if isinstance(found, tuple) else (found,)
        outputs = [_cast(x, kind) for x, kind in zip(results, self._kinds, strict=False)]
        results = stored(self._op, out, outputs, self._names) + results[len(outputs) :]
        return results if isinstance(found, tuple) else results[0]

    def _of_floats(self, given: Any) -> Values:
        pairs = zip(one_per_output(self._op, self._names, *given), self._kinds, strict=True)
        return tuple(x if kind == "float" else None for x, kind in pairs)

    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        return self._results(self.inner.value(inputs, params, None, **options), out)

    def vjp(
        self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any
    ) -> tuple[Any, Pullback]:
        found, pull = self.inner.vjp(apart_from_out(inputs, out), params, None, wrt, **options)

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            return pull(self._of_floats(cotangents), out=out)

        rule = Rule(self._op, pull.saved, gradients)
        return self._results(found, out), Pullback(rule, (), guarded=False)

    def jvp(self, *arguments: Any, **options: Any) -> Values:
        found, changes = self.inner.jvp(*arguments, **options)
        tangents = self._of_floats([changes])
        return self._results(found), tangents if len(tangents) > 1 else tangents[0]

    def hvp(self, primals: Any, cotangents: Any, *arguments: Any, **options: Any) -> Any:
        return self.inner.hvp(primals, self._of_floats([cotangents]), *arguments, **options)


def _cast(array: Any, kind: str) -> Any:
    if kind == "bool":
        return array != 0
    if kind == "int":
        return array.long() if hasattr(array, "long") else array.astype(int)
    return array if kind == "float" else None
