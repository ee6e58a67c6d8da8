"""A pass: one launch of a kernel, with the part that each of its parameters plays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.planner import Indexing, Shape, given_to, row_results
from opgen.runtime.record import Kernel, Reduce

PACK_BYTES = 16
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
    """`read`, `drawn` or `index`, which follows its table; `written`, `summed` or `columns`; for a
    reduction `reduced`, `joined` or `given`."""
    buffer: int | None
    """An index into the launch's reads, then its writes, then the scratch arrays."""
    dtype: np.dtype[Any]
    strides: Shape
    per_row: bool = False
    lookup: Indexing | None = None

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
    turns: int = 0
    """If the kernel is compiled for them and its lanes: the packs that a thread takes of a row."""
    is_window: bool = False
    """Whether it is compiled for the extents of `reduced`, all of which one thread takes."""
    is_fixed: bool = False
    """Whether it is compiled for all its extents and strides. The results are the same."""
    rounds: int = 1
    """The rows that a group of lanes takes, to add up their `columns`."""
    is_aligned: bool = True
    """Whether the arrays start at whole packs. Without turns, the kernel looks for itself."""
    watched: Shape = ()
    """The places of the accesses whose checksum it takes."""

    def is_packed(self, access: Access) -> bool:
        """Whether the entries of a pack are neighbours, and with turns every row starts a pack."""
        size, of_rows = access.dtype.itemsize, access.strides[: len(self.kept)]
        if self.turns and any(stride % min(size * self.width, PACK_BYTES) for stride in of_rows):
            return False
        has_packs = self.width > 1 or self.turns > 0
        return access.moves and not access.lookup and has_packs and self.step(access) == size

    def is_held(self, access: Access) -> bool:
        """Whether its row stays in registers. What all rows share stays in the cache."""
        is_plain = access.role == "read" and access.moves and not access.lookup
        return bool(self.turns) and is_plain and self.step(access) != 0 and self._is_own(access)

    def _is_own(self, access: Access) -> bool:
        return not self.kept or any(access.strides[: len(self.kept)])

    def step(self, access: Access) -> int:
        """The stride from one entry of a pack to the next."""
        if self.sideways:
            return access.strides[len(self.kept) - 1]
        return access.strides[-1] if self.reduced else 0
