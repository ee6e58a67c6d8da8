"""Dask: each task maps lazily over blocks that hold whole rows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from opgen.frameworks.adapter import Adapter, Bound, fresh_streams
from opgen.frameworks.tasks import Task, execute, reads_of
from opgen.runtime import philox
from opgen.runtime.arguments import FLOAT32, promoted
from opgen.runtime.call import Call
from opgen.runtime.frame import Place
from opgen.runtime.planner import Shape
from opgen.runtime.record import Program
from opgen.runtime.streams import DISTRIBUTIONS, Stream

Chunks = tuple[Shape, ...]


class _Dask(Adapter):
    name = "dask"

    def check(self, op: str, name: str, array: Any) -> None:
        if type(array._meta) is not np.ndarray:
            raise TypeError(
                f"{op}: the blocks of {name} are {type(array._meta).__name__}, not plain NumPy "
                "arrays; convert them with `map_blocks`, or `dask.array.ma.filled` if masked"
            )
        if any(math.isnan(extent) for extent in array.shape):
            raise ValueError(
                f"{op}: the shape of {name} is unknown; call `.compute_chunk_sizes()` first"
            )

    def bind(self, op: Any, *arguments: Any, **options: Any) -> Bound:
        if op.record.signature.scan or op.record.signature.lineups is not None:
            raise TypeError(
                f"{op.record.name}: scans and ops with products take no dask arrays; "
                "use `map_blocks` to call the op on NumPy blocks, each with whole sequences"
            )
        return super().bind(op, *arguments, **options)

    def zeros(self, place: Place, like: Any) -> Any:
        return da.zeros(place.shape, dtype=place.dtype)

    def draw(self, bound: Bound, rng: Any) -> dict[str, Any]:
        call = bound.call
        chunks = _chunks(call, call.variant.value, bound.named)
        drawn = {}
        for name, kind, stream in fresh_streams(bound, rng):
            place, dtype = call.frame.places[name], call.frame.dtype
            drawn[name] = da.map_blocks(
                functools.partial(_drawn_block, stream, kind, place.split_shape, dtype),
                chunks=_own_chunks(place, chunks),
                meta=_meta(len(place.axes), bool if kind == "bool" else dtype),
            ).reshape(place.shape)
        return drawn

    def run(self, task: Task, arrays: Sequence[Any]) -> Sequence[Any]:
        call = task.call(arrays)
        program = call.program(task.path)
        chunks = _chunks(call, program, dict(zip(task.given, arrays, strict=True)))
        reads = reads_of(task, call)
        operands, joins = [], []
        for name, array in zip(task.given, arrays, strict=True):
            place = call.place(program, name)
            own = _own_chunks(place, chunks)
            if name in reads or call.checks:
                lazy, array = isinstance(array, da.Array), array.reshape(place.split_shape)
                array = array.rechunk(own) if lazy else da.from_array(array, own)
            else:
                # Only its shape is needed, so it is not computed.
                array = da.ones(place.split_shape, chunks=own, dtype=array.dtype)
            operands += [array, place.axes]
            joins.append(place.joins)
        places, held = task.places(call), {axis for axes in operands[1::2] for axis in axes}
        blocks = da.blockwise(
            functools.partial(_block, task, joins, any(_split(p, chunks) for p in places)),
            tuple(range(len(chunks))),
            *operands,
            token=call.op,
            align_arrays=False,
            new_axes={a: own for a, own in enumerate(chunks) if a not in held},
            adjust_chunks=dict(enumerate(chunks)),
            meta=_meta(len(chunks), object),
        )
        return [_result(blocks, index, place, chunks) for index, place in enumerate(places)]


adapter = _Dask()


def _meta(rank: int, dtype: Any) -> Any:
    return np.empty((0,) * rank, dtype)


def _chunks(call: Call, program: Program, arrays: Mapping[str, Any]) -> Chunks:
    """Those of the frame: as in the largest array that spans each axis, but with whole rows."""
    frame = call.frame
    along = [*call.variant.reduces, *(constant.axes for constant in program.from_frame.values())]
    for name, _, reads, _ in call.library.record.signature.derived:
        along += [(name,), *reads]
    whole = {axis for axes in along for axis in frame.resolve(axes)}
    for place in frame.places.values():
        whole.update(*(run for run in _runs(place.axes, place.joins) if len(run) > 1))
    if any(param.type == "shape" for param in call.library.record.signature.params):
        whole.update(range(len(frame.shape)))
    chunks = {axis: (extent,) for axis, extent in enumerate(frame.shape)}
    lazy = [(name, array) for name, array in arrays.items() if isinstance(array, da.Array)]
    for name, array in sorted(lazy, key=lambda item: -item[1].size)[::-1]:
        place = call.place(program, name)
        for axis, own in zip(place.axes, array.reshape(place.split_shape).chunks, strict=True):
            if sum(own) == frame.shape[axis]:
                chunks[axis] = tuple(filter(None, own)) or (0,)
    before = tuple(chunks.values())
    if not math.prod(frame.shape):
        return tuple((extent,) for extent in frame.shape)
    if all(len(before[axis]) == 1 for axis in whole):
        return before
    # Blocks get shorter as their rows get longer, so that they take no more memory than before.
    return da.core.normalize_chunks(
        tuple(-1 if axis in whole else "auto" for axis in chunks),
        frame.shape,
        limit=math.prod(map(max, before)) * frame.dtype.itemsize,
        dtype=frame.dtype,
        previous_chunks=before,
    )


def _runs(items: Shape, joins: Shape) -> list[Shape]:
    """`items` has an entry for each axis of the frame. Gives those of each of an array's own."""
    entries = iter(items)
    return [tuple(itertools.islice(entries, count)) for count in joins or (1,) * len(items)]


def _own_chunks(place: Place, chunks: Chunks) -> Chunks:
    return tuple((1,) if place.aligned[axis] == 1 else chunks[axis] for axis in place.axes)


def _split(place: Place, chunks: Chunks) -> Shape:
    """The axes along which each block gives only a term of this result."""
    return tuple(a for a, own in enumerate(chunks) if place.aligned[a] == 1 and len(own) > 1)


def _block(task: Task, joins: Sequence[Shape], summed: bool, *blocks: Any) -> tuple[Any, ...]:
    """Each result, aligned in the frame. Terms of a sum are not rounded to half precision."""
    arrays = tuple(
        np.asarray(block).reshape([math.prod(run) for run in _runs(np.shape(block), own)])
        for block, own in zip(blocks, joins, strict=True)
    )
    call = task.call(arrays)
    if summed and task.path:
        narrow = [call.frame.compute if x.dtype.itemsize == 2 else x.dtype for x in arrays]
        pairs = zip(arrays, narrow, strict=True)
        arrays = tuple(x if x.dtype.kind in "iu" else x.astype(t, copy=False) for x, t in pairs)
    return tuple(
        np.reshape(result, place.split_shape)
        .transpose(np.argsort(place.axes))
        .reshape(place.aligned)
        for result, place in zip(execute(task, arrays), task.places(call), strict=True)
    )


def _result(blocks: Any, index: int, place: Place, chunks: Chunks) -> Any:
    split = _split(place, chunks)
    dtype = promoted([FLOAT32, place.dtype]) if split else place.dtype
    own = [(1,) * len(c) if n == 1 else c for n, c in zip(place.aligned, chunks, strict=True)]
    result = blocks.map_blocks(_entry, index, dtype, chunks=own, meta=_meta(len(own), dtype))
    if split:
        wide = np.promote_types(dtype, np.float64)
        result = result.sum(split, wide, keepdims=True).astype(place.dtype)
    if absent := [axis for axis in range(len(own)) if axis not in place.axes]:
        result = result.squeeze(tuple(absent))
    if list(place.axes) != sorted(place.axes):
        result = result.transpose(np.argsort(np.argsort(place.axes)).tolist())
    return result.reshape(place.shape)


def _entry(results: Sequence[Any], index: int, dtype: Any) -> Any:
    return results[index].astype(dtype, copy=False)


def _drawn_block(
    stream: Stream, kind: str, shape: Shape, dtype: Any, block_info: Any = None
) -> Any:
    """A block of the draw that NumPy arrays would get, from the positions of its elements."""
    positions = np.zeros((), np.int64)
    for (start, stop), extent in zip(block_info[None]["array-location"], shape, strict=True):
        positions = positions[..., None] * extent + np.arange(start, stop)
    distribution, real = DISTRIBUTIONS[stream.kind], np.finfo(promoted([FLOAT32, dtype])).dtype
    values = philox.draw_at(distribution, stream.key, stream.stream, positions, real, *stream[3:])
    return values != 0 if kind == "bool" else values.astype(dtype, copy=False)
