"""Finds the C that calls use by making them: a scan's time loop depends on its arguments."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import opgen
from opgen.project import ProjectError
from opgen.runtime import engines
from opgen.runtime.native.engine import NativeEngine, pieces_of
from opgen.runtime.native.pieces import Piece
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.runtime.planner import Launch


class _Tracer(NativeEngine):
    """Notes the general loops of each launch too, which serve the same call at other shapes."""

    def __init__(self) -> None:
        super().__init__()
        self.general: list[Piece] = []

    def schedule(self, launch: Launch) -> Schedule:
        self.general += pieces_of(Schedule(launch, tile(launch).and_plainer()[-1]))
        return super().schedule(launch)


def pieces_used(ops: Sequence[Any], scripts: Sequence[Path], root: Path) -> list[Piece]:
    """By typical calls of the scans of `ops`, and by `scripts`.

    The scripts import from `root`. This takes the place of the process's native engine.
    """
    engines.register("native", tracer := _Tracer())
    with opgen.config(backend="native"):
        for op in ops:
            if op.record.signature.scan:
                # It imports the compiler, which other packages need not wait for.
                from opgen.wheel.scans import call_typically

                call_typically(op)
        for script in scripts:
            _run(script, root)
    return [*tracer.store.loaded, *tracer.general]


def _run(script: Path, root: Path) -> None:
    path, arguments = sys.path[:], sys.argv
    sys.path[:0], sys.argv = [str(root), str(script.parent.absolute())], [str(script)]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise ProjectError(f"{script} exited with {end.code!r}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f":{f.lineno}" for f in reversed(frames) if f.filename == str(script)), "")
        raise ProjectError(f"{script}{line}: {type(error).__name__}: {error}") from None
    finally:
        sys.path[:], sys.argv = path, arguments
