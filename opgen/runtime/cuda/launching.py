"""The one way from opgen to the device's queue and memory, so that a `Recorder` sees all work."""

from __future__ import annotations

import contextlib
import contextvars
import math
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import cupy
import numpy as np

from opgen.runtime.planner import Layout, Shape

_driver, _runtime = cupy.cuda.driver, cupy.cuda.runtime
_WORD = 8

ADDRESS, LATER = object(), object()
"""Words of an argument that are given at each launch: a pointer, or anything else."""
UNUSED = (0, 0)
"""For a parameter that is not used. No type of one is larger, and as a pointer it is null."""

Command = Callable[..., None]
"""It puts work on a stream, given that, a list of addresses, and whatever else it was sent with."""


class Observer(Protocol):
    def submit(self, command: Command, pointers: Sequence[Any], rest: tuple[Any, ...]) -> None: ...

    def allocate(self, size: int) -> Any: ...


observer: contextvars.ContextVar[Observer | None] = contextvars.ContextVar("observer", default=None)


@contextlib.contextmanager
def observed_by(watching: Observer | None) -> Iterator[None]:
    token = observer.set(watching)
    try:
        yield
    finally:
        observer.reset(token)


class _Thread(threading.local):
    has_context = False
    """CUDA's driver launches nothing from a new thread until that has chosen a device."""


_thread = _Thread()


def submit(command: Command, pointers: Sequence[Any], *rest: Any) -> None:
    """On CuPy's current stream. Each of `pointers` is CuPy's, or None."""
    if (watching := observer.get()) is None:
        run_now(command, pointers, rest)
    else:
        watching.submit(command, pointers, rest)


def run_now(command: Command, pointers: Sequence[Any], rest: tuple[Any, ...]) -> None:
    if not _thread.has_context:
        _runtime.setDevice(_runtime.getDevice())
        _thread.has_context = True
    addresses = [0 if pointer is None else pointer.ptr for pointer in pointers]
    command(cupy.cuda.get_current_stream().ptr, addresses, *rest)


def allocate(size: int) -> Any:
    """Only `submit` may write to it. A pool reuses it only for later work on this stream."""
    watching = observer.get()
    return cupy.cuda.alloc(size) if watching is None else watching.allocate(size)


def empty(shape: Shape, dtype: np.dtype[Any], strides: Shape | None = None) -> Any:
    return cupy.ndarray(shape, dtype, allocate(math.prod(shape) * dtype.itemsize), strides)


def laid_out(layout: Layout) -> Any:
    return empty(layout.shape, layout.dtype, layout.strides)


def zeros(shape: Shape, dtype: np.dtype[Any]) -> Any:
    made = empty(shape, dtype)
    if made.size:
        submit(_clear, [made.data], made.nbytes)
    return made


def _clear(stream: int, addresses: Sequence[int], size: int) -> None:
    _runtime.memsetAsync(addresses[0], 0, size, stream)


def words_of(number: np.generic) -> Sequence[int]:
    return array("Q", number.tobytes().ljust(_WORD, b"\0"))


class KernelCall:
    """A `Command`, which takes the words that come `LATER`. CuPy's own call would convert every
    argument again, which takes longer than the launch."""

    def __init__(
        self, kernel: Any, blocks: int, threads: int, arguments: Iterable[Iterable[Any]]
    ) -> None:
        """Each argument is some 64-bit words."""
        words, self._starts = list[Any](), list[int]()
        for argument in arguments:
            self._starts.append(len(words) * _WORD)
            words += argument
        self._open = [n for kind in (ADDRESS, LATER) for n, w in enumerate(words) if w is kind]
        self._words = array("Q", [0 if type(w) is object else int(w) % 2**64 for w in words])
        self._function = kernel.kernel  # It keeps the module loaded.
        self._launch = (self._function.ptr, blocks, 1, 1, threads, 1, 1, 0)
        self._of_thread: dict[int, tuple[Any, Any]] = {}
        """The words that a thread fills in, and the address of each argument among them."""

    def __call__(self, stream: int, addresses: Sequence[int], later: Sequence[int] = ()) -> None:
        words, arguments = self._of_thread.get(threading.get_ident()) or self._new_words()
        for place, word in zip(self._open, (*addresses, *later)):  # noqa: B905 (slow)
            words[place] = word
        _driver.launchKernel(*self._launch, stream, arguments.buffer_info()[0], 0)

    def _new_words(self) -> tuple[Any, Any]:
        words = self._words[:]
        arguments = array("Q", [words.buffer_info()[0] + start for start in self._starts])
        return self._of_thread.setdefault(threading.get_ident(), (words, arguments))
