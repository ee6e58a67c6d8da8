"""The back ends that run kernels. Each is imported when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from opgen.runtime.folders import own_module
from opgen.runtime.planner import Launch

Run = Callable[..., tuple[Any, ...]]


class Engine(Protocol):
    on_device: bool
    """Whether reading an array back would wait for a device. If so, indices are not checked."""

    def __hash__(self) -> int:
        """Plans are cached by engine."""

    def prepare(self, launch: Launch) -> Run:
        """Compile what `launch` needs. `Launch` describes the function returned."""

    def precompile(self, launches: Sequence[Launch]) -> None:
        """Compile many launches together, so that preparing each later is quick."""


class Target(NamedTuple):
    engine: Engine
    xp: Any
    threads: int


def is_native(engine: Engine) -> bool:
    """Whether it has the launcher, which runs blocks and can overwrite what a kernel reads."""
    return hasattr(type(engine), "launcher")


def prepared_together(engine: Engine, launches: Sequence[Launch]) -> list[Run]:
    """An engine with a method `prepare_all` can compile them side by side."""
    together = getattr(engine, "prepare_all", None)
    return together(launches) if together else [engine.prepare(launch) for launch in launches]


class BackendUnavailable(RuntimeError):
    """A back end cannot run on this machine. The message says why."""


class CompileError(RuntimeError):
    """The C compiler failed. The message has its command and its output."""


_MODULES = {"native": "opgen.runtime.native.engine", "cupy": "opgen.runtime.cuda.installation"}
_engines: dict[str, Engine] = {}


def register(name: str, engine: Engine) -> None:
    """Add a back end for NumPy arrays, which `opgen.config(backend=name)` then selects."""
    _engines[name] = engine


def backend_names() -> list[str]:
    return sorted({"numpy", *_MODULES, *_engines})


def load(name: str, *, fully: bool = True) -> Engine:
    """Unless `fully`, an engine may put off compiling its own parts until its first launch."""
    if name not in _engines:
        _engines.setdefault(name, own_module(_MODULES[name]).load())
    if check := getattr(_engines[name], "check", None):
        check(fully=fully)
    return _engines[name]
