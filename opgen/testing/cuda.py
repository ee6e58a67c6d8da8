"""Checks of CUDA kernels that need no GPU."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence

from opgen.runtime import engines
from opgen.runtime.planner import Launch
from opgen.testing import simulator
from opgen.testing.cuda_host import HostEngine

_HOST = "cuda-host"


@functools.cache
def has_gpu() -> bool:
    """A real one. This does not import CuPy itself, after which none could be simulated."""
    try:
        runtime = importlib.import_module("cupy_backends.cuda.api.runtime")
        return not simulator.is_installed() and bool(runtime.getDeviceCount())
    except (ImportError, RuntimeError, OSError):
        return False


def require_device() -> None:
    """Give CuPy a GPU, simulated if there is no real one, or raise `BackendUnavailable`."""
    if not has_gpu():
        simulator.install()
    engines.load("cupy")


def host_backend() -> str:
    """The name of a back end that runs NumPy arrays through CuPy. It calls `require_device`."""
    if _HOST not in engines.backend_names():
        require_device()
        engines.register(_HOST, HostEngine())
    return _HOST


def compile_with_nvrtc(launches: Sequence[Launch]) -> None:
    """Compile every kernel that `launches` run, as CuPy would. The compiler's errors propagate.

    Raises `BackendUnavailable` if CuPy or NVRTC is missing.
    """
    from opgen.testing import cuda_nvrtc

    cuda_nvrtc.check(launches)
