"""Checks the arrays that go with a call's inputs and outputs: cotangents, tangents and `out=`."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from opgen.runtime.arguments import array_module, require_kind, to_array
from opgen.runtime.record import Input

if TYPE_CHECKING:
    from opgen.runtime.call import Call


def one_per_output(call: Call, given: Any, what: str) -> Sequence[Any]:
    if len(call.outputs) == 1:
        wrapped = isinstance(given, tuple) and len(given) == 1 and hasattr(given[0], "shape")
        return given if wrapped else (given,)
    return one_each(call.op, given, call.outputs, what)


def one_per_input(op: str, inputs: Sequence[Input], given: Any, what: str) -> tuple[Any, ...]:
    """Optional inputs at the end may be left out."""
    if type(given) in (tuple, list) and len(given) == len(inputs):
        return tuple(given)
    if isinstance(given, tuple | list) and all(i.optional for i in inputs[len(given) :]):
        given = (*given, *[None] * (len(inputs) - len(given)))
    return tuple(one_each(op, given, [item.name for item in inputs], what))


def checked_wrt(op: str, wrt: Any, differentiable: Collection[str]) -> tuple[str, ...]:
    """The inputs that `wrt` names. None stands for all that have a gradient."""
    names = tuple(differentiable if wrt is None else (wrt,) if isinstance(wrt, str) else wrt)
    for name in names:
        if name not in differentiable:
            raise ValueError(
                f"{op}: wrt names {name!r}, but the inputs with a gradient are "
                f"{', '.join(differentiable) or 'none'}"
            )
    return names


def named_tangents(
    op: str, inputs: Sequence[Input], given: Any, differentiable: Collection[str]
) -> dict[str, Any]:
    """A tangent or None for each input. One with no derivative must have None."""
    names = [item.name for item in inputs]
    named = dict(zip(names, one_per_input(op, inputs, given, "tangent"), strict=True))
    for name, tangent in named.items():
        if tangent is not None and name not in differentiable:
            raise ValueError(f"{op}: {name} has no derivative, so its tangent must be None")
    return named


def are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def one_each(op: str, given: Any, names: Sequence[str | None], what: str) -> Sequence[Any]:
    if not isinstance(given, tuple | list) or len(given) != len(names):
        found = f"{len(given)}" if isinstance(given, tuple | list) else type(given).__name__
        listed = ", ".join(map(str, names))
        raise ValueError(f"{op}: expected a tuple with one {what} each for {listed}; got {found}")
    return given


def checked_seeds(
    call: Call, given: Sequence[Any], names: Sequence[str], what: str
) -> tuple[Any, ...]:
    """An array like each of the named inputs or outputs. None stands for zeros."""
    seeds = []
    for name, value in zip(names, given, strict=True):
        place, label = call.frame.places[name], f"the {what} of {name}"
        if value is None:
            value = call.xp.broadcast_to(call.xp.zeros((), place.dtype), place.shape)
        if array_module([value], call.op) is not call.xp and getattr(value, "shape", None):
            raise TypeError(f"{call.op}: {label} must be a {call.xp.__name__} array")
        array = to_array(value, call.xp, call.op, label, place.dtype)
        require_kind(array, ["float"], call.op, label)
        if array.dtype.kind == "c" and call.frame.compute.kind != "c":
            raise TypeError(f"{call.op}: {label} is complex, but the inputs are real")
        if array.shape != place.shape:
            raise ValueError(
                f"{call.op}: {label} must have shape {place.shape}, but has shape {array.shape}"
            )
        seeds.append(array)
    return tuple(seeds)


def checked_tangents(call: Call, given: Sequence[Any]) -> tuple[Any, ...]:
    """From an entry per input to an array per differentiable input."""
    named = named_tangents(
        call.op, call.library.record.signature.inputs, given, call.differentiable
    )
    tangents = [named[name] for name in call.differentiable]
    return checked_seeds(call, tangents, call.differentiable, "tangent")


def checked_outs(call: Call, out: Any, names: Sequence[str | None]) -> tuple[Any, ...]:
    """An array or None for each of the named inputs or outputs. A name of None gets no result."""
    alone = len(names) == 1 and not isinstance(out, tuple | list)
    outs = tuple(one_each(call.op, (out,) if alone else out, names, "`out` entry"))
    for name, array in zip(names, outs, strict=True):
        if array is None:
            continue
        if name is None:
            raise ValueError(f"{call.op}: out has an array for an input that gets no gradient")
        place, label = call.frame.places[name], f"{call.op}: out, for {name},"
        if type(array) is not call.xp.ndarray:
            raise TypeError(
                f"{label} must be a {call.xp.__name__} array, not {type(array).__name__}"
            )
        if array.dtype != place.dtype:
            raise TypeError(f"{label} must be {place.dtype}, but is {array.dtype}")
        if array.shape != place.shape:
            raise ValueError(f"{label} must have shape {place.shape}, but has shape {array.shape}")
        if not getattr(array.flags, "writeable", True):
            raise ValueError(f"{label} is read-only")
    return outs
