"""The back ends and dtypes that checks run on."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any
from unittest import SkipTest

import numpy as np

from opgen.runtime import config, engines
from opgen.runtime.planner import Launch
from opgen.testing import cuda
from opgen.testing.dtypes import DType, dtype_named

DRY_RUN = "dry-run"


def is_full() -> bool:
    return os.environ.get("OPGEN_TEST_FULL", "") not in ("", "0")


def targets(*, layouts: bool = False, full: bool | None = None) -> list[str]:
    """Each back end and dtype to test, as in "native-float32". `cuda` is a GPU, real or simulated.

    Every layout of an op's arrays is another kernel to compile, so unless OPGEN_TEST_FULL is set,
    the checks of `layouts` run on the NumPy back end alone.
    """
    full = is_full() if full is None else full
    backends = ["numpy", "native", "cuda"] if full or not layouts else ["numpy"]
    dtypes = ["float32", "float64", *(["float16", "bfloat16"] if full else [])]
    return [f"{backend}-{dtype}" for backend in backends for dtype in dtypes]


def resolve(target: str) -> tuple[str, DType]:
    """The runtime's name for the back end, and the dtype. Skips the test if either is missing."""
    backend, _, name = target.rpartition("-")
    try:
        dtype = dtype_named(name)
    except ImportError:
        raise SkipTest(f"{name} needs the ml_dtypes package") from None
    try:
        return load_backend(backend), dtype
    except engines.BackendUnavailable as error:
        raise SkipTest(f"the {backend} back end cannot run here: {error}") from None


def load_backend(name: str) -> str:
    """The runtime's name for a back end. Raises `BackendUnavailable` if it cannot run here."""
    if name in ("cuda", "cupy"):
        cuda.require_device()
        return "cupy"
    if name == "cuda-host":
        return cuda.host_backend()
    if name not in engines.backend_names():
        raise ValueError(f"the back end must be numpy, native or cuda, not {name!r}")
    if name != "numpy":
        engines.load(name)
    return name


def default_backend() -> str:
    """The back end that NumPy arrays would go to."""
    if name := config.chosen_backend(config.current.get()):
        return load_backend(name)
    try:
        return load_backend("native")
    except engines.BackendUnavailable:
        return "numpy"


class Recorder:
    """An engine that computes nothing and notes each launch, so that all compile together."""

    on_device = True

    def __init__(self) -> None:
        self.launches: dict[int, Launch] = {}

    def precompile(self, launches: Sequence[Launch]) -> None:
        pass

    def prepare(self, launch: Launch) -> engines.Run:
        def run(scalars: Sequence[float], *arrays: Any) -> tuple[Any, ...]:
            self.launches[id(launch)] = launch
            writes = zip(launch.writes, arrays[len(launch.reads) :], strict=True)
            return tuple(_allocated(w.layout) if given is None else given for w, given in writes)

        return run


def _allocated(layout: Any) -> Any:
    memory = np.zeros(max(np.prod(layout.shape, dtype=int), 1), layout.dtype)
    return np.ndarray(layout.shape, layout.dtype, memory, strides=layout.strides)


@functools.cache
def recorder() -> Recorder:
    engine = Recorder()
    engines.register(DRY_RUN, engine)
    return engine
