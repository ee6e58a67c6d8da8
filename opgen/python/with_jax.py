"""Traces JAX code: JAX makes its jaxpr, whose primitives are read here one by one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from opgen.python import formulas, moves
from opgen.python.calls import OpCall
from opgen.python.formulas import apply, reduce, where
from opgen.python.trace import NO_VALUES, Abstract, Dim, Refused, Value, active, kind_of, unknown
from opgen.python.writes import placed

_NAMES = {
    **{"max": "maximum", "min": "minimum", "logistic": "sigmoid", "rem": "fmod"},
    **{"is_finite": "isfinite", "erf_inv": "erfinv", "bessel_i0e": "i0e", "bessel_i1e": "i1e"},
    **{"copy": "positive", "copy_p": "positive", "name": "positive", "add_any": "add"},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
}
_CALLS = ("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat2", "custom_jvp_call")
_LONGEST_SCAN = 32
_REDUCTIONS = {"and": "all", "or": "any"} | {how: how for how in ("sum", "prod", "max", "min")}


# A helper under `jit` has another jaxpr here, in which each call to an op is this primitive.
_is_tracing = jax.make_user_context(False)
_op_call = core.Primitive("opgen_call")
_op_call.multiple_results = True
_op_call.def_abstract_eval(
    lambda *_, call: [
        jax.core.ShapedArray(like.shape, jax.dtypes.canonicalize_dtype(like.dtype))
        for like in call.results
    ]
)


def called(call: OpCall, arrays: Sequence[Any]) -> list[Any]:
    return _op_call.bind(*map(jax.numpy.asarray, arrays), call=call)


class _Leaf:
    def __init__(self, value: Value, shape: Any) -> None:
        self.output = value, Abstract.of(shape)


def run(
    call: Callable[[dict[str, Any]], Any], inputs: Mapping[str, Abstract], params: Mapping[str, Any]
) -> Any:
    trace = active.get()
    values = [trace.input(name, given) for name, given in inputs.items()]
    shapes = [jax.ShapeDtypeStruct(given.shape, given.dtype) for given in inputs.values()]

    def traced(*arguments: Any) -> Any:
        with _is_tracing(True):
            return call({**params, **dict(zip([*inputs, *params], arguments, strict=False))})

    try:
        closed, results = jax.make_jaxpr(traced, return_shape=True)(*shapes, *params.values())
        values += [Value(f"_p{number}") for number in range(len(params))]
    except Exception:  # Python may need the params' values. Any other error comes again.
        trace.decided.update(params)
        try:
            closed, results = jax.make_jaxpr(traced, return_shape=True)(*shapes)
        except jax.errors.ConcretizationTypeError as error:
            raise Refused(NO_VALUES).with_traceback(error.__traceback__) from None
    leaves, structure = jax.tree.flatten(results)
    return jax.tree.unflatten(structure, list(map(_Leaf, _evaluate(closed, values, True), leaves)))


def output(result: Any) -> tuple[Value, Abstract] | None:
    return result.output if isinstance(result, _Leaf) else None


def _constant(array: Any) -> Value:
    if np.ndim(array) or isinstance(array, jax.core.Tracer):
        return active.get().capture(jax.numpy.asarray(array))
    scalar = np.asarray(array)
    # The shortest decimal, which is what the user wrote before it was rounded.
    number = float(str(scalar)) if scalar.dtype == np.float32 else scalar.item()
    return formulas.typed(formulas.constant(number), scalar.dtype)


def _evaluate(closed: Any, arguments: Sequence[Value], is_users: bool = False) -> list[Value]:
    trace, jaxpr = active.get(), getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known |= zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ())), strict=True)

    def read(atom: Any) -> Value:
        return _constant(atom.val) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        summary = source_info_util.summarize(equation.source_info) if is_users else ""
        if line := re.match(r"(.*?):(\d+)(:\d+)? \(", summary):
            trace.where = line[1], int(line[2])
        found = _primitive(equation, [read(atom) for atom in equation.invars])
        values = [found] if isinstance(found, Value) else found
        for variable, value in zip(equation.outvars, values, strict=True):
            known[variable] = formulas.typed(value, variable.aval.dtype)
    return [read(atom) for atom in jaxpr.outvars]


def _primitive(equation: Any, operands: list[Value]) -> Any:
    name, options = equation.primitive.name, equation.params
    if not equation.outvars:
        raise unknown(name)
    result = equation.outvars[0].aval
    if name in _CALLS:
        inner = options.get("jaxpr") or options["call_jaxpr"]
        if name == "custom_jvp_call":
            origin = inner.jaxpr.debug_info
            if "/jax/" not in origin.func_src_info.replace("\\", "/"):
                raise Refused("the rule of a `custom_jvp` would be lost. Use `stop_gradient`.")
            if origin.func_name in formulas.ELEMENTWISE:
                return formulas.elementwise(origin.func_name, operands, result.dtype)
        return _evaluate(inner, operands)
    if equation.primitive is _op_call:
        return options["call"].traced(operands)
    if name == "convert_element_type":
        return formulas.converted(operands[0], equation.invars[0].aval.dtype, result.dtype)
    if name == "div" and kind_of(result.dtype) == "int":
        return formulas.elementwise("trunc_divide", operands, result.dtype)
    if name == "stop_gradient" and kind_of(result.dtype) != "float":
        return operands[0]
    if name.startswith("reduce_") and name[7:] in _REDUCTIONS:
        if name[7:] in ("and", "or") and kind_of(result.dtype) != "bool":
            raise unknown(name)
        return reduce(_REDUCTIONS[name[7:]], operands[0], options["axes"])
    if name in _RULES:
        return _RULES[name](result.shape, *operands, **options)
    if _NAMES.get(name, name) in formulas.ELEMENTWISE:
        return formulas.elementwise(_NAMES.get(name, name), operands, result.dtype)
    raise unknown(name)


def _broadcast(shape: Any, x: Value, /, broadcast_dimensions: Any, **_: Any) -> Value:
    dims = dict(zip(broadcast_dimensions, x.dims, strict=True))
    return moves.broadcast(x.with_dims(dims.get(p, ()) for p in range(len(shape))), shape)


def _reshape(shape: Any, x: Value, /, dimensions: Any, **_: Any) -> Value:
    return moves.reshape(x if dimensions is None else moves.permute(x, dimensions), shape)


def _slice(_: Any, x: Value, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    bounds = zip(start_indices, limit_indices, strides or [1] * x.ndim, strict=True)
    for place, bound in enumerate(bounds):
        x = moves.sliced(x, place, slice(*map(int, bound)))
    return x


def _dot(_: Any, a: Value, b: Value, dimension_numbers: Any, **__: Any) -> Value:
    summed, batch = (list(zip(*pair, strict=True)) for pair in dimension_numbers)
    shared = {theirs: ours for ours, theirs in summed + batch}
    labels = [shared.get(place, a.ndim + place) for place in range(b.ndim)]
    free = [label for label in (*range(a.ndim), *labels) if label not in shared.values()]
    return formulas.contract([(a, range(a.ndim)), (b, labels)], [p for p, _ in batch] + free)


def _select(_: Any, which: Value, *cases: Value) -> Value:
    if not which.is_condition:
        raise unknown("select_n")
    return where(which, cases[1], cases[0])


def _pad(_: Any, x: Value, fill: Value, padding_config: Any) -> Value:
    if any(between for _, _, between in padding_config):
        raise unknown("pad between entries")
    return moves.pad(x, [(int(low), int(high)) for low, high, _ in padding_config], fill)


def _running(how: str) -> Callable[..., Value]:
    def rule(_: Any, x: Value, axis: int, reverse: bool) -> Value:
        flipped = [axis] * reverse
        return moves.flip(formulas.running(how, moves.flip(x, flipped), axis), flipped)

    return rule


def _gather(shape: Any, x: Value, starts: Value, /, slice_sizes: Any, **options: Any) -> Value:
    """An index that is out of range is clamped, or gives the fill value."""
    numbers, every = options["dimension_numbers"], range(len(shape))
    batch = [place for place in every if place not in numbers.offset_dims]
    gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    labels = dict(zip(sorted({*range(x.ndim)} - {*gone}), numbers.offset_dims, strict=True))
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    labels |= {place: batch[own] for place, own in pairs}
    indices, inside = {}, []
    for place in {*range(x.ndim)} - {*numbers.start_index_map, *numbers.operand_batching_dims}:
        x = moves.sliced(x, place, slice(slice_sizes[place]))
    for count, place in enumerate(numbers.start_index_map):
        start = moves.select(starts, -1, count)
        start = start.with_dims(start.dims[batch.index(p)] if p in batch else () for p in every)
        index = _clamped(start, x, place, slice_sizes[place])
        inside.append(formulas.condition("{0} == {1}", start, index))
        if (own := labels.pop(place, None)) is not None:
            along = moves.positions([shape[p] if p == own else 1 for p in every], own)
            index = apply("{0} + {1}", index, along)
        indices[place] = index, every
    result = moves.gather((x, [labels.get(p) for p in range(x.ndim)]), indices, every)
    for test in inside if options["mode"].name == "FILL_OR_DROP" else ():
        fill = options["fill_value"]
        result = where(test, result, np.nan if fill is None else np.asarray(fill).item())
    return result


def _dynamic_slice(shape: Any, x: Value, /, *starts: Value, **_: Any) -> Value:
    indices = {}
    for place in (place for place in range(x.ndim) if shape[place] != x.shape[place]):
        start = _clamped(starts[place], x, place, shape[place])
        indices[place] = apply("{0} + {1}", start, moves.positions([shape[place]], 0)), [place]
    labels = [None if place in indices else place for place in range(x.ndim)]
    return moves.gather((x, labels), indices, range(x.ndim))


def _clamped(start: Value, x: Value, place: int, window: int | Dim) -> Value:
    """So that a window of that length, which starts there, lies inside `x`."""
    length = formulas.length_of(window) if isinstance(window, tuple) else window
    last = Value(f"({formulas.length_of(x.dims[place])} - {length})")
    return apply("minimum(maximum({0}, 0), {1})", start, last)


def _update_slice(_: Any, x: Value, part: Value, /, *starts: Value) -> Value:
    cut = [place for place in range(x.ndim) if part.shape[place] != x.shape[place]]
    return placed(x, part, {p: _clamped(starts[p], x, p, part.dims[p]) for p in cut}, "{1}")


def _scatter(how: str) -> Callable[..., Value]:
    """For `.at[...]` with ints and plain slices, which has one window."""

    def rule(_: Any, x: Value, starts: Value, part: Value, /, **options: Any) -> Value:
        numbers, dims = options["dimension_numbers"], iter(part.dims)
        if starts.ndim != 1 or numbers.operand_batching_dims:
            raise Refused("`.at` can be compiled with ints and slices that have no step")
        gone = numbers.inserted_window_dims
        part = part.with_dims(() if place in gone else next(dims) for place in range(x.ndim))
        at = {p: Value("(0)") for p in range(x.ndim) if part.shape[p] != x.shape[p]}
        for count, place in enumerate(numbers.scatter_dims_to_operand_dims):
            start = moves.select(starts, 0, count)
            clips = options["mode"].name == "CLIP"
            at[place] = _clamped(start, x, place, part.dims[place]) if clips else start
        return placed(x, part, at, how)

    return rule


def _scan(_: Any, /, *operands: Value, jaxpr: Any, length: int, **options: Any) -> list[Value]:
    """It is written out step by step."""
    if not 0 < length <= _LONGEST_SCAN:
        raise Refused(f"a scan of over {_LONGEST_SCAN} steps needs a spec with a recurrence")
    fixed, count = options["num_consts"], options["num_carry"]
    order = -1 if options["reverse"] else 1
    states, emitted = list(operands[fixed : fixed + count]), []
    for time in range(length)[::order]:
        now = [moves.select(x, 0, time) for x in operands[fixed + count :]]
        results = _evaluate(jaxpr, [*operands[:fixed], *states, *now])
        states = results[:count]
        emitted.append(results[count:])
    return [*states, *(_stack(None, *each, axis=0) for each in zip(*emitted[::order], strict=True))]


def _stack(_: Any, *parts: Value, axis: int) -> Value:
    return moves.concat([x.with_dims((*x.dims[:axis], (), *x.dims[axis:])) for x in parts], axis)


_RULES: dict[str, Callable[..., Any]] = {
    **{"broadcast_in_dim": _broadcast, "reshape": _reshape, "slice": _slice, "pad": _pad},
    **{"dot_general": _dot, "select_n": _select, "gather": _gather, "stack": _stack},
    **{how: _running(how) for how in ("cumsum", "cumprod", "cummax")},
    **{"dynamic_slice": _dynamic_slice, "dynamic_update_slice": _update_slice, "scan": _scan},
    **{"scatter": _scatter("{1}"), "scatter-add": _scatter("{0} + {1}")},
    **{"scatter-sub": _scatter("{0} - {1}"), "scatter-mul": _scatter("{0} * {1}")},
    "tile": lambda _, x, reps: moves.tiled(x, reps),
    "integer_pow": lambda _, x, y: apply(f"{{0}}**({int(y)})", x),
    "clamp": lambda _, low, x, high: apply("minimum(maximum({1}, {0}), {2})", low, x, high),
    "round": lambda _, x, rounding_method: apply(
        "round({0})" if rounding_method else "sign({0}) * floor(abs({0}) + 0.5)", x
    ),
    "argmax": lambda _, x, axes, **__: reduce("argmax", x, axes),
    "argmin": lambda _, x, axes, **__: reduce("argmin", x, axes),
    "squeeze": lambda shape, x, dimensions: moves.reshape(x, shape),
    "transpose": lambda _, x, permutation: moves.permute(x, permutation),
    "concatenate": lambda _, *parts, dimension: moves.concat(parts, dimension),
    "split": lambda _, x, sizes, axis: moves.pieces(x, axis, list(map(int, sizes))),
    "unstack": lambda _, x, axis: [moves.select(x, axis, n) for n in range(x.shape[axis])],
    "rev": lambda _, x, dimensions: moves.flip(x, dimensions),
    "iota": lambda _, shape, dimension, **__: moves.positions(shape, dimension),
}
"""A rule takes the shape of the (first) result, the operands, and the primitive's options."""
