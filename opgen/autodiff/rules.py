"""NumPy's functions on traced arrays, each built from primitives and ops. None has a derivative of
its own. Parameters have NumPy's names, and those that are left out are refused."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opgen.autodiff import products, structure
from opgen.autodiff.operands import as_array, as_arrays, module_of, promoted
from opgen.autodiff.tape import concrete, is_differentiable
from opgen.autodiff.ufuncs import apply_ufunc, shipped

Function = Callable[..., Any]

RULES: dict[Any, Function] = {
    np.matmul: products.matmul,
    np.linalg.matmul: products.matmul,
    np.dot: products.dot,
    np.tensordot: products.tensordot,
    np.inner: products.inner,
    np.outer: products.outer,
    np.vdot: products.vdot,
    np.radians: np.deg2rad,
    np.degrees: np.rad2deg,
    np.fabs: partial(apply_ufunc, np.absolute),
}

QUERIES = frozenset(
    getattr(np, name)
    for name in """
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    logical_not isnan isinf isfinite isposinf isneginf signbit isclose allclose array_equal all any
    argmax argmin nanargmax nanargmin argsort argpartition argwhere nonzero flatnonzero
    count_nonzero searchsorted digitize shape ndim size result_type iscomplex isreal iscomplexobj
    isrealobj zeros_like ones_like empty_like may_share_memory shares_memory
    """.split()  # noqa: SIM905
)
"""The functions whose results do not vary smoothly with their arguments, and so are plain."""


def _rule(*functions: Any) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


# Elementwise


@_rule(np.absolute)
def _absolute(x: Any) -> Any:
    return np.hypot(x.real, x.imag) if x.dtype.kind == "c" else apply_ufunc(np.absolute, x)


@_rule(np.power)
def _power(x1: Any, x2: Any) -> Any:
    if type(x2) in (int, float) and x2 == 2:
        return apply_ufunc(np.square, x1)
    return apply_ufunc(np.power, x1, x2)


@_rule(np.float_power)
def _float_power(x1: Any, x2: Any) -> Any:
    return np.power(*promoted([x1, x2, np.float64(0)])[:2])


@_rule(np.ldexp)
def _ldexp(x1: Any, x2: Any) -> Any:
    # In two halves, because the power of two alone may overflow where the result does not.
    x1, x2 = as_arrays([x1, x2])
    one = module_of(x1).ones((), x1.dtype)
    return x1 * np.ldexp(one, x2 // 2) * np.ldexp(one, x2 - x2 // 2)


@_rule(np.divmod)
def _divmod(x1: Any, x2: Any) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@_rule(np.modf)
def _modf(x: Any) -> Any:
    return np.fmod(np.where(np.isinf(x), 0, x), 1), np.trunc(x)


@_rule(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    return np.round(concrete(a), decimals)


@_rule(np.where)
def _where(condition: Any, *branches: Any) -> Any:
    if len(branches) != 2:
        return np.where(concrete(condition), *map(concrete, branches))
    x, y = promoted(branches, weak=True)
    xp = module_of(condition, x, y)
    condition = as_array(concrete(condition), xp).astype(bool, copy=False)
    return shipped("where")(condition, x, y) if is_differentiable(x) else xp.where(condition, x, y)


@_rule(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


# Conversions


def astype(x: Any, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return concrete(x).astype(dtype, order)
    if not dtype.isnative or not is_differentiable(as_array(np.empty(0, dtype))):
        raise TypeError(f"astype: a traced array cannot become {dtype}")
    if x.dtype.kind == "c" and dtype.kind != "c":
        warnings.warn("astype discards the imaginary part", np.exceptions.ComplexWarning, 3)
    if dtype == x.dtype and order == "K":
        return x
    return structure.convert(x, dtype=dtype, order=order)


RULES[np.astype] = astype


@_rule(np.copy)
def _copy(a: Any, order: str = "K") -> Any:
    return structure.convert(a, dtype=a.dtype, order=order)


@_rule(np.real)
def _real(val: Any) -> Any:
    return structure.convert(val, dtype=np.finfo(val.dtype).dtype) if val.dtype.kind == "c" else val


@_rule(np.imag)
def _imag(val: Any) -> Any:
    return structure.imag(val) if val.dtype.kind == "c" else np.zeros_like(val)


@_rule(np.conjugate)
def _conjugate(x: Any) -> Any:
    return structure.conjugate(x) if x.dtype.kind == "c" else x


@_rule(np.angle)
def _angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


@_rule(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    fill = as_array(fill_value, module_of(a)).astype(a.dtype if dtype is None else dtype)
    return np.broadcast_to(fill, a.shape if shape is None else shape).copy()


# Reductions


def _accumulation(
    name: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    a = a if dtype is None else a.astype(dtype)
    reduce = shipped(name) if is_differentiable(a) else partial(getattr(np, name), dtype=dtype)
    return reduce(a, axis=axis, keepdims=keepdims)


def _extreme(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return shipped(name)(a, axis=axis, keepdims=keepdims)


RULES |= {f: partial(_accumulation, f.__name__) for f in (np.sum, np.mean, np.prod)}
RULES |= dict.fromkeys((np.max, np.amax), partial(_extreme, "max"))
RULES |= dict.fromkeys((np.min, np.amin), partial(_extreme, "min"))


def _squared_magnitude(x: Any) -> Any:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


@_rule(np.var)
def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = _squared_magnitude(a - a.mean(axis, keepdims=True))
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    count = math.prod(a.shape[axis] for axis in axes)
    mean = squares.mean(axis, keepdims=keepdims)
    return mean / (max(count - float(ddof), 0) / count) if ddof and count else mean


@_rule(np.std)
def _std(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return _root(_var(a, axis, ddof=ddof, keepdims=keepdims), 2)


def _root(x: Any, degree: float) -> Any:
    """With a slope of 0 at 0, which makes that a norm's gradient there too."""
    return np.where(x == 0, 0, np.sqrt(x) if degree == 2 else x ** (1 / degree))


@_rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    rank = x.ndim if axis is None else len(normalize_axis_tuple(axis, x.ndim))
    if ord is None or (ord, rank) in ((2, 1), ("fro", 2)):
        return _root(_squared_magnitude(x).sum(axis, keepdims=keepdims), 2)
    if rank != 1 or isinstance(ord, str) or ord == 0:
        raise TypeError(f"numpy.linalg.norm has no gradient rule for ord={ord!r} over {rank} axes")
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    return _root((abs(x) ** float(ord)).sum(axis, keepdims=keepdims), float(ord))


@_rule(np.cumsum)
def _cumsum(a: Any, axis: int | None = None) -> Any:
    return structure.cumsum(a.ravel() if axis is None or not a.ndim else a, axis=axis or 0)


@_rule(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


@_rule(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError(f"numpy.diff: n must not be negative, but is {n}")
    for _ in range(n):
        a = _along(a, axis, slice(1, None)) - _along(a, axis, slice(-1))
    return a


# Shapes


@_rule(np.reshape)
def _reshape(a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None) -> Any:
    letter = structure.index_order(a, order)
    return structure.reshape(a, shape=newshape if shape is None else shape, order=letter)


@_rule(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return _reshape(a, a.size, order)


@_rule(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    axes = range(a.ndim)[::-1] if axes is None else axes
    return structure.transpose(a, axes=normalize_axis_tuple(axes, a.ndim))


@_rule(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return structure.broadcast_to(array, shape=shape)


@_rule(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    arrays = as_arrays(args)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


# NumPy itself works out the next three families, on a stand-in for the array.


def _with_new_shape(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    return a.reshape(function(np.broadcast_to(0, a.shape), *args, **kwargs).shape)


def _with_new_axes(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    return a.transpose(function(np.empty(range(a.ndim)), *args, **kwargs).shape)


def _with_new_positions(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    positions = module_of(a).arange(a.size).reshape(a.shape)
    return a.ravel()[function(positions, *args, **kwargs)]


def _at_least(function: Function, *arys: Any) -> Any:
    results = tuple(_with_new_shape(function, array) for array in as_arrays(arys))
    return results[0] if len(results) == 1 else results


RULES |= {f: partial(_with_new_shape, f) for f in (np.squeeze, np.expand_dims)}
RULES |= {f: partial(_at_least, f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)}
RULES |= {
    f: partial(_with_new_axes, f)
    for f in (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose)
}
RULES |= {
    f: partial(_with_new_positions, f)
    for f in (np.take, np.take_along_axis, np.repeat, np.tile, np.roll, np.diagonal, np.delete)
}


def _along(a: Any, axis: int, index: Any) -> Any:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), index)]


@_rule(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


@_rule(np.sort)
def _sort(a: Any, axis: int | None = -1) -> Any:
    return np.take_along_axis(a, np.argsort(a, axis), axis)


@_rule(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return _with_new_positions(np.diag, v, k)
    xp = module_of(v)
    return np.concatenate([xp.zeros(1, v.dtype), v])[xp.diag(xp.arange(1, v.size + 1), k)]


def _triangle(function: Function, m: Any, k: int = 0) -> Any:
    return np.where(function(module_of(m).ones(m.shape[-2:], bool), k), m, 0)


RULES |= {f: partial(_triangle, f) for f in (np.tril, np.triu)}


# Joining and splitting


@_rule(np.concatenate)
def _concatenate(arrays: Any, axis: int | None = 0) -> Any:
    arrays = promoted(list(arrays))
    if axis is None:
        arrays, axis = [array.ravel() for array in arrays], 0
    return structure.concatenate(*arrays, axis=axis)


@_rule(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Any:
    arrays = as_arrays(list(arrays))
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"numpy.stack: the arrays must have one shape, not {sorted(shapes)}")
    return _concatenate([np.expand_dims(array, axis) for array in arrays], axis)


@_rule(np.hstack)
def _hstack(tup: Any) -> Any:
    arrays = [np.atleast_1d(array) for array in as_arrays(list(tup))]
    return _concatenate(arrays, min(arrays[0].ndim - 1, 1))


@_rule(np.vstack)
def _vstack(tup: Any) -> Any:
    return _concatenate([np.atleast_2d(array) for array in as_arrays(list(tup))])


@_rule(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _concatenate(
        [a if a.ndim > 1 else a.reshape(a.size, 1) for a in as_arrays(list(tup))], 1
    )


@_rule(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return _concatenate([arr, values], axis)


def _split(function: Function, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    parts = function(np.arange(ary.shape[axis]), indices_or_sections)
    return [_along(ary, axis, slice(p[0], p[-1] + 1) if p.size else slice(0)) for p in parts]


RULES |= {f: partial(_split, f) for f in (np.split, np.array_split)}
