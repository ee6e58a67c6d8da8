"""Gives the calls that `torch.utils.checkpoint` repeats the mode and generator that they had.

It restores only PyTorch's default generators, and offers no hook for more. So its frames are
looked for on the stack, and each call is logged on the object that it keeps for the region.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.utils.checkpoint

_CHECKPOINT = vars(torch.utils.checkpoint)


@dataclass
class _Log:
    calls: list[tuple[bool, Any]] = field(default_factory=list)
    backward_pass: int | None = None
    repeated: int = 0


def _regions() -> Iterator[tuple[Any, bool]]:
    """Those around the caller, the innermost first, each with whether it is being repeated."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals is _CHECKPOINT:
            match frame.f_code.co_name, frame.f_locals:
                case "forward" | "backward" as step, {"ctx": region}:
                    yield region, step == "backward"
                case "checkpoint" | "_checkpoint_impl", {"gen": steps} if steps.gi_frame:
                    yield steps.gi_frame.f_locals["new_frame"], False
                case "unpack_hook", {"frame": region}:
                    yield region, True
        frame = frame.f_back


def _snapshot(rng: Any) -> Any:
    return rng.clone_state() if isinstance(rng, torch.Generator) else copy.deepcopy(rng)


def as_at_first(train: bool, rng: Any) -> tuple[bool, Any]:
    """The mode and `rng` for a call that has been given these."""
    running = []
    for region, is_repeated in _regions():
        log = vars(region).setdefault("opgen_log", _Log())
        if not is_repeated:
            running.append(log)
            continue
        if log.backward_pass != (this_pass := torch._C._current_graph_task_id()):
            log.backward_pass, log.repeated = this_pass, 0
        if log.repeated < len(log.calls):
            train, rng = log.calls[log.repeated]
            log.repeated, rng = log.repeated + 1, _snapshot(rng)
        break
    for log in running:
        log.calls.append((train, _snapshot(rng)))
    return train, rng
