"""Compiles kernels with CuPy's NVRTC and no driver. Every private name of CuPy's is used here."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opgen.runtime.cuda.headers import OPTIONS, headers_for
from opgen.runtime.cuda.instances import Instance, instance_of
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.engines import BackendUnavailable
from opgen.runtime.native.cache import cached_file
from opgen.runtime.planner import Launch

# What CuPy adds on the way to NVRTC, in code that needs a device.
_ADDED_OPTIONS = ("--device-as-default-execution-space",)
_checked: set[Instance] = set()


class Compiled(NamedTuple):
    ptx: str
    log: str
    """The assembler's account of registers and spills."""


def check(launches: Sequence[Launch]) -> None:
    """Compile to PTX, as one unit, the kernels that have not been compiled before."""
    if not (new := [each for each in _instances(launches) if each not in _checked]):
        return
    (text, expressions), version = _unit(new), _cupy().cuda.nvrtc.getVersion()
    # Optimising and assembling take three quarters of the time, and only `inspect` needs them.
    quick = ("-Ofc=max",) if version >= (12, 9) else ()

    def produce(path: Path) -> None:
        path.write_bytes(_compile(text, expressions, "-arch=compute_90", *quick)[0])

    key = ["nvrtc", f"{_cupy().__version__} {version}", *OPTIONS, text, *expressions]
    cached_file(key, ".ptx", produce)
    _checked.update(new)


def inspect(launches: Sequence[Launch]) -> dict[Instance, Compiled]:
    """Compile all the way to machine code, with CuPy's own options."""
    instances, found = _instances(launches), {}
    text, expressions = _unit(instances)
    whole, names = _assembled(text, expressions)
    for instance, name in zip(instances, map(names.get, expressions), strict=True):
        ptx = whole.ptx.partition(f".entry {name}(")[2].partition("\n}\n")[0]
        log = whole.log.partition(f"Function properties for {name}")[2].partition("Compiling")[0]
        found[instance] = Compiled(ptx, log)
    return found


def assemble(text: str, expressions: Sequence[str] = ()) -> Compiled:
    return _assembled(text, list(expressions))[0]


def _assembled(text: str, expressions: list[str]) -> tuple[Compiled, dict[str, str]]:
    log = io.StringIO()
    ptx, names = _compile(text, expressions, "-arch=sm_90", "--ptxas-options=-v", log=log)
    return Compiled(ptx.decode(), log.getvalue()), names


def _instances(launches: Iterable[Launch]) -> list[Instance]:
    found = {instance_of(loop) for launch in launches for loop in schedule(launch).passes}
    return sorted(found, key=lambda each: (each.code, each.expression))


def _unit(instances: Sequence[Instance]) -> tuple[str, list[str]]:
    """Its text, in which each kernel has a namespace, and the expression for each instance."""
    codes = dict.fromkeys(each.code for each in instances)
    scopes = {code: f"kernel{number}" for number, code in enumerate(codes)}
    text = headers_for({need for each in instances for need in each.needs})
    text += "".join(f"namespace {scope} {{{code}\n}}\n" for code, scope in scopes.items())
    return text, [f"{scopes[each.code]}::{each.expression}" for each in instances]


def _compile(
    text: str, expressions: list[str], *extra: str, log: io.StringIO | None = None
) -> tuple[bytes, dict[str, str]]:
    """Gives PTX, and each expression's name there. For a real architecture, NVRTC assembles it."""
    cupy = _cupy()
    options = cupy._core.core.assemble_cupy_compiler_options(OPTIONS)
    program = cupy.cuda.compiler._NVRTCProgram(
        text, "kernels.cu", name_expressions=expressions, method="ptx"
    )
    return program.compile((*options, *_ADDED_OPTIONS, *extra), log)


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
