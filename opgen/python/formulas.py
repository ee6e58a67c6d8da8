"""Elementwise work, reductions and products of traced values, lined up by position."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from opgen.python.trace import Axis, Dim, Refused, Value, active, keep_apart, kind_of

Labelled = tuple[Value, Sequence[Hashable]]
"""A label for each dim, as in `einsum`. None leaves a dim out of the lining up."""

_SAME_NAME = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt square reciprocal abs absolute fabs sign
    floor ceil trunc rint sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh acosh
    atanh arcsinh arccosh arctanh erf erfc erfinv lgamma gammaln digamma sigmoid expit ndtr log_ndtr
    ndtri i0 i0e i1 i1e sinc isnan isinf isfinite stop_gradient erfcx erfcinv
"""
_BINARY = "maximum minimum atan2 arctan2 hypot logaddexp copysign fmod remainder"
_OPERATORS = {
    "+": "add",
    "-": "sub subtract",
    "*": "mul multiply",
    "/": "div divide",
    "//": "floor_divide",
    "**": "pow power",
    "<": "lt less",
    "<=": "le less_equal",
    ">": "gt greater",
    ">=": "ge greater_equal",
    "==": "eq equal",
    "!=": "ne not_equal",
}
_LOGIC = {"and": "{0} and {1}", "or": "{0} or {1}", "xor": "{0} != {1}", "not": "not {0}"}
ELEMENTWISE = {
    **{name: f"{name}({{0}})" for name in _SAME_NAME.split()},
    **{name: f"{name}({{0}}, {{1}})" for name in _BINARY.split()},
    **{name: f"{{0}} {sign} {{1}}" for sign, names in _OPERATORS.items() for name in names.split()},
    **{f"{kind}_{name}": text for name, text in _LOGIC.items() for kind in ("logical", "bitwise")},
    **{"neg": "-{0}", "negative": "-{0}", "positive": "{0}", "relu": "where({0} <= 0, 0, {0})"},
    **{"deg2rad": "{0} * acos(-1) / 180", "rad2deg": "{0} * 180 / acos(-1)"},
    **{"radians": "{0} * acos(-1) / 180", "degrees": "{0} * 180 / acos(-1)"},
    "trunc_divide": "trunc({0} / {1})",
    "heaviside": "heaviside({0}, {1})",
    "log_expit": "-log(1 + exp(-{0}))",
    "xlogy": "where({0} == 0 and ({1} <= 0 or {1} == inf), 0, {0} * log({1}))",
    "xlog1py": "where({0} == 0 and ({1} <= -1 or {1} == inf), 0, {0} * log1p({1}))",
}
"""By the names that the libraries have for them."""
_CONDITIONS = """
    isnan isinf isfinite lt le gt ge eq ne less less_equal greater greater_equal equal not_equal
"""


def constant(number: Any) -> Value:
    return Value(active.get().number(number))


def new_dim(size: int, length: str = "") -> Dim:
    return () if size == 1 else (Axis(size, length or active.get().number(size)),)


def length_of(axes: Iterable[Axis]) -> str:
    return f"({' * '.join(f'len({axis})' for axis in axes) or 1})"


def unjoined(value: Value, place: int) -> Value:
    """With at most one axis for that dim."""
    if len(parts := value.dims[place]) < 2:
        return value
    whole = Axis(value.shape[place], length_of(parts))
    indices = {}
    for count, part in enumerate(parts):
        index = f"{whole} // {length_of(parts[count + 1 :])}" if parts[count + 1 :] else str(whole)
        indices[part] = f"{index} % len({part})" if count else index
    dims = (*value.dims[:place], (whole,), *value.dims[place + 1 :])
    return active.get().moved(value, indices, dims)


def one_axis_each(value: Value) -> Value:
    return functools.reduce(unjoined, range(value.ndim), value)


def lined_up(
    operands: Sequence[Labelled],
) -> tuple[list[tuple[Value, dict[Axis, str]]], dict[Hashable, Dim]]:
    """The dim of each label, and for each operand the subscripts that put its axes there."""
    values = [value for value, _ in operands]
    places: dict[Hashable, list[tuple[int, int]]] = {}
    for number, (value, labels) in enumerate(operands):
        for place, label in zip(range(value.ndim), labels, strict=True):
            if label is not None:
                places.setdefault(label, []).extend([(number, place)] * bool(value.dims[place]))
    for found in places.values():
        if len({values[n].shape[p] for n, p in found}) > 1:
            shapes = " and ".join(str(value.shape) for value in values)
            raise ValueError(f"the shapes {shapes} do not fit")
        if len({tuple(axis.size for axis in values[n].dims[p]) for n, p in found}) > 1:
            for n, p in found:
                values[n] = unjoined(values[n], p)
    dims: dict[Hashable, Dim] = dict.fromkeys(places, ())
    taken: list[Axis] = []
    for label, found in places.items():
        for met in zip(*(values[n].dims[p] for n, p in found), strict=True):
            free = [axis.root for axis in met if axis.root not in taken]
            taken.append(free[0] if free else Axis(met[0].size, f"len({met[0]})"))
            dims[label] += (taken[-1],)
    keep_apart(taken)
    renamed: list[dict[Axis, str]] = [{} for _ in values]
    for label, found in places.items():
        for n, p in found:
            pairs = zip(values[n].dims[p], dims[label], strict=True)
            renamed[n] |= {own: str(target) for own, target in pairs if not own.join(target)}
    return list(zip(values, renamed, strict=True)), dims


def combined(formula: str, operands: Sequence[Labelled], result: Iterable[Hashable]) -> Value:
    trace, (placed, dims) = active.get(), lined_up(operands)
    terms = [trace.moved(value, indices, ()).term for value, indices in placed]
    return Value(trace.let(formula.format(*terms)), [dims[label] for label in result])


def apply(formula: str, *operands: Any) -> Value:
    """`{0}` is the first operand. They are values or numbers, and broadcast."""
    values = [each if isinstance(each, Value) else constant(each) for each in operands]
    rank = max(value.ndim for value in values)
    return combined(formula, [(v, range(rank - v.ndim, rank)) for v in values], range(rank))


def condition(formula: str, *operands: Any) -> Value:
    result = apply(formula, *operands)
    return Value(result.term, result.dims, is_condition=True)


def truth(value: Any) -> Value:
    is_ready = isinstance(value, Value) and value.is_condition
    return value if is_ready else condition("{0} != 0", value)


def where(test: Any, chosen: Any, otherwise: Any) -> Value:
    return apply("where({0}, {1}, {2})", truth(test), chosen, otherwise)


def elementwise(name: str, operands: Sequence[Any], dtype: Any) -> Value:
    """`dtype` is that of the result."""
    if name.startswith(("logical", "bitwise")):
        if kind_of(dtype) != "bool":
            raise Refused("the bits of an int cannot be compiled: use `//` and `%`")
        return condition(ELEMENTWISE[name], *map(truth, operands))
    _require_no_wrapping(dtype)
    values = [each if isinstance(each, Value) else constant(each) for each in operands]
    result = (condition if name in _CONDITIONS.split() else apply)(ELEMENTWISE[name], *values)
    # Rounding cannot change how an int compares with a small one.
    is_safe = result.is_condition and any(re.fullmatch(r"\(-?\d{1,7}\)", v.term) for v in values)
    if kind_of(dtype) != "float" and not is_safe:
        trace = active.get()
        trace.counted |= {v.term: v for v in (*values, result) if trace.is_from_ints(v)}
    return result


def with_exact_ints(result: Value, bits: int) -> Value:
    """Formulas compute in floats, so a call must fail where an int is too large for one."""
    for value in active.get().counted.values():
        count = reduce("sum", apply(f"where(2**{bits} <= abs({{0}}) < inf, 1, 0)", value))
        result = apply("require({1} == 0, {0})", result, count)
    return result


def _require_no_wrapping(dtype: Any) -> None:
    if kind_of(dtype) == "int" and str(dtype).removeprefix("torch.") not in ("int32", "int64"):
        raise Refused(f"{dtype} wraps round, and formulas do not: use int64 or a float")


def typed(value: Value, dtype: Any) -> Value:
    return truth(value) if kind_of(dtype) == "bool" else value


def converted(value: Value, source: Any, dtype: Any) -> Value:
    """Between floats nothing is rounded: a formula is exact until its output."""
    kinds = kind_of(source), kind_of(dtype)
    if kinds[1] == "int" and kinds[0] != "bool" and str(source) != str(dtype):
        _require_no_wrapping(dtype)
        return apply("stop_gradient(trunc({0}))", value) if kinds[0] == "float" else value
    if kinds[0] == "bool" != kinds[1]:
        return where(value, 1, 0)
    return typed(value, dtype)


def places_of(axis: Any, rank: int) -> list[int]:
    """From a library's `axis` argument, where None means all."""
    given = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if any(not -max(rank, 1) <= place < max(rank, 1) for place in given):
        raise IndexError(f"axis {axis} is out of range for an array with {rank} axes")
    return [place % rank for place in given if rank]


def reduce(how: str, value: Value, axis: Any = None, keepdims: bool = False) -> Value:
    if how in ("any", "all"):
        return truth(reduce("max" if how == "any" else "min", where(value, 1, 0), axis, keepdims))
    trace, places = active.get(), places_of(axis, value.ndim)
    if how in ("argmax", "argmin") and len(places) > 1:
        flat = reduce(how, value.with_dims([value.axes]), 0)
        return flat.with_dims([()] * value.ndim * keepdims)
    if how in ("argmax", "argmin") and places:
        value = unjoined(value, places[0])
    dims = [() if p in places else dim for p, dim in enumerate(value.dims)]
    dims = [dim for place, dim in enumerate(dims) if keepdims or place not in places]
    gone = [axis for place in sorted(places) for axis in value.dims[place]]
    if not gone:
        return Value("(0)" if how in ("argmax", "argmin") else value.term, dims)
    name, _ = trace.declared(value.term, value.axes)
    formula = f"{how}({name}, axis=({', '.join(map(str, gone))}))"
    return Value(trace.let(formula, [axis for dim in dims for axis in dim]), dims)


def variance(value: Value, axis: Any, keepdims: bool, correction: float) -> Value:
    result = reduce("mean", apply("({0} - {1})**2", value, reduce("mean", value, axis, True)), axis)
    places = places_of(axis, value.ndim)
    if correction:
        count = Value(length_of(a for place in places for a in value.dims[place]))
        result = apply("{0} * {1} / maximum({1} - {2}, 0)", result, count, correction)
    rest = iter(result.dims)
    dims = [() if place in places else next(rest) for place in range(value.ndim)]
    return result.with_dims(dims) if keepdims else result


def norm(value: Value, order: float, axis: Any, keepdims: bool) -> Value:
    if math.isinf(order):
        return reduce("max" if order > 0 else "min", apply("abs({0})", value), axis, keepdims)
    plain = {0: ("{0} != 0", "{0}"), 1: ("abs({0})", "{0}"), 2: ("{0}**2", "sqrt({0})")}
    inner, outer = plain.get(order, ("abs({0})**{1}", "{0}**(1 / {1})"))  # type: ignore[call-overload]
    return apply(outer, reduce("sum", apply(inner, value, order), axis, keepdims), order)


def log_sum_exp(value: Value, axis: Any, keepdims: bool) -> Value:
    return apply("log({0})", reduce("sum", apply("exp({0})", value), axis, keepdims))


def running(how: str, value: Value, axis: int) -> Value:
    if math.prod(value.shape[place] for place in places_of(axis, value.ndim)) == 1:
        return value
    trace, value = active.get(), unjoined(value, axis % value.ndim)
    name, _ = trace.declared(value.term, value.axes)
    return Value(trace.let(f"{how}({name}, {value.dims[axis][0]})"), value.dims)


def contract(operands: Sequence[Labelled], result: Sequence[Hashable]) -> Value:
    """The sum of products over the labels that the result lacks."""
    every = list(dict.fromkeys([*result, *(label for _, own in operands for label in own)]))
    product = combined(" * ".join(f"{{{n}}}" for n in range(len(operands))), operands, every)
    return reduce("sum", product, range(len(result), len(every)))


def matmul(left: Value, right: Value) -> Value:
    rows, columns = ["row"] * (left.ndim > 1), ["column"] * (right.ndim > 1)
    batches = [range(2 - value.ndim, 0) for value in (left, right)]
    if left.shape[-1] != right.shape[-1 - len(columns)]:
        raise ValueError(f"the shapes {left.shape} and {right.shape} do not fit in a product")
    operands = [(left, [*batches[0], *rows, "k"]), (right, [*batches[1], "k", *columns])]
    return contract(operands, [*max(batches, key=len), *rows, *columns])
