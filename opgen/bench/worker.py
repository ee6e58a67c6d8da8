"""A contender's process: `python -m opgen.bench.worker NAME`. It answers pickled requests."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import time
from typing import Any, NamedTuple

from opgen.bench import probes
from opgen.bench.contenders import CONTENDERS
from opgen.bench.job import Job, Prepared, Unsupported

_WARM_UP_SECONDS = 0.02
_ROUND_SECONDS = 0.04
SLOW_SECONDS = 0.1


class Ready(NamedTuple):
    form: str
    samples: list[Any] | None


class Worker:
    first_call = staticmethod(probes.first_call)
    memory = staticmethod(probes.memory)

    def __init__(self, name: str) -> None:
        self._contender = CONTENDERS[name]
        self._prepared: Prepared | None = None
        self._seconds = 0.0

    def version(self) -> str:
        return str(importlib.import_module(self._contender.package).__version__)

    def device_name(self) -> str:
        runtime = importlib.import_module("cupy").cuda.runtime
        return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()

    def prepare(self, job: Job) -> Ready:
        self.release()
        prepared = self._prepared = self._contender.prepare(job)
        return Ready(prepared.form, prepared.samples(job))

    def time(self) -> float:
        """Seconds per call in one round. A short call first wakes threads and refills caches."""
        if self._seconds < _WARM_UP_SECONDS:
            started, calls = time.perf_counter(), 1
            while time.perf_counter() - started < _WARM_UP_SECONDS or calls == 1:
                self._seconds = self._run(calls)
                calls *= 2
            if self._seconds > SLOW_SECONDS:
                return self._seconds  # `prepare` was its warm-up.
        return self._run(max(1, round(_ROUND_SECONDS / self._seconds)))

    def release(self) -> None:
        self._prepared, self._seconds = None, 0.0

    def _run(self, calls: int) -> float:
        assert self._prepared is not None
        step, started = self._prepared.step, time.perf_counter()
        for _ in range(calls):
            step()
        self._prepared.wait()
        return (time.perf_counter() - started) / calls


def main() -> None:
    worker = Worker(sys.argv[1])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a framework prints must not mix with the replies.
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        method, args = pickle.load(requests)
        try:
            reply = getattr(worker, method)(*args)
        except Unsupported as reason:
            reply = reason
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            reply = Unsupported(f"{type(error).__name__}: {first_line}")
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    # Imported by name, so that the parent can unpickle this module's classes.
    importlib.import_module("opgen.bench.worker").main()
