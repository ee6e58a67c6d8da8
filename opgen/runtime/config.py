"""Settings: process-wide defaults from the environment, changed per thread and per async task."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import NamedTuple

from opgen.runtime import traces
from opgen.runtime.engines import backend_names


class Settings(NamedTuple):
    """None stands for the process-wide default."""

    train: bool = True
    backend: str | None = None
    threads: int | None = None


current: contextvars.ContextVar[Settings] = contextvars.ContextVar("opgen", default=Settings())  # noqa: B039


@contextlib.contextmanager
def config(
    *, train: bool | None = None, backend: str | None = None, threads: int | None = None
) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread or async task only.

    `train` chooses between an op's `outputs` and its `inference`. `backend` is "native" or "numpy"
    for NumPy arrays. `threads` is the most that one native kernel may use.
    """
    if train is not None and not isinstance(train, bool):
        raise TypeError(f"train must be True or False, not {train!r}")
    if backend is not None:
        _check_backend(backend, "backend")
    if threads is not None and (type(threads) is not int or threads < 1):
        raise ValueError(f"threads must be a positive int, not {threads!r}")
    outer = current.get()
    token = current.set(
        Settings(
            outer.train if train is None else train,
            backend or outer.backend,
            threads or outer.threads,
        )
    )
    try:
        with contextlib.nullcontext() if train is None else traces.keyed_by(train, outer.train):
            yield
    finally:
        current.reset(token)


def chosen_backend(settings: Settings) -> str | None:
    """The back end asked for by name, if any."""
    name = settings.backend or os.environ.get("OPGEN_BACKEND")
    return _check_backend(name, "OPGEN_BACKEND") if name else None


def thread_count(settings: Settings) -> int:
    if settings.threads:
        return settings.threads
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return whole_number_from_environment("OPGEN_THREADS", default=cores, least=1)


def whole_number_from_environment(name: str, *, default: int, least: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) >= least):
        raise ValueError(f"{name} must be a whole number, at least {least}, not {text!r}")
    return int(text) if text else default


def _check_backend(name: str, source: str) -> str:
    if name not in backend_names():
        raise ValueError(f"{source} must be one of {', '.join(backend_names())}, not {name!r}")
    return name
