"""Where a call's arrays live, the type that it computes in, and how it gets memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.arrays import compiled as native
from opgen.runtime.engines import Target
from opgen.runtime.planner import Shape

# After a product, BLAS's threads spin for tens of milliseconds on the cores that the time loop
# needs. Up to this many multiplications, that costs more than the product does.
_SMALL_PRODUCT = 1 << 29


class Machine(NamedTuple):
    xp: Any
    dtype: DType
    target: Target | None
    """None on the NumPy back end, and wherever the arrays may be traced."""
    around_loop: bool = False
    """Whether its products come just before or after the time loop in C."""
    loop: Any = None
    """A framework's own time loop, called as `run_loop` is."""

    @property
    def is_native(self) -> bool:
        return self.target is not None and not self.target.engine.on_device

    def cast(self, array: Any) -> Any:
        return array if array.dtype == self.dtype else array.astype(self.dtype)

    def zeros(self, shape: Shape) -> Any:
        return self.xp.zeros(shape, self.dtype)

    def empty(self, shape: Shape) -> Any:
        """On the native back end it comes from the pool, whose pages are mapped already."""
        if self.target is None or not self.is_native or not native.is_loaded(self.target):
            return self.xp.empty(shape, self.dtype)
        return native.launcher(self.target).empty(shape, self.dtype)

    def matmul(self, a: Any, b: Any) -> Any:
        if self.target is None or not self.is_native or not a.ndim == b.ndim == 2:
            return a @ b
        result = self.empty((a.shape[0], b.shape[1]))
        if self.around_loop and 0 < len(a) * b.size <= _SMALL_PRODUCT and a.flags.aligned:
            native.multiply(a, b, result, self.target)
            return result
        return np.matmul(a, b, out=result)
