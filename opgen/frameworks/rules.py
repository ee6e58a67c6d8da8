"""The derivatives of a task, as further tasks, so that every order is a stabilised program.

Complex derivatives are not conjugated. None stands for zeros throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opgen.frameworks.tasks import KEY, Names, Task
from opgen.runtime.call import Call

Run = Callable[[Task, Sequence[Any]], Sequence[Any]]


def gradients(
    run: Run,
    task: Task,
    call: Call,
    arrays: Sequence[Any],
    needed: Sequence[bool],
    cotangents: Sequence[Any],
    caches: Mapping[str, Any] | None = None,
) -> list[Any]:
    """A gradient for each of `arrays`. `caches` are saved results of the op's value."""
    named, path = dict(zip(task.given, arrays, strict=True)), task.path
    asked = [name for name, wanted in zip(task.given, needed, strict=True) if wanted]
    _refuse_draws(call, asked)
    program, inputs = call.program(path), call.differentiable
    seeds = [named.get(name) for name in program.seeds]
    of_results = dict(zip(task.wanted, cotangents, strict=True))
    pulled = [of_results.get(name) for name in _outputs(call, path)]
    # The module's own programs are closed under one derivative, so the second needs no compiler.
    runs: list[tuple[Names, list[Any], Names]]
    if path == ("vjp",) and call.variant.jvp is not None:
        runs = [(("hvp",), seeds + pulled, inputs), (("jvp",), pulled, program.seeds)]
    elif path == ("jvp",):
        runs = [(("hvp",), pulled + seeds, inputs), (("vjp",), pulled, program.seeds)]
    else:
        runs = [((*path, "vjp"), seeds + pulled, inputs + program.seeds)]
    found: dict[str, Any] = {}
    for next_path, next_seeds, labels in runs:
        found |= derivative(run, task, call, named, next_path, next_seeds, labels, asked, caches)
    return [found.get(name) for name in task.given]


def tangents(
    run: Run, task: Task, call: Call, arrays: Sequence[Any], moves: Sequence[Any]
) -> list[Any]:
    """A tangent for each result, from one for each of `arrays`."""
    named, path = dict(zip(task.given, arrays, strict=True)), task.path
    moved = {name: move for name, move in zip(task.given, moves, strict=True) if move is not None}
    _refuse_draws(call, list(moved))
    program = call.program(path)
    seeds = [named.get(name) for name in program.seeds]
    of_inputs = [moved.get(name) for name in call.differentiable]
    of_seeds = [moved.get(name) for name in program.seeds]
    runs: list[tuple[Names, list[Any]]]
    # `hvp` is the transpose of what is needed here. Only a declared `backward` can tell them apart.
    if path == ("vjp",) and "backward" not in task.op.record.spec:
        runs = [(("hvp",), seeds + of_inputs), (("vjp",), of_seeds)]
    else:
        runs = [((*path, "jvp"), seeds + of_inputs + of_seeds)]
    found: dict[str, Any] = {}
    labels = _outputs(call, path)
    for next_path, next_seeds in runs:
        terms = derivative(run, task, call, named, next_path, next_seeds, labels, task.wanted)
        for name, term in terms.items():
            found[name] = found[name] + term if name in found else term
    return [found.get(name) for name in task.wanted]


def derivative(
    run: Run,
    task: Task,
    call: Call,
    named: Mapping[str, Any],
    path: Names,
    seeds: Sequence[Any],
    labels: Names,
    asked: Sequence[str],
    caches: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run the program at `path`, whose outputs the caller knows as `labels`. Zeros are left out."""
    if not any(label in asked for label in labels) or all(seed is None for seed in seeds):
        return {}
    program = call.program(path)
    nonzero = {n: seed for n, seed in zip(program.seeds, seeds, strict=True) if seed is not None}
    wanted = {
        name: label
        for (name, reads), label in zip(program.outputs.items(), labels, strict=True)
        if label in asked and not nonzero.keys().isdisjoint(reads)
    }
    if not wanted:
        return {}
    arrays = {name: named[name] for name in (*call.names, KEY) if name in named}
    arrays |= {**nonzero, **(caches or {})}
    following = task._replace(given=tuple(arrays), path=path, wanted=tuple(wanted))
    return dict(zip(wanted.values(), run(following, tuple(arrays.values())), strict=True))


def _outputs(call: Call, path: Names) -> Names:
    return tuple(call.program(path).outputs) if path else call.outputs


def _refuse_draws(call: Call, moving: Sequence[str]) -> None:
    for draw in call.library.record.signature.draws:
        if draw.name in moving:
            raise TypeError(
                f"{call.op}: {draw.name} is being differentiated, but a random draw gets no "
                "gradient; detach it, or declare it as an input"
            )
