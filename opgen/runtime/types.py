"""The types in the signatures of generated code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

Along: TypeAlias = Any
"""A tuple of axes that only a call can number. See `opgen.runtime.arrays.functions`."""
Array: TypeAlias = Any
"""A NumPy or CuPy array, or one that `opgen.grad` is tracing."""
ArrayLike: TypeAlias = Any
"""An `Array`, a number, or nested lists of numbers."""
Arrays: TypeAlias = dict[str, Any]
Axis: TypeAlias = int | tuple[int, ...] | None
Cotangents: TypeAlias = Any
"""An `ArrayLike`, or a tuple with one or None for each output."""
DTypeLike: TypeAlias = Any
"""A float dtype, or its name."""
Shape: TypeAlias = Sequence[int]
Entries: TypeAlias = Sequence[Any]
"""One entry per input, in the order of their declaration."""
FloatType: TypeAlias = Any
Gradients: TypeAlias = tuple[Array | None, ...]
Need: TypeAlias = frozenset[str]
Out: TypeAlias = Any
"""An array, or a tuple with an array or None for each result."""
Wrt: TypeAlias = str | Sequence[str] | None
if TYPE_CHECKING:
    Rng: TypeAlias = int | np.random.Generator | None
else:
    Rng = Any  # Naming the real type would import numpy.random.
