"""Checks the arrays that go with a call's inputs and outputs: cotangents, tangents and `out=`."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from opgen.runtime.arguments import DType, array_module, require_kind, to_array
from opgen.runtime.planner import Shape

if TYPE_CHECKING:
    from opgen.runtime.call import Call


def one_per_output(op: str, outputs: Sequence[str], *cotangents: Any) -> Sequence[Any]:
    """Several come as one tuple, or one by one. A tuple of numbers is an array."""
    if not cotangents:
        raise TypeError(f"{op}: the pullback takes a cotangent for {', '.join(outputs)}")
    given = cotangents[0] if len(cotangents) == 1 else cotangents
    if len(outputs) == 1:
        wrapped = isinstance(given, tuple) and len(given) == 1 and _is_whole_seed(given[0])
        return given if wrapped else (given,)
    return one_each(op, given, outputs, "cotangent")


def _is_whole_seed(value: Any) -> bool:
    return value is None or hasattr(value, "shape")


def one_per_input(record: Any, given: Any, what: str) -> tuple[Any, ...]:
    """Optional inputs at the end may be left out."""
    inputs = record.signature.inputs
    if type(given) in (tuple, list) and len(given) == len(inputs):
        return tuple(given)
    if isinstance(given, tuple | list) and all(i.optional for i in inputs[len(given) :]):
        given = (*given, *[None] * (len(inputs) - len(given)))
    return tuple(one_each(record.name, given, [item.name for item in inputs], what))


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


def named_tangents(record: Any, given: Any, differentiable: Collection[str]) -> dict[str, Any]:
    """A tangent or None for each input. One with no derivative must have None."""
    names = [item.name for item in record.signature.inputs]
    named = dict(zip(names, one_per_input(record, given, "tangent"), strict=True))
    for name, tangent in named.items():
        if tangent is not None and name not in differentiable:
            raise ValueError(
                f"{record.name}: {name} has no derivative, so its tangent must be None"
            )
    return named


def are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def one_each(op: str, given: Any, names: Sequence[str | None], what: str) -> Sequence[Any]:
    if not isinstance(given, tuple | list) or len(given) != len(names):
        found = f"{len(given)}" if isinstance(given, tuple | list) else type(given).__name__
        listed = ", ".join(map(str, names))
        raise ValueError(f"{op}: expected a tuple with one {what} each for {listed}; got {found}")
    return given


def checked_seed(op: str, label: str, value: Any, xp: Any, dtype: DType) -> Any:
    """A cotangent or tangent as an array of `xp`. Python numbers take `dtype`."""
    if array_module([value], op) is not xp and getattr(value, "shape", None):
        raise TypeError(f"{op}: {label} must be a {xp.__name__} array")
    array = to_array(value, xp, op, label, dtype)
    require_kind(array, ["float"], op, label)
    return array


def require_fit(op: str, label: str, seed: Any, shape: Shape, compute: DType) -> None:
    """`seed` need have only a shape and a dtype."""
    if seed.dtype.kind == "c" and compute.kind != "c":
        raise TypeError(f"{op}: {label} is complex, but the inputs are real")
    if seed.shape != shape:
        raise ValueError(f"{op}: {label} must have shape {shape}, but has shape {seed.shape}")


def checked_seeds(
    call: Call, given: Sequence[Any], names: Sequence[str], what: str
) -> tuple[Any, ...]:
    """An array like each of the named inputs or outputs. None stands for zeros."""
    seeds = []
    for name, value in zip(names, given, strict=True):
        place, label = call.frame.places[name], f"the {what} of {name}"
        if value is None:
            value = zeros_like(place, call.xp)
        seeds.append(checked_seed(call.op, label, value, call.xp, place.dtype))
        require_fit(call.op, label, seeds[-1], place.shape, call.frame.compute)
    return tuple(seeds)


def zeros_like(form: Any, xp: Any) -> Any:
    """They take no memory."""
    return xp.broadcast_to(xp.zeros((), form.dtype), form.shape)


def checked_tangents(call: Call, given: Sequence[Any]) -> tuple[Any, ...]:
    """From an entry per input to an array per differentiable input."""
    named = named_tangents(call.library.record, given, call.differentiable)
    tangents = [named[name] for name in call.differentiable]
    return checked_seeds(call, tangents, call.differentiable, "tangent")


def checked_outs(call: Call, out: Any, names: Sequence[str | None]) -> tuple[Any, ...]:
    """An array or None for each of the named inputs or outputs. A name of None gets no result."""
    outs = tuple(_one_out_each(call.op, out, names))
    for name, array in zip(names, outs, strict=True):
        if array is not None:
            _require_out(call.op, name, array, name and call.frame.places[name], call.xp)
    return outs


def stored(op: str, out: Any, results: Sequence[Any], names: Sequence[str]) -> tuple[Any, ...]:
    """Copy `results` into `out`, which is nested like them, once all of it is known to fit."""
    if out is None:
        return tuple(results)
    copies = []

    def match(target: Any, result: Any, name: str) -> Any:
        if target is None:
            return result
        if isinstance(result, list | tuple):
            labels = [f"{name}[{index}]" for index in range(len(result))]
            targets = one_each(op, target, labels, "`out` entry")
            return type(result)(map(match, targets, result, labels))
        xp = array_module([result], op)
        if result is not None and type(result) is not xp.ndarray:
            raise TypeError(f"{op}: `out=` goes only with plain NumPy or CuPy arrays")
        _require_out(op, name, target, result, xp)
        copies.append((target, result))
        return target

    found = tuple(map(match, _one_out_each(op, out, names), results, names))
    for target, result in copies:
        target[...] = result
    return found


def apart_from_out(arrays: Sequence[Any], out: Any) -> tuple[Any, ...]:
    """Copies, if there is an `out`: it may be one of `arrays`, which are still to be read."""
    return tuple([a.copy() if out is not None and hasattr(a, "copy") else a for a in arrays])


def _one_out_each(op: str, out: Any, names: Sequence[str | None]) -> Sequence[Any]:
    alone = len(names) == 1 and not isinstance(out, tuple | list)
    return one_each(op, (out,) if alone else out, names, "`out` entry")


def _require_out(op: str, name: str | None, array: Any, result: Any, xp: Any) -> None:
    """`result` need have only a shape and a dtype."""
    if result is None:
        raise ValueError(f"{op}: out has an array for {name or 'an input'}, which gets no gradient")
    label = f"{op}: out, for {name},"
    if type(array) is not xp.ndarray:
        raise TypeError(f"{label} must be a {xp.__name__} array, not {type(array).__name__}")
    if array.dtype != result.dtype:
        raise TypeError(f"{label} must be {result.dtype}, but is {array.dtype}")
    if array.shape != result.shape:
        raise ValueError(f"{label} must have shape {result.shape}, but has shape {array.shape}")
    if not getattr(array.flags, "writeable", True):
        raise ValueError(f"{label} is read-only")
