"""Primitives that only move, copy or convert entries. Each is linear, so it keeps no array."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from opgen.autodiff.tape import Primitive, Step, concrete
from opgen.autodiff.ufuncs import shipped
from opgen.runtime.arguments import is_device_array

Shape = tuple[int, ...]


def index_order(x: Any, order: str | None) -> str:
    """Settle order "A" from `x`, since its cotangent need not lie in memory the same way."""
    letter = "C" if order is None else str(order).upper()
    if letter not in ("C", "F", "A"):
        raise ValueError(f"reshape: order must be 'C', 'F' or 'A', not {order!r}")
    if letter != "A":
        return letter
    flags = concrete(x).flags
    return "F" if flags.f_contiguous and not flags.c_contiguous else "C"


@Primitive
def reshape(x: Any, *, shape: Any, order: str) -> Any:
    """`order` is "C" or "F"."""
    return x.reshape(shape, order=order)


@reshape.define_vjp
def _(step: Step, x: Any, *, shape: Any, order: str) -> Any:
    before = x.shape
    return reshape(x, shape=shape, order=order), lambda g: (reshape(g, shape=before, order=order),)


@Primitive
def transpose(x: Any, *, axes: Shape) -> Any:
    """`axes` are not negative."""
    return x.transpose(axes)


@transpose.define_vjp
def _(step: Step, x: Any, *, axes: Shape) -> Any:
    inverse = tuple(sorted(range(len(axes)), key=axes.__getitem__))
    return transpose(x, axes=axes), lambda g: (transpose(g, axes=inverse),)


@Primitive
def broadcast_to(x: Any, *, shape: Any) -> Any:
    return np.broadcast_to(x, shape)


@broadcast_to.define_vjp
def _(step: Step, x: Any, *, shape: Any) -> Any:
    before = x.shape
    return broadcast_to(x, shape=shape), lambda g: (sum_to(g, before),)


def sum_to(x: Any, shape: Shape) -> Any:
    """Undo the broadcasting of an array of `shape`."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent != x.shape[axis])
    return (shipped("sum")(x, axis=axes) if axes else x).reshape(shape)


@Primitive
def convert(x: Any, *, dtype: Any, order: str = "K") -> Any:
    """A copy. From complex to real, it is the real part."""
    return (x if dtype.kind == "c" else x.real).astype(dtype, order=order)


@convert.define_vjp
def _(step: Step, x: Any, *, dtype: Any, order: str = "K") -> Any:
    before = x.dtype
    result = convert(x, dtype=dtype, order=order)
    return result, lambda g: (g if g.dtype == before else convert(g, dtype=before),)


@Primitive
def conjugate(x: Any) -> Any:
    return np.conjugate(x)


@conjugate.define_vjp
def _(step: Step, x: Any) -> Any:
    return conjugate(x), lambda g: (conjugate(g),)


@Primitive
def imag(x: Any) -> Any:
    """`x` is complex."""
    return x.imag


@imag.define_vjp
def _(step: Step, x: Any) -> Any:
    return imag(x), lambda g: (np.multiply(g, -1j),)


@Primitive
def concatenate(*arrays: Any, axis: int) -> Any:
    """The arrays have one dtype."""
    return np.concatenate(arrays, axis)


@concatenate.define_vjp
def _(step: Step, *arrays: Any, axis: int) -> Any:
    result = concatenate(*arrays, axis=axis)
    before = (slice(None),) * (axis % result.ndim)
    edges = itertools.accumulate((array.shape[axis] for array in arrays), initial=0)
    parts = [(*before, slice(*ends)) for ends in itertools.pairwise(edges)]
    needed = step.needed
    return result, lambda g: [g[p] if n else None for p, n in zip(parts, needed, strict=True)]


@Primitive
def cumsum(x: Any, *, axis: int) -> Any:
    if is_device_array(x) and x.dtype.name == "bfloat16":  # CuPy has no such kernel.
        return x.astype(np.float32).cumsum(axis).astype(x.dtype)
    return x.cumsum(axis)


@cumsum.define_vjp
def _(step: Step, x: Any, *, axis: int) -> Any:
    return cumsum(x, axis=axis), lambda g: (np.flip(cumsum(np.flip(g, axis), axis=axis), axis),)
