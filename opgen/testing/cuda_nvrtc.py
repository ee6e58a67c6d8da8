"""Compiles kernels with CuPy's NVRTC and no driver. Every private name of CuPy's is used here."""

from __future__ import annotations

import functools
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opgen.runtime.cuda.engine import CudaEngine
from opgen.runtime.cuda.source import OPTIONS
from opgen.runtime.engines import BackendUnavailable
from opgen.runtime.native.cache import cached_file
from opgen.runtime.planner import Launch

# What CuPy adds on the way to NVRTC, in code that needs a device.
_ADDED_OPTIONS = ("--device-as-default-execution-space",)
_ELEMENTWISE_HEADERS = "#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n"
_ARRAY, _INDEXER, _SCALAR = 1, 2, 3
_checked: set[str] = set()


class Compiled(NamedTuple):
    ptx: str
    log: str
    """The assembler's account of registers and spills."""

    def of_kernel(self, name: str) -> Compiled:
        ptx = self.ptx.partition(f".entry {name}(")[2].partition("\n}\n")[0]
        log = self.log.partition(f"Function properties for {name}")[2].partition("Compiling")[0]
        return Compiled(ptx, log)


def check(launches: Sequence[Launch]) -> None:
    """Compile to PTX, as one unit, the kernels that have not been compiled before."""
    new = [kernel for kernel in _kernels(launches) if kernel.name not in _checked]
    if not new:
        return
    text, version = _unit(new), _cupy().cuda.nvrtc.getVersion()
    # Optimising and assembling take three quarters of the time, and only `inspect` needs them.
    quick = ("-Ofc=max",) if version >= (12, 9) else ()

    def produce(path: Path) -> None:
        path.write_bytes(_compile(text, "-arch=compute_90", *quick))

    cached_file(["nvrtc", f"{_cupy().__version__} {version}", *OPTIONS, text], ".ptx", produce)
    _checked.update(kernel.name for kernel in new)


def inspect(launches: Sequence[Launch]) -> Compiled:
    """Compile all the way to machine code, with CuPy's own options."""
    return assemble(_unit(_kernels(launches)))


def assemble(text: str) -> Compiled:
    log = io.StringIO()
    ptx = _compile(text, "-arch=sm_90", "--ptxas-options=-v", log=log)
    return Compiled(ptx.decode(), log.getvalue())


def elementwise_text(kernel: Any, rank: int) -> str:
    """What CuPy compiles for strided arrays of this rank, less its headers."""
    cupy = _cupy()
    core = cupy._core
    info, infos, dtypes = core._kernel._ArgInfo, [], []
    for parameter in kernel.in_params + kernel.out_params:
        dtype = cupy.dtype(parameter.dtype)
        if parameter.name.startswith("array"):
            infos.append(info(_ARRAY, cupy.ndarray, dtype, rank, False, False))
            dtypes.append(dtype)
        else:
            infos.append(info(_SCALAR, core._scalar.CScalar, dtype, 0, True, True))
            dtypes.append(None)
    infos.append(info(_INDEXER, core._carray.Indexer, None, rank, True, False))
    *_, types = kernel._decide_params_type(tuple(dtypes[: kernel.nin]), tuple(dtypes[kernel.nin :]))
    return core._kernel._get_elementwise_kernel_code(
        tuple(infos), types, kernel.params, kernel.operation, kernel.name, kernel.preamble
    )


def _kernels(launches: Sequence[Launch]) -> list[Any]:
    return sorted(CudaEngine(_cupy()).kernels(launches), key=lambda kernel: kernel.name)


def _unit(kernels: list[Any]) -> str:
    # RawKernels come first, so that they must compile without CuPy's headers.
    texts = [kernel.code for kernel in kernels if isinstance(kernel, _cupy().RawKernel)]
    for kernel in kernels:
        if isinstance(kernel, _cupy().ElementwiseKernel):
            # Only draws make the text depend on the rank.
            rank = max(2, kernel.operation.count("_ind.get()"))
            texts.append(_ELEMENTWISE_HEADERS + elementwise_text(kernel, rank))
    return "\n".join(texts)


def _compile(text: str, *extra: str, log: io.StringIO | None = None) -> bytes:
    """Gives PTX. For a real architecture, NVRTC also assembles it."""
    cupy = _cupy()
    options = cupy._core.core.assemble_cupy_compiler_options(OPTIONS)
    program = cupy.cuda.compiler._NVRTCProgram(text, "kernels.cu", method="ptx")
    return program.compile((*options, *_ADDED_OPTIONS, *extra), log)[0]


@functools.cache
def _cupy() -> Any:
    try:
        import cupy

        cupy.cuda.nvrtc.getVersion()
        # This finds the toolkit's headers.
        cupy._core.core.assemble_cupy_compiler_options(OPTIONS)
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise BackendUnavailable(
            f"CuPy's NVRTC cannot be loaded ({error}); "
            "`pip install '.[nvrtc]'` in opgen's folder adds it"
        ) from error
    return cupy
