"""Makes the benchmark's cases for any op, from its signature and its domain."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opgen.bench.job import Block, Case, Formula, Job, Unsupported, compose
from opgen.bench.tracing import trace
from opgen.graph.custom import grad
from opgen.graph.node import apply
from opgen.graph.partials import partial
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.lower.units import values_only
from opgen.runtime import special
from opgen.runtime.arguments import named_dtype
from opgen.runtime.call import Call
from opgen.runtime.op import Op
from opgen.runtime.planner import Shape
from opgen.spec.declaration import ELLIPSIS, Declaration, Input
from opgen.unfold import lists, unfolded

ELEMENTWISE_SIZES = (2**10, 2**18, 2**24)
ROW_SIZES = (2**18, 2**24)
ROWS = (64, 1024, 32768)
_BLOCK = 2**18
_PARAM_GUESSES = (1.5, 0.5, 2, 1, 0, -1, 0.01, 10, 1000)
_MAX_GUESSES = 1000
_REDRAWS = 200
_MOST_CHECKED = 2**26
"""In a larger frame, the written formula may not fit in memory."""


def sizes_for(
    op: Op, sizes: Sequence[int], rows: Sequence[int], layout: str
) -> list[tuple[int, int | None]]:
    has_axes = any(any(given.forms.values()) for given in op.record.signature.inputs)
    # The output that stands in for none is a sum.
    reduces = op.record.variants[0].reduces and not op.record.signature.only_updates
    if not (has_axes or reduces or layout == "broadcast"):
        return [(size, None) for size in sizes or ELEMENTWISE_SIZES]
    pairs = [(size, min(row, size)) for size in sizes or ROW_SIZES for row in rows or ROWS]
    return list(dict.fromkeys((size // row * row, row) for size, row in pairs))


def with_square_matrices(op: Declaration) -> Declaration:
    """For an op whose products name no axes. A list's arrays are the same for all of a batch."""
    if (part := unfolded(op, 0)) is None:
        raise Unsupported("its signature does not tell the ranks of its arrays")
    listed = {member for members in lists.members_of(op).values() for member in members}

    def shaped(given: Input) -> Input:
        axes = tuple(
            a for a in given.forms[0].axes or () if a != ELLIPSIS or given.name not in listed
        )
        return replace(given, forms=tuple(replace(form, axes=axes) for form in given.forms))

    inputs = tuple(map(shaped, part.declaration.inputs))
    return replace(part.declaration, inputs=inputs)


def job_for(declaration: Declaration, op: Op, source: str, shipped: bool, case: Case) -> Job:
    rng = np.random.default_rng(0)
    dtype = named_dtype(case.dtype)
    call = bind(declaration, op, case)
    row = case.row or 1
    block = bind(declaration, op, case._replace(size=min(case.size, max(_BLOCK // row, 1) * row)))
    entries = _entries(declaration, block, rng)
    results = dict(zip(call.outputs, declaration.variants[0].outputs, strict=True))
    if only_updates := op.record.signature.only_updates:
        results, case = dict(declaration.variants[0].updates), case._replace(order=0, out=False)
    formula: Formula | str
    try:
        formula = trace(declaration, call, [*results.values()], shaped_like=[*results])
    except Unsupported as reason:
        formula = str(reason)
    outputs = [(block.frame.places[name], call.frame.places[name]) for name in results]
    job = Job(
        name=declaration.name,
        source=source,
        shipped=shipped,
        case=case,
        formula=formula,
        inputs={
            name: Block(
                x.astype(dtype) if x.dtype.kind == "f" else x, call.frame.places[name].shape
            )
            for name, x in entries.items()
        },
        params=dict(call.params),
        differentiable=call.differentiable,
        cotangents=tuple(
            Block(np.asarray(rng.standard_normal(few.shape)).astype(place.dtype), place.shape)
            for few, place in outputs
        ),
        random=bool(call.variant.draws),
        updated=tuple(results) if only_updates else (),
    )
    if case.device == "cuda":
        job = job._replace(gradients=_gradients(declaration, call))
    return job


def _gradients(declaration: Declaration, call: Call) -> Formula | str:
    """The written derivatives of an elementwise formula, as someone would work them out by hand."""
    variant = declaration.variants[0]
    ops = {node.op for node in topological(variant.outputs)} - {"array", "param", "number"}
    shapes = {call.frame.places[name].shape for name in call.differentiable}
    if call.variant.draws or not ops <= PRIMITIVES.keys() or shapes != {call.frame.shape}:
        return "only elementwise formulas with no draws and no broadcasting are fused"
    seeds = [grad(index) for index in range(len(variant.outputs))]
    gradients = [
        functools.reduce(
            operator.add,
            (
                g * partial(y, variant.leaves[name])
                for g, y in zip(seeds, variant.outputs, strict=True)
            ),
        )
        for name in call.differentiable
    ]
    return trace(declaration, call, gradients, seeds=seeds)


def _shapes(declaration: Declaration, case: Case) -> dict[str, Shape]:
    """The last named axis is the row, and the first takes up the rest of the size."""
    row = case.row or case.size
    frame = tuple(a for a in declaration.frame if a not in declaration.new_axes) or (ELLIPSIS,)
    named = [name for name in frame if name != ELLIPSIS]
    extents: dict[str, Shape] = dict.fromkeys(named, (1,)) | {ELLIPSIS: ()}
    if not named:
        extents[ELLIPSIS] = (case.size // row, row) if case.row else (row,)
    elif declaration.leaves_frame:
        extents = dict.fromkeys(named, (row,)) | {ELLIPSIS: (case.size // row,)}
    elif frame == (named[0], ELLIPSIS):
        extents |= {named[0]: (case.size // row,), ELLIPSIS: (row,)}
    elif len(frame) == 1:
        rank = max(len(given.forms[0].axes or frame) for given in declaration.inputs)
        extents[named[0]] = (round(case.size ** (1 / rank)),)
    else:
        extents |= {frame[0]: (case.size // row,), named[-1]: (row,)}
        if any(given.forms[0].axes == (ELLIPSIS,) for given in declaration.inputs):
            extents[ELLIPSIS] = (case.size // row,)
    lengths = declaration.lengths.items()
    fixed = {name: int(n.attr) for name, n in lengths if n.op == "number" and name in named}
    if fixed and (free := [name for name in named if name not in fixed]):
        extents[free[-1]] = (max(row // math.prod(fixed.values()), 1),)
    extents |= {name: (length,) for name, length in (*fixed.items(), *case.lengths)}
    extents |= {name: extents[of] for name, of in declaration.new_axes.items() if of in extents}
    shapes: dict[str, Shape] = {}
    for given in declaration.inputs:
        if (leaf := declaration.variants[0].leaves.get(given.name)) is not None:
            form = next(form for form in given.forms if form.kind == leaf.kind)
            if (
                form.axes is None
                and shapes
                and case.layout == "broadcast"
                and declaration.broadcast
                and given.name not in declaration.unbroadcast
            ):
                shapes[given.name] = (row,)
            else:
                names = frame if form.axes is None else form.axes
                own = [extents.get(name, (row,)) for name in names]
                shapes[given.name] = _joined(names, own, form.joined)
    return shapes


def _joined(names: Sequence[str], lengths: list[Shape], runs: Sequence[Sequence[str]]) -> Shape:
    for run in runs:
        first, after = names.index(run[0]), names.index(run[-1]) + 1
        whole = math.prod(itertools.chain(*lengths[first:after]))
        lengths[first:after] = [(whole,), *[()] * (len(run) - 1)]
    return sum(lengths, ())


def param_settings(declaration: Declaration, case: Case) -> Iterator[dict[str, Any]]:
    """Defaults, except that axes are the last one. A param with none gets each guess in turn."""
    options = {}
    for param in declaration.params:
        values: Sequence[Any] = [param.default]
        if param.type == "axis" and (param.required or param.default is None):
            values = [-1] if param.required else [-1, None]
        elif param.required and param.type in ("dtype", "shape"):
            values = [named_dtype(case.dtype) if param.type == "dtype" else (case.row or 1,)]
        elif param.required and param.type in ("choice", "bool"):
            values = [declaration.variants[0].when[param.name]]
        elif param.required:
            values = [v for v in _PARAM_GUESSES if param.type == "float" or isinstance(v, int)]
        options[param.name] = values
    for chosen in itertools.islice(itertools.product(*options.values()), _MAX_GUESSES):
        yield dict(zip(options, chosen, strict=True))


def bind(declaration: Declaration, op: Op, case: Case) -> Call:
    """A call of the op with the case's shapes."""
    shapes, leaves = _shapes(declaration, case), declaration.variants[0].leaves
    dtypes = {"float": named_dtype(case.dtype), "int": np.dtype(np.int64), "bool": np.dtype(bool)}
    blank = {n: np.broadcast_to(np.zeros((), dtypes[leaves[n].kind]), shapes[n]) for n in shapes}
    blank |= {name: np.empty_like(blank[name]) for name in declaration.variants[0].updates}
    inputs = tuple(blank.get(given.name) for given in declaration.inputs)
    fault = ""
    for params in param_settings(declaration, case):
        try:
            return op.core.bind(
                inputs, tuple(params.values()), draws=(None,) * len(declaration.draws)
            )[0]
        except (TypeError, ValueError) as error:
            fault = str(error)
    raise Unsupported(f"{fault}. It may need other `--lengths`.")


def _entries(declaration: Declaration, call: Call, rng: np.random.Generator) -> dict[str, Any]:
    """Normal entries. Those outside the domain, or with no finite result, are drawn again."""
    variant = declaration.variants[0]
    places = {
        i.name: call.frame.places[i.name] for i in declaration.inputs if i.name in variant.leaves
    }
    lengths = [call.frame.shape[a] for p in call.variant.picks for a in call.frame.resolve(p.axes)]

    def drawn(name: str, attempt: int) -> Any:
        shape = places[name].shape
        if variant.leaves[name].kind != "float":
            high = 2 if variant.leaves[name].kind == "bool" else min(lengths, default=8)
            return rng.integers(high, size=shape).astype(places[name].dtype)
        if attempt % 3 == 1:
            return rng.uniform(0.05, 0.95, shape)
        scale = 10 ** rng.uniform(-attempt / 40, attempt / 10 if attempt < 30 else 3, shape)
        return np.asarray(rng.standard_normal(shape) * scale)

    conditions = list(variant.domain)
    if math.prod(call.frame.shape) <= _MOST_CHECKED:
        conditions += [
            abs(output) < apply("inf") for output in (*variant.outputs, *variant.updates.values())
        ]
    checks, draws = [], {"normal": rng.random, "uniform": rng.random}
    for condition in values_only(conditions):
        with contextlib.suppress(Unsupported):
            checks.append(compose(trace(declaration, call, [condition]), np, _SPECIAL | draws))
    entries, rank = {name: drawn(name, 0) for name in places}, len(call.frame.shape)
    for attempt in range(1, _REDRAWS):
        with np.errstate(all="ignore"):
            holds = (np.array(check(*entries.values())[0], bool, ndmin=rank) for check in checks)
            if (failed := next((each for each in holds if not each.all()), None)) is None:
                return entries
        for name, place in places.items():
            # An entry that is broadcast is at fault only if it fails wherever it is used.
            good = failed.any(tuple(a for a in range(rank) if place.aligned[a] == 1), keepdims=True)
            good = place.unaligned(np.broadcast_to(good, place.aligned))
            entries[name] = np.where(good, entries[name], drawn(name, attempt))
    raise Unsupported("no inputs were found that are in its domain and give finite outputs")


_SPECIAL: dict[str, Any] = {
    **{n: getattr(special, n) for n in ("erf", "erfc", "erfcx", "gamma", "lgamma", "polygamma")},
    "to_float": lambda x: np.asarray(x, np.float64),
    "constant": np.asarray,
    "to_index": lambda x, last: np.clip(x.astype(int), 0, last),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "log1pexp": lambda x: np.logaddexp(x, 0),
}
