"""Chooses which steps run together, along which axes they are cut, and into blocks of what size.

Every choice follows from shapes and strides, never from the number of threads.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from opgen.runtime.arrays.rows import PRODUCTS, RUNNING
from opgen.runtime.blocks.work import LOADS, SHORT, Arrays, Work
from opgen.runtime.planner import Shape, divide_up
from opgen.runtime.scene import long_axes

_CACHE_BYTES = 256 << 10
_DEVICE_BYTES = 512 << 20  # The products of a smaller block leave a large device idle.
_LARGE_ON_A_DEVICE = 32 << 20
_MASKED_STRIPS, _LEAST_STRIP = 8, 256  # On a device, where each width is planned and compiled.
_LEAST_ROWS = 64  # Of a product, which packs its other operand for each block.
_LEAST_LINE = 64
_LONG_RUN = 256  # Bytes that could have been read in the time that a jump in memory takes.
_PLAIN_PRODUCT = 2**26  # Multiplications in one matrix, from which cuBLAS and Accelerate win.
_WORK_PER_TASK = 2**17
_MOST_CUTS, _MOST_AXES = 4, 8
ENOUGH_TASKS = 8


class Phase(NamedTuple):
    works: list[Work]
    sizes: dict[int, int]
    """A block's extent along each axis that is cut, from the outermost."""
    order: Shape
    """The axes of a block's own arrays, from the outermost."""
    results: dict[str, frozenset[int]]
    """The arrays that outlive a block, each with the axes along which blocks add to it."""

    @property
    def reads(self) -> list[str]:
        made = {name for work in self.works for name in work.stores}
        return [n for n in dict.fromkeys(n for w in self.works for n in w.reads) if n not in made]

    def counts(self, shape: Shape) -> dict[int, int]:
        """The blocks along each axis that is cut."""
        return {axis: divide_up(shape[axis], size) for axis, size in self.sizes.items()}

    def window(self, shape: Shape) -> Shape:
        window = list(shape)
        for axis, size in self.sizes.items():
            window[axis] = min(window[axis], size)
        return tuple(window)

    def masked_axes(self, arrays: Arrays) -> Shape:
        """A cut axis, and the one along which its blocks are narrowed; or nothing."""
        frame, mask = arrays.frame, arrays.program.mask
        axes = sorted(frame.resolve(mask.axes if mask else ()), key=self.order.index)
        axes.sort(key=lambda axis: axis not in self.sizes)
        if len(axes) != 2 or axes[0] not in self.sizes or not frame.shape[axes[1]]:
            return ()
        rows, columns = axes
        if any(n not in arrays.strides and arrays.axes(n) >= set(axes) for n in self.results):
            return ()
        for work in self.works:
            spanned = long_axes(work.loop)
            if work.nest and not work.rigid.union(*work.shifted.values()).isdisjoint(axes):
                return ()
            if columns in work.indexed or (columns in spanned and rows not in spanned):
                return ()
        return rows, columns


class _Split(NamedTuple):
    before: list[Work]
    phase: Phase
    after: list[Work]


class Planner:
    def __init__(self, arrays: Arrays, order: Shape, *, on_device: bool) -> None:
        """On a device, blocks serve only to bound the memory, and to leave out what is masked."""
        self._arrays, self._order, self._on_device = arrays, order, on_device
        # OpenBLAS is no quicker, and its threads go on spinning on cores that others need.
        self._has_blas = on_device or sys.platform == "darwin"
        given = sum(map(arrays.bytes, arrays.strides))
        self._budget = max(_DEVICE_BYTES, given) if on_device else _CACHE_BYTES
        self._large = max(_LARGE_ON_A_DEVICE, given) if on_device else _CACHE_BYTES
        self._unstored: set[str] = set()
        """The results of loads that a device's kernels make as they go."""

    def arranged(self, works: list[Work], wanted: Collection[str]) -> list[Work | Phase]:
        """`works`, in an order in which some stretches of them are phases."""
        found: list[Work | Phase] = []
        if self._on_device:
            stored = {*wanted, *(n for w in works if w.how != "kernel" for n in w.reads)}
            self._unstored |= {w.stores[0] for w in works if w.how in LOADS} - stored
        while any(self._can_join(work) and self._is_reason(work) for work in works):
            if not (splits := list(self._splits(works, wanted))):
                # All that is worth a phase waits for a step on whole arrays, or it for them.
                waited_for = (n for n, work in enumerate(works) if not self._can_join(work))
                count = 1 + next(waited_for, len(works))
                for work in works[:count]:
                    found += self.arranged([work], work.stores) if work.nest else [work]
                works = works[count:]
                continue
            before, phase, works = self._best(splits)
            read = {name for work in (*phase.works, *works) for name in work.reads}
            found += [*self.arranged(before, read.union(wanted)), phase]
        return [self._alone(part) for part in (*found, *works)]

    def _alone(self, part: Work | Phase) -> Work | Phase:
        if isinstance(part, Phase) or not self._is_serial(part):
            return part
        return Phase([part], {}, self._order, {part.stores[0]: frozenset()})

    def _is_serial(self, work: Work) -> bool:
        """A scatter of maxima or one long running sum takes one thread, and would hold the rest of
        a phase to that."""
        if work.how == "scatter_max":
            return not self._on_device and all(self._arrays.frame.shape)
        is_native = work.how in RUNNING and not self._on_device
        is_one_line = is_native and self._arrays.axes(work.stores[0]) == work.rigid
        return is_one_line and math.prod(work.loop) == max(work.loop) > _WORK_PER_TASK

    def _best(self, splits: list[_Split]) -> _Split:
        """Sizing a phase is the slow part, and its gain is at most what it spares."""
        best, most = splits[0], -math.inf
        for split in sorted(splits, key=lambda split: -self._spared(split.phase)):
            if self._spared(split.phase) <= most:
                break
            phase = self._sized(split.phase)
            if (gain := self._gain(phase)) > most:
                best, most = split._replace(phase=phase), gain
        return best

    def _is_large(self, name: str) -> bool:
        """Such an array is computed again wherever that spares storing it."""
        arrays = self._arrays
        return arrays.size(name) > arrays.most_given and arrays.bytes(name) > self._large

    def _is_reason(self, work: Work) -> bool:
        # A kernel over pairs adds up faster in a block's own arrays, which lie as its loops run.
        is_quicker = (
            work.how != "kernel" or self._arrays.is_over_pairs(work)
        ) and not self._on_device
        return is_quicker or any(map(self._is_large, {*work.stores} - self._unstored))

    def _can_join(self, work: Work) -> bool:
        arrays, names = self._arrays, (*work.reads, *work.stores)
        if not math.prod(work.loop) or not all(map(arrays.size, names)):
            return False
        if work.how in PRODUCTS:
            left, right, result = map(arrays.axes, names)
            own = math.prod(work.loop[a] for a in long_axes(work.loop) - (left & right & result))
            return not self._has_blas or own < _PLAIN_PRODUCT or any(map(self._is_large, names))
        if work.how in (*LOADS, *RUNNING):
            return not arrays.summed(work, work.stores[0]) and not self._is_serial(work)
        is_drawn = self._on_device and any(name in arrays.drawn for name in work.reads)
        return work.how in ("kernel", "nest", "scatter") and not is_drawn

    def _splits(self, works: list[Work], wanted: Collection[str]) -> Iterator[_Split]:
        able = [work for work in works if self._can_join(work)]
        spanned = frozenset().union(*(long_axes(work.loop) for work in able))
        longest = sorted(spanned, key=lambda axis: -self._arrays.frame.shape[axis])[:_MOST_AXES]
        axes = [axis for axis in self._order if axis in longest]
        for count in range(_MOST_CUTS + 1):
            for cuts in itertools.combinations(axes, count):
                split = self._split(works, {id(work) for work in able}, cuts, wanted)
                if not any(map(self._is_reason, split.phase.works)) or _writes_twice(split.phase):
                    continue
                yield split
                may_skip = self._on_device and self._arrays.program.mask
                if not cuts and not may_skip and self._fits(split.phase, self._budget):
                    return

    def _split(
        self, works: list[Work], able: set[int], cuts: Shape, wanted: Collection[str]
    ) -> _Split:
        before, inside, after = list[Work](), list[Work](), list[Work]()
        made, late = set[str](), set[str]()
        for work in works:
            waits = not late.isdisjoint(work.reads)
            if not waits and id(work) in able and self._can_cut(work, cuts, made):
                inside.append(work)
                for name in work.stores:
                    (made if self._arrays.summed(work, name).isdisjoint(cuts) else late).add(name)
            elif waits or not made.isdisjoint(work.reads):
                after.append(work)
                late.update(work.stores)
            else:
                before.append(work)
        needed = {name for work in after for name in work.reads}
        again = self._arrays.leading_to(inside, needed, {n for n in made if self._is_large(n)})
        needed = needed.union(wanted, *(work.reads for work in again))
        needed.difference_update(*(work.stores for work in again))
        results = {
            name: self._arrays.summed(work, name).intersection(cuts)
            for work in inside
            for name in work.stores
            if name in needed
        }
        inside = self._arrays.leading_to(inside, results, made | late)
        phase = Phase(inside, dict.fromkeys(cuts, 1), self._order, results)
        return _Split(before, phase, again + after)

    def _tall_axes(self, work: Work) -> frozenset[int]:
        """The indexed axes of a table that is too tall for a block to add to a copy of its own."""
        rows = math.prod(self._arrays.frame.shape[axis] for axis in work.indexed)
        is_tall = rows * _LEAST_LINE > self._budget and not (work.nest and work.nest.margined)
        return frozenset(work.indexed if is_tall else ())

    def _can_cut(self, work: Work, cuts: Shape, made: set[str]) -> bool:
        shifted = (axes for name, axes in work.shifted.items() if name in made)
        if not all(map(set(cuts).isdisjoint, (*shifted, work.indexed if self._on_device else ()))):
            return False
        if not work.rigid.isdisjoint(cuts) and not work.sums_in_passing:
            return False
        # What lacks a cut axis would be computed for each block along it.
        return long_axes(work.loop).issuperset(cuts) or all(
            self._is_large(name) and self._arrays.summed(work, name).isdisjoint(cuts)
            for name in work.stores
        )

    def _sized(self, phase: Phase) -> Phase:
        arrays, shape, cuts = self._arrays, self._arrays.frame.shape, list(phase.sizes)
        products = [work for work in phase.works if work.how in PRODUCTS]
        rows = frozenset().union(*map(arrays.free_axes, products))
        sizes = dict(phase.sizes)
        lines = ({a for a in self._order if w.loop[a] >= SHORT} for w in phase.works)
        groups = [frozenset([max(line, key=self._order.index)]) for line in lines if line]
        for group in (*groups, *(side for work in products for side in arrays.sides(work))):
            for axis in (axis for axis in reversed(cuts) if axis in group):
                others = math.prod(sizes.get(a, shape[a]) for a in group - {axis})
                least = _LEAST_ROWS if products else _LEAST_LINE
                sizes[axis] = max(sizes[axis], min(shape[axis], divide_up(least, others)))
        # Each block packs anew the factors that it shares with others, which must be worth it.
        factors = {name for work in products for name in (*work.reads, *work.stores)}
        shared = [name for name in factors if not arrays.axes(name) >= set(cuts)]
        packed = sum(
            math.prod(phase._replace(sizes=sizes).window(arrays.place(n).aligned)) for n in shared
        )
        budget = max(self._budget, packed * arrays.frame.compute.itemsize * 5 // 8)
        most = {axis: shape[axis] - 1 for axis in cuts}
        for axis in phase.masked_axes(arrays)[:1] if self._on_device else ():
            most[axis] = min(most[axis], max(shape[axis] // _MASKED_STRIPS, _LEAST_STRIP))
        # Products do best on square blocks, and all else on long stretches of memory.
        for growing in ([a for a in cuts if a in rows], *([a] for a in reversed(cuts))):
            while short := [axis for axis in reversed(growing) if 2 * sizes[axis] <= most[axis]]:
                axis = min(short, key=sizes.__getitem__)
                larger = sizes | {axis: 2 * sizes[axis]}
                if not self._fits(phase._replace(sizes=larger), budget):
                    break
                sizes = larger
        # Kernels vectorise along the innermost axis, and a product's rows are outside its columns.
        extents = phase._replace(sizes=sizes).window(shape)
        along_nests = {list(work.nest.extents)[-1] for work in phase.works if work.nest}
        outer = rows & set(cuts) - along_nests
        order = sorted(
            self._order, key=lambda a: (extents[a] >= SHORT or a in along_nests, a not in outer)
        )
        order = list(self._order) if self._on_device else order
        results = dict(phase.results)
        for work in (work for work in phase.works if work.how not in LOADS):
            if work.table in results:
                along = frozenset(a for a in results[work.table] if sizes[a] < shape[a])
                results[work.table] = along or self._tall_axes(work)
        return phase._replace(sizes=sizes, order=tuple(order), results=results)

    def _fits(self, phase: Phase, budget: int) -> bool:
        """Whether a block is small enough for its memory, and for threads to share the work."""
        most = max(_WORK_PER_TASK, _work(phase._replace(sizes={})) / (2 * ENOUGH_TASKS))
        return self._held_bytes(phase) <= budget and (self._on_device or _work(phase) <= most)

    def _held_bytes(self, phase: Phase) -> int:
        """The most that a block has in use at once, with the largest array that streams by."""
        arrays, cuts = self._arrays, phase.sizes.keys()

        def window(name: str) -> int:
            return (
                math.prod(phase.window(arrays.place(name).aligned)) * arrays.frame.compute.itemsize
            )

        own = {name for work in phase.works for name in work.stores}.difference(phase.results)
        unstored, most, held = own & self._unstored, 0, dict[str, int]()
        for work in reversed(phase.works):
            held |= {name: window(name) for name in {*work.reads, *work.stores} & own - unstored}
            passing = {*work.reads, *work.stores} - own - {work.table}
            streamed = (window(name) for name in passing if arrays.axes(name) >= cuts)
            most = max(most, sum(held.values()) + max(streamed, default=0))
            held = {name: size for name, size in held.items() if name not in work.stores}
        return most

    def _spared(self, phase: Phase) -> int:
        """Roughly, the bytes that need not go to memory and back. A step's call counts too."""
        own = (name for work in phase.works for name in work.stores if name not in phase.results)
        spared = sum(self._arrays.bytes(n) * (8 if self._is_large(n) else 2) for n in own)
        return spared + 1000 * len(phase.works)

    def _gain(self, phase: Phase) -> float:
        """What it spares, less what its blocks cost."""
        arrays, counts = self._arrays, phase.counts(self._arrays.frame.shape)
        held = self._held_bytes(phase)
        gain = self._spared(phase) / (1 + math.log2(max(held / self._budget, 1)) / 8)
        if not self._on_device:
            gain -= 4 * max(_work(phase) - _WORK_PER_TASK, 0)
        elif arrays.program.mask and not phase.masked_axes(arrays):
            gain *= 0.75
        gain -= 8 * max(held - self._budget, 0)
        for name in (*phase.reads, *phase.results):
            repeats = math.prod(n for axis, n in counts.items() if axis not in arrays.axes(name))
            is_table = any(name == work.table for work in phase.works)
            gain -= arrays.bytes(name) * (0 if is_table else min(repeats - 1, 64) / 64)
            gain -= arrays.bytes(name) * _LONG_RUN / self._run(phase, name)
        for work in phase.works:
            repeats = math.prod(n for axis, n in counts.items() if work.loop[axis] == 1)
            gain -= (repeats - 1) * _work(phase._replace(works=[work], sizes={}))
        shared = shared_axis(phase, counts, arrays)
        return gain - (0 if shared is None else 3 * copied_bytes(phase, shared, arrays))

    def _run(self, phase: Phase, name: str) -> int:
        """The bytes of an array that a block finds side by side."""
        place, strides = self._arrays.place(name), self._arrays.strides.get(name)
        run, window = place.dtype.itemsize, phase.window(place.aligned)
        axes = sorted(range(len(window)), key=lambda a: abs(strides[a])) if strides else None
        for axis in axes or reversed(self._order):
            # Where it is broadcast, a block that is cut short jumps nowhere.
            is_broadcast = strides and not strides[axis]
            run *= place.aligned[axis] if is_broadcast else window[axis]
            if window[axis] < place.aligned[axis] and not is_broadcast:
                break
        return run


def _writes_twice(phase: Phase) -> bool:
    """Whether several blocks would make the same part of a result, perhaps at the same time."""
    writers = (work for work in phase.works if not phase.results.keys().isdisjoint(work.stores))
    return not all(long_axes(work.loop).issuperset(phase.sizes) for work in writers)


def _work(phase: Phase) -> float:
    """In one block, counted in entries of a kernel."""
    sizes = (math.prod(phase.window(work.loop)) for work in phase.works)
    pairs = zip(sizes, phase.works, strict=True)
    return sum(size / 32 if work.how in PRODUCTS else size for size, work in pairs)


def copied_bytes(phase: Phase, axis: int, arrays: Arrays) -> int:
    return sum(arrays.bytes(name) for name, summed in phase.results.items() if axis in summed)


def shared_axis(phase: Phase, counts: Mapping[int, int], arrays: Arrays) -> int | None:
    """If the blocks that add to different entries are too few to keep threads busy: an axis along
    which tasks each add to a copy. `counts` are the blocks along each axis."""
    summed = frozenset[int]().union(*phase.results.values())
    if math.prod(n for axis, n in counts.items() if axis not in summed) >= ENOUGH_TASKS:
        return None
    axes: Sequence[int] = [axis for axis in counts if axis in summed and counts[axis] > 1]
    return min(axes, key=lambda axis: copied_bytes(phase, axis, arrays), default=None)
