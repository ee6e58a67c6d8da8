"""NumPy's arithmetic on traced arrays, built from primitives and ops."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opgen.autodiff import products, structure
from opgen.autodiff.operands import as_array, as_arrays, module_of, promoted
from opgen.autodiff.roots import as_root
from opgen.autodiff.shapes import along
from opgen.autodiff.table import RULES, rule
from opgen.autodiff.tape import concrete, is_differentiable
from opgen.autodiff.ufuncs import rule_of, shipped
from opgen.runtime.arguments import kind_of

RULES |= {
    np.matmul: products.matmul,
    np.linalg.matmul: products.matmul,
    np.dot: products.dot,
    np.tensordot: products.tensordot,
    np.inner: products.inner,
    np.outer: products.outer,
    np.vdot: products.vdot,
    np.cross: products.cross,
    np.radians: np.deg2rad,
    np.degrees: np.rad2deg,
    np.fabs: rule_of(np.absolute),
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


# Elementwise


@rule(np.absolute)
def _absolute(x: Any) -> Any:
    return np.hypot(x.real, x.imag) if x.dtype.kind == "c" else rule_of(np.absolute)(x)


@rule(np.power)
def _power(x1: Any, x2: Any) -> Any:
    if type(x2) in (int, float) and x2 == 2:
        return rule_of(np.square)(x1)
    return rule_of(np.power)(x1, x2)


@rule(np.float_power)
def _float_power(x1: Any, x2: Any) -> Any:
    return np.power(*promoted([x1, x2, np.float64(0)])[:2])


@rule(np.ldexp)
def _ldexp(x1: Any, x2: Any) -> Any:
    # In two halves, because the power of two alone may overflow where the result does not.
    x1, x2 = as_arrays([x1, x2])
    one = module_of(x1).ones((), x1.dtype)
    return x1 * np.ldexp(one, x2 // 2) * np.ldexp(one, x2 - x2 // 2)


@rule(np.divmod)
def _divmod(x1: Any, x2: Any) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@rule(np.modf)
def _modf(x: Any) -> Any:
    return np.fmod(np.where(np.isinf(x), 0, x), 1), np.trunc(x)


@rule(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    return np.round(concrete(a), decimals)


@rule(np.where)
def _where(condition: Any, *branches: Any) -> Any:
    if len(branches) != 2:
        return np.where(concrete(condition), *map(concrete, branches))
    x, y = promoted(branches, weak=True)
    xp = module_of(condition, x, y)
    condition = as_array(concrete(condition), xp).astype(bool, copy=False)
    if is_differentiable(x):
        return shipped("where")(condition, x, y)
    return xp.where(condition, as_array(x, xp), as_array(y, xp))


@rule(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if high is None:
        return a.copy() if low is None else np.maximum(a, low)
    return np.minimum(a if low is None else np.maximum(a, low), high)


@rule(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    replaced = np.nan_to_num(concrete(x), nan=nan, posinf=posinf, neginf=neginf)
    return np.where(np.isfinite(x), x, replaced)


# Conversions


def astype(x: Any, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return concrete(x).astype(dtype, order)
    if not dtype.isnative or kind_of(dtype) != "float":
        raise TypeError(f"astype: a traced array cannot become {dtype}")
    if x.dtype.kind == "c" and dtype.kind != "c":
        warnings.warn("astype discards the imaginary part", np.exceptions.ComplexWarning, 3)
    if dtype == x.dtype and order == "K":
        return x
    return structure.convert(x, dtype=dtype, order=order)


RULES[np.astype] = astype


@rule(np.copy)
def _copy(a: Any, order: str = "K") -> Any:
    return structure.convert(a, dtype=a.dtype, order=order)


@rule(np.real)
def _real(val: Any) -> Any:
    return structure.convert(val, dtype=np.finfo(val.dtype).dtype) if val.dtype.kind == "c" else val


@rule(np.imag)
def _imag(val: Any) -> Any:
    return structure.imag(val) if val.dtype.kind == "c" else np.zeros_like(val)


@rule(np.conjugate)
def _conjugate(x: Any) -> Any:
    return structure.conjugate(x) if x.dtype.kind == "c" else x


@rule(np.angle)
def _angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


@rule(np.full_like)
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


REDUCTION_OF = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}


def _squared_magnitude(x: Any) -> Any:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


@rule(np.average)
def _average(
    a: Any, axis: int | None = None, weights: Any = None, *, keepdims: bool = False
) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = promoted([a, weights])
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise ValueError(f"numpy.average: weights {weights.shape} do not fit shape {a.shape}")
        weights = np.moveaxis(weights[(None,) * (a.ndim - 1)], -1, axis)
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@rule(np.var)
def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = _squared_magnitude(a - a.mean(axis, keepdims=True))
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    count = math.prod(a.shape[axis] for axis in axes)
    mean = squares.mean(axis, keepdims=keepdims)
    return mean / (max(count - float(ddof), 0) / count) if ddof and count else mean


@rule(np.std)
def _std(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return _root(_var(a, axis, ddof=ddof, keepdims=keepdims), 2)


def _root(x: Any, degree: float) -> Any:
    """With a slope of 0 at 0, which makes that a norm's gradient there too."""
    root = np.where(x == 0, 0, np.sqrt(x) if degree == 2 else x ** (1 / degree))
    return as_root(root, lambda: x, 1 / degree)


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    rank = x.ndim if axis is None else len(normalize_axis_tuple(axis, x.ndim))
    if ord is None or (ord, rank) in ((2, 1), ("fro", 2)):
        return _root(_squared_magnitude(x).sum(axis, keepdims=keepdims), 2)
    if rank != 1 or isinstance(ord, str) or ord == 0:
        raise TypeError(f"numpy.linalg.norm has no gradient rule for ord={ord!r} over {rank} axes")
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    return _root((abs(x) ** float(ord)).sum(axis, keepdims=keepdims), float(ord))


@rule(np.cumsum)
def _cumsum(a: Any, axis: int | None = None) -> Any:
    return structure.cumsum(a.ravel() if axis is None or not a.ndim else a, axis=axis or 0)


@rule(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


@rule(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError(f"numpy.diff: n must not be negative, but is {n}")
    for _ in range(n):
        a = along(a, axis, slice(1, None)) - along(a, axis, slice(-1))
    return a
