"""Records the work that one run puts on the device, to repeat it on other memory.

Finding that work again would take far longer than launching it. CuPy's own operations cannot be
recorded. One that allocates its result gives itself away, but an assignment does not: so whatever
runs under a plan writes to an existing array only through `launching`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cupy

from opgen.runtime.cuda import launching
from opgen.runtime.cuda.launching import Command
from opgen.runtime.planner import divide_up

_ALIGNMENT = 256
_NOWHERE = (-1, 0)

_Place = tuple[int, int]
"""The number of a block of memory, and an offset in it."""


class Replay(NamedTuple):
    commands: list[tuple[Command, list[_Place], tuple[Any, ...]]]
    scratch: int
    """The bytes in which all temporaries lie."""
    allocates: bool
    """Whether a command asks CuPy for memory, and for the stream."""

    def run(self, device: int, stream: int, starts: Sequence[int]) -> None:
        """`starts` are the addresses of the arrays given, of the results, and of the scratch."""
        run(device, stream, [(self, starts)])


def run(device: int, stream: int, runs: Iterable[tuple[Replay, Sequence[int]]]) -> None:
    before = cupy.cuda.runtime.getDevice()
    cupy.cuda.runtime.setDevice(device)
    try:
        for replay, starts in runs:
            starts = (*starts, 0)
            for command, places, rest in replay.commands:
                command(stream, [starts[block] + offset for block, offset in places], *rest)
    finally:
        if before != device:
            cupy.cuda.runtime.setDevice(before)


def rehearsed(function: Callable[[], Any], arrays: Sequence[Any]) -> tuple[Any, Replay | None]:
    """What a function gives that works in these arrays alone, and its work, which is not done."""
    pointers = [None if array is None else array.data for array in arrays]
    recorder = Recorder(pointers, lambda size: (own := cupy.cuda.alloc(size), own.mem), runs=False)
    with launching.observed_by(recorder):
        found = function()
    replay = recorder.replay([])
    return found, None if replay is None or replay.scratch else replay


class Recorder:
    """It is `launching.observer` for one run, in which CuPy must allocate through `allocator`."""

    def __init__(
        self, given: Sequence[Any], allocate: Callable[[int], Any], *, runs: bool = True
    ) -> None:
        """`given` are None or point to the run's arrays, each in a memory object of its own.
        `allocate` gives a pointer, and what owns its memory."""
        self._allocate, self._given, self._runs = allocate, len(given), runs
        self._numbers = {id(own.mem): n for n, own in enumerate(given) if own is not None}
        self._starts = [0 if own is None else own.ptr for own in given]
        self._events: list[tuple[int, int | None]] = []
        """The number of a block, with its size, or None when it is freed."""
        self._commands: list[tuple[Command, list[_Place], tuple[Any, ...]]] = []
        self._is_whole, self._is_submitting, self._allocates = True, False, False

    def allocator(self, size: int) -> Any:
        self._is_whole &= self._is_submitting
        self._allocates = True
        return self._allocate(size)[0]

    def allocate(self, size: int) -> Any:
        (pointer, owner), number = self._allocate(size), len(self._starts)
        self._numbers[id(pointer.mem)] = number
        self._starts.append(pointer.ptr)
        self._events.append((number, size))
        weakref.finalize(owner, self._events.append, (number, None))
        return pointer

    def submit(self, command: Command, pointers: Sequence[Any], rest: tuple[Any, ...]) -> None:
        self._commands.append((command, list(map(self._place, pointers)), rest))
        self._is_submitting = True
        if self._runs:
            launching.run_now(command, pointers, rest)
        self._is_submitting = False

    def _place(self, pointer: Any) -> _Place:
        if pointer is None:
            return _NOWHERE
        number = self._numbers.get(id(pointer.mem))
        self._is_whole &= number is not None
        return _NOWHERE if number is None else (number, pointer.ptr - self._starts[number])

    def replay(self, results: Sequence[Any]) -> Replay | None:
        """None unless it saw all the work, and each result fills a new block."""
        sizes = {number: size for number, size in self._events if size is not None}
        blocks = [self._place(result.data)[0] for result in results]
        if not self._is_whole or len(set(blocks)) < len(blocks):
            return None
        for number, result in zip(blocks, results, strict=True):
            if sizes.get(number) != result.nbytes or min(result.strides, default=1) <= 0:
                return None
        moved = {n: (n, 0) for n in range(-1, self._given)}
        moved |= {number: (self._given + n, 0) for n, number in enumerate(blocks)}
        offsets, scratch = _packed([event for event in self._events if event[0] not in moved])
        moved |= {number: (self._given + len(blocks), at) for number, at in offsets.items()}
        commands = [
            (command, [(moved[n][0], moved[n][1] + offset) for n, offset in places], rest)
            for command, places, rest in self._commands
        ]
        return Replay(commands, scratch, self._allocates)


def _packed(events: Sequence[tuple[int, int | None]]) -> tuple[dict[int, int], int]:
    """An offset for each block, in the first gap that is free for it, and the bytes for all."""
    offsets, live, total = dict[int, int](), dict[int, tuple[int, int]](), 0
    for number, size in events:
        if size is None:
            del live[number]
            continue
        start, size = 0, divide_up(size, _ALIGNMENT) * _ALIGNMENT
        for first, end in sorted(live.values()):
            if first - start >= size:
                break
            start = max(start, end)
        offsets[number], live[number] = start, (start, start + size)
        total = max(total, start + size)
    return offsets, total
