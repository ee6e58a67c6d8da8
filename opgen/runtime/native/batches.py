"""Compiles pieces into libraries, on all cores."""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opgen.runtime.config import Settings, thread_count
from opgen.runtime.engines import BackendUnavailable, CompileError
from opgen.runtime.native.pieces import Piece
from opgen.runtime.native.toolchain import Toolchain

# In characters of a plain loop's source, which the compiler's time roughly follows.
_LEAST_WORK = 1000
_ROUTINE = 3000
_WORTH_A_PROCESS = 3000
_MOST_PER_PROCESS = 200_000


class Batch(NamedTuple):
    pieces: Sequence[Piece]
    library: Path
    error: CompileError | BackendUnavailable | None = None


def compile_all(pieces: Sequence[Piece], toolchain: Toolchain, folder: Path) -> list[Batch]:
    """Every batch is tried, whatever becomes of the others."""
    cores = thread_count(Settings())
    alone = [[piece] for piece in pieces if piece.kind != "loop"]
    groups = alone + _shared_out([piece for piece in pieces if piece.kind == "loop"], cores)
    waiting = [Batch(group, folder / f"{group[0].name}.so") for group in reversed(groups)]
    done: list[Batch] = []
    faults: list[BaseException] = []

    def work() -> None:
        try:
            while batch := _next(waiting):
                done.append(_compiled(batch, toolchain))
        except BaseException as fault:
            waiting.clear()
            faults.append(fault)

    # One more than there are cores, so that nothing waits for the launcher.
    helpers = _started(work, min(len(waiting) - 1, cores))
    work()
    for helper in helpers:
        if not faults:
            helper.join()
    if faults:
        raise faults[0]
    return done


def _next(waiting: list[Batch]) -> Batch | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


def _started(work: Callable[[], None], count: int) -> list[threading.Thread]:
    """Unlike a `ThreadPoolExecutor`, this still works once the main thread has ended."""
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    for started, thread in enumerate(threads):
        try:
            thread.start()
        except RuntimeError:
            return threads[:started]
    return threads


def _work(piece: Piece) -> int:
    if "OG_LOOP_HEAD" not in piece.source:
        return _ROUTINE
    return max(_LEAST_WORK, len(piece.source) * (3 if "OG_EACH_BLOCK" in piece.source else 1))


def _shared_out(loops: Sequence[Piece], cores: int) -> list[list[Piece]]:
    """Groups of about equal work."""
    total = sum(map(_work, loops))
    count = max(1, min(cores, total // _WORTH_A_PROCESS), total // _MOST_PER_PROCESS)
    groups: list[list[Piece]] = [[] for _ in range(min(count, len(loops)))]
    loads = [0] * len(groups)
    for loop in sorted(loops, key=_work, reverse=True):
        lightest = loads.index(min(loads))
        groups[lightest].append(loop)
        loads[lightest] += _work(loop)
    return groups


def _compiled(batch: Batch, toolchain: Toolchain) -> Batch:
    source, first = batch.library.with_suffix(".c"), batch.pieces[0]
    try:
        source.write_text("".join(piece.text for piece in batch.pieces), encoding="utf-8")
        extension = _extension_options() if first.kind == "launcher" else []
        toolchain.compile(source, batch.library, [*first.options, *extension])
    except (CompileError, BackendUnavailable) as error:
        return batch._replace(error=error)
    except OSError as error:
        return batch._replace(error=CompileError(f"cannot compile in {source.parent}: {error}"))
    return batch


def _extension_options() -> list[str]:
    headers = sysconfig.get_path("include")
    if not os.path.exists(os.path.join(headers, "Python.h")):
        raise BackendUnavailable(
            f"Python's C headers are not in {headers}; install python3-dev or python3-devel"
        )
    options = [f"-I{headers}", f"-I{np.get_include()}"]
    return options + (["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])
