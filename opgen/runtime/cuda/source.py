"""Writes the kernel for a pass.

Shapes and strides stay run-time values, so kernels are few. A kernel knows only whether the entries
that a thread takes of each array are neighbours, are one and the same, or lie apart.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.cuda import tiling
from opgen.runtime.cuda.headers import headers_for
from opgen.runtime.cuda.loops import Access, Pass, in_phases, needed_for, reductions
from opgen.runtime.cuda.values import Parameter, Values, c_type
from opgen.runtime.planner import Launch, row_results
from opgen.runtime.record import Reduce, Stage

# The stable forms pass through subnormal numbers on the way to normal results.
KEEP_SUBNORMALS = "--ftz=false"
# Bodies recompute a value in several stages and compare the copies, and the stabiliser measured
# them with every product rounded.
OPTIONS = ("--fmad=false", KEEP_SUBNORMALS)


class Source(NamedTuple):
    name: str
    """Differs whenever the text does."""
    code: str
    """A RawKernel's whole text, or an ElementwiseKernel's preamble."""
    parameters: tuple[Parameter, ...]
    """For a RawKernel, those after the grid's own argument."""
    grid: tiling.Grid | None = None
    """None for an ElementwiseKernel."""
    operation: str = ""


def kernel_source(launch: Launch, loop: Pass) -> Source:
    values = Values(launch, loop)
    if loop.by_rows:
        return _rows(loop, values)
    if len(loop.kept) <= 1 and tiling.moves_in_packs(loop) and launch.compute.kind != "c":
        return _flat(loop, values)
    return _strided(loop, values)


def view_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """ElementwiseKernel sees 16-bit floats as bits, so that every kernel rounds them alike."""
    return np.dtype(np.uint16) if dtype.name in ("float16", "bfloat16") else dtype


def _strided(loop: Pass, values: Values) -> Source:
    parameters, lines = values.parameters(), []
    for k, read in enumerate(loop.reads):
        if read.drawn:
            steps = _draw_steps(k, read.strides)
            parameters += steps
            index = " + ".join(f"_ind.get()[{d}] * {step.name}" for d, step in enumerate(steps))
            lines.append(values.draw(k, index))
        else:
            lines.append(values.load(read, f"(const {c_type(read.dtype)} &)array{k}"))
    lines += values.calls(_bodies(loop.stages), values.live)
    for k, write in enumerate(loop.writes, start=len(loop.reads)):
        lines.append(f"({c_type(write.dtype)} &)array{k} = {values.stored(write)};")
    parameters.sort(key=lambda parameter: parameter.source == "write")

    definitions, operation = "\n".join(values.definitions()), "\n".join(lines)
    name = _name("strided", definitions + operation + str([p[:2] for p in parameters]))
    code = f"{headers_for(definitions + operation)}namespace {name}_ {{\n{definitions}\n}}\n"
    return Source(name, code, tuple(parameters), None, f"using namespace {name}_;\n{operation}")


def _flat(loop: Pass, values: Values) -> Source:
    parameters = values.parameters()
    for k, read in enumerate(loop.reads):
        if read.drawn:
            parameters += _draw_steps(k, read.strides)

    def place(k: int) -> tuple[str, str]:
        access = loop.accesses[k]
        step = f"draw{k}_step0" if access.drawn else str(access.step)
        return f"span.start * {step}", step

    lines = [
        f"const og_flat_span<{tiling.pack_width(loop)}> span(size);",
        "if (span.start >= size) return;",
        *_one_pack(loop, values, place, [], True),
    ]
    return _raw("flat", "og_int size", parameters, values, lines, tiling.flat_grid(loop))


def _rows(loop: Pass, values: Values) -> Source:
    parameters = values.parameters()
    kept, reduced = tiling.ranks(loop)
    lines = [f"const og_row<{kept}, {reduced}> row(plan.nest);"]
    for k in range(len(loop.accesses)):
        lines.append(f"const og_int row{k} = og_dot(row.index, plan.strides[{k}].kept);")
    for k, read in enumerate(loop.reads):
        if read.per_row and read.drawn:
            lines.append(values.draw(k, f"row{k}"))
        elif read.per_row:
            lines.append(values.load(read, f"*(const {c_type(read.dtype)} *)(array{k} + row{k})"))

    phases = in_phases(loop.stages)
    writing = _writing_phase(loop, phases)
    for number, phase in enumerate(phases):
        lines += values.calls((stage for stage in _bodies(phase) if stage.per_row), values.live)
        if reductions(phase) or number == writing:
            lines += _sweep(loop, values, reductions(phase), number == writing)

    for k, write in enumerate(loop.writes, start=len(loop.reads)):
        if write.per_row:
            target = f"*({c_type(write.dtype)} *)(array{k} + row{k})"
            lines.append(f"if (row.leads) {target} = {values.stored(write)};")
    plan = f"og_plan<{kept}, {reduced}, {len(loop.accesses)}> plan"
    return _raw("rows", plan, parameters, values, lines, tiling.row_grid(loop))


def _writing_phase(loop: Pass, phases: list[list[Stage | Reduce]]) -> int | None:
    """Entries are written in the last sweep that reduces, unless they need a result of it."""
    wanted = [write.name for write in loop.writes if not write.per_row]
    if not wanted:
        return None
    needed, _ = needed_for(loop.stages, wanted)
    latest = [*phases[-1], *(reductions(phases[-2]) if len(phases) > 1 else [])]
    waits = len(phases) == 1 or any(stage in latest for stage in needed)
    return len(phases) - (1 if waits else 2)


def _sweep(loop: Pass, values: Values, sums: list[Reduce], writes: bool) -> list[str]:
    """One walk along the row. Only the results of `sums` outlive it."""
    rank, width = tiling.ranks(loop)[1], tiling.pack_width(loop)

    def place(k: int) -> tuple[str, str]:
        access, strides = loop.accesses[k], f"plan.strides[{k}].reduced"
        step = str(access.step) if access.is_packed else f"{strides}[{rank - 1}]"
        return f"row{k} + og_dot(span.index, {strides})", step

    return [
        *(f"og_{s.how}<{values.type_of(s.result)}> {values[s.result]}_lane;" for s in sums),
        "#pragma unroll 1",
        "for (og_int pack = row.first; pack < row.end; pack += row.lanes) {",
        f"    const og_span<{rank}, {width}> span(plan.nest.reduced, pack);",
        *_indented(_one_pack(loop, values, place, sums, writes)),
        "}",
        *(
            values.define(s.result, f"og_join_lanes({values[s.result]}_lane, row.lanes, row.gap)")
            for s in sums
        ),
    ]


def _one_pack(
    loop: Pass,
    values: Values,
    place: Callable[[int], tuple[str, str]],
    sums: list[Reduce],
    writes: bool,
) -> list[str]:
    """Load, compute and store a `span`. `place` gives an access's offset and its step."""
    width = tiling.pack_width(loop)
    numbered = enumerate(loop.writes, start=len(loop.reads))
    stores = [(k, write) for k, write in numbered if writes and not write.per_row]
    wanted = [each.term for each in sums] + [write.name for _, write in stores]
    known = row_results(loop.stages) | {read.name for read in loop.reads}
    stages, live = needed_for(loop.stages, wanted, known)

    reads = [
        (k, read) for k, read in enumerate(loop.reads) if read.name in live and not read.per_row
    ]
    loads = [(k, read) for k, read in reads if not read.drawn and read.step]

    lines = [
        values.load(read, f"*(const {c_type(read.dtype)} *)(array{k} + {place(k)[0]})")
        for k, read in reads
        if not read.drawn and not read.step
    ]
    for k, access in loads + stores:
        shape, (offset, step) = f"<{c_type(access.dtype)}, {width}>", place(k)
        lines.append(f"const og_place{shape} place{k} = {{array{k} + {offset}, {step}}};")
        lines.append(f"og_pack{shape} pack{k};")
    lines += _moves(loads, width, "pack{k} = place{k}.whole();", "pack{k} = place{k}.gather({n});")

    entry = [values.load(read, f"pack{k}.at[j]") for k, read in loads]
    entry += [values.draw(k, " + j * ".join(place(k))) for k, read in reads if read.drawn]
    entry += values.calls(_bodies(stages), live)
    entry += [f"if (j < span.count) {values[s.result]}_lane.add({values[s.term]});" for s in sums]
    entry += [f"pack{k}.at[j] = {values.stored(write)};" for k, write in stores]
    lines += ["#pragma unroll", f"for (int j = 0; j < {width}; j++) {{", *_indented(entry), "}"]
    return lines + _moves(
        stores, width, "place{k}.whole() = pack{k};", "place{k}.scatter(pack{k}, {n});"
    )


def _moves(accesses: list[tuple[int, Access]], width: int, whole: str, singly: str) -> list[str]:
    """One branch for all the arrays, so that their loads are in flight together."""
    packed = [k for k, access in accesses if access.is_packed]
    lines = [singly.format(k=k, n="span.count") for k, _ in accesses if k not in packed]
    if not packed:
        return lines
    misfits = " | ".join(f"place{k}.misfit()" for k in packed)
    return [
        *lines,
        f"if (((span.count - {width}) | {misfits}) == 0) {{",
        *_indented([whole.format(k=k) for k in packed]),
        "} else {",
        *_indented([singly.format(k=k, n="span.count") for k in packed]),
        "}",
    ]


def _raw(
    kind: str,
    first: str,
    parameters: list[Parameter],
    values: Values,
    lines: list[str],
    grid: tiling.Grid,
) -> Source:
    declared = [f"const {first}"] + [
        f"char *{each.name}" if each.is_array else f"const {c_type(each.dtype)} {each.name}"
        for each in parameters
    ]
    definitions = "\n".join(values.definitions())
    function = "\n".join([f"({', '.join(declared)}) {{", *_indented(lines), "}"])
    name = _name(kind, definitions + function)
    # Unless told that one block at a time is enough, the assembler spills to fit more.
    head = f'extern "C" __global__ void __launch_bounds__({tiling.MAX_BLOCK}, 1)'
    scoped = f"namespace {name}_ {{\n{definitions}\n{head}\n{name}{function}\n}}\n"
    return Source(name, headers_for(scoped) + scoped, tuple(parameters), grid)


def _draw_steps(k: int, strides: tuple[int, ...]) -> list[Parameter]:
    return [
        Parameter(f"draw{k}_step{d}", np.dtype(np.int64), "constant", stride)
        for d, stride in enumerate(strides or (0,))
    ]


def _name(kind: str, text: str) -> str:
    return f"og_{kind}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _bodies(stages: Iterable[Stage | Reduce]) -> list[Stage]:
    return [stage for stage in stages if isinstance(stage, Stage)]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
