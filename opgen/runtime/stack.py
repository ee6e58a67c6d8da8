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
        packer, rows, last, emitted = self.packer, arrays.rows, [], []
        for sweep, weights in enumerate(arrays.weights):
            reverse, below = bool(sweep % self.directions), rows
            if self.drops and sweep >= self.directions:
                (below,) = apply((sweep, None), [rows])
            states, parts = [state[sweep] for state in arrays.states], []
            for run in self.runs[:: -1 if reverse else 1]:
                x = packer.flipped(packer.padded(below, run), reverse)
                *ends, y = apply((sweep, run), [*self._running(states, run), *weights, x])
                states = list(map(packer.with_idle, ends, states))
                parts.append(packer.packed(packer.flipped(y, reverse), run))
            last.append(states)
            emitted.append(packer.joined(parts[:: -1 if reverse else 1]))
            if len(emitted) == self.directions:
                rows, emitted = packer.joined(emitted, -1), []
        return list(map(packer.stacked, zip(*last, strict=True))), rows

    def _running(self, states: list[Any], run: Run) -> list[Any]:
        batch = run.batches[0]
        return states if batch == self.runs[0].batches[0] else [x[:batch] for x in states]

    def backward(
        self, of_states: Sequence[Any], above: Any, widths: Sequence[int], pull: Apply
    ) -> Arrays:
        """The transpose of `forward`. `widths` are those of what each sweep emits."""
        first, weights, below = [], [], None
        for sweep in reversed(range(len(widths))):
            start = sum(widths[sweep - sweep % self.directions : sweep])
            seeds = above[..., start : start + widths[sweep]] if self.directions > 1 else above
            states, own, rows = self._sweep_back(sweep, [g[sweep] for g in of_states], seeds, pull)
            if self.drops and sweep >= self.directions:
                (rows,) = pull((sweep, None), [rows])
            first.append(states)
            weights.append(own)
            below = added(below, rows)
            if sweep % self.directions == 0:
                above, below = below, None
        return Arrays(
            list(map(self.packer.stacked, zip(*first[::-1], strict=True))), weights[::-1], above
        )

    def _sweep_back(self, sweep: int, states: list[Any], seeds: Any, pull: Apply) -> Arrays:
        packer, reverse, count = self.packer, bool(sweep % self.directions), len(states)
        weights, parts = list[Any](), list[Any]()
        for run in self.runs[:: 1 if reverse else -1]:
            seed = packer.flipped(packer.padded(seeds, run, with_zeros=True), reverse)
            *found, x = pull((sweep, run), [*self._running(states, run), seed])
            states = list(map(packer.with_idle, found, states))
            weights = list(map(added, weights, found[count:])) if parts else found[count:]
            parts.append(None if x is None else packer.packed(packer.flipped(x, reverse), run))
        rows = None if parts[0] is None else packer.joined(parts[:: 1 if reverse else -1])
        return Arrays(states, weights, rows)


def added(a: Any, b: Any) -> Any:
    """None stands for zeros."""
    return b if a is None else a if b is None else a + b
