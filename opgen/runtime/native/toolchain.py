"""The C compiler, and everything that its output depends on."""

from __future__ import annotations

import functools
import importlib.util
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from opgen.runtime.config import whole_number_from_environment
from opgen.runtime.engines import BackendUnavailable, CompileError
from opgen.runtime.fingerprint import digest, fingerprint
from opgen.runtime.folders import folder_of

HEADERS = folder_of("opgen.templates") / "native"
_PRODUCTS = HEADERS.parent / "scan"

# Contraction stays off: a value that two stages compute must have the same bits in both.
_FLAGS = (
    *("-std=gnu11", "-O3", "-fPIC", "-shared", "-pipe", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
# Splitting loops would undo OG_EACH_BLOCK, jamming two blocks together turns loads into gathers,
# and the others turn some selects into branches.
_GCC_FLAGS = (
    "-fno-tree-loop-distribution",
    "-fno-loop-unroll-and-jam",
    "-fno-tree-pre",
    "-fno-thread-jumps",
    "-fno-tree-loop-distribute-patterns",
    # These keep the chains of a block's vectors interleaved, which gains a tenth.
    *("-fschedule-insns", "-fsched-pressure"),
)
# Kernels need neither Zig's runtime library, which takes 7 s to build, nor its debugging data.
_ZIG_FLAGS = ("-rtlib=none", "-s")
_THIS_MACHINE = {
    "x86_64": ("-march=native", "-mprefer-vector-width=512"),
    "aarch64": ("-mcpu=native",),
}
_DEFAULT_SECONDS = 300


class Toolchain:
    def __init__(self, machine_flags: Sequence[str] | None = None) -> None:
        """With no `machine_flags`, it compiles for this machine and heeds OPGEN_CFLAGS."""
        if os.name != "posix":
            raise BackendUnavailable(
                "the native back end needs Linux, macOS or another POSIX system"
            )
        self._compiler = _compiler()
        if machine_flags is None:
            machine_flags = [*_THIS_MACHINE.get(platform.machine(), ()), *_words("OPGEN_CFLAGS")]
        self._flags = [*_FLAGS, *machine_flags]
        program = os.stat(self._compiler[0])
        identity = [*self._compiler, str(program.st_size), str(program.st_mtime_ns), sys.platform]
        self.key = digest([*identity, *self._flags, *_GCC_FLAGS, _processor(), source_context()])
        """Differs between machines, compilers and versions that may share a cache folder."""

    def compile(self, source: Path, library: Path, options: Sequence[str] = ()) -> str:
        """Returns what the compiler printed. It may leave other files beside `library`."""
        from opgen.runtime.native.commands import run

        if any(Path(word).name in ("zig", "ziglang", "python-zig") for word in self._compiler):
            flags = [*(flag.replace("x86-64", "x86_64") for flag in self._flags), *_ZIG_FLAGS]
            # Zig would keep a copy of every object in the user's home, for ever.
            names = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")
            environment = dict.fromkeys(names, f"{library}.zig")
        else:
            flags, environment = [*self._flags, *_own_flags(*self._compiler)], {}
        # Not -I, which would put our math.h in the place of the system's.
        files = ["-iquote", str(HEADERS), str(source), "-o", str(library)]
        printed = run([*self._compiler, *flags, *files, *options, "-lm"], _seconds(), environment)
        if not library.exists():
            raise CompileError(f"{self._compiler[0]} reported no error, but wrote no library")
        return printed


def source_context() -> str:
    """What a source means: the text of every header, and the flags that bear on results."""
    return digest([*_FLAGS, fingerprint(HEADERS), fingerprint(_PRODUCTS)])


def _seconds() -> int:
    return whole_number_from_environment("OPGEN_COMPILE_SECONDS", default=_DEFAULT_SECONDS, least=1)


@functools.cache
def _own_flags(*compiler: str) -> tuple[str, ...]:
    from opgen.runtime.native.commands import run

    version = run([*compiler, "--version"], _seconds(), {})
    return _GCC_FLAGS if "Free Software Foundation" in version else ()


def _words(variable: str) -> list[str]:
    if not (text := os.environ.get(variable)):
        return []
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        raise ValueError(f"{variable} cannot be split into words ({error}): {text}") from None


def _compiler() -> list[str]:
    if named := _words("CC"):
        if (path := _program(named[0])) is None:
            raise BackendUnavailable(f"the C compiler in CC, {named[0]}, was not found")
        return [path, *named[1:]]
    for name in ("cc", "gcc", "clang"):
        if path := _program(name):
            return [path]
    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin and (path := _program(os.path.join(os.path.dirname(zig.origin), "zig"))):
        return [path, "cc"]
    raise BackendUnavailable(
        "no C compiler was found; install gcc or clang, run `pip install ziglang`, or set CC"
    )


def _program(name: str) -> str | None:
    """Like `shutil.which`, whose import would take a fifth of a first call."""
    for folder in [""] if os.sep in name else os.get_exec_path():
        path = os.path.abspath(os.path.join(folder, name))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


@functools.cache
def _processor() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = ""
    return platform.machine() + (features or platform.node())
