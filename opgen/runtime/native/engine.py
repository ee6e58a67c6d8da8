"""Compiles and loads the launcher and the kernels' loops."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.config import whole_number_from_environment
from opgen.runtime.engines import BackendUnavailable, Run
from opgen.runtime.native import cache
from opgen.runtime.native.loops import Loop
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.runtime.native.toolchain import HEADERS, CompileError, Toolchain
from opgen.runtime.planner import Launch

_DEFAULT_POOL_MB = 512


class NativeEngine:
    on_device = False

    def __init__(self) -> None:
        self._toolchain = Toolchain()
        self._addresses: dict[str, int] = {}
        self.launcher = _load_launcher(self._toolchain)
        megabytes = whole_number_from_environment(
            "OPGEN_POOL_MB", default=_DEFAULT_POOL_MB, least=0
        )
        self.launcher.set_pool_limit(megabytes << 20)
        layouts.use_launcher(self.launcher)

    def prepare(self, launch: Launch) -> Run:
        return self.run_of(launch, Schedule(launch, tile(launch)))

    def run_of(self, launch: Launch, schedule: Schedule) -> Run:
        self._load(schedule.functions)
        words = schedule.encode(lambda loop: self._addresses[loop.source])
        dtypes = tuple(operand.layout.dtype for operand in (*launch.reads, *launch.writes))
        return self.launcher.Launch(words, dtypes).run

    def precompile(self, launches: Sequence[Launch]) -> None:
        self._load([f for launch in launches for f in Schedule(launch, tile(launch)).functions])

    def _load(self, loops: Sequence[Loop]) -> None:
        paths = {
            loop.source: cache.entry([self._toolchain.key, loop.source], ".so")
            for loop in loops
            if loop.source not in self._addresses
        }
        if missing := {source: path for source, path in paths.items() if not cache.is_intact(path)}:
            self._compile(missing)
        for source, path in paths.items():
            self._addresses[source] = self.launcher.address_of(str(path), f"loop_{path.stem}")

    def _compile(self, paths: dict[str, Path]) -> None:
        """One library holds all the loops, and goes into the cache under each one's name."""
        parts = ['#include "kernel.h"']
        for source, path in paths.items():
            parts += [
                f"#define OG_LOOP loop_{path.stem}",
                f"#define OG_SCALAR_BODY body_{path.stem}",
            ]
            parts += [source, "#undef OG_LOOP", "#undef OG_SCALAR_BODY"]
        with cache.workspace() as folder:
            source_file, library = Path(folder, "loops.c"), Path(folder, "loops.so")
            source_file.write_text("\n".join(parts) + "\n")
            self._toolchain.compile(source_file, library)
            cache.publish(library, list(paths.values()))


def _load_launcher(toolchain: Toolchain) -> Any:
    def produce(library: Path) -> None:
        headers = sysconfig.get_path("include")
        if not Path(headers, "Python.h").exists():
            raise BackendUnavailable(
                f"Python's C headers are not in {headers}; install python3-dev or python3-devel"
            )
        options = ["-O1", "-pthread", f"-I{headers}", f"-I{np.get_include()}"]
        options += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        toolchain.compile(HEADERS / "launcher" / "module.c", library, options)

    suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    try:
        path = cache.cached_file([toolchain.key, sys.version, np.__version__], suffix, produce)
        spec = importlib.util.spec_from_file_location("opgen_launcher", path)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (CompileError, ImportError, OSError) as error:
        raise BackendUnavailable(f"the native launcher could not be built: {error}") from None
    return module


def load() -> NativeEngine:
    return NativeEngine()
