"""The NumPy back end: runs a program's array function."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import kind_of
from opgen.runtime.arrays import functions, rows
from opgen.runtime.arrays.functions import Functions
from opgen.runtime.arrays.host import HOST, wide_sum
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.frame import Frame, OneStep, Place
from opgen.runtime.planner import Shape
from opgen.runtime.record import Count, Program, Rows
from opgen.runtime.streams import DISTRIBUTIONS, Stream


def drawn(stream: Stream, place: Place) -> Any:
    from opgen.runtime import philox

    compute = np.promote_types(np.float32, np.float32 if place.dtype.itemsize == 2 else place.dtype)
    key, number, kind, p, shift, scale = stream
    count, real = math.prod(place.shape), np.finfo(compute).dtype
    values = philox.draw(DISTRIBUTIONS[kind], key, number, count, real, p, shift, scale)
    return values.reshape(place.shape).astype(place.dtype, copy=False)


class _Bound:
    """Stands for a module, but has the `Functions` in place of its own."""

    def __init__(self, module: Any, bound: Functions) -> None:
        self._module, self._bound = module, bound

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bound if name in functions.NAMES else self._module, name)


def loop_of(program: Program, frame: Frame, name: str) -> Shape:
    """The shape that an argument, or an output's term, is broadcast to."""
    if name not in program.axes:
        return frame.without(program.over.get(name, ()))
    batch = range(len(frame.shape) - len(frame.sample.shape))
    own = (*batch, *frame.resolve(program.axes[name]))
    return tuple(extent if axis in own else 1 for axis, extent in enumerate(frame.shape))


def with_modules(function: Any, modules: Mapping[str, Any]) -> Any:
    """A copy in which these stand for `np` and the like, as they do in the functions it calls."""
    scope = {**function.__globals__, **modules}
    for name in function.__code__.co_names:
        if type(callee := scope.get(name)) is types.FunctionType:
            scope[name] = with_modules(callee, modules)
    return types.FunctionType(function.__code__, scope)


def called(
    program: Program, frame: Frame, values: Mapping[str, Any], function: Any
) -> Mapping[str, Any]:
    """The terms of a program, from arrays in the frame. `function` is its own, `with_modules`."""
    arguments = {name: values.get(name) for name in program.arguments}
    if "_need" in arguments:
        arguments["_need"] = frozenset(values["_need"])
    library = function.__globals__.get("rt")

    def numbers(name: str) -> Shape:
        return sum((frame.resolve((axis,)) for axis in program.axes[name]), ())

    for name in program.axes.keys() & arguments.keys():
        if arguments[name] is not None:
            whole = library.broadcast_to(arguments[name], loop_of(program, frame, name))
            arguments[name] = library.own_part(whole, numbers(name))
    found, is_one = function(*arguments.values()), len(program.outputs) == 1
    terms = {name: found if is_one else found[name] for name in values["_need"]}
    for name in program.axes.keys() & terms.keys():
        terms[name] = library.in_frame(frame, terms[name], numbers(name))
    return terms


def by_samples(
    library: ArrayLibrary,
    program: Program,
    frame: Frame,
    arrays: Mapping[str, Any],
    run: Callable[[Mapping[str, Any]], Mapping[str, Any]],
    wanted: Sequence[str],
) -> dict[str, Any]:
    """A function whose arrays have only their own axes takes a batch one sample at a time."""
    batch = frame.shape[: len(frame.shape) - len(frame.sample.shape)]
    shapes = {name: loop_of(program, frame.sample, name) for name in wanted}
    terms: dict[str, list[Any]] = {name: [] for name in wanted}
    whole = {
        name: library.broadcast_to(x, (*batch, *x.shape[len(batch) :]))
        for name, x in arrays.items()
    }
    for index in np.ndindex(batch):
        found = run({name: array[index] for name, array in whole.items()})
        for name, own in terms.items():
            own.append(library.broadcast_to(found[name], shapes[name]))
    stack, zero = library.function("stack"), library.as_array(0, frame.compute)
    return {
        name: stack(own).reshape((*batch, *own[0].shape)) if own else zero
        for name, own in terms.items()
    }


def _function(program: Program, frame: Frame, library: ArrayLibrary) -> Any:
    is_plain = not program.from_frame and not program.axes
    return program.function if is_plain else _bound(program.function, library, frame.compute)


@functools.lru_cache(maxsize=256)
def _bound(function: Any, library: ArrayLibrary, compute: Any) -> Any:
    bound, own = Functions(library, compute), function.__globals__
    return with_modules(function, {name: _Bound(own.get(name), bound) for name in ("np", "rt")})


def _constants(
    program: Program, frame: Frame, params: Mapping[str, Any], library: ArrayLibrary
) -> dict[str, Any]:
    values: dict[str, Any] = {**params, "_dtype": frame.compute.type}
    for name, constant in program.from_frame.items():
        if isinstance(constant, Rows):
            step = constant.step and _step(constant.step, OneStep(frame, constant), params, library)
            values[name] = functions.along(library, frame, constant, step or None)
        elif isinstance(constant, Count):
            values[name] = frame.count(constant)
        else:
            values[name] = frame.constant(constant, np)
    return values


def _step(
    program: Program, frame: Frame, params: Mapping[str, Any], library: ArrayLibrary
) -> rows.Step:
    constants = {**_constants(program, frame, params, library), "_need": program.outputs}
    shapes = {name: frame.place(program.like[name]).aligned for name in program.outputs}
    function = _function(program, frame, library)

    def step(arrays: Sequence[Any]) -> list[Any]:
        values = constants | dict(zip(program.seeds, arrays, strict=True))
        found = called(program, frame, values, function)
        return [
            library.broadcast_to(library.cast(found[n], frame.compute), shapes[n]) for n in shapes
        ]

    return step


def evaluate(
    program: Program,
    frame: Frame,
    params: Mapping[str, Any],
    arrays: Mapping[str, Any],
    wanted: Sequence[str],
) -> Mapping[str, Any]:
    """The terms of the `wanted` outputs, aligned in the frame but not yet of their own shapes."""
    read = {name: arrays[name] for output in wanted for name in program.outputs[output]}
    return terms(program, frame, params, operands(program, frame, read), wanted)


def operands(program: Program, frame: Frame, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Aligned, and in the types that they compute in."""
    values = {}
    with np.errstate(all="ignore"):
        for name, array in arrays.items():
            place = frame.place(program.like.get(name, name))
            if isinstance(array, Stream):
                kind = program.kinds.get(name, "float")
                array = drawn(array, place)
            else:
                kind = kind_of(array.dtype) or "float"
            dtype = {"float": frame.compute, "int": np.int64, "bool": np.bool_}[kind]
            if kind == "int" and array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
                dtype = np.uint64
            values[name] = place.align(array).astype(dtype, copy=False)
    return values


def terms(
    program: Program,
    frame: Frame,
    params: Mapping[str, Any],
    aligned: Mapping[str, Any],
    wanted: Sequence[str],
    library: ArrayLibrary = HOST,
) -> Mapping[str, Any]:
    if program.axes and frame.sample is not frame:
        one = functools.partial(
            terms, program, frame.sample, params, wanted=wanted, library=library
        )
        return by_samples(library, program, frame, aligned, one, wanted)
    values = {**_constants(program, frame, params, library), "_need": wanted, **aligned}
    with np.errstate(all="ignore"):
        return called(program, frame, values, _function(program, frame, library))


def run(
    program: Program,
    frame: Frame,
    params: Mapping[str, Any],
    arrays: Mapping[str, Any],
    places: Mapping[str, Place],
) -> tuple[Any, ...]:
    """Compute the outputs named in `places`."""
    terms = evaluate(program, frame, params, arrays, tuple(places))
    in_use = [array for array in arrays.values() if isinstance(array, np.ndarray)]
    results = []
    with np.errstate(all="ignore"):
        for name, place in places.items():
            loop = loop_of(program, frame, name)
            result = sum_to(np.asarray(terms[name], frame.compute), loop, place)
            is_odd = not result.flags.writeable or min(result.strides, default=0) < 0
            if is_odd or any(np.may_share_memory(result, a) for a in in_use):
                result = result.copy()
            in_use.append(result)
            results.append(result)
    return tuple(results)


def sum_to(term: Any, loop: Shape, place: Place) -> Any:
    if term.shape != loop:
        term = np.broadcast_to(term, loop)
    if summed := tuple(axis for axis, extent in enumerate(loop) if place.aligned[axis] != extent):
        term = wide_sum(term, summed)
    if place.dtype.kind != "c":
        term = term.real
    return place.unaligned(term).astype(place.dtype, copy=False)
