"""Runs a compiler, which may fail or hang, in a process that may fork meanwhile."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgen.runtime.engines import CompileError

_MESSAGE_CHARACTERS = 4000


def run(command: Sequence[str], seconds: int, environment: Mapping[str, str]) -> str:
    """What the command printed. Raises `CompileError` if it fails or takes too long."""
    # No pipes: a child that another thread forks would hold them open. Without `close_fds`,
    # `Popen` uses posix_spawn, and has no pipe of its own either.
    with tempfile.TemporaryFile() as log, open(os.devnull) as nothing:
        try:
            process = subprocess.Popen(
                command,
                stdin=nothing,
                stdout=log,
                stderr=log,
                env={**os.environ, **environment},
                close_fds=False,
            )
        except OSError as error:
            raise CompileError(f"cannot run {command[0]}: {error}") from None
        has_ended = _wait(process, seconds)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if not has_ended:
        raise CompileError(
            f"`{shlex.join(command)}` was stopped after {seconds} s; "
            "OPGEN_COMPILE_SECONDS sets that limit"
        )
    if process.returncode:
        raise CompileError(f"`{shlex.join(command)}` failed:\n{output[-_MESSAGE_CHARACTERS:]}")
    return output


def _wait(process: subprocess.Popen[bytes], seconds: int) -> bool:
    """Whether it ended by itself. `Popen.wait` with a timeout would poll, and be 50 ms late."""
    waiter = threading.Thread(target=process.wait, daemon=True)
    try:
        waiter.start()
    except RuntimeError:  # No thread can start while Python exits.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
    else:
        try:
            waiter.join(seconds)
        except BaseException:
            _kill(process.pid)
            raise
    if process.returncode is not None:
        return True
    _kill(process.pid)
    process.wait()
    return False


def _kill(pid: int) -> None:
    """With its children, where Linux lists them. A process group of its own would hide a compiler
    from the terminal's Ctrl-C."""
    children = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                children.append(int(status.parent.name))
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    for child in children:
        _kill(child)
