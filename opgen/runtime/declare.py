"""What a generated module imports as `rt`: the record's types, and short ways to state them.

A module lists names as `namedtuple` does, and a body's variables as `cupy.ElementwiseKernel` does.
Whatever follows from those lists is worked out here, when it is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import record
from opgen.runtime.arrays.functions import Functions
from opgen.runtime.arrays.host import HOST
from opgen.runtime.extra import ExtraFile as ExtraFile
from opgen.runtime.extra import module_of as module_of
from opgen.runtime.planner import given_to, live_kernels, prune, written_by
from opgen.runtime.record import *  # noqa: F403
from opgen.runtime.record import C_TYPES, ArrayStep, Axes, Kernel, Program, RawKernel, Reduce, Stage

_KINDS = {name: kind for kind, name in C_TYPES.items()}
_OWN_ARGUMENTS = {"dtype": "_dtype", "need": "_need"}

_ON_HOST = Functions(HOST)
einsum, take, scan = _ON_HOST.einsum, _ON_HOST.take, _ON_HOST.scan
add_at, max_at = _ON_HOST.add_at, _ON_HOST.max_at
cumsum, suffix_sum, cummax = _ON_HOST.cumsum, _ON_HOST.suffix_sum, _ON_HOST.cummax
delay, advance, last, earliest = _ON_HOST.delay, _ON_HOST.advance, _ON_HOST.last, _ON_HOST.earliest
low_bits, middle_bits, high_bits = _ON_HOST.low_bits, _ON_HOST.middle_bits, _ON_HOST.high_bits


def gate(seed: Any, slope: Any) -> Any:
    """A product in which a cotangent of 0 wins, even against inf and NaN."""
    return np.where(seed == 0, 0.0, seed * slope)


def body(
    reads: str,
    writes: str,
    code: str,
    *,
    per_row: bool = False,
    calls: str = "",
    outlined: bool = False,
    lookups: tuple[record.Lookup, ...] = (),
    only: Mapping[str, str] | None = None,
    names: Mapping[str, str] | None = None,
) -> Stage:
    """`reads` and `writes` declare variables, as in `T x, bool keep`.

    `only` says what some writes read, where leaving out the others saves work. `names` gives the
    names that C could not spell, by those of their variables.
    """
    taken, made = ([each.split() for each in text.split(",") if each] for text in (reads, writes))
    narrowed = {w: of.split() for group, of in (only or {}).items() for w in group.split()}
    real = {variable: (names or {}).get(variable, variable) for _, variable in taken + made}
    every = tuple(real[variable] for _, variable in taken)
    return Stage(
        code,
        tuple((kind, variable) for kind, variable in taken + made),
        every,
        {real[w]: tuple(narrowed.get(real[w], every)) for _, w in made},
        per_row,
        tuple(calls.split()),
        outlined,
        lookups,
    )


def renamed(stage: Stage, reads: str, writes: str) -> Stage:
    """The same body, for other values."""
    new = dict(zip((*stage.reads, *stage.writes), f"{reads} {writes}".split(), strict=True))
    needs = {new[write]: tuple(new[read] for read in own) for write, own in stage.writes.items()}
    return stage._replace(reads=tuple(reads.split()), writes=needs)


def kernel(
    *stages: Stage | Reduce,
    cuda: RawKernel | None = None,
    axes: Axes = (),
    over: Axes = (),
    row_inputs: str = "",
) -> Kernel:
    """`program` adds its stores and its scalars."""
    return Kernel(stages, cuda, (), axes, over, tuple(row_inputs.split()))


def step(how: str, reads: str, stores: str, rows: str) -> ArrayStep:
    """`program` adds the axes, which are those of `rows`."""
    return ArrayStep(how, tuple(reads.split()), tuple(stores.split()), rows, ())


def program(
    function: Callable[..., Any],
    outputs: str | Mapping[str, str],
    *steps: Kernel | ArrayStep,
    seeds: str = "",
    caches: str = "",
    like: Mapping[str | Axes, str] | None = None,
    over: Mapping[Axes, str] | None = None,
    kinds: Mapping[str, str] | None = None,
    arguments: str = "",
    scalars: Callable[..., Mapping[str, Any]] | None = None,
    scalar_arguments: str = "",
    axes: Mapping[str, str] | None = None,
    **rest: Any,
) -> Program:
    """The arguments are named as the functions name them, unless they are listed.

    `like`, `over` and `axes` list the arrays after what they have in common.
    With no steps to tell it, `outputs` also says which arrays each reads.
    """
    taken = _arguments(function, arguments)
    found = Program(function, tuple(taken), {}, (), tuple(seeds.split()), **rest)
    likes = _by_name(like)
    if isinstance(outputs, str):
        arrays = [name for name in taken if taken[name] == "Array" and name not in found.from_frame]
        steps = with_stores(steps, outputs.split())
        stored = {*arrays, *(name for each in steps for name in each.stores)}
        stored.update(
            name for name, each in found.from_frame.items() if type(each) is not record.Count
        )
        found = found._replace(steps=tuple(_completed(each, found, stored) for each in steps))
        reads = {name: _arrays_read(found, name, arrays) for name in outputs.split()}
    else:
        reads = {name: tuple(listed.split()) for name, listed in outputs.items()}
    return found._replace(
        outputs=reads,
        like={**usual_likes(found.seeds, list(reads)), **likes},
        over={**usual_overs(likes, list(reads)), **_by_name(over)},
        kinds={**declared_kinds(steps), **(kinds or {})},
        scalars=scalars,
        scalar_arguments=tuple(_arguments(scalars, scalar_arguments)) if scalars else (),
        caches=tuple(caches.split()),
        axes={
            name: tuple(filter(None, own.split(", ")))
            for own, names in (axes or {}).items()
            for name in names.split()
        },
    )


def signature(
    inputs: Sequence[record.Input | str],
    outputs: Sequence[record.Output | str],
    params: Sequence[record.Param | str] = (),
    **rest: Any,
) -> record.Signature:
    """A name stands for a plain float. An input's may have its axes, as in `x[..., channel]`."""

    def float_input(text: str) -> record.Input:
        name, has_axes, axes = text.removesuffix("]").partition("[")
        return record.Input(
            name, {"float": tuple(filter(None, axes.split(", "))) if has_axes else None}
        )

    return record.Signature(
        tuple(float_input(each) if isinstance(each, str) else each for each in inputs),
        tuple(record.Param(each) if isinstance(each, str) else each for each in params),
        tuple(record.Output(each) if isinstance(each, str) else each for each in outputs),
        **rest,
    )


in_float64 = dict
"""Among `variants`: what is different in the one before it, for that compute type."""


def variants(*listed: record.Variant | dict[str, Any]) -> tuple[record.Variant, ...]:
    found: list[record.Variant] = []
    for each in listed:
        if isinstance(each, record.Variant):
            found.append(each)
            continue
        both = found.pop()
        for bits, own in ((32, both), (64, both._replace(**each))):
            found.append(own._replace(when=tuple({**when, "_bits": bits} for when in both.when)))
    return tuple(found)


def _completed(step: Kernel | ArrayStep, program: Program, arrays: set[str]) -> Kernel | ArrayStep:
    if isinstance(step, Kernel):
        given = () if step.cuda else given_to(step.stages)
        return step._replace(scalars=tuple(name for name in given if name not in arrays))
    rows = program.from_frame[step.rows]
    return step._replace(axes=rows.axes, over=rows.over)


def _by_name(groups: Mapping[Any, str] | None) -> dict[str, Any]:
    return {name: shared for shared, names in (groups or {}).items() for name in names.split()}


def usual_overs(likes: Mapping[str, str | Axes], outputs: Sequence[str]) -> dict[str, Axes]:
    """An output that is not like one of the op's arrays has no sum left to take."""
    return {name: like for name in outputs if isinstance(like := likes.get(name), tuple) and like}


def usual_arguments(parameters: Sequence[str]) -> list[str]:
    return [_OWN_ARGUMENTS.get(name, name) for name in parameters]


def usual_likes(seeds: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """In a derivative, `grad_x` and `d_x` are like `x`."""
    return {name: name.partition("_")[2] for name in (*seeds, *outputs)} if seeds else {}


def declared_kinds(steps: Sequence[Kernel | ArrayStep]) -> dict[str, str]:
    return {
        name: _KINDS[c_type]
        for step in steps
        if isinstance(step, Kernel)
        for stage in step.stages
        if isinstance(stage, Stage)
        for name, c_type in stage.types.items()
        if c_type != "T"
    }


def with_stores(
    steps: Sequence[Kernel | ArrayStep], outputs: Sequence[str]
) -> tuple[Kernel | ArrayStep, ...]:
    """A kernel stores the outputs that it computes, and what later steps are given."""
    needed, found = set(outputs), []
    for step in reversed(steps):
        if isinstance(step, Kernel):
            written = (name for stage in step.stages for name in written_by(stage))
            step = step._replace(stores=tuple(name for name in written if name in needed))
        needed.update(given_to(step.stages) if isinstance(step, Kernel) else step.reads)
        found.append(step)
    return tuple(reversed(found))


def _arguments(function: Callable[..., Any], listed: str) -> dict[str, str]:
    """Each argument's name in the record, and its annotation."""
    own = function.__code__.co_varnames[: function.__code__.co_argcount]
    names = listed.split() or usual_arguments(own)
    return {n: function.__annotations__.get(p, "") for n, p in zip(names, own, strict=True)}


def _arrays_read(program: Program, output: str, arrays: Sequence[str]) -> tuple[str, ...]:
    live: set[str] = set()
    for step, stores in live_kernels(program, [output]):
        live.update(prune(step, stores)[1] if isinstance(step, Kernel) else step.reads)
    return tuple(name for name in arrays if name in live)
