"""The types in the signatures of generated code."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array, or one that `opgen.grad` is tracing."""
ArrayLike: TypeAlias = Any
"""An `Array`, a number, or nested lists of numbers."""
Arrays: TypeAlias = dict[str, Any]
Axis: TypeAlias = int | tuple[int, ...] | None
DTypeLike: TypeAlias = Any
"""A float dtype, or its name."""
Shape: TypeAlias = Sequence[int]
Entries: TypeAlias = Sequence[Any]
"""One entry per input, in the order of their declaration."""
FloatType: TypeAlias = Any
Need: TypeAlias = Collection[str]
Out: TypeAlias = Any
"""An array, or a tuple with an array or None for each result."""
Wrt: TypeAlias = str | Sequence[str] | None
if TYPE_CHECKING:
    Rng: TypeAlias = int | np.random.Generator | None
else:
    Rng = Any  # Naming the real type would import numpy.random.


class Reducer(Protocol):
    """Reduces along some axes and keeps them, with length 1."""

    def sum(self, term: Array) -> Array: ...

    def prod(self, term: Array) -> Array: ...

    def max(self, term: Array) -> Array: ...

    def min(self, term: Array) -> Array: ...

    def cumsum(self, term: Array, level: Array = None) -> Array:
        """This and the rest are described in `opgen.runtime.arrays.rows`."""

    def suffix_sum(self, term: Array, level: Array = None) -> Array: ...

    def cummax(self, term: Array) -> Array: ...

    def load(self, table: Array, *indices: Array) -> Array: ...

    def padded(self, table: Array, *indices: Array) -> Array: ...

    def scatter(self, term: Array, *indices: Array) -> Array: ...

    def dot(self, left: Array, right: Array) -> Array: ...

    def gated_dot(self, seed: Array, slope: Array) -> Array: ...

    def steep_dot(self, seed: Array, slope: Array) -> Array: ...

    def view(self, term: Array) -> Array: ...

    def scan(self, *operands: Array) -> Any: ...

    def delay(self, term: Array, edge: Array) -> Array: ...

    def advance(self, term: Array, edge: Array) -> Array: ...

    def last(self, term: Array, edge: Array) -> Array: ...

    def earliest(self, term: Array, edge: Array) -> Array: ...
