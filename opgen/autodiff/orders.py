"""Which of an op's programs differentiate one of its programs. The tape and the adapters share it.

A seed of None stands for zeros. What stands for a seed or a label is up to the caller.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from opgen.runtime.call import Call

Path = tuple[str, ...]
Term = tuple[Path, Sequence[Any], Sequence[Any]]
"""A program, its seeds, and a label for each of its outputs."""


def reverse(
    call: Call,
    path: Path,
    seeds: Sequence[Any],
    cotangents: Sequence[Any],
    of_inputs: Sequence[Any],
    of_seeds: Sequence[Any],
) -> list[Term]:
    """The gradients of the program at `path`, labelled `of_inputs` and `of_seeds`."""
    # The module's own programs are closed under one derivative, so the second needs no compiler.
    if path == ("vjp",) and call.variant.jvp is not None:
        return [(("hvp",), [*seeds, *cotangents], of_inputs), (("jvp",), cotangents, of_seeds)]
    if path == ("jvp",):
        return [(("hvp",), [*cotangents, *seeds], of_inputs), (("vjp",), cotangents, of_seeds)]
    return [((*path, "vjp"), [*seeds, *cotangents], [*of_inputs, *of_seeds])]


def forward(
    call: Call,
    path: Path,
    seeds: Sequence[Any],
    of_inputs: Sequence[Any],
    of_seeds: Sequence[Any],
    labels: Sequence[Any],
) -> list[Term]:
    """The tangents of the program at `path`, from those of its inputs and seeds. The terms add."""
    # `hvp` is the transpose of what is needed here. Only a declared `backward` can tell them apart.
    if path == ("vjp",) and call.variant.is_true_gradient:
        return [(("hvp",), [*seeds, *of_inputs], labels), (("vjp",), of_seeds, labels)]
    return [((*path, "jvp"), [*seeds, *of_inputs, *of_seeds], labels)]


def live_outputs(call: Call, term: Term, asked: Container[Any]) -> dict[str, Any]:
    """The label of each output that is asked for and is not zero."""
    path, seeds, labels = term
    if not any(label in asked for label in labels) or all(seed is None for seed in seeds):
        return {}
    program = call.program(path)
    nonzero = {name for name, seed in zip(program.seeds, seeds, strict=True) if seed is not None}
    return {
        name: label
        for (name, reads), label in zip(program.outputs.items(), labels, strict=True)
        if label in asked and not nonzero.isdisjoint(reads)
    }


def behind_caches(call: Call, saved: Sequence[str]) -> set[str]:
    """The inputs that saved results came from. The derivative of a pullback reads them."""
    return {name for cache in saved for name in call.variant.value.outputs.get(cache, ())}
