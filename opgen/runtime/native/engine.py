"""The native engine: chooses a launch's loops, and hands their addresses to the launcher."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgen.runtime import checksums, layouts
from opgen.runtime.config import whole_number_from_environment
from opgen.runtime.engines import Run
from opgen.runtime.native import packs
from opgen.runtime.native.pieces import LAUNCHER, Piece
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.short_sums import with_short_sums_as_rows
from opgen.runtime.native.store import Store
from opgen.runtime.native.tiling import tile
from opgen.runtime.planner import Launch

_DEFAULT_POOL_MB = 512


class NativeEngine:
    on_device = False
    takes_one_tuple = True
    """Its functions also take their arrays as one tuple, which spares a call a Python frame."""

    def __init__(self) -> None:
        self.store = Store()
        self._launcher: Any = None

    def check(self, *, fully: bool) -> None:
        if fully:
            _ = self.launcher
        else:
            self.store.require(LAUNCHER)

    @property
    def launcher(self) -> Any:
        if self._launcher is None:
            self.store.load([LAUNCHER])
            launcher = self.store.loaded[LAUNCHER]
            megabytes = whole_number_from_environment(
                "OPGEN_POOL_MB", default=_DEFAULT_POOL_MB, least=0
            )
            launcher.set_pool_limit(megabytes << 20)
            layouts.use_launcher(launcher)
            checksums.hasher = launcher.checksums
            self._launcher = launcher
        return self._launcher

    def prepare(self, launch: Launch) -> Run:
        return self.run_of(launch, self.schedule(launch))

    def prepare_all(self, launches: Sequence[Launch]) -> list[Run]:
        schedules = list(map(self.schedule, launches))
        self.store.load([LAUNCHER, *(piece for each in schedules for piece in pieces_of(each))])
        return list(map(self.run_of, launches, schedules))

    def run_of(self, launch: Launch, schedule: Schedule) -> Run:
        self.store.load([LAUNCHER, *pieces_of(schedule)])
        words = schedule.encode(lambda loop: self.store.loaded[Piece(loop.source)])
        dtypes = tuple(operand.layout.dtype for operand in launch.operands)
        return self.launcher.Launch(words, dtypes).run

    def precompile(self, launches: Sequence[Launch]) -> None:
        self.store.load([p for launch in launches for p in pieces_of(self.schedule(launch))])

    def schedule(self, launch: Launch) -> Schedule:
        """The most specialised one that a wheel holds, or else the best, to be compiled."""
        launch = with_short_sums_as_rows(launch)
        tiling = tile(launch)
        for plainer in tiling.and_plainer() if packs.imported() else ():
            schedule = Schedule(launch, plainer)
            if self.store.has_packed(pieces_of(schedule)):
                return schedule
        return Schedule(launch, tiling)


def pieces_of(schedule: Schedule) -> list[Piece]:
    return [Piece(function.source) for function in schedule.functions]


def load() -> NativeEngine:
    return NativeEngine()
