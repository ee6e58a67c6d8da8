"""Generated ops on the tape. Each of an op's programs is a primitive, whose rule runs others."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any

from opgen.autodiff import orders
from opgen.autodiff.orders import Path
from opgen.autodiff.tape import (
    Primitive,
    Step,
    Tape,
    Tracer,
    concrete,
    current,
    is_traced,
    next_order,
    traced,
)
from opgen.runtime import layouts
from opgen.runtime.call import Call
from opgen.runtime.op import Op
from opgen.runtime.pullback import Pullback

Values = tuple[Any, ...]


def apply_op(op: Op, inputs: Values, params: Values, options: dict[str, Any]) -> Any:
    """Take over a call of `op` that has a traced input."""
    name, draws = op.record.name, options["draws"]
    if options["out"] is not None:
        raise TypeError(f"{name}: `out=` is an in-place write, which cannot be differentiated")
    if draws:
        for draw, value in zip(op.record.signature.draws, draws, strict=True):
            if is_traced(value):
                raise TypeError(f"{name}: {draw.name} is traced, but a draw gets no gradient")
        draws = tuple(map(concrete, draws))
    values = tuple(map(concrete, inputs))
    call, arrays = op.core.bind(values, params, options["keepdims"], options["rng"], draws)
    results = _at_one_level(op, call, inputs, arrays) or _value(
        *_with_tracers(call, inputs, arrays), op=op, call=call
    )
    return op.core.packed(call, results, arrays, options["returned"])


def _at_one_level(op: Op, call: Call, inputs: Values, arrays: Values) -> Values | None:
    """A short cut past `_value` for the commonest call: one output, and one tape in all."""
    parents: list[Any] = [None] * len(arrays)
    tape, needed = None, [False] * len(arrays)
    for index, value in enumerate(inputs):
        if isinstance(value, Tracer) and call.names[index] in call.differentiable:
            if value._value is not arrays[index] or tape not in (None, value._tape):
                return None
            tape, parents[index], needed[index] = value._tape, value._node, True
    if tape is None or not tape.open or len(call.outputs) > 1:
        return None
    (result,), pullback = _first_order(op, call, tape, tuple(needed), arrays)
    return (traced(result, tape, (next_order(), pullback, tuple(parents))),)


def _first_order(
    op: Op, call: Call, tape: Tape, needed: tuple[bool, ...], arrays: Values
) -> tuple[Values, Any]:
    plan = FirstOrder.of(call, needed, tape.plain_cotangents)
    results = call.forward(arrays, plan.backward.forward)
    known, count = arrays + results, len(arrays)
    kept = [known[i] if i >= count or needed[i] else tape.guard.keep(known[i]) for i in plan.kept]
    return results[: len(call.outputs)], MethodType(plan.pull, tuple(kept))


def _with_tracers(call: Call, inputs: Sequence[Any], arrays: Values) -> Values:
    """The `arrays` that `bind` gave, traced again where the op has a gradient."""
    return tuple(
        given if isinstance(given, Tracer) and name in call.differentiable else array
        for name, given, array in zip(call.names, inputs, arrays, strict=False)
    ) + tuple(arrays[len(inputs) :])


class FirstOrder:
    """The gradients asked of one `Call` on plain arrays, and the least that they need kept."""

    def __init__(self, call: Call, needed: Sequence[bool], plain_cotangents: bool) -> None:
        self.call, self.needed = call, needed
        wrt = [name for name, wanted in zip(call.names, needed, strict=False) if wanted]
        self.backward = backward = call.backward(wrt)
        known = (*call.names, *backward.forward)
        self.kept = list(backward.saved_indices)
        """Positions among the call's arrays, followed by the results of `backward.forward`."""
        if not plain_cotangents:
            behind = orders.behind_caches(call, backward.saved)
            self.kept += [i for i, n in enumerate(known) if n in behind and i not in self.kept]
        self._names = [known[index] for index in self.kept]
        self._count = len(backward.saved_indices)
        self._draws = (None,) * (len(call.names) - len(backward.inputs))

    @classmethod
    def of(cls, call: Call, needed: Sequence[bool], plain_cotangents: bool) -> FirstOrder:
        key = (cls, needed, plain_cotangents)
        if (plan := call.shortcuts.get(key)) is None:
            plan = call.shortcuts[key] = cls(call, needed, plain_cotangents)
        return plan

    def pull(self, kept: Values, *cotangents: Any) -> Sequence[Any]:
        backward, saved = self.backward, kept[: self._count]
        runner = (
            backward.runners.get(layouts.key(saved + cotangents)) if backward.complete else None
        )
        if runner is not None:
            return runner(saved + cotangents + backward.no_outs) + self._draws
        if is_traced(*cotangents):
            named = dict(zip(self._names, kept, strict=True))
            arrays = tuple(map(named.get, self.call.names))
            return _gradients(self.call, (), self.needed, arrays, *cotangents)
        return Pullback(backward, saved, guarded=False)(*map(current, cotangents)) + self._draws


@Primitive
def _value(*arrays: Any, op: Op, call: Call) -> Values:
    return call.forward(arrays, call.outputs)


@_value.define_vjp
def _(step: Step, *arrays: Any, op: Op, call: Call) -> Any:
    if is_traced(*arrays):
        return _value(*arrays, op=op, call=call), pullback_of(step, call)
    return _first_order(op, call, step.tape, step.needed, tuple(map(concrete, arrays)))


def pullback_of(step: Step, call: Call, path: Path = ()) -> Any:
    """A pullback that can itself be differentiated with respect to every input."""
    arrays = tuple(map(step.keep, range(len(step.inputs))))
    return partial(_gradients, call, path, step.needed, arrays)


@Primitive
def _derivative(*arrays: Any, call: Call, path: Path, wanted: tuple[str, ...]) -> Values:
    """`arrays` are the call's, then the program's seeds.

    None is a seed of zeros, or an input that was not kept because only zeros are multiplied by it.
    """
    program = call.program(path)
    named = dict(zip((*call.names, *program.seeds), arrays, strict=True))
    for name, array in named.items():
        if array is None and (name in program.seeds or name in call.frame.places):
            place = call.place(program, name)
            filler = call.xp.full((), name not in program.seeds, place.dtype)
            named[name] = call.xp.broadcast_to(filler, place.shape)
    return call.run(program, named, wanted)


@_derivative.define_vjp
def _(step: Step, *arrays: Any, call: Call, path: Path, wanted: tuple[str, ...]) -> Any:
    pullback, outputs = pullback_of(step, call, path), call.program(path).outputs

    def pull(*cotangents: Any) -> Sequence[Any]:
        return pullback(*map(dict(zip(wanted, cotangents, strict=True)).get, outputs))

    return _derivative(*arrays, call=call, path=path, wanted=wanted), pull


def _gradients(
    call: Call, path: Path, needed: Sequence[bool], arrays: Values, *cotangents: Any
) -> list[Any]:
    """The vjp of the program at `path`: a gradient or None for each of `arrays`."""
    count = len(call.names)
    own, seeds = arrays[:count], arrays[count:]
    of_inputs = [call.names.index(name) for name in call.differentiable]
    asked = [position for position, wanted in enumerate(needed) if wanted]
    gradients: list[Any] = [None] * len(arrays)
    for term in orders.reverse(call, path, seeds, cotangents, of_inputs, range(count, len(arrays))):
        if wanted := orders.live_outputs(call, term, asked):
            found = _derivative(*own, *term[1], call=call, path=term[0], wanted=tuple(wanted))
            for position, gradient in zip(wanted.values(), found, strict=True):
                gradients[position] = gradient
    return gradients
