"""Loads pieces of C from where they are quickest to get: a wheel, the cache, or the compiler."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from opgen.runtime.engines import BackendUnavailable, CompileError
from opgen.runtime.fingerprint import digest
from opgen.runtime.native import cache, packs
from opgen.runtime.native.pieces import LAUNCHER, Piece
from opgen.runtime.native.toolchain import Toolchain

_LOAD_ERRORS = (OSError, ImportError, AttributeError)


class Store:
    def __init__(self) -> None:
        self.loaded: dict[Piece, Any] = {}
        self._failures: dict[frozenset[Piece], Exception] = {}
        self._toolchain: Toolchain | None = None
        self._unloadable: dict[Path, str] = {}
        self._unlock()
        if hasattr(os, "register_at_fork"):
            # The thread that was compiling does not exist in the child.
            os.register_at_fork(after_in_child=self._unlock)

    def _unlock(self) -> None:
        self._lock = threading.RLock()

    def has_packed(self, pieces: Iterable[Piece]) -> bool:
        return all(map(self._packed, pieces))

    def require(self, piece: Piece) -> None:
        """Raise now if it is already clear that `piece` cannot be loaded."""
        if piece not in self.loaded and not self._packed(piece):
            self._refuse_again([piece])
            self._compiler()

    def load(self, pieces: Sequence[Piece]) -> None:
        """Add `pieces` to `loaded`. Threads that race wait for the first, and use its work."""
        if all(piece in self.loaded for piece in pieces):
            return
        with self._lock:
            missing = [piece for piece in dict.fromkeys(pieces) if not self._load_compiled(piece)]
            if missing:
                self._refuse_again(missing)
                self._compile(missing)
                self._refuse_again(missing)

    def _packed(self, piece: Piece) -> Path | None:
        paths = (pack.libraries.get(piece.name) for pack in packs.imported())
        return next((path for path in paths if path and path not in self._unloadable), None)

    def _load_compiled(self, piece: Piece) -> bool:
        while piece not in self.loaded and (path := self._packed(piece)):
            try:
                self.loaded[piece] = piece.load(path)
            except _LOAD_ERRORS as error:
                self._unloadable[path] = f"a packed library cannot be loaded ({error})"
        if piece not in self.loaded and (path := cache.find(self._entry(piece))):
            # It may have been deleted since.
            with contextlib.suppress(*_LOAD_ERRORS):
                self.loaded[piece] = piece.load(path)
        return piece in self.loaded

    def _entry(self, piece: Piece) -> str:
        return f"{digest([self._compiler().key, piece.name])}.so"

    def _compiler(self) -> Toolchain:
        try:
            self._toolchain = self._toolchain or Toolchain()
        except BackendUnavailable as error:
            if not (imported := packs.imported()):
                raise
            reasons = [*(pack.problem for pack in imported), *self._unloadable.values()]
            reason = next(filter(None, reasons), "no imported wheel holds the kernel")
            raise BackendUnavailable(f"{reason}, and {error}") from None
        return self._toolchain

    def _refuse_again(self, pieces: Sequence[Piece]) -> None:
        """A compiler that hangs on a kernel must not be waited for at every new shape."""
        for batch, error in list(self._failures.items()):
            if batch.issubset(pieces):
                raise error.with_traceback(None)

    def _compile(self, pieces: Sequence[Piece]) -> None:
        from opgen.runtime.native.batches import compile_all

        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(cache.workspace())
            except OSError as error:
                raise CompileError(f"there is no temporary folder to compile in: {error}") from None
            batches = compile_all(pieces, self._compiler(), folder)
            # If the launcher failed, that is the cause to report.
            for batch, library, fault in sorted(batches, key=lambda b: LAUNCHER not in b.pieces):
                if fault := fault or self._load_new(batch, library):
                    if LAUNCHER in batch and isinstance(fault, CompileError):
                        fault = BackendUnavailable(f"the native launcher was not built: {fault}")
                    self._failures[frozenset(batch)] = fault

    def _load_new(self, pieces: Sequence[Piece], library: Path) -> CompileError | None:
        """Either folder may forbid running what lies in it, and the cache may be gone already."""
        kept = cache.keep(library, [self._entry(piece) for piece in pieces])
        for path in filter(None, (kept, library)):
            try:
                self.loaded |= {piece: piece.load(path) for piece in pieces}
                return None
            except _LOAD_ERRORS as error:
                reason = str(error)
        return CompileError(f"what the compiler wrote cannot be loaded: {reason}")
