"""The system's C compiler, and everything that its output depends on."""

from __future__ import annotations

import functools
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import opgen.templates
from opgen.runtime.engines import BackendUnavailable
from opgen.runtime.native.cache import digest

HEADERS = Path(opgen.templates.__file__).parent / "native"

# Contraction stays off: a value that two stages compute must have the same bits in both.
_FLAGS = (
    *("-std=gnu11", "-O3", "-fPIC", "-shared", "-pipe", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
# Splitting loops would undo OG_EACH_BLOCK, and the others turn some selects into branches.
_GCC_FLAGS = (
    "-fno-tree-loop-distribution",
    "-fno-tree-pre",
    "-fno-thread-jumps",
    "-fno-tree-loop-distribute-patterns",
)
_MACHINE_FLAGS = {
    "x86_64": ("-march=native", "-mprefer-vector-width=512"),
    "aarch64": ("-mcpu=native",),
}


class CompileError(RuntimeError):
    """The C compiler failed. The message has its command and its output."""


class Toolchain:
    def __init__(self) -> None:
        if os.name != "posix":
            raise BackendUnavailable(
                "the native back end needs Linux, macOS or another POSIX system"
            )
        self._command = [
            *_compiler(),
            *_FLAGS,
            *_MACHINE_FLAGS.get(platform.machine(), ()),
            *shlex.split(os.environ.get("OPGEN_CFLAGS", "")),
        ]
        program = Path(self._command[0]).resolve().stat()
        sources = [path.read_text("utf-8") for path in sorted(HEADERS.rglob("*.[ch]"))]
        identity = [
            *self._command,
            *_GCC_FLAGS,
            str(program.st_size),
            str(program.st_mtime_ns),
            sys.platform,
        ]
        self.key = digest([*identity, _processor(), *sources])
        """Differs between machines, compilers and versions that may share a cache folder."""

    def compile(self, source: Path, library: Path, options: Sequence[str] = ()) -> None:
        import subprocess

        # Not -I, which would put our math.h in the place of the system's.
        command = [*self._command, "-iquote", str(HEADERS), str(source), "-o", str(library)]
        try:
            command += [*_own_flags(command[0]), *options, "-lm"]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise CompileError(f"cannot run {command[0]}: {error}") from None
        if result.returncode != 0 or not library.exists():
            raise CompileError(f"`{shlex.join(command)}` failed:\n{result.stderr[-4000:]}")


@functools.cache
def _own_flags(compiler: str) -> tuple[str, ...]:
    import subprocess

    version = subprocess.run([compiler, "--version"], capture_output=True).stdout
    return _GCC_FLAGS if b"Free Software Foundation" in version else ()


def _compiler() -> list[str]:
    if named := shlex.split(os.environ.get("CC", "")):
        if (path := shutil.which(named[0])) is None:
            raise BackendUnavailable(f"the C compiler in CC, {named[0]}, was not found")
        return [path, *named[1:]]
    for name in ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return [path]
    raise BackendUnavailable("no C compiler was found; install gcc or clang, or set CC")


@functools.cache
def _processor() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = ""
    return platform.machine() + (features or platform.node())
