"""A sum of products over any axes, as one call of cuBLAS. It copies only what that cannot take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from opgen.runtime.cuda import blas, entrywise, handwritten, launching
from opgen.runtime.cuda.blas import Matrices
from opgen.runtime.cuda.instances import c_type
from opgen.runtime.planner import (
    Layout,
    Shape,
    dense_strides,
    divide_up,
    factor_shape,
    merge_dimensions,
    product_axes,
    product_shape,
)

_PRODUCTS_PER_THREAD = 8  # As in products.cuh.


class _Operand:
    """One of the three arrays, and the stack of matrices that stands for it."""

    def __init__(
        self, own: Layout, shape: Shape, groups: Sequence[list[int]], dtype: Any, may_serve: bool
    ) -> None:
        self._own, self.stand_in = own, None
        may_serve &= (own.dtype, own.shape) == (dtype, shape)
        found = _as_matrices(own, groups) if may_serve else None
        if not found or not found.is_usable:
            # What lies along memory stays so, which makes the copy quick.
            stack, *sides = groups
            sides.sort(key=lambda axes: -min((abs(own.strides[a]) for a in axes), default=0))
            order = [*stack, *sides[0], *sides[1]]
            self.stand_in = Layout(dtype, shape, dense_strides(shape, dtype.itemsize, order))
            found = _as_matrices(self.stand_in, groups)
        assert found is not None
        self.matrices = found

    def seen(self, array: Any) -> Any:
        """With the frame's axes."""
        return cupy.ndarray(self._own.shape, array.dtype, array.data, self._own.strides)

    def read(self, array: Any) -> Any:
        if self.stand_in is None:
            return array
        copy = launching.laid_out(self.stand_in)
        return entrywise.copied(self.seen(array), copy.dtype, copy)


class Contraction:
    """A `Run`, from two `arrays` to the third. Those layouts have the frame's axes, and `result` is
    the third's own. The products over `loop` are `summed`, then spread over `terms`, and from there
    summed to the result."""

    def __init__(
        self,
        how: str,
        arrays: Sequence[Layout],
        result: Layout,
        loop: Shape,
        summed: Shape,
        terms: Shape,
        compute: np.dtype[Any],
    ) -> None:
        left, right, own = arrays
        self._how, self._result, self._terms = how, result, terms
        self._is_empty = 0 in loop + terms
        if self._is_empty:
            return
        # Products of 16-bit numbers are exact in float32, and far quicker than those of float32.
        is_narrow = left.dtype == right.dtype and compute == np.float32
        factors = left.dtype if is_narrow and blas.multiplies(left.dtype) else compute
        stack, rows, columns = product_axes(left.shape, right.shape, summed)
        stack, rows, columns, depth = (
            _as_they_lie([axis for axis in axes if loop[axis] > 1], arrays)
            for axes in (stack, rows, columns, summed)
        )
        a, b = (factor_shape(each.shape, loop, summed) for each in (left, right))
        shape = product_shape(left.shape, right.shape, summed)
        self._a = _Operand(left, a, (stack, rows, depth), factors, True)
        self._b = _Operand(right, b, (stack, depth, columns), factors, True)
        self._c = _Operand(own, shape, (stack, rows, columns), compute, shape == terms)
        self._product = blas.Product(self._a.matrices, self._b.matrices, self._c.matrices)

    def __call__(self, scalars: Any, left: Any, right: Any, out: Any) -> tuple[Any]:
        out = launching.laid_out(self._result) if out is None else out
        if self._is_empty:
            return (entrywise.filled(out, 0),)
        a, b = self._a.read(left), self._b.read(right)
        c = launching.laid_out(self._c.stand_in) if self._c.stand_in else out
        self._product.submit(a, b, c)
        if self._how != "dot":
            self._mend(a, b, c)
        if c is not out:
            entrywise.copied(cupy.broadcast_to(c, self._terms), out.dtype, self._c.seen(out))
        return (out,)

    def _mend(self, *arrays: Any) -> None:
        a, b, c = self._a.matrices, self._b.matrices, self._c.matrices
        numbers: Any = (*a.shape, b.shape[2], a.steps, b.steps, c.steps, self._how == "steep_dot")
        handwritten.launch(
            ("products", "loops", "complex") if c.dtype.kind == "c" else ("products",),
            f"og_mend_products<{c_type(c.dtype)}, {c_type(a.dtype)}>",
            divide_up(math.prod(c.shape), _PRODUCTS_PER_THREAD),
            arrays,
            *numbers,
        )


def _as_they_lie(axes: list[int], arrays: Sequence[Layout]) -> list[int]:
    """In the largest array that has them, which is the dearest to copy."""
    having = [each for each in arrays if all(each.strides[axis] for axis in axes)]
    largest = max(having or arrays, key=lambda each: math.prod(each.shape))
    return sorted(axes, key=lambda axis: -abs(largest.strides[axis]))


def _as_matrices(layout: Layout, groups: Sequence[list[int]]) -> Matrices | None:
    """None unless the axes of each group step through memory as one."""
    merged = [merge_dimensions(layout.shape, axes, [layout.strides]) for axes in groups]
    if any(len(extents) > 1 for extents, _ in merged):
        return None
    shape = tuple(math.prod(extents) for extents, _ in merged)
    steps = tuple(sum(strides) // layout.dtype.itemsize for _, (strides,) in merged)
    return Matrices(layout.dtype, shape, steps)
