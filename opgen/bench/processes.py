"""The contenders' processes. All but the one at work are stopped, so that none spins on a core."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opgen.bench.contenders import CONTENDERS
from opgen.bench.job import Unsupported
from opgen.runtime.native.cache import cache_directory

_THREAD_VARIABLES = ("OPGEN_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _environment(name: str, threads: int, device: str) -> dict[str, str]:
    # PyTorch would keep its kernels in a temporary folder, and compile them again after a reboot.
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(cache_directory() / "inductor")} | os.environ
    environment |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
    # No pool of compilers may idle beside the timing, and JAX must leave others room on a GPU.
    environment |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment["JAX_PLATFORMS"] = device
    if CONTENDERS[name].package == "opgen":
        environment["OPGEN_BACKEND"] = name
    return environment


class Process:
    def __init__(
        self,
        name: str,
        threads: int,
        device: str = "cpu",
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.version = ""
        # In a group of its own, a stopped process is ended by the system if this one is killed.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "opgen.bench.worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(name, threads, device) | dict(environment or {}),
            process_group=0,
        )
        self.pid = self._process.pid
        # XLA has no setting for its threads: it counts the cores that it may run on.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self.pid, sorted(os.sched_getaffinity(0))[:threads])

    def send(self, method: str, *args: Any) -> None:
        assert self._process.stdin is not None
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((method, args), self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout is not None
        try:
            reply = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise Unsupported(f"its process ended with status {self._process.wait()}") from None
        self._process.send_signal(signal.SIGSTOP)
        if isinstance(reply, Unsupported):
            raise reply
        return reply

    def ask(self, method: str, *args: Any) -> Any:
        self.send(method, *args)
        return self.receive()

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)  # With any compiler that it started.
        self._process.communicate()


@contextlib.contextmanager
def started(
    names: Sequence[str], threads: int, device: str = "cpu"
) -> Iterator[tuple[dict[str, Process], dict[str, str]]]:
    """The contenders that run, and for each of the others the reason."""
    running, skipped = {}, {}
    with contextlib.ExitStack() as stack:
        for name in names:
            if importlib.util.find_spec(CONTENDERS[name].package) is None:
                skipped[name] = f"{CONTENDERS[name].package} is not installed"
                continue
            running[name] = Process(name, threads, device)
            stack.callback(running[name].close)
            running[name].send("version")
        for name, process in list(running.items()):
            try:
                process.version = process.receive()
            except Unsupported as reason:
                skipped[name] = str(reason)
                del running[name]
        yield running, skipped
