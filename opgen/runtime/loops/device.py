"""Runs a program's `TimeLoop`s: shares the states among threads, and launches each kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.chain import filled
from opgen.runtime.copier import COPY, copying
from opgen.runtime.cuda import launching
from opgen.runtime.cuda.instances import ScanOperand, scan_instance
from opgen.runtime.cuda.launching import ADDRESS, LATER, KernelCall, words_of
from opgen.runtime.cuda.loops import value_type
from opgen.runtime.engines import Run, Target
from opgen.runtime.frame import scalar_values
from opgen.runtime.library import remember
from opgen.runtime.loops.division import Division
from opgen.runtime.planner import (
    Layout,
    Operand,
    Shape,
    dense_strides,
    divide_up,
    launch_of,
    merge_dimensions,
    reads_of,
)
from opgen.runtime.record import TimeLoop
from opgen.runtime.scene import AxisSet, Live, Scene, long_axes

# Powers of two, of the threads in a block. Larger ones leave fewer parts of sums.
_WARP_BITS, _PLAIN_BITS, _SUMMING_BITS, _MOST_BITS = 5, 6, 8, 10
_HISTORY_BYTES, _LONGEST_STRETCH = 512, 64
_MOST_WORDS = 512  # Of a kernel's parameters.
_TOTAL_WORDS = 5  # Room for an `og_running_sum` of any type, aligned.


def with_loops(
    steps: Sequence[Live], wanted: Collection[str], scene: Scene, target: Target
) -> list[Live]:
    """`steps`, with a `DeviceLoop` in place of those of each time loop that suits this call."""
    steps, program = list(steps), scene.program
    for loop in program.loops:
        members, division = {id(program.steps[number]) for number in loop.steps}, Division[Live]()
        taken = (step.loop.steps for step, _ in steps if isinstance(step, DeviceLoop))
        is_free = all(map(set(loop.steps).isdisjoint, taken))
        for live in steps:
            is_member = id(live[0]) in members
            division.add(live, reads_of(live), live[1], is_member, is_member, False)
        before, inside, after = division.parts()
        is_whole = members.isdisjoint(id(step) for step, _ in after)
        if inside and is_free and is_whole and len(scene.frame.resolve(loop.axes)) == 1:
            reads = {name for live in inside for name in reads_of(live)}
            needed = {*wanted, *(name for live in after for name in reads_of(live))}
            if (fused := DeviceLoop(loop, scene, target, reads, needed)).fits:
                steps = [*before, (fused, list(fused.stores)), *after]
    return steps


class _Write(NamedTuple):
    own: AxisSet
    summed: AxisSet
    """The axes that its terms have and it lacks."""


class _Tiling(NamedTuple):
    """Each dimension is some neighbouring axes of the frame, of which the last is named."""

    extents: Shape
    axes: Shape
    bits: Shape

    def along(self, strides: Shape) -> list[int]:
        return [strides[axis] for axis in self.axes]

    def lanes(self, axes: AxisSet) -> int:
        found = 0
        for axis, bits in zip(self.axes, self.bits, strict=True):
            found = found << bits | (2**bits - 1) * (axis in axes)
        return found

    @property
    def tiles(self) -> Shape:
        return tuple(divide_up(n, 2**bits) for n, bits in zip(self.extents, self.bits, strict=True))


class DeviceLoop:
    """It stands among a program's steps: from the arrays `reads` to the arrays `stores`."""

    def __init__(
        self, loop: TimeLoop, scene: Scene, target: Target, reads: set[str], needed: set[str]
    ) -> None:
        self.loop, self._scene, self._target, frame = loop, scene, target, scene.frame
        self.reads = tuple(name for name in loop.reads if name in reads)
        self.stores = tuple(name for name in loop.writes if name in needed)
        self._time = time = frame.one_axis(loop.axes)
        self._writes = {name: self._write(name) for name in self.stores}
        self._rows = [
            long_axes(frame.without(over)).intersection(frame.resolve(axes))
            for axes, over in loop.rows
        ]
        self._groups = [*self._rows, *itertools.chain(*self._writes.values())]
        given = map(scene.axes, self.reads)
        self._axes = frozenset[int]().union(*given, *self._groups) - {time}
        joined = frozenset[int]().union(*self._rows)
        words = (len(loop.reads) + 2 * len(loop.writes) + 2) * (len(self._axes) + 4)
        self.fits = (
            time not in joined
            and sum(_bits(frame.shape[axis]) for axis in joined) <= _MOST_BITS
            and words + len(loop.scalars) + len(loop.rows) <= _MOST_WORDS
        )
        """Whether a block has room for whole rows, and a launch for the parameters."""
        self._launches: dict[Any, Any] = {}

    def _write(self, name: str) -> _Write:
        program, own = self._scene.program, self._scene.axes(name)
        over = program.over.get(name, ()) if name in program.outputs else program.like[name]
        return _Write(own, long_axes(self._scene.frame.without(tuple(over))) - own)

    def for_params(self, params: Mapping[str, Any]) -> Run:
        frame, scalars, count = self._scene.frame, [], len(self.reads)
        for rows, name in self.loop.scalars:
            program = self._scene.program.step_of(rows)
            number = scalar_values(program, frame, params)[name]
            with np.errstate(over="ignore"):
                scalars.append(value_type(program.kinds.get(name), frame.compute).type(number))
        later = [word for scalar in scalars for word in words_of(scalar)]

        def run(_: Any, *arrays: Any) -> tuple[Any, ...]:
            given, outs = arrays[:count], arrays[count:]
            if (launch := self._launches.get(key := layouts.key(given))) is None:
                launch = remember(self._launches, key, self._prepared(given, scalars))
            # A later pass reads the inputs again, so none may be overwritten before the end.
            return filled(outs, launch(later, given))

        return run

    def _tiling(self, strides: Sequence[Shape]) -> _Tiling:
        """Neighbouring threads follow memory, as the largest arrays lie in it."""
        shape = self._scene.frame.shape
        largest = sorted(strides, key=lambda s: -math.prod(shape[a] for a in self._axes if s[a]))
        order = sorted(self._axes, key=lambda a: -next((abs(s[a]) for s in largest if s[a]), 0))
        joined = frozenset[int]().union(*self._rows)
        if sum(_bits(shape[axis]) for axis in joined) <= _WARP_BITS:
            order.sort(key=joined.__contains__)  # Within a warp, a row needs no barrier.
        dense = dense_strides(shape, 1, order)
        groups = (self._axes, *self._groups)
        marks = [tuple(n * (axis in group) for axis, n in enumerate(dense)) for group in groups]
        extents, (paces, *_) = merge_dimensions(shape, order, [*marks, *strides])
        axes = tuple(next(a for a in order if dense[a] == pace) for pace in paces)
        if not axes:
            return _Tiling((1,), (-1,), (_WARP_BITS,))  # No group has this axis.
        summed = frozenset[int]().union(*(write.summed for write in self._writes.values()))
        bits = [_bits(n) * (axis in joined) for n, axis in zip(extents, axes, strict=True)]
        for _ in range(sum(bits), _SUMMING_BITS if summed & self._axes else _PLAIN_BITS):
            if short := [d for d in reversed(range(len(bits))) if 2 ** bits[d] < extents[d]]:
                # Sums share a block evenly. What is left goes to the innermost dimension.
                sums = [d for d in short if axes[d] in summed]
                bits[min(sums, key=bits.__getitem__) if sums else short[0]] += 1
        bits[0] += max(_WARP_BITS - sum(bits), 0)
        return _Tiling(extents, axes, tuple(bits))

    def _prepared(self, given: Sequence[Any], scalars: Sequence[Any]) -> Any:
        """A function from the words of such `scalars`, and such arrays, to the results."""
        loop, scene, time, cupy = self.loop, self._scene, self._time, self._target.xp
        compute, length = scene.frame.compute, scene.frame.shape[time]
        dtypes = {name: array.dtype for name, array in zip(self.reads, given, strict=True)}
        strides = {
            n: scene.strides_of(n, a.strides) for n, a in zip(self.reads, given, strict=True)
        }
        strides |= {name: scene.strides_of(name) for name in self.stores}
        tiling = self._tiling(list(strides.values()))
        rank, threads, blocks = len(tiling.axes), 2 ** sum(tiling.bits), math.prod(tiling.tiles)
        words = {name: [strides[name][time], *tiling.along(strides[name])] for name in self.reads}
        forms, adders, sums = {}, {}, dict[str, Any]()
        for name, (own, summed) in self._writes.items():
            place, by_tile = scene.place(name), [0] * rank
            forms[name], dtypes[name] = place.shape, place.dtype
            parts = [
                n if a in summed else 1 for a, n in zip(tiling.axes, tiling.tiles, strict=True)
            ]
            if math.prod(parts) > 1:
                dtypes[name], forms[name] = self._type(name), (math.prod(parts), *place.shape)
                size = dtypes[name].itemsize
                strides[name] = tuple(n // place.dtype.itemsize * size for n in strides[name])
                spaced = dense_strides(tuple(parts), math.prod(place.shape) * size)
                by_tile = [stride * (n > 1) for stride, n in zip(spaced, parts, strict=True)]
                adders[name] = self._adder(forms[name], dtypes[name], place.dtype)
            repeated = sum(2**d for d, axis in enumerate(tiling.axes) if axis not in own | summed)
            words[name] = [strides[name][time], *tiling.along(strides[name]), *by_tile]
            words[name].append(repeated)
            sums[name] = (time in summed, tiling.lanes(summed))
        stretch = _HISTORY_BYTES // (max(loop.histories, 1) * compute.itemsize)
        stretch = min(max(stretch, 1), _LONGEST_STRETCH)
        kept = loop.checkpoints * divide_up(length, stretch) * blocks * threads * compute.itemsize
        names, rows = (*loop.reads, *loop.writes), list(map(tiling.lanes, self._rows))
        operands = [ScanOperand(self._type(n), dtypes.get(n), *sums.get(n, ())) for n in names]
        extents = (length, *tiling.extents, *tiling.tiles)
        reaches = (
            sum(n * abs(s) for n, s in zip(extents, w, strict=False)) for w in words.values()
        )
        reach = max(2 * max(extents), *reaches)
        instance = scan_instance(loop, compute, (rank, threads, stretch), rows, operands, reach)
        # The key of a launch has its device.
        (kernel,) = self._target.engine.compiled([instance], cupy.cuda.runtime.getDevice())  # type: ignore[attr-defined]
        widths = dict.fromkeys(loop.reads, rank + 2)
        widths |= dict.fromkeys(loop.writes, 2 * rank + 3 + _TOTAL_WORDS)
        used = [[ADDRESS, *words[name]] if name in words else [] for name in names]
        arguments: list[Any] = [[ADDRESS, length, *tiling.extents, *tiling.bits]]
        arguments += [w + [0] * (widths[n] - len(w)) for n, w in zip(names, used, strict=True)]
        arguments += [[LATER] * len(words_of(scalar)) for scalar in scalars]
        arguments += [[lanes] for lanes in rows]
        call = KernelCall(kernel, blocks, threads, arguments)

        def launch(later: Sequence[int], given: Sequence[Any]) -> list[Any]:
            made = {name: launching.empty(shape, dtypes[name]) for name, shape in forms.items()}
            arrays = dict(zip(self.reads, given, strict=True)) | made
            pointers = [arrays[name].data for name in names if name in arrays]
            launching.submit(call, [launching.allocate(kept), *pointers], later)
            for name, add in adders.items():
                made[name] = add((), made[name], None)[0].reshape(forms[name][1:])
            return list(made.values())

        return launch

    def _type(self, name: str) -> Any:
        return value_type(self._scene.program.kinds.get(name), self._scene.frame.compute)

    def _adder(self, parts: Shape, dtype: Any, stored: Any) -> Run:
        """It adds up the sums that the tiles leave, one array after another."""
        count, size = parts[0], math.prod(parts[1:])
        strides = (size * dtype.itemsize, dtype.itemsize)
        read = Operand("parts", Layout(dtype, (count, size), strides), strides)
        write = Operand(COPY, Layout(stored, (size,), (stored.itemsize,)), (0, stored.itemsize))
        launch = launch_of(copying("parts"), [read], [write], (count, size), (), (0, 1), {}, dtype)
        return self._target.engine.prepare(launch)


def _bits(extent: int) -> int:
    return (extent - 1).bit_length()
