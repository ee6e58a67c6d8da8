"""Compiles CUDA kernels with the host's C++ compiler, and runs their grids on fibres."""

from __future__ import annotations

import ctypes
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgen.runtime.cuda.headers import template
from opgen.runtime.engines import BackendUnavailable
from opgen.runtime.native.cache import cached_file

# Unoptimised, because tests spend longer compiling a kernel than running it.
_FLAGS = ("-std=c++17", "-O0", "-w", "-pipe", "-fPIC", "-shared", "-fvisibility=hidden")
_FLAGS_FOR_CUDA = ("-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions")
# The scheduler's fibres and a kernel's shared memory are static.
_one_grid_at_a_time = threading.Lock()


class _Entry(ctypes.Structure):
    _fields_ = [
        ("machine", ctypes.c_void_p),
        ("run", ctypes.c_void_p),
        ("sizes", ctypes.POINTER(ctypes.c_ulong)),
    ]


class Emulator:
    def __init__(self, flags: Sequence[str] = ()) -> None:
        self._command = [*_find_compiler(), *_FLAGS, *_FLAGS_FOR_CUDA, *flags]
        self._entries: dict[str, _Entry] = {}
        try:
            scheduler = self._library(template("cuda/host/scheduler.cpp"))
        except (OSError, RuntimeError) as error:
            raise BackendUnavailable(f"the CUDA emulator cannot be built: {error}") from error
        self._launch = scheduler.og_launch
        self._launch.restype = ctypes.c_char_p

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def compile(self, kernels: Mapping[str, str]) -> None:
        """Compile, as one unit, those of the named texts that are new."""
        new = sorted(name for name in kernels if name not in self)
        if not new:
            return
        text = "".join(_exported(name, kernels[name]) for name in new)
        request = "#define OG_HOST_STANDARD_HEADERS\n" if "complex<" in text else ""
        library = self._library(request + template("cuda/host/emulator.h") + text)
        self._entries.update({name: _Entry.in_dll(library, f"{name}_entry") for name in new})

    def launch(
        self, name: str, blocks: int, threads: int, arguments: Sequence[bytes], cooperates: bool
    ) -> None:
        """`cooperates` gives each thread a fibre, which barriers and shuffles need."""
        entry = self._entries[name]
        expected = list(itertools.takewhile(bool, map(entry.sizes.__getitem__, itertools.count())))
        if expected != (given := [len(argument) for argument in arguments]):
            raise TypeError(f"{name} takes arguments of {expected} bytes, but was given {given}")
        # A `long double` is as aligned as any parameter.
        copies = [(ctypes.c_longdouble * len(argument))() for argument in arguments]
        for copy, argument in zip(copies, arguments, strict=True):
            ctypes.memmove(copy, argument, len(argument))
        pointers = (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies))
        with _one_grid_at_a_time:
            problem = self._launch(ctypes.byref(entry), blocks, threads, pointers, cooperates)
        if problem:
            raise RuntimeError(f"{name}: {problem.decode()}")

    def _library(self, text: str) -> ctypes.CDLL:
        text = template("cuda/host/machine.h") + text

        def produce(path: Path) -> None:
            command = [*self._command, "-x", "c++", "-", "-o", str(path)]
            done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
            if done.returncode:
                raise RuntimeError(f"{self._command[0]} failed:\n{done.stderr[:4000]}")

        key = ["cuda-host", platform.platform(), *self._command, text]
        return ctypes.CDLL(str(cached_file(key, ".so", produce)))


def _exported(name: str, text: str) -> str:
    """A RawKernel is in the namespace `{name}_`, and an ElementwiseKernel is not."""
    return f"{text}\nnamespace {name}_ {{ OG_HOST_EXPORT({name}) }}\n"


def _find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    for program, *options in candidates:
        if path := shutil.which(program):
            return [path, *options]
    tried = ", ".join(command[0] for command in candidates)
    raise BackendUnavailable(f"no C++ compiler to run CUDA kernels on the host (tried {tried})")
