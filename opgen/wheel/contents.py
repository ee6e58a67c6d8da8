"""Lists the C that a wheel holds for its ops, from their records alone."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from opgen.runtime.arguments import DType
from opgen.runtime.copier import copier
from opgen.runtime.native import general
from opgen.runtime.native.engine import pieces_of
from opgen.runtime.native.pieces import Piece
from opgen.runtime.native.routines import every_block_routine, every_routine
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.runtime.planner import (
    Launch,
    Layout,
    Operand,
    given_to,
    live_kernels,
    prune,
    row_results,
)
from opgen.runtime.record import ArrayStep, Count, Kernel, Program, Record, Rows, Stage, Variant

_COMPUTE_TYPES = (np.dtype(np.float32), np.dtype(np.float64))

# Rows, their length, and whether they lie across memory: one of each kind that has its own loops.
# No length is a whole number of blocks, since the loops for the others serve those too.
_Shape = tuple[int, int, bool]
_SHAPES: tuple[_Shape, ...] = (
    *((rows, 1000, False) for rows in (2**8, 2100, 2**14)),
    *((8, 40, False), (1, 2**24 + 1000, False), (40, 8, True), (1000, 250, True)),
)


def records_of(ops: Sequence[Any]) -> list[Record]:
    """A scan in layers has a second, for its dropout."""
    records = [op.record for op in ops]
    return records + [record.layers.dropout for record in records if record.layers]


def kernels_of(records: Sequence[Record]) -> Iterator[tuple[Program, Kernel | ArrayStep, DType]]:
    """All that a call can run without deriving anything."""
    for _, variant, compute in _variants(records):
        own = [variant.value, variant.vjp, *variant.further(), variant.update]
        own += [each for pick in variant.picks for each in (pick.program, pick.screen)]
        own += [requirement.program for requirement in variant.requirements]
        own.append(copier("draw"))
        for program in own:
            if program is not None:
                # With no compiler, a time loop that was not packed runs its steps one by one.
                own += [rows.step for rows in program.from_frame.values() if isinstance(rows, Rows)]
                yield from ((program, kernel, compute) for kernel in program.steps)


def general_pieces(records: Sequence[Record]) -> list[Piece]:
    """Enough for any launch of those kernels."""
    sources, scalars = [routine.source for routine in every_routine()], 0
    has_blocks = False
    for program, kernel, compute in kernels_of(records):
        has_blocks |= len(program.steps) > 1 or not isinstance(kernel, Kernel)
        if not isinstance(kernel, Kernel):
            continue
        stages = [stage for stage in kernel.stages if isinstance(stage, Stage)]
        sources += [general.body_loop(s, program.kinds, compute) for s in stages]
        scalars = max(scalars, len(given_to(kernel.stages)))
    pieces = [Piece(source) for source in (*sources, *general.every_fill(scalars))]
    return pieces + (every_block_routine() if has_blocks else [])


def common_pieces(records: Sequence[Record]) -> list[Piece]:
    """The specialised loops for values, for all gradients and for the first alone."""
    pieces = []
    for record, variant, compute in _variants(records):
        outputs, gradients = [o.name for o in record.signature.outputs], list(variant.vjp.outputs)
        outputs += [variant.doubt.name] if variant.doubt else []
        requests = [(variant.value, outputs), (variant.value, [*outputs, *variant.vjp.caches])]
        requests += [(variant.vjp, gradients), (variant.vjp, gradients[:1])]
        weights = [given.name for given in record.signature.inputs[1:]]
        for program, wanted in requests:
            for kernel, stores in live_kernels(program, wanted):
                for launch in _launches(program, kernel, stores, compute, weights):
                    pieces += pieces_of(Schedule(launch, tile(launch)))
    return pieces


def _variants(records: Sequence[Record]) -> Iterator[tuple[Record, Variant, DType]]:
    for record, compute in itertools.product(records, _COMPUTE_TYPES):
        bits = 8 * compute.itemsize
        for variant in record.variants:
            if any(when.get("_bits", bits) == bits for when in variant.when):
                yield record, variant, compute


def _launches(
    program: Program,
    kernel: Kernel | ArrayStep,
    stores: Sequence[str],
    compute: DType,
    weights: Sequence[str],
) -> Iterator[Launch]:
    """On dense arrays: all of one shape, and with `weights` and their gradients as one row each."""
    if not isinstance(kernel, Kernel):
        return
    stages, live = prune(kernel, stores)
    arrays = {name for names in program.outputs.values() for name in names}
    arrays.update(name for other in program.steps for name in other.stores)
    arrays.update(name for name, value in program.from_frame.items() if type(value) is not Count)
    given = [name for name in live if name in given_to(stages)]
    per_row = {*kernel.row_inputs, *row_results(stages)}
    scalars = tuple(name for name in given if name not in arrays)
    one_row = {name for name in (*given, *stores) if program.like.get(name, name) in weights}
    for shape, shared in itertools.product(_SHAPES, (set(), one_row - per_row)):
        reads = tuple(_operand(n, shape, compute, per_row, shared) for n in given if n in arrays)
        writes = tuple(
            _operand(name, shape, compute, per_row, shared)._replace(summed=name in shared)
            for name in stores
        )
        loop = (shape[:1], shape[1:2], reads, writes)
        yield Launch(tuple(stages), frozenset(live), program.kinds, compute, *loop, scalars, kernel)


def _operand(
    name: str, shape: _Shape, dtype: DType, per_row: Collection[str], shared: Collection[str]
) -> Operand:
    (rows, length, is_across), size = shape, dtype.itemsize
    if name in per_row:
        return Operand(name, Layout(dtype, (rows,), (size,)), (size, 0), per_row=True)
    if name in shared:
        return Operand(name, Layout(dtype, (length,), (size,)), (0, size))
    strides = (size, rows * size) if is_across else (length * size, size)
    return Operand(name, Layout(dtype, (rows, length), strides), strides)
