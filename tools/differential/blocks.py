"""Makes the runtime cut small arrays into blocks, as it otherwise does only with large ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from opgen.runtime.blocks import grid, inlining, phases, results
from opgen.runtime.blocks.work import Arrays
from opgen.runtime.cuda import tiling, turns

BLOCKINGS = ((1, 64), (2, 16), (2, 4), (4, 8), (1, 2))
"""The least extent of a block, and how many times its budget fits in the largest array.
Those with large blocks also inline their lookups, which takes more compiling."""


def _as_if_large_on_a_device(parts: int) -> contextlib.AbstractContextManager[Any]:
    """Each blocking also has one of the ways in which CUDA kernels take large arrays."""
    if parts < 16:
        return mock.patch.object(tiling, "_FEWEST_WINDOWS", 1)
    if parts == 16:
        return mock.patch.object(turns, "_LEAST_ENTRIES", 1)
    return mock.patch.object(tiling, "MOST_IN_32_BITS", 0)


@contextlib.contextmanager
def tiny_blocks(least: int, parts: int) -> Iterator[None]:
    class TinyPlanner(phases.Planner):
        def __init__(self, arrays: Arrays, *arguments: Any, **options: Any) -> None:
            super().__init__(arrays, *arguments, **options)
            self._budget = max(arrays.most_given * arrays.frame.compute.itemsize // parts, 1)
            self._large = self._budget

    with (
        mock.patch.object(phases, "Planner", TinyPlanner),
        mock.patch.multiple(phases, _LEAST_ROWS=least, _LEAST_LINE=least, _LONG_RUN=least),
        mock.patch.object(phases, "_LEAST_STRIP", least),
        _as_if_large_on_a_device(parts),
        mock.patch.object(grid, "_STEP", least),
        mock.patch.object(results, "_FEW_TERMS", least),
        mock.patch.multiple(inlining, _LEAST_ENTRIES=1, SHORT=least)
        if parts < 16
        else contextlib.nullcontext(),
    ):
        yield
