"""One case of the benchmark, as plain data that a worker process can run."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.planner import Shape


class Unsupported(Exception):
    """A contender cannot run this case, or is not there at all."""


class Block(NamedTuple):
    """An array given by a block of entries that repeats, which keeps messages small."""

    entries: Any
    shape: Shape

    def filled(self, strided: bool = False) -> Any:
        """With `strided`, the last axis is twice as long, and every second entry counts."""
        array = np.empty(self.shape, self.entries.dtype)
        flat, block = array.reshape(-1), self.entries.reshape(-1)
        for start in range(0, flat.size, block.size):
            flat[start : start + block.size] = block[: flat.size - start]
        return np.repeat(array, 2, axis=-1) if strided and array.ndim else array


class Step(NamedTuple):
    op: str
    args: tuple[int, ...] = ()
    """The positions of earlier steps."""
    attr: Any = None


class Formula(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[int, ...]


class Job(NamedTuple):
    name: str
    source: str
    """The op's generated module."""
    shipped: bool
    formula: Formula | str
    """The written formula, or why the peers cannot compose it."""
    inputs: dict[str, Block]
    params: dict[str, Any]
    differentiable: tuple[str, ...]
    cotangents: tuple[Block, ...]
    random: bool
    strided: bool
    order: int
