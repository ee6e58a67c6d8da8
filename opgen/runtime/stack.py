"""One call of a scan in layers: which passes of the core it makes, and what goes between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opgen.runtime.packing import Packer, Run

Part = tuple[int, Run | None]
"""A sweep, which is one direction of one layer, and one of its runs or else its dropout."""
Apply = Callable[[Part, Sequence[Any]], Sequence[Any]]


class Arrays(NamedTuple):
    states: Sequence[Any]
    weights: Sequence[Sequence[Any]]
    """For each sweep, the core's other inputs."""
    rows: Any
    """Those of all steps."""


class Stack(NamedTuple):
    """All that it does itself is linear, so it moves tangents as it does values."""

    packer: Packer
    runs: Sequence[Run]
    directions: int
    drops: bool

    def forward(self, arrays: Arrays, apply: Apply) -> tuple[list[Any], Any]:
        """The last states, and the rows that the last layer emits."""
        packer, blocks, last, emitted = self.packer, self._padded(arrays.rows), [], []
        for sweep, weights in enumerate(arrays.weights):
            reverse, below = bool(sweep % self.directions), blocks
            if self.drops and sweep >= self.directions:
                below = self._padded(*apply((sweep, None), [self._packed(blocks)]))
            states, parts = [state[sweep] for state in arrays.states], []
            for run, block in list(zip(self.runs, below, strict=True))[:: -1 if reverse else 1]:
                x = packer.flipped(block, reverse)
                *ends, y = apply((sweep, run), [*self._running(states, run), *weights, x])
                states = list(map(packer.with_idle, ends, states))
                parts.append(packer.flipped(y, reverse))
            last.append(states)
            emitted.append(parts[:: -1 if reverse else 1])
            if len(emitted) == self.directions:
                blocks = [packer.joined(ways, -1) for ways in zip(*emitted, strict=True)]
                emitted = []
        return list(map(packer.stacked, zip(*last, strict=True))), self._packed(blocks)

    def _padded(self, rows: Any, *, with_zeros: bool = False) -> list[Any]:
        """A block for each run. They go from layer to layer as they are."""
        return [self.packer.padded(rows, run, with_zeros=with_zeros) for run in self.runs]

    def _packed(self, blocks: Sequence[Any]) -> Any:
        return self.packer.joined(list(map(self.packer.packed, blocks, self.runs)))

    def _running(self, states: list[Any], run: Run) -> list[Any]:
        batch = run.batches[0]
        return states if batch == self.runs[0].batches[0] else [x[:batch] for x in states]

    def backward(
        self, of_states: Sequence[Any], of_rows: Any, widths: Sequence[int], pull: Apply
    ) -> Arrays:
        """The transpose of `forward`. `widths` are those of what each sweep emits."""
        first, weights, above = [], [], self._padded(of_rows, with_zeros=True)
        below = list[Any]()
        for sweep in reversed(range(len(widths))):
            seeds, start = above, sum(widths[sweep - sweep % self.directions : sweep])
            if self.directions > 1:
                seeds = [block[..., start : start + widths[sweep]] for block in above]
            states, own, blocks = self._sweep_back(
                sweep, [g[sweep] for g in of_states], seeds, pull
            )
            if self.drops and sweep >= self.directions:
                blocks = self._padded(*pull((sweep, None), [self._packed(blocks)]), with_zeros=True)
            first.append(states)
            weights.append(own)
            below = list(map(added, below, blocks)) if below else blocks
            if sweep % self.directions == 0:
                above, below = below, []
        states = list(map(self.packer.stacked, zip(*first[::-1], strict=True)))
        return Arrays(states, weights[::-1], None if above[0] is None else self._packed(above))

    def _sweep_back(
        self, sweep: int, states: list[Any], seeds: Sequence[Any], pull: Apply
    ) -> tuple[list[Any], list[Any], list[Any]]:
        packer, reverse, count = self.packer, bool(sweep % self.directions), len(states)
        weights, parts = list[Any](), list[Any]()
        for run, block in list(zip(self.runs, seeds, strict=True))[:: 1 if reverse else -1]:
            seed = packer.flipped(block, reverse)
            *found, x = pull((sweep, run), [*self._running(states, run), seed])
            states = list(map(packer.with_idle, found, states))
            weights = list(map(added, weights, found[count:])) if parts else found[count:]
            parts.append(None if x is None else packer.flipped(x, reverse))
        return states, weights, parts[:: 1 if reverse else -1]


def added(a: Any, b: Any) -> Any:
    """None stands for zeros."""
    return b if a is None else a if b is None else a + b
