"""The derivatives of a task, as further tasks, so that every order is a stabilised program.

Complex derivatives are not conjugated. None stands for zeros throughout.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from opgen.autodiff import orders
from opgen.frameworks.tasks import DRAWS, Names, Task, beside_arrays
from opgen.runtime.call import Call
from opgen.runtime.library import picker

Run = Callable[[Task, Sequence[Any]], Sequence[Any]]


class Following(NamedTuple):
    task: Task
    arrays: tuple[Any, ...]
    labels: Names
    """What each result is a derivative of."""


def following(
    task: Task,
    call: Call,
    named: Mapping[str, Any],
    terms: Sequence[orders.Term],
    asked: Collection[str],
) -> list[Following]:
    """A task for each of `terms` that is not zero. `named` may hold saved results too."""
    found = []
    for term in terms:
        if wanted := orders.live_outputs(call, term, asked):
            program = call.program(term[0])
            names = (*call.names, *beside_arrays(task))
            arrays = {name: named[name] for name in names if name in named}
            arrays |= {n: x for n, x in zip(program.seeds, term[1], strict=True) if x is not None}
            arrays |= {name: named[name] for name in program.caches if name in named}
            own = task._replace(given=tuple(arrays), path=term[0], wanted=tuple(wanted))
            found.append(Following(own, tuple(arrays.values()), tuple(wanted.values())))
    return found


def gradients(
    run: Run,
    task: Task,
    call: Call,
    arrays: Sequence[Any],
    needed: Sequence[bool],
    cotangents: Sequence[Any],
) -> list[Any]:
    """A gradient for each of `arrays`."""
    recorded = recording(task, call, None)
    return recorded.gradients(run, tuple(arrays), tuple(needed), tuple(cotangents))


def tangents(
    run: Run, task: Task, call: Call, arrays: Sequence[Any], moves: Sequence[Any]
) -> list[Any]:
    """A tangent for each result, from one for each of `arrays`."""
    named = dict(zip(task.given, arrays, strict=True))
    moved = {name: move for name, move in zip(task.given, moves, strict=True) if move is not None}
    _refuse_draws(call, moved)
    names = call.program(task.path).seeds
    seeds, of_seeds = list(map(named.get, names)), list(map(moved.get, names))
    of_inputs = list(map(moved.get, call.differentiable))
    terms = orders.forward(call, task.path, seeds, of_inputs, of_seeds, _outputs(call, task.path))
    found: dict[str, Any] = {}
    for own, given, labels in following(task, call, named, terms, task.wanted):
        for name, term in zip(labels, run(own, given), strict=True):
            found[name] = found[name] + term if name in found else term
    return list(map(found.get, task.wanted))


class Recording:
    """A task as reverse mode runs it: what it computes, what it keeps, and how it pulls back."""

    def __init__(self, task: Task, call: Call, needed: Sequence[bool] | None) -> None:
        """With `needed`, it keeps only what those gradients read, at any order."""
        self.count = len(task.wanted)
        """The number of results that were asked for. Row statistics follow them."""
        kept: Sequence[int] = range(len(task.given))
        if needed is not None and not task.path:
            asked = _asked(task, call, needed)
            backward = call.backward([name for name in call.differentiable if name in asked])
            task = task._replace(wanted=tuple(dict.fromkeys((*task.wanted, *backward.forward))))
            names = {*backward.saved, *orders.behind_caches(call, backward.saved)}
            names |= {*beside_arrays(task)}
            kept = [i for i, name in enumerate((*task.given, *task.wanted)) if name in names]
        self.task, self.call, self.select = task, call, picker(kept)
        """`select` goes from the task's arrays, then its results, to those to keep."""
        self.dropped = [index for index in range(len(task.given)) if index not in kept]
        """The other arrays, of which the gradients need only the shapes."""
        own = () if task.path == DRAWS else _outputs(call, task.path)
        self.constants = [index for index, name in enumerate(task.wanted) if name not in own]
        """The results with no derivative: draws, and row statistics."""
        self._names = picker([*kept, *self.dropped])((*task.given, *task.wanted))
        self._pullbacks: dict[Any, list[Any]] = {}

    def gradients(
        self, run: Run, kept: tuple[Any, ...], needed: tuple[bool, ...], cotangents: tuple[Any, ...]
    ) -> list[Any]:
        """A gradient for each of the task's arrays. `kept` ends with one like each of `dropped`."""
        key = (needed, tuple([cotangent is None for cotangent in cotangents]))
        if (pullbacks := self._pullbacks.get(key)) is None:
            pullbacks = self._pullbacks[key] = self._planned(*key)
        known, found = kept + cotangents, [None] * len(needed)
        for task, select, positions in pullbacks:
            for position, gradient in zip(positions, run(task, select(known))):  # noqa: B905 (slow)
                found[position] = gradient
        return found

    def _planned(self, needed: Sequence[bool], absent: Sequence[bool]) -> list[Any]:
        """Positions stand in for the arrays, so the plan serves every later call."""
        task, call = self.task, self.call
        named = {name: index for index, name in enumerate(self._names)}
        pulled = {n: len(named) + i for i, n in enumerate(task.wanted) if not absent[i]}
        names = call.program(task.path).seeds
        seeds, cotangents = map(named.get, names), map(pulled.get, _outputs(call, task.path))
        terms = orders.reverse(call, task.path, [*seeds], [*cotangents], call.differentiable, names)
        return [
            (own, picker(positions), list(map(task.given.index, labels)))
            for own, positions, labels in following(
                task, call, named, terms, _asked(task, call, needed)
            )
        ]


recording = functools.lru_cache(maxsize=1024)(Recording)


def _asked(task: Task, call: Call, needed: Sequence[bool]) -> list[str]:
    asked = [name for name, wanted in zip(task.given, needed, strict=True) if wanted]
    _refuse_draws(call, asked)
    return asked


def _outputs(call: Call, path: Names) -> Names:
    return tuple(call.program(path).outputs) if path else call.outputs


def _refuse_draws(call: Call, moving: Collection[str]) -> None:
    for draw in call.library.record.signature.draws:
        if draw.name in moving:
            raise TypeError(
                f"{call.op}: {draw.name} is being differentiated, but a random draw gets no "
                "gradient; detach it, or declare it as an input"
            )
