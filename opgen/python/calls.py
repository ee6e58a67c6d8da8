"""A compiled op that a traced function calls. It becomes a call in the spec, which inlines it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opgen.python import moves
from opgen.python.formulas import lined_up, one_axis_each
from opgen.python.trace import NO_WRITES, Abstract, Axis, Refused, Value, active
from opgen.runtime import hooks
from opgen.runtime.arguments import named_dtype
from opgen.runtime.config import current
from opgen.runtime.frame import Place
from opgen.runtime.op import Op
from opgen.runtime.record import Count, First
from opgen.runtime.updates import ever_updated

Run = tuple[int, ...]
"""The axes of the callee's frame that make up one axis of an array."""


class Calls:
    """Takes the place of a framework's adapter during a trace."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def value(
        self,
        op: Op,
        inputs: Sequence[Any],
        params: Sequence[Any],
        out: Any,
        keepdims: bool,
        rng: Any,
        draws: Sequence[Any],
        returned: Sequence[bool],
    ) -> Any:
        if out is not None:
            raise Refused(f"`out=` cannot be traced. {NO_WRITES}")
        if rng is not None or any(returned) or any(draw is not None for draw in draws):
            raise Refused(f"the draws of `{op.__name__}` are the function's: leave out their names")
        call = OpCall(op, inputs, params, keepdims)
        results = self._reader.called(call, [x for x in inputs if _is_array(x)])
        return tuple(results) if results[1:] else results[0]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise Refused("an op's derivatives and a scan in layers cannot be traced: call it outside")


def handed_over(op: Op, inputs: Sequence[Any], params: Sequence[Any], options: Any) -> Any:
    """The `__opgen_op__` of a traced array, for a call whose first input is a real one."""
    if active.get(None) is None:
        raise TypeError(f"{op.__name__}: an array was kept from a trace of `opgen.op`")
    return hooks.adapter_for(op.__name__, inputs).value(op, inputs, params, **options)


class OpCall:
    """The op's own runtime checks the arguments, and says which of their axes meet."""

    def __init__(
        self, op: Op, inputs: Sequence[Any], params: Sequence[Any], keepdims: bool
    ) -> None:
        self._op, self._signature = op, op.record.signature
        self._is_array = list(map(_is_array, inputs))
        self._inputs = [None if _is_array(x) else x for x in inputs]
        forms = tuple(hollow(x) if _is_array(x) else x for x in inputs)
        plain = tuple(float(p) if isinstance(p, float) else p for p in params)
        undrawn = (None,) * len(self._signature.draws)
        self._call, kept = (
            op.core.new_call(forms, plain, k, undrawn)[0] for k in (False, keepdims)
        )
        if self._call.variant.update is not None:
            raise Refused(f"`{op.__name__}` would change the caller's array: call it outside")
        places = map(kept.frame.places.__getitem__, kept.outputs)
        self.results = [Abstract(place.shape, place.dtype.name) for place in places]
        # A mode that the function sets is part of its formula. Otherwise the spec follows the flag.
        is_fixed = current.get() is not active.get().settings or ever_updated(op.record)
        has_modes = any("train" in when for v in op.record.variants for when in v.when)
        self._train = current.get().train if has_modes and is_fixed else None

    def traced(self, arrays: Sequence[Value]) -> list[Value]:
        """The outputs, from those of the arguments that are arrays."""
        trace, frame = active.get(), self._call.frame
        names = list(itertools.compress(self._call.names, self._is_array))
        runs = [list(_runs(frame.places[name])) for name in names]
        placed, dims = lined_up(list(zip(map(one_axis_each, arrays), runs, strict=True)))
        axes = {run: dim[0] if dim else Axis(1, "1") for run, dim in dims.items()}
        terms = {}
        for name, own, (value, renamed) in zip(names, runs, placed, strict=True):
            whole = trace.moved(value, renamed, [(axes[run],) for run in own])
            if whole.shape != value.shape and self._reduces_a_broadcast():
                message = f"`{self._op.__name__}` reduces an array that is broadcast"
                raise Refused(f"{message}. Give its arguments one shape.")
            terms[name] = trace.in_order(whole)
        call = trace.call(f"{self._name()}({', '.join(self._arguments(terms, axes))})")
        outputs = self._call.outputs
        parts = [f"{call}[{n}]" for n in range(len(outputs))] if outputs[1:] else [call]
        found = (
            _result(t, frame.places[name], axes) for t, name in zip(parts, outputs, strict=True)
        )
        return [moves.reshape(x, like.shape) for x, like in zip(found, self.results, strict=True)]

    def _reduces_a_broadcast(self) -> bool:
        """Arguments are passed at full length, which changes only a reduction of such a one."""
        call, count = self._call, self._call.frame.count
        return "_fixed" in call.when or any(
            count(Count(each.axes, each.over, each.span)) != count(Count(each.axes, each.over))
            for each in call.variant.value.from_frame.values()
            if isinstance(each, Count | First)
        )

    def _name(self) -> str:
        """An op that does not ship with opgen joins the spec, under a name that hides no other."""
        op, trace = self._op, active.get()
        if type(op).__module__.startswith("opgen.ops."):
            return f"opgen.ops.{op.__name__}"
        if op.spec not in trace.callees:
            prefix = f"{trace.name}_{len(trace.callees) + 1}_"
            trace.callees[op.spec] = prefix + op.__name__, _prefixed(op.spec, prefix)
        return trace.callees[op.spec][0]

    def _arguments(self, terms: dict[str, str], axes: dict[Any, Axis]) -> Iterator[str]:
        signature, trace = self._signature, active.get()
        for given, number in zip(signature.inputs, self._inputs, strict=True):
            terms.setdefault(given.name, "None" if number is None else trace.number(number))
        lists = {members[0]: (name, members) for name, members in signature.lists.items()}
        for name, is_optional in ((given.name, given.optional) for given in signature.inputs):
            if name in lists:
                name, members = lists[name]
                terms[name] = f"({', '.join(map(terms.pop, members))},)"
            if name in terms:
                is_positional = signature.variadic and not is_optional
                yield terms[name] if is_positional else f"{name}={terms[name]}"
        for param in signature.params:
            value = self._call.params[param.name]
            if param.type == "axis" and value is not None:
                along = [axes.get((axis,)) for axis in self._call.frame.resolve((param.name,))]
                value = f"({', '.join(map(str, along))})" if all(along) else repr(value)
            elif param.type in ("float", "int") and value is not None:
                value = trace.number(value)
            else:
                value = repr(value)
            if param.type != "dtype":
                yield f"{param.name}={value}"
        if self._train is not None and "train" not in self._call.params:
            yield f"train={self._train}"


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype")


def hollow(array: Any) -> Any:
    """An array of that shape with no memory, on which NumPy itself works out shapes."""
    like = Abstract.of(array if _is_array(array) else np.asarray(array))
    return np.broadcast_to(np.zeros((), named_dtype(like.dtype)), like.shape)


def _runs(place: Place) -> Iterator[Run]:
    axes = iter(place.axes)
    return (tuple(itertools.islice(axes, n)) for n in place.joins or [1] * len(place.axes))


def _result(term: str, place: Place, known: dict[Any, Axis]) -> Value:
    """It has its arguments' axes by name. Where the callee makes one, subscripts name them all."""
    trace, pairs = active.get(), zip(_runs(place), place.shape, strict=True)
    # An empty axis that is reduced and kept has no entry to take.
    sizes = {run: n for run, n in pairs if run not in known or known[run].size >= n}
    axes = tuple(known.get(run) or Axis(size) for run, size in sizes.items())
    if not known.keys() >= sizes.keys():
        term = f"{term}[{', '.join(map(str, axes))}]"
    whole = Value(trace.let(term, axes, axes or None), [(axis,) for axis in axes])
    single = [axis for axis, size in zip(axes, sizes.values(), strict=True) if size == 1]
    dims = [() if axis in single else (axis,) for axis in axes]
    return trace.moved(whole, dict.fromkeys(single, "0"), dims)


def _prefixed(spec: str, prefix: str) -> str:
    """With its ops renamed. Inside an op its own name means a function, and so it stays."""
    ops = [text.partition(":") for text in re.split(r"\n+(?=\w)", spec.strip())]
    texts = []
    for name, _, body in ops:
        for other in (other for other, _, _ in ops if other != name):
            body = re.sub(rf"(?<![\w.]){other}(?=\s*\()|(?<=cell: ){other}\b", prefix + other, body)
        texts.append(f"{prefix}{name}:{body}\n")
    return "\n".join(texts)
