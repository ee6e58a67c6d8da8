"""Spreads the ops of a build over the machine's cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from opgen.errors import SpecError
from opgen.project import ProjectError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_ITEMS_PER_WORKER = 2
_job: tuple[Callable[[Any], Any], Sequence[Any]]


def run_each(
    function: Callable[[_Item], _Result], items: Sequence[_Item]
) -> Iterator[tuple[_Item, _Result]]:
    """Each item with its result, as they finish. All spec errors are raised at the end, as one."""
    errors = {}
    for index, result in _results(function, items):
        if isinstance(result, SpecError):
            errors[index] = str(result)
        else:
            yield items[index], result
    if errors:
        raise SpecError("\n".join(errors[index] for index in sorted(errors)))


def _results(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    # Workers inherit the job by fork, as graphs are interned and do not pickle.
    global _job
    _job = function, items
    count = min(_cores(), len(items) // _ITEMS_PER_WORKER)
    if count < 2:
        yield from map(_run, range(len(items)))
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _follow_parent)
    try:
        for future in as_completed([pool.submit(_run, index) for index in range(len(items))]):
            yield future.result()
    except BrokenProcessPool:
        raise ProjectError("a worker process was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def _run(index: int) -> tuple[int, Any]:
    function, items = _job
    try:
        return index, function(items[index])
    except SpecError as error:
        return index, error


def _follow_parent() -> None:
    """End at Ctrl-C with no traceback, and end if the build is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()
