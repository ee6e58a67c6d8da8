"""The memory of a native phase's results, and of the sums that lead to them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arguments import DType
from opgen.runtime.planner import Layout, Shape, dense_strides

_FEW_TERMS = 32  # So many are added one after another with no care for their rounding errors.


def _order_of(layout: Layout) -> Shape:
    return tuple(sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis])))


class Result:
    """An array that blocks write. With `has_gaps`, they leave parts of it alone."""

    def __init__(self, layout: Layout, *, has_gaps: bool = False) -> None:
        self.layout, self._has_gaps = layout, has_gaps
        order = _order_of(layout)
        self._shape = tuple(layout.shape[axis] for axis in order)
        self._inverse = sorted(range(len(order)), key=order.__getitem__)

    def buffers(self, out: Any, reads: tuple[Any, ...]) -> tuple[Any, Any]:
        """What the blocks write, and where they keep the rounding errors of sums."""
        if out is None:
            out = layouts.empty(self._shape, self.layout.dtype).transpose(self._inverse)
        if self._has_gaps:
            out.fill(0)
        return out, None

    def finished(self, out: Any, written: Any) -> Any:
        return written


class Repeats(NamedTuple):
    """How to bound the terms of each sum: `each` for every time that an index has one value."""

    each: int
    places: Shape = ()
    """Of those indices, among the arrays read."""
    length: int = 0

    def are_few(self, reads: tuple[Any, ...]) -> bool:
        if not self.places or self.each > _FEW_TERMS:
            return self.each <= _FEW_TERMS
        indices = np.concatenate([reads[n].ravel().astype(np.intp) for n in self.places])
        indices.clip(-1, self.length, out=indices)
        return bool(
            np.bincount(indices + 1)[1 : self.length + 1].max(initial=0) * self.each <= _FEW_TERMS
        )


class Sum(Result):
    """An array that blocks add to, in the compute type. Tasks may each have a copy."""

    def __init__(self, layout: Layout, compute: DType, copies: int, repeats: Repeats) -> None:
        strides = dense_strides(layout.shape, compute.itemsize, _order_of(layout))
        super().__init__(Layout(compute, layout.shape, strides))
        self._dtype, self._copies, self._repeats = layout.dtype, copies, repeats

    def _zeros(self) -> Any:
        zeros = layouts.empty((self._copies, *self._shape), self.layout.dtype)
        zeros.fill(0)
        return zeros

    def buffers(self, out: Any, reads: tuple[Any, ...]) -> tuple[Any, Any]:
        totals = self._zeros()
        return totals, totals if self._repeats.are_few(reads) else self._zeros()

    def finished(self, out: Any, written: Any) -> Any:
        total = written[0, ...]
        with np.errstate(all="ignore"):
            if self._copies > 1:
                total = layouts.empty(self._shape, self.layout.dtype)
                np.add(written[0], written[1], out=total)
                for copy in written[2:]:
                    total += copy
            if out is None:
                return total.transpose(self._inverse).astype(self._dtype, copy=False)
            out[...] = total.transpose(self._inverse)
        return out
