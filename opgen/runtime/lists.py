"""The wrapper of an op that takes lists, of whose arrays its core has an input each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import hooks
from opgen.runtime.arguments import library_of
from opgen.runtime.core import Methods, Values
from opgen.runtime.nests import leaves
from opgen.runtime.pullback import Pullback, Rule
from opgen.runtime.record import Input, Signature
from opgen.runtime.seeds import checked_wrt, one_per_input, stored


def entries(op: str, label: str, value: Any, count: int | None) -> Sequence[Any]:
    """Those of a list or of a stacked array. A `count` of None is any number but 0."""
    if (type(value) is list or type(value) is tuple) and len(value) == count:
        return value
    rank = getattr(value, "ndim", None)
    if rank == 0 or isinstance(value, str | Mapping) or not hasattr(value, "__len__"):
        what = "a 0-d array" if rank == 0 else type(value).__name__
        raise TypeError(f"{op}: {label} must be a list or a stacked array, not {what}")
    if count is None and not len(value):
        raise ValueError(f"{op}: {label} is empty, but needs at least one time step")
    if count not in (None, len(value)):
        raise ValueError(f"{op}: {label} must have {count} entries, but has {len(value)}")
    if isinstance(value, list | tuple) or (type(value) is np.ndarray and value.ndim > 1):
        return list(value)
    # The gradient of each subscript of a tensor would be as large as all of it.
    return value.unbind() if hasattr(value, "unbind") else [value[n] for n in range(len(value))]


def nested_like(value: Any, parts: Sequence[Any]) -> Any:
    """None if the parts are None."""
    if parts[0] is None:
        return None
    if isinstance(value, list | tuple):
        return list(parts) if isinstance(value, list) else tuple(parts)
    return library_of(parts[0]).stack(list(parts))


def relabelled(error: Exception, labels: Mapping[str, str]) -> Exception:
    """With the names that the caller knows the core's inputs by."""
    op, colon, text = str(error).partition(": ")
    subject = r"\b\w+(?= (must|is|has|of shape)\b)"
    return type(error)(op + colon + re.sub(subject, lambda m: labels.get(m[0], m[0]), text))


def outer_inputs(signature: Signature) -> dict[str, tuple[Input, Sequence[str]]]:
    """For each of the op's own inputs, the core's first, and the names of a list's arrays."""
    owners = {member: name for name, members in signature.lists.items() for member in members}
    found: dict[str, tuple[Input, Sequence[str]]] = {}
    for given in signature.inputs:
        name = owners.get(given.name, given.name)
        found.setdefault(name, (given, signature.lists.get(name, ())))
    return found


class Lists:
    def __init__(self, op: Any, inner: Methods) -> None:
        record, self._whole = op.record, op
        self._op, self._inner, self._inputs = record.name, inner, outer_inputs(record.signature)
        inputs = tuple(given._replace(name=name) for name, (given, _) in self._inputs.items())
        self._outer = record._replace(signature=record.signature._replace(inputs=inputs))
        self._labels = {
            member: f"{name}[{index}]"
            for name, members in record.signature.lists.items()
            for index, member in enumerate(members)
        }

    def _flat(self, values: Sequence[Any], what: str = "") -> Values:
        found: list[Any] = []
        for (name, (given, members)), value in zip(self._inputs.items(), values, strict=True):
            if members and not (value is None and (what or given.optional)):
                found += entries(self._op, what + name, value, len(members))
            else:
                found += [value] * max(len(members), 1)
        return tuple(found)

    def _nested(self, inputs: Values, flat: Values) -> Values:
        found, start = [], 0
        for (_, members), value in zip(self._inputs.values(), inputs, strict=True):
            parts = flat[start : (start := start + max(len(members), 1))]
            found.append(nested_like(value, parts) if members else parts[0])
        return tuple(found)

    def _run(self, method: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except (TypeError, ValueError) as error:
            raise relabelled(error, self._labels) from None

    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> Any:
        # Dynamo cannot trace what follows, so the adapter comes back here out of its sight.
        if hooks.is_being_compiled(arrays := leaves(inputs)):
            adapter = hooks.adapter_for(self._op, arrays)
            return adapter.traced(self._whole, None, inputs, params, out, **options)
        return self._run(self._inner.value, self._flat(inputs), params, out, **options)

    def vjp(self, inputs: Values, params: Values, out: Any, wrt: Any, **options: Any) -> Any:
        if wrt is not None:
            given = zip(self._inputs.items(), inputs, strict=True)
            moving = [n for (n, (own, _)), x in given if x is not None and not own.const]
            names = checked_wrt(self._op, wrt, moving)
            wrt = tuple(member for name in names for member in self._inputs[name][1] or [name])
        results, pull = self._run(self._inner.vjp, self._flat(inputs), params, out, wrt, **options)
        kinds = tuple(
            type(value)() if isinstance(value, list | tuple) else None for value in inputs
        )

        def gradients(_: Values, cotangents: Values, out: Any) -> Values:
            found = self._nested(kinds, self._run(pull, *cotangents))
            return stored(self._op, out, found, list(self._inputs))

        saved = tuple(self._labels.get(name, name) for name in pull.saved)
        return results, Pullback(Rule(self._op, saved, gradients), (), guarded=False)

    def _seeded(self, primals: Any, tangents: Any) -> tuple[Values, Values, Values]:
        inputs = one_per_input(self._outer, primals, "primal")
        moves = self._flat(one_per_input(self._outer, tangents, "tangent"), "the tangent of ")
        return inputs, self._flat(inputs), moves

    def jvp(self, primals: Any, tangents: Any, params: Values, **options: Any) -> Any:
        return self._run(self._inner.jvp, *self._seeded(primals, tangents)[1:], params, **options)

    def hvp(
        self, primals: Any, cotangents: Any, tangents: Any, params: Values, **options: Any
    ) -> Any:
        inputs, flat, moves = self._seeded(primals, tangents)
        found = self._run(self._inner.hvp, flat, cotangents, moves, params, **options)
        return self._nested(inputs, found)
