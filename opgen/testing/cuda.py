"""Two checks of CUDA kernels that need no GPU: run them on the host, and compile them for real."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.runtime import engines
from opgen.runtime.planner import Launch

_HOST = "cuda-host"


def host_backend() -> str:
    """The name of a back end that runs the CuPy back end's kernels on NumPy arrays.

    Raises `BackendUnavailable` if there is no C++ compiler.
    """
    if _HOST not in engines.backend_names():
        from opgen.testing.cuda_host import HostEngine

        engines.register(_HOST, HostEngine())
    return _HOST


def compile_with_nvrtc(launches: Sequence[Launch]) -> None:
    """Compile every kernel that `launches` run, as CuPy would. The compiler's errors propagate.

    Raises `BackendUnavailable` if CuPy or NVRTC is missing.
    """
    from opgen.testing import cuda_nvrtc

    cuda_nvrtc.check(launches)
