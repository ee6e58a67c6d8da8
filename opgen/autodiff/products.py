"""Matrix products. There is one rule, for stacks of matrices; the others reshape to it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opgen.autodiff.operands import as_arrays, promoted
from opgen.autodiff.structure import sum_to
from opgen.autodiff.tape import Primitive, Step


@Primitive
def _product(a: Any, b: Any) -> Any:
    return a @ b


@_product.define_vjp
def _(step: Step, a: Any, b: Any) -> Any:
    result, shape_a, shape_b = _product(a, b), a.shape, b.shape
    left = step.keep(0) if step.needed[1] else None
    right = step.keep(1) if step.needed[0] else None

    def pullback(g: Any) -> tuple[Any, Any]:
        return (
            None if right is None else sum_to(_product(g, right.swapaxes(-1, -2)), shape_a),
            None if left is None else sum_to(_product(left.swapaxes(-1, -2), g), shape_b),
        )

    return result, pullback


def matmul(a: Any, b: Any) -> Any:
    a, b = promoted([a, b])
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if b.ndim <= 2:
        # As one matrix, so that the gradient of `b` is one product and not a sum of many.
        return dot(a, b)
    if a.ndim == 1:
        return _product(a[None], b)[..., 0, :]
    return _product(a, b)


def dot(a: Any, b: Any) -> Any:
    a, b = promoted([a, b])
    if not a.ndim or not b.ndim:
        return a * b
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"dot: shapes {a.shape} and {b.shape} are not aligned")
    if a.ndim == b.ndim == 2:
        return _product(a, b)
    return tensordot(a, b, (-1, -min(b.ndim, 2)))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = promoted([a, b])
    if not np.iterable(axes):
        axes = (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    shared = [a.shape[axis] for axis in of_a]
    if shared != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} differ along axes {axes}")
    a = a.transpose([*(axis for axis in range(a.ndim) if axis not in of_a), *of_a])
    b = b.transpose([*of_b, *(axis for axis in range(b.ndim) if axis not in of_b)])
    rows, columns, inner = (
        a.shape[: a.ndim - len(shared)],
        b.shape[len(shared) :],
        math.prod(shared),
    )
    product = _product(a.reshape(math.prod(rows), inner), b.reshape(inner, math.prod(columns)))
    return product.reshape(rows + columns)


def inner(a: Any, b: Any) -> Any:
    a, b = as_arrays([a, b])
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def outer(a: Any, b: Any) -> Any:
    a, b = as_arrays([a, b])
    return a.reshape(a.size, 1) * b.ravel()


def vdot(a: Any, b: Any) -> Any:
    a, b = as_arrays([a, b])
    return dot(a.conj().ravel(), b.ravel())


def cross(a: Any, b: Any) -> Any:
    """In NumPy's own functions, so that it serves any kind of traced array."""
    if np.shape(a)[-1:] != (3,) or np.shape(b)[-1:] != (3,):
        raise ValueError(f"cross: shapes {np.shape(a)} and {np.shape(b)} must both end in 3")
    return np.roll(a, -1, -1) * np.roll(b, 1, -1) - np.roll(a, 1, -1) * np.roll(b, -1, -1)
