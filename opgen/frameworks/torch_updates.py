"""Runs an op's `updates` in the memory of plain tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from opgen.frameworks import torch_tensors as tensors
from opgen.frameworks.adapter import Values
from opgen.frameworks.tasks import within
from opgen.runtime import updates
from opgen.runtime.config import Settings, current
from opgen.runtime.cuda.loops import PACK_BYTES
from opgen.runtime.devices import byte_bounds

_within = functools.cache(within)


def are_in_reach(given: Sequence[Any]) -> bool:
    """Whether NumPy, or else CuPy, can see the very memory that holds the values of them all."""
    if any(x.is_neg() or x.is_conj() or x.is_nested for x in given):
        return False
    is_together = len({x.device for x in given}) == 1
    return is_together and (given[0].is_cpu or tensors.runs_on_cupy(given[0]))


def in_place(settings: Settings, function: Callable[..., Any], rows: Sequence[Values]) -> Any:
    """Call `function` with arrays for `rows` of tensors that `are_in_reach`, and the threads."""
    like = next(x for x in rows[0] if x is not None)
    if not tensors.runs_on_cupy(like):
        arrays = [tuple([x if x is None else tensors.to_numpy(x) for x in row]) for row in rows]
        return tensors.on_shared_threads(settings, function, arrays)
    with (loan := tensors.loan_beside(like)).in_force():
        return function([_lent(loan, row) for row in rows], None)


def _lent(loan: Any, row: Values) -> Values:
    return tuple([x if x is None else loan.array(tensors.view_of(x)) for x in row])


def repeated(op: Any, rows: Sequence[Values], params: Values) -> bool:
    """As `updates.repeated`, for rows of tensors that `are_in_reach`."""

    def on_arrays(rows: Sequence[Values], threads: int | None = None) -> Any:
        return updates.repeated(op.core.library, _within(current.get(), threads), rows, params)

    like = next(x for x in rows[0] if x is not None)
    is_list_on_device = len(rows) > 1 and tensors.runs_on_cupy(like)
    written = (
        _replayed(on_arrays, rows, like)
        if is_list_on_device
        else in_place(current.get(), on_arrays, rows)
    )
    if written:
        pairs = zip(rows, written, strict=True)
        torch.autograd.graph.increment_version([row[n] for row, own in pairs for n in own])
    return bool(written)


class _Rehearsal(NamedTuple):
    """The launches for one row, which serve all that lie as it does."""

    replay: Any
    written: Sequence[int]
    sizes: Sequence[int]
    """The bytes that each array spans."""

    def overlaps(self, starts: Sequence[int]) -> bool:
        for own in self.written:
            first, end = starts[own], starts[own] + self.sizes[own]
            for other, start in enumerate(starts):
                if start < end and first < start + self.sizes[other] and other != own:
                    return True
        return False


def _replayed(function: Callable[..., Any], rows: Sequence[Values], like: Any) -> Any:
    """To lend each tensor to CuPy would take far longer than its kernel does."""
    from opgen.runtime.cuda import replay

    known, runs, written = dict[Any, _Rehearsal | None](), [], []
    with (loan := tensors.loan_beside(like)).in_force():
        for row in rows:
            starts = [0 if x is None else x.data_ptr() for x in row]
            layouts = [x if x is None else (x.shape, x.stride(), x.dtype) for x in row]
            key = (*layouts, *[start % PACK_BYTES for start in starts])
            if (own := known.get(key)) is None:
                own = known[key] = _rehearsed(function, _lent(loan, row))
            if own is None or own.overlaps(starts):
                return None
            runs.append((own.replay, starts))
            written.append(own.written)
    replay.run(*tensors.queue_of(like), runs)
    return written


def _rehearsed(function: Callable[..., Any], arrays: Values) -> _Rehearsal | None:
    from opgen.runtime.cuda.replay import rehearsed

    written, replay = rehearsed(lambda: function([arrays]), arrays)
    if not written or replay is None:
        return None
    bounds = (byte_bounds(x) if x is not None and x.size else (0, 0) for x in arrays)
    return _Rehearsal(replay, written[0], [end - start for start, end in bounds])
