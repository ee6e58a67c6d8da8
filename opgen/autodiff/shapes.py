"""NumPy's functions that rearrange entries, on traced arrays, built from primitives."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opgen.autodiff import structure
from opgen.autodiff.operands import as_arrays, module_of, promoted
from opgen.autodiff.table import RULES, Function, rule
from opgen.autodiff.tape import Tracer


@rule(np.reshape)
def _reshape(a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None) -> Any:
    letter = structure.index_order(a, order)
    return structure.reshape(a, shape=newshape if shape is None else shape, order=letter)


@rule(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return _reshape(a, a.size, order)


@rule(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    axes = range(a.ndim)[::-1] if axes is None else axes
    return structure.transpose(a, axes=normalize_axis_tuple(axes, a.ndim))


@rule(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return structure.broadcast_to(array, shape=shape)


@rule(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    arrays = as_arrays(args)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


# NumPy itself works out the next three families, on a stand-in for the array.


def _with_new_shape(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    return a.reshape(function(np.broadcast_to(0, a.shape), *args, **kwargs).shape)


def _with_new_axes(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    return a.transpose(function(np.empty(range(a.ndim)), *args, **kwargs).shape)


def _require_plain(function: Function, *indices: Any) -> None:
    if any(isinstance(index, Tracer) for index in indices):
        raise TypeError(f"numpy.{function.__name__} needs integers, but got a traced float")


def _with_new_positions(function: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    _require_plain(function, *args, *kwargs.values())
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


def along(a: Any, axis: int, index: Any) -> Any:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), index)]


@rule(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


@rule(np.sort)
def _sort(a: Any, axis: int | None = -1) -> Any:
    return np.take_along_axis(a, np.argsort(a, axis), axis)


@rule(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return _with_new_positions(np.diag, v, k)
    xp = module_of(v)
    return np.concatenate([xp.zeros(1, v.dtype), v])[xp.diag(xp.arange(1, v.size + 1), k)]


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _with_new_positions(np.pad, array, pad_width, mode)
    if mode != "constant":
        raise TypeError(f"numpy.pad has no gradient rule for mode={mode!r}")
    inside = np.pad(np.ones_like(array, bool), pad_width)
    border = np.pad(np.zeros_like(array), pad_width, constant_values=np.asarray(constant_values))
    return np.where(inside, _with_new_positions(np.pad, array, pad_width), border)


def _triangle(function: Function, m: Any, k: int = 0) -> Any:
    return np.where(function(module_of(m).ones(m.shape[-2:], bool), k), m, 0)


RULES |= {f: partial(_triangle, f) for f in (np.tril, np.triu)}


# Joining and splitting


@rule(np.concatenate)
def _concatenate(arrays: Any, axis: int | None = 0) -> Any:
    arrays = promoted(list(arrays))
    if axis is None:
        arrays, axis = [array.ravel() for array in arrays], 0
    return structure.concatenate(*arrays, axis=axis)


@rule(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Any:
    arrays = as_arrays(list(arrays))
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"numpy.stack: the arrays must have one shape, not {sorted(shapes)}")
    return _concatenate([np.expand_dims(array, axis) for array in arrays], axis)


@rule(np.hstack)
def _hstack(tup: Any) -> Any:
    arrays = [np.atleast_1d(array) for array in as_arrays(list(tup))]
    return _concatenate(arrays, min(arrays[0].ndim - 1, 1))


@rule(np.vstack)
def _vstack(tup: Any) -> Any:
    return _concatenate([np.atleast_2d(array) for array in as_arrays(list(tup))])


@rule(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _concatenate(
        [a if a.ndim > 1 else a.reshape(a.size, 1) for a in as_arrays(list(tup))], 1
    )


@rule(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return _concatenate([arr, values], axis)


def _split(function: Function, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    _require_plain(function, indices_or_sections)
    parts = function(np.arange(ary.shape[axis]), indices_or_sections)
    return [along(ary, axis, slice(p[0], p[-1] + 1) if p.size else slice(0)) for p in parts]


RULES |= {f: partial(_split, f) for f in (np.split, np.array_split)}
