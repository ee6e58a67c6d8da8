"""A pass: one launch of a kernel, with the part that each of its parameters plays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.planner import Shape, given_to, row_results
from opgen.runtime.record import Kernel, Reduce

_KIND_TYPES = {"wide": np.float64, "int": np.int64, "bool": np.bool_}


class Parameters(NamedTuple):
    """Those of a kernel that follow its plan, in order."""

    given: list[str]
    reductions: list[Reduce]
    stores: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [*self.given, *(each.result for each in self.reductions), *self.stores]


def parameters_of(kernel: Kernel) -> Parameters:
    reductions = [stage for stage in kernel.stages if isinstance(stage, Reduce)]
    return Parameters(given_to(kernel.stages), reductions, kernel.stores)


def has_rows(kernel: Kernel) -> bool:
    """Whether its source loops over rows. If not, what is fixed along a row is done per entry."""
    reduces = any(isinstance(stage, Reduce) for stage in kernel.stages)
    return reduces or not row_results(kernel.stages).isdisjoint(kernel.stores)


def value_type(kind: str | None, compute: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(_KIND_TYPES.get(kind or "", compute))


class Access(NamedTuple):
    """How a pass uses one parameter."""

    name: str
    position: int
    role: str
    """`read`, `drawn`, `written` or `summed`; for a reduction `reduced`, `joined` or `given`."""
    buffer: int | None
    """An index into the launch's reads, then its writes, then the scratch arrays."""
    dtype: np.dtype[Any]
    strides: Shape
    per_row: bool = False

    @property
    def moves(self) -> bool:
        """Whether memory is read or written for each entry."""
        return self.role in ("read", "written") and not self.per_row


class Pass(NamedTuple):
    """Every entry that it writes is written once, by one thread."""

    kernel: Kernel
    types: tuple[np.dtype[Any], ...]
    """The compute type, then that of each parameter's values."""
    kept: Shape
    reduced: Shape
    """What `summed` writes add up along. Unless it goes `across`, reductions do too."""
    accesses: tuple[Access, ...]
    across: bool = False
    """Whether the entries along `reduced` belong to different rows of the kernel's."""
    flat: bool = False
    """Whether there is only one dimension, of which each thread takes one pack."""
    width: int = 1
    """The entries in a pack."""
    sideways: bool = False
    """Whether packs lie along the last of `kept`, and not along the last of `reduced`."""
    lanes: int = 1
    gap: int = 1
    """`lanes` threads share what lies along `reduced`, and are `gap` apart in their block."""
    splits: int = 1
    """So many groups of lanes each take a part of it."""
    parts: int = 0
    """Those that an earlier pass left of each `joined` reduction."""

    def step(self, access: Access) -> int:
        """The stride from one entry of a pack to the next."""
        if self.sideways:
            return access.strides[len(self.kept) - 1]
        return access.strides[-1] if self.reduced else 0
