"""Finds a CuPy that can run opgen's kernels, or says what to install."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from opgen.runtime.cuda.headers import KEEP_SUBNORMALS
from opgen.runtime.engines import BackendUnavailable, Engine

# Before 14, CuPy cannot use another library's stream, and before 14.2 it indexes a strided view
# that spans over 2 GiB with 32 bits.
_OLDEST = (14, 2)
_ADVICE = "run `pip install '.[cuda12]'` or `'.[cuda13]'` in opgen's folder, to suit the driver"


def load() -> Engine:
    usable_cupy()
    from opgen.runtime.cuda.engine import CudaEngine  # It imports CuPy.

    return CudaEngine()


def usable_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise BackendUnavailable(f"CuPy cannot be imported ({error}); {_ADVICE}") from error
    if tuple(map(int, cupy.__version__.split(".")[:2])) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise BackendUnavailable(
            f"CuPy {cupy.__version__} is too old, as opgen needs {oldest}; {_ADVICE}"
        )
    try:
        devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise BackendUnavailable(f"CuPy finds no CUDA device: {error}") from error
    if not devices:
        raise BackendUnavailable("CuPy finds no CUDA device")
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailable(f"CuPy cannot load NVRTC ({error}); {_ADVICE}") from error
    heed_subnormals(cupy.cuda.nvrtc)
    return cupy


@functools.cache
def heed_subnormals(nvrtc: Any) -> None:
    """CuPy puts `-ftz=true` after a kernel's own options, and has no switch for that.

    So it is taken out again on the way to NVRTC, only for kernels that ask for the opposite.
    """
    compile_program = nvrtc.compileProgram

    def compile_as_asked(program: int, options: Sequence[str]) -> None:
        if KEEP_SUBNORMALS in options:
            options = [option for option in options if option != "-ftz=true"]
        compile_program(program, options)

    nvrtc.compileProgram = compile_as_asked
